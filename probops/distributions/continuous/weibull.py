"""The Weibull distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.gumbel import GUMBEL_STDDEV, between_gumbels
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, exp, expm1, log, minimum, nonnegative, positive, sqrt, where
from probops.formula.gamma_function import log_gamma_1p
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special.gamma_function import log_gamma_bend
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_ratio, times_exp


class Weibull(Continuous):
    """The density ``k * z**(k - 1) * exp(-z**k) / scale``, ``z = x / scale``.

    Here ``k`` is the concentration. The support is ``x >= 0``.
    SciPy: ``weibull_min(concentration, scale=scale)``. R: ``dweibull(x, concentration, scale)``.

    Parameters
    ----------
    concentration
        The shape, positive.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Weibull(2, 1).log_sf([3, 100]).round(6)
    array([-9.e+00, -1.e+04])
    """

    concentration = Param(positive)
    scale = Param(positive)
    support = nonnegative

    def __init__(
        self, concentration: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, scale: Expr) -> Expr:
        k, log_z = concentration, log_ratio(x, scale)
        hazard = exp(k * log_z)
        value = log_ratio(k, scale) + limit_product(k - 1, log_z) - hazard
        return where(hazard == math.inf, -math.inf, value)

    @staticmethod
    def _tail(x: Expr, concentration: Expr, scale: Expr) -> Tail:
        log_hazard = concentration * log_ratio(x, scale)
        return Tail.of_hazard(exp(log_hazard), lambda: log_hazard)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, scale: Expr) -> Expr:
        return times_exp(scale, log(cumulative_hazard(p, upper)) / concentration)

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, scale: Expr) -> Expr:
        return times_exp(scale, log(-log(stream.uniforms()[0])) / concentration)

    @staticmethod
    def _mean(concentration: Expr, scale: Expr) -> Expr:
        return times_exp(scale, log_gamma_1p(_power(concentration)))

    @staticmethod
    def _mode(concentration: Expr, scale: Expr) -> Expr:
        k = concentration
        return where(k > 1, scale * exp(log_ratio(k - 1, k) / k), 0)

    @staticmethod
    def _stddev(concentration: Expr, scale: Expr) -> Expr:
        h = _power(concentration)
        bend = log_gamma_bend(h)
        # The variance is the second moment times 1 - exp(-gap).
        gap = bend * h * h
        spread = where(gap < 1e-17, h * sqrt(bend), sqrt(-expm1(-gap)))
        return spread * times_exp(scale, log_gamma_1p(2 * h) / 2)

    @staticmethod
    def _gamma_type(concentration: Expr, scale: Expr) -> GammaType:
        return GammaType(scale, 1 / concentration, [Base(1)])

    @staticmethod
    def _log_hazard(x: Expr, concentration: Expr, scale: Expr) -> Expr:
        return log_ratio(concentration, scale) + limit_product(
            concentration - 1, log_ratio(x, scale)
        )

    @staticmethod
    def _entropy(concentration: Expr, scale: Expr) -> Expr:
        k = concentration
        return np.euler_gamma * (1 - 1 / k) + log_ratio(scale, k) + 1

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        """``-log(X)`` is a Gumbel variable."""
        k, other = p.concentration, q.concentration
        return between_gumbels(other / k, log_ratio(other, k), other * log_ratio(q.scale, p.scale))

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.logs()
        top = np.log(start.sample.most)
        k = start.set("concentration", 1 / np.maximum(deviation / GUMBEL_STDDEV, (top - mean) / 5))
        log_scale = np.nan_to_num(mean + np.euler_gamma / k, nan=-np.inf)
        start.set("scale", np.exp(np.maximum(log_scale, top - 5 / k)))


def _power(concentration: Expr) -> Expr:
    """``1 / concentration``, kept finite where every moment has long overflowed."""
    return minimum(1 / concentration, 1e9)
