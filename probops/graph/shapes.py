"""NumPy's functions that reshape, join and repeat, on traced arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from probops.graph import operations as op
from probops.graph.functions import implements
from probops.graph.indexing import take
from probops.graph.nodes import FUNCTIONS, Traced, Type, constant_of, refusal
from probops.graph.operations import lift
from probops.shapes import Shape, ShapeError


@implements(np.size)
def size_of(a: Traced, axis: Any = None) -> int:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return math.prod(a.shape[own] for own in axes)


def _dummy(x: Traced) -> Any:
    """An array of that shape and no size, on which NumPy can check arguments."""
    return np.broadcast_to(False, x.shape)


def _at_least(rank: int, arrays: Sequence[Any]) -> list[Traced]:
    return [op.reshaped(x, (1,) * (rank - x.ndim) + x.shape) for x in map(lift, arrays)]


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    a = lift(a)
    return _broadcast_to(
        lift(fill_value).astype(dtype or a.dtype), a.shape if shape is None else shape
    )


@implements(np.reshape)
def _reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order not in ("C", "F"):
        raise refusal(
            f"be read in the order {order!r}, which depends on memory", 'Write "C" or "F".'
        )
    if order == "F":
        return _reshape(a.T, tuple(Shape(a.shape).reshape(shape))[::-1]).T
    return op.reshaped(a, tuple(Shape(a.shape).reshape(shape)))


@implements(np.transpose)
def _transpose(a: Traced, axes: Any = None) -> Traced:
    np.transpose(_dummy(a), axes)
    return op.transposed(
        a, range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    )


@implements(np.swapaxes)
def _swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    order = list(range(a.ndim))
    i, j = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return op.transposed(a, order)


@implements(np.moveaxis)
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    numbered = np.broadcast_to(False, tuple(range(a.ndim)))
    return op.transposed(a, np.moveaxis(numbered, source, destination).shape)


@implements(np.flip)
def _flip(m: Traced, axis: Any = None) -> Traced:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


@implements(np.broadcast_to)
def _broadcast_to(array: Traced, shape: Any) -> Traced:
    shape = np.broadcast_to(_dummy(array), shape).shape
    if (values := constant_of(array)) is not None:
        return op.constant(np.broadcast_to(values, shape), array.dtype)
    return op.sum_to(array, shape)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    values = list(map(lift, args))
    return tuple(_broadcast_to(value, op.joint_shape(values)) for value in values)


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Traced:
    values = [lift(x) if axis is not None else lift(x).reshape(-1) for x in arrays]
    first = values[0].shape
    axis, pieces, size = normalize_axis_index(axis or 0, len(first)), [], 0
    for x in values:
        if (
            x.ndim != len(first)
            or x.shape[:axis] + x.shape[axis + 1 :] != first[:axis] + first[axis + 1 :]
        ):
            raise ShapeError(f"concatenate: shapes {first} and {x.shape} differ off axis {axis}")
        pieces.append((op.along(x.shape, axis, range(size, size := size + x.shape[axis])), x))
    dtype = np.result_type(*{x.dtype for x in values})
    return op.assemble(pieces, Type((*first[:axis], size, *first[axis + 1 :]), dtype))


@implements(np.stack, "stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    values = list(map(lift, arrays))
    if len(shapes := list(dict.fromkeys(x.shape for x in values))) > 1:
        raise ShapeError(f"stack: the arrays must have one shape, not {shapes[0]} and {shapes[1]}")
    return concatenate([np.expand_dims(x, axis) for x in values], axis)


def _rearranged(function: Callable[..., Any]) -> Callable[..., Traced]:
    """For a function that only picks entries along an axis: NumPy says which."""

    def rule(a: Any, how: Any, axis: int | None = None) -> Traced:
        x = lift(a) if axis is not None else lift(a).reshape(-1)
        return take(x, function(np.arange(size_of(x, axis or 0)), how), axis or 0)

    return rule


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Traced:
    return _rearranged(np.repeat)(a, np.asarray(repeats), axis)


@implements(np.roll)
def _roll(a: Traced, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return _rearranged(np.roll)(a, np.asarray(shift)).reshape(a.shape)
    for count, own in np.broadcast(np.asarray(shift), axis):
        a = _rearranged(np.roll)(a, count, own)
    return a


@implements(np.pad)
def _pad(array: Traced, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refusal(f"be padded in the mode {mode!r}", "Write np.concatenate.")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    fills = _broadcast_to(lift(constant_values).astype(array.dtype), (array.ndim, 2))
    for axis, pair in enumerate(widths):
        if mode != "constant":
            array = _rearranged(partial(np.pad, mode=mode))(array, pair, axis)
            continue
        shapes = ((*array.shape[:axis], n, *array.shape[axis + 1 :]) for n in pair)
        before, after = map(_broadcast_to, fills[axis], shapes)
        array = concatenate([before, array, after], axis)
    return array


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Traced:
    counts = np.atleast_1d(reps).tolist()
    (x,) = _at_least(len(counts), [A])
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else _rearranged(np.tile)(x, count, axis)
    return x


def _pieces(function: Callable[..., Any]) -> Callable[..., list[Traced]]:
    def rule(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
        parts = function(np.arange(size_of(ary, axis)), np.asarray(indices_or_sections))
        ranges = (range(own[0], own[-1] + 1) if own.size else range(0) for own in parts)
        return [op.sliced(ary, op.along(ary.shape, axis % ary.ndim, own)) for own in ranges]

    return rule


FUNCTIONS.update(
    {
        np.split: _pieces(np.split),
        np.array_split: _pieces(np.array_split),
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.copy: lambda a, order="K": a.copy(),
        np.real: lambda val: val,
        np.ravel: lambda a, order="C": _reshape(a, a.size, order),
        np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
        np.atleast_1d: lambda a: _at_least(1, [a])[0],
        np.atleast_2d: lambda a: _at_least(2, [a])[0],
        np.expand_dims: lambda a, axis: op.reshaped(a, np.expand_dims(_dummy(a), axis).shape),
        np.squeeze: lambda a, axis=None: op.reshaped(a, np.squeeze(_dummy(a), axis).shape),
        np.zeros_like: lambda a, dtype=None, *, shape=None: _full_like(a, 0, dtype, shape=shape),
        np.ones_like: lambda a, dtype=None, *, shape=None: _full_like(a, 1, dtype, shape=shape),
        np.append: lambda arr, values, axis=None: concatenate([arr, values], axis),
        np.hstack: lambda tup: concatenate(own := _at_least(1, tup), min(1, own[0].ndim - 1)),
        np.vstack: lambda tup: concatenate(_at_least(2, tup)),
        np.column_stack: lambda tup: concatenate(
            [x if x.ndim > 1 else x.reshape(-1, 1) for x in map(lift, tup)], 1
        ),
    }
)
