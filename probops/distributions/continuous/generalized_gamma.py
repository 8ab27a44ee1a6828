"""The generalized gamma distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    cond,
    digamma,
    exp,
    lgamma,
    log,
    maximum,
    nonnegative,
    positive,
    sqrt,
)
from probops.formula.gamma_function import LOG_2PI, digamma_error, stirling_error
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special.deviance import Mean, deviance
from probops.special.gamma_type import Base, GammaType
from probops.special.incomplete_gamma import POWER_LAW, gamma_point, gamma_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import Wide, log_ratio, times_exp
from probops.special.variates import standard_gamma


class GeneralizedGamma(Continuous):
    """Stacy's distribution: ``(x / scale)**power`` is a `Gamma` variable of rate 1.

    The support is ``x >= 0``. SciPy: ``gengamma(concentration, power, scale=scale)``.
    R: ``flexsurv::dgengamma.orig(x, power, scale, concentration)``.

    Parameters
    ----------
    concentration
        The shape of that variable, positive. 1 gives the `Weibull`.
    power
        Positive. 1 gives the `Gamma`.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.GeneralizedGamma(1, 2, 1).log_sf(3).round(6)
    np.float64(-9.0)
    """

    concentration = Param(positive)
    power = Param(positive)
    scale = Param(positive)
    support = nonnegative
    _stable = ()  # Terms much larger than their sum cancel.

    def __init__(
        self, concentration: ArrayLike, power: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, power=power, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, power: Expr, scale: Expr) -> Expr:
        a, log_z = concentration, log_ratio(x, scale)

        def near_zero() -> Expr:
            return limit_product(a * power - 1, log_z) + log_ratio(power, scale) - lgamma(a)

        def inside() -> Expr:
            peak = (log(a) - LOG_2PI) / 2 - stirling_error(a) + log(power)
            return peak - deviance(a, _standardised(x, a, power, scale)) - log(x)

        return cond(power * log_z < POWER_LAW, near_zero, inside)

    @staticmethod
    def _tail(x: Expr, concentration: Expr, power: Expr, scale: Expr) -> Tail:
        y = _standardised(x, concentration, power, scale)
        return cond(
            y.value < math.inf, lambda: gamma_point(concentration, y).tail, lambda: Tail.of(True, 0)
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, power: Expr, scale: Expr) -> Expr:
        return _restored(gamma_quantile(concentration, p, upper), power, scale)

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, power: Expr, scale: Expr) -> Expr:
        return _restored(standard_gamma(stream, concentration), power, scale)

    @staticmethod
    def _gamma_type(concentration: Expr, power: Expr, scale: Expr) -> GammaType:
        return GammaType(scale, 1 / power, [Base(concentration)])

    @staticmethod
    def _mode(concentration: Expr, power: Expr, scale: Expr) -> Expr:
        return _restored(Wide.of(maximum(concentration - 1 / power, 0)), power, scale)

    @staticmethod
    def _entropy(concentration: Expr, power: Expr, scale: Expr) -> Expr:
        a = concentration
        # That of the gamma variable's logarithm, in which no pole is left to cancel.
        of_log = (LOG_2PI - log(a) + 1) / 2 + stirling_error(a) + a * digamma_error(a)
        return of_log + digamma(a) / power + log_ratio(scale, power)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.logs()
        a, top = start.set("concentration", 2.0), np.log(start.sample.most)
        power = start.set(
            "power", np.minimum(np.sqrt(1 + 1 / a) / np.sqrt(a) / deviation, 5 / (top - mean))
        )
        start.set("scale", np.exp(mean - (np.log(a) - 0.5 / a) / power))


def _is_square(power: Expr) -> bool:
    return power.op == "const" and power.data == 2


def _standardised(x: Expr, a: Expr, power: Expr, scale: Expr) -> Mean:
    y = (x / scale) ** 2 if _is_square(power) else exp(power * log_ratio(x, scale))
    return Mean(y, y - a, lambda: power * log_ratio(x, scale))


def _restored(y: Wide, power: Expr, scale: Expr) -> Expr:
    def by_logs() -> Expr:
        return times_exp(scale, (log(y.value) + y.exponent) / power)

    return cond((y.exponent == 0) & _is_square(power), lambda: scale * sqrt(y.value), by_logs)
