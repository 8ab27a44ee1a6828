"""NumPy's functions on traced arrays: one table, written in the graph's operations."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from probops.arrays.devices import FLOAT32, DType
from probops.formula.graph import Block, Expr, as_expr
from probops.formula.operations import exp, isnan, log, rounded, where
from probops.formula.primitives import BOOL
from probops.formula.rewrite import compile_ready
from probops.graph import operations as op
from probops.graph.elementwise import UFUNCS
from probops.graph.indexing import getitem
from probops.graph.nodes import FUNCTIONS, Sizes, Traced, Type, constant_of, refusal
from probops.graph.operations import lift
from probops.shapes import Shape, ShapeError

Function = TypeVar("Function", bound=Callable[..., Any])

_INDEX = np.dtype(np.intp)
# What these mean between truth values.
_LOGICAL = {
    "add": "logical_or",
    "bitwise_or": "logical_or",
    "bitwise_and": "logical_and",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_ADVICE = "Write it with the functions that the manual lists, or compute it outside the function."


def implements(*functions: Any) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, rule))
        return rule

    return register


implements("getitem")(getitem)


@implements("function")
def _function(function: Any, *args: Any, **options: Any) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    if function not in FUNCTIONS:
        raise refusal(f"go to {name}", _ADVICE)
    try:
        _signature(FUNCTIONS[function]).bind(*args, **options)
    except TypeError as error:
        raise refusal(f"go to {name} in this way ({error})", "Leave that argument out.") from None
    return FUNCTIONS[function](*args, **options)


_signature = lru_cache(maxsize=256)(inspect.signature)


@implements("kernel")
def _kernel(
    formula: Block, operands: Sequence[Any], shape: Sizes, shapes: Sequence[Sizes], dtype: DType
) -> list[Traced]:
    return op.map_node(formula, operands, shape, [Type(own, dtype) for own in shapes])


# Elementwise functions.


@implements("ufunc")
def _ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if options.get("out") is not None:
        raise refusal("be written into an array", "Write a = a + b for a += b, and leave out out=.")
    if method == "outer" and not options:
        a, b = map(lift, inputs)
        return ufunc(op.reshaped(a, a.shape + (1,) * b.ndim), b)
    if (ufunc, method) in FUNCTIONS:
        along = {"axis": 0} if method != "__call__" else {}
        return FUNCTIONS[ufunc, method](*inputs, **{**along, **options})
    if any(getattr(type(value), "__array_ufunc__", 0) is None for value in inputs):
        return NotImplemented
    values = [lift(value, f"an operand of {ufunc.__name__}") for value in inputs]
    is_logical = all(value.dtype == bool for value in values)
    name = _LOGICAL.get(ufunc.__name__, ufunc.__name__) if is_logical else ufunc.__name__
    if method != "__call__" or options or name not in UFUNCS:
        called = ufunc.__name__ + f".{method}" * (method != "__call__")
        raise refusal(
            f"go to {called}{f' with {next(iter(options))}=' if options else ''}", _ADVICE
        )
    return _elementwise(UFUNCS[name], ufunc, values)


def _elementwise(formula: Callable[..., Expr], function: Any, values: Sequence[Traced]) -> Traced:
    """`function` is NumPy's own, which tells the dtype. Numbers are written into the formula."""
    numbers = [constant_of(value) if not value.shape else None for value in values]
    literals = tuple(None if own is None else float(own).hex() for own in numbers)
    operands = [value for value, own in zip(values, literals, strict=True) if own is None]
    shape, is_weak = op.joint_shape(values, function.__name__), all(v.is_weak for v in values)
    own = Type(shape, result_type(function, *values), is_weak and function in _OPERATORS)
    return op.map_node(_formula(formula, literals), operands, shape, [own])[0]


_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.power, np.negative, np.absolute}


@lru_cache(maxsize=1024)
def _formula(function: Callable[..., Expr], literals: tuple[str | None, ...]) -> Block:
    def run(*operands: Expr) -> list[Expr]:
        rest = iter(operands)
        result = as_expr(
            function(*(as_expr(float.fromhex(h)) if h else next(rest) for h in literals))
        )
        return [where(result, 1, 0) if result.kind is BOOL else result]

    return compile_ready(run, literals.count(None))


def result_type(function: Callable[..., Any], *values: Traced) -> DType:
    return _result_type(function, *((value.dtype, value.is_weak) for value in values))


@lru_cache(maxsize=1024)
def _result_type(function: Callable[..., Any], *types: tuple[DType, bool]) -> DType:
    """By running the function on ones. As everywhere in probops, float16 counts as float32."""
    ones = (dtype.type(1).item() if is_weak else np.ones(1, dtype) for dtype, is_weak in types)
    with np.errstate(all="ignore"):
        dtype = np.asarray(function(*ones)).dtype
    return FLOAT32 if dtype == np.float16 else dtype


@implements(np.where)
def _where(condition: Any, x: Any, y: Any, /) -> Traced:
    return _elementwise(_select, np.where, list(map(lift, (condition, x, y))))


