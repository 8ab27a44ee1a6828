"""Fusion: maps of one shape become one formula, unless a sum or another node stands between."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from probops.formula.graph import Expr
from probops.formula.rewrite import compile_ready, inlined, interned, length_of, reads_position
from probops.graph import operations as op
from probops.graph.nodes import Graph, Key, Node, Traced, again, parameter, record

# LLVM's time grows faster than a function's length, and an old GPU takes few arguments.
_LONGEST, _MOST_ARRAYS = 4000, 64


def fused(graph: Graph) -> Graph:
    """Its loops' bodies too."""
    readers: dict[Key, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value.key].append(node)
    results = {value.key for value in graph.results}
    params = [parameter(param.type) for param in graph.params]
    values = {old.key: new for old, new in zip(graph.params, params, strict=True)}

    for group in _groups(graph, readers, results):
        first, members = group[0], set(group)
        outputs = [y for node in group for y in node.outputs()]
        inputs = [values[value.key] for value in first.inputs]
        if first.kind == "map":
            outputs = [y for y in outputs if y.key in results or set(readers[y.key]) - members]
            new = _one_map(group, outputs, values)
        elif first.kind == "scan":
            new = record(
                "scan", inputs, first.data._replace(body=fused(first.data.body)), *first.types
            )
        else:
            new = again(first, inputs)
        values.update({old.key: own for old, own in zip(outputs, new, strict=True)})
    return Graph(params, [values[value.key] for value in graph.results])


def _joins(value: Traced, reader: Node) -> bool:
    """Whether each element can go straight from the map that makes it to its reader."""
    return (
        _is_fusable(value.node)
        and _is_fusable(reader)
        and value.node.data.shape == reader.data.shape
        and value.size == math.prod(reader.data.shape)
    )


def _is_fusable(node: Node) -> bool:
    """A GPU's sums do not know an element's position, which a draw needs."""
    return node.kind == "map" and not reads_position(node.data.formula)


def _groups(
    graph: Graph, readers: dict[Key, list[Node]], results: set[Key]
) -> Iterator[list[Node]]:
    """In an order to run them in. Nodes of one stage depend on each other only by `_joins`."""
    stages: dict[Node, int] = {}
    for node in graph.nodes:
        earlier = (stages.get(v.node, 0) + (not _joins(v, node)) for v in node.inputs)
        stages[node] = max(earlier, default=0)
    # A map waits for its readers if it can then join them, so that its results are never stored.
    for node in reversed(graph.nodes):
        pairs = [(y, reader) for y in node.outputs() for reader in readers[y.key]]
        latest = min((stages[r] - (not _joins(y, r)) for y, r in pairs), default=stages[node])
        if any(_joins(y, reader) and stages[reader] == latest for y, reader in pairs):
            stages[node] = latest

    groups: dict[tuple[int, object], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        groups[stages[node], node.data.shape if _is_fusable(node) else node].append(node)
    for key in sorted(groups, key=lambda key: key[0]):
        yield from _runs(groups[key])


def _runs(group: list[Node]) -> Iterator[list[Node]]:
    run: list[Node] = []
    length, arrays = 0, set[Key]()
    for node in group:
        own = length_of(node.data.formula) if node.kind == "map" else 0
        if run and (length + own > _LONGEST or len(arrays) > _MOST_ARRAYS):
            yield run
            run, length, arrays = [], 0, set()
        run.append(node)
        length += own
        arrays |= {value.key for value in node.inputs if value.node not in run}
    yield run


def _one_map(
    group: Sequence[Node], outputs: Sequence[Traced], values: dict[Key, Traced]
) -> list[Traced]:
    members, shape = set(group), group[0].data.shape
    reads = list(dict.fromkeys(v.key for n in group for v in n.inputs if v.node not in members))

    def run(*operands: Expr) -> list[Expr]:
        scalars = dict(zip(reads, operands, strict=True))
        for node in group:
            own = inlined(node.data.formula, [scalars[value.key] for value in node.inputs])
            scalars.update({(node, index): result for index, result in enumerate(own)})
        return [scalars[y.key] for y in outputs]

    first, *others = group
    is_same = not others and len(reads) == len(first.inputs) and len(outputs) == len(first.types)
    formula = interned(first.data.formula if is_same else compile_ready(run, len(reads)))
    return op.map_node(formula, [values[key] for key in reads], shape, [y.type for y in outputs])
