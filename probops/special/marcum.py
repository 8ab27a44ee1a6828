"""The noncentral gamma distribution: a standard gamma whose shape `a` a Poisson count raises.

Its upper tail is Marcum's Q function. With the count's `mean`, it is half of a noncentral
chi-squared variable of ``2 a`` degrees of freedom and noncentrality ``2 mean``.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from probops.formula.control import cond, while_loop
from probops.formula.derivatives import frozen
from probops.formula.functions import hypot
from probops.formula.gamma_function import LOG_2PI, lgamma, log_gamma_1p
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import (
    exp,
    limit_product,
    log,
    log1p,
    maximum,
    minimum,
    negligible,
    sqrt,
    where,
)
from probops.special.bessel import DEBYE, bessel_series, debye_sum
from probops.special.deviance import Mean, deviance
from probops.special.incomplete_gamma import gamma_point
from probops.special.inversion import log_tails
from probops.special.normal import normal_quantile
from probops.special.quadrature import legendre, weighted_sum
from probops.special.tail import Tail

# Up to this size a tail is a sum of at most 250 terms. Beyond, it is an integral of the density.
_LARGEST_SUM = 128
# The integral ends where the density has fallen by this exponent.
_DEPTH = 39


class _Saddle(NamedTuple):
    """At a point ``y``. The likeliest count there is ``mean * ratio``."""

    size: Expr
    """The root of ``order^2 + 4 mean y``, where ``order = a - 1`` is the Bessel function's."""
    ratio: Mean
    exponent: Expr

    @classmethod
    def at(cls, order: Expr, mean: Expr, y: Expr, log_y: Expr) -> _Saddle:
        square = order * order + 4 * mean * y
        size = cond(
            square < 1e300, lambda: sqrt(square), lambda: hypot(order, 2 * sqrt(mean) * sqrt(y))
        )
        shape = size / 2 + order / 2
        ratio = Mean(y / shape, ((y - mean) - order) / (mean + shape), lambda: log_y - log(shape))
        spread = order * deviance(1, ratio, relative=True)
        return cls(size, ratio, spread + mean * ratio.excess * ratio.excess)


def noncentral_log_density(a: Expr, mean: Expr, y: Expr, log_y: Expr) -> Expr:
    """With Debye's expansion, the large terms of Bessel's function cancel on paper."""
    saddle = _Saddle.at(a - 1, mean, y, log_y)

    def by_series() -> Expr:
        lead = limit_product(a - 1, log_y) - lgamma(a) - mean - y
        return lead + log(bessel_series(a, mean * y))

    def by_expansion() -> Expr:
        factor = debye_sum(a - 1, saddle.size) / sqrt(saddle.size)
        return log(factor) - LOG_2PI / 2 - saddle.exponent

    return cond(
        y == math.inf, lambda: -math.inf, lambda: cond(saddle.size < DEBYE, by_series, by_expansion)
    )


def noncentral_tail(a: Expr, mean: Expr, y: Expr, log_y: Expr) -> Tail:
    saddle = _Saddle.at(a - 1, mean, y, log_y)
    return cond(
        y == math.inf,
        lambda: Tail.of(True, 0),
        lambda: cond(
            saddle.size < _LARGEST_SUM,
            lambda: _by_sum(a, mean, y, log_y),
            lambda: _by_integral(a - 1, mean, saddle),
        ),
    )


def _by_sum(a: Expr, mean: Expr, y: Expr, log_y: Expr) -> Tail:
    """Either tail is a sum of Poisson masses times upper gamma tails, which only grow.

    In the upper tail the masses are the count's. In the lower they are those at `y`, and the tails
    are the count's cdf.
    """
    is_small = a + mean < 0.7
    upper = (is_small & (a * log_y - mean > -0.7)) | (~is_small & (y > a + mean - 1 / 3))
    point = gamma_point(a, Mean(y, y - a, lambda: log_y))

    def upper_start() -> tuple[Expr, ...]:
        _, log_scale, factor = point.tail.on_side(True)
        rise = exp(point.log_density - log_scale) / a
        unit = frozen(where(rise > 1e100, rise, 1))
        return log_scale + log(unit), factor / unit, rise / unit

    log_scale, term, rise = cond(
        upper, upper_start, lambda: (point.log_density - log(a), as_expr(1.0), mean)
    )
    first, second = where(upper, 1, a + 1), where(upper, a + 1, 2)
    own, other = where(upper, mean, y), where(upper, y, mean)

    def add(n: Expr, term: Expr, rise: Expr, total: Expr) -> tuple[Expr, ...]:
        step = own / ((first + n) * (second + n))
        term = (term + rise) * (step * (second + n))
        return n + 1, term, rise * (step * other), total + term

    *_, total = while_loop(
        lambda n, term, rise, total: ~negligible(term, total),
        add,
        (0, term, rise, term),
        maximum_iterations=400,
    )
    total = where(total > 0, total, math.nan)  # It has underflowed.
    is_deep = log_scale - mean < -600
    return Tail(upper, log_scale - mean + where(is_deep, log(total), 0), where(is_deep, 1, total))


def _by_integral(order: Expr, mean: Expr, saddle: _Saddle) -> Tail:
    """By Gauss's rule, in the relative change of the saddle's ratio."""
    size, ratio, exponent = saddle
    upper, count = ratio.excess > 0, mean * ratio.value
    # The exponent is measured in units of the size, to keep it in range.
    lean, bend, depth = order / size, count / size * ratio.value, _DEPTH / size

    def fall(u: Expr) -> Expr:
        gap = deviance(1, Mean(1 + u, u, lambda: log1p(u)), relative=True)
        return u * (ratio.excess + bend * u) + lean * gap

    root = hypot(ratio.excess, sqrt(maximum(2 * lean + 4 * bend, 0) * depth))
    reach = where(upper, 2, -2) * depth / (abs(ratio.excess) + root)
    # One step of Newton's method, from where a parabola has fallen that far.
    reach -= (fall(reach) - depth) / (ratio.excess + 2 * bend * reach + lean * reach / (1 + reach))
    reach = frozen(reach)

    def density(share: Expr) -> Expr:
        u = share * reach
        own = size + 2 * count * u
        return exp(-size * fall(u)) * sqrt(own) * debye_sum(order, own, 9)

    total = weighted_sum(density, legendre(32)) * abs(reach) / math.sqrt(2 * math.pi)
    is_tiny = ratio.value < 1e-100
    log_scale = cond(is_tiny, ratio.log, lambda: 0) - exponent
    return Tail(
        upper, log_scale, where(exponent < math.inf, total * where(is_tiny, 1, ratio.value), 1)
    )


def noncentral_guess(a: Expr, mean: Expr, p: Expr, upper: Expr) -> Expr:
    """Near a quantile: where the root is normal, or else where the first term alone is right."""
    centre = a + mean
    spread = (a + 2 * mean) / (4 * centre)
    root = sqrt(maximum(centre - spread, 0)) + normal_quantile(p, upper) * sqrt(spread)
    power_law = exp((log_tails(p, upper)[0] + mean + log_gamma_1p(a)) / a)
    is_near_zero = (root <= 0) | (power_law * (1 + mean) < a + 1)
    return where(is_near_zero, minimum(power_law, centre), root * root)
