"""The generalized extreme value distribution."""

import math

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    cond,
    exp,
    lgamma,
    log,
    log1p,
    maximum,
    positive,
    real,
    softplus,
    where,
)
from probops.formula.functions import exprel, log1p_ratio
from probops.formula.graph import Value
from probops.formula.operations import copysign, limit_product, rational
from probops.formula.tables import LOG_GAMMA_1P
from probops.objects.parameters import Param
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_distance, log_ratio, z_score


class GeneralizedExtremeValue(Continuous):
    """The law of a maximum, with cdf ``exp(-(1 + c * z)**(-1 / c))``, ``z = (x - loc) / scale``.

    Here ``c`` is the concentration. The support is where ``1 + c * z >= 0``.
    SciPy: ``genextreme(-concentration, loc, scale)``.
    R: ``evd::dgev(x, loc, scale, concentration)``.

    Parameters
    ----------
    loc
        The location.
    scale
        Positive.
    concentration
        The shape. Above 0 the upper tail is heavy, and below 0 it ends. 0 gives the `Gumbel`.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.GeneralizedExtremeValue(0, 1, [-0.1, 0, 0.1]).isf(0.01).round(3)
    array([3.687, 4.6  , 5.841])
    """

    loc = Param(real)
    scale = Param(positive)
    concentration = Param(real)
    support = real
    _stable = ()  # A rounding would move the end of the support.

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, concentration: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(loc=loc, scale=scale, concentration=concentration, validate=validate)

    @staticmethod
    def _support_ends(loc: Expr, scale: Expr, concentration: Expr) -> tuple[Value, Value]:
        end = loc - scale / concentration
        return where(concentration > 0, end, -math.inf), where(concentration < 0, end, math.inf)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        y = reduced(x, loc, scale, concentration)
        value = -limit_product(1 + concentration, y) - exp(-y) - log(scale)
        return where(exp(-y) == math.inf, -math.inf, value)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Tail:
        y = reduced(x, loc, scale, concentration)
        return Tail.of_hazard(exp(-y), lambda: -y).swapped()

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return restored(-log(cumulative_hazard(p, ~upper)), loc, scale, concentration)

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return restored(-log(-log(stream.uniforms()[0])), loc, scale, concentration)

    @staticmethod
    def _mean(loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        c = concentration
        # lgamma(1 - c) / c, which is Euler's constant at 0, from the forms on [0, 1].
        rate = cond(
            (c > 0) & (c < 1),
            lambda: (c - 1) * rational(1 - c, LOG_GAMMA_1P) + log1p_ratio(-c),
            lambda: cond(
                c > -1, lambda: (1 + c) * rational(-c, LOG_GAMMA_1P), lambda: lgamma(1 - c) / c
            ),
        )
        return where(c < 1, restored(rate, loc, scale, c), math.inf)

    @staticmethod
    def _mode(loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return restored(-log1p(maximum(concentration, -1)), loc, scale, concentration)

    @staticmethod
    def _stddev(scale: Expr, concentration: Expr) -> Expr:
        return _power_of_exponential(scale, concentration).spread(1)

    @staticmethod
    def _skewness(concentration: Expr) -> Expr:
        return where(concentration > 0, 1, -1) * _power_of_exponential(1, concentration).skewness()

    @staticmethod
    def _kurtosis(concentration: Expr) -> Expr:
        return _power_of_exponential(1, concentration).kurtosis()

    @staticmethod
    def _entropy(scale: Expr, concentration: Expr) -> Expr:
        return log(scale) + np.euler_gamma * (1 + concentration) + 1

    @staticmethod
    def _fit_start(start: Start) -> None:
        """From three quantiles whose reduced values are evenly spaced (Pickands, 1975)."""
        low, middle, high = start.sample.quantiles([0.0625, 0.5, 0.5**0.25])
        c = start.set("concentration", shape_from_gaps(middle - low, high - middle) / 2)
        median, spread = start.quartiles()
        scale = spread / np.maximum(1, 1 + c)
        loc = start.set("loc", median - 0.37 * scale)
        reach = np.maximum(c * (loc - start.sample.least), c * (loc - start.sample.most))
        start.set(
            "scale", np.maximum(np.maximum(scale, 1.2 * reach), (loc - start.sample.least) / 5)
        )


def reduced(x: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
    """``log1p(c z) / c``, which is ``z`` at ``c = 0`` and smooth there."""
    c, z = concentration, z_score(x, loc, scale)
    growth = maximum(limit_product(c, z), -1)

    def far() -> Expr:
        return softplus(log(abs(c)) + log_distance(x, loc) - log(scale)) / c

    return cond(growth < 1e300, lambda: z * log1p_ratio(growth), far)


def restored(y: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
    """The inverse of `reduced`."""
    c = concentration

    def far() -> Expr:
        return where(c * y > 0, copysign(exp(log_ratio(scale, abs(c)) + c * y), c), -scale / c)

    return loc + cond(abs(c * y) < 700, lambda: scale * (y * exprel(c * y)), far)


def shape_from_gaps(lower: Array, upper: Array) -> Array:
    """The logarithm to base 2 of the ratio of two gaps between quantiles, kept moderate."""
    return np.clip(np.nan_to_num(np.log2(upper / lower)), -0.8, 6)


def _power_of_exponential(scale: Value, concentration: Expr) -> GammaType:
    """But for a shift, the variable is this over the concentration."""
    return GammaType(scale, -concentration, [Base(1)])
