"""Solving for the point that has a given tail probability."""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

from probops.formula.control import while_loop
from probops.formula.derivatives import frozen, frozen_slope, slope, with_tangent
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import (
    clip,
    exp,
    expm1,
    floor,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from probops.formula.primitives import BOOL
from probops.special.tail import Tail
from probops.special.units import log_ratio

_EPS, _LARGEST = sys.float_info.epsilon, sys.float_info.max
# The error after a step is about the cube of the step.
_LAST_STEP = 1e-5
# Enough to bisect the logarithms of all the floats, or to gallop to any count and bisect back.
_MOST_STEPS = 128
# Newton's method begins and ends at these errors of a log tail, 45 halvings apart.
_FIRST_RESIDUAL, _LAST_RESIDUAL = 3000, 1e-10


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


def midpoint(low: Expr, high: Expr, least: float) -> Expr:
    """A point for bisection: in the logarithm between ends of unlike size, else the mean.

    Sizes below `least` count as that. Some 65 halvings close any bracket of floats.
    """
    low, high = maximum(low, -_LARGEST), minimum(high, _LARGEST)
    near, far = minimum(abs(low), abs(high)), maximum(abs(low), abs(high))
    near = maximum(near, least)
    geometric = where(high > 0, 1, -1) * sqrt(near) * sqrt(far)
    uneven = where((low < 0) & (high > 0), 0, geometric)
    return where(far > 4 * near, uneven, low + (high / 2 - low / 2))


def search_point(
    tail_at: Callable[[Expr], Tail],
    log_density: Callable[[Expr], Value],
    p: Expr,
    upper: Expr,
    guess: Value,
    low: Expr,
    high: Expr,
) -> Expr:
    """The first point whose lower or `upper` tail has reached `p`, knowing nothing of the scale.

    Newton's method on the log tail runs while it halves the residual, and bisection otherwise.
    Towards a finite end it moves the log distance, in which a power law is a straight line.
    """
    end, sign = where(upper, high, low), where(upper, -1, 1)
    usual = where((low < 1) & (high > 2), 1, midpoint(low, high, 1))
    start = where((low < guess) & (high > guess), guess, usual)

    def improve(
        x: Expr, below: Expr, above: Expr, best: Expr, wall: Expr, _: Expr
    ) -> tuple[Expr, ...]:
        _, log_scale, factor = tail_at(x).on_side(upper)
        residual = log_ratio(p, factor) - log_scale
        # A formula that overflows to NaN does so further out than the answer.
        is_past = (sign * residual <= 0) | (isnan(residual) & (x > start))
        below, above = where(is_past, below, x), where(is_past, x, above)
        wall = where(isnan(residual), x, wall)

        step = sign * residual * exp(log_scale + log(factor) - log_density(x))
        distance = x - end
        growth = step / distance
        curved = where(growth < -0.5, end + distance * exp(growth), x + distance * expm1(growth))
        moved = where(abs(distance) < math.inf, curved, x + step)

        has_settled = (abs(residual) < _LAST_RESIDUAL) & (moved >= below) & (moved <= above)
        is_better = (abs(residual) < best / 2) & (moved > below) & (moved < above)
        middle = midpoint(below, above, math.ulp(0))
        is_closed = ~((middle > below) & (middle < above))
        last = where(
            (wall == below) | (wall == above), math.nan, where(below == -math.inf, below, above)
        )
        x = where(has_settled | is_better, moved, where(is_closed, last, middle))
        return x, below, above, minimum(best, abs(residual)), wall, has_settled | is_closed

    x, *_, done = while_loop(
        lambda *state: ~state[-1],
        improve,
        (start, low, high, _FIRST_RESIDUAL, math.nan, False),
        maximum_iterations=2 * _MOST_STEPS,
    )
    return where(done, x, math.nan)


def search_count(is_enough: Callable[[Expr], Expr], guess: Expr, low: Value, high: Value) -> Expr:
    """The smallest whole number from `low` to `high` that is enough; `high` is taken to be.

    It gallops away from the guess until it has a bracket, then bisects. The ends may be infinite,
    and so is an answer beyond the floats. A formula that overflows does so far out, so where
    `is_enough` is NaN a positive number counts as enough, but is never the answer.
    """

    def is_open(probe: Expr, stride: Expr, below: Expr, above: Expr, doubt: Expr) -> Expr:
        return (probe > below) & (probe < above)

    def narrow(
        probe: Expr, stride: Expr, below: Expr, above: Expr, doubt: Expr
    ) -> tuple[Expr, ...]:
        found = is_enough(probe)
        found = where(found, 1, 0) if found.kind is BOOL else found
        enough = (found == 1) | (isnan(found) & (probe > 0))
        below, above = where(enough, below, probe), where(enough, probe, above)
        leap = probe + where(enough, -stride, stride)
        probe = where((leap > below) & (leap < above), leap, floor(midpoint(below, above, 1)))
        return (
            probe,
            stride * maximum(floor(sqrt(stride) / 8), 2),
            below,
            above,
            where(enough, found, doubt),
        )

    start = clip(where(isnan(guess), 0, floor(guess + 0.5)), -_LARGEST, _LARGEST)
    start = clip(start, low, as_expr(high) - 1)
    stride = maximum(floor(abs(start) * _EPS), 1)
    state = while_loop(
        is_open, narrow, (start, stride, as_expr(low) - 1, high, 0), maximum_iterations=_MOST_STEPS
    )
    is_unknown = is_open(*state) | isnan(state[4])
    return where(is_unknown, math.nan, where(state[2] == -math.inf, -math.inf, state[3]))


def search_peak(log_density: Callable[[Expr], Value], low: Value, high: Value) -> Expr:
    """The mode of a density that rises and then falls between two points, by bisection."""

    def rise(x: Expr) -> Expr:
        return slope(log_density, x)

    def halve(below: Expr, above: Expr) -> tuple[Expr, Expr]:
        x = midpoint(below, above, math.ulp(0))
        is_past = rise(x) <= 0
        return where(is_past, below, x), where(is_past, x, above)

    start = frozen(low), frozen(high)
    x = frozen(while_loop(lambda *_: True, halve, start, maximum_iterations=72)[1])
    drift = -rise(x) / frozen_slope(slope(rise, x))
    return where(abs(drift) < math.inf, with_tangent(x, drift), x)
