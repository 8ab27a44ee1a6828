"""Triangular matrices."""

from __future__ import annotations

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import diagonal_matrix, diagonal_of, solve_triangular, transposed
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.gradients.cotangents import Cotangent, weigh
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.dense import Dense
from probops.runtime.caching import cached
from probops.shapes import square_size


class Triangular(Dense):
    """The lower or upper triangles of square matrices; the other entries are not read.

    Examples
    --------
    >>> linalg.Triangular([[1, 9], [2, 4]]).solve([1, 6])
    array([1., 1.])
    """

    lower: bool

    def __init__(self, matrix: ArrayLike, lower: bool = True, *, validate: bool = True) -> None:
        if lower not in (True, False):
            raise TypeError(f"Triangular: lower must be True or False, not {lower!r}")
        LinearOperator.__init__(self, matrix=matrix, lower=bool(lower), validate=validate)
        size = square_size("Triangular", "matrix", self.matrix.shape)
        self._set_shape(size, size)

    @cached
    def _triangle(self) -> Array:
        return self._xp.tril(self.matrix) if self.lower else self._xp.triu(self.matrix)

    def _checked_entries(self, name: str) -> Array:
        return self._triangle

    def _dense(self) -> Array:
        return self._triangle

    def _entries(self, rows: Array, columns: Array) -> Array:
        is_inside = rows[:, None] >= columns if self.lower else rows[:, None] <= columns
        return self._xp.where(is_inside, self.matrix[..., rows[:, None], columns], 0)

    def _transpose(self) -> LinearOperator:
        return self._derive(Triangular, matrix=transposed(self.matrix), lower=not self.lower)

    def _factorise(self) -> Factor:
        xp, triangle, lower = self._xp, self._triangle, self.lower

        def logdet() -> LogDet:
            has_nan = xp.asarray(xp.isnan(triangle).any(axis=(-2, -1)))
            return LogDet.of_pivots(xp.where(has_nan[..., None], xp.nan, diagonal_of(triangle)))

        return FunctionFactor(logdet, lambda v: solve_triangular(triangle, v, lower))

    def _scaled(self, multiplier: Array) -> LinearOperator:
        matrix = multiplier[..., None, None] * self._triangle
        return self._derive(Triangular, matrix=matrix, lower=self.lower)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return {"matrix": (self._xp.tril if self.lower else self._xp.triu)(g.dense())}

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        return {"matrix": diagonal_matrix(weigh(weights, 1 / self._diagonal(), 1))}
