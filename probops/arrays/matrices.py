"""Batched matrix routines that behave alike on NumPy and CuPy: they broadcast and never raise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, namespace, on_gpu

_SMALL_MATRIX, _MANY_MATRICES = 8, 256
# CuPy calls cuSOLVER for each member of a `qr`, and of an `svd` with a side longer than this.
_LONGEST_BATCHED_SIDE = 32
# Those calls outweigh the work if the members are so many, and have no more entries than this.
_MANY_CALLS, _FEW_ENTRIES = 8, 2**16


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def symmetric_part(matrices: Array) -> Array:
    return matrices / 2 + transposed(matrices) / 2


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
    """Undo the broadcasting of that shape, as a gradient must: by adding up. It may give a view."""
    xp, full = namespace(array), np.broadcast_shapes(array.shape, shape)
    if math.prod(array.shape) == math.prod(shape) == math.prod(full) > 0:
        return xp.asarray(array).reshape(shape)
    padded = (1,) * (len(full) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(full) if size != padded[axis])
    spread = xp.broadcast_to(xp.asarray(array), full)
    return xp.asarray(spread.sum(axis=axes, dtype=float) if axes else spread).reshape(shape)


def sum_by(places: Array, terms: Array, size: int) -> Array:
    """For each of `size` places, the sum of the terms that name it. There must be a term."""
    if not on_gpu(terms):
        return np.bincount(places, terms, size)
    # CuPy's `bincount` adds in any order, so its last bits would vary from call to call.
    xp = namespace(terms)
    order, every = xp.argsort(places), xp.arange(size)
    places, sums = places[order], cast(terms[order], FLOAT64)
    for step in (1 << bit for bit in range((places.size - 1).bit_length())):
        sums[step:] += xp.where(places[step:] == places[:-step], sums[:-step], 0)
    last = xp.searchsorted(places, every, side="right") - 1
    return xp.where(places[last] == every, sums[last], 0)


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
        # problem is over before BLAS has woken its threads, or SciPy has been imported.
        is_small = rows.size <= 2**16 and (n <= 32 if rows.size >= 1024 else batch and n <= 4)
        if is_small or math.prod(batch) > 4 * n:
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
        return _verified_cholesky(matrices)
    if matrices.shape[-1] <= _SMALL_MATRIX and math.prod(matrices.shape[:-2]) >= _MANY_MATRICES:
        return _cholesky_by_entry(matrices)
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([cholesky(member) for member in matrices])


def _verified_cholesky(matrices: Array) -> Array:
    """CuPy drops cuSOLVER's verdict, and what a failure leaves behind may well be finite.

    Where a pivot fails, the row is too long already, so no positive entry can complete it.
    """
    lower, wanted = namespace(matrices).linalg.cholesky(matrices), diagonal_of(matrices)
    eps, tiny = float(np.finfo(lower.dtype).eps), float(np.finfo(lower.dtype).tiny)
    # The factorisation and this sum may each round by n + 1 units.
    slack = 4 * (matrices.shape[-1] + 1) * eps * (wanted + tiny)
    # A pivot is a difference, so one below the last bit of its terms is a leftover too.
    is_sound = diagonal_of(lower) > (eps / 4) ** 0.5 * wanted**0.5
    is_sound &= abs(dot(lower, lower) - wanted) <= slack
    return _poisoned(lower, is_sound.all(axis=-1))


def _poisoned(part: Array, is_sound: Array) -> Array:
    """With NaN written throughout the members that are not sound."""
    poison = namespace(part).where(is_sound, 0.0, np.nan)
    part += poison.reshape(poison.shape + (1,) * (part.ndim - poison.ndim))
    return part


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
    members, (rows, columns) = math.prod(clean.shape[:-2]), clean.shape[-2:]
    are_many = on_gpu(clean) and members >= _MANY_CALLS and rows * columns <= _FEW_ENTRIES
    if are_many and name == "qr" and members >= 2 * min(rows, columns):
        parts = _qr_by_column(clean)
    elif are_many and name == "svd" and max(rows, columns) > _LONGEST_BATCHED_SIDE:
        parts = _svd_of_many(clean)
    else:
        parts = getattr(xp.linalg, name)(clean, **options)
    return tuple(_poisoned(part, is_finite) for part in parts)


def _qr_by_column(matrices: Array) -> tuple[Array, Array]:
    """Householder's method, where each step reflects one column of every member."""
    xp, size = namespace(matrices), min(matrices.shape[-2:])
    r, reflections = matrices.copy(), []
    for j in range(size):
        # In units of its largest entry no square overflows. A zero column just flips its row.
        unit = largest(r[..., j:, j])
        v = r[..., j:, j] / xp.where(unit > 0, unit, 1)[..., None]
        v[..., 0] += unit == 0
        length = xp.sqrt(dot(v, v))
        length = xp.where(v[..., 0] < 0, -length, length)
        v[..., 0] += length
        left, right = (v / v[..., :1])[..., :, None], (v / length[..., None])[..., None, :]
        r[..., j:, j:] -= left * (right @ r[..., j:, j:])
        reflections.append((j, left, right))
    q = xp.zeros((*matrices.shape[:-1], size), matrices.dtype)
    q[..., :size, :] = xp.eye(size, dtype=q.dtype)
    for j, left, right in reversed(reflections):
        q[..., j:, j:] -= left * (right @ q[..., j:, j:])
    return q, xp.triu(r[..., :size, :])


def _svd_of_many(matrices: Array) -> tuple[Array, ...]:
    """Through a triangle that is small enough for cuSOLVER's batches, or else on the host."""
    xp = namespace(matrices)
    if matrices.shape[-1] > _LONGEST_BATCHED_SIDE:
        return tuple(map(xp.asarray, np.linalg.svd(matrices.get(), full_matrices=False)))
    q, r = _qr_by_column(matrices)
    left, values, right = xp.linalg.svd(r, full_matrices=False)
    return q @ left, values, right


def determinant_sign(matrices: Array) -> Array:
    xp = namespace(matrices)
    return xp.linalg.slogdet(matrices)[0] if matrices.size else xp.ones(matrices.shape[:-2])


def largest(array: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """The largest magnitude along an axis, 0 where that is empty."""
    return abs(array).max(axis=axis) if array.size else array.sum(axis=axis)
