"""Sums of masses over any number of counts, exact to rounding and at a bounded cost.

Terms near either end of a run of counts are added one by one, under a weight that fades smoothly.
What the weights leave is smooth on the scale of one count, so by Poisson's summation formula its
sum is its integral. The trapezoidal rule gives that, in the log odds of the position in the run.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from probops.formula.control import cond, while_loop
from probops.formula.functions import normal_cdf
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, floor, log, minimum, scaled, sqrt, where

# The weight is a normal tail in log(distance from the end), with this centre and width. It is
# within 1e-17 of 1 up to _NEAREST, and of 0 from _HEAD on.
_CENTRE, _WIDTH = 24, 0.15
_NEAREST, _HEAD = 6, 88
# The rule's error is exp(-2 (pi _WIDTH / _STEP)^2), or 5e-20.
_STEP = 0.1
# Up to here the terms themselves are no more than the heads and the nodes.
_SHORT = 256
# Enough for a run of 1e40.
_MOST_TERMS = 2048

NEARLY_NORMAL = 1e-7
"""A squared skewness or inverse variance whose square is lost in an entropy."""


class Masses(NamedTuple):
    """Sums over counts, in units of ``exp(log_scale)``."""

    log_scale: Expr
    total: Expr
    information: Expr
    """The sum of ``-mass * log(mass)``."""


def sum_masses(log_mass: Callable[[Expr, Expr], Expr], first: Expr, last: Expr) -> Masses:
    """Over the counts from `first` to `last`.

    `log_mass` takes a point as the nearer end and an offset, whose sum might be rounded. It must be
    analytic between the counts, and have any narrow peak within about its own width of an end.
    """
    span = last - first
    is_short = span < _SHORT
    reach = log(span / _NEAREST)
    terms = where(is_short, span + 1, 2 * _HEAD + floor(2 * reach / _STEP) + 1)

    def fade(distance: Expr, sign: Value) -> Expr:
        return normal_cdf(sign * log(distance / _CENTRE) / _WIDTH)

    def node(i: Expr) -> tuple[Expr, Expr, Expr]:
        is_head, is_start = i < 2 * _HEAD, i < _HEAD
        odds = exp((i - (2 * _HEAD + floor(reach / _STEP))) * _STEP)
        rest = span / (1 + odds)
        ahead = where(is_head, where(is_start, i, span - (i - _HEAD)), odds * rest)
        behind = where(is_head, where(is_start, span - i, i - _HEAD), rest)
        share = fade(minimum(ahead, behind), where(is_head, -1, 1))
        return ahead, behind, share * where(is_head, 1, _STEP * ahead * (behind / span))

    def add(i: Expr, peak: Expr, total: Expr, information: Expr) -> tuple[Expr, ...]:
        ahead, behind, weight = cond(is_short, lambda: (i, span - i, as_expr(1.0)), lambda: node(i))
        is_early = ahead < behind
        level = log_mass(where(is_early, first, last), where(is_early, ahead, -behind))
        is_higher = level > peak
        ratio = where(level == -math.inf, 0, exp(where(is_higher, peak - level, level - peak)))
        kept, term = where(is_higher, ratio, 1), weight * where(is_higher, 1, ratio)
        peak = where(is_higher, level, peak)
        return i + 1, peak, kept * total + term, kept * information - scaled(term, level)

    done, peak, total, information = while_loop(
        lambda i, *_: i < terms, add, (0, -math.inf, 0, 0), maximum_iterations=_MOST_TERMS
    )
    return Masses(peak, where(done >= terms, total, math.nan), information)


def summed_entropy(
    log_mass: Callable[[Expr, Expr], Expr], centre: Expr, first: Value, last: Expr
) -> Expr:
    """Of the counts from `first` to `last`, split at a whole `centre` near their mean."""

    def add(side: Expr, total: Expr, information: Expr) -> tuple[Expr, ...]:
        start, end = where(side == 0, first, centre + 1), where(side == 0, centre, last)
        run = sum_masses(log_mass, start, end)
        unit = exp(run.log_scale)
        return side + 1, total + unit * run.total, information + unit * run.information

    _, total, information = while_loop(lambda *_: True, add, (0, 0, 0), maximum_iterations=2)
    # The total is 1 but for errors of the masses, which the other sum shares.
    return information / total


def normal_entropy(log_variance: Expr, squared_skewness: Expr) -> Expr:
    """The entropy of a count that is `NEARLY_NORMAL`, from Edgeworth's expansion."""
    return (log_variance + LOG_2PI + 1) / 2 - squared_skewness / 12


def bell_entropy(
    log_mass: Callable[[Expr], Expr], mean: Expr, variance: Expr, lean: Value, last: Value
) -> Expr:
    """Of a count with tails no heavier than a Poisson's; `lean` is as in `skewed_quantile`."""

    def summed() -> Expr:
        centre, reach = floor(mean), floor(10 * sqrt(variance) + 25)
        first, end = centre - minimum(centre, reach), minimum(centre + reach, last)
        return summed_entropy(lambda k, offset: log_mass(k + offset), centre, first, end)

    return cond(
        variance * NEARLY_NORMAL > 1,
        lambda: normal_entropy(log(variance), lean * lean / variance),
        summed,
    )
