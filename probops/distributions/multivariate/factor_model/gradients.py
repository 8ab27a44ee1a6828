"""The gradients of a factor model, whose matrix is ``diag(d) + u @ u.T``.

With ``z`` and ``S`` the mean and the covariance of a row's factors, its solution is
``a = (deviations - u z) / d``. Then the distance has the partials ``-a^2`` by ``d`` and ``-2 a z'``
by ``u``. The log determinant has ``(1 - diag(u S u') / d) / d`` and ``2 u S / d``.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from probops.arrays.blocks import block_size
from probops.arrays.devices import Array
from probops.arrays.matrices import by_columns, by_rows, dot, sum_to, transposed
from probops.arrays.passes import extremes
from probops.distributions.multivariate.factor_model.parts import diagonal_and_loadings
from probops.distributions.multivariate.score import Score
from probops.distributions.sums import NewGradients
from probops.formula import Expr, where
from probops.formula.graph import Value
from probops.kernels.launch import bind, evaluate
from probops.kernels.products import thin_product
from probops.linalg.factors.dense import Cholesky
from probops.linalg.factors.posterior import (
    FactorPosterior,
    Inaccurate,
    entries_per_vector,
    woodbury_of,
)
from probops.linalg.factors.small_updates import are_small, posterior_each
from probops.linalg.factors.woodbury import MOST_CANCELLATION, Woodbury
from probops.linalg.gradients.cotangents import OnDiagonal
from probops.linalg.gradients.pullbacks import Gradients, pull_part

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical, Missing


def factor_score(dist: Elliptical, x: Array, keys: Sequence[str], missing: Missing) -> Score | None:
    """One that raises `Inaccurate` unless Woodbury's identity serves for every row."""
    op = dist._operator._precise
    if not (parts := diagonal_and_loadings(dist, op)):
        return None
    if are_small(parts[1], x.shape, (*dist.batch_shape, dist._size)):
        return _SmallScore(dist, keys, missing, *parts)
    factor = woodbury_of(op)
    return _SharedScore(dist, keys, missing, factor) if factor and factor.can_solve else None


class _FactorScore(Score):
    def __init__(
        self, dist: Elliptical, keys: Sequence[str], missing: Missing, d: Array, u: Array
    ) -> None:
        super().__init__(dist, keys, missing)
        self.d, self.u = d, u
        self.by_d: Array = 0.0
        self.by_u: Array | None = None
        """The first rows make it: clearing so large an array would be a pass of its own."""

    def of(self, x: Array, weights: Array) -> tuple[Array, Gradients]:
        if not self.xp.isfinite(weights).all():
            raise Inaccurate  # Such a weight would reach the gaps too.
        values, gradients = super().of(x, weights)
        return values, gradients if self.by_u is None else NewGradients(gradients)

    def _invalid(self) -> float:
        return 0.0  # Only definite matrices pass the tests of accuracy.

    def _finish(self) -> None:
        if self.by_u is None:
            return super()._finish()
        base, path = vars(self.op)["base"], self.path
        self.gradients = pull_part(f"{path}.base", base, OnDiagonal(self.by_d, base), self.keys)
        if f"{path}.u" in self.keys:
            self.gradients[f"{path}.u"] = sum_to(self.by_u, self.u.shape)


class _SmallScore(_FactorScore):
    """Of many small members with one row each, in three kernels."""

    def _groups(self, is_gap: Array) -> Iterator[tuple[Any, Array | None]]:
        yield ..., ~is_gap

    def _rows(
        self,
        is_observed: Array | None,
        size: Array,
        deviations: Array,
        weights: Array,
        *shapes: Array,
    ) -> list[Array]:
        xp, d, u, counted = self.xp, self.d, self.u, weights[..., None]
        if not extremes(d)[0] > 0:
            raise Inaccurate
        if is_observed is not None:
            (seen,), counted = is_observed, counted * is_observed
            d, u = xp.where(seen, d, 1), u * seen[..., None]
        distance, logdet, *posterior = posterior_each(d, u, deviations[0])
        radial, slope, *by_shapes = self.dist._radial_slopes(distance, xp.ones(()), size, *shapes)
        operands = deviations, d, (weights * slope)[..., None], counted, *xp.moveaxis(u, -1, 0)
        by_x, by_d, *by_u = evaluate(_of_entry, *operands, *(own[..., None] for own in posterior))
        if not (xp.isfinite(distance).all() and xp.isfinite(by_d).all()):
            raise Inaccurate
        self.by_d, self.by_u = by_d[0], xp.stack(by_u, axis=-1)[0]
        return [
            (radial - logdet / 2).reshape(weights.shape),
            by_x,
            *(weights * p for p in by_shapes),
        ]


