"""The Gompertz distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    cond,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    nonnegative,
    positive,
    where,
)
from probops.formula.functions import exprel
from probops.objects.parameters import Param
from probops.special.gamma_function import scaled_e1
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import multiple_of


class Gompertz(Continuous):
    """A lifetime whose hazard grows exponentially, with sf ``exp(-c * expm1(rate * x))``.

    Here ``c`` is the concentration, and the hazard at 0 is ``c * rate``. The support is ``x >= 0``.
    SciPy: ``gompertz(concentration, scale=1 / rate)``.
    R: ``flexsurv::dgompertz(x, rate, concentration * rate)``.

    Parameters
    ----------
    concentration, rate
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Gompertz(1, 1).log_hazard([0, 1000])
    array([   0., 1000.])
    """

    concentration = Param(positive)
    rate = Param(positive)
    support = nonnegative

    def __init__(self, concentration: ArrayLike, rate: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(concentration=concentration, rate=rate, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, rate: Expr) -> Expr:
        hazard = _hazard(x, concentration, rate)
        value = Gompertz._log_hazard(x, concentration, rate) - hazard
        return where(hazard == math.inf, -math.inf, value)

    @staticmethod
    def _log_hazard(x: Expr, concentration: Expr, rate: Expr) -> Expr:
        return log(concentration) + log(rate) + rate * x

    @staticmethod
    def _tail(x: Expr, concentration: Expr, rate: Expr) -> Tail:
        hazard = _hazard(x, concentration, rate)
        return Tail.of_hazard(hazard, lambda: log(concentration) + _log_growth(x, rate))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, rate: Expr) -> Expr:
        return _at_hazard(cumulative_hazard(p, upper), concentration, rate)

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, rate: Expr) -> Expr:
        return _at_hazard(-log(stream.uniforms()[0]), concentration, rate)

    @staticmethod
    def _mean(concentration: Expr, rate: Expr) -> Expr:
        return scaled_e1(concentration) / rate

    @staticmethod
    def _mode(concentration: Expr, rate: Expr) -> Expr:
        return maximum(0 - log(concentration), 0) / rate

    @staticmethod
    def _entropy(concentration: Expr, rate: Expr) -> Expr:
        return 1 - log(concentration) - log(rate) - scaled_e1(concentration)

    @staticmethod
    def _fit_start(start: Start) -> None:
        (mean, deviation), most = start.centre(), start.sample.most
        rate = start.set("rate", np.minimum(1 / deviation, 5 / (most - mean)))
        start.set("concentration", 1 / np.expm1(np.minimum(rate * mean + 0.5, 700)))


def _log_growth(x: Expr, rate: Expr) -> Expr:
    t = rate * x
    return where(t > 1, t + log1p(-exp(-t)), log(rate) + log(x) + log(exprel(t)))


def _hazard(x: Expr, concentration: Expr, rate: Expr) -> Expr:
    return multiple_of(concentration, expm1(rate * x), lambda: _log_growth(x, rate))


def _at_hazard(hazard: Expr, concentration: Expr, rate: Expr) -> Expr:
    growth = hazard / concentration

    def extreme() -> Expr:
        log_growth = log(hazard) - log(concentration)
        return where(growth < 1, exp(log_growth - log(rate)), log_growth / rate)

    return cond((growth > 1e-300) & (growth < 1e300), lambda: log1p(growth) / rate, extreme)
