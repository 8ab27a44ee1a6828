"""Cotangents of which chosen entries are cheap, as those of a sparse matrix's inverse are."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.devices import Array, move
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.sparse.matrices import At, matrices_of, mirrored

if TYPE_CHECKING:
    from probops.linalg.base import LinearOperator


class Selected(Cotangent):
    """`entries` takes indices on the host. `op` gives the device, and the limit on size."""

    def __init__(self, entries: At, shape: tuple[int, int], op: LinearOperator) -> None:
        self.entries, self.shape, self.op = entries, shape, op

    def at(self, rows: Array, columns: Array) -> Array:
        return self.op._xp.asarray(self.entries(move(rows, "cpu"), move(columns, "cpu")))

    def diagonal(self) -> Array:
        return self.at(*[np.arange(min(self.shape))] * 2)

    def dense(self) -> Array:
        self.op._require_room(math.prod(self.shape), "a gradient")
        entries = self.at(*np.indices(self.shape).reshape(2, -1))
        return entries.reshape(entries.shape[:-1] + self.shape)

    def block(self, rows: slice, columns: slice) -> Cotangent:
        down, across = np.arange(self.shape[0])[rows], np.arange(self.shape[1])[columns]
        return Selected(
            lambda i, j: self.entries(down[i], across[j]), (len(down), len(across)), self.op
        )

    @property
    def T(self) -> Cotangent:
        if self.is_symmetric:
            return self
        return Selected(mirrored(self.entries), self.shape[::-1], self.op)

    def factor(self, product: Any, position: int) -> Cotangent:
        """An entry of a Kronecker factor occurs once for each stored entry of the others."""
        from scipy.sparse import coo_array, kron

        factors = getattr(product, "operators", ())
        others = [own for i, own in enumerate(factors) if i != position]
        if not others or any(own.batch_shape for own in others):
            return super().factor(product, position)
        shape = tuple(factors[position].shape[-2:])
        parts = [matrices_of(own)[()] for own in others]
        parts.insert(position, coo_array(([1.0], ([0], [0])), shape=shape))
        corner = reduce(lambda a, b: kron(a, b, "coo"), parts)
        strides = [math.prod(own.shape[axis] for own in parts[position + 1 :]) for axis in (0, 1)]

        def at(rows: Array, columns: Array) -> Array:
            self.op._require_room(len(rows) * corner.nnz, "a gradient")
            down = rows[:, None] * strides[0] + corner.row
            across = columns[:, None] * strides[1] + corner.col
            entries = self.at(down.ravel(), across.ravel())
            entries = entries.reshape((*entries.shape[:-1], len(rows), corner.nnz))
            return entries @ self.op._xp.asarray(corner.data)

        return Selected(at, shape, self.op)