def _of_entry(deviation: Expr, d: Expr, slope: Expr, weight: Expr, *rest: Expr) -> list[Expr]:
    """The partials by x, d and u. The `rest` are a row of u, then z, then the triangle of S."""
    k = (math.isqrt(25 + 8 * len(rest)) - 5) // 2  # They number 2 k + k (k + 1) / 2.
    u, z, triangle = rest[:k], rest[k : 2 * k], rest[2 * k :]

    def inner(others: Iterable[Expr]) -> Value:
        return sum(own * other for own, other in zip(u, others, strict=True))

    pairs = [[(max(i, j), min(i, j)) for j in range(k)] for i in range(k)]
    spread = [inner(triangle[i * (i + 1) // 2 + j] for i, j in row) * (1 / d) for row in pairs]
    by_x, by_d = _of_distance(deviation, inner(z), d, slope)
    by_d -= weight / 2 * (1 - inner(spread)) * (1 / d)
    by_u = [-by_x * mean - weight * own for mean, own in zip(z, spread, strict=True)]
    # As in `Woodbury.can_solve`.
    return [by_x, where(inner(u) <= MOST_CANCELLATION * d, by_d, math.nan), *by_u]


class _SharedScore(_FactorScore):
    """It adds up in place: new arrays of the size of `u` would cost more than the arithmetic."""

    def __init__(
        self, dist: Elliptical, keys: Sequence[str], missing: Missing, factor: Woodbury
    ) -> None:
        super().__init__(dist, keys, missing, factor.d, factor.w)
        self.factor, self.by_d = factor, self.xp.zeros((*self.batch, dist._size))

    @property
    def _entries_per_mask(self) -> int:
        return entries_per_vector(self.factor)

    def _rows(
        self,
        is_observed: Array | None,
        size: Array,
        deviations: Array,
        weights: Array,
        *shapes: Array,
    ) -> list[Array]:
        xp, factors = self.xp, FactorPosterior(self.factor, deviations, is_observed)
        radial, slope, *by_shapes = self.dist._radial_slopes(
            factors.distance, xp.ones(()), size, *shapes
        )
        fitted = by_rows(
            partial(thin_product, b=transposed(self.u)), self.u.shape[:-2], factors.means
        )
        kernel, shape = bind(
            _of_distance, deviations, fitted, factors.d, (weights * slope)[..., None]
        )
        by_x, by_d = kernel.totals((), shape, [shape, shape[1:]])
        if self.is_wanted:
            # Complete rows leave their one determinant to `_finish`, once there is a sum to add to.
            if is_observed is None and self.by_u is not None:
                self.whole += weights.sum(axis=0)
            elif is_observed is None or len(is_observed) == 1:
                self._add_determinant(factors.precision, factors.d, weights.sum(axis=0))
            else:
                self._add_determinants(factors.precision, is_observed, weights)
            self.by_d += by_d
            sides = xp.moveaxis(by_x, 0, -1), xp.moveaxis(-factors.means, 0, -2)
            self.by_u = thin_product(*sides, self.by_u)
        return [radial - factors.logdet / 2, by_x, *(weights * partials for partials in by_shapes)]

    def _covariance(self, precision: Cholesky, weights: Array) -> Array:
        """Of the factors, times the weights."""
        identity, batch = self.xp.eye(self.u.shape[-1]), precision.lower.shape[:-2]
        return weights[..., None, None] * by_columns(precision.solve, batch, identity)

    def _add_determinant(self, precision: Cholesky, d: Array, weight: Array) -> None:
        covariance, k = self._covariance(precision, weight), self.u.shape[-1]
        spread = thin_product(self.u, covariance.reshape(*self.batch, k, k))
        self._subtract(spread, d[0] if d.ndim > self.by_d.ndim else d, weight[..., None])

    def _add_determinants(self, precision: Cholesky, is_observed: Array, weights: Array) -> None:
        """Each entry's loadings meet the summed covariances of the rows that have that entry."""
        xp, (n, k) = self.xp, self.u.shape[-2:]
        covariances = xp.moveaxis(self._covariance(precision, weights), 0, -3)
        covariances = covariances.reshape(*self.batch, len(weights), k * k)
        seen, spread = xp.moveaxis(1.0 * is_observed, 0, -1), xp.empty((*self.batch, n, k))
        step = max(1, block_size(seen) // (math.prod(self.batch) * k * k))
        for start in range(0, n, step):
            part = (..., slice(start, start + step), slice(None))
            sums = (seen[part] @ covariances).reshape(*self.batch, -1, k, k)
            spread[part] = dot(sums, self.u[part][..., None, :])
        self._subtract(spread, self.d, dot(seen, xp.moveaxis(weights, 0, -1)[..., None, :]))

    def _subtract(self, spread: Array, d: Array, weights: Array) -> None:
        """Half the partials of log determinants, from their weighted sum of ``u S``."""
        self.by_d -= (weights - dot(spread, self.u) / d) / d / 2
        before = self.xp.zeros(()) if self.by_u is None else self.by_u
        bind(_less_quotient, before, spread, d[..., None])[0].map_into((), spread)
        self.by_u = spread

    def _finish(self) -> None:
        if self.whole.any():
            self._add_determinant(self.factor.small, self.d, self.whole)
        super()._finish()


def _of_distance(deviation: Expr, fitted: Value, d: Expr, slope: Expr) -> tuple[Expr, Expr]:
    solution = (deviation - fitted) * (1 / d)
    return 2 * slope * solution, -slope * solution * solution


def _less_quotient(total: Expr, top: Expr, bottom: Expr) -> tuple[Expr]:
    return (total - top * (1 / bottom),)
