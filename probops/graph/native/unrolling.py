"""A graph of a few small arrays as one formula of their entries, which then stay in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from probops.formula.graph import Block, Expr, as_expr
from probops.formula.operations import isnan, where
from probops.formula.rewrite import compile_ready, inlined, length_of
from probops.graph.folding import reads_position
from probops.graph.nodes import Graph, Node, Sizes, constant_of
from probops.graph.operations import as_slices

# Longer than this, loops over vectors are as fast, and far quicker to compile.
_MOST_STEPS, _MOST_ENTRIES = 1200, 64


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


def _length(node: Node) -> float:
    if node.kind == "map" and not reads_position(node.data.formula):
        size = math.prod(node.data.shape)
        return size * (1 + length_of(node.data.formula)) if size > 1 else 0
    if node.kind in ("take", "scatter_add"):
        return 0 if all(constant_of(index) is not None for index in node.inputs[1:]) else math.inf
    return 0 if node.kind in _KINDS else math.inf


_KINDS = "constant", "reduce", "slice", "transpose", "reshape", "assemble"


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
                _combined(x, own.shape, add) for x, own in zip(columns, node.types, strict=True)
            ]
        case "reduce":
            return [_combined(inputs[0], shape, mul if node.data == "prod" else _larger)]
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


def _larger(a: Expr, b: Expr) -> Expr:
    return where((a < b) | isnan(b), b, a)


def _combined(terms: Any, shape: Sizes, combine: Callable[[Expr, Expr], Expr]) -> Any:
    places = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), terms.shape)
    return _gathered([places], [terms], shape, combine)


def _gathered(
    places: Sequence[Any], terms: Sequence[Any], shape: Sizes, combine: Callable[..., Expr] = add
) -> Any:
    """Each entry combines the terms that name its flat position. Without any it is 0."""
    groups: list[list[Expr]] = [[] for _ in range(math.prod(shape))]
    for own, values in zip(places, terms, strict=False):
        for place, term in zip(own.flat, np.broadcast_to(values, own.shape).flat, strict=True):
            groups[place].append(term)
    return _array([reduce(combine, own) if own else as_expr(0.0) for own in groups], shape)
