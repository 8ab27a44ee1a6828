"""Formulas, sums and look-ups over rows: the categories or components along a last axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from probops.arrays.devices import Array, namespace
from probops.formula.graph import Expr
from probops.formula.operations import scaled
from probops.kernels import evaluate, row_sums
from probops.shapes.spec import is_traced


def mapped(function: Callable[..., Any], *arrays: Any) -> list[Array]:
    """`evaluate`, where all but the first operand may be numbers."""
    return evaluate(function, *map(namespace(arrays[0]).asarray, arrays))


def summed(function: Callable[..., Any], *arrays: Any) -> list[Array]:
    """`row_sums` likewise. The sums keep a last axis, of size 1."""
    return [s[..., None] for s in row_sums(function, *map(namespace(arrays[0]).asarray, arrays))]


def weighted(weights: Array, terms: Array) -> Array:
    """The products, where a weight of 0 cancels NaN and infinities."""
    return mapped(_product, weights, terms)[0]


def highest(terms: Array) -> Array:
    """The largest along the last axis, which is kept."""
    if terms.shape[-1] > 8 or is_traced(terms):
        return terms.max(axis=-1, keepdims=True)
    peak = terms[..., :1]  # NumPy's own reduction is slow along a short axis.
    for position in range(1, terms.shape[-1]):
        peak = namespace(terms).maximum(peak, terms[..., position : position + 1])
    return peak


def running_sums(terms: Array) -> tuple[Array, Array]:
    """For each entry along the last axis, the sum of those before it and of those after it."""
    xp = namespace(terms)
    none = xp.zeros((*terms.shape[:-1], min(terms.shape[-1], 1)))
    before, after = (
        xp.concatenate([none, xp.cumsum(own, axis=-1, dtype=float)], axis=-1)
        for own in (terms[..., :-1], terms[..., :0:-1])
    )
    return before, after[..., ::-1]


def others(terms: Array) -> Array:
    """For each entry along the last axis, the sum of the rest, with no subtraction."""
    before, after = running_sums(terms)
    return before + after


def row_numbers(table: Array) -> Array:
    """The flat position of each row of a table, in the shape of its leading axes."""
    return namespace(table).arange(math.prod(table.shape[:-1])).reshape(table.shape[:-1])


def look_up(table: Array, index: Array) -> Array:
    """One entry of each row; `index` broadcasts against the rows."""
    flat = index if table.ndim == 1 else row_numbers(table) * table.shape[-1] + index
    for operand in filter(is_traced, (table, index)):
        return operand._record("look_up", table.reshape(-1), flat)
    return namespace(table).asarray(table.reshape(-1).take(flat))


def _product(weight: Expr, term: Expr) -> tuple[Expr]:
    return (scaled(weight, term),)
