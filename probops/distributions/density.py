"""The tails of a family that has only a log density, by quadrature inside its formulas.

A search finds the bulk of the mass. A tail is then integrated away from it, in panels whose size
two nested rules check. The variable is the logarithm of a distance, in which poles and heavy tails
are exponentials. That the two tails add up to 1 shows that no mass was missed.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probops.formula import (
    Expr,
    cond,
    exp,
    expm1,
    floor,
    isnan,
    log,
    maximum,
    minimum,
    where,
    while_loop,
)
from probops.formula.derivatives import frozen, slope
from probops.formula.functions import power_of_two
from probops.formula.graph import Value, as_expr
from probops.formula.operations import clip
from probops.formula.trigonometric import small_sin
from probops.special.quadrature import clenshaw_curtis, entry
from probops.special.tail import Tail

TOLERANCE = 1e-9
"""For the total, and so for each tail in proportion to itself."""

_EPS = sys.float_info.epsilon
_PANEL_TOLERANCE, _INTERVALS, _MOST_PANELS = 1e-12, 32, 2000
# A term that is this share of the sum ends it, unless other peaks are being looked for. Then it
# goes on to this logarithm of a multiple of the distance.
_LAST_SHARE, _THOROUGH = 1e-20, 20
# Counts are added one by one: all of so many, and of more the first few.
_ALL_COUNTS, _FIRST_COUNTS = 2**20, 2**13


class _Sum(NamedTuple):
    """``factor * exp(log_scale)``."""

    log_scale: Expr
    factor: Expr

    def plus(self, log_scale: Expr, factor: Value = 1) -> _Sum:
        top = frozen(maximum(log_scale, self.log_scale))
        return _Sum(top, self.over(top) + _Sum(log_scale, as_expr(factor)).over(top))

    def over(self, log_unit: Expr) -> Expr:
        return where(self.log_scale == -math.inf, 0, self.factor * exp(self.log_scale - log_unit))


@dataclass(eq=False)
class Density:
    """Of counts or of real numbers. The `hints` are points where the mass might be."""

    log_prob: Callable[[Expr], Value]
    low: Expr
    high: Expr
    is_discrete: bool
    hints: Sequence[Expr]

    def __post_init__(self) -> None:
        self.centre, self.width = map(frozen, self._climb(self._scan()))

    def tail(self, x: Expr) -> Tail:
        """NaN if the total is not 1, for calls that could not check that beforehand."""
        upper, (total, is_thorough) = x >= self.centre, self._totals()
        log_scale, factor = self._beyond(x, upper, is_thorough)
        return Tail(upper, log_scale, where(abs(total - 1) <= TOLERANCE, factor, math.nan))

    def total(self) -> Expr:
        return self._totals()[0]

    def _totals(self) -> tuple[Expr, Expr]:
        """The total, and whether it took a look for other peaks."""

        def add(turn: Expr, total: Expr) -> tuple[Expr, Expr]:
            upper = (turn == 1) | (turn == 3)
            part = self._beyond(self.centre, upper, turn > 1).over(as_expr(0.0))
            return turn + 1, where(upper, total, 0) + part

        turns, total = while_loop(
            lambda turn, total: (turn != 2) | ~(abs(total - 1) < TOLERANCE / 100),
            add,
            (0, 0),
            maximum_iterations=4,
        )
        return total, turns > 2

    def _log_prob(self, x: Expr) -> Expr:
        return where((x >= self.low) & (x <= self.high), self.log_prob(x), -math.inf)

    # Finding the bulk.

    def _distance(self, x: Expr) -> Expr:
        to_end = minimum(x - self.low, self.high - x)
        return where(to_end < math.inf, to_end, abs(x)) + float(self.is_discrete)

    def _height(self, x: Expr) -> Expr:
        """The log of the mass in a unit of log distance, which has no poles."""
        value = self._log_prob(floor(x) if self.is_discrete else x) + log(self._distance(x))
        return where(value < math.inf, value, -math.inf)

    def _scan(self) -> Expr:
        """The best of the hints, and of distances ever further from 1, until one is good."""
        has_low, has_high = self.low > -math.inf, self.high < math.inf

        def look(turn: Expr, best: Expr, top: Expr) -> tuple[Expr, ...]:
            power, kind = floor(turn / 4), turn - 4 * floor(turn / 4)
            distance = power_of_two(where(kind < 2, 2, -2) * power)
            is_first = (kind == 0) | (kind == 2)
            from_low = has_low & (is_first | ~has_high)
            x = where(has_high, self.high - distance, where(is_first, distance, -distance))
            x = where(from_low, self.low + distance, x)
            x = where(turn < 0, entry(self.hints or [0.0], -1 - turn), x)
            height = self._height(x)
            return turn + 1, where(height > top, x, best), maximum(top, height)

        start = -len(self.hints), math.nan, -math.inf
        return while_loop(
            lambda turn, best, top: (top < -4) & (turn < 2040), look, start, maximum_iterations=4096
        )[1]

    def _climb(self, start: Expr) -> tuple[Expr, Expr]:
        """Near the top of the peak, and a distance over which that is level."""

        def look(x: Expr, step: Expr, top: Expr, _: Expr) -> tuple[Expr, ...]:
            left, right = self._height(x - step), self._height(x + step)
            best = maximum(left, right)
            is_level = (best <= top) & (minimum(left, right) > top - 0.5)
            moved = where(best > top, where(left > right, x - step, x + step), x)
            step = step * where(best > top, 2, where(is_level, 1, 0.5))
            return moved, step, maximum(top, best), is_level | (step <= self._least_step(x))

        first = start, self._distance(start) / 2, self._height(start), isnan(start)
        x, step, *_ = while_loop(lambda *s: ~s[-1], look, first, maximum_iterations=4096)
        return floor(x) if self.is_discrete else x, step

    def _least_step(self, x: Expr) -> Expr:
        return maximum(_EPS * abs(x), 0.5 * self.is_discrete)

    # Integrating.

    def _beyond(self, x: Expr, upper: Expr, is_thorough: Expr) -> _Sum:
        """The mass above `x`, or else that up to it."""
        sign, end = where(upper, 1, -1), where(upper, self.high, self.low)
        if not self.is_discrete:
            return self._integral(self._log_prob, x, sign, end, is_thorough)
        first = where(upper, x + 1, x)
        span = sign * (end - first) + 1
        count = where(span <= _ALL_COUNTS, span, _FIRST_COUNTS)

        def add(i: Expr, log_scale: Expr, factor: Expr, last: Expr, _: Expr) -> tuple[Expr, ...]:
            level = self._log_prob(first + sign * i)
            return i + 1, *_Sum(log_scale, factor).plus(level), level, last

        def is_open(i: Expr, log_scale: Expr, factor: Expr, last: Expr, _: Expr) -> Expr:
            return (is_thorough | (last >= log_scale + math.log(_LAST_SHARE))) & ~isnan(factor)

        state = while_loop(
            lambda *state: (state[0] < count) & is_open(*state),
            add,
            (0, -math.inf, 0, 0, 0),
            maximum_iterations=_ALL_COUNTS,
        )
        head, (last, earlier) = _Sum(*state[1:3]), state[3:]

        def with_rest() -> _Sum:
            """The midpoint rule read backwards, with Euler and Maclaurin's first correction."""
            start = first + sign * (count - 0.5)
            rest = self._integral(self._between_counts, start, sign, end, is_thorough)
            correction = where(earlier > -math.inf, expm1(last - earlier) / 24, 0)
            return head.plus(*rest).plus(last, correction)

        return cond(is_open(*state) & (count < span), with_rest, lambda: head)

    def _between_counts(self, x: Expr) -> Expr:
        """The cubic through the log masses of the four nearest counts."""
        t = x - floor(x)
        weights = [
            t * (t - 1) * (2 - t) / 6,
            (t + 1) * (t - 1) * (t - 2) / 2,
            (t + 1) * t * (2 - t) / 2,
            (t + 1) * t * (t - 1) / 6,
        ]

        def add(i: Expr, total: Expr) -> tuple[Expr, Expr]:
            level = self._log_prob(floor(x) + (i - 1))
            is_void = (level == -math.inf) | (total == -math.inf)
            return i + 1, where(is_void, -math.inf, total + entry(weights, i) * level)

        return while_loop(lambda *_: True, add, (0, 0), maximum_iterations=4)[1]

    def _integral(
        self, log_f: Callable[[Expr], Expr], x: Expr, sign: Expr, end: Expr, is_thorough: Expr
    ) -> _Sum:
        """From `x` to the `end`. Where the floats give out, the power law there gives the rest."""
        is_bounded = abs(end) < math.inf
        size = where(is_bounded, abs(end - x), frozen(maximum(abs(x - self.centre), self.width)))
        inwards = where(is_bounded, -1, 1)
        nearest = clip(1e-6 * self.width, 64 * _EPS * abs(end), 1e-9 * abs(end)) + 1e-300
        limit = frozen(maximum(inwards * (log(where(is_bounded, nearest, 1e300)) - log(size)), 0))

        def point(u: Expr) -> Expr:
            far = where(is_bounded, end, x) + sign * inwards * exp(log(size) + inwards * u)
            is_far = u > where(is_bounded, 0.7, 40)
            return where(is_far, far, x + sign * inwards * size * expm1(inwards * u))

        def log_term(u: Expr) -> Expr:
            return log_f(point(u)) + (log(size) + inwards * u)

        def advance(
            u: Expr, step: Expr, log_scale: Expr, factor: Expr, _: Expr
        ) -> tuple[Expr, ...]:
            step = minimum(step, limit - u)
            top, fine, coarse, last, is_spiked = _panel(log_term, u, step)
            total = _Sum(log_scale, factor).plus(top, step * fine)
            error = _Sum(top, step * abs(fine - coarse)).over(total.log_scale)
            # The log density is rounded, and so is each point.
            blur = abs(point(u + step)) * exp(-log(size) - inwards * (u + step))
            allowed = (_PANEL_TOLERANCE + 8 * _EPS * abs(total.log_scale)) * total.factor
            allowed += _Sum(top, 8 * _EPS * (blur + u)).over(total.log_scale)
            is_good = ((error <= allowed) | (error == 0)) & ~(
                is_spiked & (step > 64 * _EPS * (blur + u))
            )
            is_spent = last < total.log_scale + log(_LAST_SHARE * total.factor)
            is_spent &= ~is_thorough | (u > _THOROUGH)
            grown = step * where(error <= allowed / 64, 3, 1)
            grown = where(is_thorough & (u < _THOROUGH), minimum(grown, 0.5), grown)
            return (
                frozen(where(is_good, where(step < limit - u, u + step, limit), u)),
                frozen(where(is_good, grown, step / 4)),
                *(where(is_good, *pair) for pair in zip(total, (log_scale, factor), strict=True)),
                is_good & is_spent,
            )

        u, _, log_scale, factor, is_spent = while_loop(
            lambda u, *state: (u < limit) & ~state[-1],
            advance,
            (0, frozen(minimum(4 * self.width / size, 1)), -math.inf, 0, size == 0),
            maximum_iterations=_MOST_PANELS,
        )

        def with_rest() -> _Sum:
            level, rate = log_term(limit), -slope(log_term, limit)
            return _Sum(log_scale, factor).plus(
                level, where((rate > 0) & (u >= limit), 1 / rate, math.nan)
            )

        total = cond(is_spent, lambda: _Sum(log_scale, factor), with_rest)
        return total._replace(factor=where(is_spent | (u >= limit), total.factor, math.nan))


