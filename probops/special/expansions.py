"""The series, continued fraction and asymptotic expansion that gamma and beta tails share.

Each loop yields NaN if it meets its bound.
"""

import math
from collections.abc import Callable

from probops.formula.control import while_loop
from probops.formula.functions import mills
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, expm1, fma, negligible, polynomial, sqrt, where
from probops.special import tables
from probops.special.tail import Tail

SMALL_SHAPE = 0.5
"""Below this a lower tail can be so near 1 that the upper one needs `small_shape_tail`."""

LARGE_SIZE = 12
_MOST_TERMS = 400
# Enough to give the smallest float all its digits.
_BOOST = 2.0**64
_TERMS_PER_DIVISION = 4


def is_central(size: Expr, deviance: Expr) -> Expr:
    """Whether `uniform_tail` applies. Elsewhere the loops end within about a hundred terms."""
    return (size >= LARGE_SIZE) & (2 * deviance <= size)


def uniform_tail(
    size: Expr, deviance: Expr, excess: Expr, stirling: Expr, skew: Value, spread: Value
) -> Tail:
    """Temme's (1979) uniform expansion about the normal tail, for beta and gamma alike.

    For a beta with ``p = a / (a + b)`` and ``q = 1 - p``, `size` is ``a q``, `skew` ``q - p`` and
    `spread` ``p q``; a gamma is the limit ``p = 0``. `stirling` is the normaliser's Stirling
    error. The backward recurrence is that of Gil, Segura and Temme (2012).
    """
    upper, inverse = excess > 0, 1 / size
    sign, unit = where(upper, 1, -1), sqrt(inverse)
    # At the very centre the root has no derivative, but its limit, in `excess`, does.
    root = where(deviance > 1e-40, sqrt(2 * deviance), sign * excess * unit)
    zeta = sign * root * unit
    terms = [polynomial(spread, coefficients) for coefficients in tables.UNIFORM_EXPANSION]
    for n in reversed(range(len(terms) - 2)):
        terms[n] = fma(terms[n + 2] * (n + 2), inverse, terms[n])
    even, odd = (polynomial(zeta * zeta, terms[first::2]) for first in (0, 1))
    correction = fma(even, skew, zeta * odd) * exp(stirling) * (unit / math.sqrt(2 * math.pi))
    return Tail(upper, -deviance, fma(sign, correction, mills(root)))


def small_shape_tail(
    shape: Expr, reach: Expr, log_lead_of: Callable[[Expr], Expr], rise: Callable[[Expr], Expr]
) -> Tail:
    """The tails where the lower is ``exp(log_lead) (1 + a sum(c_n / (a + n)))``, ``n >= 1``.

    ``c_n`` is ``c_(n-1) rise(n) / n``. Everything in the upper tail is in proportion to `a`, so
    it keeps its relative accuracy as `a` goes to 0. Where its terms, which are at most about
    ``a * reach``, would be subnormal, they are found for a multiple of the shape.
    """
    is_tiny = shape * reach < 1e-300
    a = shape * where(is_tiny, _BOOST, 1)
    log_lead = log_lead_of(a)

    def add(n: Expr, coefficient: Expr, total: Expr) -> tuple[Expr, ...]:
        coefficient = coefficient * rise(n + 1) / (n + 1)
        return n + 1, coefficient, total + coefficient / (a + (n + 1))

    _, last, total = while_loop(
        lambda n, coefficient, total: ~negligible(coefficient, 1),
        add,
        (0, 1, 0),
        maximum_iterations=_MOST_TERMS,
    )
    rest = a * where(negligible(last, 1), total, math.nan)
    rise_of_lead = expm1(log_lead)
    upper = -rise_of_lead - (1 + rise_of_lead) * rest
    is_upper = upper < 0.5
    log_scale = where(is_upper, where(is_tiny, -math.log(_BOOST), 0), log_lead)
    return Tail(is_upper, log_scale, where(is_upper, upper, 1 + rest))


def gamma_series(a: Expr, x: Expr) -> Expr:
    """``1 + x / (a + 1) + x^2 / ((a + 1) (a + 2)) + ...``, four terms to a division."""
    unit = 1 / (a + 1)  # Scaling by this keeps the products of four from overflowing.
    y = x * unit

    def add(n: Expr, term: Expr, total: Expr) -> tuple[Expr, ...]:
        numerator, denominator = as_expr(1.0), as_expr(1.0)
        for k in reversed(range(1, _TERMS_PER_DIVISION)):
            denominator = denominator * fma(n + k, unit, 1)
            numerator = fma(numerator, y, denominator)
        lead = term * y / (denominator * fma(n, unit, 1))
        return (
            n + _TERMS_PER_DIVISION,
            lead * y ** (_TERMS_PER_DIVISION - 1),
            fma(lead, numerator, total),
        )

    _, last, total = while_loop(
        lambda n, term, total: ~negligible(term, total),
        add,
        (0, 1, 1),
        maximum_iterations=_MOST_TERMS // _TERMS_PER_DIVISION,
    )
    return where(negligible(last, total), total, math.nan)


def continued_fraction(first: Expr, terms: Callable[[Expr, int], tuple[Expr, Expr]]) -> Expr:
    """``1 / (first + a_1 / (b_1 + a_2 / (b_2 + ...)))``; ``terms(n, k)`` is term ``n + k``.

    It runs the three-term recurrence on the denominators ``B`` and on ``A - value B`` in place of
    the numerators ``A``. That yields each change of the value itself, not a rounded difference,
    and needs one division for four terms. The terms must be scaled so that four do not overflow.
    """

    def extend(n: Expr, value: Expr, change: Expr, old_e: Expr, old_b: Expr) -> tuple[Expr, ...]:
        e, b = as_expr(0.0), as_expr(1.0)
        for k in range(_TERMS_PER_DIVISION):
            top, bottom = terms(n, k)
            if k == 0:
                # Starting from 0, not from 1 / first, keeps a small first term from cancelling.
                top, bottom = where(n == 0, 1, top), where(n == 0, first, bottom)
            old_e, e = e, fma(bottom, e, top * old_e)
            old_b, b = b, fma(bottom, b, top * old_b)
        inverse = 1 / b
        change = e * inverse
        old_b = old_b * inverse
        return (
            n + _TERMS_PER_DIVISION,
            value + change,
            change,
            old_e * inverse - change * old_b,
            old_b,
        )

    _, value, change, _, _ = while_loop(
        lambda n, value, change, *_: ~negligible(change, value),
        extend,
        (0, 0, 1, 1, 0),
        maximum_iterations=_MOST_TERMS // _TERMS_PER_DIVISION,
    )
    return where(negligible(change, value), value, math.nan)
