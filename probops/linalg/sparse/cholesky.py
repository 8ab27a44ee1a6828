"""The factorisation ``L D L'`` of a symmetric sparse matrix, and the entries of its inverse.

A narrow band goes to LAPACK. Any other matrix goes to QDLDL (Stellato et al. 2020), in the
approximate minimum degree order.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.sparse import compressed_rows, rows_of
from probops.kernels.llvm import machine
from probops.linalg.gradients.cotangents import Outer
from probops.runtime.caching import cached

# The solvers of the latest factors that are gone, each with its pattern. A fit goes through many
# matrices of one pattern, and so orders once.
_idle: deque[tuple[Any, Any]] = deque(maxlen=4)
_MOST_IDLE_ENTRIES = 2**24
# The multiplications between two chances for an interrupt.
_WORK_AT_ONCE = 2**27
_Takahashi = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 7)


class Cholesky:
    """``matrix[order][:, order]`` is ``(I + lower) @ diag(pivots) @ (I + lower).T``."""

    order: Array
    pivots: Array
    lower: Any
    """By columns, with an entry wherever elimination makes one."""
    solve: Callable[[Array], Array]
    """For each row."""

    @cached
    def places(self) -> Array:
        return np.argsort(self.order)

    @cached
    def root(self) -> Any:
        """The triangle, with its rows and columns back in the matrix's order."""
        from scipy.sparse import coo_array

        lower, roots = self.lower.tocoo(), np.sqrt(self.pivots)
        rows, columns = (
            np.concatenate([self.order[own], self.order]) for own in (lower.row, lower.col)
        )
        values = np.concatenate([lower.data * roots[lower.col], roots])
        return coo_array((values, (rows, columns)), shape=lower.shape)

    @cached
    def _inverse(self) -> Array:
        """Elimination often ends in a nearly dense block, which LAPACK inverts 5 times as fast."""
        from scipy.linalg.lapack import dpotri

        lower, n = self.lower, len(self.pivots)
        below, diagonal = np.zeros(lower.nnz), 1 / self.pivots
        sizes = np.arange(1.0, n + 1)
        savings = np.cumsum(np.diff(lower.indptr)[::-1] ** 2.0) - (sizes / 16 + 20) * sizes**2
        first = n - 1 - int(savings.argmax())
        if savings.max() <= 0 or not (self.pivots[first:] > 0).all():
            return self.adjoint(below, diagonal)
        own, root = slice(lower.indptr[first], None), np.eye(n - first, order="F")
        places = lower.indices[own] - first, rows_of(lower.indptr[first:] - own.start)
        root[places] = lower.data[own]
        root *= np.sqrt(self.pivots[first:])
        inverse = dpotri(root, lower=True, overwrite_c=True)[0]
        below[own], diagonal[first:] = inverse[places], inverse.diagonal()
        return self.adjoint(below, diagonal, first)

    def inverse_at(self, rows: Array, columns: Array) -> Array | None:
        """If the factor has all of these entries."""
        positions = self.positions(rows, columns)
        return None if (positions < 0).any() else self._inverse[positions]

    def through_root(self, left: Array, right: Array) -> Array:
        """The derivative by the matrix, from ``left @ right.T`` by the root."""
        outer, halves = Outer(left[self.order], right[self.order]), 0.5 / np.sqrt(self.pivots)
        columns = rows_of(self.lower.indptr)
        return self.adjoint(
            outer.at(self.lower.indices, columns) * halves[columns], outer.diagonal() * halves
        )

    @cached
    def _keys(self) -> Array:
        n = len(self.order)
        return np.append(rows_of(self.lower.indptr) * n + self.lower.indices, n * n)

    def positions(self, rows: Array, columns: Array) -> Array:
        """In what `adjoint` returns, or -1."""
        n, lower = len(self.order), self.lower
        rows, columns = self.places[rows], self.places[columns]
        positions, is_off = lower.nnz + rows, rows != columns
        if is_off.any():
            keys = self._keys
            wanted = (np.minimum(rows, columns) * n + np.maximum(rows, columns))[is_off]
            found = np.searchsorted(keys, wanted)
            positions[is_off] = np.where(keys[found] == wanted, found, -1)
        return positions

    def adjoint(self, below: Array, diagonal: Array, columns: int | None = None) -> Array:
        """The elimination in reverse mode, from these seeds: the triangle, then the diagonal.

        From those of the log determinant, this is Takahashi's recursion for the inverse (Takahashi,
        Fagan and Chin 1973; Smith 1995). Seeds past `columns` are results already.
        """
        result, lower, n = np.concatenate([below, diagonal]), self.lower, len(diagonal)
        columns = n if columns is None else columns
        z, on_diagonal = result[: lower.nnz], result[lower.nnz :]
        starts, rows = lower.indptr.astype(np.int64), lower.indices.astype(np.int32)
        if not machine.is_enabled():
            _takahashi(columns, starts, rows, lower.data, z, on_diagonal)
            return result
        work = np.cumsum(np.diff(starts[: columns + 1]) ** 2)
        pauses = np.arange(_WORK_AT_ONCE, work.max(initial=0), _WORK_AT_ONCE)
        cuts = [0, *np.searchsorted(work, pauses), columns]
        scratch = np.zeros(n), np.zeros(n, np.int64)
        arrays = starts, rows, np.ascontiguousarray(lower.data), z, on_diagonal, *scratch
        run = _Takahashi(_compiled(machine.current()).address)
        for high, low in zip(cuts[:0:-1], cuts[-2::-1], strict=True):
            run(high, low, *(array.ctypes.data for array in arrays))
        return result


