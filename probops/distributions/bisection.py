"""Quantiles by bisection on the tails: of mixtures of counts, and of log probabilities."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from probops.arrays.devices import FLOAT64, Array, cast
from probops.distributions.composite.parts import values_of, values_shape
from probops.distributions.staging import in_python, moving_as
from probops.formula import Expr, exp, floor, isnan, minimum, where
from probops.formula.derivatives import frozen_slope
from probops.formula.operations import next_below
from probops.kernels.rows import mapped
from probops.special.inversion import midpoint

Values = Callable[[str, Array], Array]
"""A distribution's elementwise methods, by name."""

MARGIN = 1e-6
"""Far more than the rounding of a tail, so that a bracket of counts holds a tie."""
# Twice the halvings that close any bracket of floats.
_MOST_STEPS = 150
_SMALLEST = 1e-300


def of_logs(dist: Any, method: str, log_p: Array) -> Array:
    """``"quantile"`` or ``"isf"``, with the derivatives of the equation that it solves."""
    x = in_python(partial(_of_logs, method == "isf"), dist, [log_p], values_shape(dist, log_p))
    if dist._is_discrete():
        return x
    return moving_as(x, lambda: drift(partial(values_of, dist), x, log_p, method == "isf"))


def _of_logs(is_upper: bool, dist: Any, log_p: Array) -> Array:
    """From the smaller tail. If that underflows, or a count may tie, it only gives a bracket."""
    xp, log_p = dist._placement.xp, cast(log_p, FLOAT64)
    is_large = log_p > -math.log(2)
    p = xp.asarray(xp.where(is_large, -xp.expm1(log_p), xp.exp(log_p)))
    side = xp.asarray(is_large ^ is_upper, float)
    is_lost = (p < _SMALLEST) & ~is_large & (log_p > -math.inf)
    if not (dist._is_discrete() or is_lost.any()):
        return dist._points(p, side)
    margin = MARGIN * dist._is_discrete()
    levels = xp.where(is_lost, 0, p * (1 - margin)), xp.where(is_lost, _SMALLEST, p * (1 + margin))
    ends = [dist._points(xp.asarray(level), side) for level in levels]
    tail = "log_sf" if is_upper else "log_cdf"

    def values(method: str, x: Array) -> Array:
        """A user's formula may overflow far beyond the answer."""
        found = values_of(dist, method, x)
        return xp.where(xp.isnan(found), -math.inf, found) if method == tail else found

    x = bisect(dist, values, tail, log_p, xp.minimum(*ends), xp.maximum(*ends))
    beyond = xp.nextafter(x, math.inf if is_upper else -math.inf)
    return xp.where(xp.isnan(values_of(dist, tail, beyond)), math.nan, x)


def bisect(dist: Any, values: Values, tail: str, p: Array, low: Array, high: Array) -> Array:
    """It compares exactly what the method `tail` returns, so that ``quantile(cdf(k))`` is ``k``."""
    xp, dtype, is_whole = dist._placement.xp, dist.dtype, dist._draws_counts()
    is_rounded, sign = xp.asarray(cast(p, dtype) == p), 1 if tail.endswith("cdf") else -1
    low, high = xp.asarray(low), xp.asarray(high)
    below, above = mapped(_just_below, low, is_whole)[0], high
    for _ in range(_MOST_STEPS):
        x, is_open = mapped(middle, below, above, is_whole)
        if not (is_open > 0).any():
            break
        level = values(tail, x)
        level = xp.where(is_rounded, cast(level, dtype), level)
        below, above = mapped(_halved, x, sign * (level - p), is_open, below, above)
    if is_whole:
        return above
    if dist._is_discrete():  # A point within rounding of an atom counts as that atom.
        return xp.where(xp.isfinite(above), values("nearest_atom", above), above)
    return xp.where(below == -math.inf, below, above)


def drift(values: Values, x: Array, log_p: Array = 0.0, is_upper: bool = False) -> Array:
    """An array with the derivatives of an `x` that moves to keep ``log(tail) - log_p`` fixed."""
    level = values("log_sf" if is_upper else "log_cdf", x)
    return mapped(_drift, level, log_p, values("log_prob", x), -1.0 if is_upper else 1.0)[0]


def _drift(level: Expr, log_p: Expr, log_density: Expr, sign: Expr) -> tuple[Expr]:
    return ((log_p - level) * frozen_slope(sign * exp(level - log_density)),)


def _just_below(low: Expr, is_whole: Expr) -> tuple[Expr]:
    return (minimum(low - is_whole, next_below(low, FLOAT64)),)


def middle(below: Expr, above: Expr, is_whole: Expr) -> tuple[Expr, Expr]:
    x = where(is_whole > 0, floor(midpoint(below, above, 1)), midpoint(below, above, math.ulp(0)))
    return x, where((x > below) & (x < above), 1, 0)


def _halved(x: Expr, excess: Expr, is_open: Expr, below: Expr, above: Expr) -> tuple[Expr, Expr]:
    above = where((is_open > 0) & ~(excess < 0), where(isnan(excess), excess, x), above)
    return where((is_open > 0) & (excess < 0), x, below), above
