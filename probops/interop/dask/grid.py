"""Running in-memory code on each block of operands that broadcast, some of them Dask arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from probops.arrays.devices import FLOAT64, Array, DType, cast
from probops.arrays.inputs import Operand, is_dask
from probops.interop.dask.deferred import Deferred, source_of
from probops.interop.dask.tasks import Slot, quiet_sum, run_block, unpack
from probops.runtime.optional import require
from probops.shapes import Spec, broadcast_static_shape

Chunks: TypeAlias = tuple[tuple[Any, ...], ...]


def dask_module() -> Any:
    return require("dask.array", "dask", "a lazy array")


def is_object(value: Any) -> bool:
    """Whether this is a distribution or the like, and no array."""
    return hasattr(type(value), "batch_shape")


class _Span(NamedTuple):
    """The chunks of the axes that an operand broadcasts along."""

    name: str
    chunks: Sequence[tuple[Any, ...]]
    is_lazy: bool


class Grid:
    """The blocks of the axes that operands broadcast along.

    Each operand is an array and how many of its last axes every block needs whole, or an object,
    whose batch is cut. The blocks are the finest that any Dask operand has, unless they are given.
    """

    def __init__(
        self, owner: str, operands: Mapping[str, tuple[Any, int]], chunks: Chunks | None = None
    ) -> None:
        self.owner, self.operands = owner, operands
        self.arrays: dict[tuple[str, str], tuple[Array, int]] = {}
        spans = []
        for name, (value, rank) in operands.items():
            if is_object(value):
                whole = [(math.nan if n is None else n,) for n in value.batch_shape]
                spans.append(_Span(name, whole, False))
                lazy = {k: a for k, a in value._arrays().items() if isinstance(a, Deferred)}
                ranks = event_ranks(value) if lazy else {}
                self.arrays |= {(name, k): (a.source, ranks[k]) for k, a in lazy.items()}
            else:
                self.arrays[name, ""] = value, rank
        for (name, key), (array, rank) in self.arrays.items():
            own = array.chunks if is_dask(array) else [(n,) for n in array.shape]
            if any(map(_is_unknown, own[len(own) - rank :])):
                raise _needs_sizes(owner, key or name)
            spans.append(_Span(key or name, own[: len(own) - rank], is_dask(array)))
        axes = range(-max(len(span.chunks) for span in spans), 0)
        self.chunks = chunks or tuple(_common(owner, spans, axis) for axis in axes)

    def map(self, function: Callable[..., Any], label: str) -> Array:
        """``function(*operands)`` for each block, as a Dask array with one object in each."""
        da, rank = dask_module(), len(self.chunks)
        slots, inputs, spare = [], [], itertools.count(rank)
        for name, (value, _) in self.operands.items():
            if is_object(value):
                slots.append(Slot(name, "", True, ()))
                inputs += [self._pieces(value), tuple(range(rank - len(value.batch_shape), rank))]
        for (name, key), (array, kept) in self.arrays.items():
            axes = range(rank - array.ndim + kept, rank)
            loose = tuple(
                (own, axis)
                for own, axis in enumerate(axes)
                if array.shape[own] != 1 and _is_unknown(self.chunks[axis])
            )
            slots.append(Slot(name, key, False, loose))
            whole = itertools.islice(spare, kept)
            inputs += [self.aligned(array, kept), (*axes, *whole)]
        task = partial(run_block, self.owner, function, tuple(self.operands), tuple(slots))
        known = {axis for index in inputs[1::2] for axis in index}
        return da.blockwise(
            task,
            tuple(range(rank)),
            *inputs,
            new_axes={axis: (1,) for axis in range(rank) if axis not in known},
            adjust_chunks={axis: (1,) * len(own) for axis, own in enumerate(self.chunks)},
            align_arrays=False,
            concatenate=True,
            token=label,
            meta=np.empty((0,) * rank, object),
        )

    def aligned(self, array: Array, kept: int = 0) -> Array:
        """An operand as a Dask array of these blocks."""
        leading = array.shape[: array.ndim - kept]
        pairs = zip(leading, self.chunks[len(self.chunks) - len(leading) :], strict=True)
        chunks = (
            *((1,) if size == 1 else own for size, own in pairs),
            *((size,) for size in array.shape[len(leading) :]),
        )
        if not is_dask(array):
            return dask_module().from_array(np.asarray(array), chunks)
        changes = {
            axis: own
            for axis, own in enumerate(chunks)
            if not _is_unknown(own) and own != array.chunks[axis]
        }
        return array.rechunk(changes) if changes else array

    def _pieces(self, obj: Any) -> Array:
        """Each block of the batch is stored once, however many tasks use it."""
        placeholder, batch = without_dask(obj), obj.batch_shape
        cuts = [
            [slice(None)]
            if size in (1, None) or len(own) == 1 or _is_unknown(own)
            else [*itertools.starmap(slice, itertools.pairwise(itertools.accumulate((0, *own))))]
            for size, own in zip(batch, self.chunks[len(self.chunks) - len(batch) :], strict=True)
        ]
        pieces = np.empty(tuple(map(len, cuts)), object)
        for place in np.ndindex(pieces.shape):
            index = tuple(own[i] for own, i in zip(cuts, place, strict=True))
            pieces[place] = placeholder[index] if pieces.size > 1 else placeholder
        token = require("dask.base", "dask", "a lazy array").tokenize(placeholder, cuts)
        return dask_module().from_array(pieces, 1, name=f"{type(obj).__name__}-{token}")

    def gathered(
        self,
        results: Array,
        dtype: DType,
        part: Any = None,
        *,
        tail: Sequence[int] = (),
        summed: Sequence[int] = (),
        reduced: Sequence[int] = (),
    ) -> Array:
        """An array from what `map` gave, or from that item of it.

        `tail` is the shape that follows the grid's axes. Along the `reduced` and `summed` axes each
        block has one entry; along the latter the blocks are added up, and the axes dropped.
        """
        da, rank = dask_module(), len(self.chunks)
        chunks = [
            (1,) * len(own) if a in (*summed, *reduced) else own
            for a, own in enumerate(self.chunks)
        ]
        stored = FLOAT64 if summed else dtype
        array = da.blockwise(
            partial(unpack, part, rank + len(tail), stored),
            tuple(range(rank + len(tail))),
            results,
            tuple(range(rank)),
            new_axes=dict(enumerate(tail, rank)),
            adjust_chunks=dict(enumerate(chunks)),
            align_arrays=False,
            token="gather",
            meta=np.empty((0,) * (rank + len(tail)), stored),
        )
        if not summed:
            return array
        meta = np.empty((0,) * (array.ndim - len(summed)), FLOAT64)
        total = da.reduction(array, quiet_sum, quiet_sum, tuple(summed), dtype=FLOAT64, meta=meta)
        return total.map_blocks(cast, dtype, meta=meta.astype(dtype)) if dtype != FLOAT64 else total


def elementwise(function: Callable[..., Array], *arrays: Array, dtype: DType = FLOAT64) -> Array:
    """``function(*arrays)``, which for Dask arrays runs on each block, without warnings.

    A `Spec` among the arrays gives a `Spec`, and else a `Deferred` gives a `Deferred`.
    """
    if Spec in map(type, arrays):
        return Spec(broadcast_static_shape(*(array.shape for array in arrays)), dtype)
    if Deferred in map(type, arrays):
        return Deferred(elementwise(function, *map(source_of, arrays), dtype=dtype))
    if not any(map(is_dask, arrays)):
        return function(*arrays)
    operands = {str(i): (a if is_dask(a) else np.asarray(a), 0) for i, a in enumerate(arrays)}
    grid = Grid("probops", operands)
    return grid.gathered(grid.map(function, "elementwise"), dtype)


def with_known_sizes(operand: Operand) -> Operand:
    """For what computes anyway, and with no empty chunks, on which Dask's reductions may fail."""
    if not isinstance(operand.array, Deferred):
        return operand
    source = operand.array.source
    if not operand.array.shape.is_fully_defined:
        source = source.copy().compute_chunk_sizes()  # It changes the array that it is called on.
    chunks = tuple(tuple(filter(None, own)) or (0,) for own in source.chunks)
    return operand.holding(Deferred(source.rechunk(chunks)))


