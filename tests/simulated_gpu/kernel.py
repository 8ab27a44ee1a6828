"""CUDA source, compiled by NVRTC to show that it can be, and built for the host to be run."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import files
from pathlib import Path

import numpy as np

from tests.simulated_gpu.array import ndarray

CUPYS_OPTIONS = ["-ftz=true"]  # It adds this to whatever the caller asks for.
PRELUDE = """
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
extern "C" {
double exp(double), expm1(double), log(double), log1p(double), sqrt(double), fabs(double),
    floor(double), pow(double, double), copysign(double, double), fma(double, double, double);
}
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
static struct { unsigned x; } blockIdx, threadIdx;
"""
LAUNCHER = """
extern "C" void launch(long long blocks, long long threads, long long* args) {{
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel({});
}}
"""
C_TYPES = {
    "double": "f8",
    "float": "f4",
    **{
        f"{sign} {name}": f"{sign[0].replace('s', 'i')}{size}"
        for sign in ("signed", "unsigned")
        for name, size in {"char": 1, "short": 2, "int": 4, "long long": 8}.items()
    },
}


@cache
def nvrtc():
    paths = {path.name: str(path.locate()) for path in files("nvidia-cuda-nvrtc")}
    ctypes.CDLL(paths[max((n for n in paths if n.startswith("libnvrtc-builtins.so")), key=len)])
    return ctypes.CDLL(paths[min(n for n in paths if n.startswith("libnvrtc.so"))])


def compile_for_gpu(source, options):
    library, program, size = nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    flags = [flag.encode() for flag in (*options, *CUPYS_OPTIONS, "--gpu-architecture=compute_90")]
    status = library.nvrtcCompileProgram(
        program, len(flags), (ctypes.c_char_p * len(flags))(*flags)
    )
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()
    library.nvrtcGetPTXSize(program, ctypes.byref(size))
    code = ctypes.create_string_buffer(size.value)
    library.nvrtcGetPTX(program, code)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    flushing = re.search(rb"cvt\S*\.ftz\.(f32\.f64|f64\.f32)", code.value)
    assert not flushing, "a GPU would flush float32 subnormals to 0, which the host's build hides"


@cache
def build(source, options):
    compile_for_gpu(source, options)
    params = re.search(r"void kernel\((.*)\)", source)[1].split(", ")
    types = [param.rpartition(" ")[0] for param in params]
    launcher = LAUNCHER.format(", ".join(f"({kind})args[{i}]" for i, kind in enumerate(types)))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "kernel.so"))
        command = ["g++", "-xc++", "-", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-nostdlib"]
        subprocess.run(
            [*command, "-lm", "-o", path], input=PRELUDE + source + launcher, text=True, check=True
        )
        return ctypes.CDLL(path).launch, types


class RawKernel:
    def __init__(self, source, name, options):
        self.launch, self.types = build(source, options)

    def __call__(self, grid, block, args):
        """A real launch converts nothing, so a wrong type would be silently misread."""
        assert 0 < grid[0] < 2**31
        words = []
        for kind, arg in zip(self.types, args, strict=True):
            if kind.endswith("*"):
                assert isinstance(arg, ndarray)
                assert arg.dtype.str[1:].replace("b1", "u1") == C_TYPES[kind[:-1]]
            else:
                assert type(arg) is np.int64
            words.append(arg.data.ptr if kind.endswith("*") else arg)
        sizes = map(ctypes.c_longlong, (grid[0], block[0]))
        self.launch(*sizes, (ctypes.c_longlong * len(words))(*words))