def _select(test: Expr, a: Expr, b: Expr) -> Expr:
    return where(test == 0, b, a)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (
        first if second is None else second for first, second in ((a_min, min), (a_max, max))
    )
    a = lift(a) if low is None else np.maximum(a, lift(low))
    return a if high is None else np.minimum(a, lift(high))


@implements("astype", np.astype)
def _astype(x: Traced, dtype: Any, /) -> Traced:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub" or dtype == np.float16:
        raise refusal(f"become {dtype}", "It can be float64, float32, an integer or a boolean.")
    if dtype == x.dtype and not x.is_weak:
        return x
    if dtype.kind == "b":
        return x != 0
    convert = UFUNCS["trunc"] if dtype.kind != "f" else _narrow if dtype == FLOAT32 else op.itself
    return op.each(convert, x, dtype=dtype)


def _narrow(x: Expr) -> Expr:
    return rounded(x, FLOAT32)


@implements(np.nan_to_num)
def _nan_to_num(x: Traced, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    top = float(np.finfo(np.result_type(x.dtype, FLOAT32)).max)
    x = np.where(x == math.inf, top if posinf is None else posinf, np.where(np.isnan(x), nan, x))
    return np.where(x == -math.inf, -top if neginf is None else neginf, x)


# Sums and other reductions.


def _reduced(x: Traced, axis: Any, keepdims: bool, reduce_to: Callable[[Sizes], Traced]) -> Traced:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    result = reduce_to(tuple(1 if a in axes else size for a, size in enumerate(x.shape)))
    kept = tuple(size for a, size in enumerate(x.shape) if a not in axes)
    return result if keepdims else op.reshaped(result, kept)


@implements(np.sum, (np.add, "reduce"))
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    x = lift(a)
    own = result_type(np.sum, x) if dtype is None else np.dtype(dtype)
    if axis is None and not keepdims:
        return op.sum_to(x, (), own)
    return _reduced(x, axis, keepdims, lambda shape: op.sum_to(x, shape, own))


def _count(x: Traced, axis: Any) -> int:
    return (
        x.size
        if axis is None
        else math.prod(x.shape[a] for a in normalize_axis_tuple(axis, x.ndim))
    )


@implements(np.mean)
def _mean(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _sum(a, axis, dtype, keepdims=keepdims) / _count(a, axis)


@implements(np.var)
def _var(a: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    squares = (a - _mean(a, axis, keepdims=True)) ** 2
    return _sum(squares, axis, keepdims=keepdims) / max(_count(a, axis) - ddof, 0)


@implements(np.std)
def _std(a: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.prod, (np.multiply, "reduce"))
def _prod(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    """Zeros are set aside, so that the derivative can divide by each factor."""

    def product(shape: Sizes) -> Traced:
        rest = op.reduce_to(op.each(_one_for_zero, a), shape, "prod")
        zeros, nothing = op.each(_is_zero, a, to=shape), op.each(_if_zero, a, to=shape)
        return op.each(
            _with_zeros, rest, zeros, nothing, dtype=np.dtype(dtype or result_type(np.prod, a))
        )

    return _reduced(a, axis, keepdims, product)


def _one_for_zero(x: Expr) -> Expr:
    return where(x == 0, 1, x)


def _is_zero(x: Expr) -> Expr:
    return where(x == 0, 1, 0)


def _if_zero(x: Expr) -> Expr:
    return where(x == 0, x, 0)


def _with_zeros(rest: Expr, zeros: Expr, nothing: Expr) -> Expr:
    return rest * where(zeros == 0, 1, where(zeros == 1, nothing, 0))


@implements(np.max, np.amax, (np.maximum, "reduce"))
def _max(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    if not _count(a, axis):
        raise ValueError("there is no maximum or minimum along an axis of size 0")
    return _reduced(a, axis, keepdims, lambda shape: op.reduce_to(a, shape, "max"))


@implements(np.min, np.amin, (np.minimum, "reduce"))
def _min(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    top = _max(op.each(operator.neg, a), axis, keepdims=keepdims)
    return op.each(operator.neg, top, dtype=a.dtype)


@implements(np.argmax)
def _argmax(a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    shape = (
        a.shape if axis is None else [n if i == axis % a.ndim else 1 for i, n in enumerate(a.shape)]
    )
    positions = np.arange(math.prod(shape)).reshape(shape)
    is_top = (a == _max(a, axis, keepdims=True)) | np.isnan(a)
    return _min(np.where(is_top, positions, a.size), axis, keepdims=keepdims)


@implements(np.argmin)
def _argmin(a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    return _argmax(op.each(operator.neg, a), axis, keepdims=keepdims)


@implements(np.any, (np.logical_or, "reduce"))
def _any(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _sum(a != 0, axis, keepdims=keepdims) > 0


@implements(np.all, (np.logical_and, "reduce"))
def _all(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _sum(a == 0, axis, keepdims=keepdims) == 0


@implements((np.logaddexp, "reduce"))
def log_sum_exp(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    def combined(shape: Sizes) -> Traced:
        peak = op.frozen(op.reduce_to(a, shape, "max"))
        total = op.each(_share, a, peak, to=shape)
        return op.each(_log_total, total, peak, dtype=result_type(np.exp, a))

    return _reduced(a, axis, keepdims, combined)


def _share(x: Expr, peak: Expr) -> Expr:
    return where(x == -math.inf, 0, exp(x - peak))


def _log_total(total: Expr, peak: Expr) -> Expr:
    return where((abs(peak) < math.inf) | isnan(peak), log(total) + peak, peak)


@implements(np.cumsum, (np.add, "accumulate"))
def _cumsum(a: Traced, axis: int | None = None, dtype: Any = None) -> Traced:
    x = a.astype(dtype or result_type(np.cumsum, a))
    if axis is None:
        return op.cumsum(x.reshape(-1))
    return _moveaxis(op.cumsum(_moveaxis(x, axis, 0)), 0, axis)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Traced:
    x = lift(a)
    axis = normalize_axis_index(axis, x.ndim)
    edge = tuple(1 if i == axis else size for i, size in enumerate(x.shape))
    parts = [lift(part) for part in (prepend, x, append) if part is not None]
    x = _concatenate([part if part.ndim else op.sum_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = (x[(*[slice(None)] * axis, own)] for own in (slice(1, None), slice(-1)))
        x = later != earlier if x.dtype == bool else later - earlier
    return x


# Shapes.

FUNCTIONS.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: _count(a, axis),
        np.copy: lambda a: a,
        np.real: lambda val: val,
        np.ravel: lambda a: op.reshaped(a, (a.size,)),
        np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
        np.atleast_1d: lambda a: op.reshaped(a, (1,) * (1 - a.ndim) + a.shape),
        np.atleast_2d: lambda a: op.reshaped(a, (1,) * (2 - a.ndim) + a.shape),
        np.expand_dims: lambda a, axis: op.reshaped(a, np.expand_dims(_dummy(a), axis).shape),
        np.squeeze: lambda a, axis=None: op.reshaped(a, np.squeeze(_dummy(a), axis).shape),
        np.zeros_like: lambda a, dtype=None, shape=None: _full_like(a, 0, dtype, shape),
        np.ones_like: lambda a, dtype=None, shape=None: _full_like(a, 1, dtype, shape),
        np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
        np.hstack: lambda tup: _concatenate(own := _at_least(1, tup), min(1, own[0].ndim - 1)),
        np.vstack: lambda tup: _concatenate(_at_least(2, tup)),
        np.column_stack: lambda tup: _concatenate(
            [x if x.ndim > 1 else x.reshape(-1, 1) for x in map(lift, tup)], 1
        ),
    }
)


def _dummy(x: Traced) -> Any:
    """An array of that shape and no size, on which NumPy can check arguments."""
    return np.broadcast_to(False, x.shape)


def _at_least(rank: int, arrays: Sequence[Any]) -> list[Traced]:
    return [op.reshaped(x, (1,) * (rank - x.ndim) + x.shape) for x in map(lift, arrays)]


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Traced:
    a = lift(a)
    return _broadcast_to(
        lift(fill_value).astype(dtype or a.dtype), a.shape if shape is None else shape
    )


@implements(np.reshape)
def _reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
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
def _moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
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
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Traced:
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
    return _concatenate([np.expand_dims(x, axis) for x in values], axis)


@implements(np.take)
def _take(a: Traced, indices: Any, axis: int | None = None) -> Traced:
    if axis is None:
        return a.reshape(-1)[indices,]
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), indices)]


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Traced:
    x = lift(arr)
    index: list[Any] = list(np.indices(x.shape, sparse=True))
    index[axis] = indices
    return x[tuple(index)]


def _rearranged(function: Callable[..., Any]) -> Callable[..., Traced]:
    """For a function that only picks entries along an axis: NumPy says which."""

    def rule(a: Any, how: Any, axis: int | None = None) -> Traced:
        x = lift(a) if axis is not None else lift(a).reshape(-1)
        return _take(x, function(np.arange(x.shape[axis or 0]), how), axis or 0)

    return rule


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Traced:
    return _rearranged(np.repeat)(a, np.asarray(repeats), axis)


@implements(np.roll)
def _roll(a: Traced, shift: int, axis: int | None = None) -> Traced:
    return _rearranged(np.roll)(a, shift, axis).reshape(a.shape)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Traced:
    counts = np.atleast_1d(reps).tolist()
    (x,) = _at_least(len(counts), [A])
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else _rearranged(np.tile)(x, count, axis)
    return x


@implements(np.split)
def _split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    lengths = map(len, np.split(np.arange(ary.shape[axis]), indices_or_sections))
    ends = [0, *np.cumsum(list(lengths)).tolist()]
    return [
        op.sliced(ary, op.along(ary.shape, axis % ary.ndim, range(a, b)))
        for a, b in zip(ends, ends[1:], strict=False)
    ]
