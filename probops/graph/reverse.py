"""Reverse mode: one rule for each kind of node, and one walk backwards.

A rule records its node again, and returns the outputs with a function from their cotangents to
those of the inputs. Inside a map, derivatives are the formula's own, in forward mode. A cotangent
of 0 cancels NaN and infinities, so a branch of ``where`` that is not taken leaves no trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import add
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from probops.formula.derivatives import gradient, has_frozen_slope
from probops.formula.graph import Block, Expr
from probops.formula.operations import scaled, where
from probops.formula.rewrite import compile_ready, with_results
from probops.graph import operations as op
from probops.graph.control import repeat
from probops.graph.nodes import Graph, Key, Node, Sizes, Traced, Type, again, parameter


class Sliced(NamedTuple):
    """A cotangent that is 0 outside a slice. Many of them fill one array of zeros."""

    ranges: op.Ranges
    values: Traced


class Scattered(NamedTuple):
    """A cotangent that is 0 but at some indices."""

    indices: Sequence[Traced]
    values: Traced


Cotangent: TypeAlias = Traced | Sliced | Scattered | None
Backward: TypeAlias = Callable[[list[Any]], Sequence[Cotangent]]
Rule: TypeAlias = Callable[[Node, list[Traced], list[bool]], tuple[Sequence[Traced], Backward]]


def pullback(
    graph: Graph, arguments: Sequence[Traced], wanted: Sequence[bool]
) -> tuple[list[Traced], Callable[[Sequence[Traced | None]], list[list[Any]]]]:
    """The results, and a function from their cotangents to the terms of each argument's."""
    active, steep, tape = _active(graph, wanted), _before_roots(graph), []

    def forward(node: Node, inputs: list[Traced]) -> Sequence[Traced]:
        if not any((node, index) in active for index in range(len(node.types))):
            return again(node, inputs)
        rule = partial(_map, is_steep=True) if node in steep else _RULES[node.kind]
        outputs, backward = rule(node, inputs, [v.key in active for v in node.inputs])
        tape.append((node, backward))
        return outputs

    results = graph.replay(arguments, forward)

    def walk(cotangents: Sequence[Traced | None]) -> list[list[Any]]:
        terms: dict[Key, list[Any]] = {}

        def give(values: Sequence[Traced], found: Sequence[Cotangent]) -> None:
            for value, term in zip(values, found, strict=False):
                if term is not None and value.key in active:
                    terms.setdefault(value.key, []).append(term)

        give(graph.results, cotangents)
        for node, backward in reversed(tape):
            own = [terms.pop((node, index), None) for index in range(len(node.types))]
            if any(own):
                pairs = zip(own, node.types, strict=True)
                give(node.inputs, backward([own and total(own, t.shape) for own, t in pairs]))
        return [terms.get(param.key, []) for param in graph.params]

    return results, walk


def total(terms: Sequence[Any], shape: Sizes) -> Traced:
    """The cotangent that these terms add up to."""
    arrays = [term for term in terms if isinstance(term, Traced)]
    if slices := [term for term in terms if isinstance(term, Sliced)]:
        arrays.append(op.assemble(slices, Type(shape)))
    arrays += [op.scatter_add(t.values, t.indices, shape) for t in terms if type(t) is Scattered]
    return reduce(add, arrays) if arrays else op.filled(shape, 0)


def _active(graph: Graph, wanted: Sequence[bool]) -> set[Key]:
    """The real values that depend on a wanted parameter."""
    active = {param.key for param, own in zip(graph.params, wanted, strict=True) if own}
    for node in graph.nodes:
        inputs = node.inputs[len(node.types) :] if node.kind == "custom" else node.inputs
        if any(value.key in active for value in inputs):
            active |= {(node, i) for i, own in enumerate(node.types) if own.dtype.kind == "f"}
    return active


