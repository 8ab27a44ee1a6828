"""A recursion along the first axis, on arrays or traced arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from probops.arrays.devices import Array, namespace, quiet
from probops.arrays.inputs import as_operand, as_written
from probops.graph import operations as op
from probops.graph.loops import settled
from probops.graph.nodes import active_trace
from probops.shapes import Axis, ShapeError, same_size


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """Run ``carry, y = step(carry, x)`` for each `x` along the first axis of `xs`.

    In a compiled function the step is traced once, whatever the length.

    Parameters
    ----------
    step
        Returns the next carry, with the shapes of the first, and an output, which may be ``None``.
    carry, xs
        Each is an array, a number or a list that makes an array; or a tuple or dict of them.

    Returns
    -------
    The last carry, and the outputs stacked on a new first axis.

    Examples
    --------
    >>> po.scan(lambda level, x: (level / 2 + x, level), 0.0, [4, 2, 1])
    (np.float64(3.0), array([0., 4., 4.]))
    """
    start, series = _leaves(carry, "carry"), _leaves(xs, "xs")
    if not series or not all(np.ndim(x) for x in series):
        raise ShapeError("scan: xs must be arrays with a first axis; to count turns, pass range(n)")
    axes = (Axis(f"xs[{i}]", x.shape, -x.ndim) for i, x in enumerate(series))
    length = same_size("scan", *axes, rule="must be of one length")
    old, outputs = _form(carry, start), dict[str, Any]()

    def turn(state: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        pair = step(_filled(carry, iter(state)), _filled(xs, iter(slices)))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("scan: step must return a pair (carry, y), where y may be None")
        following = _ordered(pair[0], carry)
        after, ys = _leaves(following, "the carry"), _leaves(pair[1], "y")
        if (new := _form(following, after)) != old:
            raise ShapeError(f"scan: the carry starts with shapes {old}, but step returns {new}")
        if (new := _form(pair[1], ys)) != (first := outputs.setdefault("form", new)):
            raise ShapeError(f"scan: y has shapes {first} at first, but then {new}")
        return after, ys

    if active_trace() is None:
        last, stacked = _run(turn, start, series, length)
    else:
        last, stacked = settled(
            lambda state, slices: tuple(list(map(op.lift, own)) for own in turn(state, slices)),
            list(map(op.lift, start)),
            list(map(op.lift, series)),
            length,
        )
    return _filled(carry, iter(last)), _filled(outputs["form"], iter(stacked))


@quiet
def _run(
    turn: Callable[..., Any], state: list[Any], series: list[Array], length: Any
) -> tuple[list[Any], list[Array]]:
    xp, rows = namespace(series[0]), []
    state = list(map(_copy, state))
    for i in range(length):
        state, ys = turn(state, [_copy(x[i]) for x in series])
        rows.append([xp.asarray(y).copy() for y in ys])
    if rows:
        return state, [xp.stack(column) for column in zip(*rows, strict=True)]
    # Only the step knows the shapes of its outputs.
    _, ys = turn(list(map(_copy, state)), [xp.ones(x.shape[1:], x.dtype)[()] for x in series])
    return state, [xp.empty((0, *y.shape), y.dtype) for y in map(xp.asarray, ys)]


def _copy(value: Any) -> Any:
    """A step may write to what it is given."""
    return value.copy() if np.ndim(value) else value


def _leaves(tree: Any, name: str) -> list[Any]:
    if tree is None or isinstance(tree, tuple | dict):
        members = tree.values() if isinstance(tree, dict) else tree or ()
        return [leaf for member in members for leaf in _leaves(member, name)]
    if isinstance(tree, int | float | np.number | np.bool_):
        return [tree]
    return [as_written(tree, as_operand(tree, f"scan: {name}").array)]


def _filled(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _filled(own, leaves) for key, own in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([_filled(own, leaves) for own in tree])
    return None if tree is None else next(leaves)


def _ordered(tree: Any, like: Any) -> Any:
    """With the keys of each dict in the order that they have in `like`."""
    if isinstance(tree, dict) and isinstance(like, dict) and tree.keys() == like.keys():
        return {key: _ordered(tree[key], like[key]) for key in like}
    if isinstance(tree, tuple) and isinstance(like, tuple) and len(tree) == len(like):
        return tuple(map(_ordered, tree, like))
    return tree


def _form(tree: Any, leaves: list[Any]) -> Any:
    """The tree with a list of sizes for each array."""
    return _filled(tree, (list(np.shape(leaf)) for leaf in leaves))
