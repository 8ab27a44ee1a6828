"""The formulas of a scalar distribution between two bounds."""

from __future__ import annotations

import math
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import FLOAT64
from probops.distributions.composite.masses import Mass, MassRule, either
from probops.distributions.composite.wrapper import Wrapper, is_near
from probops.distributions.scalar import last_count
from probops.formula import Expr, cond, exp, floor, isnan, log, log1p, maximum, minimum, where
from probops.formula.graph import as_expr
from probops.formula.operations import clip, rounded, strictly_inside
from probops.runtime.caching import cached
from probops.special.inversion import search_count, search_point
from probops.special.philox import Stream
from probops.special.tail import Tail

_EPS = sys.float_info.epsilon
# A difference that is below this share of its terms has lost more than five bits.
_NARROW = 1 / 32
_RULE = MassRule(_NARROW, nodes=8)
# A draw may lose ten bits of its uniform number before it is worth a search.
_NARROW_FOR_DRAWS = 2.0**-10
_SMALLEST_TAIL = 1e-300
WIDE = 2 * _NARROW_FOR_DRAWS
"""No tail exceeds 1, so an interval of this much mass is never narrow for draws."""


class Span(NamedTuple):
    """The part of the support between the bounds."""

    low: Expr
    high: Expr
    first: Expr
    last: Expr
    """The same ends, as the positions of atoms if the distribution is discrete."""
    before: Tail
    after: Tail
    """The parent's tails at the two ends."""
    mass: Mass


