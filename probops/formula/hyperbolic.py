"""The hyperbolic functions and their inverses, in the forms of Sun's fdlibm (1993)."""

import math

from probops.formula.control import cond
from probops.formula.functions import sign_of
from probops.formula.graph import Expr, Value, apply, as_expr
from probops.formula.operations import exp, expm1, log1p, sqrt, where

# The exponential overflows at 709.8, a little before its half does.
_NEAR_OVERFLOW = 709.0
# Past this 1 is lost beside the square.
_LARGE = 2.0**28


def sinh(x: Value) -> Expr:
    """The hyperbolic sine."""
    x = as_expr(x)
    size = sign_of(x) * x
    rise = expm1(size)
    value = cond(size > _NEAR_OVERFLOW, lambda: _half_exp(size), lambda: (rise + _fall(rise)) / 2)
    return sign_of(x) * value


def cosh(x: Value) -> Expr:
    """The hyperbolic cosine."""
    x = as_expr(x)
    size = abs(x)
    # The slopes of exp(x) and exp(-x) would cancel near 0.
    rise = expm1(size)
    return cond(size > _NEAR_OVERFLOW, lambda: _half_exp(size), lambda: 1 + rise * _fall(rise) / 2)


def tanh(x: Value) -> Expr:
    """The hyperbolic tangent."""
    x = as_expr(x)
    # A decaying exponential keeps the digits of the slope in the tails.
    drop = expm1(-2 * (sign_of(x) * x))
    return sign_of(x) * (-drop / (2 + drop))


def asinh(x: Value) -> Expr:
    """The inverse of `sinh`."""
    x = as_expr(x)
    size = sign_of(x) * x
    return sign_of(x) * cond(
        size > _LARGE,
        lambda: _log_twice(size),
        lambda: log1p(size + x * x / (1 + sqrt(1 + x * x))),
    )


def acosh(x: Value) -> Expr:
    """The inverse of `cosh`, for ``x >= 1``; NaN below."""
    x = as_expr(x)
    excess = where(x < 1, math.nan, x - 1)
    return cond(x > _LARGE, lambda: _log_twice(x), lambda: log1p(excess + sqrt(excess * (x + 1))))


def atanh(x: Value) -> Expr:
    """The inverse of `tanh`."""
    x = as_expr(x)
    size = sign_of(x) * x
    return sign_of(x) * 0.5 * log1p(2 * size / (1 - size))


def _fall(rise: Expr) -> Expr:
    """``1 - exp(-x)`` from ``exp(x) - 1``."""
    return rise / (1 + rise)


def _half_exp(x: Expr) -> Expr:
    root = exp(0.5 * x)
    return 0.5 * root * root


def _log_twice(x: Expr) -> Expr:
    return apply("log", x) + math.log(2)
