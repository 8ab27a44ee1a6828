"""Loop fission: a scan keeps only its recurrence, and the rest runs over all turns at once.

What depends on the slices alone runs before the loop. What the carry does not depend on, such as a
log density or a running total, runs after it. So does most of a scan's derivative.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from probops.formula.rewrite import reads_position
from probops.graph import operations as op
from probops.graph.control import repeat
from probops.graph.nodes import Graph, Key, Node, Traced, Type, again, record

# In elements. A larger turn fills vectors by itself, and a larger stack of turns is not stored.
_LARGEST_TURN, _LARGEST_STACK = 64, 2**24
_DEAR = "exp", "expm1", "log", "log1p", "pow", "call", "cond", "loop"


def distributed(graph: Graph) -> Graph:
    """Also without the outputs of scans that nothing reads, and without `custom` nodes."""
    live = _live(graph, graph.results)

    def step(node: Node, inputs: list[Traced]) -> Sequence[Traced]:
        if node.kind == "custom":
            return inputs[: len(node.types)]
        if node.kind != "scan":
            return again(node, inputs)
        wanted, _ = _needs(node, live)
        found = _Fission(node, inputs, wanted).outputs() if wanted else {}
        return [found[i] if i in found else _void(own) for i, own in enumerate(node.types)]

    return graph.rewritten(step)


def _void(like: Type) -> Traced:
    return op.filled(like.shape, 0, like.dtype)


def _live(graph: Graph, roots: Sequence[Traced]) -> set[Key]:
    live = {value.key for value in roots}
    for node in reversed(graph.nodes):
        if node.kind == "scan":
            live |= {node.inputs[i].key for i in _needs(node, live)[1]}
        elif node.kind == "custom":
            live |= {node.inputs[i].key for i in range(len(node.types)) if (node, i) in live}
        elif any((node, i) in live for i in range(len(node.types))):
            live |= {value.key for value in node.inputs}
    return live


def _needs(scan: Node, live: set[Key]) -> tuple[list[int], list[int]]:
    """The positions of the outputs that must be computed, and of the inputs that they read."""
    body, carries = scan.data.body, scan.data.carries
    wanted = {i for i in range(len(scan.types)) if (scan, i) in live}
    wanted |= {0} if wanted and scan.data.is_while else set()
    while True:
        inner = _live(body, [body.results[i] for i in wanted])
        reads = {i for i, param in enumerate(body.params) if param.key in inner}
        if (state := {i for i in reads | wanted if i < carries}) <= wanted:
            return sorted(wanted), sorted(reads | state)
        wanted |= state


def _is_better_whole(body: Graph, carries: int) -> bool:
    """Plain arithmetic on small matrices hides behind their recurrence, and is slower to store."""
    formulas = (node.data.formula for node in body.nodes if node.kind == "map")
    return (
        any(param.ndim > 1 for param in body.params[:carries])
        and all(y.size <= _LARGEST_TURN for node in body.nodes for y in node.outputs())
        and not any(step.op in _DEAR for formula in formulas for step in formula.steps)
    )


class _Fission:
    """Values of the body are found by key: in `fixed` if no turn changes them, else in `stacks`."""

    def __init__(self, scan: Node, inputs: list[Traced], wanted: list[int]) -> None:
        old, carries, slices, self.length, self.is_reversed, self.is_while = scan.data
        body = distributed(Graph(old.params, [old.results[i] for i in wanted]))
        self.nodes, self.params, self.inputs = body.nodes, body.params, inputs
        self.results = dict(zip(wanted, body.results, strict=True))
        self.largest = 0 if _is_better_whole(body, carries) else _LARGEST_TURN
        self.carries, self.types = carries, scan.types
        given = [(param.key, value) for param, value in zip(body.params, inputs, strict=True)]
        self.stacks = dict(given[carries : carries + slices])
        self.fixed = dict(given[carries + slices :])
        self.readers: dict[Key, list[Node | None]] = defaultdict(list)
        """With ``None`` for each use as a result."""
        for node in (*body.nodes, None):
            for value in node.inputs if node else body.results:
                self.readers[value.key].append(node)

    def outputs(self) -> dict[int, Traced]:
        state, totals = [], dict[int, Any]()
        for i in (i for i in self.results if i < self.carries):
            if self.is_while:
                state.append(i)
            elif self.results[i].key == self.params[i].key:
                self.fixed[self.params[i].key], totals[i] = self.inputs[i], []
            elif self._fits(self.params[i].size) and (terms := self._terms(i)):
                totals[i] = terms
            else:
                state.append(i)
        ys = {i: value for i, value in self.results.items() if i >= self.carries}
        later = [*ys.values(), *(term for terms in totals.values() for _, term in terms)]
        nodes = Graph(self.params, [*later, *(self.results[i] for i in state)]).nodes

        nodes = [node for node in nodes if not self._move_out(node)]
        stay = [y for node in nodes if not self._can_stack(node) for y in node.outputs()]
        core = set(Graph(self.params, [*stay, *(self.results[i] for i in state)]).nodes)
        late = dict.fromkeys(node for node in nodes if node not in core)
        reads = [*later, *(value for node in late for value in node.inputs)]
        found = self._loop(state, [v for v in reads if v.node not in late and not self._has(v)])
        for node in late:
            self._move_out(node)

        for i, terms in totals.items():
            found[i] = self.inputs[i]
            for sign, term in terms:
                total = self._stack(term).sum(
                    axis=0, dtype=term.dtype if term.dtype != bool else int
                )
                found[i] = found[i] + total if sign > 0 else found[i] - total
        found |= {i: self._stack(value) for i, value in ys.items()}
        return {i: op.sum_to(y, y.shape, self.types[i].dtype) for i, y in found.items()}

    def _terms(self, position: int) -> list[tuple[int, Traced]]:
        """The signed terms that a turn adds to that carry, if nothing else reads it."""
        value, terms = self.params[position], []
        while len(self.readers[value.key]) == 1 and (node := self.readers[value.key][0]):
            if node.kind != "map" or len(node.data.formula.steps) != 1 or len(node.types) != 1:
                break
            (formula, shape), (total,) = node.data, node.outputs()
            (step,), operands = formula.steps, dict(zip(formula.params, node.inputs, strict=True))
            if step.op not in ("add", "sub") or not shape == total.shape == value.shape:
                break
            a, b = (operands[x] if x in operands else op.lift(float(x.data)) for x in step.args)
            if a.key == b.key or value.key not in (a.key, b.key if step.op == "add" else None):
                break
            terms.append((1 if step.op == "add" else -1, b if a.key == value.key else a))
            value = total
        is_total = value.key == self.results[position].key and len(self.readers[value.key]) == 1
        return terms if is_total else []

    def _has(self, value: Traced) -> bool:
        return value.key in self.stacks or value.key in self.fixed or value.node.kind == "constant"

    def _stack(self, value: Traced) -> Traced:
        if value.key in self.stacks:
            return self.stacks[value.key]
        return op.sum_to(self.fixed.get(value.key, value), (self.length, *value.shape))

    def _fits(self, size: int) -> bool:
        return size <= self.largest and 0 < size * self.length <= _LARGEST_STACK

    def _can_stack(self, node: Node) -> bool:
        if self.is_while or node.kind not in _STACKABLE:
            return False
        if node.kind == "map":
            return self._fits(math.prod(node.data.shape)) and not reads_position(node.data.formula)
        if node.kind == "take" and not (
            self._has(x := node.inputs[0]) and x.key not in self.stacks
        ):
            return False
        return all(
            self._fits(v.size) for v in (*node.inputs[node.kind == "take" :], *node.outputs())
        )

    def _move_out(self, node: Node) -> bool:
        """Compute it outside the loop, if all that it reads is there."""
        if not all(map(self._has, node.inputs)):
            return False
        keys = [y.key for y in node.outputs()]
        if not any(value.key in self.stacks for value in node.inputs):
            if node.kind == "opaque" and (self.is_while or not self.length):
                return False  # It may raise, and the loop may never reach it.
            outputs = again(node, [self.fixed.get(value.key, value) for value in node.inputs])
            self.fixed.update(zip(keys, outputs, strict=True))
        elif self._can_stack(node):
            self.stacks.update(zip(keys, self._stacked(node), strict=True))
        return all(map(self._has, node.outputs()))

    def _stacked(self, node: Node) -> list[Traced]:
        """The node's outputs at every turn."""
        length, first = self.length, node.inputs[0]
        types = [Type((length, *own.shape), own.dtype) for own in node.types]
        if node.kind == "map":
            formula, shape = node.data

            def padded(own: Traced | Type) -> tuple[int, ...]:
                return (length, *(1,) * (len(shape) - len(own.shape)), *own.shape)

            operands = [
                op.reshaped(self.stacks[v.key], padded(v))
                if v.key in self.stacks
                else self.fixed.get(v.key, v)
                for v in node.inputs
            ]
            sums = [Type(padded(own), own.dtype) for own in node.types]
            outputs = op.map_node(formula, operands, (length, *shape), sums)
            return [op.reshaped(y, own.shape) for y, own in zip(outputs, types, strict=True)]
        if node.kind == "take":
            indices = list(map(self._stack, node.inputs[1:]))
            return [op.take(self.fixed.get(first.key, first), indices)]
        data = _STACKABLE[node.kind](node.data, range(length))
        return record(node.kind, map(self._stack, node.inputs), data, *types)

    def _loop(self, state: list[int], kept: list[Traced]) -> dict[int, Traced]:
        """The last values of these carries. The values that are `kept` join the stacks."""
        kept = list({value.key: value for value in kept}.values())
        if not state and not kept:
            return {}
        results = [*(self.results[i] for i in state), *kept]
        known = [v for node in self.nodes for v in node.outputs() if node.kind != "constant"]
        outer = [value for value in (*self.params, *known) if self._has(value)]
        body = Graph([*(self.params[i] for i in state), *outer], results)
        reads = {value.key for value in (*results, *(v for n in body.nodes for v in n.inputs))}
        along = [value.key for value in outer if value.key in self.stacks and value.key in reads]

        def turn(carry: list[Traced], x: list[Traced]) -> tuple[list[Traced], list[Traced]]:
            given = self.fixed | dict(zip(along, x, strict=True))
            found = body.replay([*carry, *(given.get(value.key, value) for value in outer)], again)
            return found[: len(state)], found[len(state) :]

        start, xs = [self.inputs[i] for i in state], [self.stacks[key] for key in along]
        last, ys = repeat(turn, start, xs, self.length, self.is_reversed, self.is_while)
        self.stacks.update({value.key: y for value, y in zip(kept, ys, strict=True)})
        return dict(zip(state, last, strict=True))


# The data of each kind of node once its arrays have a new first axis, over those turns.
_STACKABLE: dict[str, Any] = {
    "map": None,
    "take": None,
    "max": lambda _, turns: None,
    "reshape": lambda _, turns: None,
    "slice": lambda ranges, turns: (turns, *ranges),
    "transpose": lambda axes, turns: (0, *(axis + 1 for axis in axes)),
    "assemble": lambda places, turns: tuple((turns, *own) for own in places),
}
