"""Functions that are composed from the primitives."""

import math

from probops.formula import tables
from probops.formula.control import cond
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import (
    exp,
    fma,
    folded,
    limit_product,
    log,
    log1p,
    minimum,
    polynomial,
    product_error,
    rational,
    where,
)


def xlogy(x: Value, y: Value) -> Expr:
    """``x * log(y)``, which is 0 where both are."""
    return limit_product(x, log(y))


def softplus(x: Value) -> Expr:
    """``log(1 + exp(x))``, accurate at both ends."""
    return where(as_expr(x) > 0, x, 0) + log1p(exp(-folded(x)))


def sigmoid(x: Value) -> Expr:
    """``1 / (1 + exp(-x))``."""
    small = exp(-folded(x))
    return where(as_expr(x) > 0, 1, small) / (1 + small)


def log_add_exp(a: Expr, b: Expr) -> Expr:
    """``log(exp(a) + exp(b))``."""
    large, small = where(a > b, a, b), where(a > b, b, a)
    return large + where(small == -math.inf, 0, log1p(exp(small - large)))


def atan(x: Value) -> Expr:
    """The inverse tangent."""
    t = as_expr(x)
    is_steep = abs(t) > 1
    angle = small_atan(where(is_steep, -1 / t, t))
    return where(is_steep, where(t > 0, math.pi / 2, -math.pi / 2) + angle, angle)


def small_atan(x: Expr) -> Expr:
    """`atan` from -1 to 1."""
    return fma(x * (x * x), rational(x * x, tables.ATAN), x)


def mills(z: Expr) -> Expr:
    """``P(Z > z) exp(z^2 / 2)`` for ``z >= 0``. Past 1e20 it is lost beside the exponent."""
    return rational(minimum(z, 1e20), tables.MILLS)


def normal_factor(z: Expr) -> Expr:
    """What ``exp(-0.5 * z * z)``, as rounded, is multiplied by to give ``P(Z > z)``; ``z >= 0``."""
    # The exponential magnifies the rounding of z^2, up to 700 times; the factor takes it back.
    return mills(z) * (1 - 0.5 * where(z < 40, product_error(z, z), 0))


def normal_centre(z: Expr) -> Expr:
    """``P(0 < Z < z)`` for `z` from -1 to 1."""
    return z * polynomial(z * z, tables.NORMAL_CENTRE)


def normal_cdf(x: Value) -> Expr:
    """The cdf of the standard normal distribution, to full relative accuracy."""
    z = as_expr(x)
    tail = normal_factor(folded(z)) * exp(-0.5 * z * z)
    return where(z > 0, 1 - tail, tail)


def normal_log_cdf(x: Value) -> Expr:
    """The logarithm of `normal_cdf`, finite long after that has underflowed."""
    z = as_expr(x)
    return cond(z > 0, lambda: log1p(-normal_cdf(-z)), lambda: log(mills(-z)) - 0.5 * z * z)


def erf(x: Value) -> Expr:
    """The error function. For ``erfc(x)`` write ``2 * normal_cdf(-sqrt(2) * x)``."""
    z = math.sqrt(2) * as_expr(x)
    return cond(
        abs(z) < 1,
        lambda: 2 * normal_centre(z),
        lambda: where(z > 0, 1, -1) * (1 - 2 * normal_cdf(-abs(z))),
    )
