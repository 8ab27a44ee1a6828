"""The LKJ distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probops.arrays.arguments import as_size
from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import diagonal_of, sum_to
from probops.distributions.base import Distribution
from probops.distributions.multivariate.bartlett import data_eps, gram, lower_inverse, stored_of
from probops.distributions.multivariate.traced import by_cholesky
from probops.distributions.multivariate.wishart import Wishart
from probops.distributions.staging import is_staged
from probops.distributions.starts import Estimate, Rows
from probops.distributions.supports import correlations, has_unit_diagonal, is_definite
from probops.distributions.terms import gradient_weights
from probops.formula import Expr, log_beta, positive, where
from probops.kernels.layout import Sizes
from probops.kernels.rows import summed, weighted
from probops.linalg import Identity
from probops.linalg.factors.definiteness import SEMIDEFINITE
from probops.linalg.factors.dense import Stored
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape
from probops.special.gamma_function import digamma_rise


class LKJ(Distribution):
    """Correlation matrices, with density in proportion to ``det(x)**(concentration - 1)``.

    The density is by the entries below the diagonal (Lewandowski, Kurowicka and Joe, 2009). The
    support is the positive definite matrices whose diagonal is 1, to within 2e-6.
    R: ``rethinking::dlkjcorr(x, concentration)``, but for its constant.

    Parameters
    ----------
    n
        The number of rows, 1 or more.
    concentration
        Positive. At 1 all matrices are as likely, and above it small correlations are favoured.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.LKJ(2, 1).prob([[1, 0.3], [0.3, 1]]).round(12)
    np.float64(0.5)
    """

    concentration = Param(positive)
    support = correlations
    n: int
    _is_constrained = True
    _event_rank = 2

    def __init__(self, n: int, concentration: ArrayLike, *, validate: bool = True) -> None:
        if (size := as_size(n, "LKJ: n")) < 1:
            raise ValueError(f"LKJ: n must be at least 1, not {n}")
        super().__init__(n=size, concentration=concentration, validate=validate)
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape([size, size]))
        self._set(support=replace(correlations, event=self.event_shape))
        self._check_domains(self.domains)

    @cached
    def _sums(self) -> list[Array]:
        """The log of the normaliser, and the mean of the log determinant; NaN if invalid."""
        later = self._placement.xp.arange(self.n, dtype=float)
        return [own[..., 0] for own in summed(_terms, self.concentration[..., None], later)]

    def _values(self, method: str, x: Array) -> Array:
        if is_staged(self, x):
            return by_cholesky(self, x, LKJ._of_factor)
        return self._density(x)[0]

    def _of_factor(self, lower: Array) -> Array:
        log_det = 2 * np.log(diagonal_of(lower)).sum(axis=-1)
        is_inside = (abs((lower * lower).sum(axis=-1) - 1) < 1e-7).all(axis=-1)
        value = (cast(self.concentration, FLOAT64) - 1) * log_det - self._sums[0]
        return np.where(is_inside, value, math.nan)

    def _density(self, x: Array) -> tuple[Array, Array, Stored]:
        """With the log determinant."""
        xp, stored, eps = self._placement.xp, stored_of(x), data_eps(self, x)
        is_regular = is_definite(stored, eps)
        log_det = xp.where(
            is_regular, 2 * xp.log(diagonal_of(stored.lower)).sum(axis=-1), -math.inf
        )
        is_inside = (
            is_regular if is_regular.all() else xp.asarray(stored.definiteness(eps) >= SEMIDEFINITE)
        )
        value = weighted(xp.asarray(cast(self.concentration, FLOAT64) - 1), log_det)
        value = xp.where(is_inside & has_unit_diagonal(x), value, -math.inf) - self._sums[0]
        return xp.where(xp.isnan(x).any(axis=(-2, -1)), math.nan, value), log_det, stored

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        values, log_det, stored = self._density(x)
        weights, gradients = gradient_weights(weights, values), {}
        if "concentration" in keys:
            terms = weighted(weights, log_det - self._sums[1])
            gradients["concentration"] = sum_to(terms, self.concentration.shape)
        if "x" in keys:
            power = weighted(weights, cast(self.concentration, FLOAT64) - 1)[..., None, None]
            gradients["x"] = sum_to(weighted(power, gram(lower_inverse(stored.lower))), x.shape)
        return values, gradients

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """The correlations of a Wishart matrix."""
        own, xp = self._precise, self._placement.xp
        df = xp.asarray(2 * own.concentration + (self.n - 1))
        wishart = own._derive(Wishart, df=df, dispersion=own._derive(Identity, n=self.n))
        matrix = wishart._draw(shape, key)
        # A few roundings less off the diagonal keep a nearly singular draw positive definite.
        root = xp.sqrt(diagonal_of(matrix) * (1 + 2 * self.n * float(np.finfo(self.dtype).eps)))
        ones = 1 + 0 * root[..., None]
        draws = xp.where(
            xp.eye(self.n, dtype=bool), ones, matrix / (root[..., None] * root[..., None, :])
        )
        return cast(draws, self.dtype)

    def _statistic(self, name: str) -> Array:
        xp, (log_width, log_det) = self._placement.xp, self._sums
        eta = cast(self.concentration, FLOAT64) + 0 * log_width
        if name == "entropy":
            return self._full(log_width - (eta - 1) * log_det)
        eta, identity = xp.asarray(eta)[..., None, None], xp.eye(self.n)
        if name in ("mean", "mode"):
            is_known = eta > (name == "mode" and self.n > 1)
            return self._full(xp.where(is_known, identity, math.nan), self.event_shape)
        variance = 1 / (2 * eta + (self.n - 1))
        spread = variance if name == "variance" else xp.sqrt(variance)
        return self._full((1 - identity) * spread, self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        n = rows.x.shape[-1]
        square = rows.mean((rows.x**2).sum(axis=(-2, -1)) - n) / max(n * (n - 1), 1)
        return Estimate(
            {"n": n, "concentration": rows.xp.clip((1 / square - (n - 1)) / 2, 0.1, 1e9)}
        )


def _terms(concentration: Expr, later: Expr) -> tuple[Expr, Expr]:
    """Of the partial correlations with so many `later` rows, which are symmetric beta variables."""
    shape = where(later > 0, concentration + (later - 1) / 2, 1)
    count = where((concentration > 0) & (concentration < math.inf), later, math.nan)
    return count * log_beta(shape, 0.5), -count * digamma_rise(shape, 0.5)
