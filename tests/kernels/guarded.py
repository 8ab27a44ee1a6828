"""Arrays between pages that cannot be touched, so that a stray access ends the process."""

import contextlib
import ctypes
import math
import mmap
from unittest import mock

import numpy as np

FILLING = 0xFF  # NaN in every float, so a value that is read but was never set shows.


def memory(size, at_end):
    """So many bytes, right before one guard page or right after another."""
    page = mmap.PAGESIZE
    room = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (whole.ctypes.data, whole.ctypes.data + page + room):
        assert _protect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    usable = whole[page + (room - size if at_end else 0) :][:size]
    usable[:] = FILLING
    return usable


_protect = ctypes.CDLL(None).mprotect


@contextlib.contextmanager
def guarded_allocations(at_end):
    """The library's own results, partial sums and scratch space get guards too."""

    def empty(shape, dtype=float):
        size = math.prod(shape) if isinstance(shape, tuple | list) else shape
        return np.ndarray(shape, dtype, memory(size * np.dtype(dtype).itemsize, at_end))

    def zeros(shape, dtype=float):
        array = empty(shape, dtype)
        array[...] = 0
        return array

    with mock.patch.multiple(np, empty=empty, zeros=zeros):
        yield


def random_strides(rng, shape, itemsize, *, may_repeat, is_aligned):
    """Packed, or with axes permuted, reversed, spaced out and, if it `may_repeat`, of stride 0."""
    is_plain = rng.random() < 0.35
    order = reversed(range(len(shape))) if rng.random() < 0.6 else rng.permutation(len(shape))
    strides, step = [0] * len(shape), itemsize
    for axis in order:
        if not is_plain and may_repeat and rng.random() < 0.15:
            continue
        if not is_plain and rng.random() < 0.3:
            step += int(rng.integers(1, 4)) * (itemsize if is_aligned else 1)
        strides[axis] = -step if not is_plain and rng.random() < 0.3 else step
        step *= max(shape[axis], 1)
    return strides


def reach(shape, strides, itemsize):
    """The bytes before an array's first element, and all that it spans."""
    spans = [max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True)]
    return -sum(min(span, 0) for span in spans), sum(map(abs, spans)) + itemsize


def random_view(rng, shape, dtype, *, may_repeat=True, is_aligned=False, within=None):
    """An array whose outermost byte mostly touches a guard, and the memory that holds it.

    It lies anywhere `within` that memory instead, if it fits.
    """
    itemsize = np.dtype(dtype).itemsize
    strides = random_strides(rng, shape, itemsize, may_repeat=may_repeat, is_aligned=is_aligned)
    first, span = reach(shape, strides, itemsize)
    if within is None or len(within) < span:
        spare = int(rng.integers(1, 40)) if rng.random() < 0.3 else 0
        within = memory(span + spare * (itemsize if is_aligned else 1), rng.random() < 0.6)
    shift = int(rng.integers(len(within) - span + 1))
    shift -= (within.ctypes.data + shift) % itemsize if is_aligned else 0
    if shift < 0:
        return random_view(rng, shape, dtype, may_repeat=may_repeat, is_aligned=is_aligned)
    return np.ndarray(shape, dtype, within, first + shift, strides), within
