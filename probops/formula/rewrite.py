"""Passes over a traced formula. Each builds its result by tracing the old formula again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

from probops.formula.graph import (
    POSITION,
    Block,
    Expr,
    Value,
    apply,
    captured,
    record,
    too_long,
    trace,
)
from probops.formula.primitives import BOOL, PRIMITIVES, REAL
from probops.runtime.caching import cached

_GUESSED_ITERATIONS = 8
# LLVM takes about a second for every 3,000 steps, and writes these functions out as polynomials.
MAX_LENGTH, MAX_OPERANDS = 50_000, 2048
_WRITTEN_OUT = {op: PRIMITIVES[op].cost for op in ("exp", "expm1", "log", "log1p", "pow")}


def compile_ready(function: Callable[..., Iterable[Value]], arity: int) -> Block:
    """The formula that `function` makes of so many real operands, without its dead steps."""
    if arity > MAX_OPERANDS:
        raise too_long(f"it has {arity:,} operands, and the most is {MAX_OPERANDS:,}")
    return pruned(trace(function, [REAL] * arity))


def interned(formula: Block) -> Block:
    """An earlier formula of the same steps if there is one, so that its compiled code serves."""
    return _first_seen(formula.fingerprint()).setdefault("formula", formula)


@lru_cache(maxsize=512)
def _first_seen(fingerprint: tuple[Any, ...]) -> dict[str, Block]:
    return {}


def pruned(formula: Block) -> Block:
    """The formula without the steps, branch results and loop variables that nothing reads."""
    live = needed(formula, formula.results)
    steps = list(formula.walk())
    length = sum(_WRITTEN_OUT.get(step.op, 1) for step in steps if step in live)
    if length > MAX_LENGTH:
        raise too_long(f"it has {length:,} steps, and the most is {MAX_LENGTH:,}")
    if live.issuperset(steps):
        return formula

    def again(*params: Expr) -> list[Expr]:
        return Replay(live).block(formula, params, formula.results)

    return trace(again, [param.kind for param in formula.params])


@lru_cache(maxsize=256)
def with_results(formula: Block, positions: tuple[int, ...]) -> Block:
    """The formula that gives only these of its results, in float32 too if it has that form."""
    results = tuple(formula.results[position] for position in positions)
    live = needed(formula, results)
    part = compile_ready(
        lambda *params: Replay(live).block(formula, params, results), len(formula.params)
    )
    part.single = formula.single and with_results(formula.single, (*positions, -1))
    return part


def inlined(formula: Block, operands: Sequence[Expr]) -> list[Expr]:
    """The formula's results, as steps of the one that is being traced."""
    return Replay(needed(formula, formula.results)).block(formula, operands, formula.results)


def needed(
    formula: Block, roots: Iterable[Expr], is_given: Callable[[Expr], bool] = lambda _: False
) -> set[Expr]:
    """The values that `roots` depend on, without looking behind those that are given."""
    loop_of = {step.blocks[0]: step for step in formula.walk() if step.op == "loop"}
    live: set[Expr] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value in live:
            continue
        live.add(value)
        if is_given(value):
            continue
        if value.op == "loop":
            pending += value.args[0], value.blocks[0].results[0]
        elif value.op == "param" and value.home in loop_of:
            slot = 1 + [id(param) for param in value.home.params].index(id(value))
            pending += loop_of[value.home].args[slot], value.home.results[slot]
        else:
            pending += value.args
        if value.op == "item":
            (source,) = value.args
            for block in source.blocks:
                pending.append((block.params if source.op == "loop" else block.results)[value.data])
    return live


