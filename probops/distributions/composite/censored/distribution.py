"""A distribution of scalars as censored observations see it."""

from __future__ import annotations

import math

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.distributions.base import Distribution
from probops.distributions.composite.masses import MassRule
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.composite.parts import values_of
from probops.distributions.composite.wrapper import Wrapper
from probops.formula import Expr, cond, floor, log1p, where, while_loop
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.special.tail import Tail

# Coarser than a truncation's, since every observation has an interval of its own.
_RULE = MassRule(1e-3, nodes=3)


class Censored(Wrapper):
    """Its `log_prob` at ``low`` is the log chance of ``low < X <= high``, or the log density."""

    high = Param(is_count=True)

    def __init__(self, distribution: Distribution, high: ArrayLike) -> None:
        super().__init__(distribution=distribution, high=high, validate=False)
        self._set(_batch_shape=self._joint_batch())

    def _traced_log_prob(self, low: Expr) -> Expr:
        return cond(
            low < self.high,
            lambda: self._traced_log_mass(low),
            lambda: where(low == self.high, self.distribution._traced_log_prob(low), math.nan),
        )

    def _traced_log_mass(self, low: Expr) -> Expr:
        dist, (before, after) = self.distribution, self._both_tails(low)
        first, last = low, self.high
        if self._is_discrete():
            first, last = floor(dist._position(first)) + 1, floor(dist._position(last))
        below, above = before.probability(False), after.probability(True)
        if not self._is_discrete():  # A bound at an end of the support moves with that end.
            below, above = where(below == 0, 0, below), where(above == 0, 0, above)

        def by_difference() -> Expr:
            mass = _RULE.mass(dist, before, after, first, last)
            return where(mass.factor == 0, -math.inf, mass.log())  # No mass has no gradient.

        is_most = ~before.upper & after.upper & (below + above < 0.5)
        return cond(is_most, lambda: log1p(0 - (below + above)), by_difference)

    def _both_tails(self, low: Expr) -> tuple[Tail, Tail]:
        """By a loop, so that the tail is compiled once."""

        def look(turn: Expr, *seen: Expr) -> tuple[Expr, ...]:
            return turn + 1, *seen[3:], *self.distribution._tails(where(turn == 0, low, self.high))

        start = 0, *Tail.of(False, 0), *Tail.of(False, 0)
        _, *seen = while_loop(lambda *_: True, look, start, maximum_iterations=2)
        return Tail(*seen[:3]), Tail(*seen[3:])

    # The chance under a mixture is the mixture of the chances under its components.

    @cached
    def _flat(self) -> FlatMixture:
        return self._around_components(Censored, high=self.high)

    def _values(self, method: str, x: Array) -> Array:
        if self._is_formula:
            return super()._values(method, x)
        mass = self._flat.values("log_mass", x)
        if method == "log_mass":
            return mass
        xp, exact = self._placement.xp, values_of(self.distribution, method, x)
        return xp.where(x == self.high, exact, xp.where(x < self.high, mass, math.nan))
