"""Functions that are composed from the primitives."""

import math

from probops.formula import tables
from probops.formula.control import cond, while_loop
from probops.formula.derivatives import frozen
from probops.formula.elementary import ROUNDER
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import (
    clip,
    copysign,
    exp,
    expm1,
    floor,
    fma,
    folded,
    from_bits,
    limit_product,
    log,
    log1p,
    minimum,
    polynomial,
    product_error,
    rational,
    sqrt,
    to_bits,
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


def log1m_exp(x: Expr) -> Expr:
    """``log(1 - exp(x))`` for ``x <= 0``, accurate at both ends (Mächler, 2012)."""
    return cond(x > -0.7, lambda: log(0 - expm1(x)), lambda: log1p(-exp(x)))


def exprel(x: Expr) -> Expr:
    """``expm1(x) / x``, smooth through 0."""
    return cond(abs(x) < 0.34, lambda: 1 + x * polynomial(x, tables.EXP), lambda: expm1(x) / x)


def log1p_ratio(x: Expr) -> Expr:
    """``log1p(x) / x``, smooth through 0."""
    square = (x / (2 + x)) ** 2
    near = (2 + square * polynomial(square, tables.ATANH)) / (2 + x)
    return cond(abs(x) < 0.29, lambda: near, lambda: log1p(x) / x)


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


def erfc(x: Expr) -> Expr:
    """``1 - erf(x)``, to full relative accuracy."""
    size = folded(x)
    # As in `normal_factor`, the rounding of the square is taken back.
    factor = 2 * mills(math.sqrt(2) * size) * (1 - where(size < 30, product_error(x, x), 0))
    tail = factor * exp(-x * x)
    return where(x > 0, tail, 2 - tail)


def sign_of(x: Expr) -> Expr:
    """1 or -1, by the sign bit.

    ``sign_of(x) * f(sign_of(x) * x)`` is odd, with the right sign and slope at both zeros.
    """
    return copysign(1, x)


def rint(x: Expr) -> Expr:
    """The nearest whole number; at a tie, the even one."""
    size = abs(x)
    return frozen(where(size < 2.0**52, copysign((size + 2.0**52) - 2.0**52, x), x))


def power_of_two(k: Expr) -> Expr:
    """``2**k`` for a whole `k` from -1022 to 1023. It has no slope."""
    return from_bits(to_bits(k + (ROUNDER + 1023)) << 52)


def binary_exponent(x: Expr) -> Expr:
    """The whole number nearest to ``log2(abs(x))``, but within -1022 and 1022."""
    biased = from_bits((to_bits(abs(x * math.sqrt(2))) >> 52) | to_bits(2.0**52)) - 2.0**52
    return clip(biased - 1023, -1022, 1022)


def exp2(x: Expr) -> Expr:
    """``2**x``, exact at whole numbers."""
    k = clip(floor(x + 0.5), -2000, 2000)
    # Two factors reach both the subnormals and 2^1024.
    half = floor(0.5 * k)
    return exp((x - k) * math.log(2)) * power_of_two(half) * power_of_two(k - half)


def log2(x: Expr) -> Expr:
    """The logarithm to base 2, exact at its powers."""
    k = binary_exponent(x)
    return fma(log(x * power_of_two(-k)), 1 / math.log(2), k)


def log10(x: Expr) -> Expr:
    """The logarithm to base 10, exact at its powers as in Sun's fdlibm (1993)."""
    k = binary_exponent(x)
    high, low = tables.LOG10_2
    return fma(k, high, fma(log(x * power_of_two(-k)), math.log10(math.e), k * low))


def cbrt(x: Expr) -> Expr:
    """The real cube root."""
    size = sign_of(x) * x

    def refined() -> Expr:
        # One step of Newton's method removes the rounding that the exponential magnifies.
        # It restores the slope as well, where that of the logarithm would overflow.
        root = exp(log(where(size < 1e-300, frozen(size), size)) / 3)
        return root - (root - size / (root * root)) / 3

    # At 0 and infinity the square root has the same values and slopes.
    return sign_of(x) * cond((size > 0) & (size < math.inf), refined, lambda: sqrt(size))


def hypot(x: Expr, y: Expr) -> Expr:
    """``sqrt(x**2 + y**2)``, even where the squares are out of range. Its slopes at 0 are 0."""
    square = fma(x, x, y * y)

    def projected() -> Expr:
        # The length is the product with the unit vector, which is also its gradient.
        large = where(abs(x) > abs(y), abs(x), abs(y))
        u, v = frozen(x / large), frozen(y / large)
        norm = sqrt(u * u + v * v)
        length = where((x == 0) & (y == 0), 0, x * (u / norm) + y * (v / norm))
        return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, length)

    return cond((square > 1e-290) & (square < 1e290), lambda: sqrt(square), projected)


def fmod(x: Expr, y: Expr) -> Expr:
    """The exact remainder of ``x / y`` that has the sign of `x`."""
    a, b = sign_of(x) * x, abs(y)

    def at_once() -> Expr:
        # The quotient may have been rounded up to a whole number, and is then 1 too large.
        quotient = floor(a / b)
        rest = (a - quotient * b) - product_error(quotient, b)
        return where(rest < 0, rest + b, rest)

    def long_division() -> Expr:
        start = where((a < math.inf) & (b > 0), a, math.nan)
        # Floats span 2,098 binary places.
        (top,) = while_loop(
            lambda d: 2 * d <= start, lambda d: (2 * d,), (b,), maximum_iterations=2100
        )
        return while_loop(
            lambda rest, d: rest >= b,
            lambda rest, d: (where(rest < d, rest, rest - d), 0.5 * d),
            (start, top),
            maximum_iterations=2100,
        )[0]

    is_ordinary = (b > 1e-270) & (b < 1e270) & (a < 2.0**52 * b)
    return sign_of(x) * cond(is_ordinary, at_once, long_division)
