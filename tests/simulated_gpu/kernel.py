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
from tests.simulated_gpu.device import Device, getDevice, launches

CUPYS_OPTIONS = ["-ftz=true"]  # It adds this to whatever the caller asks for.
# The old compiler only has to accept the source, and optimising is most of its time.
COMPILERS = {
    90: ("nvidia-cuda-nvrtc", []),
    60: ("nvidia-cuda-nvrtc-cu12", ["--Ofast-compile=max"]),
}
ARGUMENT_BYTES = {90: 32764, 60: 4096}
PRELUDE = """
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
extern "C" {
double exp(double), expm1(double), log(double), log1p(double), sqrt(double), fabs(double),
    floor(double), pow(double, double), copysign(double, double), fma(double, double, double);
}
#define ONE(name) inline float name(float a) { return __builtin_##name##f(a); }
ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(sqrt) ONE(fabs) ONE(floor)
inline float copysign(float a, float b) { return __builtin_copysignf(a, b); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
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
def nvrtc(package):
    paths = {path.name: str(path.locate()) for path in files(package)}
    ctypes.CDLL(paths[max((n for n in paths if n.startswith("libnvrtc-builtins.so")), key=len)])
    return ctypes.CDLL(paths[min(n for n in paths if n.startswith("libnvrtc.so"))])


def compile_for_gpu(source, options, architecture):
    package, own = COMPILERS[architecture]
    library, program, size = nvrtc(package), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    target = f"--gpu-architecture=compute_{architecture}"
    flags = [flag.encode() for flag in (*options, *CUPYS_OPTIONS, *own, target)]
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
def build(source, options, types):
    launcher = LAUNCHER.format(", ".join(f"({kind})args[{i}]" for i, kind in enumerate(types)))
    with tempfile.TemporaryDirectory() as folder:
        code, path = Path(folder, "kernel.cpp"), str(Path(folder, "kernel.so"))
        code.write_text(PRELUDE + source + launcher)
        command = ["g++", code, "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-nostdlib"]
        with subprocess.Popen([*command, "-lm", "-o", path]) as host_build:
            for architecture, room in ARGUMENT_BYTES.items():
                if 8 * len(types) <= room:
                    compile_for_gpu(source, options, architecture)
        assert host_build.returncode == 0
        return ctypes.CDLL(path).launch


class RawKernel:
    def __init__(self, source, name, options):
        params = re.search(r"void kernel\((.*)\)", source)[1].split(", ")
        self.types = tuple(param.rpartition(" ")[0] for param in params)
        self.source, self.options = source, options

    def __call__(self, grid, block, args):
        """A real launch converts and checks nothing, so a wrong argument would be misread."""
        launches["RawKernel"] += 1
        room = ARGUMENT_BYTES[int(Device().compute_capability)]
        assert 8 * len(self.types) <= room, "Formal parameter space overflowed"
        assert 0 < grid[0] < 2**31
        words = []
        for kind, arg in zip(self.types, args, strict=True):
            if kind.endswith("*"):
                assert isinstance(arg, ndarray)
                assert arg.device.id == getDevice(), "an illegal memory access"
                assert arg.dtype.str[1:].replace("b1", "u1") == C_TYPES[kind[:-1]]
            else:
                assert type(arg) is np.int64
            words.append(arg.data.ptr if kind.endswith("*") else arg)
        sizes = map(ctypes.c_longlong, (grid[0], block[0]))
        launch = build(self.source, self.options, self.types)
        launch(*sizes, (ctypes.c_longlong * len(words))(*words))
