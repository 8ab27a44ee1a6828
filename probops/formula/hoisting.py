"""Splitting a formula into the terms that depend only on small operands, and the rest."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from probops.formula.graph import Block, Expr, apply, captured
from probops.formula.primitives import BITS, BOOL
from probops.formula.rewrite import Replay, compile_ready, needed, step_cost
from probops.shapes import broadcast_named

# A term that is cheaper than this is computed again sooner than it is stored and read.
_LEAST_COST = 4
# Past this many elements, terms that few elements share cost more to store than to recompute.
_LARGE_TERM, _LEAST_SHARING = 1 << 16, 8

Sizes = tuple[int, ...]


class Stages(NamedTuple):
    terms: Block
    """From the small operands to the hoisted terms."""
    rest: Block
    """From the data, the operands listed in `reads`, then the terms, to the formula's results."""
    reads: tuple[int, ...]


@lru_cache(maxsize=512)
def hoist(formula: Block, data: int, small: tuple[int, ...]) -> Stages:
    """Split a formula, given how many data lead its operands and which others are small.

    Terms leave branches too. That is safe because steps have no effects and loops are bounded.
    """
    costs = {formula.params[position]: 0 for position in small}
    _find_invariants(formula, costs)

    def is_term(value: Expr) -> bool:
        is_scalar = value.op not in ("cond", "loop", "call") and value.kind is not BITS
        return is_scalar and costs.get(value, 0) >= _LEAST_COST

    live = needed(formula, formula.results, is_term)
    terms = [value for value in costs if value in live and is_term(value)]
    reads = tuple(i for i, param in enumerate(formula.params) if i >= data and param in live)
    inputs = [*formula.params[:data], *(formula.params[i] for i in reads), *terms]

    def compute_terms(*operands: Expr) -> list[Expr]:
        replay = Replay(needed(formula, terms))
        replay.values.update(zip([formula.params[i] for i in small], operands, strict=True))
        for step in costs:
            replay.step(step)
        return [apply("where", replay[t], 1, 0) if t.kind is BOOL else replay[t] for t in terms]

    def compute_rest(*operands: Expr) -> list[Expr]:
        replay = Replay(live)
        for old, new in zip(inputs, operands, strict=True):
            replay.values[old] = new > 0 if old.kind is BOOL else new
        return replay.block(formula, (), formula.results)

    return Stages(
        compile_ready(compute_terms, len(small)),
        compile_ready(compute_rest, len(inputs)),
        reads,
    )


def worth_hoisting(shapes: Sequence[Sizes], shape: Sizes, has_data: bool) -> tuple[Sizes, Sizes]:
    """Which parameters are worth computing with at their own size, and their joint shape."""
    size = math.prod(shape)
    chosen: list[int] = []
    joint: Sizes = ()
    for position in sorted(range(len(shapes)), key=lambda i: math.prod(shapes[i])):
        wider = broadcast_named("kernel", {"joint": joint, "parameter": shapes[position]})
        sharing = size // wider.size
        # Scalars always count as small beside data, so that one value runs the kernel of many.
        is_scalar = wider.size == 1 and has_data
        if is_scalar or sharing >= (_LEAST_SHARING if wider.size > _LARGE_TERM else 2):
            chosen.append(position)
            joint = tuple(wider)
    return tuple(sorted(chosen)), joint


def _find_invariants(block: Block, costs: dict[Expr, int]) -> None:
    """Add, in order, each step that reads only what is in `costs`, with its cumulative cost."""
    for step in block.steps:
        reads = [arg for arg in step.args if arg.op != "const"]
        reads += [value for inner in step.blocks for value in captured(inner)]
        if all(value in costs for value in reads):
            costs[step] = min(step_cost(step) + sum(costs[v] for v in reads), _LEAST_COST)
        else:
            for inner in step.blocks:
                _find_invariants(inner, costs)
