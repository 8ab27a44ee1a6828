"""Whether parameters are in memory, and how much of it they hold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from probops.arrays.devices import Array, on_gpu
from probops.arrays.inputs import Operand
from probops.linalg import Sparse
from probops.objects.base import Parametrized
from probops.objects.trees import parts_of
from probops.shapes import Shape


def held_bytes(obj: Parametrized) -> int | None:
    """``None`` if a size is not known. What is shared or broadcast counts once."""
    buffers: dict[Any, int] = {}
    for array in _arrays_in(obj, set()):
        if not Shape(array.shape).is_fully_defined:
            return None
        if not is_stored(array):
            buffers[id(array)] = math.prod(array.shape) * array.dtype.itemsize
            continue
        axes = zip(array.shape, array.strides, strict=True)
        stored = math.prod(size if stride else min(size, 1) for size, stride in axes)
        address = array.data.ptr if on_gpu(array) else array.ctypes.data
        buffers[address] = max(buffers.get(address, 0), stored * array.dtype.itemsize)
    return sum(buffers.values())


def _arrays_in(obj: Parametrized, seen: set[int]) -> Iterator[Array]:
    if id(obj) in seen:
        return
    seen.add(id(obj))
    yield from (vars(obj)[name] for name, v in obj._given.items() if isinstance(v, Operand))
    if isinstance(obj, Sparse):
        yield from (obj._pattern.columns, obj._pattern.starts)
    for _, part in parts_of({name: vars(obj)[name] for name in obj._given}):
        yield from _arrays_in(part, seen)


def is_stored(array: object) -> bool:
    """Whether its values can be read without computing them, unlike a Spec's or a Dask array's."""
    return isinstance(array, np.ndarray) or on_gpu(array)


def in_units(count: int) -> str:
    for power, unit in enumerate(["bytes", "kB", "MB", "GB", "TB", "PB", "EB"]):
        if count < 999.5 * 1000**power:
            return f"{count / 1000**power:.3g} {unit}"
    return f"over 10^{len(str(count)) - 1} bytes"
