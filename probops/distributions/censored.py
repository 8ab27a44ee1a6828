"""A distribution of scalars as censored observations see it."""

from __future__ import annotations

import math
from typing import Any

from probops.backend.inputs import ArrayLike
from probops.distributions.base import Distribution
from probops.distributions.scalar import ScalarDistribution
from probops.formula.control import cond, while_loop
from probops.formula.graph import Expr
from probops.formula.operations import exp, expm1, floor, isnan, log, log1p, minimum, where

# Below this share of its tail, an interval's mass is added up from the density instead.
_NARROW = 1e-3
_MOST_COUNTS = 64


class Censored(ScalarDistribution):
    """Its `log_prob` at ``low`` is the log chance of ``low < X <= high``, or the log density."""

    _ranks = {"high": 0}
    _counts = frozenset(_ranks)
    distribution: Any
    high: Any

    def __init__(self, distribution: Distribution, high: ArrayLike) -> None:
        super().__init__(distribution=distribution, high=high, validate=False)
        self._set(_batch_shape=self._joint_batch())

    def _traced_log_prob(self, low: Expr) -> Expr:
        return cond(low < self.high, lambda: self._log_mass(low), lambda: self._exact(low))

    def _exact(self, x: Expr) -> Expr:
        return where(x == self.high, self.distribution._traced_log_prob(x), math.nan)

    def _log_mass(self, low: Expr) -> Expr:
        def look(turn: Expr, *seen: Expr) -> tuple[Expr, ...]:
            tail = self.distribution._tails(where(turn == 0, low, self.high))
            return turn + 1, *seen[2:], tail.log_scale + log(tail.factor), tail.upper

        # A loop, so that the tail is compiled once.
        start = 0, 0, False, 0, False
        _, first, is_past, second, is_upper = while_loop(
            lambda *_: True, look, start, maximum_iterations=2
        )
        larger, smaller = where(is_past, first, second), where(is_past, second, first)
        # Between tails on one side, the nearer less the further. Across the middle, 1 less both.
        on_one_side, slope = _difference(larger, smaller)
        both = exp(first) + exp(second)
        share = where(is_past ^ is_upper, where(is_past, both - 1, 1 - both), 1 / (1 + slope))
        mass = where(is_past ^ is_upper, where(is_past, log(share), log1p(-both)), on_one_side)
        mass = where(share <= 0, -math.inf, mass)
        if self.distribution._is_discrete() and not self.distribution._draws_counts():
            return mass
        return cond(
            (share < _NARROW) & ~isnan(mass), lambda: self._added_up(low, mass), lambda: mass
        )

    def _added_up(self, low: Expr, otherwise: Expr) -> Expr:
        """The counts one by one, or Gauss's rule of three points if the density is flat enough."""
        is_count, half = self.distribution._is_discrete(), self.high / 2 - low / 2
        points = floor(self.high) - floor(low) if is_count else 3

        def add(turn: Expr, first: Expr, total: Expr) -> tuple[Expr, ...]:
            side = where(turn == 0, 0, 2 * turn - 3) * math.sqrt(0.6)
            x = floor(self.high) - turn if is_count else low + half * (1 + side)
            value = self.distribution._traced_log_prob(x)
            first = where(turn == 0, value, first)
            return (
                turn + 1,
                first,
                total + exp(value - first) * (1 if is_count else where(turn == 0, 8, 5) / 18),
            )

        turns, first, total = while_loop(
            lambda turn, *_: turn < points, add, (0, 0, 0), maximum_iterations=_MOST_COUNTS
        )
        if is_count:
            return where((turns == points) & (total > 0), first + log(total), otherwise)
        return where(abs(total - 1) < 1e-7, first + log(total) + log(2 * half), otherwise)


def _difference(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """From the logs of two numbers: that of their difference, and the smaller over it."""
    gap = where(small == -math.inf, -math.inf, minimum(small - large, 0))
    return large + where(gap < -0.7, log1p(-exp(gap)), log(-expm1(gap))), 1 / expm1(0 - gap)
