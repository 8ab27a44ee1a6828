"""Hurwitz's zeta function."""

import math

from probops.formula.control import cond, while_loop
from probops.formula.functions import exp2
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import exp, fma, log1p, negligible, where

# Bernoulli's numbers B_2, B_4, ...
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798


def scaled_zeta(s: Expr, q: Expr) -> Expr:
    """``q^(s - 1)`` times the sum of ``(q + k)^-s``, for ``s > 1`` and ``q >= 1``.

    After a few terms, Euler and Maclaurin's formula (DLMF 25.11.43) gives the rest.
    """
    start, inverse = 10 + 1.25 * s, 1 / q

    def add(k: Expr, term: Expr, total: Expr) -> tuple[Expr, ...]:
        return k + 1, exp(-s * log1p((k + 1) * inverse)), total + term

    k, term, total = while_loop(
        lambda k, term, total: (q + k < start) & ~negligible(term, total),
        add,
        (0, 1, 0),
        maximum_iterations=128,
    )
    unit, series = 1 / (q + k), as_expr(0.0)
    for j, number in reversed(list(enumerate(_BERNOULLI, 1))):
        rising = ((s + (2 * j - 1)) * unit) * ((s + 2 * j) * unit)
        series = fma(series, rising, number / math.factorial(2 * j))
    rest = (1 + k * inverse) / (s - 1) + (0.5 + s * unit * series) * inverse
    return total * inverse + where(q + k < start, 0, term * rest)


def zeta_excess(s: Expr) -> Expr:
    """Riemann's ``zeta(s) - 1``, which is infinite unless ``s > 1``."""
    return cond(s > 1, lambda: exp2(1 - s) * scaled_zeta(s, as_expr(2.0)), lambda: math.inf)
