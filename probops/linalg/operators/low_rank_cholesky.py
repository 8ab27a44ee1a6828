"""The Cholesky factor of a diagonal plus a low-rank matrix, in O(n k) memory.

Below its diagonal the factor is ``w @ b.T``, with ``w`` the update's own factor (Gill, Golub,
Murray and Saunders, 1974). The class is not public, so it pickles as the call that makes it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

from probops.arrays.devices import FLOAT64, Array, cast, namespace
from probops.arrays.matrices import (
    by_columns,
    cholesky,
    concatenate,
    diagonal_matrix,
    diagonal_of,
    matvec,
    solve_triangular,
    transposed,
)
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.scaling import lengths, units_of
from probops.linalg.gradients.cotangents import Cotangent, Entries
from probops.linalg.gradients.pullbacks import (
    Gradients,
    Inverted,
    Keys,
    logdet_gradient,
    of_part,
    pull_part,
)
from probops.linalg.rounding import SINGLE_EPS
from probops.runtime.caching import cached

# Rows are taken this many at a time, as one small dense problem.
_ROWS = 64


class LowRankCholesky(LinearOperator):
    operator: Any
    lower: bool

    def __init__(self, operator: LinearOperator, lower: bool) -> None:
        super().__init__(operator=operator, lower=lower)
        self._set_shape(operator._rows, operator._rows)

    def _recipe(self) -> Callable[[], Any]:
        if self.lower:
            return partial(methodcaller("cholesky"), self._given["operator"])
        return partial(attrgetter("T"), self._transpose())

    def _blocks(self) -> list[slice]:
        return [slice(start, start + _ROWS) for start in range(0, max(self._rows, 1), _ROWS)]

    @cached
    def _parts(self) -> tuple[Array, Array, Array]:
        """The diagonal, and the factors whose product is the strict triangle."""
        diagonal, w, b = self.operator._precise._remember("cholesky parts", self._decompose)
        return (diagonal, w, b) if self.lower else (diagonal, b, w)

    def _decompose(self) -> tuple[Array, Array, Array]:
        d, update = self.operator._precise._over_diagonal()
        if update.right is not None:
            # `cholesky` has checked the symmetry at the entries' own rounding; `replace` has not.
            d = self._xp.where(update.is_symmetric(SINGLE_EPS)[..., None], d, self._xp.nan)
            update = update.symmetrised()
        units = units_of(self._xp.maximum(self._xp.sqrt(abs(d)), lengths(update.left)))
        d, w = d / units / units, update.left / units[..., None]
        core = diagonal_matrix(update.all_signs())
        diagonals, factors = [], []
        for rows in self._blocks():
            cross = w[..., rows, :] @ core
            block = cholesky(diagonal_matrix(d[..., rows]) + cross @ transposed(w[..., rows, :]))
            b = by_columns(partial(solve_triangular, block, lower=True), block.shape[:-2], cross)
            core = core - transposed(b) @ b
            diagonals.append(diagonal_of(block).copy())
            factors.append(transposed(b))
        return concatenate(diagonals) * units, update.left, transposed(concatenate(factors, 2))

    @cached
    def _tiles(self) -> tuple[Array, Array, Array]:
        """The triangles down the diagonal, and the two factors' rows for each of them.

        With about k rows to a tile, the triangles take no more room than the factors.
        """
        diagonal, *factors = self._parts
        size = max(min(factors[0].shape[-1], self._rows), 4)
        left, right = (self._xp.moveaxis(_tiled(transposed(f), size), -3, -1) for f in factors)
        products = left @ transposed(right)
        strict = self._xp.tril(products, k=-1) if self.lower else self._xp.triu(products, k=1)
        return strict + diagonal_matrix(_tiled(diagonal, size)), left, right

    def _matvec(self, v: Array) -> Array:
        xp, (triangles, left, right) = self._xp, self._tiles
        tiles = _tiled(cast(v, FLOAT64), triangles.shape[-1])
        step = 1 if self.lower else -1
        sums = xp.cumsum(matvec(transposed(right), tiles)[..., ::step, :], axis=-2)
        earlier = xp.concatenate([xp.zeros_like(sums[..., :1, :]), sums[..., :-1, :]], axis=-2)
        total = matvec(triangles, tiles) + matvec(left, earlier[..., ::step, :])
        total = total.reshape((*total.shape[:-2], total.shape[-2] * total.shape[-1]))
        return cast(total[..., : self._rows], self.dtype)

    def _transpose(self) -> LinearOperator:
        return self._derive(LowRankCholesky, operator=self.operator, lower=not self.lower)

    def _diagonal(self) -> Array:
        return cast(self._parts[0], self.dtype)

    def _entries(self, rows: Array, columns: Array) -> Array:
        diagonal, left, right = self._parts
        is_inside = rows[:, None] > columns if self.lower else rows[:, None] < columns
        products = left[..., rows, :] @ transposed(right[..., columns, :])
        strict = self._xp.where(is_inside, products, 0)
        entries = self._xp.where(rows[:, None] == columns, diagonal[..., rows, None], strict)
        return cast(entries, self.dtype)

    def _factorise(self) -> Factor:
        diagonal, left, right = self._parts
        step, index = 1 if self.lower else -1, self._xp.arange(self._rows)

        def solve(v: Array) -> Array:
            carried, pieces = self._xp.zeros(left.shape[-1]), []
            for rows in self._blocks()[::step]:
                rest = v[..., rows] - matvec(left[..., rows, :], carried)
                block = self._entries(index[rows], index[rows])
                pieces.append(solve_triangular(block, rest, self.lower))
                carried = carried + matvec(transposed(right[..., rows, :]), pieces[-1])
            return concatenate(pieces[::step])

        return FunctionFactor(lambda: LogDet.of_pivots(diagonal), solve)

    def _gram(self) -> LinearOperator | None:
        return self.operator if self.lower else None

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        # By Murray (2016), with the diagonal of the triangle halved.
        xp, lower = self._xp, self if self.lower else self._transpose()
        inner = transposed(lower._fallback("a gradient")) @ (g if self.lower else g.T).dense()
        inner = xp.tril(inner) + transposed(xp.tril(inner, -1))
        inverse = Inverted(lower)
        whole = inverse.times(transposed(inverse.times(inner / 2)))
        return pull_part("operator", self.operator, Entries(whole, is_symmetric=True), keys)

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        return of_part("operator", keys, partial(logdet_gradient, self.operator, weights / 2))


def _tiled(vectors: Array, size: int) -> Array:
    """Cut into pieces of that size, the last one filled with zeros."""
    padded = concatenate([vectors, namespace(vectors).zeros(-vectors.shape[-1] % size)])
    return padded.reshape((*padded.shape[:-1], padded.shape[-1] // size, size))
