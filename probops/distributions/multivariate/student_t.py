"""The multivariate t distribution."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Self

import numpy as np

from probops.arrays.devices import FLOAT64, Array
from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.student_t import StudentT, half, over_root
from probops.distributions.multivariate.elliptical import ROOT, SQUARE, Elliptical
from probops.distributions.starts import Estimate, Rows
from probops.formula import Expr, cond, exp, expm1, log, log1p, minimum, real, where
from probops.formula.domains import extended_positive
from probops.formula.functions import softplus
from probops.formula.gamma_function import LOG_2PI, digamma_error, stirling_error
from probops.formula.graph import as_expr
from probops.kernels import Kernel, evaluate, formula_of
from probops.kernels.layout import Sizes
from probops.linalg import LinearOperator
from probops.linalg.conditioning.blocks import Regression
from probops.linalg.traced import methods
from probops.objects.parameters import Param
from probops.shapes.spec import is_traced
from probops.special.deviance import exp_remainder
from probops.special.gamma_function import digamma_rise
from probops.special.philox import Stream
from probops.special.variates import moving_with_shape, standard_gamma

# In median distances from the median.
_OUTLYING = 100


class MultivariateStudentT(Elliptical):
    """The density in proportion to ``(1 + d @ inv(dispersion) @ d / df)**(-(df + n) / 2)``.

    Here ``d = x - loc``. SciPy: ``multivariate_t(loc, dispersion, df)``.
    R: ``mvtnorm::dmvt(x, loc, dispersion, df)``.

    Parameters
    ----------
    df
        The degrees of freedom, positive. Infinity gives the normal distribution.
    loc
        The centre, of shape ``(..., n)``; a scalar serves for every entry.
    dispersion, scale
        Exactly one, an operator or a matrix, with ``dispersion = scale @ scale.T``. The covariance
        is ``df / (df - 2)`` times the dispersion, and not finite where ``df <= 2``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.MultivariateStudentT(4, 0, linalg.Diag([1, 3])).variance()
    array([2., 6.])
    """

    df = Param(extended_positive)
    loc = Param(real, rank=1, may_be_scalar=True)
    dispersion = Param(rank=2, axes=SQUARE)
    scale = Param(rank=2, axes=ROOT, instead_of="dispersion")
    _shape_keys = ("df",)
    _event_rank = 1

    def __init__(
        self,
        df: ArrayLike,
        loc: ArrayLike,
        dispersion: LinearOperator | ArrayLike | None = None,
        *,
        scale: LinearOperator | ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(df=df, loc=loc, dispersion=dispersion, scale=scale, validate=validate)

    def _of_scalars(self, loc: Array, scale: Array) -> StudentT:
        return StudentT(self.df, loc, scale, validate=self._validate)

    def _covariance(self) -> LinearOperator:
        zero = self._placement.xp.zeros(())
        factor = self._narrowed(self._conditional(zero, zero)[1])
        return self._matrix._scaled(factor)._spread(self.batch_shape)

    def _statistic(self, name: str) -> Array:
        value = super()._statistic(name)
        if name == "mode" and is_traced(self.df):  # No formula of df is there to give the NaN.
            return np.where(self.df[..., None] > 0, value, math.nan)
        return value

    def _radial(self, distance: Array, size: Array) -> Array:
        return evaluate(_log_density, self.df, size, distance)[0]

    def _radial_slopes(
        self, distance: Array, unit: Array, size: Array, *shapes: Array
    ) -> Sequence[Array]:
        return evaluate(_log_density_slopes, *shapes, size, distance, unit)

    def _radial_from_log(self, log_distance: Array, size: Array) -> Array:
        return evaluate(_far_log_density, self.df, size, log_distance)[0]

    def _radial_entropy(self) -> Array:
        return evaluate(_entropy, self.df, self._placement.xp.asarray(self._size))[0]

    def _stretch(self, shape: Sizes, key: Sequence[Array]) -> Array:
        formula = formula_of(_moving_stretch if is_traced(self.df) else _stretch, 3)
        return Kernel(formula, (self.df,), self._placement.device).map(key, shape, FLOAT64)[0]

    def _conditional(self, distance: Array, size: Array) -> tuple[Array, Array]:
        of_mean, of_variance = evaluate(_moment_factors, self.df, size, distance)
        return of_mean, of_variance

    def _conditioned(self, centre: Array, regression: Regression, deviations: Array) -> Self:
        xp, df = self._placement.xp, self.df + regression.observed.shape[-1]
        distance = xp.asarray(methods.solve(regression.observed, deviations, quadratic=True))
        factor = xp.where(df == math.inf, 1, (self.df + distance) / df)
        return self._like(centre, regression.remainder()._scaled(factor), df)

    def _like(self, loc: Array, matrix: LinearOperator, df: Array | None = None) -> Self:
        df = self.df if df is None else df
        return self._derive(
            type(self), df=df, loc=self._narrowed(loc), dispersion=matrix._at(self._placement)
        )

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        # A far outlier would leave the other rows' spread below the rounding of the covariance.
        xp, middle = rows.xp, len(rows.x) // 2
        distances = abs(rows.x - xp.sort(rows.x, axis=0)[middle])
        usual = xp.sort(distances, axis=0)[middle]
        excess = xp.where(usual > 0, distances / usual / _OUTLYING, 0).max(axis=-1)
        weights = rows.weights / xp.maximum(excess, 1) ** 2
        mean, cov = rows._replace(weights=weights).moments("dispersion")
        return Estimate({"df": 5 * xp.ones(mean.shape[:-1]), "loc": mean, "dispersion": 0.6 * cov})


def _log_normaliser(a: Expr, h: Expr) -> Expr:
    """``log(gamma(a + h) / (gamma(a) (2 pi a)^h))``."""
    return (
        (a + h - 0.5) * log1p(h / a) - h + (stirling_error(a + h) - stirling_error(a)) - h * LOG_2PI
    )


def _log_density(df: Expr, size: Expr, distance: Expr) -> tuple[Expr]:
    decay = where(df == math.inf, distance / 2, (df + size) / 2 * log1p(distance / df))
    return (where(df > 0, _log_normaliser(half(df), size / 2) - decay, math.nan),)


def _far_log_density(df: Expr, size: Expr, log_distance: Expr) -> tuple[Expr]:
    decay = (df + size) / 2 * softplus(log_distance - log(df))
    decay = where(df == math.inf, exp(log_distance) / 2, decay)
    return (_log_normaliser(half(df), size / 2) - decay,)


def _log_density_slopes(df: Expr, size: Expr, distance: Expr, unit: Expr) -> tuple[Expr, ...]:
    a, h, ratio = df / 2, size / 2, distance / df
    rise = cond(
        (unit == 1) & (ratio < math.inf),
        lambda: log1p(ratio),
        lambda: softplus(log(distance) + 2 * log(unit) - log(df)),
    )
    is_normal = df == math.inf
    decay = where(is_normal, distance * unit * unit / 2, (a + h) * rise)
    by_distance = where(is_normal, -unit * unit / 2, -(a + h) / (df / unit / unit + distance))
    # Every term is of the order of the sum, 1 / df^2; the plain derivative's are 1 / df.
    of_normaliser = h / (a + h) / df - exp_remainder(log1p(h / a))
    of_normaliser += digamma_error(a) - digamma_error(a + h)
    by_df = (of_normaliser - exp_remainder(-rise) - h / a * expm1(-rise)) / 2
    return _log_normaliser(half(df), h) - decay, by_distance, by_df


def _entropy(df: Expr, size: Expr) -> tuple[Expr]:
    a, h = half(df), size / 2
    return ((a + h) * digamma_rise(a, h) - _log_normaliser(a, h),)


def _stretch(first_key: Expr, second_key: Expr, df: Expr, moves: bool = False) -> tuple[Expr]:
    stream, a = Stream(first_key, second_key), half(df)
    stream.uniforms()  # The first call's numbers went into the normal draws under this key.
    draw = standard_gamma(stream, a)
    stretch = over_root(
        as_expr(1.0), as_expr(1.0), a, moving_with_shape(draw, a) if moves else draw
    )
    return (where(df > 0, minimum(stretch, sys.float_info.max), math.nan),)


def _moving_stretch(first_key: Expr, second_key: Expr, df: Expr) -> tuple[Expr]:
    """The derivative of a rejection sampler's own steps would be biased."""
    return _stretch(first_key, second_key, df, moves=True)


def _moment_factors(df: Expr, size: Expr, distance: Expr) -> tuple[Expr, Expr]:
    total = df + size
    finite = where(df == math.inf, 1, (df + distance) / (total - 2))
    of_variance = where(total > 2, finite, where(total > 1, math.inf, math.nan))
    return where(total > 1, 1, math.nan), of_variance