class Replay:
    """Traces the `live` part of a formula again. `values` maps old values to new ones."""

    def __init__(self, live: set[Expr]) -> None:
        self.live = live
        self.values: dict[Expr, Expr] = {}
        self._slots: dict[Expr, list[int]] = {}
        self._taken: dict[Expr, Block] = {}
        """The branch of each `cond` whose test has become a constant."""

    @cached
    def _read(self) -> dict[Expr, set[int]]:
        """The live results of each `cond`."""
        read = defaultdict(set)
        for value in self.live:
            if value.op == "item":
                read[value.args[0]].add(value.data)
        return read

    def __getitem__(self, value: Expr) -> Expr:
        return value if value.home is None else self.values[value]

    def block(self, block: Block, args: Sequence[Expr], results: Sequence[Expr]) -> list[Expr]:
        self.values.update(zip(block.params, args, strict=False))
        for step in block.steps:
            self.step(step)
        return [self[result] for result in results]

    def step(self, step: Expr) -> None:
        if step not in self.live or step in self.values:
            return
        if step.op in PRIMITIVES:
            new = apply(step.op, *[self[arg] for arg in step.args])
        elif step.op == "cond" and self[step.args[0]].op == "const":
            taken = step.blocks[not self[step.args[0]].data]
            self.block(taken, (), ())
            self._taken[step] = taken
            return
        elif step.op == "item" and step.args[0] in self._taken:
            new = self[self._taken[step.args[0]].results[step.data]]
        elif step.op == "item":
            (source,) = step.args
            slot = self._slots[source].index(step.data) if source.blocks else step.data
            new = record("item", step.kind, (self[source],), slot)
        elif step.op == "call":
            new = record("call", BOOL, tuple(self[arg] for arg in step.args), step.data)
        else:
            new = self._cond(step) if step.op == "cond" else self._loop(step)
        self.values[step] = new

    def _cond(self, step: Expr) -> Expr:
        slots = self._slots[step] = sorted(self._read[step])
        blocks = tuple(
            trace(partial(self.block, old, (), [old.results[i] for i in slots]), (), nested=True)
            for old in step.blocks
        )
        return record("cond", BOOL, (self[step.args[0]],), blocks=blocks)

    def _loop(self, step: Expr) -> Expr:
        (old,) = step.blocks
        slots = self._slots[step] = [i for i, param in enumerate(old.params) if param in self.live]
        carried = [0, *(slot + 1 for slot in slots)]

        def body(*params: Expr) -> list[Expr]:
            self.values.update(zip([old.params[slot] for slot in slots], params, strict=True))
            return self.block(old, (), [old.results[i] for i in carried])

        block = trace(body, [old.params[slot].kind for slot in slots], nested=True, is_loop=True)
        return record("loop", BOOL, tuple(self[step.args[i]] for i in carried), step.data, (block,))


@lru_cache(maxsize=1024)
def length_of(formula: Block) -> int:
    """In steps, as the limit on a formula counts them."""
    return sum(_WRITTEN_OUT.get(step.op, 1) for step in formula.walk())


def step_cost(step: Expr, at_most: bool = False) -> int:
    """A rough count of the additions that a step is worth; `at_most`, with loops at their bound."""
    if step.op in PRIMITIVES:
        return PRIMITIVES[step.op].cost
    if step.op == "call":
        return cost(step.data, at_most)
    inner = sum(step_cost(inner, at_most) for block in step.blocks for inner in block.steps)
    return inner * (step.data if at_most else _GUESSED_ITERATIONS) if step.op == "loop" else inner


@lru_cache(maxsize=1024)
def cost(formula: Block, at_most: bool = False) -> int:
    return sum(step_cost(step, at_most) for step in formula.steps)


@lru_cache(maxsize=512)
def reads_position(formula: Block) -> bool:
    """Whether it draws random numbers."""
    return any(value is POSITION for value in captured(formula))


@lru_cache(maxsize=256)
def loops_on(formula: Block, first: int) -> bool:
    """Whether any loop reads an operand from that position on."""
    reached = set(formula.params[first:])
    for step in formula.walk():
        inner = (value for block in step.blocks for value in (*block.steps, *block.results))
        if not reached.isdisjoint(step.args) or not reached.isdisjoint(inner):
            if step.op == "loop" or (step.op == "call" and loops_on(step.data, 0)):
                return True
            reached.add(step)
    return False
