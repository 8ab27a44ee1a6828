"""The mass and the tails of the Poisson distribution."""

import math

from probops.formula.control import cond
from probops.formula.gamma_function import LOG_2PI, stirling_error_from_one
from probops.formula.graph import Expr
from probops.formula.operations import log, maximum, where
from probops.special.deviance import Mean, deviance
from probops.special.incomplete_gamma import gamma_point
from probops.special.tail import Tail


def poisson_log_mass(k: Expr, rate: Expr) -> Expr:
    """For ``k = 0`` or ``k >= 1``, in the saddle-point form of Loader (2000)."""
    count = maximum(k, 1)
    exponent = deviance(count, Mean(rate, rate - count, lambda: log(rate)))
    peak = -stirling_error_from_one(count) - (log(count) + LOG_2PI) / 2
    return where(k == 0, 0 - rate, peak - exponent)


def poisson_tail(k: Expr, rate: Expr) -> Tail:
    """For whole ``k >= 0``."""
    mean = Mean(rate, (rate - k) - 1, lambda: log(rate))
    return cond(
        rate < math.inf,
        lambda: gamma_point(k + 1, mean, whole=True).tail.swapped(),
        lambda: Tail.of(False, 0),
    )
