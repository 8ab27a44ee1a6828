"""Changing a variable's units, without the rounding or underflow of the obvious way."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from probops.formula.control import cond
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, log, log1p, where
from probops.special.deviance import Mean, product_excess


class Wide(NamedTuple):
    """``value * exp(exponent)``, which may be out of range until its units are applied."""

    value: Expr
    exponent: Expr

    @classmethod
    def of(cls, value: Value, exponent: Value = 0) -> Wide:
        return cls(as_expr(value), as_expr(exponent))


class Units(NamedTuple):
    """A rate or a scale. Each is used as given, since a reciprocal would be rounded."""

    size: Expr
    is_rate: bool

    def log_rate(self) -> Expr:
        return log(self.size) if self.is_rate else -log(self.size)

    def standardise(self, x: Expr, count: Expr) -> Mean:
        """``x * rate``, to be compared with `count`."""
        if self.is_rate:
            value, excess = x * self.size, product_excess(x, self.size, count)
        else:
            value = x / self.size
            rounding = product_excess(value, self.size, x) / self.size
            excess = (value - count) - where(abs(rounding) < value, rounding, 0)
        return Mean(value, excess, lambda: log(x) + self.log_rate())

    def restore(self, standard: Expr) -> Expr:
        return standard / self.size if self.is_rate else standard * self.size

    def restore_wide(self, standard: Wide) -> Expr:
        value, exponent = standard
        return cond(
            exponent == 0,
            lambda: self.restore(value),
            lambda: value * exp(exponent - self.log_rate()),
        )


def z_score(x: Expr, loc: Expr, scale: Expr) -> Expr:
    """``(x - loc) / scale``, also where the difference alone overflows."""
    return cond(
        abs(x - loc) == math.inf, lambda: (x / 2 - loc / 2) / scale * 2, lambda: (x - loc) / scale
    )


def quick_z_score(x: Expr, loc: Expr, scale: Expr) -> Expr:
    """The same to one more rounding, by a reciprocal that many points can share."""
    z = (x - loc) * (1 / scale)
    return cond(abs(z) < math.inf, lambda: z, lambda: z_score(x, loc, scale))


def log_ratio(x: Expr, y: Expr) -> Expr:
    """``log(x / y)``, to full relative accuracy near 0, and where the ratio is out of range."""
    is_below = x < y
    rise = where(is_below, y - x, x - y) / (where(is_below, x, y) + 0.0)
    return cond(rise < 1e100, lambda: where(is_below, -1, 1) * log1p(rise), lambda: log(x) - log(y))


def log_distance(x: Expr, y: Expr) -> Expr:
    """``log(abs(x - y))``, also where the difference overflows."""
    return where(abs(x - y) < math.inf, log(abs(x - y)), log(abs(x / 2 - y / 2)) + math.log(2))


def times_exp(size: Expr, exponent: Expr) -> Expr:
    """``size * exp(exponent)`` for ``size > 0``, also where the exponential is out of range."""
    return cond(
        abs(exponent) < 700, lambda: size * exp(exponent), lambda: exp(log(size) + exponent)
    )


def multiple_of(factor: Expr, x: Expr, log_of: Callable[[], Expr]) -> Expr:
    """``factor * x``. `log_of` gives the logarithm of an `x` that may be out of range."""
    is_ordinary = (x > 1e-300) & (x < math.inf)
    return cond(is_ordinary, lambda: factor * x, lambda: exp(log(factor) + log_of()))
