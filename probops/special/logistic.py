"""The logistic function and its relatives, and a probability known together with its complement."""

from __future__ import annotations

import math
from typing import NamedTuple

from probops.formula.graph import Expr, as_expr
from probops.formula.operations import exp, expm1, folded, limit_product, log, log1p, sqrt, where
from probops.special.deviance import product_excess
from probops.special.tail import Tail


def logit(p: Expr) -> Expr:
    return where(p < 0.25, log(p / (1 - p)), log1p((2 * p - 1) / (1 - p)))


def complement(p: Expr) -> Expr:
    """``1 - p``. That of an `exp` has the digits that the `exp` loses near 1."""
    return 0 - expm1(log(p)) if p.op == "exp" else 1 - p


class Chance(NamedTuple):
    """A probability `p` and its complement `q`, neither rounded through the other."""

    p: Expr
    q: Expr
    log_p: Expr
    log_q: Expr
    anchor: Expr
    offset: Expr
    """`p` again, as `anchor` (0, 1/2 or 1) plus an offset that has all its digits."""

    @classmethod
    def from_probs(cls, p: Expr) -> Chance:
        return cls(p, 1 - p, log(p), log1p(-p), as_expr(0.0), p)

    @classmethod
    def from_logits(cls, x: Expr) -> Chance:
        small, rise = exp(-folded(x)), expm1(x)
        p, q = (where(x > 0, *pair) / (1 + small) for pair in ((1, small), (small, 1)))
        log_p, log_q = (-(where(x > 0, *pair) + log1p(small)) for pair in ((0, -x), (x, 0)))
        anchor = where(x < -1, 0, where(x > 1, 1, 0.5))
        offset = where(x < -1, p, where(x > 1, -q, rise / (4 + 2 * rise)))
        return cls(p, q, log_p, log_q, anchor, offset)

    @classmethod
    def from_odds(cls, odds: Expr) -> Chance:
        q = 1 / (1 + odds)
        p = where(odds < 1, odds * q, 1 - q)
        return cls(p, q, -log1p(1 / odds), -log1p(odds), as_expr(0.0), p)

    def of_rarer(self) -> Chance:
        """That of the failure if ``p > 1/2``."""
        flip = self.p > 0.5
        p, q = where(flip, self.q, self.p), where(flip, self.p, self.q)
        log_p, log_q = where(flip, self.log_q, self.log_p), where(flip, self.log_p, self.log_q)
        return Chance(p, q, log_p, log_q, as_expr(0.0), p)

    def tail(self) -> Tail:
        """With `p` above and `q` below."""
        rare = self.of_rarer()
        is_lost = rare.p < 1e-300
        return Tail(~(self.p > 0.5), where(is_lost, rare.log_p, 0), where(is_lost, 1, rare.p))

    def entropy(self) -> Expr:
        """Of one trial."""
        return 0 - limit_product(self.p, self.log_p) - limit_product(self.q, self.log_q)

    def skewness(self, trials: Expr) -> Expr:
        """Of the number of successes."""
        variance = trials * self.p * self.q
        return where(variance > 0, (self.q - self.p) / sqrt(variance), math.nan)

    def kurtosis(self, trials: Expr) -> Expr:
        variance = trials * self.p * self.q
        return where(variance > 0, (1 - 6 * self.p * self.q) / variance, math.nan)

    def excess(self, trials: Expr, successes: Expr) -> Expr:
        """``trials * p - successes``, to full relative accuracy."""
        return product_excess(trials, self.offset, successes - trials * self.anchor)


def chance_terms(probs: Expr | None = None, logits: Expr | None = None) -> dict[str, object]:
    """The derived terms of a family that takes one of the two."""
    if logits is None:
        assert probs is not None
        return {"chance": Chance.from_probs(probs), "logits": logit(probs)}
    chance = Chance.from_logits(logits)
    return {"chance": chance, "probs": chance.p}


def coth_remainder(d: Expr) -> Expr:
    """``d coth(d / 2) - 2``, near 0 by Lambert's continued fraction."""
    fraction = as_expr(0.0)
    for odd in range(21, 1, -2):
        fraction = d * d / 4 / (odd + fraction)
    return where(abs(d) < 2, 2 * fraction, abs(d) * (1 + 2 / expm1(abs(d))) - 2)
