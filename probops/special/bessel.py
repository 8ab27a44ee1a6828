"""The modified Bessel functions of real order."""

import math
from functools import cache

from probops.formula.control import cond, while_loop
from probops.formula.derivatives import frozen
from probops.formula.functions import hypot, sign_of
from probops.formula.gamma_function import LOG_2PI, lgamma
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.hyperbolic import asinh
from probops.formula.operations import (
    exp,
    floor,
    fma,
    limit_product,
    log,
    log1p,
    minimum,
    negligible,
    polynomial,
    scaled,
    sqrt,
    where,
)
from probops.formula.trigonometric import sin_cos_pi
from probops.special.deviance import exp_remainder

DEBYE = 30
"""From this ``hypot(order, x)`` on, `debye_sum` is exact to rounding."""


def bessel_i(order: Value, x: Value) -> Expr:
    """The modified Bessel function of the first kind. A negative `x` needs a whole order."""
    return times_i(as_expr(order), as_expr(x), abs(as_expr(x)))


def bessel_k(order: Value, x: Value) -> Expr:
    """The modified Bessel function of the second kind, for ``x >= 0``."""
    return exp(log_bessel_k(order, x))


def log_bessel_i(order: Value, x: Value) -> Expr:
    """The logarithm of `bessel_i`, for ``order > -1`` and ``x >= 0``. It does not overflow."""
    return where(as_expr(x) == math.inf, x, log_scaled_i(as_expr(order), as_expr(x)) + x)


def log_bessel_k(order: Value, x: Value) -> Expr:
    """The logarithm of `bessel_k`, finite long after that is out of range."""
    return log_scaled_k(as_expr(order), as_expr(x)) - x


def times_i(order: Expr, x: Expr, exponent: Expr) -> Expr:
    """``I(x) exp(exponent - abs(x))`` at any order, by the reflections of DLMF 10.27 and 10.34."""
    is_whole, size = floor(order) == order, sign_of(x) * x
    is_reflected = order <= -1
    own = where(is_reflected, -order, order)
    value = exp(log_scaled_i(own, size) + exponent)
    # The first order of I_1 at 0, whose logarithm has no slope to give.
    value = where((size == 0) & (own == 1), size / 2, where(exponent == math.inf, exponent, value))

    def second_kind() -> Expr:
        sine = sin_cos_pi(own)[0]
        return 2 / math.pi * scaled(sine, exp(log_scaled_k(own, size) + (exponent - 2 * size)))

    value += cond(is_reflected, second_kind, lambda: 0)
    is_odd = is_whole & (2 * floor(order / 2) != order)
    return where((x < 0) & ~is_whole, math.nan, where(is_odd, sign_of(x), 1) * value)


def log_scaled_i(order: Expr, x: Expr) -> Expr:
    """``log(I(x)) - x``, for ``order > -1`` and ``x >= 0``."""
    size = hypot(order, x)

    def by_series() -> Expr:
        lead = limit_product(order, log(x) - math.log(2)) - lgamma(order + 1)
        return lead + log(bessel_series(order + 1, x * x / 4)) - x

    def by_expansion() -> Expr:
        rise = order * (order / (size + x))
        slant = cond(
            x > 1e-100 * order, lambda: log1p((order + rise) / x), lambda: log(2 * order) - log(x)
        )
        return rise - order * slant + log(debye_sum(order, size)) - (log(size) + LOG_2PI) / 2

    return where((x < 0) | (order <= -1), math.nan, cond(size < DEBYE, by_series, by_expansion))


def bessel_series(a: Expr, x: Expr) -> Expr:
    """``0F1(; a; x)``, or ``1 + x / a + x^2 / (2 a (a + 1)) + ...``, two terms to a division."""

    def add(n: Expr, term: Expr, total: Expr) -> tuple[Expr, ...]:
        second = (n + 2) * (a + (n + 1))
        lead = term * x / ((n + 1) * (a + n) * second)
        return n + 2, lead * x, fma(lead, second + x, total)

    return while_loop(
        lambda n, term, total: ~negligible(term, total), add, (0, 1, 1), maximum_iterations=40
    )[2]


def debye_sum(order: Expr, size: Expr, terms: int = 16) -> Expr:
    """The series of DLMF 10.41.3, in powers of ``1 / size`` so that it serves order 0 too."""
    inverse = 1 / size
    square = (order * inverse) ** 2
    return polynomial(inverse, [polynomial(square, own) for own in _debye_polynomials(terms)])


@cache
def _debye_polynomials(terms: int) -> list[list[float]]:
    """The coefficients of ``U_k(p) / p^k`` in ``p^2``, by the recurrence DLMF 10.41.9."""
    rows = [[1.0]]
    for k in range(terms - 1):
        row = [0.0] * (k + 2)
        for j, coefficient in enumerate(rows[-1]):
            power = k + 2 * j
            row[j] += coefficient * (power / 2 + 1 / (8 * (power + 1)))
            row[j + 1] -= coefficient * (power / 2 + 5 / (8 * (power + 3)))
        rows.append(row)
    return rows


def log_scaled_k(order: Expr, x: Expr) -> Expr:
    """``log(K(x)) + x``, by the trapezoidal rule on DLMF 10.32.9 about the integrand's peak."""
    v = abs(order)
    size = hypot(v, x)
    # At u from its peak, the exponent has fallen by right * R(u) + left * R(-u), R exp's remainder.
    right = size / 2 + v / 2
    slant = cond(x > 1e-100 * v, lambda: asinh(v / x), lambda: log(2 * v) - log(x))
    step = frozen(minimum(0.5 / sqrt(size), 0.15))

    def fall(log_weight: Expr, u: Expr) -> Expr:
        """The weight is ``right * exp(log_weight)``, which may underflow."""
        return cond(
            u < 40,
            lambda: right * exp(log_weight) * exp_remainder(u),
            lambda: exp(log(right) + log_weight + u),
        )

    def add(k: Expr, total: Expr, _: Expr) -> tuple[Expr, ...]:
        u = k * step
        term = exp(-fall(as_expr(0.0), u) - fall(-2 * slant, -u))
        is_spent = negligible(term, total)
        return where(k < 0, k - 1, where(is_spent, -1, k + 1)), total + term, is_spent & (k < 0)

    def inside() -> Expr:
        start = 0, 0, False
        _, total, _ = while_loop(lambda *s: ~s[-1], add, start, maximum_iterations=2**14)
        return v * slant - v * (v / (size + x)) + log(total * (step / 2))

    outside = where(x == 0, math.inf, where(x == math.inf, -math.inf, math.nan))
    return cond((x > 0) & (size < math.inf), inside, lambda: outside + 0 * v)
