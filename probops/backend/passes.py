"""The passes that validation makes over a parameter, on threads where it is large."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probops.backend.devices import Array, on_gpu
from probops.backend.settings import settings
from probops.backend.threads import run_tasks

# A piece stays in the cache for a second pass. A task is long enough to fault in its own pages.
_PIECE, _TASK = 2**16, 2**19


def copied(array: Array) -> Array:
    if not _is_large(array):
        return array.copy()
    copy = np.empty_like(array)
    source, target = array.reshape(-1), copy.reshape(-1)
    _in_pieces(lambda piece: np.copyto(target[piece], source[piece]), array.size, _TASK)
    return copy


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


def _in_pieces(visit: Callable[[slice], None], size: int, length: int) -> None:
    steps = [partial(visit, slice(start, start + length)) for start in range(0, size, length)]
    share = _TASK // length
    run_tasks([steps[i : i + share] for i in range(0, len(steps), share)], settings.threads)
