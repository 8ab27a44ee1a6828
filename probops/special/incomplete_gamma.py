"""The regularised incomplete gamma function, both tails, and its inverse."""

import math

import numpy as np

from probops.formula.control import cond, subroutine
from probops.formula.gamma_function import (
    LOG_2PI,
    log_gamma_1p,
    stirling_error,
    stirling_error_from_one,
)
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, fma, log, maximum, sqrt, where
from probops.special.deviance import Mean, deviance
from probops.special.expansions import (
    SMALL_SHAPE,
    continued_fraction,
    gamma_series,
    is_central,
    small_shape_tail,
    uniform_tail,
)
from probops.special.inversion import Point, log_tails, solve_tail
from probops.special.normal import normal_quantile
from probops.special.tail import Tail
from probops.special.units import Wide

# Below exp(this), the lower tail is x^a / gamma(1 + a) to rounding.
POWER_LAW = -40


def gamma_point(a: Expr, x: Mean, *, whole: bool = False) -> Point:
    """The standard gamma distribution of shape `a` at a finite ``x >= 0``.

    `whole` promises a shape of at least 1, which spares the code for small ones.
    """
    exponent = deviance(a, x, relative=True)
    stirling = stirling_error_from_one(a) if whole else stirling_error(a)
    log_density = (log(a) - LOG_2PI) / 2 - stirling - exponent

    def near_zero() -> Tail:
        log_x = x.log()

        def log_lead(shape: Expr) -> Expr:
            # A multiple of a tiny shape needs only the first order, so the rest can be hoisted.
            return shape * log_x - where(shape > a, -np.euler_gamma * shape, log_gamma_1p(a))

        return small_shape_tail(a, 1 + abs(log_x), log_lead, lambda n: -x.value)

    tail = cond(
        is_central(a, exponent),
        lambda: _central(a, exponent, x.excess, -stirling),
        lambda: cond(
            (a < SMALL_SHAPE) & (x.value < 2) & (not whole),
            near_zero,
            lambda: _outer(a, x.value, x.excess, log_density),
        ),
    )
    return Point(tail, log_density, -x.excess)


@subroutine
def _central(a: Expr, exponent: Expr, excess: Expr, stirling: Expr) -> Tail:
    return uniform_tail(a, exponent, excess, stirling, skew=1.0, spread=0.0)


@subroutine
def _outer(a: Expr, x: Expr, excess: Expr, log_density: Expr) -> Tail:
    def legendre() -> Expr:
        """DLMF 8.9.2 in its even form, with each term divided by the first."""
        unit = 1 / (excess + 1)
        fraction = continued_fraction(
            as_expr(1.0),
            lambda n, k: (((n + k) * unit) * ((a - (n + k)) * unit), fma(n + k, 2 * unit, 1)),
        )
        return unit * fraction

    upper = (excess >= 1) & (x >= 2)
    return Tail(upper, log_density, cond(upper, legendre, lambda: gamma_series(a, x) / a))


def gamma_bounds(a: Value, log_lower: Expr, log_upper: Expr) -> tuple[Expr, Expr]:
    """A gamma variable is below the first, or above the second, with at most these chances.

    They are the sub-gamma bounds of Boucheron, Lugosi and Massart (2013), section 2.4.
    """
    reach = math.sqrt(2) * sqrt(a)
    return a - reach * sqrt(-log_lower), a + reach * sqrt(-log_upper) - log_upper


def gamma_quantile(a: Expr, p: Expr, upper: Expr) -> Wide:
    """The point whose lower or `upper` tail is `p`, for ``0 < p <= 1/2``."""
    log_lower, log_upper = log_tails(p, upper)
    log_power_law = log_lower / a + cond(a < 1e300, lambda: log_gamma_1p(a) / a, lambda: log(a) - 1)

    def solve() -> Wide:
        power_law = exp(log_power_law)  # Never above the answer.
        low, high = gamma_bounds(a, log_lower, log_upper)
        # Wilson and Hilferty (1931): the cube root of a gamma variable is nearly normal.
        cube_root = 1 - 1 / (9 * a) + normal_quantile(p, upper) / (3 * sqrt(a))
        guess = maximum(power_law * (1 + power_law / (a + 1)), a * cube_root**3)

        def evaluate(x: Expr) -> Point:
            return gamma_point(a, Mean(x, x - a, lambda: log(x)))

        return Wide.of(solve_tail(evaluate, p, upper, guess, maximum(power_law / 2, low), high))

    return cond(log_power_law < POWER_LAW, lambda: Wide.of(1, log_power_law), solve)
