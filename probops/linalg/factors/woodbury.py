"""Woodbury's identity: the fast way with a low-rank update, used where it proves accurate."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from probops.arrays.blocks import by_blocks
from probops.arrays.devices import FLOAT64, Array, cast, namespace
from probops.arrays.matrices import (
    by_columns,
    by_rows,
    cholesky,
    diagonal_of,
    dot,
    largest,
    matvec,
    transposed,
)
from probops.formula import Expr, log
from probops.kernels import row_sums
from probops.kernels.products import projected_deviations, weighted_product
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import EPS
from probops.linalg.factors.dense import QR, Cholesky
from probops.linalg.factors.refinement import probes, refined
from probops.linalg.factors.update import Update
from probops.runtime.caching import cached

# The identity subtracts. It may cancel this much before the orthogonal reduction takes over.
MOST_CANCELLATION = 1e3
# With this many vectors for each member, a pass over them costs more than one over the factor.
_MANY_VECTORS = 8
# Three digits of cancellation, and two for a row in which the test solutions are small by chance.
_MOST_EXCESS = 100 * MOST_CANCELLATION
# Below this, a reciprocal overflows.
_LEAST_NORMAL = float(np.finfo(np.float64).tiny)


class Woodbury(Factor):
    """For ``diag(d) + w @ w.T`` with ``d > 0``, through ``I + w.T @ diag(1 / d) @ w``."""

    is_definite = True

    def __init__(self, d: Array, w: Array, careful: Callable[[], Factor]) -> None:
        self.xp, self.d, self.w, self.careful = namespace(d), d, w, careful
        capacitance = weighted_product(w, d, w)
        capacitance += self.xp.eye(w.shape[-1])
        self.small = Cholesky(cholesky(capacitance))
        pivots = diagonal_of(self.small.lower) ** 2
        self.is_sound = bool((diagonal_of(capacitance) < MOST_CANCELLATION * pivots).all())

    @classmethod
    def attempt(cls, d: Array, update: Update, careful: Callable[[], Factor]) -> Woodbury | None:
        if not update.is_semidefinite or not (d >= _LEAST_NORMAL).all():
            return None
        factor = cls(d, update.left, careful)
        return factor if factor.is_sound else None

    @cached
    def logdet(self) -> LogDet:
        return LogDet(1.0, row_sums(_log, self.d)[0]).times(self.small.logdet)

    @cached
    def can_solve(self) -> bool:
        """An entry of a solution cancels by as much as its row's update outweighs its diagonal."""
        return bool((dot(self.w, self.w) / MOST_CANCELLATION <= self.d).all())

    def project(self, vectors: Array) -> Array:
        """``w.T @ diag(1 / d) @ vector``."""
        batch = self.small.lower.shape[:-2]
        return by_rows(
            lambda rows: weighted_product(transposed(rows), self.d, self.w), batch, vectors
        )

    def solve(self, vectors: Array) -> Array:
        if not self.can_solve:
            return self.careful().solve(vectors)
        return (vectors - matvec(self.w, self.small.solve(self.project(vectors)))) / self.d

    def solve_factor(self) -> Array:
        """The solution for the update's own factor, which needs no subtraction."""
        units = self.xp.eye(self.w.shape[-1])
        inverse = by_columns(self.small.solve, self.small.lower.shape[:-2], units)
        return (self.w / self.d[..., None]) @ inverse

    def base_quad(self, vectors: Array) -> Array:
        """``vector @ diag(1 / d) @ vector``."""
        return row_sums(_weighted_square, vectors, self.xp.zeros(()), self.d)[0]

    def inv_quad(self, vectors: Array) -> Array:
        whole = self.base_quad(vectors)
        result = whole - self.small.inv_quad(self.project(vectors))
        is_lost = (whole > MOST_CANCELLATION * result) | (whole == math.inf)
        if is_lost.any():
            return self.xp.where(is_lost, self.careful().inv_quad(vectors), result)
        return result

    def distance(self, x: Array, centre: Array) -> Array:
        """For many vectors it never forms the differences whole."""
        if fused := projected_deviations(x, centre, self.d, self.w):
            result = fused[1] - self.small.inv_quad(fused[0])
            return self._mended(result, fused[1], x, centre)
        shape = np.broadcast_shapes(x.shape, centre.shape, self.d.shape)
        if math.prod(shape) < _MANY_VECTORS * max(centre.size, self.d.size):
            return super().distance(x, centre)
        centre = cast(centre, FLOAT64)
        whole = row_sums(_weighted_square, x, centre, self.d)[0]
        # Only another dtype needs a copy of the vectors, and so needs blocks.
        cost = self.w.shape[-1] if x.dtype == FLOAT64 else shape[-1]
        batch = self.small.lower.shape[:-2]
        projected = by_blocks(lambda block: self.project(cast(block, FLOAT64)), x, batch, cost)
        result = whole - self.small.inv_quad(projected - self.project(centre))
        # Subtracting the projections cancels by as much as the centre outweighs the differences.
        reach = self.xp.sqrt(whole * dot(centre / self.d, centre))
        return self._mended(result, whole + reach, x, centre)

    def _mended(self, result: Array, size: Array, x: Array, centre: Array) -> Array:
        """The distances, computed again where terms of that size have cancelled."""
        if (is_lost := size > MOST_CANCELLATION * result).any():
            return self.xp.where(is_lost, super().distance(x, centre), result)
        return result


