"""The circular functions and their inverses."""

import math

from probops.formula import tables
from probops.formula.control import cond, subroutine
from probops.formula.derivatives import frozen, with_tangent
from probops.formula.functions import binary_exponent, power_of_two, rint, sign_of, small_atan
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import floor, fma, maximum, polynomial, product_error, sqrt, where

# Taylor terms in x^2 of sin(x) / x and cos(x), enough for their derivatives too up to pi / 4.
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(9)]

# No float is within 2^-62 of a multiple of pi / 2, so five words of 2 / pi leave 53 good bits.
_WORDS = 5


def sin(x: Value) -> Expr:
    """The sine."""
    x = as_expr(x)
    return _sin_cos(*_reduce(x))[0]


def cos(x: Value) -> Expr:
    """The cosine."""
    x = as_expr(x)
    return _sin_cos(*_reduce(x))[1]


def tan(x: Value) -> Expr:
    """The tangent."""
    x = as_expr(x)
    sine, cosine = _sin_cos(*_reduce(x))
    return sine / cosine


def small_sin(x: Expr) -> Expr:
    """`sin` from -pi / 2 to pi / 2."""
    return x * polynomial(x * x, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])


def sin_cos_pi(x: Expr) -> tuple[Expr, Expr]:
    """The sine and cosine of ``pi x``, with exact zeros, for `x` below 1e307."""
    quarters = rint(2 * x)
    return _sin_cos(quarters, math.pi * (x - 0.5 * quarters))


def atan2(y: Value, x: Value) -> Expr:
    """The angle of the point ``(x, y)``, from -pi to pi."""
    y, x = as_expr(y), as_expr(x)
    height = sign_of(y) * y
    is_steep = height > abs(x)
    ratio = where(is_steep, -x, height) / where(is_steep, height, x)
    ratio = where((height == 0) & (x == 0), 0, ratio)
    ratio = where((height == math.inf) & (abs(x) == math.inf), sign_of(x), ratio)
    axis = where(is_steep, math.pi / 2, where(sign_of(x) < 0, math.pi, 0))
    return sign_of(y) * (axis + small_atan(ratio))


def asin(x: Value) -> Expr:
    """The inverse sine."""
    x = as_expr(x)
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Expr:
    """The inverse cosine."""
    x = as_expr(x)
    return atan2(sqrt((1 - x) * (1 + x)), x)


def _sin_cos(quarters: Expr, rest: Expr) -> tuple[Expr, Expr]:
    """Of a whole number of quarter turns plus an angle of at most pi / 4."""
    sine, cosine = rest * polynomial(rest * rest, _SINE), polynomial(rest * rest, _COSINE)
    quadrant = quarters - 4 * floor(0.25 * quarters)
    is_odd = (quadrant == 1) | (quadrant == 3)
    sign = where(quadrant < 2, 1, -1)
    return sign * where(is_odd, cosine, sine), sign * where(is_odd, -sine, cosine)


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """`x` as quarter turns and the rest."""

    def near() -> tuple[Expr, Expr]:
        # Cody and Waite (1980): the parts of pi / 2 have exact products with 20 bits.
        quarters, rest = _nearest(x * (2 / math.pi)), x
        for part in tables.HALF_PI:
            rest = fma(quarters, -part, rest)
        return quarters, rest

    def far() -> tuple[Expr, Expr]:
        quarters, rest = _reduce_far(frozen(x))
        return quarters, with_tangent(rest, x)

    return cond(abs(x) > 2.0**20, far, near)


@subroutine
def _reduce_far(x: Expr) -> tuple[Expr, Expr]:
    """Payne and Hanek (1983): only the bits of 2 / pi that give less than whole turns count."""
    # The last bit of x is worth at least 2^(exponent - 53), and a whole turn is 2^2.
    skipped = maximum(floor((binary_exponent(x) - 55) / 52), 0)
    shifted = x * power_of_two(-52 * skipped)
    quarters = high = low = as_expr(0.0)
    for place, word in enumerate(_words_from(skipped), 1):
        digits = word * 2.0 ** (-52 * place)
        for product in (shifted * digits, product_error(shifted, digits)):
            high, error = _two_sum(high, product - 4 * _nearest(0.25 * product))
            whole = _nearest(high)
            quarters, high, low = quarters + whole, high - whole, low + error
    return quarters, (high + low) * (math.pi / 2)


def _words_from(start: Expr) -> list[Expr]:
    """Consecutive words of 2 / pi. A formula cannot index, so each bit of `start` shifts them."""
    words: list[Value] = [*tables.TWO_OVER_PI, *[0.0] * 16]
    for step in (16, 8, 4, 2, 1):
        moves = start >= step
        words = [where(moves, words[i + step], words[i]) for i in range(_WORDS + step - 1)]
        start = where(moves, start - step, start)
    return list(map(as_expr, words))


def _nearest(x: Expr) -> Expr:
    return floor(x + 0.5)


def _two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The sum and its rounding error, whichever term is the larger (Knuth, 1969)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)
