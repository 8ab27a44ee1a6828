"""Sorting, searching and interpolation on traced arrays. Gradients pass through the `take`s."""

from __future__ import annotations

from typing import Any

import numpy as np

from probops.arrays.devices import Array, namespace, on_gpu
from probops.formula.graph import Expr
from probops.formula.operations import isnan, where
from probops.graph import operations as op
from probops.graph.functions import implements, select
from probops.graph.indexing import take_along_axis
from probops.graph.nodes import Traced, Type
from probops.graph.operations import lift
from probops.graph.shapes import moveaxis

_INDEX = np.dtype(np.intp)


@implements(np.argsort)
def _argsort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    """Always stable. It is the one function of NumPy's for which a program returns to Python."""
    if axis is None:
        return _argsort(a.reshape(-1))
    x = moveaxis(a, axis, -1)
    return moveaxis(op.opaque(_order, [x], [Type(x.shape, _INDEX)])[0], -1, axis)


def _order(x: Array) -> list[Array]:
    return [namespace(x).argsort(x, axis=-1) if on_gpu(x) else np.argsort(x, kind="stable")]


@implements(np.sort)
def _sort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return take_along_axis(a, _argsort(a, axis), axis)


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Traced:
    """By bisection, of which every step is recorded."""
    table, x = lift(a), lift(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError(
            "searchsorted: the array must have one axis, and side be 'left' or 'right'"
        )
    found, size = op.filled(x.shape, 0, _INDEX), len(table)
    while size:
        step = max(size // 2, 1)
        entry = op.take(table, [found + (step - 1)])
        is_past = op.each(_before if side == "left" else _not_after, entry, x, dtype=_INDEX)
        found, size = found + step * is_past, size - step
    return found


def _before(entry: Expr, x: Expr) -> Expr:
    return where((entry < x) | (isnan(x) & ~isnan(entry)), 1, 0)


def _not_after(entry: Expr, x: Expr) -> Expr:
    return where((entry <= x) | isnan(x), 1, 0)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Traced:
    x, knots, values = (lift(own).astype(float) for own in (x, xp, fp))
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError("interp: xp and fp must have one axis, of the same size above 0")
    inside = values[-1]
    if len(knots) > 1:
        place = [_searchsorted(knots[1:-1], x, "right")]
        x0, x1, y0, y1 = (op.take(own[i:], place) for own in (knots, values) for i in (0, 1))
        inside = select(x == knots[-1], inside, y0 + (y1 - y0) / (x1 - x0) * (x - x0))
    inside = select(x < knots[0], values[0] if left is None else left, inside)
    return select(x > knots[-1], values[-1] if right is None else right, inside)
