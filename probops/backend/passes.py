"""Copying, converting and checking a parameter, on threads where it is large."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probops.backend.devices import Array, DType, cast, on_gpu
from probops.backend.settings import settings
from probops.backend.threads import run_tasks

# A piece stays in the cache for a second pass. A task is long enough to fault in its own pages.
_PIECE, _TASK = 2**16, 2**19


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
    return float(array.min()), float(array.max())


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
