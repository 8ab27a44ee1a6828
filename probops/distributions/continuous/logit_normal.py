"""The logit-normal distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.normal import Normal
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, log, positive, real, sigmoid, softplus, where
from probops.objects.parameters import Param
from probops.special.inversion import search_peak
from probops.special.logistic import complement, logit
from probops.special.normal import normal_tail
from probops.special.tail import Tail


class LogitNormal(Continuous):
    """A proportion whose log odds are normal.

    The support is the open interval from 0 to 1. SciPy: ``johnsonsb(-loc / scale, 1 / scale)``.
    R: ``logitnorm::dlogitnorm(x, loc, scale)``.

    Parameters
    ----------
    loc
        The mean of the log odds.
    scale
        Their standard deviation, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.LogitNormal(0, 2).median()
    np.float64(0.5)
    """

    loc = Param(real)
    scale = Param(positive)
    support = Domain(0, 1)

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        return Normal._log_prob(_log_odds(x), loc, scale) - log(x) - log(complement(x))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        return normal_tail((_log_odds(x) - loc) / scale)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return sigmoid(Normal._quantile(p, upper, loc, scale))

    @staticmethod
    def _mode(loc: Expr, scale: Expr) -> Expr:
        """NaN where two peaks are equally high."""

        def log_density(y: Expr) -> Expr:
            return -0.5 * ((y - abs(loc)) / scale) ** 2 + softplus(y) + softplus(-y)

        y = search_peak(log_density, abs(loc), abs(loc) + scale * scale)
        return where((loc == 0) & (scale * scale > 2), math.nan, sigmoid(where(loc < 0, -y, y)))

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean = start.sample.means(_offset, 0)[0]
        start.set("scale", np.sqrt(start.sample.means(_offset, start.set("loc", mean))[1]))


def _log_odds(x: Expr) -> Expr:
    return log(x) - log(complement(x)) if x.op == "exp" else logit(x)


def _offset(x: Expr, centre: Expr) -> tuple[Expr, Expr]:
    return logit(x) - centre, (logit(x) - centre) ** 2
