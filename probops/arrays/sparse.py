"""Sparse matrices of SciPy and of CuPy."""

from typing import Any

from probops.arrays.devices import Array, move, on_gpu
from probops.runtime.optional import loaded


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
