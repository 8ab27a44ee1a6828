"""The gradients of a factor model, whose matrix is ``diag(d) + u @ u.T``.

With ``z`` and ``S`` the mean and the covariance of a row's factors, its solution is
``a = (deviations - u z) / d``. Then the distance has the partials ``-a^2`` by ``d`` and ``-2 a z'``
by ``u``. The log determinant has ``(1 - diag(u S u') / d) / d`` and ``2 u S / d``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from probops.arrays.blocks import block_size
from probops.arrays.devices import Array
from probops.arrays.matrices import by_columns, dot, matvec, sum_to
from probops.distributions.multivariate.score import Score
from probops.formula import Expr
from probops.kernels.launch import bound
from probops.linalg.factors.dense import Cholesky
from probops.linalg.factors.scores import Scores, entries_per_vector, woodbury_of
from probops.linalg.factors.woodbury import Woodbury
from probops.linalg.gradients.cotangents import OnDiagonal
from probops.linalg.gradients.pullbacks import pull_part
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.operators.low_rank import LowRankUpdate

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical, Missing


def factor_score(dist: Elliptical, keys: Sequence[str], missing: Missing) -> Score | None:
    """If the matrix was passed as such a sum, and solving by Woodbury's identity is accurate."""
    op = dist._operator._precise
    if dist._form in ("scale", "precision") or dist._range or type(op) is not LowRankUpdate:
        return None
    is_plain = op._given.keys() == {"base", "u"} and isinstance(op._base, Diagonal)
    factor = woodbury_of(op) if is_plain and op.u.size else None
    return _FactorScore(dist, keys, missing, factor) if factor and factor.can_solve else None


class _FactorScore(Score):
    """It adds up in place: new arrays of the size of `u` would cost more than the arithmetic."""

    def __init__(
        self, dist: Elliptical, keys: Sequence[str], missing: Missing, factor: Woodbury
    ) -> None:
        super().__init__(dist, keys, missing)
        self.factor, self.u = factor, factor.w
        self.by_d = self.xp.zeros((*self.batch, dist._size))
        self.by_u: Array | None = None

    @property
    def _entries_per_mask(self) -> int:
        return entries_per_vector(self.factor)

    def _rows(
        self, is_observed: Array | None, deviations: Array, weights: Array, *shapes: Array
    ) -> list[Array]:
        xp, size = self.xp, self.dist._rank
        if is_observed is not None:
            deviations, size = xp.where(is_observed, deviations, 0), is_observed.sum(axis=-1)
        own = Scores(self.factor, deviations, is_observed)
        radial, slope, *by_shapes = self.dist._radial_slopes(
            own.distance, xp.ones(()), size, *shapes
        )
        fitted, slope = matvec(self.u, own.means), (weights * slope)[..., None]
        kernel, shape = bound(_of_distance, deviations, fitted, own.d, slope)
        by_x, by_d = kernel.totals((), shape, [shape, shape[1:]])
        if self.is_wanted:
            self.by_d += by_d
            by_u = xp.moveaxis(by_x, 0, -1) @ xp.moveaxis(-own.means, 0, -2)
            self.by_u = by_u if self.by_u is None else xp.add(self.by_u, by_u, out=by_u)
            if is_observed is None:
                self.whole += weights.sum(axis=0)
            elif len(is_observed) == 1:
                self._add_determinant(own.precision, own.d[0], weights.sum(axis=0))
            else:
                self._add_determinants(own.precision, is_observed, weights)
        return [radial - own.logdet / 2, by_x, *(weights * partials for partials in by_shapes)]

    def _covariance(self, precision: Cholesky, weights: Array) -> Array:
        """Of the factors, times the weights."""
        identity, batch = self.xp.eye(self.u.shape[-1]), precision.lower.shape[:-2]
        return weights[..., None, None] * by_columns(precision.solve, batch, identity)

    def _add_determinant(self, precision: Cholesky, d: Array, weight: Array) -> None:
        covariance = self._covariance(precision, weight)
        self._subtract(
            self.u @ covariance.reshape(*self.batch, *covariance.shape[-2:]), d, weight[..., None]
        )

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
        self._subtract(spread, self.factor.d, dot(seen, xp.moveaxis(weights, 0, -1)[..., None, :]))

    def _subtract(self, spread: Array, d: Array, weights: Array) -> None:
        """Half the partials of log determinants, from their weighted sum of ``u S``."""
        self.by_d -= (weights - dot(spread, self.u) / d) / d / 2
        bound(_less_quotient, self.by_u, spread, d[..., None])[0].map_into((), self.by_u)

    def _finish(self) -> None:
        if self.by_u is None:
            return super()._finish()
        if self.whole.any():
            self._add_determinant(self.factor.small, self.factor.d, self.whole)
        base = self.op._base
        self.gradients = pull_part(
            f"{self.path}.base", base, OnDiagonal(self.by_d, base), self.keys
        )
        if (key := f"{self.path}.u") in self.keys:
            self.gradients[key] = sum_to(self.by_u, self.u.shape)


def _of_distance(deviation: Expr, fitted: Expr, d: Expr, slope: Expr) -> tuple[Expr, Expr]:
    solution = (deviation - fitted) * (1 / d)
    return 2 * slope * solution, -slope * solution * solution


def _less_quotient(total: Expr, top: Expr, bottom: Expr) -> tuple[Expr]:
    return (total - top * (1 / bottom),)