class TruncatedFormulas(Wrapper):
    """The traced side of `Truncated`."""

    low: Any
    high: Any

    @cached
    def _terms(self) -> dict[str, Any]:
        parent, (start, end) = self.distribution, self.distribution._ends()
        first, last = low, high = maximum(self.low, start), minimum(self.high, end)
        if self._is_discrete():
            first, last = 0 - floor(-self._located(self.low)), floor(self._located(self.high))
            low, high = self._atom(first), self._atom(last)
        before, after = parent._tails(low, True), parent._tails(high)
        mass = _RULE.mass(parent, before, after, first, last)
        is_empty = first > last
        is_unknown = isnan(self.low) | isnan(self.high) | ~parent._is_valid()
        mass = Mass(
            where(is_empty, 0, mass.log_scale),
            where(is_unknown, math.nan, where(is_empty, 0, mass.factor)),
            mass.tail,
        )
        return {"span": Span(low, high, first, last, before, after, mass)}

    @property
    def _span(self) -> Span:
        return self._terms["span"]

    def _ends(self) -> tuple[Expr, Expr]:
        return self._span.low, self._span.high

    def _is_valid(self) -> Expr:
        return (self._span.mass.factor > 0) & (self._span.mass.log_scale > -math.inf)

    def _nearest_atom(self, x: Expr) -> Expr:
        return self.distribution._nearest_atom(x)

    def _located(self, x: Expr) -> Expr:
        """The position of any point; half a step out if beyond an end by more than rounding."""
        low, high = self.distribution._ends()
        within, beyond = clip(x, low, high), where(x < low, -0.5, where(x > high, 0.5, 0))
        if not self._draws_counts():
            eps = float(np.finfo(self.dtype).eps)
            beyond = where(is_near(x, within, lambda: self._blur(within, eps), eps), 0, beyond)
        return self._position(within) + beyond

    def _traced_log_mass(self, x: Expr) -> Expr:
        """The same at any `x`, which lets it be evaluated and differentiated as the methods are."""
        return self._span.mass.log()

    def _traced_log_prob(self, x: Expr) -> Expr:
        span, value = self._span, self.distribution._traced_log_prob(x)
        if self._is_discrete():
            number = floor(self._position(x) + 0.5)
            is_inside = (number >= span.first) & (number <= span.last)
        else:
            own, low, high = (rounded(end, self.dtype) for end in (x, span.low, span.high))
            is_inside = (own >= low) & (own <= high)
        value = where(is_inside, (value - span.mass.log_scale) - log(span.mass.factor), -math.inf)
        return where(self._is_valid() & ~isnan(x), value, math.nan)

    def _tails(self, x: Expr, before: Expr | bool = False) -> Tail:
        span, is_known = self._span, self._is_valid() & ~isnan(x)
        if self._is_discrete():
            x = last_count(self._located(x), before)
            has_begun, has_ended = (x >= span.first) & (x > -math.inf), x >= span.last
            before = False
        else:  # An atom may lie on either bound.
            is_atom = self._is_atom(x)
            has_begun = (x > span.first) | ((x == span.first) & is_atom & ~as_expr(before))
            has_ended = (x > span.last) | ((x == span.last) & ~(is_atom & before))
        return cond(
            is_known & has_begun & ~has_ended,
            lambda: self._inner_tail(x, before),
            lambda: Tail.of(has_ended, where(is_known, 0, math.nan)),
        )

    def _inner_tail(self, x: Expr, before: Expr | bool = False) -> Tail:
        """At a point, or the position of an atom, short of the last."""
        span, whole = self._span, self._span.mass
        here = self.distribution._tails(self._atom(x) if self._is_discrete() else x, before)
        is_resolved = whole.factor > 100 * whole.noise()
        upper = (is_resolved & (Mass.between(span.before, here).share_of(whole) > 0.5)) | (
            ~is_resolved & (x - span.first > span.last - x)
        )
        start, end = either(upper, here, span.before), either(upper, span.after, here)
        first = where(upper, x + 1 if self._is_discrete() else x, span.first)
        mass = _RULE.mass(self.distribution, start, end, first, where(upper, span.last, x))
        return Tail(upper, mass.log_scale - whole.log_scale, mass.factor / whole.factor)

    def _by_parent(self, p: Expr, upper: Expr) -> tuple[Expr, Expr]:
        """From the parent's quantile, for ``p <= 1/2``; and the share of its digits that count."""
        span = self._span
        end, mass = either(upper, span.after, span.before), span.mass.value()
        level = end.probability(end.upper) + where(end.upper ^ upper, -p, p) * mass
        is_usable = (level > _SMALLEST_TAIL) & (level < 1)
        x = cond(
            is_usable,
            lambda: clip(
                self.distribution._invert(level, end.upper, as_expr(False)), *self._ends()
            ),
            lambda: math.nan,
        )
        return x, where(is_usable, mass / level, 0)

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        small, side = minimum(p, 1 - p), upper ^ (p > 0.5)
        x, resolution = self._by_parent(small, side)
        if self._is_discrete():
            return self._search_atom(p, upper, strict, x)
        is_exact = small * resolution > _NARROW
        return cond(is_exact, lambda: x, lambda: self._search(small, side, x, resolution))

    def _traced_wide_sample(self, first_key: Expr, second_key: Expr) -> Expr:
        """The same draws where the mass is at least `WIDE`, with no search to compile."""
        return self._sampled(partial(self._variate, is_wide=True), Stream(first_key, second_key))

    def _variate(self, stream: Stream, is_wide: bool = False) -> Expr:
        u = stream.uniforms()[0]
        p, upper = minimum(u, 1 - u), u > 0.5
        x, resolution = self._by_parent(p, upper)
        if is_wide:
            return x

        def search() -> Expr:
            if self._is_discrete():
                return self._search_atom(p, upper, as_expr(False), x)
            return self._search(p, upper, x, resolution)

        return cond(resolution > _NARROW_FOR_DRAWS, lambda: x, search)

    def _search(self, p: Expr, upper: Expr, rough: Expr, resolution: Expr) -> Expr:
        """On the log tail, from where an exponential or a flat density would put the point."""
        low, high = self._ends()
        is_falling = self._span.before.upper | (high == math.inf)
        near, inwards = where(is_falling, low, high), where(is_falling, 1, -1)
        is_far = ~(upper ^ is_falling)
        distance = where(is_far, -log(p), -log1p(-p)) * exp(-self._traced_log_prob(near))
        end = where(upper, high, low)
        width = minimum(high - low, exp(-self._traced_log_prob(end)))
        flat = end + where(upper, -p, p) * width
        guess = where(distance < abs(flat - near), near + inwards * distance, flat)
        guess = where(p * resolution > 1e-10, rough, guess)
        guess = strictly_inside(guess, low, high, FLOAT64)

        def tail_at(x: Expr) -> Tail:
            # Near an end, one float's step moves the tail by more than the search would accept.
            tail = self._inner_tail(x).on_side(upper)
            gap = log(abs(tail.probability(upper) - p)) - self._traced_log_prob(x)
            is_nearest = (gap < log(_EPS * abs(x))) & (gap > -math.inf)
            return either(is_nearest, Tail.of(upper, p), tail)

        return search_point(tail_at, self._traced_log_prob, p, upper, guess, low, high)

    def _search_atom(self, p: Expr, upper: Expr, strict: Expr, rough: Expr) -> Expr:
        def is_enough(number: Expr) -> Expr:
            return self._reaches(self._inner_tail(number), p, upper, strict)

        span = self._span
        near = where(span.before.upper, span.first, span.last)
        guess = where(isnan(rough), near, self._position(rough))
        return self._atom(search_count(is_enough, guess, span.first, span.last))

    def _traced_numbered(self, number: Expr) -> tuple[Expr, Expr]:
        span, (x, log_mass) = self._span, self.distribution._traced_numbered(number)
        is_inside = (number >= span.first) & (number <= span.last)
        log_mass = where(
            is_inside, (log_mass - span.mass.log_scale) - log(span.mass.factor), -math.inf
        )
        return clip(x, span.low, span.high), where(self._is_valid(), log_mass, math.nan)
