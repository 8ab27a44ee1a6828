"""NumPy's indexing of a traced array, as a slice, a reshape and at most one `take`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from probops.arrays.devices import move
from probops.graph import operations as op
from probops.graph.functions import implements
from probops.graph.nodes import Traced, refusal

implements("lift")(op.lift)


@implements("look_up")
def _look_up(table: Any, index: Any) -> Traced:
    """For an index that is known to be in range."""
    return op.take(op.lift(table), [op.lift(index)])


@implements("getitem")
def getitem(x: Traced, index: Any) -> Traced:
    entries = [
        own for entry in (index if type(index) is tuple else (index,)) for own in _read(entry)
    ]
    used = sum(entry is not None and entry is not ... for entry in entries)
    if used > x.ndim or sum(entry is ... for entry in entries) > 1:
        np.broadcast_to(0, x.shape)[tuple(e if e is None or e is ... else 0 for e in entries)]
    has_arrays = any(isinstance(entry, Traced | _Mask) for entry in entries)
    # Where integers and arrays are not side by side, NumPy puts their axes first.
    places = [i for i, entry in enumerate(entries) if isinstance(entry, int | Traced | _Mask)]
    is_apart = has_arrays and places[-1] - places[0] >= len(places)

    ranges, shape, indices = list[range](), [], {}
    rest = [slice(None)] * (x.ndim - used)
    at = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    for entry in [*entries[:at], *rest, *entries[at + 1 :]]:
        if entry is None:
            shape.append(1)
            continue
        axis, size = len(ranges), x.shape[len(ranges)]
        if isinstance(entry, slice):
            ranges.append(range(size)[entry])
        elif isinstance(entry, int) and not has_arrays:
            start = int(op.checked_index(op.lift(entry), size, axis).node.data)
            ranges.append(range(start, start + 1))
            continue
        else:
            own = entry.positions(size, axis) if isinstance(entry, _Mask) else entry
            indices[len(shape)] = op.checked_index(op.lift(own), size, axis)
            ranges.append(range(size))
        shape.append(len(ranges[-1]))
    view = op.reshaped(op.sliced(x, tuple(ranges)), tuple(shape))
    return _taken(view, indices, is_apart) if indices else view


@implements(np.take)
def take(a: Traced, indices: Any, axis: int | None = None) -> Traced:
    x, index = a if axis is not None else a.reshape(-1), op.lift(indices, "an index")
    index = index.astype(int) if index.dtype == bool else index
    return x[(*[slice(None)] * normalize_axis_index(axis or 0, x.ndim), index)]


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    x = op.lift(arr) if axis is not None else op.lift(arr).reshape(-1)
    if np.ndim(indices) != x.ndim:
        raise ValueError(f"take_along_axis: the indices must have {x.ndim} axes, as the array has")
    index: list[Any] = list(np.indices(x.shape, sparse=True))
    index[normalize_axis_index(axis or 0, x.ndim)] = indices
    return x[tuple(index)]


def _taken(x: Traced, indices: dict[int, Traced], is_apart: bool) -> Traced:
    try:
        shape = np.broadcast_shapes(*(index.shape for index in indices.values()))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices.values())
        raise IndexError(f"the index arrays of shapes {shapes} do not broadcast") from None
    others = [axis for axis in range(x.ndim) if axis not in indices]
    spread = [op.sum_to(index, shape) for index in indices.values()]
    taken = op.take(op.transposed(x, [*indices, *others]), spread)
    before, count = 0 if is_apart else min(indices), len(shape)
    axes = [*range(count, count + before), *range(count), *range(count + before, taken.ndim)]
    return op.transposed(taken, axes)


class _Mask:
    """Where a constant mask is true, along one of its axes."""

    def __init__(self, size: int, found: Any) -> None:
        self.size, self.found = size, found

    def positions(self, size: int, axis: int) -> Any:
        if size != self.size:
            raise IndexError(f"a mask of size {self.size} does not fit axis {axis} of size {size}")
        return self.found


def _read(entry: Any) -> list[Any]:
    """An entry of an index as one for each axis that it stands for."""
    if entry is None or entry is ... or isinstance(entry, slice):
        return [entry]
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return [operator.index(entry)]
    if isinstance(entry, str):
        raise refusal(
            "be indexed by a label", "Close over the table, or pass a dict of its columns."
        )
    index = op.lift(entry, "an index")
    if index.dtype == bool and index.node.kind == "constant" and index.ndim:
        mask = move(index.node.data, "cpu")
        return list(map(_Mask, mask.shape, np.nonzero(mask)))
    if index.dtype == bool:
        raise refusal(
            "be a mask, since the result's size would not be known",
            "Write np.where(mask, x, 0), or close over the mask.",
        )
    if index.dtype.kind not in "iu" and index.size:
        raise IndexError(f"an array of indices must hold integers or booleans, not {index.dtype}")
    return [index]
