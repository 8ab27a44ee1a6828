"""Solving for the point that has a given tail probability."""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

from probops.formula.control import while_loop
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import clip, exp, floor, isnan, log, log1p, maximum, sqrt, where
from probops.special.tail import Tail

_EPS = sys.float_info.epsilon
# The error after a step is about the cube of the step.
_LAST_STEP = 1e-5
# Enough to bisect the logarithms of all the floats, or to gallop to any count and bisect back.
_MOST_STEPS = 128


class Point(NamedTuple):
    """A distribution on the positive numbers, at one of them."""

    tail: Tail
    log_density: Expr
    """The log density of ``log(X)``."""
    score: Expr
    """The derivative of `log_density` by ``log(X)``."""


def log_tails(p: Expr, upper: Expr) -> tuple[Expr, Expr]:
    """The logarithms of the lower and the upper tail, when one of them is `p`."""
    return where(upper, log1p(-p), log(p)), where(upper, log(p), log1p(-p))


def solve_tail(
    evaluate: Callable[[Expr], Point], p: Expr, upper: Expr, guess: Expr, low: Expr, high: Expr
) -> Expr:
    """The point between `low` and `high`, both positive, whose lower or `upper` tail is `p`.

    Each step solves the curve ``A + B exp(C u)`` that matches the log tail, as a function of
    ``u = log(x)``, to second order. That is as fast as Halley's method, and exact far out in both
    a power-law and an exponential tail. A step that leaves the bracket becomes a bisection.
    """
    target = log(p)

    def improve(x: Expr, low: Expr, high: Expr, done: Expr) -> tuple[Expr, ...]:
        point = evaluate(x)
        level = point.tail.log_probability(upper)
        is_past = (level > target) ^ upper
        low, high = where(is_past, low, x), where(is_past, x, high)

        slope = where(upper, -1, 1) * exp(point.log_density - level)
        newton = (target - level) / slope
        curvature = point.score - slope
        bend = curvature * newton
        step = where(abs(bend) < _EPS, newton, log1p(maximum(bend, -0.9)) / curvature)
        moved = x * exp(step)

        is_small = abs(step) * (1 + abs(curvature)) < _LAST_STEP
        is_stuck = (abs(target - level) <= -2 * _EPS * target) | (high <= low * (1 + 4 * _EPS))
        is_inside = (moved > low) & (moved < high)
        fallback = where(is_stuck, x, sqrt(low) * sqrt(high))
        x = where(isnan(level), level, where(is_small | is_inside, moved, fallback))
        return x, low, high, is_small | is_stuck | isnan(x)

    x, _, _, done = while_loop(
        lambda x, low, high, done: ~done,
        improve,
        (clip(guess, low, high), low, high, False),
        maximum_iterations=_MOST_STEPS,
    )
    return where(done, x, math.nan)


def search_count(is_enough: Callable[[Expr], Expr], guess: Expr, low: Value, high: Value) -> Expr:
    """The smallest whole number from `low` to `high` that is enough; `high` is taken to be.

    It gallops away from the guess until it has a bracket, then bisects.
    """

    def narrow(probe: Expr, stride: Expr, below: Expr, above: Expr) -> tuple[Expr, ...]:
        enough = is_enough(probe)
        below, above = where(enough, below, probe), where(enough, probe, above)
        leap = probe + where(enough, -stride, stride)
        middle = below + floor((above - below) / 2)
        return where((leap > below) & (leap < above), leap, middle), 2 * stride, below, above

    start = clip(where(isnan(guess), low, floor(guess + 0.5)), low, as_expr(high) - 1)
    _, _, below, above = while_loop(
        lambda probe, stride, below, above: above - below > 1,
        narrow,
        (start, 1, as_expr(low) - 1, high),
        maximum_iterations=_MOST_STEPS,
    )
    return where(above - below <= 1, above, math.nan)
