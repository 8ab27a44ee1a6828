"""CuPy's current GPU, and raw kernels on it. Only call these once CuPy is known to be there."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

THREADS = 256

# CuPy always compiles with -ftz=true, under which a plain cast turns float32 subnormals into 0.
CONVERSIONS = """#ifdef __CUDA_ARCH__
static __device__ __forceinline__ double widen(float x) {
double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }
static __device__ __forceinline__ float narrow(double x) {
float y; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y; }
#else
static double widen(float x) { return x; }
static float narrow(double x) { return x; }
#endif"""

RawKernel = Callable[[int, tuple[Any, ...], tuple[np.int64, ...]], None]
"""Takes the number of blocks, the arrays and the integers."""


def current_gpu() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


def check_gpu(name: str, *gpus: int) -> None:
    """Raise unless what is called `name` is on the current GPU."""
    current = current_gpu()
    for gpu in gpus:
        if gpu != current:
            raise ValueError(
                f"{name} is on GPU {gpu}, but CuPy's current device is GPU {current}. Keep a "
                "call's arrays on one GPU, and make the call inside `with x.device:`, where x is "
                "one of them."
            )


@cache
def most_arguments(gpu: int) -> int:
    """A launch holds 32,764 bytes of arguments from sm_70 on, and 4,096 before. Each takes 8."""
    import cupy

    return 4095 if int(cupy.cuda.Device(gpu).compute_capability) >= 70 else 512


def raw_kernel(source: str) -> RawKernel:
    """The function ``kernel`` of that source. CuPy compiles it when a GPU first runs it."""
    import cupy

    kernel = cupy.RawKernel(source, "kernel", options=("--fmad=false",))

    def launch(blocks: int, arrays: tuple[Any, ...], counts: tuple[np.int64, ...]) -> None:
        # CuPy passes bare pointers, and one into another GPU's memory would ruin the context.
        check_gpu("an array or a parameter", *[array.device.id for array in arrays])
        kernel((blocks,), (THREADS,), arrays + counts)

    return launch


def other_precision(array: Any) -> Any:
    """float32 as float64, or float64 as float32, with the subnormals that `astype` would lose."""
    import cupy

    check_gpu("an array or a parameter", array.device.id)
    widens = array.dtype == np.float32
    result = cupy.empty(array.shape, np.float64 if widens else np.float32)
    if array.size:
        arrays = cupy.ascontiguousarray(array), result
        _converter(widens)(-(-array.size // THREADS), arrays, (np.int64(array.size),))
    return result


@cache
def _converter(widens: bool) -> RawKernel:
    old, new, convert = ("float", "double", "widen") if widens else ("double", "float", "narrow")
    return raw_kernel(f"""{CONVERSIONS}
extern "C" __global__ void kernel({old}* x, {new}* y, long long size) {{
const long long i = blockIdx.x * {THREADS}LL + threadIdx.x;
if (i < size) y[i] = {convert}(x[i]);
}}""")
