"""The transcendental primitives in terms of arithmetic, for a target with no vector library.

Each is within 2 ULP and has no branches. The reductions are those of Cody and Waite (1980). The
float32 logarithms serve positive normal numbers alone; `probops.formula.single` sees to the rest.
"""

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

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


class Format(NamedTuple):
    """A binary floating-point format, and what the functions need to reach its precision."""

    fraction: int
    """The bits that follow the exponent."""
    bias: int
    log2: tuple[float, float]
    exp_range: tuple[float, float]
    """Beyond these, ``exp`` is 0 or infinite."""
    exp: tuple[float, ...]
    atanh: tuple[float, ...]

    @property
    def rounder(self) -> float:
        return 1.5 * 2.0**self.fraction

    @property
    def one(self) -> int:
        return self.bias << self.fraction

    @property
    def negligible(self) -> float:
        """Below this, ``expm1`` and ``log1p`` are their argument."""
        return 2.0 ** -(self.fraction + 2)


DOUBLE = Format(52, 1023, (LOG2_HIGH, LOG2_LOW), (-745.2, 710), tables.EXP, tables.ATANH)
_LOG2_SHORT = float.fromhex("0x1.62e4p-1")
SINGLE = Format(
    23, 127, (_LOG2_SHORT, math.log(2) - _LOG2_SHORT), (-104, 89), tables.EXP[:6], tables.ATANH[:4]
)


def _reduce_exp(form: Format, x: Expr) -> tuple[Expr, Expr, Expr]:
    """``k`` and ``r`` with ``x = k log(2) + r``, and ``expm1(r) - r``."""
    k = fma(x, 1 / math.log(2), form.rounder) - form.rounder
    r = fma(k, -form.log2[1], fma(k, -form.log2[0], x))
    return k, r, r * r * polynomial(r, form.exp)


def _power_of_two(form: Format, k: Expr) -> Expr:
    return from_bits(to_bits(k + (form.rounder + form.bias)) << form.fraction)


def _exp(form: Format, x: Expr) -> Expr:
    least, most = form.exp_range
    # A product that underflows stalls the processor, so lanes bound for 0 get there by selection.
    is_zero = x < least
    k, r, rest = _reduce_exp(form, where(is_zero, 0, where(x > most, most, x)))
    # Two factors reach both the subnormals and the first power that overflows.
    half = fma(k, 0.5, form.rounder) - form.rounder
    power = (1 + (r + rest)) * _power_of_two(form, half) * _power_of_two(form, k - half)
    return where(is_zero, 0, power)


def _expm1(form: Format, x: Expr) -> Expr:
    k, r, rest = _reduce_exp(form, clip(x, -40, form.exp_range[1]))
    half_scale = _power_of_two(form, k - 1)
    result = 2 * fma(half_scale, rest, fma(half_scale, r, half_scale - 0.5))
    return where(abs(x) < form.negligible, x, result)


def _reduce_log(form: Format, x: Expr) -> tuple[Expr, Expr]:
    """``k`` and ``f`` with ``x = 2^k (1 + f)``, ``1 + f`` within a factor of sqrt(2) of 1."""
    unit = 1 << form.fraction
    root_half = form.one - 2 * unit + round(math.sqrt(2) * unit)
    shifted = to_bits(x) + (form.one - root_half)
    # The last bits of the float `unit` count whole numbers.
    biased = from_bits((shifted >> form.fraction) | (form.one + form.fraction * unit))
    return biased - (unit + form.bias), from_bits((shifted & (unit - 1)) + root_half) - 1


def _reduce_any_log(x: Expr) -> tuple[Expr, Expr]:
    is_subnormal = x < sys.float_info.min
    k, f = _reduce_log(DOUBLE, x * where(is_subnormal, 2.0**54, 1))
    return where(is_subnormal, k - 54, k), f


def _log_from_parts(form: Format, k: Expr, f: Expr, low: Expr) -> Expr:
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f keeps the rounding of s out of the leading term.
    s = f / (2 + f)
    z = s * s
    return fma(k, form.log2[0], f + fma(s, fma(z, polynomial(z, form.atanh), -f), low))


def _with_log_limits(form: Format, x: Expr, result: Expr) -> Expr:
    if form is SINGLE:
        return fma(x, 0, result)
    limit = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, limit)


def _log(form: Format, x: Expr) -> Expr:
    k, f = _reduce_any_log(x) if form is DOUBLE else _reduce_log(form, x)
    return _with_log_limits(form, x, _log_from_parts(form, k, f, k * form.log2[1]))


def _log1p(form: Format, x: Expr) -> Expr:
    total = 1 + x
    k, f = _reduce_log(form, total)
    # What 1 + x rounded away is added back; while k is 0, x itself is the reduced argument.
    # It is a last bit, for which a reciprocal within an eighth will do, with no division.
    rough = from_bits(2 * form.one - to_bits(total))
    lost = where((k == 0) | (k > 64), 0, (x - (total - 1)) * rough)
    result = _log_from_parts(form, k, where(k == 0, x, f), fma(k, form.log2[1], lost))
    return where(abs(x) < form.negligible, x, _with_log_limits(form, total, result))


def _fast_two_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """The sum and its rounding error, where the first term is the larger (Dekker, 1971)."""
    total = large + small
    return total, small - (total - large)


def _pow(x: Expr, y: Expr) -> Expr:
    """``exp(y log x)`` with the logarithm in two parts, since ``y`` magnifies its rounding."""
    k, f = _reduce_any_log(x)
    divisor, divisor_low = _fast_two_sum(2 + 0 * f, f)
    s = f / divisor
    s_low = (f - s * divisor - product_error(s, divisor) - s * divisor_low) / divisor
    z = s * s
    cube = s * z
    cube_low = product_error(s, z) + s * product_error(s, s)
    # The leading coefficient, 2/3, is split off so that the cubic term keeps its low part too.
    third, third_low = cube * (2 / 3), product_error(cube, 2 / 3) + cube * (2.0**-53 / 3)
    rest = cube * z * polynomial(z, [2 / n for n in range(5, 27, 2)])
    high, first = _fast_two_sum(k * LOG2_HIGH, 2 * s)
    high, second = _fast_two_sum(high, third)
    low = k * LOG2_LOW + 2 * s_low / (1 - z) + third_low + cube_low * (2 / 3) + first + second
    high, low = _fast_two_sum(high, rest + low)

    exponent = y * _with_log_limits(DOUBLE, x, high)
    is_ordinary = (abs(exponent) < 709.78) & (abs(y) < 1e290)
    power = _exp(DOUBLE, exponent)
    power = where(is_ordinary, fma(power, fma(y, low, product_error(y, high)), power), power)
    return where((y == 0) | (x == 1), 1, where(isnan(y), y, power))


def _floor(x: Expr) -> Expr:
    nearest = copysign((abs(x) + 2.0**52) - 2.0**52, x)
    return where(abs(x) < 2.0**52, where(nearest > x, nearest - 1, nearest), x)


@cache
def expansions(form: Format) -> dict[str, Callable[..., Expr]]:
    functions: dict[str, Callable[..., Expr]] = {
        "exp": partial(_exp, form),
        "expm1": partial(_expm1, form),
        "log": partial(_log, form),
        "log1p": partial(_log1p, form),
    }
    if form is DOUBLE:
        functions |= {"pow": _pow, "floor": _floor, "product_error": split_product_error}
    return functions
