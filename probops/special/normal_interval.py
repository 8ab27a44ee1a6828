"""The normal distribution on an interval, however narrow and however far out.

Distances are measured from the point of the interval that has the highest density, and masses
against that density, so nothing large is ever subtracted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from probops.formula.control import cond, subroutine, while_loop
from probops.formula.functions import log_add_exp, mills
from probops.formula.gamma_function import LOG_2PI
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
from probops.special.deviance import exp_remainder
from probops.special.normal import normal_quantile
from probops.special.quadrature import gauss_legendre
from probops.special.tail import Tail
from probops.special.units import log_ratio, times_exp, z_score

_ROOT_2PI = math.sqrt(2 * math.pi)
# An interval further out than this many scales counts as this far, so that its mass is in range.
_FARTHEST = 1e280
# Up to this fall of the log density a mass is a series, whose later terms are below 1e-17.
_GENTLE_FALL, _SERIES_TERMS = 0.5, 20
# Quadrature ignores what lies this far below the highest log density.
_DEEPEST_FALL, _PANELS, _NODES = 48, 16, 10


def _fall(z: Expr, step: Expr) -> Expr:
    """By how much the standard log density falls from `z` to ``z + step``."""
    return step * (z + step / 2)


def _mills_ratio(z: Expr) -> Expr:
    """The upper tail over the density, for ``z >= 0``."""
    return where(z < 1e20, _ROOT_2PI * mills(z), 1 / z)


@subroutine
def _stretch_mass(z: Expr, start: Expr, end: Expr, scale: Expr, unit: Expr) -> Expr:
    """The mass from `start`, which is ``z >= 0`` scales out, on to `end`.

    It is given as the length, in `unit`s, that would hold it at the density of `start`.
    """
    width = z_score(end, start, scale)
    fall = _fall(z, width)

    def by_series() -> Expr:
        # The density's Taylor coefficients about the midpoint are Hermite polynomials.
        half = width / 2

        def add(n: Expr, odd: Expr, even: Expr, total: Expr) -> tuple[Expr, ...]:
            odd = (fall / 2 * even - half * half * odd) * (1 / n)
            even = (fall / 2 * odd - half * half * even) * (1 / (n + 1))
            return n + 2, odd, even, total + even * (1 / (n + 2))

        turns = _SERIES_TERMS // 2
        total = while_loop(lambda *_: True, add, (1, 0, 1, 0), maximum_iterations=turns)[-1]
        return (end - start) / unit * exp(-_fall(z, half)) * (1 + total)

    def by_tails() -> Expr:
        beyond = cond(fall < 745, lambda: exp(-fall) * _mills_ratio(z + width), lambda: 0)
        return scale / unit * (_mills_ratio(z) - beyond)

    return cond(fall <= _GENTLE_FALL, by_series, by_tails)


class NormalInterval(NamedTuple):
    """A normal distribution, given that it lies from `low` to `high`."""

    loc: Expr
    scale: Expr
    low: Expr
    high: Expr
    mode: Expr
    z: Expr
    """The standard score of the mode."""
    unit: Expr
    """The shorter of the scale and the interval."""
    below: Expr
    above: Expr
    """The masses on each side of the mode, over the density there times `unit`."""

    @classmethod
    def of(cls, loc: Expr, scale: Expr, low: Expr, high: Expr) -> NormalInterval:
        mode = clip(loc, low, high)
        z = clip(z_score(mode, loc, scale), -_FARTHEST, _FARTHEST)
        unit = minimum(scale, high - low)
        below = _stretch_mass(-z, -mode, -low, scale, unit)
        above = _stretch_mass(z, mode, high, scale, unit)
        return cls(loc, scale, low, high, mode, z, unit, below, above)

    def mirrored(self, test: Value) -> NormalInterval:
        """That of ``-X`` where `test` holds."""
        loc, scale, low, high, mode, z, unit, below, above = self
        image = -loc, scale, -high, -low, -mode, -z, unit, above, below
        return NormalInterval(
            *(where(test, new, old) for new, old in zip(image, self, strict=True))
        )

    @property
    def total(self) -> Expr:
        return self.below + self.above

    def log_length(self) -> Expr:
        """Minus the log density at the mode."""
        return log(self.unit) + log(self.total)

    def fall(self, x: Expr) -> Expr:
        """The log density at the mode less that at `x`."""
        return _fall(self.z, z_score(x, self.mode, self.scale))

    def tail(self, x: Expr) -> Tail:
        """For `x` in the interval."""
        is_left = x < self.mode
        own, x = self.mirrored(is_left), where(is_left, -x, x)
        fall, total = own.fall(x), self.total
        z = own.z + z_score(x, own.mode, self.scale)
        outer = _stretch_mass(z, x, own.high, self.scale, self.unit)

        def share(upper: bool, log_scale: Value, mass: Expr, length: Expr) -> Tail:
            # A mass that underflows is a sliver, across which the density is constant.
            is_lost = (mass < 1e-300) & (fall < math.inf)
            sliver = cond(is_lost, lambda: log(length) - self.log_length(), lambda: 0)
            return Tail(as_expr(upper), log_scale + sliver, where(is_lost, 1, mass / total))

        def inner() -> Tail:
            mass = own.below + _stretch_mass(own.z, own.mode, x, self.scale, self.unit)
            return share(False, 0, mass, x - own.low)

        is_most = outer * exp(-fall) > 0.75 * total
        return cond(is_most, inner, lambda: share(True, -fall, outer, own.high - x)).swapped(
            is_left
        )

    def quantile(self, p: Expr, upper: Expr) -> Expr:
        """The point whose lower or `upper` tail is ``p <= 1/2``."""
        # Lengths of many scales must stay in range.
        shrink = where(self.unit > 1e300, 2.0**-8, 1)
        own = self.mirrored(upper)
        lengths = "loc", "scale", "low", "high", "mode", "unit"
        own = own._replace(**{name: getattr(own, name) * shrink for name in lengths})

        def improve(x: Expr, residual: Expr) -> tuple[Expr, Expr]:
            """Newton's method on the log cdf, which is concave."""
            _, log_scale, factor = own.tail(x).on_side(False)
            residual = log_ratio(p, factor) - log_scale
            length = times_exp(own.unit, log_scale + own.fall(x) + log(factor) + log(self.total))
            moved = x + residual * length
            is_better = (moved > own.low) & (moved < own.high) & (moved != x)
            return where(is_better, moved, x), where(is_better, residual, 0)

        # Each step squares the residual. The bound is met only between two neighbouring floats.
        x, _ = while_loop(
            lambda x, residual: abs(residual) > 1e-8,
            improve,
            (clip(own._guess(p), own.low, own.high), 1),
            maximum_iterations=8,
        )
        return where(upper, -x, x) / shrink

    def _guess(self, p: Expr) -> Expr:
        """A point whose cdf is within about 1% of ``p <= 1/2``."""
        scale, z = self.scale, self.z
        z_low, fall = z + z_score(self.low, self.mode, scale), self.fall(self.low)
        log_mass = log(p) + log(self.total) + log_ratio(self.unit, scale)
        # Close to the bound, the density is an exponential one.
        reach = exp(log_mass + fall)
        bend = z_low * reach
        stretch = where(abs(bend) < 1e-9, 1, -log1p(-bend) / bend)

        def from_mode() -> Expr:
            cut = log(_mills_ratio(abs(z_low))) - fall
            level = log_add_exp(log_mass, cut)
            log_tail = level - (z * z + LOG_2PI) / 2

            def ordinary() -> Expr:
                tail = where(
                    z > 0, (exp(cut) - exp(log_mass)) * exp(-z * z / 2) / _ROOT_2PI, exp(log_tail)
                )
                return self.loc + scale * normal_quantile(tail, z > 0)

            def far() -> Expr:
                step = as_expr(0.0)
                for _ in range(3):
                    step = _distance(-z, maximum(log(_mills_ratio(step - z)) - level, 0))
                return self.mode - scale * step

            return cond(log_tail > -200, ordinary, far)

        return cond(
            (reach * stretch < 0.05) & (bend > -1),
            lambda: self.low + times_exp(scale, log_mass + fall) * stretch,
            from_mode,
        )

    def _reach(self, z: Expr, length: Expr) -> Expr:
        """As much of a length from the mode as holds any mass, in `unit`s."""
        steps = _distance(maximum(z, 0), as_expr(_DEEPEST_FALL))
        return minimum(length, steps * (self.scale / self.unit))

    def span(self) -> tuple[Expr, Expr]:
        """The start and the length of the part that holds any mass, from the mode in `unit`s."""
        left = self._reach(-self.z, z_score(self.mode, self.low, self.unit))
        return -left, left + self._reach(self.z, z_score(self.high, self.mode, self.unit))

    def averages(self, terms: Callable[[Expr, Expr], Sequence[Expr]], count: int) -> list[Expr]:
        """The means of so many terms, by Gauss-Legendre quadrature.

        `terms` takes the distance from the mode, as a share of the `span`, and the `fall` there.
        """
        start, length = self.span()
        in_scales = length * (self.unit / self.scale)

        def add(i: Expr, *totals: Expr) -> tuple[Expr, ...]:
            panel = floor((i + 0.5) / _NODES)
            node, weight = gauss_legendre(_NODES, i - panel * _NODES)
            share = start / length + (panel + node) * (1 / _PANELS)
            fall = _fall(self.z, share * in_scales)
            values, density = (as_expr(1.0), *terms(share, fall)), weight * exp(-fall)
            return i + 1, *(t + density * v for t, v in zip(totals, values, strict=True))

        _, total, *sums = while_loop(
            lambda *_: True, add, [0] * (count + 2), maximum_iterations=_PANELS * _NODES
        )
        return [each / total for each in sums]

    def mean_offset(self) -> Expr:
        """The mean less the mode."""
        return self.unit * (self.span()[1] * self.averages(lambda share, _: [share], 1)[0])

    def mean(self) -> Expr:
        def about_loc() -> Expr:
            # The densities at the ends give a small shift to all its digits; quadrature would not.
            left, right = self.fall(self.low), self.fall(self.high)
            gap = where(left < right, left - right, right - left)
            nearer = where(left < right, left, right)
            difference = exp(-nearer) * where(nearer < math.inf, expm1(gap), 0)
            return self.loc + self.scale * (
                where(left < right, -difference, difference) / self.total
            )

        is_wide = (self.loc > self.low) & (self.loc < self.high) & (self.unit == self.scale)
        return cond(is_wide, about_loc, lambda: self.mode + self.mean_offset())

    def stddev(self) -> Expr:
        # With one peak, the mean is within sqrt(3) deviations of the mode: little cancels.
        first, second = self.averages(lambda share, _: [share, share * share], 2)
        return self.unit * (self.span()[1] * sqrt(second - first * first))

    def entropy(self) -> Expr:
        return self.log_length() + self.averages(lambda _, fall: [fall], 1)[0]

    def divergence(self, other: NormalInterval) -> Expr:
        """Kullback and Leibler's, from a distribution whose interval covers this one."""
        offset = z_score(self.mode, other.mode, other.scale)
        length = self.span()[1] * (self.unit / other.scale)
        lengths = log_ratio(self.unit, other.unit) + log_ratio(self.total, other.total)

        def terms(share: Expr, fall: Expr) -> list[Expr]:
            change = lengths + (fall - _fall(other.z, offset + share * length))
            return [-change, exp_remainder(change)]

        def outside(end: Expr, upper: bool) -> Expr:
            has_more = end < other.high if upper else end > other.low
            return cond(has_more, lambda: other.tail(end).probability(upper), lambda: 0)

        # The mean of expm1(change) is minus the mass outside; without it, nothing cancels.
        plain, remainder = self.averages(terms, 2)
        return cond(
            plain < 1e-4,
            lambda: remainder + outside(self.low, False) + outside(self.high, True),
            lambda: where(isnan(plain), math.inf, plain),  # Distances have overflowed.
        )


def _distance(z: Expr, fall: Expr) -> Expr:
    """The step from ``z >= 0`` over which the log density falls by so much."""
    root = where(z < 1e100, sqrt(z * z + 2 * fall), z)
    return 2 * fall / (z + root)
