"""Copying, converting and checking a parameter, on threads where it is large."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT32, FLOAT64, Array, DType, cast, on_gpu
from probops.runtime.settings import settings
from probops.runtime.threads import run_tasks

# A piece stays in the cache for a second pass. A task is long enough to fault in its own pages.
_PIECE, _TASK = 2**16, 2**19
_LEAST_NORMAL_FLOAT32 = 2.0**-126


def copied(array: Array) -> Array:
    return _large_copy(array, array.dtype) if _is_large(array) else array.copy()


def converted(array: Array, dtype: DType) -> Array:
    """As `cast` does it. Only narrowing can overflow, which a worker thread would warn of."""
    is_widened = isinstance(array, np.ndarray) and array.itemsize < dtype.itemsize
    return _large_copy(array, dtype) if is_widened and _is_large(array) else cast(array, dtype)


def extremes(array: Array) -> tuple[float, float]:
    """The least and the greatest entry of an array that has any. NaN spreads to both."""
    if array.ndim == 0:
        return (float(array),) * 2
    if _is_large(array):
        flat, found = array.reshape(-1), list[float]()
        _in_pieces(lambda p: found.extend((flat[p].min(), flat[p].max())), array.size, _PIECE)
        array = np.array(found)
    least, most = float(array.min()), float(array.max())
    is_flushed = on_gpu(array) and array.dtype == FLOAT32
    if is_flushed and min(abs(least), abs(most)) < _LEAST_NORMAL_FLOAT32:
        return extremes(cast(array, FLOAT64))
    return least, most


def holds_throughout(test: Callable[..., Array], array: Array, *others: Any) -> bool:
    """Whether an elementwise test holds for every entry, with no large array of truth values."""
    if not _is_large(array) or any(np.shape(own) not in ((), array.shape) for own in others):
        return bool(test(array, *others).all())
    flat, found = [np.ravel(own) if np.ndim(own) else own for own in (array, *others)], [True]

    def visit(piece: slice) -> None:
        found.append(test(*(own[piece] if np.ndim(own) else own for own in flat)).all())

    _in_pieces(visit, array.size, _PIECE)
    return all(found)


def comparable(array: Array, *others: Any) -> list[Any]:
    """An array and what it is to be compared with, in forms that a GPU compares as NumPy would.

    CuPy takes float32 subnormals for 0, so those arrays are widened.
    """
    values = [array, *others]
    if on_gpu(array) and array.dtype == FLOAT32:
        # NumPy rounds a Python number to the dtype of the array that it meets.
        values = [float(cast(np.array(v), FLOAT32)) if type(v) is float else v for v in values]
    return [cast(v, FLOAT64) if on_gpu(v) and v.dtype == FLOAT32 else v for v in values]


def _is_large(array: Array) -> bool:
    return array.size >= 2 * _TASK and not on_gpu(array) and array.flags.c_contiguous


def _large_copy(array: Array, dtype: DType) -> Array:
    copy = np.empty(array.shape, dtype)
    source, target = array.reshape(-1), copy.reshape(-1)
    _in_pieces(lambda piece: np.copyto(target[piece], source[piece]), array.size, _TASK)
    return copy


def _in_pieces(visit: Callable[[slice], None], size: int, length: int) -> None:
    steps = [partial(visit, slice(start, start + length)) for start in range(0, size, length)]
    share = _TASK // length
    run_tasks([steps[i : i + share] for i in range(0, len(steps), share)], settings.threads)