def _before_roots(graph: Graph) -> set[Node]:
    """The maps that lead to a root or a power, whose slope can be infinite at a finite value."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        steps = node.data.formula.steps if node.kind == "map" else ()
        if node in found or any(step.op in ("sqrt", "pow") for step in steps):
            found |= {value.node for value in node.inputs}
    return {node for node in found if node.kind == "map"}


def _plain(backward: Callable[..., Sequence[Cotangent]]) -> Rule:
    """For a node of one output. `backward` takes its data, the cotangent, the output and inputs."""

    def rule(node: Node, inputs: list[Traced], wanted: list[bool]) -> Any:
        outputs = again(node, inputs)
        return outputs, lambda cotangents: backward(node.data, *cotangents, *outputs, *inputs)

    return rule


def _map(node: Node, inputs: list[Traced], wanted: list[bool], is_steep: bool = False) -> Any:
    """The partials come from the same pass as the values."""
    formula, shape = node.data
    positions = tuple(np.flatnonzero(wanted).tolist())
    joint, places = _with_partials(formula, positions)
    extra = [Type(shape)] * (len(joint.results) - len(node.types))
    outputs = op.map_node(joint, inputs, shape, [*node.types, *extra])
    partials = outputs[len(node.types) :]
    if partials and has_frozen_slope(joint):
        partials = op.with_vjp(partials, inputs, _no_second_derivative)
    known = [*inputs, *partials]

    def backward(cotangents: list[Any]) -> list[Cotangent]:
        found: list[Cotangent] = [None] * len(inputs)
        for column, position in enumerate(positions):
            pairs = [(g, row[column]) for g, row in zip(cotangents, places, strict=True)]
            pairs = [(g, place) for g, place in pairs if g is not None and place != ("is", 0)]
            own = inputs[position].shape
            if len(pairs) == 1 and pairs[0][1] == ("is", 1) and pairs[0][0].shape == own == shape:
                found[position] = pairs[0][0]
            elif pairs:
                factors = [v for g, (how, p) in pairs for v in (g, p if how == "is" else known[p])]
                (found[position],) = op.map_node(
                    _chain(len(pairs), is_steep), factors, shape, [Type(own)]
                )
        return found

    return outputs[: len(node.types)], backward


def _no_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("an implicit draw or quantile has a first derivative, but no second")


@lru_cache(maxsize=512)
def _with_partials(formula: Block, positions: tuple[int, ...]) -> tuple[Block, list[list[Any]]]:
    """The formula with its partials as further results, and where to find each result's.

    A partial ``("is", number)``, or is ``("at", place)`` among the operands and those results.
    """
    arity, count = len(formula.params), len(formula.results)
    joint = compile_ready(lambda *operands: gradient(formula, operands, positions), arity)
    found, stored = {param: place for place, param in enumerate(joint.params)}, list[int]()
    places: list[Any] = []
    for slot, slope in enumerate(joint.results[count:], count):
        if slope.op != "const" and slope not in found:
            found[slope] = arity + len(stored)
            stored.append(slot)
        places.append(("is", float(slope.data)) if slope.op == "const" else ("at", found[slope]))
    width = len(positions)
    rows = [places[start : start + width] for start in range(0, len(places), width)]
    return with_results(joint, (*range(count), *stored)), rows


@lru_cache(maxsize=16)
def _chain(terms: int, is_steep: bool) -> Block:
    """If the cotangents may be infinite, a partial of 0 cancels that, as in forward mode."""

    def product(g: Expr, slope: Expr) -> Expr:
        return scaled(where((slope == 0) & (abs(g) == math.inf), 0, g) if is_steep else g, slope)

    return compile_ready(lambda *f: [reduce(add, map(product, f[::2], f[1::2]))], 2 * terms)


def _max(_: None, g: Traced, y: Traced, x: Traced) -> list[Cotangent]:
    ties = op.each(_is_tied, x, y, to=y.shape)
    return [op.each(_share_of_maximum, g, x, y, ties)]


def _is_tied(x: Expr, top: Expr) -> Expr:
    return where(x == top, 1, 0)


def _share_of_maximum(g: Expr, x: Expr, top: Expr, ties: Expr) -> Expr:
    return where(x == top, g / ties, 0)


def _cumsum(_: None, g: Traced, y: Traced, x: Traced) -> list[Cotangent]:
    return [op.cumsum(g[::-1])[::-1]]


def _finite(x: Expr) -> Expr:
    return where(abs(x) < math.inf, x, 0)


def _matmul(_: None, g: Traced, y: Traced, a: Traced, b: Traced) -> list[Cotangent]:
    """An entry that is not finite has spoilt every product that it is in, used or not."""
    left, right = (op.transposed(op.each(_finite, factor)) for factor in (a, b))
    return [op.sum_to(op.matmul(g, right), a.shape), op.sum_to(op.matmul(left, g), b.shape)]


def _unless_idle(cotangent: Traced, g: Traced) -> Traced:
    """0 in each member whose `g` is all 0, where a failed factorisation would leave NaN."""
    size = op.each(abs, g, to=(*g.shape[:-2], 1, 1))
    return op.each(_unless_zero, size, cotangent)


def _unless_zero(size: Expr, x: Expr) -> Expr:
    """What is finite is 0 there already, and has a derivative that a second pass needs."""
    return where(size == 0, _finite(x), x)


def _triangle(matrix: Traced, diagonal: float = 1, lower: bool = True) -> Traced:
    n = matrix.shape[-1]
    weights = np.tri(n, k=-1) + diagonal * np.eye(n)
    return op.each(scaled, weights if lower else weights.T, matrix)


def _cholesky(_: None, g: Traced, lower: Traced, a: Traced) -> list[Cotangent]:
    """By Murray (2016). Each entry below the diagonal stands for its mirror image too."""
    upper = op.transposed(lower)
    inner = _triangle(op.matmul(upper, _triangle(g)), 0.5)
    half = op.solve_triangular(upper, inner, lower=False)
    both = op.solve_triangular(upper, op.transposed(half), lower=False)
    return [_unless_idle(_triangle(both + op.transposed(both), 0.5), g)]


def _cholesky_inverse(_: None, g: Traced, inverse: Traced, lower: Traced) -> list[Cotangent]:
    by_square = op.matmul(op.matmul(inverse, g + op.transposed(g)), inverse)
    return [_unless_idle(_triangle(-op.matmul(by_square, _triangle(lower))), g)]


def _solve_triangular(lower: bool, g: Traced, x: Traced, a: Traced, b: Traced) -> list[Cotangent]:
    by_b = _unless_idle(op.solve_triangular(op.transposed(a), g, not lower), g)
    by_a = _triangle(-op.matmul(by_b, op.transposed(op.each(_finite, x))), lower=lower)
    return [op.sum_to(by_a, a.shape), op.sum_to(by_b, b.shape)]


def _solve(node: Node, inputs: list[Traced], wanted: list[bool]) -> Any:
    (a, _), outputs = inputs, again(node, inputs)

    def backward(cotangents: list[Any]) -> list[Cotangent]:
        (g, _, by_logdet), terms, by_b = cotangents, [], None
        if g is not None:
            by_b = _unless_idle(op.solve(op.transposed(a), g)[0], g)
            terms.append(-op.matmul(by_b, op.transposed(op.each(_finite, outputs[0]))))
        if by_logdet is not None:
            units = op.constant(np.broadcast_to(np.eye(a.shape[-1]), a.shape))
            inverse = op.solve(op.transposed(a), units)[0]
            terms.append(op.each(scaled, by_logdet[..., None, None], inverse))
        return [total(terms, a.shape), by_b]

    return outputs, backward


def _custom(node: Node, inputs: list[Traced], wanted: list[bool]) -> Any:
    count, outputs = len(node.types), again(node, inputs)

    def backward(cotangents: list[Any]) -> list[Cotangent]:
        pairs = zip(cotangents, outputs, strict=True)
        dense = [op.filled(y.shape, 0) if g is None else g for g, y in pairs]
        found = node.data.vjp(inputs[count:], outputs, dense, wanted[count:])
        return [*[None] * count, *found]

    return outputs, backward


def _opaque(node: Node, inputs: list[Traced], wanted: list[bool]) -> Any:
    def backward(cotangents: list[Any]) -> list[Cotangent]:
        name = getattr(node.data.function, "__name__", "a step")
        raise NotImplementedError(f"there is no derivative of {name} inside a compiled function")

    return again(node, inputs), backward


def _scan(node: Node, inputs: list[Traced], wanted: list[bool]) -> Any:
    """Forwards it keeps each turn's carry. Backwards it runs the body again, and its derivative."""
    body, carries, slices, length, is_reversed, is_while = node.data
    ends = carries + slices
    wanted = _carried(body, carries, wanted)

    def keeping(carry: list[Traced], x: list[Traced]) -> tuple[list[Traced], list[Traced]]:
        results = body.replay([*carry[:carries], *x, *inputs[ends:]], again)
        turns = [turn + 1 for turn in carry[carries:]]
        return [*results[:carries], *turns], [*results[carries:], *carry[:carries]]

    start = [*inputs[:carries], *[op.filled((), 0)] * is_while]
    last, stacked = repeat(keeping, start, inputs[carries:ends], length, is_reversed, is_while)
    ys, history = stacked[: len(stacked) - carries], stacked[len(stacked) - carries :]

    def backward(cotangents: list[Any]) -> list[Cotangent]:
        state = [i for i in range(carries) if wanted[i]]
        shared = [i for i in range(ends, len(inputs)) if wanted[i]]
        along = [i for i in range(carries, ends) if wanted[i]]
        seeded = [i for i in range(carries, len(cotangents)) if cotangents[i] is not None]
        scattered: list[tuple[int, int]] = []

        def turn(carry: list[Traced], x: list[Traced]) -> tuple[list[Traced], list[Traced]]:
            seeds = dict(zip(state + seeded, carry[: len(state)] + x[ends:], strict=True))
            _, walk = pullback(body, [*x[:ends], *inputs[ends:]], wanted)
            terms = walk([seeds.get(i) for i in range(len(body.results))])
            outputs = [total(terms[i], x[i].shape) for i in along]
            sums = []
            for i, so_far in zip(shared, carry[len(state) :], strict=True):
                # A few entries of a large array are scattered once, after the loop.
                for term in (t for t in terms[i] if type(t) is Scattered and not is_while):
                    scattered.append((i, len(term.indices)))
                    outputs += [term.values, *term.indices]
                rest = [t for t in terms[i] if type(t) is not Scattered or is_while]
                sums.append(total([so_far, *rest], so_far.shape))
            return [*(total(terms[i], x[i].shape) for i in state), *sums], outputs

        def turn_back(carry: list[Traced], _: list[Traced]) -> tuple[list[Traced], list[Traced]]:
            number = carry[1] - 1
            stacks = [*history, *(cotangents[i] for i in seeded)]
            rest, _ = turn(carry[2:], [op.take(values, [number]) for values in stacks])
            return [number > 0, number, *rest], []

        initial = [total([cotangents[i]], inputs[i].shape) for i in state]
        initial += [op.filled(inputs[i].shape, 0) for i in shared]
        if is_while:
            start = [last[-1] > 0, last[-1], *initial]
            (_, _, *final), outputs = repeat(turn_back, start, [], length, is_while=True)
        else:
            xs = [*history, *inputs[carries:ends], *(cotangents[i] for i in seeded)]
            final, outputs = repeat(turn, initial, xs, length, not is_reversed)
        found: dict[int, Any] = dict(zip(state + shared + along, final + outputs, strict=False))
        rest = iter(outputs[len(along) :])
        for i, count in scattered:
            values, *indices = (next(rest) for _ in range(1 + count))
            found[i] += op.scatter_add(values, indices, inputs[i].shape)
        return [found.get(i) for i in range(len(inputs))]

    return [*last[:carries], *ys], backward


