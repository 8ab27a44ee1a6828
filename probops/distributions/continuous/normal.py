"""The normal distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.half_normal import HalfNormal
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, log, positive, real
from probops.formula.gamma_function import LOG_2PI
from probops.objects.parameters import Param
from probops.special.normal import normal_quantile, normal_tail
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import quick_z_score, z_score
from probops.special.variates import standard_normal


class Normal(Continuous):
    """The density ``exp(-z**2 / 2) / (scale * sqrt(2 * pi))`` at ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``norm(loc, scale)``. R: ``dnorm(x, loc, scale)``.

    Parameters
    ----------
    loc
        The mean.
    scale
        The standard deviation, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Normal(0, [1, 2]).log_sf(50).round(2)
    array([-1254.83,  -316.64])
    """

    loc = Param(real)
    scale = Param(positive)
    support = real
    _stable = "log_prob", "cdf", "sf", "quantile", "isf"

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = quick_z_score(x, loc, scale)
        return -0.5 * z * z - (log(scale) + LOG_2PI / 2)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        return normal_tail(z_score(x, loc, scale))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc + scale * normal_quantile(p, upper)

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr) -> Expr:
        return loc + scale * standard_normal(stream)

    @staticmethod
    def _mean(loc: Expr) -> Expr:
        return loc

    _mode = _mean

    @staticmethod
    def _variance(scale: Expr) -> Expr:
        return scale * scale

    @staticmethod
    def _stddev(scale: Expr) -> Expr:
        return scale

    @staticmethod
    def _skewness() -> float:
        return 0

    _kurtosis = _skewness

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (LOG_2PI + 1) / 2

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        return HalfNormal._kl(p, q) + z_score(p.loc, q.loc, q.scale) ** 2 / 2

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("scale", start.spread_about(start.set("loc", start.centre()[0])))
