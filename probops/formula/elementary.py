"""The transcendental primitives in terms of arithmetic, for a target with no vector library.

Each is within 2 ULP and has no branches. The reductions are those of Cody and Waite (1980).
"""

import math
import sys
from collections.abc import Callable

from probops.formula import tables
from probops.formula.graph import Expr
from probops.formula.operations import (
    clip,
    copysign,
    fma,
    from_bits,
    isnan,
    polynomial,
    product_error,
    to_bits,
    where,
)
from probops.formula.primitives import split_product_error

# log(2) in two parts. The first has 32 bits, so its product with an exponent is exact.
LOG2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
LOG2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# Adding this rounds to a whole number, and leaves that number in the low bits.
ROUNDER = 1.5 * 2.0**52
_BIAS = 1023
_ONE = _BIAS << 52
_ROOT_HALF = 0x3FE6A09E667F3BCD


def _reduce_exp(x: Expr) -> tuple[Expr, Expr, Expr]:
    """``k`` and ``r`` with ``x = k log(2) + r``, and ``expm1(r) - r``."""
    k = fma(x, 1 / math.log(2), ROUNDER) - ROUNDER
    r = fma(k, -LOG2_LOW, fma(k, -LOG2_HIGH, x))
    return k, r, r * r * polynomial(r, tables.EXP)


def _power_of_two(k: Expr) -> Expr:
    return from_bits(to_bits(k + (ROUNDER + _BIAS)) << 52)


def _exp(x: Expr) -> Expr:
    # A product that underflows stalls the processor, so lanes bound for 0 get there by selection.
    is_zero = x < -745.2
    k, r, rest = _reduce_exp(where(is_zero, 0, where(x > 710, 710, x)))
    # Two factors reach both the subnormals and 2^1024.
    half = fma(k, 0.5, ROUNDER) - ROUNDER
    return where(is_zero, 0, (1 + (r + rest)) * _power_of_two(half) * _power_of_two(k - half))


def _expm1(x: Expr) -> Expr:
    k, r, rest = _reduce_exp(clip(x, -40, 710))
    half_scale = _power_of_two(k - 1)
    result = 2 * fma(half_scale, rest, fma(half_scale, r, half_scale - 0.5))
    return where(abs(x) < 2.0**-54, x, result)


def _reduce_log(x: Expr) -> tuple[Expr, Expr]:
    """``k`` and ``f`` with ``x = 2^k (1 + f)``, ``1 + f`` within a factor of sqrt(2) of 1."""
    shifted = to_bits(x) + (_ONE - _ROOT_HALF)
    k = from_bits((shifted >> 52) | to_bits(2.0**52)) - (2.0**52 + _BIAS)
    return k, from_bits((shifted & (2**52 - 1)) + _ROOT_HALF) - 1


def _reduce_any_log(x: Expr) -> tuple[Expr, Expr]:
    is_subnormal = x < sys.float_info.min
    k, f = _reduce_log(x * where(is_subnormal, 2.0**54, 1))
    return where(is_subnormal, k - 54, k), f


def _log_from_parts(k: Expr, f: Expr, low: Expr) -> Expr:
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f keeps the rounding of s out of the leading term.
    s = f / (2 + f)
    z = s * s
    return fma(k, LOG2_HIGH, f + fma(s, fma(z, polynomial(z, tables.ATANH), -f), low))


def _with_log_limits(x: Expr, result: Expr) -> Expr:
    limit = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, limit)


def _log(x: Expr) -> Expr:
    k, f = _reduce_any_log(x)
    return _with_log_limits(x, _log_from_parts(k, f, k * LOG2_LOW))


def _log1p(x: Expr) -> Expr:
    total = 1 + x
    k, f = _reduce_log(total)
    # What 1 + x rounded away is added back; while k is 0, x itself is the reduced argument.
    # It is a last bit, for which a reciprocal within an eighth will do, with no division.
    rough = from_bits(2 * _ONE - to_bits(total))
    lost = where((k == 0) | (k > 64), 0, (x - (total - 1)) * rough)
    result = _log_from_parts(k, where(k == 0, x, f), fma(k, LOG2_LOW, lost))
    return where(abs(x) < 2.0**-54, x, _with_log_limits(total, result))


def _two_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    total = large + small
    return total, small - (total - large)


def _pow(x: Expr, y: Expr) -> Expr:
    """``exp(y log x)`` with the logarithm in two parts, since ``y`` magnifies its rounding."""
    k, f = _reduce_any_log(x)
    divisor, divisor_low = _two_sum(2 + 0 * f, f)
    s = f / divisor
    s_low = (f - s * divisor - product_error(s, divisor) - s * divisor_low) / divisor
    z = s * s
    cube = s * z
    cube_low = product_error(s, z) + s * product_error(s, s)
    # The leading coefficient, 2/3, is split off so that the cubic term keeps its low part too.
    third, third_low = cube * (2 / 3), product_error(cube, 2 / 3) + cube * (2.0**-53 / 3)
    rest = cube * z * polynomial(z, [2 / n for n in range(5, 27, 2)])
    high, first = _two_sum(k * LOG2_HIGH, 2 * s)
    high, second = _two_sum(high, third)
    low = k * LOG2_LOW + 2 * s_low / (1 - z) + third_low + cube_low * (2 / 3) + first + second
    high, low = _two_sum(high, rest + low)

    exponent = y * _with_log_limits(x, high)
    is_ordinary = (abs(exponent) < 709.78) & (abs(y) < 1e290)
    power = _exp(exponent)
    power = where(is_ordinary, fma(power, fma(y, low, product_error(y, high)), power), power)
    return where((y == 0) | (x == 1), 1, where(isnan(y), y, power))


def _floor(x: Expr) -> Expr:
    nearest = copysign((abs(x) + 2.0**52) - 2.0**52, x)
    return where(abs(x) < 2.0**52, where(nearest > x, nearest - 1, nearest), x)


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "floor": _floor,
    "product_error": split_product_error,
}
