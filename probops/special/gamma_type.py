"""Moments of gamma type (Janson, 2010): of products of powers of gamma and beta variables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add, and_
from typing import Any, NamedTuple

from probops.formula.control import cond, subroutine, while_loop
from probops.formula.derivatives import frozen
from probops.formula.functions import exprel, log1m_exp
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, expm1, log, log1p, maximum, sqrt, where
from probops.special.gamma_function import log_gamma_slope
from probops.special.units import times_exp

# Of the trapezoidal rule in a logarithm.
_STEP = 0.2


class Base(NamedTuple):
    """A standard gamma variable of shape `a`, or with `b` a beta variable, raised to `power`."""

    a: Value
    power: float = 1.0
    b: Value | None = None


class GammaType(NamedTuple):
    """``scale * prod(bases) ** power``, of independent bases.

    The central moments come from differences of the log moments, which are found without
    subtracting those. They are in units of `power`, and so are smooth where that passes 0.
    """

    scale: Value
    power: Expr
    bases: Sequence[Base]

    def moment(self, order: Value) -> Expr:
        power, level = as_expr(self.scale) ** order, self.log_moment(order)
        is_plain = (power > 1e-300) & (power < math.inf)
        value = where(is_plain, times_exp(power, level), exp(order * log(self.scale) + level))
        return where(self._has(order), value, math.inf)

    def mean(self) -> Expr:
        return where(self._has(1), times_exp(as_expr(self.scale), self.log_moment(1)), math.inf)

    def stddev(self) -> Expr:
        return self.spread(abs(self.power))

    def spread(self, unit: Value) -> Expr:
        """The standard deviation, as a multiple of ``unit / abs(power)``."""
        second = self._difference(2)
        gap = self.power * (self.power * second)
        size = times_exp(as_expr(self.scale), self.log_moment(1) + gap / 2)
        return where(self._has(2), size * (unit * sqrt(second * exprel(-gap))), math.inf)

    def skewness(self) -> Expr:
        u, (second, third) = self.power, map(self._difference, (2, 3))
        gap, variance = u * u * second, second * exprel(u * u * second)
        w = u * u * variance

        def near() -> Expr:
            excess = (1 + w) ** 3 * third * exprel(u**3 * third) / variance
            return where(u < 0, -1, 1) * (u * variance * (3 + w) + excess) / sqrt(variance)

        def far() -> Expr:
            log_w = gap + log1m_exp(-gap)
            return exp(3 * gap + u**3 * third - 1.5 * log_w) - (3 + 1 / w) * exp(-log_w / 2)

        return self._if_finite(3, cond(w < 1, near, far))

    def kurtosis(self) -> Expr:
        u, (second, third, fourth) = self.power, map(self._difference, (2, 3, 4))
        gap, variance = u * u * second, second * exprel(u * u * second)
        w, d3, d4 = u * u * variance, u**3 * third, (u * u) ** 2 * fourth

        def near() -> Expr:
            cube, e, lean = (1 + w) ** 3, expm1(d3), u * third * exprel(d3) / variance
            rest = (1 + e) ** 4 * (fourth / variance) * exprel(d4) / variance
            rest += lean * lean * (6 + e * (4 + e))
            log_normal = w * (16 + w * (15 + w * (6 + w)))
            return log_normal + cube * (cube * rest + 4 * lean * (3 + w * (3 + w)))

        def far() -> Expr:
            log_w = gap + log1m_exp(-gap)
            lead = exp(6 * gap + 4 * d3 + d4 - 2 * log_w) * (1 - 4 * exp(-3 * gap - 3 * d3 - d4))
            return lead + (6 + 3 / w) / w - 3

        return self._if_finite(4, cond(w < 1, near, far))

    def log_moment(self, order: Value) -> Expr:
        """Without the scale."""
        total = as_expr(0.0)
        for a, power, b in self.bases:
            step = order * power * self.power
            if b is None:
                total += _log_rise(a, step)
            else:  # It is symmetric in `b` and the step, and the smaller of them cancels less.
                short, long = where(abs(step) < b, step, b), where(abs(step) < b, b, step)
                total += _log_rise(a, short) - _log_rise(a + long, short)
        return total

    def _has(self, order: Value) -> Expr:
        tests = (a + order * power * self.power > 0 for a, power, _ in self.bases)
        return reduce(and_, tests)

    def _if_finite(self, order: int, value: Expr) -> Expr:
        return where(self._has(order), value, where(self._has(2), math.inf, math.nan))

    def _difference(self, n: int) -> Expr:
        """The n-th difference of `log_moment` at 0, over ``power^n``."""
        return reduce(add, (_difference(n, base, self.power) for base in self.bases))


@subroutine
def _log_rise(a: Any, step: Any) -> Expr:
    """``lgamma(a + step) - lgamma(a)``, with an error in proportion to `step`."""
    is_falling = step < 0
    start, size = where(is_falling, a + step, a), abs(step)
    return where(is_falling, -1, 1) * (log_gamma_slope(start, size) + size * log1p(start))


def _difference(n: int, base: Base, unit: Expr) -> Expr:
    """From Malmstén's integral for the log gamma function."""
    a, power, b = base
    h = power * unit
    rate = a + n * where(h < 0, h, 0)
    first = frozen(1e-17 / maximum(abs(h) + a + (0 if b is None else b), 1))

    def extend(k: Expr, total: Expr) -> tuple[Expr, Expr]:
        t = exp(log(first) + k * _STEP)
        lag = t * exprel(-abs(h) * t)
        share = (1 if b is None else -expm1(-b * t)) / -expm1(-t)
        return k + 1, total + exp(-rate * t) * share * lag * lag ** (n - 1)

    last = (log(60 / rate) - log(first)) / _STEP
    _, total = while_loop(lambda k, _: k < last, extend, (0, 0), maximum_iterations=2**13)
    return total * _STEP * (-power) ** n


def if_finite(order: int, limit: Expr, value: Expr) -> Expr:
    """A skewness or kurtosis, where only moments of an order below `limit` are finite."""
    return where(limit > order, value, where(limit > 2, math.inf, math.nan))
