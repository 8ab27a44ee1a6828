"""From a traced graph to a function of arrays: the passes, in their order, and a driver."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from probops.arrays.devices import FLOAT64, Array, Device, DType, as_result, cast, full, move
from probops.formula.rewrite import length_of
from probops.graph.fission import distributed
from probops.graph.folding import folded
from probops.graph.fusion import fused
from probops.graph.nodes import Graph, Trace, again, too_large
from probops.graph.plain import Plain
from probops.kernels.llvm.machine import is_enabled

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]
"""From the arrays of a graph's parameters to its results, as new arrays of their own dtypes."""

MAX_STEPS = 100_000
_FEW_NODES, _FEW_STEPS = 400, 30_000


def compiled(graph: Graph, device: Device) -> Runner:
    from probops.graph.native.expansion import expand  # Here, to keep `import probops` quick.
    from probops.graph.native.program import Program

    is_native = device == "cpu" and is_enabled()
    dtypes = [y.dtype for y in graph.results]

    def optimised() -> Graph:
        simple = folded(distributed(graph), expand if is_native else again)
        if (steps := _length(simple)) > MAX_STEPS:
            raise too_large(f"its formulas have {steps:,} steps, and the most is {MAX_STEPS:,}")
        return fused(simple)

    final = Trace(math.inf).run(optimised)
    return Program(final, dtypes).run if is_native else _stepwise(final, dtypes, device)


def runnable(graph: Graph, device: Device, is_common: bool) -> Runner:
    """For a graph of any size. It is compiled whole only if it is small and its shapes are common.

    Otherwise it runs node by node, in kernels that serve every shape.
    """
    if is_common and len(graph.nodes) <= _FEW_NODES and _length(graph) <= _FEW_STEPS:
        return compiled(graph, device)
    simple = Trace(math.inf).run(lambda: fused(folded(distributed(graph))))
    return _stepwise(simple, [y.dtype for y in graph.results], device)


def _stepwise(final: Graph, dtypes: Sequence[DType], device: Device) -> Runner:
    driver = Plain(device, least_compiled=0)

    def run(arrays: Sequence[Array]) -> list[Array]:
        inputs = [cast(driver.xp.asarray(move(array, device)), FLOAT64) for array in arrays]
        results = driver.run(final, inputs)
        return [as_result(full(y, y.shape, own)) for y, own in zip(results, dtypes, strict=True)]

    return run


def _length(graph: Graph) -> int:
    maps = sum(length_of(node.data.formula) for node in graph.nodes if node.kind == "map")
    return maps + sum(_length(node.data.body) for node in graph.nodes if node.kind == "scan")
