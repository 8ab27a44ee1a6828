"""The gamma function, through the small remainders that densities need of it.

A density that subtracts one ``lgamma`` from another loses a digit for each digit of its shape
parameter. Written with these remainders, the large terms cancel on paper instead.
"""

import math
from collections.abc import Sequence

from probops.formula.control import cond
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import fma, log, log1p, minimum, rational, where
from probops.special import tables

LOG_2PI = math.log(2 * math.pi)

# Past this the remainders are below rounding, and their polynomials would overflow.
_FLAT = 1e25


def stirling_error_from_one(a: Value) -> Expr:
    """`stirling_error` for ``a >= 1``."""
    return rational(minimum(a, _FLAT), tables.STIRLING_ERROR)


def stirling_error(a: Value) -> Expr:
    """``lgamma(a) - ((a - 1/2) log(a) - a + log(2 pi) / 2)``, for ``a > 0``."""
    x = as_expr(a)
    step = cond(x < 1, lambda: (x + 0.5) * (log1p(x) - log(x)) - 1, lambda: 0)
    return stirling_error_from_one(where(x < 1, x + 1, x)) + step


def digamma_error(a: Expr) -> Expr:
    """``log(a) - 1 / (2 a) - digamma(a)``, for ``a > 0``."""
    shifted = where(a < 1, a + 1, a)
    error = cond(
        a < _FLAT, lambda: rational(shifted, tables.DIGAMMA_ERROR), lambda: 1 / (12 * a) / a
    )
    return error + cond(a < 1, lambda: 0.5 / a + 0.5 / shifted - (log1p(a) - log(a)), lambda: 0)


def digamma_rise(a: Expr, step: Value) -> Expr:
    """``digamma(a + step) - digamma(a)``."""
    end = a + step
    return log1p(step / a) + step / end / (2 * a) + (digamma_error(a) - digamma_error(end))


def log_gamma_1p(a: Value) -> Expr:
    """``lgamma(1 + a)`` for ``a >= 0``, to full relative accuracy near 0."""
    x = as_expr(a)
    return cond(
        x <= 1,
        lambda: x * (x - 1) * rational(x, tables.LOG_GAMMA_1P),
        lambda: (x + 0.5) * log(x) - x + LOG_2PI / 2 + stirling_error_from_one(x),
    )


def log_half_step(a: Expr) -> Expr:
    """``log(gamma(a + 1/2) / (gamma(a) sqrt(a)))``, which is 0 at infinity."""
    flat = minimum(a, _FLAT)
    return log(flat / rational(flat, tables.HALF_STEP)) / 2


def log_gamma_slope(a: Value, step: Value) -> Expr:
    """``lgamma(a + step) - lgamma(a) - step log(1 + a)``, with an error in proportion to `step`."""
    start = as_expr(a) + 1
    ratio = log1p(step / start)
    low, high = minimum(start, _FLAT), minimum(start + step, _FLAT)
    (top, top_slope), (bottom, bottom_slope) = (
        _divided_difference(low, high, coefficients) for coefficients in tables.STIRLING_ERROR
    )
    slope = (top_slope - top / bottom * bottom_slope) / fma(high - low, bottom_slope, bottom)
    return (start + step - 0.5) * ratio + step * (slope - 1) - log1p(step / as_expr(a))


def _divided_difference(x: Expr, y: Expr, coefficients: Sequence[float]) -> tuple[Expr, Expr]:
    """``p(x)`` and ``(p(y) - p(x)) / (y - x)``, with no subtraction."""
    value, slope = as_expr(coefficients[-1]), as_expr(0.0)
    for coefficient in reversed(coefficients[:-1]):
        value, slope = fma(value, x, coefficient), fma(slope, y, value)
    return value, slope
