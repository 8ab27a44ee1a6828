"""The nonnegative pieces that Kullback-Leibler divergences are sums of.

Each is of second order in the difference of its arguments, and is computed from that difference.
"""

import math

from probops.formula.control import cond, subroutine, while_loop
from probops.formula.gamma_function import digamma_error, stirling_error
from probops.formula.graph import Expr
from probops.formula.operations import isnan, limit_product, log1p, where
from probops.special.deviance import exp_remainder
from probops.special.quadrature import gauss_legendre
from probops.special.units import log_ratio, times_exp

_NODES = 8


def log_change(relative: Expr, in_logs: Expr) -> Expr:
    """The logarithm of a ratio, from the ratio less 1 where that is small."""
    return where(abs(relative) < 0.5, log1p(relative), in_logs)


def mass_divergence(mass: Expr, other: Expr, change: Expr) -> Expr:
    """``mass log(mass / other) + other - mass``, given ``change = log(other / mass)``."""
    far = where(other == math.inf, other, other - limit_product(mass, 1 + change))
    value = where(change > 1, far, where(change == 0, 0, mass * exp_remainder(change)))
    # The change is NaN between two masses of 0.
    return where(isnan(change), 0, where(change == -math.inf, math.inf, value))


@subroutine
def shape_divergence(a: Expr, other: Expr) -> Expr:
    """The divergence between gamma distributions of these shapes and one mean."""
    step, slope = other - a, digamma_error(a)

    def by_quadrature() -> Expr:
        def add(i: Expr, total: Expr) -> tuple[Expr, Expr]:
            node, weight = gauss_legendre(_NODES, i)
            return i + 1, total + weight * (slope - digamma_error(a + step * node))

        _, total = while_loop(lambda *_: True, add, (0, 0), maximum_iterations=_NODES)
        return step * total

    stirling = cond(
        abs(step) < a / 4,
        by_quadrature,
        lambda: stirling_error(other) - stirling_error(a) + step * slope,
    )
    # For shapes so small that the slope overflows, the remainder is half of the whole.
    half = exp_remainder(log_ratio(other, a)) / 2
    return half + where(slope == math.inf, half, stirling)


def between_gammas(a: Expr, other: Expr, log_rate_change: Expr) -> Expr:
    """The divergence of gammas, from their shapes and the log of the second rate over the first."""
    log_mean_change = log_ratio(a, other) + log_rate_change
    lead = mass_divergence(other, times_exp(other, log_mean_change), log_mean_change)
    return lead + shape_divergence(a, other)
