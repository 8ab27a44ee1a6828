"""One representation from which both tails of a distribution follow, plain and in logs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from probops.formula.control import cond
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import clip, exp, expm1, log, log1p, minimum, where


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

    @classmethod
    def of_small(cls, upper: Value, probability: Expr, log_of: Callable[[], Expr]) -> Tail:
        """`log_of` gives the logarithm, and is asked only where the probability may underflow."""
        is_lost = probability < 1e-300
        return cls(as_expr(upper), cond(is_lost, log_of, lambda: 0), where(is_lost, 1, probability))

    @classmethod
    def of_hazard(cls, hazard: Expr, log_of: Callable[[], Expr]) -> Tail:
        """Where the upper tail is ``exp(-hazard)``. `log_of` gives a tiny hazard's logarithm."""
        upper = hazard > 0.7
        lower = cls.of_small(False, -expm1(-hazard), log_of)
        return cls(upper, where(upper, -hazard, lower.log_scale), where(upper, 1, lower.factor))

    @classmethod
    def best_of(
        cls, cdf: Expr | None, sf: Expr | None, log_cdf: Expr | None, log_sf: Expr | None
    ) -> Tail:
        """From whichever of the four are known, at least one."""

        def side(upper: bool, plain: Expr | None, in_logs: Expr | None) -> Tail:
            if in_logs is None:
                assert plain is not None
                return cls.of(upper, clip(plain, 0, 1))
            if plain is None:
                return cls(as_expr(upper), minimum(in_logs, 0), as_expr(1.0))
            return cls.of_small(upper, minimum(plain, 1), lambda: in_logs)

        forms = (False, cdf, log_cdf), (True, sf, log_sf)
        known = [form for form in forms if form[1] is not None or form[2] is not None]
        first, (upper, _, in_logs) = side(*known[0]), known[0]
        own = first.probability(upper)
        if len(known) == 2:
            other = side(*known[1])
        else:
            rest = 1 - own if in_logs is None else 0 - expm1(minimum(in_logs, 0))
            other = cls.of(not upper, rest)
        return cond(own <= 0.5, lambda: first, lambda: other)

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

    def on_side(self, upper: Value) -> Tail:
        """The same, stated for that side even if it is the large one."""
        is_other = self.upper ^ upper
        factor = where(is_other, self.probability(upper), self.factor)
        return Tail(as_expr(upper), where(is_other, 0, self.log_scale), factor)


def cumulative_hazard(p: Expr, upper: Value) -> Expr:
    """``-log P(X > x)`` at the point whose lower or `upper` tail is `p`."""
    return cond(upper, lambda: -log(p), lambda: -log1p(-p))
