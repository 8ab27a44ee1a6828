"""A stand-in for CuPy, so that the GPU path runs where there is no GPU.

It has the quirks of CuPy that probops must respect, but it is no proof that CuPy itself works.
Each kernel is compiled by NVRTC, then built by g++ and run one thread after another.
"""

import math
import sys
from types import ModuleType

import numpy as np
import scipy.linalg
import scipy.sparse

from tests.simulated_gpu import device
from tests.simulated_gpu.array import (
    all_are_arrays,
    all_are_elementwise,
    first_is_an_array,
    lifted,
    ndarray,
    unwrap,
)
from tests.simulated_gpu.kernel import RawKernel

UFUNCS = (
    "exp exp2 expm1 floor isfinite isinf isnan log log1p log2 logaddexp maximum minimum multiply "
    "nextafter sign sqrt"
)
# Only names that CuPy 14 has, with the arguments and keywords that it takes for each.
FUNCTIONS = {
    **dict.fromkeys(UFUNCS.split(), (all_are_elementwise, "out dtype")),
    **dict.fromkeys(["arange", "empty", "full", "ones", "zeros"], (lambda args: True, "dtype")),
    **dict.fromkeys(["concatenate", "stack"], (lambda args: all_are_arrays(args[0]), "axis dtype")),
    **dict.fromkeys(["argpartition", "sort"], (first_is_an_array, "axis")),
    **dict.fromkeys(["ascontiguousarray", "broadcast_to", "moveaxis"], (first_is_an_array, "")),
    **dict.fromkeys(["tril", "triu"], (first_is_an_array, "k")),
    **dict.fromkeys(
        ["clip", "where"], (lambda args: first_is_an_array(args) and all_are_elementwise(args), "")
    ),
    "broadcast_arrays": (all_are_arrays, ""),
    "cumsum": (first_is_an_array, "axis dtype out"),
    "eye": (lambda args: True, "k dtype"),
    "searchsorted": (all_are_arrays, "side"),
    "zeros_like": (first_is_an_array, "dtype"),
}


def asarray(value, dtype=None):
    if isinstance(value, ndarray):
        here = value if value.device.id == device.getDevice() else value.copy()
        return here if dtype is None or dtype == here.dtype else here.astype(dtype)
    array = np.array(value, dtype, order="C")
    if array.dtype.kind not in "fiubc":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    return ndarray(array)


def argsort(array, axis=-1):
    return np.argsort(array, axis, kind="stable")


def bincount(places, weights, minlength):
    """Atomic additions come in any order."""
    order = np.random.default_rng(device.launches["bincount"]).permutation(places.size)
    return np.bincount(places[order], weights[order], minlength)


def qr(matrices, mode="reduced"):
    device.launches["geqrf"] += math.prod(matrices.shape[:-2])
    return np.linalg.qr(matrices, mode)


def svd(matrices, full_matrices=True):
    if max(matrices.shape[-2:]) > 32:
        device.launches["gesvd"] += math.prod(matrices.shape[:-2])
    return np.linalg.svd(matrices, full_matrices)


def cholesky(matrices):
    """No error where it fails, and no NaN: from the first bad pivot on, the entries stay."""
    result = np.empty_like(matrices)
    for member in np.ndindex(matrices.shape[:-2]):
        lower, failed = scipy.linalg.lapack.dpotrf(matrices[member], lower=True)
        if failed:
            lower[failed - 1 :, failed - 1 :] = matrices[member][failed - 1 :, failed - 1 :]
        result[member] = np.tril(lower)
    return result


def solve(a, b):
    """It does not broadcast, and a singular member raises no error."""
    if a.shape[:-2] != b.shape[:-2] or a.ndim != b.ndim:
        raise ValueError("a and b must have the same batch")
    is_singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    regular = np.where(is_singular, np.eye(a.shape[-1], dtype=a.dtype), a)
    return np.where(is_singular, np.nan, np.linalg.solve(regular, b))


def solve_triangular(a, b, lower):
    if a.shape[:-2] != b.shape[:-2] or b.size == 0:
        raise ValueError("batches must be equal and not empty")
    result = np.empty(b.shape, a.dtype)
    for member in np.ndindex(a.shape[:-2]):
        result[member] = scipy.linalg.blas.dtrsm(1, a[member], b[member], lower=lower)
    return result


class csr_matrix:
    ndim = 2

    def __init__(self, parts, shape):
        self.data, self.indices, self.indptr = parts
        self.shape = shape
        if self.data.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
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
    fft = {
        name: lifted(getattr(np.fft, name), first_is_an_array, "n axis")
        for name in ("fft", "ifft", "rfft", "irfft")
    }
    linalg = {
        function.__name__: lifted(function, all_are_arrays, "mode full_matrices")
        for function in (np.linalg.eigh, np.linalg.slogdet, qr, solve, svd)
    }
    runtime = module(
        "cupy.cuda.runtime",
        getDevice=device.getDevice,
        getDeviceCount=device.getDeviceCount,
        getDeviceProperties=lambda gpu: {"name": b"stand-in", "major": (9, 6)[gpu], "minor": 0},
        runtimeGetVersion=lambda: 12090,
        driverGetVersion=lambda: 12090,
    )
    module(
        "cupy",
        **{name: lifted(getattr(np, name), *rules) for name, rules in FUNCTIONS.items()},
        linalg=module("cupy.linalg", cholesky=lifted(cholesky, all_are_arrays), **linalg),
        fft=module("cupy.fft", **fft),
        cuda=module("cupy.cuda", Device=device.Device, runtime=runtime),
        argsort=lifted(argsort, first_is_an_array, "axis"),
        bincount=lifted(bincount, first_is_an_array, "weights minlength"),
        ndarray=ndarray,
        asarray=asarray,
        RawKernel=RawKernel,
        inf=np.inf,
        nan=np.nan,
    )
    module("cupyx")
    module("cupyx.scipy")
    module("cupyx.scipy.linalg", solve_triangular=lifted(solve_triangular, all_are_arrays, "lower"))
    module(
        "cupyx.scipy.sparse", csr_matrix=csr_matrix, issparse=lambda x: isinstance(x, csr_matrix)
    )