def _carried(body: Graph, carries: int, wanted: list[bool]) -> list[bool]:
    """With each carry that a wanted input reaches, after however many turns."""
    while True:
        active = _active(body, wanted)
        reached = [
            own or y.key in active for own, y in zip(wanted[:carries], body.results, strict=False)
        ]
        if reached == wanted[:carries]:
            return wanted
        wanted = reached + wanted[carries:]


_RULES: dict[str, Rule] = {
    "map": _map,
    "max": _plain(_max),
    "cumsum": _plain(_cumsum),
    "slice": _plain(lambda ranges, g, y, x: [Sliced(ranges, g)]),
    "transpose": _plain(lambda axes, g, y, x: [op.transposed(g, np.argsort(axes).tolist())]),
    "reshape": _plain(lambda _, g, y, x: [op.reshaped(g, x.shape)]),
    "assemble": _plain(lambda places, g, y, *xs: [op.sliced(g, ranges) for ranges in places]),
    "take": _plain(lambda _, g, y, x, *indices: [Scattered(indices, g)]),
    "scatter_add": _plain(lambda _, g, y, x, *indices: [op.take(g, indices)]),
    "matmul": _plain(_matmul),
    "cholesky": _plain(_cholesky),
    "cholesky_inverse": _plain(_cholesky_inverse),
    "solve_triangular": _plain(_solve_triangular),
    "solve": _solve,
    "scan": _scan,
    "opaque": _opaque,
    "custom": _custom,
}


def gradients(
    function: Callable[..., Traced], arrays: Sequence[Traced], wanted: Sequence[bool]
) -> tuple[Traced, list[Traced]]:
    """The function's value, and the gradient of its sum by each array: 0 where none is wanted."""
    params = [parameter(x.type) for x in arrays]
    graph, captured = Graph.closed(params, [function(*params)])
    (value,), walk = pullback(graph, [*arrays, *captured], [*wanted, *[False] * len(captured)])
    terms = walk([op.filled(value.shape, 1)])
    sums = (total(own, x.shape) for own, x in zip(terms, arrays, strict=False))
    return value, [op.sum_to(g, x.shape, x.dtype) for g, x in zip(sums, arrays, strict=True)]
