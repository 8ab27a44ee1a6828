"""Short axes written out entry by entry, so that their values stay in registers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import Any

import numpy as np

from probops.formula.graph import Block, Expr, as_expr
from probops.formula.operations import isnan, maximum, where
from probops.formula.rewrite import compile_ready, inlined, length_of, reads_position
from probops.graph.native.steps import Indexed, Loop
from probops.graph.nodes import Graph, Node, Sizes, constant_of
from probops.graph.operations import as_slices

# Longer than this, loops over vectors are as fast, and far quicker to compile.
_MOST_STEPS, _MOST_ENTRIES = 1200, 64
# Beside an axis of this length, short ones are unrolled if the formula then has so few steps.
_LONG_AXIS, _MOST_ROW_STEPS = 256, 256


def unrolled(graph: Graph) -> Block | None:
    """From all entries of the parameters to all those of the results, if that is short."""
    arrays = [*graph.params, *(y for node in graph.nodes for y in node.outputs())]
    if any(array.size > _MOST_ENTRIES for array in arrays):
        return None
    if (
        sum(map(_length, graph.nodes)) > _MOST_STEPS
        or sum(x.size for x in graph.params) > _MOST_STEPS
    ):
        return None

    def run(*entries: Expr) -> list[Expr]:
        rest = iter(entries)
        arguments = [_array([next(rest) for _ in range(x.size)], x.shape) for x in graph.params]
        return [entry for y in graph.replay(arguments, _step) for entry in y.flat]

    return compile_ready(run, sum(x.size for x in graph.params))


def in_one_pass(loop: Loop) -> Loop:
    """A light loop over a long axis and short ones, as one over the long axis alone."""
    if loop.axis is None or loop.shape[loop.axis] < _LONG_AXIS or reads_position(loop.formula):
        return loop
    length, entries = loop.shape[loop.axis], math.prod(loop.shape) // loop.shape[loop.axis]
    if not 1 < entries <= _MOST_ENTRIES or entries * length_of(loop.formula) > _MOST_ROW_STEPS:
        return loop
    choices = [[range(i, i + 1) for i in range(n)] for n in loop.shape]
    choices[loop.axis] = [range(length)]
    rows = list(product(*choices))
    inputs = list(dict.fromkeys(x.sliced(row) for row in rows for x in loop.inputs))
    terms: dict[tuple[Indexed, bool], list[Expr]] = defaultdict(list)

    def run(*operands: Expr) -> list[Expr]:
        given = dict(zip(inputs, operands, strict=True))
        for row in rows:
            results = inlined(loop.formula, [given[x.sliced(row)] for x in loop.inputs])
            for (target, adds), result in zip(loop.outputs, results, strict=True):
                terms[target.sliced(row), adds].append(result)
        return list(map(_COMBINE[loop.combine], terms.values()))

    formula, shape = compile_ready(run, len(inputs)), tuple(map(len, rows[0]))
    return loop._replace(formula=formula, shape=shape, inputs=inputs, outputs=list(terms))


def _length(node: Node) -> float:
    if node.kind == "map" and not reads_position(node.data.formula):
        size = math.prod(node.data.shape)
        return size * (1 + length_of(node.data.formula)) if size > 1 else 0
    if node.kind in ("take", "scatter_add"):
        return 0 if all(constant_of(index) is not None for index in node.inputs[1:]) else math.inf
    return 0 if node.kind in _KINDS else math.inf


_KINDS = "constant", "max", "slice", "transpose", "reshape", "assemble"


def _array(entries: Sequence[Any], shape: Sizes) -> Any:
    return np.fromiter(entries, object, len(entries)).reshape(shape)


def _step(node: Node, inputs: list[Any]) -> list[Any]:
    shape = node.types[0].shape
    match node.kind:
        case "constant":
            return [_array(list(map(as_expr, node.data.flat)), shape)]
        case "map":
            formula, whole = node.data
            operands: list[Any] = [np.broadcast_to(x, whole) for x in inputs]
            rows = [inlined(formula, [x[at] for x in operands]) for at in np.ndindex(whole)]
            columns = (_array([row[i] for row in rows], whole) for i in range(len(node.types)))
            return [
                _combined(x, own.shape, _sum) for x, own in zip(columns, node.types, strict=True)
            ]
        case "max":
            return [_combined(inputs[0], shape, _largest)]
        case "slice":
            return [inputs[0][as_slices(node.data)]]
        case "transpose":
            return [inputs[0].transpose(node.data)]
        case "reshape":
            return [inputs[0].reshape(shape)]
    places = np.arange(math.prod(shape)).reshape(shape)
    if node.kind == "assemble":
        return [_gathered([places[as_slices(own)] for own in node.data], inputs, shape)]
    index = (*(value.node.data.astype(np.intp) for value in node.inputs[1:]), ...)
    return [inputs[0][index] if node.kind == "take" else _gathered([places[index]], inputs, shape)]


def _sum(terms: Sequence[Expr]) -> Expr:
    """By halves, so that few additions wait for each other."""
    half = len(terms) // 2
    return _sum(terms[:half]) + _sum(terms[half:]) if half else terms[0]


def _largest(terms: Sequence[Expr]) -> Expr:
    return (
        terms[0]
        if len(terms) == 1
        else where(reduce(or_, map(isnan, terms)), math.nan, reduce(maximum, terms))
    )


_COMBINE: dict[str, Callable[..., Any]] = {"sum": _sum, "max": _largest}


def _combined(terms: Any, shape: Sizes, combine: Callable[..., Any]) -> Any:
    places = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), terms.shape)
    return _gathered([places], [terms], shape, combine)


def _gathered(
    places: Sequence[Any], terms: Sequence[Any], shape: Sizes, combine: Callable[..., Any] = _sum
) -> Any:
    """Each entry combines the terms that name its flat position. Without any it is 0."""
    groups: list[list[Expr]] = [[] for _ in range(math.prod(shape))]
    for own, values in zip(places, terms, strict=False):
        for place, term in zip(own.flat, np.broadcast_to(values, own.shape).flat, strict=True):
            groups[place].append(term)
    return _array([combine(own) if own else as_expr(0.0) for own in groups], shape)
