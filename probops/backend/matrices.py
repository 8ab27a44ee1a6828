"""Batched matrix routines that behave alike on NumPy and CuPy: they broadcast and never raise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probops.backend.devices import Array, namespace, on_gpu

_SMALL_MATRIX, _MANY_MATRICES = 8, 256


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def diagonal_of(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def diagonal_matrix(entries: Array) -> Array:
    xp = namespace(entries)
    is_diagonal = xp.eye(entries.shape[-1], dtype=bool)
    return xp.where(is_diagonal, entries[..., None], 0).astype(entries.dtype)


def dot(a: Array, b: Array) -> Array:
    """Inner products along the last axis."""
    return (a * b).sum(axis=-1) if on_gpu(a) else np.einsum("...i,...i->...", a, b)


def sum_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo the broadcasting of that shape, as a gradient must: by adding up."""
    xp, full = namespace(array), np.broadcast_shapes(array.shape, shape)
    padded = (1,) * (len(full) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(full) if size != padded[axis])
    spread = xp.broadcast_to(xp.asarray(array), full)
    return xp.asarray(spread.sum(axis=axes, dtype=float) if axes else spread).reshape(shape)


def concatenate(arrays: list[Array], rank: int = 1) -> Array:
    """Along the last axis, broadcasting all but the last `rank` axes."""
    xp = namespace(arrays[0])
    batch = np.broadcast_shapes(*(array.shape[:-rank] for array in arrays))
    return xp.concatenate([xp.broadcast_to(a, batch + a.shape[-rank:]) for a in arrays], axis=-1)


def by_rows(apply: Callable[[Array], Array], batch: tuple[int, ...], vectors: Array) -> Array:
    """Apply a batch of linear maps to vectors, as one matrix of rows for each member.

    The axes along which a member is shared fold into those rows, so nothing is done twice.
    """
    rank = max(len(batch), vectors.ndim - 1)
    vectors = vectors.reshape((1,) * (rank + 1 - vectors.ndim) + vectors.shape)
    padded = (1,) * (rank - len(batch)) + batch
    own = [axis for axis in range(rank) if padded[axis] != 1]
    shared = [axis for axis in range(rank) if padded[axis] == 1]
    counts = tuple(vectors.shape[axis] for axis in shared)
    outer = tuple(1 if padded[axis] == 1 else vectors.shape[axis] for axis in range(rank))
    rows = vectors.transpose(*own, *shared, rank)
    rows = rows.reshape((*outer[rank - len(batch) :], math.prod(counts), vectors.shape[-1]))
    result = apply(rows)
    result = result.reshape((*(padded[axis] for axis in own), *counts, result.shape[-1]))
    return result.transpose(*map(int, np.argsort(own + shared)), rank)


def fold(array: Array, shape: tuple[int, ...], batch: tuple[int, ...], rank: int) -> Array:
    """Broadcast to `shape`, with the axes that `batch` is shared along made one first axis.

    The last `rank` axes are no part of either shape.
    """
    event, order = array.shape[array.ndim - rank :], _shared_first(shape, batch)
    spread = namespace(array).broadcast_to(array, shape + event)
    count = math.prod(shape[axis] for axis in order[: len(shape) - sum(n != 1 for n in batch)])
    moved = spread.transpose((*order, *range(len(shape), spread.ndim)))
    return moved.reshape((count, *batch, *event))


def unfold(array: Array, shape: tuple[int, ...], batch: tuple[int, ...]) -> Array:
    """Undo `fold`."""
    event, order = array.shape[1 + len(batch) :], _shared_first(shape, batch)
    spread = array.reshape((*(shape[axis] for axis in order), *event))
    return spread.transpose((*map(order.index, range(len(shape))), *range(len(shape), spread.ndim)))


def _shared_first(shape: tuple[int, ...], batch: tuple[int, ...]) -> list[int]:
    padded = (1,) * (len(shape) - len(batch)) + batch
    return sorted(range(len(shape)), key=lambda axis: padded[axis] != 1)


