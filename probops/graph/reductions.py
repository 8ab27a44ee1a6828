"""NumPy's sums, products and extremes along axes, and their running forms, on traced arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from probops.formula.graph import Expr
from probops.formula.operations import exp, isnan, log, sqrt, where
from probops.graph import operations as op
from probops.graph.control import repeat
from probops.graph.functions import implements, result_type, select
from probops.graph.nodes import Sizes, Traced, current
from probops.graph.operations import lift
from probops.graph.shapes import concatenate, moveaxis, size_of


def _reduced(x: Traced, axis: Any, keepdims: bool, reduce_to: Callable[[Sizes], Traced]) -> Traced:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    result = reduce_to(tuple(1 if a in axes else size for a, size in enumerate(x.shape)))
    kept = tuple(size for a, size in enumerate(x.shape) if a not in axes)
    return result if keepdims else op.reshaped(result, kept)


@implements(np.sum, (np.add, "reduce"))
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    x = lift(a) if dtype is None else lift(a).astype(dtype)
    own = result_type(np.sum, x) if dtype is None else x.dtype
    if axis is None and not keepdims:
        if (shortcut := current().totals.get(x.key)) and (total := shortcut()) is not None:
            return total
        return _as_counted(op.sum_to(x, (), own))
    return _as_counted(_reduced(x, axis, keepdims, lambda shape: op.sum_to(x, shape, own)))


def _as_counted(total: Traced) -> Traced:
    """A sum of truth values that stays one is 0 or 1."""
    return total != 0 if total.dtype == bool else total


@implements(np.nansum)
def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _sum(select(np.isnan(a), a.dtype.type(0), a), axis, dtype, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _sum(a != 0, axis, keepdims=keepdims)


@implements(np.mean)
def _mean(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _sum(a, axis, dtype, keepdims=keepdims) / size_of(a, axis)


@implements(np.var)
def _var(a: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    squares = (a - _mean(a, axis, keepdims=True)) ** 2
    return _sum(squares, axis, keepdims=keepdims) / max(size_of(a, axis) - ddof, 0)


@implements(np.std)
def _std(a: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    return root(_var(a, axis, ddof=ddof, keepdims=keepdims))


def root(squares: Traced) -> Traced:
    """Of a sum of squares. At its kink the slope is 0, where the chain rule would give NaN."""
    return op.each(_root, squares, dtype=squares.dtype)


def _root(x: Expr) -> Expr:
    return where(x == 0, 0, sqrt(x))


@implements(np.prod, (np.multiply, "reduce"))
def _prod(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    """By pairs, so that the chain rule divides by nothing."""
    x = a.astype(result_type(np.prod, a) if dtype is None else dtype)

    def product(shape: Sizes) -> Traced:
        if not x.size:
            return op.filled(shape, 1, x.dtype)
        rest = x
        for axis, size in enumerate(shape):
            while (n := rest.shape[axis]) > size:
                even, odd, last = (
                    op.sliced(rest, op.along(rest.shape, axis, own))
                    for own in (range(0, n - 1, 2), range(1, n, 2), range(n - n % 2, n))
                )
                rest = concatenate([even * odd, last], axis) if n % 2 else even * odd
        return rest

    return _reduced(x, axis, keepdims, product)


@implements(np.max, np.amax, (np.maximum, "reduce"))
def _max(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    if not size_of(a, axis):
        raise ValueError("there is no maximum or minimum along an axis of size 0")
    return _reduced(a, axis, keepdims, lambda shape: op.largest(a, shape))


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
    return _min(select(is_top, positions, a.size), axis, keepdims=keepdims)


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
def _log_sum_exp(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    def combined(shape: Sizes) -> Traced:
        if not a.size:
            return op.filled(shape, -math.inf, result_type(np.exp, a))
        peak = op.frozen(op.largest(a, shape))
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
    return _as_counted(_along_first(op.cumsum, x, axis))


@implements(np.cumprod, (np.multiply, "accumulate"))
def _cumprod(a: Traced, axis: int | None = None, dtype: Any = None) -> Traced:
    return _accumulated(np.multiply, a.astype(dtype or result_type(np.cumprod, a)), axis)


def _accumulated(combine: Any, array: Traced, axis: int | None) -> Traced:
    def running(x: Traced) -> Traced:
        if len(x) < 2:
            return x
        _, (rest,) = repeat(lambda a, b: ([combine(*a, *b)],) * 2, [x[0]], [x[1:]], len(x) - 1)
        return concatenate([x[:1], rest])

    return _along_first(running, array.astype(result_type(combine, array, array)), axis)


for _ufunc in np.logaddexp, np.maximum, np.minimum:
    implements((_ufunc, "accumulate"))(partial(_accumulated, _ufunc))


def _along_first(function: Callable[[Traced], Traced], x: Traced, axis: int | None) -> Traced:
    if axis is None:
        return function(x.reshape(-1))
    return moveaxis(function(moveaxis(x, axis, 0)), 0, axis)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Traced:
    x = lift(a)
    if n < 0:
        raise ValueError(f"diff: the order must be at least 0, not {n}")
    if not n:
        return x
    axis = normalize_axis_index(axis, x.ndim)
    edge = tuple(1 if i == axis else size for i, size in enumerate(x.shape))
    parts = [lift(part) for part in (prepend, x, append) if part is not None]
    x = concatenate([part if part.ndim else op.sum_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = (x[(*[slice(None)] * axis, own)] for own in (slice(1, None), slice(-1)))
        x = later != earlier if x.dtype == bool else later - earlier
    return x