def without_dask(obj: Any) -> Any:
    """An object with a `Spec` for each Dask array."""
    if not obj._is_lazy:
        return obj
    lazy = {k: v for k, v in obj._given_operands().items() if type(v.array) is Deferred}
    return obj.replace({k: v.holding(Spec(v.array.shape, v.array.dtype)) for k, v in lazy.items()})


def event_ranks(obj: Any) -> dict[str, int]:
    """How many last axes of each parameter are not the batch's: a new batch axis goes before."""
    arrays = obj._arrays()
    if not obj.batch_shape:
        return {key: array.ndim for key, array in arrays.items()}
    specs = {key: Spec(array.shape, array.dtype) for key, array in arrays.items()}
    wider, batch = obj.replace(specs)[None]._arrays(), len(obj.batch_shape) + 1
    return {
        key: array.ndim if wider[key].ndim == array.ndim else wider[key].ndim - batch
        for key, array in arrays.items()
    }


def _is_unknown(chunks: Sequence[Any]) -> bool:
    return math.isnan(sum(chunks))


def _needs_sizes(owner: str, name: str) -> ValueError:
    return ValueError(
        f"{owner}: the chunk sizes of {name} are unknown, and needed here; call its "
        ".compute_chunk_sizes(), or .to_dask_array(lengths=True) on a DataFrame"
    )


def _common(owner: str, spans: Sequence[_Span], axis: int) -> tuple[Any, ...]:
    """The blocks of one axis, cut wherever any operand's are."""
    found = [
        (name, chunks[axis], is_lazy)
        for name, chunks, is_lazy in spans
        if len(chunks) >= -axis and sum(chunks[axis]) != 1
    ]
    if unknown := [(name, own) for name, own, lazy in found if lazy and _is_unknown(own)]:
        name, first = unknown[0]
        for _, own, lazy in found:
            if not _is_unknown(own) or (lazy and len(own) != len(first)):
                raise _needs_sizes(owner, name)
        return first
    edges = {edge for _, own, _ in found for edge in itertools.accumulate(own)} - {0}
    sizes = tuple(b - a for a, b in itertools.pairwise([0, *sorted(edges)]))
    return sizes or ((0,) if found else (1,))