def by_columns(apply: Callable[[Array], Array], batch: tuple[int, ...], matrices: Array) -> Array:
    """Apply a batch of maps of vectors to the columns of matrices."""
    xp = namespace(matrices)
    padded = matrices.reshape((1,) * (len(batch) + 2 - matrices.ndim) + matrices.shape)
    return xp.moveaxis(apply(xp.moveaxis(padded, -1, 0)), 0, -1)


def matvec(matrices: Array, vectors: Array) -> Array:
    return by_rows(lambda rows: rows @ transposed(matrices), matrices.shape[:-2], vectors)


def solve_triangular(matrices: Array, vectors: Array, lower: bool) -> Array:
    """A zero on the diagonal gives infinities or NaN."""
    xp, batch, n = namespace(matrices), matrices.shape[:-2], matrices.shape[-1]

    def solve(rows: Array) -> Array:
        rows = xp.broadcast_to(rows, batch + rows.shape[-2:])
        if rows.size == 0:
            return xp.empty(rows.shape, matrices.dtype)
        if on_gpu(matrices):
            from cupyx.scipy.linalg import solve_triangular

            return transposed(solve_triangular(matrices, transposed(rows).copy(), lower=lower))
        result = np.empty(rows.shape, matrices.dtype)
        # Going unknown by unknown takes fewer steps than member by member, and for a small
        # problem is over before BLAS has woken its threads.
        if math.prod(batch) > 4 * n or (n <= 32 and 1024 < rows.size <= 2**16):
            for i in range(n) if lower else reversed(range(n)):
                known = slice(0, i) if lower else slice(i + 1, n)
                rest = rows[..., i] - dot(result[..., known], matrices[..., None, i, known])
                result[..., i] = rest / matrices[..., i, i, None]
            return result
        from scipy.linalg.blas import get_blas_funcs

        trsm = get_blas_funcs("trsm", (matrices,))
        for member in np.ndindex(batch):
            # BLAS reads by columns, so it takes these transposes without a copy.
            solved = trsm(1, matrices[member].T, rows[member].T, lower=not lower, trans_a=1)
            result[member] = solved.T
        return result

    return by_rows(solve, batch, vectors)


def cholesky(matrices: Array) -> Array:
    """Lower factors, with NaN in those of members that are not positive definite."""
    if matrices.size == 0:
        return matrices.copy()
    if on_gpu(matrices):
        return namespace(matrices).linalg.cholesky(matrices)
    if matrices.shape[-1] <= _SMALL_MATRIX and math.prod(matrices.shape[:-2]) >= _MANY_MATRICES:
        return _cholesky_by_entry(matrices)
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([cholesky(member) for member in matrices])


def _cholesky_by_entry(matrices: Array) -> Array:
    """Each step works on one entry of every member, where LAPACK would pay a call for each."""
    entries = np.moveaxis(matrices, (-2, -1), (0, 1)).copy()
    for j in range(len(entries)):
        column = entries[j:, j]
        for i in range(j):
            column -= entries[j:, i] * entries[j, i]
        column /= np.sqrt(column[0])
        entries[:j, j] = 0
    return np.moveaxis(entries, (0, 1), (-2, -1))


def decompose(name: str, matrices: Array) -> tuple[Array, ...]:
    """``eigh``, ``svd`` or ``qr``, reduced. A member that is not finite gives NaN."""
    xp = namespace(matrices)
    options: dict[str, Any] = {"full_matrices": False} if name == "svd" else {}
    if matrices.size == 0:
        parts = getattr(np.linalg, name)(np.empty(matrices.shape), **options)
        return tuple(map(xp.asarray, parts))
    is_finite = xp.asarray(xp.isfinite(matrices).all(axis=(-2, -1)))
    clean = xp.where(is_finite[..., None, None], matrices, 0)
    parts = getattr(xp.linalg, name)(clean, **options)
    poison = xp.where(is_finite, 0.0, np.nan)
    for part in parts:
        part += poison.reshape(poison.shape + (1,) * (part.ndim - poison.ndim))
    return tuple(parts)


def determinant_sign(matrices: Array) -> Array:
    xp = namespace(matrices)
    return xp.linalg.slogdet(matrices)[0] if matrices.size else xp.ones(matrices.shape[:-2])


def largest(array: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """The largest magnitude along an axis, 0 where that is empty."""
    return abs(array).max(axis=axis) if array.size else array.sum(axis=axis)
