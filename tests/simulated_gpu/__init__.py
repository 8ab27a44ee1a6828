"""A stand-in for CuPy, so that the GPU path runs where there is no GPU.

It has the quirks of CuPy that probops must respect, but it is no proof that CuPy itself works.
Each kernel is compiled by NVRTC, then built by g++ and run one thread after another.
"""

import sys
from types import ModuleType

import numpy as np
import scipy.linalg
import scipy.sparse

from tests.simulated_gpu.array import lifted, ndarray, unwrap
from tests.simulated_gpu.kernel import RawKernel

# Only names that CuPy 14 has.
FUNCTIONS = """
arange argpartition broadcast_arrays broadcast_to clip concatenate cumsum empty exp exp2 eye floor
isfinite isinf isnan log log2 maximum minimum moveaxis multiply ones sign sqrt stack tril triu where
zeros zeros_like
bincount log1p searchsorted sort
""".split()  # noqa: SIM905
# These read attributes of their first argument, so a scalar will not do.
NEED_AN_ARRAY = {"where", "broadcast_to", "clip", "moveaxis", "zeros_like", "cumsum"}


def asarray(value, dtype=None):
    if isinstance(value, ndarray):
        return ndarray(np.asarray(value.host, dtype))
    array = np.array(value, dtype, order="C")
    if array.dtype.kind not in "fiubc":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    return ndarray(array)


def cholesky(matrices):
    """NaN where it fails, and no error."""
    result = np.full(matrices.shape, np.nan)
    for member in np.ndindex(matrices.shape[:-2]):
        lower, failed = scipy.linalg.lapack.dpotrf(matrices[member], lower=True)
        result[member] = np.nan if failed else lower
    return result


def solve_triangular(a, b, lower):
    if a.shape[:-2] != b.shape[:-2] or b.size == 0:
        raise ValueError("batches must be equal and not empty")
    result = np.empty(b.shape)
    for member in np.ndindex(a.shape[:-2]):
        result[member] = scipy.linalg.blas.dtrsm(1, a[member], b[member], lower=lower)
    return result


class csr_matrix:
    ndim = 2

    def __init__(self, parts, shape):
        self.data, self.indices, self.indptr = parts
        self.shape = shape
        self.host = scipy.sparse.csr_array(unwrap(parts), shape=shape)

    def tocsr(self, copy):
        return csr_matrix((self.data.copy(), self.indices.copy(), self.indptr.copy()), self.shape)

    def sum_duplicates(self):
        assert self.host.has_canonical_format

    def __matmul__(self, dense):
        return ndarray(self.host @ unwrap(dense))

    def __reduce__(self):
        return csr_matrix, ((self.data, self.indices, self.indptr), self.shape)


def module(name, **members):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)
    return sys.modules[name]


def install():
    fft = {name: lifted(getattr(np.fft, name)) for name in ("fft", "ifft", "rfft", "irfft")}
    linalg = {name: lifted(getattr(np.linalg, name)) for name in ("eigh", "qr", "slogdet", "svd")}
    module(
        "cupy",
        **{name: lifted(getattr(np, name), name in NEED_AN_ARRAY) for name in FUNCTIONS},
        linalg=module("cupy.linalg", cholesky=lifted(cholesky), **linalg),
        fft=module("cupy.fft", **fft),
        ndarray=ndarray,
        asarray=asarray,
        RawKernel=RawKernel,
        inf=np.inf,
        nan=np.nan,
    )
    module("cupyx")
    module("cupyx.scipy")
    module("cupyx.scipy.linalg", solve_triangular=lifted(solve_triangular))
    module(
        "cupyx.scipy.sparse", csr_matrix=csr_matrix, issparse=lambda x: isinstance(x, csr_matrix)
    )
