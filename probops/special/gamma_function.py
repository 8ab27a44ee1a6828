"""Differences of the gamma function and its derivative, free of cancellation."""

import math

import numpy as np

from probops.formula.control import cond
from probops.formula.gamma_function import (
    FLAT,
    LOG_2PI,
    digamma_error,
    log_gamma_1p,
    stirling_error,
)
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import (
    divided_difference,
    exp,
    fma,
    log,
    log1p,
    minimum,
    polynomial,
    rational,
    where,
)
from probops.formula.tables import STIRLING_ERROR
from probops.special import tables
from probops.special.expansions import continued_fraction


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
        divided_difference(low, high, coefficients) for coefficients in STIRLING_ERROR
    )
    slope = (top_slope - top / bottom * bottom_slope) / fma(high - low, bottom_slope, bottom)
    # The ratio may underflow where its product does not.
    lead = where(ratio < 1e-100, step * (1 - 0.5 / start), (start + step - 0.5) * ratio)
    steps = step / as_expr(a)
    first = cond(steps < 1e300, lambda: log1p(steps), lambda: log(step) - log(a))
    return lead + step * (slope - 1) - first


def scaled_e1(x: Expr) -> Expr:
    """``exp(x)`` times the exponential integral ``E_1(x)``: DLMF 6.6.2, or else 8.9.2."""
    terms = [(-1) ** n / ((n + 1) * math.factorial(n + 1)) for n in range(20)]
    unit = 1 / (x + 1)

    def fraction(n: Expr, k: int) -> tuple[Expr, Expr]:
        return -(((n + k) * unit) ** 2), fma(n + k, 2 * unit, 1)

    return cond(
        x < 1,
        lambda: exp(x) * (x * polynomial(x, terms) - log(x) - np.euler_gamma),
        lambda: unit * continued_fraction(as_expr(1.0), fraction),
    )
