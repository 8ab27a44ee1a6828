"""The Cauchy distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, cond, log, log1p, positive, real, sqrt, where
from probops.formula.functions import log_add_exp, small_atan, softplus
from probops.formula.operations import folded
from probops.objects.parameters import Param
from probops.special.tail import Tail
from probops.special.tangent import tan_pi_slope
from probops.special.units import log_distance, z_score


class Cauchy(Continuous):
    """The density ``1 / (pi * scale * (1 + z**2))`` at ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``cauchy(loc, scale)``. R: ``dcauchy(x, loc, scale)``.

    Parameters
    ----------
    loc
        The median.
    scale
        Half the distance between the quartiles, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Cauchy(0, 2).cdf([-2, 0, 2]).round(6)
    array([0.25, 0.5 , 0.75])
    """

    loc = Param(real)
    scale = Param(positive)
    support = real

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = z_score(x, loc, scale)
        decay = cond(
            abs(z) < 1e150, lambda: log1p(z * z), lambda: 2 * (log_distance(x, loc) - log(scale))
        )
        return -decay - (log(scale) + math.log(math.pi))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        z = z_score(x, loc, scale)
        size = folded(z)
        turns = small_atan(where(size > 1, 1 / size, size)) * (1 / math.pi)
        return Tail.of_small(
            z > 0,
            where(size > 1, turns, 0.5 - turns),
            lambda: log(scale) - log_distance(x, loc) - math.log(math.pi),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        turns = where(p < 0.25, p, 0.5 - p)
        slope = tan_pi_slope(turns)
        # Dividing a subnormal scale by the slope first would round it.
        far = cond(scale < 1e-300, lambda: scale / turns / slope, lambda: scale / slope / turns)
        distance = where(p < 0.25, far, scale * (slope * turns))
        return where(upper, loc + distance, loc - distance)

    @staticmethod
    def _mean() -> float:
        return math.nan

    _stddev = _mean

    @staticmethod
    def _mode(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _skewness() -> float:
        return math.nan

    _kurtosis = _skewness

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + math.log(4 * math.pi)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        return between_cauchys(p.loc, p.scale, q.loc, q.scale)

    @staticmethod
    def _fit_start(start: Start) -> None:
        median, spread = start.quartiles()
        start.set("loc", median)
        start.set("scale", spread)


def between_cauchys(loc: Expr, scale: Expr, other_loc: Expr, other_scale: Expr) -> Expr:
    """Chyzak and Nielsen (2019)."""
    mean = sqrt(scale) * sqrt(other_scale)
    spread = (z_score(scale, other_scale, mean) ** 2 + z_score(loc, other_loc, mean) ** 2) / 4

    def in_logs() -> Expr:
        both = log_add_exp(2 * log_distance(scale, other_scale), 2 * log_distance(loc, other_loc))
        return softplus(both - log(scale) - log(other_scale) - math.log(4))

    return cond((spread < 1e300) & (mean > 1e-300), lambda: log1p(spread), in_logs)
