"""The logistic function and its relatives, and a probability known together with its complement."""

from __future__ import annotations

from typing import NamedTuple

from probops.formula.graph import Expr, as_expr
from probops.formula.operations import exp, expm1, log, log1p, maximum, where
from probops.special.deviance import product_excess


def softplus(x: Expr) -> Expr:
    """``log(1 + exp(x))``."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


def sigmoid(x: Expr) -> Expr:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def logit(p: Expr) -> Expr:
    return where(p < 0.25, log(p / (1 - p)), log1p((2 * p - 1) / (1 - p)))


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
        p, q, rise = sigmoid(x), sigmoid(-x), expm1(x)
        anchor = where(x < -1, 0, where(x > 1, 1, 0.5))
        offset = where(x < -1, p, where(x > 1, -q, rise / (4 + 2 * rise)))
        return cls(p, q, -softplus(-x), -softplus(x), anchor, offset)

    def excess(self, trials: Expr, successes: Expr) -> Expr:
        """``trials * p - successes``, to full relative accuracy."""
        return product_excess(trials, self.offset, successes - trials * self.anchor)
