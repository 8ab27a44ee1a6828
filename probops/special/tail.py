"""One representation from which both tails of a distribution follow, plain and in logs."""

from __future__ import annotations

from typing import NamedTuple

from probops.formula.control import cond
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, log, log1p, where


class Tail(NamedTuple):
    """``factor * exp(log_scale)`` is ``P(X > x)`` if `upper`, else ``P(X <= x)``.

    Whoever makes one picks a side that is not close to 1, so the other follows by subtraction.
    """

    upper: Expr
    log_scale: Expr
    factor: Expr

    @classmethod
    def of(cls, upper: Value, probability: Value) -> Tail:
        return cls(as_expr(upper), as_expr(0.0), as_expr(probability))

    def swapped(self, test: Value = True) -> Tail:
        """With the sides exchanged where `test` holds."""
        return self._replace(upper=self.upper ^ test)

    def probability(self, upper: Value) -> Expr:
        own = self.factor * exp(self.log_scale)
        return where(self.upper ^ upper, 1 - own, own)

    def log_probability(self, upper: Value) -> Expr:
        return cond(
            self.upper ^ upper,
            lambda: log1p(0 - self.factor * exp(self.log_scale)),
            lambda: self.log_scale + log(self.factor),
        )
