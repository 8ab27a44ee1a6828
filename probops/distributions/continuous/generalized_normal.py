"""The generalized normal distribution."""

import math
import sys

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, log, minimum, positive, real, where
from probops.formula.gamma_function import log_gamma_1p
from probops.formula.graph import Value
from probops.objects.parameters import Param
from probops.special.deviance import Mean
from probops.special.incomplete_gamma import gamma_point, gamma_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import log_distance, times_exp, z_score
from probops.special.variates import standard_gamma


class GeneralizedNormal(Continuous):
    """The density in proportion to ``exp(-abs(z)**power)``, ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``gennorm(power, loc, scale)``.
    R: ``gnorm::dgnorm(x, loc, scale, power)``.

    Parameters
    ----------
    loc
        The mean.
    scale
        Positive.
    power
        Positive. 1 gives the `Laplace`, and 2 a normal of variance ``scale**2 / 2``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.GeneralizedNormal(0, 1, [1, 2]).kurtosis().round(6) + 0
    array([3., 0.])
    """

    loc = Param(real, geometry="kink")
    scale = Param(positive)
    power = Param(positive)
    support = real

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, power: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(loc=loc, scale=scale, power=power, validate=validate)

    @staticmethod
    def _derived(power: Expr) -> dict[str, Value]:
        a = minimum(1 / power, 1e300)
        return {"a": a, "log_width": log_gamma_1p(a) + math.log(2)}

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr, power: Expr, log_width: Expr) -> Expr:
        return -exp(power * _log_size(x, loc, scale)) - (log_width + log(scale))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr, power: Expr, a: Expr, log_width: Expr) -> Tail:
        z, log_y = z_score(x, loc, scale), power * _log_size(x, loc, scale)

        def by_gamma() -> Tail:
            y = minimum(exp(log_y), sys.float_info.max)
            _, log_scale, factor = gamma_point(a, Mean(y, y - a, lambda: log_y)).tail.on_side(True)
            return Tail(z > 0, where(exp(log_y) > y, -math.inf, log_scale), factor / 2)

        # At the centre the tail of the size has no slope to give.
        return cond(x == loc, lambda: Tail.of(False, 0.5 + z * exp(-log_width)), by_gamma)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr, a: Expr) -> Expr:
        y, exponent = gamma_quantile(a, minimum(2 * p, 1 - 2 * p), p < 0.25)
        return loc + where(upper, 1, -1) * times_exp(scale, a * (log(y) + exponent))

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr, a: Expr) -> Expr:
        """It is uniform within a width that is a power of a gamma variable."""
        width = times_exp(scale, a * log(standard_gamma(stream, 1 + a).value))
        return loc + (2 * stream.uniforms()[0] - 1) * width

    @staticmethod
    def _mean(loc: Expr) -> Expr:
        return loc

    _mode = _mean

    @staticmethod
    def _stddev(scale: Expr, a: Expr) -> Expr:
        return times_exp(scale, (log_gamma_1p(3 * a) - log_gamma_1p(a) - math.log(3)) / 2)

    @staticmethod
    def _skewness() -> float:
        return 0

    @staticmethod
    def _kurtosis(a: Expr) -> Expr:
        return 1.8 * exp(log_gamma_1p(5 * a) + log_gamma_1p(a) - 2 * log_gamma_1p(3 * a)) - 3

    @staticmethod
    def _entropy(scale: Expr, a: Expr, log_width: Expr) -> Expr:
        return a + log_width + log(scale)

    @staticmethod
    def _fit_start(start: Start) -> None:
        loc = start.set("loc", start.quartiles()[0])
        power = start.set("power", 1.5)
        reach = np.maximum(start.sample.most - loc, loc - start.sample.least)
        start.set("scale", np.maximum(start.spread_about(loc), reach * 30 ** (-1 / power)))


def _log_size(x: Expr, loc: Expr, scale: Expr) -> Expr:
    size = abs(z_score(x, loc, scale))
    is_ordinary = (size > 1e-300) & (size < math.inf)
    return cond(is_ordinary, lambda: log(size), lambda: log_distance(x, loc) - log(scale))
