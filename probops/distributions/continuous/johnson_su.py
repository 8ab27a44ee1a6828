"""Johnson's unbounded distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    asinh,
    cond,
    cosh,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    positive,
    real,
    sinh,
    softplus,
    sqrt,
    where,
)
from probops.formula.functions import exprel
from probops.formula.gamma_function import LOG_2PI
from probops.formula.operations import copysign, limit_product
from probops.objects.parameters import Param
from probops.special.inversion import search_peak
from probops.special.normal import normal_quantile, normal_tail
from probops.special.tail import Tail
from probops.special.units import log_distance, log_ratio, times_exp, z_score


class JohnsonSU(Continuous):
    """``skew + tailweight * asinh((x - loc) / scale)`` is a standard normal variable.

    The support is the real line. SciPy: ``johnsonsu(skew, tailweight, loc, scale)``.
    R: ``SuppDists::dJohnson(x, parms)``, with the parameters in this order.

    Parameters
    ----------
    skew
        Above 0 the lower tail is the longer.
    tailweight
        Positive. The smaller it is, the heavier the tails.
    loc
        The location.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.JohnsonSU(0, 1, 0, 1).cdf(np.sinh(1.96)).round(3)
    np.float64(0.975)
    """

    skew = Param(real)
    tailweight = Param(positive)
    loc = Param(real)
    scale = Param(positive)
    support = real

    def __init__(
        self,
        skew: ArrayLike,
        tailweight: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike,
        *,
        validate: bool = True,
    ) -> None:
        super().__init__(skew=skew, tailweight=tailweight, loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, skew: Expr, tailweight: Expr, loc: Expr, scale: Expr) -> Expr:
        z, angle = z_score(x, loc, scale), _angle(x, loc, scale)
        y = skew + tailweight * angle
        log_cosh = cond(abs(z) < 1e150, lambda: log1p(z * z) / 2, lambda: abs(angle) - math.log(2))
        return -0.5 * y * y - log_cosh + (log_ratio(tailweight, scale) - LOG_2PI / 2)

    @staticmethod
    def _tail(x: Expr, skew: Expr, tailweight: Expr, loc: Expr, scale: Expr) -> Tail:
        return normal_tail(skew + tailweight * _angle(x, loc, scale))

    @staticmethod
    def _quantile(
        p: Expr, upper: Expr, skew: Expr, tailweight: Expr, loc: Expr, scale: Expr
    ) -> Expr:
        return _at_angle((normal_quantile(p, upper) - skew) / tailweight, loc, scale)

    @staticmethod
    def _mean(skew: Expr, tailweight: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc - limit_product(sinh(skew / tailweight), times_exp(scale, 0.5 / tailweight**2))

    @staticmethod
    def _mode(skew: Expr, tailweight: Expr, loc: Expr, scale: Expr) -> Expr:
        def log_density(angle: Expr) -> Expr:
            return -0.5 * (skew + tailweight * angle) ** 2 - (softplus(2 * angle) - angle)

        centre = -skew / tailweight
        return _at_angle(
            search_peak(log_density, minimum(centre, 0), maximum(centre, 0)), loc, scale
        )

    @staticmethod
    def _stddev(skew: Expr, tailweight: Expr, scale: Expr) -> Expr:
        v = 1 / tailweight**2
        spread = sqrt(exprel(-v) * (cosh(2 * skew / tailweight) + exp(-v)) / 2)
        return times_exp(scale, v) / tailweight * spread

    @staticmethod
    def _skewness(skew: Expr, tailweight: Expr) -> Expr:
        """Johnson's (1949), like the kurtosis, in terms that stay in range."""
        v, angle = 1 / tailweight**2, skew / tailweight
        r, e = exp(-v), exp(-2 * abs(angle))
        lean = (1 + 2 * r) * (1 + e + e * e) + 3 * r * r * e
        size = -expm1(-2 * abs(angle)) * lean / (1 + e * e + 2 * r * e) ** 1.5
        return where(angle < 0, 1, -1) * limit_product(size, exp(v) * sqrt(expm1(v)))

    @staticmethod
    def _kurtosis(skew: Expr, tailweight: Expr) -> Expr:
        v = 1 / tailweight**2
        m, r, e = expm1(v), exp(-v), exp(-2 * abs(skew / tailweight))
        log_normal = 16 + m * (15 + m * (6 + m))
        terms = (
            log_normal * (1 + e**4) + 4 * (1 + 3 * r) * e * (1 + e * e) - 6 * r * (1 - r) * e * e
        )
        return m * terms / (1 + e * e + 2 * r * e) ** 2

    @staticmethod
    def _fit_start(start: Start) -> None:
        median, spread = start.quartiles()
        start.set("skew", 0.0)
        start.set("loc", median)
        start.set("scale", spread / np.sinh(0.6745 / start.set("tailweight", 1.0)))


def _angle(x: Expr, loc: Expr, scale: Expr) -> Expr:
    z = z_score(x, loc, scale)

    def far() -> Expr:
        return where(z > 0, 1, -1) * (log_distance(x, loc) - log(scale) + math.log(2))

    return cond(abs(z) < 1e300, lambda: asinh(z), far)


def _at_angle(angle: Expr, loc: Expr, scale: Expr) -> Expr:
    def far() -> Expr:
        return copysign(times_exp(scale, abs(angle) - math.log(2)), angle)

    return loc + cond(abs(angle) < 700, lambda: scale * sinh(angle), far)
