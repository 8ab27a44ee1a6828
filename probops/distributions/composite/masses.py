"""The mass that a scalar distribution has between two points.

It is the difference of two tails on the side where they are small, relative to the larger one.
Where that cancels, the density is added up instead.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from probops.distributions.scalar import ScalarDistribution
from probops.formula import Expr, cond, exp, floor, log, maximum, where, while_loop
from probops.formula.operations import scaled
from probops.special.quadrature import gauss_legendre
from probops.special.tail import Tail

_MOST_ATOMS = 64
# The relative error of a computed tail, for each unit of its logarithm.
_TAIL_ROUNDING = 1e-14


class Mass(NamedTuple):
    """``factor * exp(log_scale)``, found as a difference from ``tail * exp(log_scale)``."""

    log_scale: Expr
    factor: Expr
    tail: Expr

    @classmethod
    def between(cls, start: Tail, end: Tail) -> Mass:
        large = either(start.upper, start, end).on_side(start.upper)
        small = either(start.upper, end, start).on_side(start.upper)
        is_empty = (small.factor == 0) | (small.log_scale == -math.inf)
        taken = where(is_empty, 0, small.factor * exp(small.log_scale - large.log_scale))
        return cls(large.log_scale, maximum(large.factor - taken, 0), large.factor)

    def value(self) -> Expr:
        return scaled(self.factor, exp(self.log_scale))

    def log(self) -> Expr:
        return self.log_scale + log(self.factor)

    def noise(self) -> Expr:
        """A bound on the error of `factor` as a difference."""
        return _TAIL_ROUNDING * self.tail * (2 + abs(self.log_scale + log(self.tail)))

    def share_of(self, whole: Mass) -> Expr:
        return scaled(self.factor, exp(self.log_scale - whole.log_scale)) / whole.factor


class MassRule(NamedTuple):
    """When and how a density is added up."""

    narrow: float
    """The share of its tail below which a difference has cancelled too much."""
    nodes: int
    """Of Gauss's rule."""

    def mass(
        self, dist: ScalarDistribution, start: Tail, end: Tail, first: Expr, last: Expr
    ) -> Mass:
        """Between two tails; from the density where they cancel and their error bound allows that.

        The bound rejects a rule that a kink or a pole in the density has spoilt. The ends of a
        discrete distribution's interval are the positions of atoms, and both count.
        """
        rough = Mass.between(start, end)

        def by_rule() -> Expr:
            level, count = rough.log_scale + log(rough.tail), last - first + 1

            def add(i: Expr, total: Expr) -> tuple[Expr, Expr]:
                x, weight = self._node(i, dist, first, last)
                return i + 1, total + weight * exp(dist._traced_log_prob(x) - level)

            nodes = where(count > _MOST_ATOMS, 3, count) if dist._is_discrete() else self.nodes
            _, total = while_loop(
                lambda i, _: i < nodes, add, (0, 0), maximum_iterations=_MOST_ATOMS
            )
            factor = total * rough.tail
            return where(abs(factor - rough.factor) <= rough.noise(), factor, rough.factor)

        is_narrow = rough.factor < self.narrow * rough.tail
        return rough._replace(factor=cond(is_narrow, by_rule, lambda: rough.factor))

    def _node(
        self, i: Expr, dist: ScalarDistribution, first: Expr, last: Expr
    ) -> tuple[Expr, Expr]:
        length = last - first
        if not dist._is_discrete():
            node, weight = gauss_legendre(self.nodes, i)
            return first + length * node, length * weight
        # Past a few atoms, Simpson's rule for sums: exact for the parabola through three of them.
        count, half = length + 1, floor(length / 2)
        middle = count * length * (length - 1) / (6 * half * (length - half))
        end = count / 2 - middle * half / length
        weight = where(i == 0, count - middle - end, where(i == 1, middle, end))
        is_long = count > _MOST_ATOMS
        offset = where(is_long & (i > 0), where(i == 1, half, length), i)
        return dist._atom(first + offset), where(is_long, weight, 1)


def either(test: Expr, a: Tail, b: Tail) -> Tail:
    """`where`, for tails."""
    upper = (test & a.upper) | (~test & b.upper)
    return Tail(upper, where(test, a.log_scale, b.log_scale), where(test, a.factor, b.factor))
