"""A compiled log-likelihood and its gradient, added up over the blocks of Dask arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array
from probops.interop.dask.grid import Grid

Compiled = Callable[..., tuple[Array, Array]]

_MOST_KEPT = 2
_kept: dict[str, _Shared] = {}
_lock = threading.Lock()


def grid_over(operands: Mapping[str, tuple[Array, int]], whole: Collection[int]) -> Grid:
    """The axes `whole`, counted from the end, are not cut.

    Each shape of block is compiled, so an axis of many sizes is cut anew into equal ones.
    """
    chunks = list(Grid("fit", operands).chunks)
    for axis in range(-len(chunks), 0):
        total, own = sum(chunks[axis]), chunks[axis]
        if axis in whole or len(set(own)) > 2:
            size = total if axis in whole else max(own)
            chunks[axis] = (size,) * (total // size) + (total % size,) * bool(total % size)
    return Grid("fit", operands, tuple(chunks))


def summed(grid: Grid, compiled: Compiled) -> Compiled:
    """`compiled` takes the free vector and a dict of the grid's operands."""
    shared, axes = _Shared(os.urandom(16).hex(), compiled), range(len(grid.chunks))

    def total(u: Array) -> tuple[Array, Array]:
        results = grid.map(partial(shared, tuple(grid.operands), u), "fit")
        sums = grid.gathered(results, FLOAT64, tail=[1 + len(u)], summed=axes).compute()
        return sums[0], sums[1:]

    return total


class _Shared:
    """Every copy that reaches a worker process is the same object, so each compiles once."""

    def __init__(self, token: str, compiled: Compiled) -> None:
        self.token, self.compiled = token, compiled

    def __call__(self, names: tuple[str, ...], u: Array, *blocks: Array) -> Array:
        return np.append(*self.compiled(u, dict(zip(names, blocks, strict=True))))

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return _first_copy, (self.token, self.compiled)


def _first_copy(token: str, compiled: Compiled) -> _Shared:
    with _lock:
        shared = _kept[token] = _kept.pop(token, _Shared(token, compiled))
        for old in list(_kept)[:-_MOST_KEPT]:
            del _kept[old]
    return shared
