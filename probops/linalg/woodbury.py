"""Woodbury's identity: the fast way with a low-rank update, used where it proves accurate."""

from __future__ import annotations

from collections.abc import Callable

from probops.backend.devices import Array, namespace, on_gpu
from probops.backend.matrices import (
    cholesky,
    diagonal_of,
    dot,
    matvec,
    transposed,
)
from probops.backend.objects import cached
from probops.linalg.base import LinearOperator
from probops.linalg.dense_factor import QR, Cholesky, Factor, LogDet
from probops.linalg.refinement import refined
from probops.linalg.update import Update

# The identity subtracts. It may cancel this much before the orthogonal reduction takes over.
_MOST_CANCELLATION = 1e3
# Scaled rows are formed in blocks of this many entries, which stay in the cache.
_BLOCK = 2**15


class Woodbury(Factor):
    """For ``diag(d) + w @ w.T`` with ``d > 0``, through ``I + w.T @ diag(1 / d) @ w``."""

    def __init__(self, d: Array, w: Array, lower: Array, careful: Callable[[], Factor]) -> None:
        self.d, self.w, self.small, self.careful = d, w, Cholesky(lower), careful

    @classmethod
    def attempt(cls, d: Array, update: Update, careful: Callable[[], Factor]) -> Woodbury | None:
        if update.signs is not None or update.right is not None or not (d > 0).all():
            return None
        capacitance = _capacitance(d, update.left)
        lower = cholesky(capacitance)
        is_sound = diagonal_of(lower) ** 2 * _MOST_CANCELLATION > diagonal_of(capacitance)
        return cls(d, update.left, lower, careful) if is_sound.all() else None

    @property
    def logdet(self) -> LogDet:
        return LogDet(1.0, namespace(self.d).log(self.d).sum(axis=-1)).times(self.small.logdet)

    @cached
    def can_solve(self) -> bool:
        """An entry of a solution cancels by as much as its row's update outweighs its diagonal."""
        return bool((dot(self.w, self.w) <= _MOST_CANCELLATION * self.d).all())

    def solve(self, vectors: Array) -> Array:
        if not self.can_solve:
            return self.careful().solve(vectors)
        weights = self.small.solve(matvec(transposed(self.w), vectors / self.d))
        return (vectors - matvec(self.w, weights)) / self.d

    def inv_quad(self, vectors: Array) -> Array:
        scaled = vectors / self.d
        whole = dot(vectors, scaled)
        result = whole - self.small.inv_quad(matvec(transposed(self.w), scaled))
        is_lost = whole > _MOST_CANCELLATION * result
        if not is_lost.any():
            return result
        return namespace(vectors).where(is_lost, self.careful().inv_quad(vectors), result)


def _capacitance(d: Array, w: Array) -> Array:
    xp, (n, k) = namespace(w), w.shape[-2:]
    weights = 1 / xp.sqrt(d)
    step = max(n, 1) if on_gpu(w) else max(_BLOCK // max(k, 1), 256)
    total = xp.eye(k)
    for start in range(0, max(n, 1), step):
        rows = w[..., start : start + step, :] * weights[..., start : start + step, None]
        total = total + transposed(rows) @ rows
    return total


def updated_factor(
    base: LinearOperator, update: Update, product: Callable[[Array], Array]
) -> Factor | None:
    """For any base, or ``None`` if the base is too near singular to solve through."""
    if (base._xp.asarray(base._logdet.sign) == 0).any():
        return None
    left, right = update.sides()
    rank = max(left.ndim - 2, len(base.batch_shape))
    columns = base._xp.moveaxis(left.reshape((1,) * (rank + 2 - left.ndim) + left.shape), -1, 0)
    solved = base._xp.moveaxis(base._factor.solve(columns), 0, -1)
    small = QR(base._xp.eye(update.rank) + transposed(right) @ solved)

    def solve(vectors: Array) -> Array:
        first = base._factor.solve(vectors)
        return first - matvec(solved, small.solve(matvec(transposed(right), first)))

    # The determinant has no residual to be refined by, so the first solve must be good already.
    logdet = base._logdet.times(small.logdet)
    return refined(solve, product, logdet, base._rows, first_error=1e-11)
