"""The von Mises-Fisher distribution.

The formulas are in the depth ``t = 1 - direction @ x``, which keeps its digits near the pole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from probops.arrays.devices import FLOAT64, Array, cast, first_index
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import dot
from probops.distributions.continuous.normal import Normal
from probops.distributions.keys import branch_key
from probops.distributions.starts import Estimate, Rows
from probops.distributions.supports import sphere
from probops.distributions.vector import VectorDistribution
from probops.distributions.weights import SUM_TOLERANCE
from probops.formula import (
    Expr,
    cond,
    exp,
    expm1,
    isnan,
    lgamma,
    log,
    log1p,
    minimum,
    nonnegative,
    real,
    sigmoid,
    softplus,
    sqrt,
    where,
)
from probops.formula.derivatives import frozen, frozen_slope, slope, with_tangent
from probops.formula.functions import hypot
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import as_expr
from probops.formula.operations import clip, scaled
from probops.formula.trigonometric import sin_cos_pi
from probops.kernels import Kernel, formula_of
from probops.kernels.layout import Sizes
from probops.kernels.rows import mapped, others, summed
from probops.linalg import Diag, LinearOperator, LowRankUpdate
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape, ShapeError
from probops.special.bessel import bessel_series, log_scaled_i
from probops.special.philox import Stream
from probops.special.quadrature import peaked_integral
from probops.special.variates import first_accepted

_NORMAL = Normal(0, 1)


class VonMisesFisher(VectorDistribution):
    """A unit vector, with density in proportion to ``exp(concentration * direction @ x)``.

    The density is by the sphere's area, and the support is the vectors of length 1 to within 2e-6.
    SciPy: ``vonmises_fisher(direction, concentration)``.
    R: ``Directional::dvmf(x, direction, concentration)``.

    Parameters
    ----------
    direction
        The mode: a unit vector of two or more entries, along a last axis. Its gradient, and that
        by ``x``, is that of the density of the normalised vector.
    concentration
        0 or more. At 0 every direction is as likely.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.VonMisesFisher([0, 0, 1], 10).mean().round(6)
    array([0. , 0. , 0.9])
    """

    direction = Param(real, rank=1, geometry="sphere")
    concentration = Param(nonnegative)
    support = sphere
    _is_constrained = True
    _event_rank = 1

    def __init__(
        self, direction: ArrayLike, concentration: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(direction=direction, concentration=concentration, validate=validate)
        shape = self.direction.shape
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape([shape[-1]]))
        self._set(support=replace(sphere, event=self.event_shape))
        if shape[-1] in (0, 1):
            raise ShapeError(
                f"VonMisesFisher: direction of shape {shape} needs two or more entries"
            )
        self._check_domains(self.domains)
        if self._checks("direction"):
            is_unit = self._placement.xp.asarray(sphere._holds_events(self.direction))
            if (index := first_index(~is_unit)) is not None:
                raise ValueError(
                    f"VonMisesFisher: direction{list(index) or ''} must have length 1, not "
                    f"{float(_length(self.direction[index])[0]):.7g}. Divide by its norm."
                )

    @cached
    def _pole(self) -> Array:
        return self.direction / _length(self.direction)

    def _of_concentration(self, formula: Callable[..., Any]) -> list[Array]:
        """With an axis for the entries."""
        return mapped(formula, self.concentration[..., None], float(self.event_shape[0]))

    def _values(self, method: str, x: Array) -> Array:
        length, (log_width,) = _length(x), self._of_concentration(_log_width)
        (square,) = summed(_squared_gap, x, length, self._pole)
        k, log_width = self.concentration[..., None], log_width + 0 * _length(self._pole)
        return mapped(_log_density, square, length, k, log_width)[0][..., 0]

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        size, own = self.event_shape[0], self._precise._placement
        operands = self.concentration, own.xp.asarray(float(size))
        formula = formula_of(_moving_depth if self._is_traced else _depth, 4)
        kernel = Kernel(formula, operands, own.device)
        depth = kernel.map(branch_key(key, 0), shape, FLOAT64)[0][..., None]
        across = _NORMAL._at(own)._draw((*shape, size), branch_key(key, 1))
        for _ in range(2):  # A draw that is nearly along the pole leaves rounding there at first.
            across = across - dot(across, self._pole)[..., None] * self._pole
        reach = own.xp.sqrt(depth * (2 - depth)) / _length(across)
        return cast((1 - depth) * self._pole + reach * across, self.dtype)

    def _covariance(self) -> LinearOperator:
        _, across, along = self._of_concentration(_moments)
        diag = self._placement.xp.broadcast_to(across, (*across.shape[:-1], *self.event_shape))
        return self._derive(
            LowRankUpdate,
            base=self._derive(Diag, diag=cast(diag, self.dtype)),
            u=cast(self._pole[..., None], self.dtype),
            diag_update=cast(along - across, self.dtype),
        )

    def _statistic(self, name: str) -> Array:
        xp, k, pole = self._placement.xp, self.concentration[..., None], self._pole
        if name == "entropy":
            return self._full((self._of_concentration(_entropy)[0] + 0 * _length(pole))[..., 0])
        if name == "mode":
            return self._full(xp.where((k > 0) & (k < math.inf), pole, math.nan), self.event_shape)
        length, across, along = self._of_concentration(_moments)
        if name == "mean":
            return self._full(length * pole, self.event_shape)
        variance = along * pole * pole + across * others(pole * pole)
        return self._full(variance if name == "variance" else xp.sqrt(variance), self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        """The concentration is that of Banerjee, Dhillon, Ghosh and Sra (2005)."""
        mean = rows.mean(rows.x)
        r = rows.xp.clip(_length(mean)[..., 0], 1e-3, 1 - 1e-15)
        direction = rows.xp.where(_length(mean) > 0, mean / _length(mean), mean.shape[-1] ** -0.5)
        return Estimate(
            {"direction": direction, "concentration": r * (mean.shape[-1] - r * r) / (1 - r * r)}
        )


def _length(x: Array) -> Array:
    return summed(_square, x)[0] ** 0.5


def _square(x: Expr) -> tuple[Expr]:
    return (x * x,)


def _squared_gap(x: Expr, length: Expr, pole: Expr) -> tuple[Expr]:
    return ((x / length - pole) ** 2,)


def _log_density(square: Expr, length: Expr, k: Expr, log_width: Expr) -> tuple[Expr]:
    is_inside = abs(length * length - 1) <= 2 * SUM_TOLERANCE
    value = where(is_inside, -k * square / 2 - log_width, -math.inf)
    return (where(isnan(length + log_width), math.nan, value),)


def _log_width(k: Expr, size: Expr) -> tuple[Expr]:
    """The log of the integral of ``exp(-k t)`` over the sphere."""
    a = size / 2

    def by_series() -> Expr:
        return log(2 * bessel_series(a, k * k / 4)) + a * math.log(math.pi) - lgamma(a) - k

    def by_bessel() -> Expr:
        return log_scaled_i(a - 1, k) + a * LOG_2PI - (a - 1) * log(k)

    return (where((k >= 0) & (k < math.inf), cond(k * k < 4 * a, by_series, by_bessel), math.nan),)


def _mean_depth(k: Expr, size: Expr) -> Expr:
    return -slope(lambda own: _log_width(own, size)[0], k) + 0 * _log_width(k, size)[0]


def _moments(k: Expr, size: Expr) -> tuple[Expr, ...]:
    """The length of the mean, and the variances across and along the pole."""
    across = exp(_log_width(k, size + 2)[0] - _log_width(k, size)[0] - LOG_2PI)
    return k * across, across, 0 * across - slope(lambda own: _mean_depth(own, size), k)


def _entropy(k: Expr, size: Expr) -> tuple[Expr]:
    return (_log_width(k, size)[0] + k * _mean_depth(k, size),)


def _depth(first_key: Expr, second_key: Expr, k: Expr, size: Expr) -> tuple[Expr]:
    """Wood's (1994) method, with Ulrich's (1984) symmetric beta variable."""
    free = size - 1
    b = free / 2 / (k + hypot(k, free / 2))
    centre = 2 * b / (1 + b)

    def propose(u: Expr, v: Expr, w: Expr, _: Expr) -> tuple[Expr, Expr]:
        s = sqrt(-expm1(2 * log(u) / (free - 1))) * sin_cos_pi(2 * v)[1]
        t = 2 * b * (1 + s) / ((1 - s) + b * (1 + s))
        growth = (1 - centre) * (t - centre) / (centre * (2 - centre))
        return t, log(w) <= k * (centre - t) + free * log1p(growth)

    (draw,) = first_accepted(Stream(first_key, second_key), propose, pairs=2)
    return (where((k >= 0) & (k < math.inf), clip(draw, 1e-300, 2), math.nan),)


def _moving_depth(first_key: Expr, second_key: Expr, k: Expr, size: Expr) -> tuple[Expr]:
    """With the derivative that keeps its tail: an integral from the draw away from the mean."""
    t, mean = frozen(_depth(first_key, second_key, k, size)[0]), _mean_depth(k, size)
    span = where(t < mean, -t, 2 - t)
    shift = log(minimum(mean / sqrt(size) / abs(span), 1))

    def term(v: Expr) -> Expr:
        gone, left = span * sigmoid(v + shift), sigmoid(-v - shift)
        other = log1p(abs(gone) / (2 - abs(span)))
        log_ratio = (size - 3) / 2 * (other - softplus(v + shift)) - k * gone
        return scaled(left, (t + gone - mean) * gone * exp(log_ratio))

    rate = -peaked_integral(term, as_expr(1.0))
    return (with_tangent(t, k * frozen_slope(where(abs(rate) < math.inf, rate, 0))),)
