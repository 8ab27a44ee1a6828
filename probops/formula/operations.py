"""The scalar functions that formulas are written with."""

import math
from collections.abc import Sequence

import numpy as np

from probops.arrays.devices import FLOAT32, DType
from probops.formula.graph import Expr, Value, apply, as_expr


def exp(x: Value) -> Expr:
    """``e**x``."""
    return apply("exp", x)


def expm1(x: Value) -> Expr:
    """``exp(x) - 1``, accurate near 0."""
    return apply("expm1", x)


def log(x: Value) -> Expr:
    """The natural logarithm. That of an `exp` is its argument, even where the `exp` underflows."""
    if isinstance(x, Expr) and x.op == "exp":
        return x.args[0]
    return apply("log", x)


def log1p(x: Value) -> Expr:
    """``log(1 + x)``, accurate near 0."""
    return apply("log1p", x)


def sqrt(x: Value) -> Expr:
    """The square root."""
    return apply("sqrt", x)


def floor(x: Value) -> Expr:
    """The largest whole number that is at most `x`."""
    return apply("floor", x)


def copysign(size: Value, sign: Value) -> Expr:
    """The magnitude of `size` with the sign of `sign`."""
    return apply("copysign", size, sign)


def where(test: Value, if_true: Value, if_false: Value) -> Expr:
    """One of two numbers. Both are computed; see `cond` to skip work."""
    return apply("where", test, if_true, if_false)


def isnan(x: Value) -> Expr:
    """Whether `x` is NaN."""
    return ~apply("eq", x, x)


def minimum(x: Value, bound: Value) -> Expr:
    """The smaller of the two. A NaN in `x` comes through; one in `bound` is ignored."""
    return where(apply("lt", bound, x), bound, x)


def maximum(x: Value, bound: Value) -> Expr:
    """The larger of the two. A NaN in `x` comes through; one in `bound` is ignored."""
    return where(apply("lt", x, bound), bound, x)


def clip(x: Value, low: Value, high: Value) -> Expr:
    return minimum(maximum(x, low), high)


def fma(a: Value, b: Value, c: Value) -> Expr:
    """``a * b + c``, rounded once where the hardware can and twice elsewhere."""
    return apply("fma", a, b, c)


def product_error(a: Value, b: Value) -> Expr:
    """The exact product less the rounded one, for factors and products of 1e-290 to 1e290."""
    return apply("product_error", a, b)


def negligible(term: Value, total: Value) -> Expr:
    """Whether `term` is too small to change `total`, or is NaN.

    Series and continued fractions stop on this and on nothing else. It is a primitive so that a
    derivative of the formula can put the same question to the tangents, which may settle later.
    """
    return apply("negligible", term, total)


def scaled(factor: Value, x: Value) -> Expr:
    """``factor * x``, where a factor of 0 cancels infinities and NaN."""
    return where(as_expr(factor) == 0, 0, as_expr(factor) * x)


def limit_product(factor: Value, x: Value) -> Expr:
    """``factor * x``, with 0 times infinity as 0. Unlike `scaled`, it has a slope at 0."""
    return where((as_expr(factor) == 0) & (abs(as_expr(x)) == math.inf), 0, as_expr(factor) * x)


def folded(x: Value) -> Expr:
    """``abs(x)``, as ``-x`` unless ``x > 0``.

    A smooth function that branches on that same test then has the right derivatives at 0.
    """
    return where(as_expr(x) > 0, x, -as_expr(x))


def polynomial(x: Value, coefficients: Sequence[Value]) -> Expr:
    """By Horner's rule, the constant term first."""
    total = as_expr(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def rational(x: Value, coefficients: tuple[Sequence[float], Sequence[float]]) -> Expr:
    return polynomial(x, coefficients[0]) / polynomial(x, coefficients[1])


def divided_difference(x: Expr, y: Expr, coefficients: Sequence[float]) -> tuple[Expr, Expr]:
    """``p(x)`` and ``(p(y) - p(x)) / (y - x)``, with no subtraction."""
    value, slope = as_expr(coefficients[-1]), as_expr(0.0)
    for coefficient in reversed(coefficients[:-1]):
        value, slope = fma(value, x, coefficient), fma(slope, y, value)
    return value, slope


def rounded(x: Value, dtype: DType) -> Expr:
    """The nearest value of that dtype."""
    return apply("round32", x) if dtype == FLOAT32 else as_expr(x)


def next_above(x: Value, dtype: DType) -> Expr:
    """The smallest value of that dtype that is greater than `x`, for `x` below infinity."""
    info = np.finfo(dtype)
    near = rounded(x, dtype)
    if dtype == FLOAT32:
        # A little over half a spacing rounds to the neighbour, at a power of two as well.
        step = maximum(abs(near) * (0.501 * float(info.eps)), float(info.smallest_subnormal))
        above = rounded(near + step, dtype)
    else:
        bits = to_bits(near + 0.0)
        above = where(near < 0, from_bits(bits - 1), from_bits(bits + 1))
    return where(near == -math.inf, float(info.min), where(near <= x, above, near))


def next_below(x: Value, dtype: DType) -> Expr:
    return -next_above(-as_expr(x), dtype)


def to_bits(x: Value) -> Expr:
    return apply("to_bits", x)


def from_bits(bits: Value) -> Expr:
    return apply("from_bits", bits)


def strictly_inside(x: Expr, low: Value, high: Value, dtype: DType) -> Expr:
    """`x`, or the nearest value of that dtype between the ends if it would not round to one."""
    first, last = next_above(low, dtype), next_below(high, dtype)
    return clip(x, where(first > last, low, first), where(first > last, high, last))