@cache
def _compiled(target: machine.Machine) -> machine.Native:
    return target.load(files(__package__).joinpath("takahashi.ll").read_text("ascii"), "takahashi")


def _takahashi(
    columns: int, starts: Array, rows: Array, lower: Array, z: Array, diagonal: Array
) -> None:
    """What ``takahashi.ll`` does, where no code is compiled."""
    n = len(diagonal)
    keys = rows_of(starts) * n + rows
    for j in range(columns - 1, -1, -1):
        own = slice(starts[j], starts[j + 1])
        below, pairs = rows[own].astype(np.int64), np.triu_indices(starts[j + 1] - starts[j], 1)
        block = np.diag(diagonal[below])
        places = np.searchsorted(keys, below[pairs[0]] * n + below[pairs[1]])
        block[pairs] = block[pairs[::-1]] = z[places]
        z[own] -= block @ lower[own]
        diagonal[j] -= z[own] @ lower[own]


def cholesky(matrix: Any) -> Cholesky | None:
    """Of the lower triangle of a CSR matrix with a positive diagonal, unless a pivot is 0."""
    rows = rows_of(matrix.indptr)
    is_lower = matrix.indices <= rows
    values, rows, columns = matrix.data[is_lower], rows[is_lower], matrix.indices[is_lower]
    n, lags = matrix.shape[0], rows - columns
    if (width := lags.max() + 1) * n <= 2 * len(values):
        bands = np.zeros((width, n), order="F")
        bands[lags, columns] = values
        with suppress(np.linalg.LinAlgError):
            return _Banded(bands)
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=n))])
    with suppress(RuntimeError):
        return _QDLDL(
            compressed_rows(values, columns, starts.astype(columns.dtype), matrix.shape).T
        )
    return None


class _QDLDL(Cholesky):
    def __init__(self, upper: Any) -> None:
        import qdldl

        pattern = upper.indptr.tobytes(), upper.indices.tobytes()
        if (solver := _take_idle(pattern)) is None:
            solver = qdldl.Solver(upper, upper=True)
        else:
            solver.update(upper, upper=True)
        self.lower, self.pivots, self.order = solver.factors()
        if not self.pivots.all():  # An update stops there without a word.
            raise RuntimeError("a pivot is 0")
        self.solve = lambda rows: np.reshape([solver.solve(row) for row in rows], rows.shape)
        if self.lower.nnz <= _MOST_IDLE_ENTRIES:
            weakref.finalize(self.solve, _idle.append, (pattern, solver))


def _take_idle(pattern: Any) -> Any:
    for entry in _idle.copy():
        if entry[0] == pattern:
            with suppress(ValueError):  # Another thread was first.
                _idle.remove(entry)
                return entry[1]
    return None


class _Banded(Cholesky):
    def __init__(self, bands: Array) -> None:
        from scipy.linalg import cho_solve_banded, cholesky_banded

        self.bands = root = cholesky_banded(bands, lower=True, check_finite=False)
        self.order, self.pivots = np.arange(bands.shape[1]), root[0] ** 2
        self.solve = lambda rows: cho_solve_banded((root, True), rows.T, check_finite=False).T

    @cached
    def lower(self) -> Any:
        width, n = self.bands.shape
        rows = np.arange(n)[:, None] + np.arange(1, width)
        starts = np.concatenate([[0], np.cumsum((rows < n).sum(axis=1))])
        values = (self.bands[1:] / self.bands[0]).T[rows < n]
        return compressed_rows(values, rows[rows < n], starts, (n, n)).T
