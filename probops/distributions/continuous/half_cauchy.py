"""The half-Cauchy distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.cauchy import between_cauchys
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, cond, log, log1p, nonnegative, positive, where
from probops.formula.functions import small_atan
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.tail import Tail
from probops.special.tangent import tan_pi_slope


class HalfCauchy(Continuous):
    """The density ``2 / (pi * scale * (1 + z**2))`` at ``z = x / scale``.

    The support is ``x >= 0``. SciPy: ``halfcauchy(scale=scale)``. R: ``2 * dcauchy(x, 0, scale)``.

    Parameters
    ----------
    scale
        The median, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.HalfCauchy(3).cdf([0, 3]).round(6)
    array([0. , 0.5])
    """

    scale = Param(positive)
    support = nonnegative

    def __init__(self, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, scale: Expr) -> Expr:
        z = x / scale
        decay = cond(z < 1e150, lambda: log1p(z * z), lambda: 2 * (log(x) - log(scale)))
        return -decay - (log(scale) + math.log(math.pi / 2))

    @staticmethod
    def _tail(x: Expr, scale: Expr) -> Tail:
        upper = x > scale
        small, large = where(upper, scale, x), where(upper, x, scale)
        return Tail.of_small(
            upper,
            small_atan(small / large) * (2 / math.pi),
            lambda: -abs(log(x) - log(scale)) - math.log(math.pi / 2),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, scale: Expr) -> Expr:
        slope = tan_pi_slope(p / 2) / 2
        return where(upper, scale / slope / p, scale * (slope * p))

    @staticmethod
    def _mean() -> float:
        return math.inf

    _stddev = _mean

    @staticmethod
    def _mode() -> float:
        return 0

    @staticmethod
    def _skewness() -> float:
        return math.nan

    _kurtosis = _skewness

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + math.log(2 * math.pi)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        return between_cauchys(as_expr(0.0), p.scale, as_expr(0.0), q.scale)

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("scale", sum(start.quartiles()))
