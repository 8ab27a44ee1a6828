"""Differences of the gamma function and its derivative, free of cancellation."""

from collections.abc import Sequence

from probops.formula.control import cond
from probops.formula.gamma_function import (
    FLAT,
    LOG_2PI,
    digamma_error,
    log_gamma_1p,
    stirling_error,
)
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import fma, log, log1p, minimum, rational, where
from probops.formula.tables import STIRLING_ERROR
from probops.special import tables


def digamma_gap(a: Expr) -> Expr:
    """``log(a) - digamma(a)``."""
    return 0.5 / a + digamma_error(a)


def gamma_entropy(a: Expr) -> Expr:
    """``a + lgamma(a) + (1 - a) digamma(a)``, the entropy of the standard gamma distribution."""
    remainder = stirling_error(a) - 0.5 / a + (a - 1) * digamma_error(a)
    return (log(a) + LOG_2PI + 1) / 2 + remainder


def log_gamma_bend(h: Expr) -> Expr:
    """``(lgamma(1 + 2 h) - 2 lgamma(1 + h)) / h^2``."""
    return cond(
        h <= 1,
        lambda: rational(h, tables.LOG_GAMMA_BEND),
        lambda: (log_gamma_1p(2 * h) - 2 * log_gamma_1p(h)) / h / h,
    )


def digamma_rise(a: Expr, step: Value) -> Expr:
    """``digamma(a + step) - digamma(a)``."""
    end = a + step
    return log1p(step / a) + step / end / (2 * a) + (digamma_error(a) - digamma_error(end))


def log_half_step(a: Expr) -> Expr:
    """``log(gamma(a + 1/2) / (gamma(a) sqrt(a)))``, which is 0 at infinity."""
    flat = minimum(a, FLAT)
    return log(flat / rational(flat, tables.HALF_STEP)) / 2


def log_gamma_slope(a: Value, step: Value) -> Expr:
    """``lgamma(a + step) - lgamma(a) - step log(1 + a)``, with an error in proportion to `step`."""
    start = as_expr(a) + 1
    ratio = log1p(step / start)
    low, high = minimum(start, FLAT), minimum(start + step, FLAT)
    (top, top_slope), (bottom, bottom_slope) = (
        _divided_difference(low, high, coefficients) for coefficients in STIRLING_ERROR
    )
    slope = (top_slope - top / bottom * bottom_slope) / fma(high - low, bottom_slope, bottom)
    # The ratio may underflow where its product does not.
    lead = where(ratio < 1e-100, step * (1 - 0.5 / start), (start + step - 0.5) * ratio)
    steps = step / as_expr(a)
    first = cond(steps < 1e300, lambda: log1p(steps), lambda: log(step) - log(a))
    return lead + step * (slope - 1) - first


def _divided_difference(x: Expr, y: Expr, coefficients: Sequence[float]) -> tuple[Expr, Expr]:
    """``p(x)`` and ``(p(y) - p(x)) / (y - x)``, with no subtraction."""
    value, slope = as_expr(coefficients[-1]), as_expr(0.0)
    for coefficient in reversed(coefficients[:-1]):
        value, slope = fma(value, x, coefficient), fma(slope, y, value)
    return value, slope
