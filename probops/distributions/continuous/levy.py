"""The Lévy distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.half_normal import HalfNormal
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, log, positive, real, sqrt, where
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import Value
from probops.objects.parameters import Param
from probops.special.normal import half_normal_quantile
from probops.special.tail import Tail
from probops.special.units import log_distance


class Levy(Continuous):
    """The time of a first passage: ``loc + scale / Z**2`` for a standard normal ``Z``.

    The support is ``x >= loc``. SciPy: ``levy(loc, scale)``. R: ``rmutil::dlevy(x, loc, scale)``.

    Parameters
    ----------
    loc
        The least value.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Levy(0, 1).median().round(3)
    np.float64(2.198)
    """

    loc = Param(real)
    scale = Param(positive)
    support = real

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _support_ends(loc: Expr) -> tuple[Value, Value]:
        return loc, math.inf

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        value = (log(scale) - LOG_2PI) / 2 - 1.5 * log_distance(x, loc) - scale / (x - loc) / 2
        return where(x == loc, -math.inf, value)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        root = where(x - loc < math.inf, sqrt(abs(x - loc)), 2 * sqrt(x / 4 - loc / 4))
        return HalfNormal._tail(sqrt(scale), root).swapped()

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        z = half_normal_quantile(p, ~upper)
        return loc + scale / z / z

    @staticmethod
    def _mean() -> float:
        return math.inf

    _stddev = _mean

    @staticmethod
    def _skewness() -> float:
        return math.nan

    _kurtosis = _skewness

    @staticmethod
    def _mode(loc: Expr, scale: Expr) -> Expr:
        return loc + scale / 3

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (1 + 3 * np.euler_gamma + math.log(16 * math.pi)) / 2

    @staticmethod
    def _fit_start(start: Start) -> None:
        (median, spread), least = start.quartiles(), start.sample.least
        loc = start.set("loc", least - 0.05 * np.where(median > least, median - least, spread))
        start.set("scale", 0.455 * (median - loc))
