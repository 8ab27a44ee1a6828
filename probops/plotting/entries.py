"""Scattered entries of an operator, at a cost that does not grow with its size where it can."""

from __future__ import annotations

import numpy as np

from probops.backend.devices import Array, move
from probops.linalg import BlockDiag, BlockRow, Kronecker, LinearOperator, Sum, Triangular
from probops.linalg.low_rank import Updated
from probops.linalg.views import Scaled, Transpose

# The most elements of the products with unit vectors, for an operator that has only those.
_MOST_WORK = 2**28


class TooCostly(ValueError):
    """Fewer columns may do."""


def entries(op: LinearOperator, rows: Array, columns: Array) -> Array:
    """The submatrix of one member, from indices on the host and as an array there."""
    if not (rows.size and columns.size):
        return np.zeros((rows.size, columns.size))
    if isinstance(op, Sum):
        return sum(entries(term, rows, columns) for term in op.operators)
    if isinstance(op, Scaled):
        return float(op.multiplier) * entries(op.operator, rows, columns)
    if isinstance(op, Transpose):
        return entries(op.operator, columns, rows).T
    if isinstance(op, Kronecker):
        return _of_factors(op, rows, columns)
    if isinstance(op, BlockDiag | BlockRow):
        return _of_blocks(op, rows, columns)

    left, right = move(rows, op.device), move(columns, op.device)
    if isinstance(op, Triangular):
        is_inside = rows[:, None] >= columns if op.lower else rows[:, None] <= columns
        return np.where(is_inside, move(op.matrix[left[:, None], right], "cpu"), 0)
    if isinstance(op, Updated) and op._base is not None:
        update = op._weighted(op.u[left]) @ op._right[right].T
        return move(update, "cpu") + entries(op._base, rows, columns)
    is_by_products = type(op)._entries is LinearOperator._entries
    if is_by_products and columns.size * max(op._rows, op._columns) > _MOST_WORK:
        raise TooCostly(f"a {type(op).__name__} of shape {op.shape} has entries only by products")
    return move(op._entries(left, right), "cpu")


def _of_factors(op: Kronecker, rows: Array, columns: Array) -> Array:
    product = np.ones((rows.size, columns.size))
    for factor in reversed(op.operators):
        (rows, own_rows), (columns, own_columns) = (
            divmod(rows, factor._rows),
            divmod(columns, factor._columns),
        )
        (i, back_i), (j, back_j) = (
            np.unique(own, return_inverse=True) for own in (own_rows, own_columns)
        )
        product *= entries(factor, i, j)[np.ix_(back_i, back_j)]
    return product


def _of_blocks(op: BlockDiag | BlockRow, rows: Array, columns: Array) -> Array:
    result = np.zeros((rows.size, columns.size))
    for block in op.operators:
        i, j = (rows >= 0) & (rows < block._rows), (columns >= 0) & (columns < block._columns)
        result[np.ix_(i, j)] = entries(block, rows[i], columns[j])
        rows, columns = rows - block._rows * isinstance(op, BlockDiag), columns - block._columns
    return result
