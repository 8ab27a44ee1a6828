"""The regularised incomplete beta function, both tails, and its inverse."""

import math
from collections.abc import Callable
from typing import NamedTuple

from probops.formula.control import cond, subroutine
from probops.formula.gamma_function import (
    LOG_2PI,
    log_gamma_1p,
    stirling_error,
    stirling_error_from_one,
)
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import clip, exp, fma, log, log1p, minimum, sqrt, where
from probops.special.deviance import Mean, deviance, product_excess
from probops.special.expansions import (
    LARGE_SIZE,
    SMALL_SHAPE,
    continued_fraction,
    is_central,
    small_shape_tail,
    uniform_tail,
)
from probops.special.gamma_function import log_gamma_slope
from probops.special.incomplete_gamma import POWER_LAW, gamma_bounds
from probops.special.inversion import Point, log_tails, solve_tail
from probops.special.logistic import complement
from probops.special.normal import normal_quantile
from probops.special.tail import Tail
from probops.special.units import Wide


class Share(NamedTuple):
    """A point of the unit interval, with everything that rounding would take from ``x`` alone."""

    x: Expr
    y: Expr
    """``1 - x``."""
    excess: Expr
    """``(a + b) x - a``."""
    log_x: Callable[[], Expr]
    log_y: Callable[[], Expr]


def share_of(x: Expr, a: Expr, b: Expr) -> Share:
    """The point `x`, for those shapes."""
    if x.op == "exp":  # A preimage, which is known better than as a float.
        y = complement(x)
        return Share(x, y, b * x - a * y, lambda: log(x), lambda: where(x < y, log1p(-x), log(y)))
    total = a + b
    lost = where(a < b, a - (total - b), b - (total - a))
    excess = product_excess(total, x, a) + lost * x
    return Share(x, 1 - x, excess, lambda: log(x), lambda: log1p(-x))


def beta_point(shape_a: Value, shape_b: Value, at: Share, *, whole: bool = False) -> Point:
    """The beta distribution at a point; the density is that of the log odds.

    `whole` promises shapes of at least 1, which spares the code for small ones.
    """
    a, b = as_expr(shape_a), as_expr(shape_b)
    total = a + b
    exponent = deviance(
        a, Mean(total * at.x, at.excess, lambda: log(total) + at.log_x()), relative=True
    ) + deviance(b, Mean(total * at.y, -at.excess, lambda: log(total) + at.log_y()), relative=True)
    error = stirling_error_from_one if whole else stirling_error
    stirling = error(total) - error(a) - error(b)
    size = where(a < b, a, b) * (where(a < b, b, a) / total)
    log_density = (log(size) - LOG_2PI) / 2 + stirling - exponent

    def outer() -> Tail:
        # The series and the fraction converge on the side of (a + 1) / (a + b + 2) that x is on.
        upper = at.excess > at.y - at.x
        near, far = where(upper, b, a), where(upper, a, b)
        x, y = where(upper, at.y, at.x), where(upper, at.x, at.y)
        shortfall = where(upper, at.excess, -at.excess)
        return cond(
            (near < SMALL_SHAPE) & (not whole),
            lambda: _near_end(near, far, x, where(upper, at.log_y(), at.log_x())).swapped(upper),
            lambda: Tail(upper, log_density, _fraction(near, far, x, y, shortfall)),
        )

    # The first test is implied, but lets a constant shape remove the expansion from the kernel.
    tail = cond(
        (b >= LARGE_SIZE) & is_central(size, exponent),
        lambda: _central(a, b, size, exponent, at.excess, stirling),
        outer,
    )
    return Point(tail, log_density, -at.excess)


def shrinkage(a: Expr, b: Expr) -> Expr:
    """A factor for two shapes that keeps their sum in range.

    Where it is not 1, the deviances are all that counts, and they shrink by the same factor.
    """
    return where(a + b == math.inf, 0.25, 1)


def beta_tail(a: Expr, b: Expr, at: Share) -> Tail:
    """The tails of `beta_point`, for any finite shapes."""
    unit = shrinkage(a, b)
    tail = beta_point(a * unit, b * unit, at._replace(excess=at.excess * unit)).tail
    return tail._replace(log_scale=tail.log_scale / unit)


