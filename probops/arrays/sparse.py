"""Sparse matrices of SciPy and of CuPy."""

from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, first_index, move, namespace, on_gpu
from probops.arrays.inputs import Operand, as_operand
from probops.runtime.optional import loaded
from probops.shapes import Shape, ShapeError, Spec


class Pattern(NamedTuple):
    columns: Array
    starts: Array
    shape: tuple[int, int]


class Compressed(NamedTuple):
    """Stored values in a known pattern."""

    values: Operand
    pattern: Pattern


def is_sparse(value: object) -> bool:
    """Imports neither library: whoever holds such a matrix has done so."""
    tests = (loaded(module, "issparse") for module in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(test is not None and test(value) for test in tests)


def compressed_rows(values: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Any:
    """A CSR matrix on the device of `values`, which shares their memory."""
    if on_gpu(values):
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix((values, move(columns, "gpu"), move(starts, "gpu")), shape=shape)
    from scipy.sparse import csr_array

    return csr_array((values, move(columns, "cpu"), move(starts, "cpu")), shape=shape)


def read_sparse(matrix: Any) -> Compressed:
    if isinstance(matrix, Spec):  # Of the whole matrix, of which an unknown number is stored.
        rows, columns = matrix.shape.with_rank(2)
        stored = Spec([None], matrix.dtype)
        pattern = Pattern(stored, stored, (rows, columns))
        return Compressed(as_operand(stored, "Sparse: matrix"), pattern)
    if not is_sparse(matrix):
        raise TypeError(f"Sparse: matrix must be a sparse matrix, not {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ShapeError(f"Sparse: matrix must have two axes, but has shape {matrix.shape}")
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    pattern = Pattern(move(rows.indices, "cpu"), move(rows.indptr, "cpu"), rows.shape)
    return Compressed(as_operand(rows.data, "Sparse: matrix"), pattern)


def whole_matrix(values: Array, pattern: Pattern) -> Any:
    """What `read_sparse` reads as these."""
    if isinstance(values, Spec):
        return Spec(pattern.shape, values.dtype)
    return compressed_rows(values, *pattern)


def in_pattern(values: Any, pattern: Pattern) -> Any:
    """New stored values for that pattern; or another whole matrix, as it is."""
    if is_sparse(values) or (isinstance(values, Spec) and values.ndim == 2):
        return values
    operand, expected = as_operand(values, "Sparse: matrix"), pattern.columns.shape
    if not Shape(operand.array.shape).is_compatible_with(expected):
        raise ShapeError(
            f"Sparse: matrix stores values of shape {expected}, not {operand.array.shape}"
        )
    return Compressed(operand, pattern)


def check_entries(name: str, values: Array, pattern: Pattern) -> None:
    if not isinstance(values, Spec) and (index := first_index(~namespace(values).isfinite(values))):
        row = int(np.searchsorted(pattern.starts, index[0], "right")) - 1
        entry = f"matrix[{row}, {pattern.columns[index]}] is {values[index]}"
        raise ValueError(f"{name} must be finite, but {entry}")


def rows_of(starts: Array) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
