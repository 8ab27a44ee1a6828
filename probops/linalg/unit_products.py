"""Entries of an operator that has only products: each column is the image of a unit vector."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from probops.arrays.devices import Array
from probops.arrays.matrices import diagonal_of

if TYPE_CHECKING:
    from probops.linalg.base import LinearOperator

# The most entries in a block of intermediate results.
BLOCK = 2**21


def entries_by_products(op: LinearOperator, rows: Array, columns: Array) -> Array:
    blocks = [
        op._full(images[..., rows], len(rows), lead=(len(images),))
        for _, images in _images(op, columns)
    ]
    return op._xp.moveaxis(op._xp.concatenate(blocks), 0, -1)


def diagonal_by_products(op: LinearOperator) -> Array:
    xp, size = op._xp, min(op._rows, op._columns)
    op._require_room(size * op._rows, "a diagonal")
    blocks = [
        diagonal_of(xp.moveaxis(images[..., indices], 0, -1)).copy()
        for indices, images in _images(op, xp.arange(size))
    ]
    return xp.concatenate(blocks, axis=-1)


def _images(op: LinearOperator, columns: Array) -> Iterator[tuple[Array, Array]]:
    """Blocks of these columns' indices, each with those columns along a new first axis."""
    step = max(1, BLOCK // max(1, op.batch_shape.size * max(op._rows, op._columns)))
    for start in range(0, max(len(columns), 1), step):
        indices = columns[start : start + step]
        units = (indices[:, None] == op._xp.arange(op._columns)).astype(op.dtype)
        shape = (len(indices), *(1,) * len(op.batch_shape), op._columns)
        yield indices, op._matvec(units.reshape(shape))
