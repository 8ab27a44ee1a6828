"""The incomplete gamma and beta functions as users call them, with any arguments."""

import math
from typing import Any

from probops.formula.control import cond, subroutine
from probops.formula.graph import Expr, Value
from probops.formula.operations import log, where
from probops.special.deviance import Mean
from probops.special.incomplete_beta import beta_point, share_of
from probops.special.incomplete_gamma import gamma_point
from probops.special.tail import Tail


def gammainc(a: Value, x: Value) -> Expr:
    """The regularised lower incomplete gamma function, for ``a > 0`` and ``x >= 0``."""
    return _gamma_tail(a, x).probability(False)


def gammaincc(a: Value, x: Value) -> Expr:
    """``1 - gammainc(a, x)``, to full relative accuracy."""
    return _gamma_tail(a, x).probability(True)


def betainc(a: Value, b: Value, x: Value) -> Expr:
    """The regularised incomplete beta function, for ``a, b > 0`` and `x` from 0 to 1."""
    return _beta_tail(a, b, x).probability(False)


def betaincc(a: Value, b: Value, x: Value) -> Expr:
    """``1 - betainc(a, b, x)``, to full relative accuracy."""
    return _beta_tail(a, b, x).probability(True)


@subroutine
def _gamma_tail(a: Any, x: Any) -> Tail:
    is_valid = (a > 0) & (a < math.inf) & (x >= 0)
    return cond(
        is_valid & (x < math.inf),
        lambda: gamma_point(a, Mean(x, x - a, lambda: log(x))).tail,
        lambda: Tail.of(True, where(is_valid, 0, math.nan)),
    )


@subroutine
def _beta_tail(a: Any, b: Any, x: Any) -> Tail:
    is_valid = (a > 0) & (b > 0) & (a + b < math.inf) & (x >= 0) & (x <= 1)
    return cond(
        is_valid,
        lambda: beta_point(a, b, share_of(x, a, b)).tail,
        lambda: Tail.of(True, math.nan),
    )
