"""Blocks that are formed, up to the limit of the dense fallback."""

from __future__ import annotations

from typing import NamedTuple

from probops.arrays.devices import Array
from probops.arrays.matrices import by_columns, decompose, diagonal_of, dot, matvec, transposed
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Regression, roots, unless_indefinite
from probops.linalg.factors.dense import Stored
from probops.linalg.operators.dense import Dense
from probops.linalg.rounding import SINGLE_EPS
from probops.runtime.caching import cached


class DenseBlocks(NamedTuple):
    op: LinearOperator

    @property
    def entries_per_mask(self) -> int:
        return self.op._rows**2

    def _block(self, rows: Array, columns: Array) -> Array:
        entries = self.op.batch_shape.size * len(rows) * len(columns)
        self.op._require_room(entries, f"a block of {len(rows)} by {len(columns)}")
        return self.op._entries(rows, columns)

    def submatrix(self, indices: Array) -> LinearOperator:
        # The block outlives the knowledge of how coarsely its entries were rounded.
        block = Stored(self._block(indices, indices))
        is_symmetric = block.xp.asarray(block.is_symmetric(SINGLE_EPS))[..., None, None]
        matrix = block.xp.where(is_symmetric, block.symmetric_part, block.matrices)
        return self.op._derive(Dense, matrix=matrix)

    def split(self, observed: Array, wanted: Array) -> Regression:
        size = max(len(observed), len(wanted))
        self.op._require_room(self.op.batch_shape.size * size**2, f"a block of {size} by {size}")
        cross, own = self._block(observed, wanted), self._block(wanted, wanted)
        return _DenseRegression(self.op, self.submatrix(observed), cross, own)

    def masked(self, is_observed: Array) -> Regression:
        xp, matrix = self.op._xp, self.op._stored.matrices
        cross = matrix * is_observed[..., None]
        both = is_observed[..., None] & is_observed[..., None, :]
        observed = self.op._derive(Dense, matrix=xp.where(both, matrix, xp.eye(self.op._rows)))
        return _DenseRegression(self.op, observed, cross, matrix)


class _DenseRegression(Regression):
    def __init__(
        self, whole: LinearOperator, observed: LinearOperator, cross: Array, own: Array
    ) -> None:
        self.whole, self.observed, self.cross, self.own = whole, observed, cross, own

    @cached
    def gain(self) -> Array:
        def solve(v: Array) -> Array:
            return self.observed._solved("condition", v, self.observed._validate, False)

        return transposed(by_columns(solve, tuple(self.observed.batch_shape), self.cross))

    def shift(self, deviations: Array) -> Array:
        return matvec(self.gain, deviations)

    def stddevs(self) -> Array:
        return roots(diagonal_of(self.own) - dot(self.gain, transposed(self.cross)))

    def remainder(self) -> LinearOperator:
        stored = Stored(self.own - self.gain @ self.cross)
        matrix = stored.symmetric_part
        if not stored.has_pivots.all():
            # In a semidefinite whole, a negative eigenvalue is the subtraction's rounding.
            units = Stored(self.own).units[..., None]
            values, vectors = decompose("eigh", matrix / units / transposed(units))
            root = units * vectors * stored.xp.sqrt(stored.xp.maximum(values, 0))[..., None, :]
            matrix = root @ transposed(root)
        if not (stored.has_pivots.all() and self.observed._stored.has_pivots.all()):
            matrix = matrix + unless_indefinite(self.whole)
        return self.observed._derive(Dense, matrix=matrix)
