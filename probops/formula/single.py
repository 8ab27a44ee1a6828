"""Where float32 arithmetic may stand in for float64.

That is only in a formula whose roundings do no more harm than a few roundings of its operands, and
only for operands of ordinary size: its own guards against overflow and underflow suit float64.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from probops.formula.graph import Block, Expr, apply, as_expr
from probops.formula.operations import exp, fma, log, log1p, where
from probops.formula.rewrite import Replay, compile_ready, inlined, needed, with_results

# float32 holds every count below this, and any product of five ordinary numbers.
ORDINARY = 2.0**24
_LARGEST = 2.0**127
# A smaller number may be a subnormal, with its digits lost, times two ordinary factors.
_SMALL = 2.0**-126 * ORDINARY**2


@lru_cache(maxsize=256)
def is_plain(formula: Block) -> bool:
    """Whether it has no step that is written for the bits or the precision of float64."""
    return {"loop", "call", "pow", "to_bits"}.isdisjoint(step.op for step in formula.walk())


@lru_cache(maxsize=256)
def guarded(formula: Block) -> Block:
    """The formula with a last result: whether its operands are ordinary and its results finite."""

    def run(*operands: Expr) -> list[Expr]:
        results, holds = inlined(formula, operands), as_expr(True)
        # The parameters come first, so that their share is hoisted as one term.
        for operand in reversed(operands):
            size = abs(operand)
            holds &= (size < ORDINARY) & ((size > 1 / ORDINARY) | (size == 0))
        return [*results, holds & (sum(map(abs, results[1:]), abs(results[0])) < _LARGEST)]

    return compile_ready(run, len(formula.params))


@lru_cache(maxsize=256)
def with_single(formula: Block, wide: tuple[int, ...]) -> Block:
    """A `guarded` formula, to be tried in float32 first. The `wide` operands are float64."""
    count = len(formula.params)

    def run(*params: Expr) -> list[Expr]:
        replay = _InSingle(needed(formula, formula.results))
        replay.lost = {formula.params[j]: params[count + j] for j in wide}
        return replay.block(formula, params, formula.results)

    exact = with_results(formula, tuple(range(len(formula.results) - 1)))
    return replace(exact, single=compile_ready(run, 2 * count))


class _InSingle(Replay):
    """Where an overflow or underflow would pass unseen, NaN leaves the element to float64."""

    lost: dict[Expr, Expr]
    """What rounding took from a float64 operand. A difference like ``x - loc`` shows it."""

    def step(self, step: Expr) -> None:
        if step not in self.live:
            return
        if step.op in _CHECKED:
            self.values[step] = _CHECKED[step.op](*(self[arg] for arg in step.args))
        elif step.op == "sub" and self.lost.keys() & step.args:
            a, b = step.args
            self.values[step] = (self[a] - self[b]) - (self.lost.get(b, 0) - self.lost.get(a, 0))
        elif _tests_range(step):
            # An infinity then takes the ordinary path, and shows in the result.
            self.values[step] = apply(step.op, *(a if a.op == "const" else 0 for a in step.args))
        else:
            super().step(step)


def _tests_range(step: Expr) -> bool:
    """Whether it compares with a number beyond float32, or asks if an operand is NaN."""
    if step.op not in ("lt", "le", "eq"):
        return False
    a, b = step.args
    return (a is b and a.op == "param") or any(
        own.op == "const" and abs(own.data) > _LARGEST for own in (a, b)
    )


_CHECKED: dict[str, Callable[..., Expr]] = {
    # An infinite divisor becomes NaN, where a quotient of 0 would hide its overflow.
    "div": lambda top, bottom: top / fma(bottom, 0, bottom),
    "log": lambda x: where(x < _SMALL, math.nan, log(x)),
    "log1p": lambda x: where(x <= -1, math.nan, log1p(x)),
    "exp": lambda x: where(x < math.log(_SMALL), math.nan, exp(x)),
    "round32": lambda x: x,
}
