"""The log-normal distribution."""

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.normal import Normal
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, exp, expm1, log, minimum, positive, real, sqrt, where
from probops.formula.functions import exprel
from probops.formula.gamma_function import LOG_2PI
from probops.objects.parameters import Param
from probops.special.normal import normal_quantile, normal_tail
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import times_exp
from probops.special.variates import standard_normal


class LogNormal(Continuous):
    """The density ``exp(-z**2 / 2) / (x * scale * sqrt(2 * pi))``, ``z = (log(x) - loc) / scale``.

    The support is ``x > 0``. SciPy: ``lognorm(scale, scale=exp(loc))``.
    R: ``dlnorm(x, loc, scale)``.

    Parameters
    ----------
    loc
        The mean of ``log(x)``.
    scale
        Its standard deviation, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.LogNormal(0, 1).cdf([0, 1])
    array([0. , 0.5])
    """

    loc = Param(real)
    scale = Param(positive)
    support = positive

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = (log(x) - loc) / scale
        return -0.5 * z * z - log(x) - (log(scale) + LOG_2PI / 2)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        return normal_tail((log(x) - loc) / scale)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return exp(loc + scale * normal_quantile(p, upper))

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr) -> Expr:
        return exp(loc + scale * standard_normal(stream))

    @staticmethod
    def _mean(loc: Expr, scale: Expr) -> Expr:
        return exp(loc + scale * (scale / 2))

    @staticmethod
    def _mode(loc: Expr, scale: Expr) -> Expr:
        return exp(loc - scale * scale)

    @staticmethod
    def _stddev(loc: Expr, scale: Expr) -> Expr:
        spread = where(scale < 1e-9, scale, sqrt(-expm1(-scale * scale)))
        return times_exp(spread, loc + scale * scale)

    @staticmethod
    def _skewness(scale: Expr) -> Expr:
        return (expm1(scale * scale) + 3) * scale * sqrt(exprel(minimum(scale * scale, 1e3)))

    @staticmethod
    def _kurtosis(scale: Expr) -> Expr:
        w = expm1(scale * scale)
        return w * (16 + w * (15 + w * (6 + w)))

    @staticmethod
    def _raw_moment(order: Expr, loc: Expr, scale: Expr) -> Expr:
        return exp(order * (loc + order * scale * (scale / 2)))

    @staticmethod
    def _entropy(loc: Expr, scale: Expr) -> Expr:
        return loc + log(scale) + (LOG_2PI + 1) / 2

    _kl = staticmethod(Normal._kl)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.logs()
        start.set("scale", np.hypot(deviation, start.set("loc", mean) - mean))