@subroutine
def _central(a: Expr, b: Expr, size: Expr, exponent: Expr, excess: Expr, stirling: Expr) -> Tail:
    unit = 1 / (a + b)
    return uniform_tail(size, exponent, excess, stirling, (b - a) * unit, size * unit)


@subroutine
def _near_end(a: Expr, b: Expr, x: Expr, log_x: Expr) -> Tail:
    """DLMF 8.17.7, for a small shape `a`."""
    stretched = where(x > 1e-300, log(x * (1 + b)), log_x + log1p(b))

    def log_lead(a: Expr) -> Expr:
        return a * stretched + log_gamma_slope(b, a) - log_gamma_1p(a)

    return small_shape_tail(a, 1 + abs(stretched) + 1 / b, log_lead, lambda n: (n - b) * x)


@subroutine
def _fraction(a: Expr, b: Expr, x: Expr, y: Expr, shortfall: Expr) -> Expr:
    """The lower tail over ``x^a y^b / B(a, b)``, by DiDonato and Morris (1992), equation 40.

    Their form takes ``shortfall = a - (a + b) x`` as given, so a large shape cancels nothing.
    """
    unit = 1 / (shortfall + 2)
    lead = (shortfall + 1) * unit

    def terms(n: Expr, k: int) -> tuple[Expr, Expr]:
        m = n + k
        before, after = (1 / (a + fma(2, n, 2 * k + side)) for side in (-1, 1))
        common = m * unit * ((b - m) * x * before)
        top = common * ((a + (m - 1)) * before) * ((a + b + (m - 1)) * x * unit)
        return top, fma(m, unit, common) + (a + m) * after * fma(m, (1 + y) * unit, lead)

    return unit * continued_fraction(lead * (a / (a + 1)), terms)


def beta_quantile(shape_a: Value, shape_b: Value, p: Expr, upper: Expr) -> Wide:
    """The odds ``x / (1 - x)`` of the point whose lower or `upper` tail is ``p <= 1/2``."""
    a, b = as_expr(shape_a), as_expr(shape_b)
    log_lower, log_upper = log_tails(p, upper)
    least, most = _log_power_law(a, b, log_lower), -_log_power_law(b, a, log_upper)

    def evaluate(odds: Expr) -> Point:
        y = 1 / (1 + odds)
        x = odds * y
        share = Share(x, y, b * x - a * y, lambda: log(x), lambda: log(y))
        return beta_point(a, b, share)

    def solve() -> Wide:
        low = 1 / _odds_limit(b, a, log_lower, -least)
        high = _odds_limit(a, b, log_upper, most)
        root = _paulson(a, b, normal_quantile(p, upper))
        guess = where(root > 0, a * root**3 / b, where(upper, math.inf, 0))
        guess = clip(guess, exp(least), exp(most))
        return Wide.of(solve_tail(evaluate, p, upper, guess, low, high))

    is_tiny, is_huge = least + log1p(b) < POWER_LAW, log1p(a) - most < POWER_LAW
    return cond(is_tiny | is_huge, lambda: Wide.of(1, where(is_tiny, least, most)), solve)


def _log_power_law(a: Expr, b: Expr, log_lower: Expr) -> Expr:
    """The log odds at which ``odds^a / (a B(a, b))``, a bound of the lower tail, is that tail."""
    return (log_lower + log_gamma_1p(a) - log_gamma_slope(b, a)) / a - log1p(b)


def _odds_limit(a: Expr, b: Expr, log_upper: Expr, log_power_law: Expr) -> Expr:
    """Odds that are exceeded with at most that chance. They are a ratio of gamma variables."""
    half = log_upper - math.log(2)
    top, bottom = gamma_bounds(a, half, half)[1], gamma_bounds(b, half, half)[0]
    ratio = where(bottom > 0, top / bottom * (1 + 1e-15), math.inf)
    return minimum(minimum(ratio, 2 * exp(log_power_law)), 1e307)


def _paulson(a: Expr, b: Expr, z: Expr) -> Expr:
    """The cube root of ``odds b / a``, if both gammas' cube roots were normal (Paulson, 1942)."""
    u, v = 1 / (9 * a), 1 / (9 * b)
    spread = sqrt((1 - u) ** 2 * v + (1 - v) ** 2 * u - z * z * u * v)
    return ((1 - u) * (1 - v) + z * spread) / ((1 - v) ** 2 - z * z * v)