def _panel(log_term: Callable[[Expr], Expr], start: Expr, step: Expr) -> tuple[Expr, ...]:
    """A log scale; the means by two rules; the last log term; whether a peak is unresolved."""
    fine, coarse = (clenshaw_curtis(n)[: n // 2 + 1] for n in (_INTERVALS, _INTERVALS // 2))

    def add(i: Expr, top: Expr, *state: Expr) -> tuple[Expr, ...]:
        *sums, last, earlier, is_spiked = state
        level = log_term(start + step * small_sin(i * (math.pi / 2 / _INTERVALS)) ** 2)
        place = minimum(i, _INTERVALS - i)
        weights = (
            entry(fine, place),
            where(2 * floor(place / 2) == place, entry(coarse, place / 2), 0),
        )
        new = [_Sum(top, own).plus(level, w) for own, w in zip(sums, weights, strict=True)]
        is_peak = (last > level) & (last > earlier) & (i > 1)
        is_spiked |= is_peak & (minimum(level, earlier) < last - 5) & (last > -math.inf)
        return i + 1, new[0].log_scale, new[0].factor, new[1].factor, level, last, is_spiked

    _, top, first, second, last, _, is_spiked = while_loop(
        lambda *_: True, add, (0, -math.inf, 0, 0, 0, 0, False), maximum_iterations=_INTERVALS + 1
    )
    return top, first, second, last, is_spiked
