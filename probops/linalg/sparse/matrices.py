"""Operators as SciPy matrices, one for each member of the batch, in an array of objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import matmul, mul
from typing import Any

import numpy as np

from probops import linalg
from probops.arrays.devices import Array, move
from probops.arrays.sparse import compressed_rows, rows_of
from probops.linalg.base import DENSE_LIMIT, TooLarge

At = Callable[[Array, Array], Array]
"""The entries of a matrix, or of a batch, at pairs of indices."""


def is_sparse_kind(op: Any) -> bool:
    """Whether it has a sparse form, and its parts are not all diagonal. This reads no values."""
    return _has_sparse_part(op) and has_sparse_form(op)


def _parts(op: Any) -> Sequence[Any]:
    views = linalg.operators.views
    kinds = linalg.Sum, linalg.Composition, linalg.Kronecker, linalg.BlockDiag, linalg.BlockRow
    if isinstance(op, views.Scaled | views.Transpose):
        return [op.operator]
    return op.operators if isinstance(op, kinds) else ()


def _has_sparse_part(op: Any) -> bool:
    return isinstance(op, linalg.Sparse | linalg.Banded) or any(map(_has_sparse_part, _parts(op)))


def has_sparse_form(op: Any) -> bool:
    """Whether it is made of sparse and diagonal parts.

    A stored matrix may be a block or a Kronecker factor, where it fills only its share.
    """
    if isinstance(op, linalg.Sparse | linalg.Banded | linalg.operators.diagonal.Diagonal):
        return True
    is_share = isinstance(op, linalg.Kronecker | linalg.BlockDiag | linalg.BlockRow)
    parts = [own for own in _parts(op) if not (is_share and isinstance(own, linalg.Dense))]
    return bool(parts) and all(map(has_sparse_form, parts))


def each(function: Callable[..., Any], *members: Array) -> Array:
    """Of the members of arrays that broadcast."""
    members = np.broadcast_arrays(*members)
    results = np.empty(members[0].shape, object)
    for index in np.ndindex(results.shape):
        results[index] = function(*(own[index] for own in members))
    return results


def members_of(array: Array, rank: int) -> Array:
    """On the host, each with the last `rank` axes."""
    array = move(array, "cpu")
    members = np.empty(array.shape[: array.ndim - rank], object)
    for index in np.ndindex(members.shape):
        members[index] = array[index]
    return members


def matrices_of(op: Any) -> Array:
    """In CSR. Any part that has no sparse form is formed densely, within the limit."""
    from scipy import sparse

    if isinstance(op, linalg.Sparse | linalg.Banded):
        return op._matrices
    if isinstance(op, linalg.operators.diagonal.Diagonal):
        return each(diagonal_matrix, members_of(op._diagonal(), 1))
    parts = [matrices_of(own) for own in _parts(op)]
    if not parts:
        return each(sparse.csr_array, members_of(op._fallback("a sparse form"), 2))
    if isinstance(op, linalg.operators.views.Scaled):
        return each(mul, parts[0], members_of(op.multiplier, 0))
    if isinstance(op, linalg.Kronecker):
        counts = [max((m.nnz for m in own.flat), default=0) for own in parts]
        op._require_room(np.prod(counts, dtype=float), "a sparse form")
    joins: dict[type, Callable[..., Any]] = {
        linalg.operators.views.Transpose: lambda own: own[0].T,
        linalg.Sum: total,
        linalg.Composition: lambda own: reduce(matmul, own),
        linalg.Kronecker: lambda own: reduce(lambda a, b: sparse.kron(a, b, "csr"), own),
        linalg.BlockDiag: sparse.block_diag,
        linalg.BlockRow: sparse.hstack,
    }
    join = next(own for kind, own in joins.items() if isinstance(op, kind))
    return each(lambda *own: sparse.csr_array(join(own)), *parts)


def diagonal_matrix(values: Array) -> Any:
    n = len(values)
    return compressed_rows(np.array(values, float), np.arange(n), np.arange(n + 1), (n, n))


def total(terms: Sequence[Any]) -> Any:
    """Unlike SciPy's sum, it keeps the entries that are 0, so the pattern outlives the values."""
    terms = [term.tocoo() for term in terms]
    values, rows, columns = (
        np.concatenate([getattr(own, name) for own in terms]) for name in ("data", "row", "col")
    )
    return from_entries(values, rows, columns, terms[0].shape)


def from_entries(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    from scipy.sparse import coo_array

    return coo_array((values, (rows, columns)), shape=shape).tocsr()


def times(at: At, matrix: Any) -> At:
    """The entries of a product, from those of the first factor that meet the sparse second's.

    The second factor is one matrix, or an array of them.
    """
    batch, members = (
        (matrix.shape, list(matrix.flat)) if type(matrix) is np.ndarray else ((), [matrix])
    )
    if len(members) > 1:  # Each gets the entries of all.
        zeros = total(members) * 0.0
        members = [total([own, zeros]) for own in members]
    members = [own.tocsc() for own in members]
    by_column = members[0]
    values = np.reshape([own.data for own in members], (*batch, by_column.nnz))

    def product_at(rows: Array, columns: Array) -> Array:
        counts = np.diff(by_column.indptr)[columns]
        starts = np.concatenate([[0], np.cumsum(counts)])
        if starts[-1] > DENSE_LIMIT:
            raise TooLarge(
                f"{len(rows):,} entries of a product with a matrix of shape {by_column.shape} "
                f"have {starts[-1]:,} terms, which is past the limit of {DENSE_LIMIT:,}"
            )
        pairs = rows_of(starts)
        stored = np.arange(starts[-1]) + (by_column.indptr[columns] - starts[:-1])[pairs]
        terms = move(at(rows[pairs], by_column.indices[stored]), "cpu") * values[..., stored]
        sums = np.zeros((*terms.shape[:-1], len(rows)))
        if len(pairs):
            sums[..., counts > 0] = np.add.reduceat(terms, starts[:-1][counts > 0], axis=-1)
        return sums

    return product_at


def mirrored(at: At) -> At:
    return lambda rows, columns: at(columns, rows)


def congruent(at: At, matrix: Any) -> At:
    """Of ``matrix @ symmetric @ matrix.T``."""
    return times(mirrored(times(at, matrix.T)), matrix.T)
