"""The gamma function, and the small remainders that densities need of it.

A density that subtracts one ``lgamma`` from another loses a digit for each digit of its shape
parameter. Written with these remainders, the large terms cancel on paper instead.
"""

import math

from probops.formula import tables
from probops.formula.control import cond
from probops.formula.functions import rint
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import floor, isnan, log, log1p, minimum, rational, where
from probops.formula.trigonometric import sin_cos_pi

LOG_2PI = math.log(2 * math.pi)

FLAT = 1e25
"""Past this the remainders are below rounding, and their polynomials would overflow."""


def stirling_error_from_one(a: Value) -> Expr:
    """`stirling_error` for ``a >= 1``."""
    return rational(minimum(a, FLAT), tables.STIRLING_ERROR)


def stirling_error(a: Value) -> Expr:
    """``lgamma(a) - ((a - 1/2) log(a) - a + log(2 pi) / 2)``, for ``a > 0``."""
    x = as_expr(a)
    step = cond(x < 1, lambda: (x + 0.5) * (log1p(x) - log(x)) - 1, lambda: 0)
    return stirling_error_from_one(where(x < 1, x + 1, x)) + step


def digamma_error(a: Expr) -> Expr:
    """``log(a) - 1 / (2 a) - digamma(a)``, for ``a > 0``."""
    shifted = where(a < 1, a + 1, a)
    error = cond(
        a < FLAT, lambda: rational(shifted, tables.DIGAMMA_ERROR), lambda: 1 / (12 * a) / a
    )
    return error + cond(a < 1, lambda: 0.5 / a + 0.5 / shifted - (log1p(a) - log(a)), lambda: 0)


def log_gamma_1p(a: Value) -> Expr:
    """``lgamma(1 + a)`` for ``a >= 0``, to full relative accuracy near 0."""
    x = as_expr(a)
    return cond(
        x <= 1,
        lambda: x * (x - 1) * rational(x, tables.LOG_GAMMA_1P),
        lambda: (x + 0.5) * log(x) - x + LOG_2PI / 2 + stirling_error_from_one(x),
    )


def lgamma(x: Value) -> Expr:
    """The logarithm of the gamma function, for ``x >= 0``; NaN below."""
    a = as_expr(x)

    def small() -> Expr:
        # The recurrence brings a into [1, 2], where the roots at both ends are factors.
        t = where(a < 1, a, where(a > 2, a - 2, a - 1))
        step = where(a < 1, -log(a), where(a > 2, log1p(t), 0))
        return t * (t - 1) * rational(t, tables.LOG_GAMMA_1P) + step

    return cond(
        a < 3,
        small,
        lambda: (a - 0.5) * (log(a) - 1) + (LOG_2PI - 1) / 2 + stirling_error_from_one(a),
    )


def digamma(x: Value) -> Expr:
    """The derivative of `lgamma`, for ``x >= 0``. Near its root, 1.46, the error is absolute."""
    a = as_expr(x)
    shifted = where(a < 1, a + 1, a)
    value = log(shifted) - 0.5 / shifted - digamma_error(shifted)
    return where(a < 0, math.nan, value - where(a < 1, 1 / abs(a), 0))


def log_beta(a: Value, b: Value) -> Expr:
    """``lgamma(a) + lgamma(b) - lgamma(a + b)`` for finite ``a, b > 0``, with no cancellation."""
    is_ordered = as_expr(a) < b
    small, large = where(is_ordered, a, b), where(is_ordered, b, a)
    growth = log1p(small / large)
    stirling = stirling_error(small) + stirling_error(large) - stirling_error(small + large)
    share = where(small > 1e-300 * large, log(small / large), log(small) - log(large)) - growth
    return small * share - (large - 0.5) * growth + (LOG_2PI - log(small)) / 2 + stirling


def log_abs_gamma(x: Expr) -> Expr:
    """`lgamma` on the whole line, by reflection. Near its negative roots the error is absolute."""
    mirrored = lgamma(abs(x))

    def reflected() -> Expr:
        return where(floor(x) == x, math.inf, -_log_sine(x) - log(-x) - mirrored)

    # Nearer to 0 only the pole is left, which is the same on both sides.
    return cond(x < -1e-17, reflected, lambda: mirrored)


def real_digamma(x: Expr) -> Expr:
    """`digamma` on the whole line, and to full relative accuracy at its positive root."""
    a = where(x < 0, 1 - x, x)
    high, low = tables.DIGAMMA_ROOT
    value = cond(
        (a >= 1) & (a <= 2),
        lambda: ((a - high) - low) * rational(a - 1, tables.DIGAMMA_NEAR_ROOT),
        lambda: digamma(a),
    )

    def reflected() -> Expr:
        sine, cosine = sin_cos_pi(x - rint(x))
        return where(x == 0, -1 / x, where(sine == 0, math.nan, value - math.pi * cosine / sine))

    return cond(x <= 0, reflected, lambda: value)


def log_abs_beta(a: Expr, b: Expr) -> Expr:
    """`log_beta` for any arguments. Reflection turns negative ones into positive ones."""
    small, large = where(a < b, a, b), where(a < b, b, a)

    def reflected() -> tuple[Value, Value, Value, Value]:
        total = small + large
        # The fractions have digits that the total has lost.
        own, joint = _log_sine(small), _log_sine((small - rint(small)) + (large - rint(large)))
        # The poles of gamma(small) and gamma(total) cancel if `large` is whole.
        ratio = where((floor(small) == small) & (floor(large) == large), 0, joint - own)
        p, q, sign, offset = cond(
            total > 0,
            lambda: (1 - small, total, -1, -own - log(large)),
            lambda: cond(
                large > 0,
                lambda: (1 - total, large, 1, ratio),
                lambda: (1 - small, 1 - large, -1, ratio - _log_sine(large) - log1p(-total)),
            ),
        )
        is_limit = (large == math.inf) | (total == -math.inf)
        offset = where(is_limit, where(small > 0, -math.inf, math.inf), offset)
        offset = where(isnan(small), math.nan, offset)
        return where(is_limit, 1, p), where(is_limit, 1, q), sign, offset

    is_ordinary = (small > 0) & (large < math.inf)
    p, q, sign, offset = cond(is_ordinary, lambda: (small, large, 1, 0), reflected)
    return sign * log_beta(p, q) + offset


def _log_sine(x: Expr) -> Expr:
    """``log(abs(sin(pi x) / pi))``."""
    rest = x - rint(x)
    # A subnormal number would lose digits in the product with pi.
    return log(abs(where(abs(rest) < 1e-17, rest, sin_cos_pi(rest)[0] / math.pi)))