def _weighted_square(x: Expr, centre: Expr, d: Expr) -> tuple[Expr]:
    return ((x - centre) * (1 / d) * (x - centre),)


def _log(d: Expr) -> tuple[Expr]:
    return (log(d),)


class Capacitance:
    """``I + R' B^-1 L``, through which ``B + L R'`` is solved for any regular base."""

    def __init__(self, base: LinearOperator, update: Update) -> None:
        self.base, (left, self.right) = base, update.sides()
        batch, identity = tuple(base.batch_shape), base._xp.eye(update.rank)
        self.solved = by_columns(base._factor.solve, batch, left)
        self.small = QR(identity + transposed(self.right) @ self.solved)

        # The sum cancels, so its own pivots cannot tell how much of them is rounding.
        terms = identity + transposed(abs(self.right)) @ abs(self.solved)
        residual = left - by_columns(base._matvec, batch, self.solved)
        error = transposed(self.right) @ by_columns(base._factor.solve, batch, residual)
        self.inverse = by_columns(self.small.solve, self.small.r.shape[:-2], identity)
        doubt = dot(abs(transposed(self.inverse)), 16 * EPS * terms + 4 * abs(error)).sum(axis=-1)
        # Large terms come from a base near singular, which says nothing of the whole.
        is_telling = (diagonal_of(terms) < MOST_CANCELLATION).all(axis=-1)
        self.is_lost = base._xp.asarray((doubt >= 1) | self.small.is_singular)
        self.is_singular = self.is_lost & is_telling

    def _solve(self, vectors: Array) -> Array:
        first = self.base._factor.solve(vectors)
        return first - matvec(self.solved, self.small.solve(matvec(transposed(self.right), first)))

    def can_invert(self) -> bool:
        """Whether the base's inverse is not far larger than the whole's, in any row."""
        vectors = probes(self.base._xp, self.solved.ndim - 2, self.base._rows)
        own, whole = (
            largest(solve(vectors), 0) for solve in (self.base._factor.solve, self._solve)
        )
        is_close = largest(own / whole) <= _MOST_EXCESS
        return bool((is_close & ~self.small.is_singular).all())

    def factor(self, product: Callable[[Array], Array]) -> Factor | None:
        """``None`` if the base is too near singular to solve through, or some members singular."""
        logdet = self.base._logdet.times(self.small.logdet)
        if self.is_singular.all():
            return FunctionFactor(lambda: logdet.zero_where(self.is_singular), self._solve)
        if self.is_lost.any():
            return None
        # The determinant has no residual to be refined by, so the first solve must be good already.
        return refined(self._solve, product, logdet, self.base._rows, first_error=1e-11)
