"""The exponent of a saddle-point density, free of cancellation (Loader, 2000)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from probops.formula import tables
from probops.formula.control import cond
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import expm1, log, polynomial, product_error, scaled, where

# The plain form's error is about one rounding of the excess, which a density can afford up to here.
_HARMLESS_EXCESS = 32
# It is also off by the count times the square of a rounding.
_HARMLESS_COUNT = 1e14


class Mean(NamedTuple):
    """The mean that a count is compared with."""

    value: Expr
    excess: Expr
    """The mean less the count, to full relative accuracy."""
    log: Callable[[], Expr]
    """Its logarithm. Only asked for where `value` may have under- or overflowed."""


def deviance(count: Value, mean: Mean, *, relative: bool = False, jacobian: bool = False) -> Expr:
    """``count log(count / mean) + mean - count``, for ``count > 0``.

    With `relative` it keeps its relative accuracy down to 0; otherwise its error is absolute
    there. With `jacobian` it adds ``log(mean / count)``, before anything is rounded.
    """
    k = as_expr(count)
    ratio = mean.value * (1 / k)
    log_ratio = log(ratio)
    power = k - 1 if jacobian else k

    def near() -> Expr:
        # With s = d / (2 + d), log(1 + d) is 2 atanh(s), and d - 2 s is s d.
        d = mean.excess * (1 / k)
        s = d / (2 + d)
        value = k * s * (d - s * s * polynomial(s * s, tables.ATANH))
        return value + log_ratio if jacobian else value

    def extreme() -> Expr:
        value = mean.value - k - scaled(power, mean.log() - log(k))
        return where(mean.value == math.inf, math.inf, value)

    # Both terms use the one rounded ratio, so that its rounding cancels to first order.
    plain = k * (ratio - 1) - power * log_ratio
    is_near = (ratio > 0.7072) & (ratio < 1.414)
    if not relative:
        is_near &= (abs(mean.value - k) > _HARMLESS_EXCESS) | (k > _HARMLESS_COUNT)
    is_extreme = (ratio < 1e-300) | (ratio > 1e300) | (mean.value < 1e-300)
    return cond(is_near | is_extreme, lambda: cond(is_near, near, extreme), lambda: plain)


def exp_remainder(x: Expr) -> Expr:
    """``exp(x) - 1 - x``, to full relative accuracy."""
    return cond(
        abs(x) < 0.34,
        lambda: x * x * polynomial(x, tables.EXP),
        lambda: where(x == math.inf, x, expm1(x) - x),
    )


def product_excess(a: Expr, b: Expr, c: Value) -> Expr:
    """``a * b - c``, without the rounding of the product."""
    error = product_error(a, b)
    return (a * b - c) + where(abs(error) < math.inf, error, 0)
