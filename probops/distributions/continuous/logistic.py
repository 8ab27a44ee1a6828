"""The logistic distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.cauchy import Cauchy
from probops.distributions.family import Continuous, Parameters
from probops.formula import Expr, exp, log, log1p, positive, real, where
from probops.formula.operations import folded
from probops.objects.parameters import Param
from probops.special.logistic import coth_remainder
from probops.special.tail import Tail
from probops.special.units import log_ratio, z_score


class Logistic(Continuous):
    """The density ``exp(-z) / (scale * (1 + exp(-z))**2)`` at ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``logistic(loc, scale)``. R: ``dlogis(x, loc, scale)``.

    Parameters
    ----------
    loc
        The mean.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Logistic(0, 1).log_cdf(-1000)
    np.float64(-1000.0)
    """

    loc = Param(real)
    scale = Param(positive)
    support = real
    _kl_unless = "scale", "differs"

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        size = folded(z_score(x, loc, scale))
        return -size - 2 * log1p(exp(-size)) - log(scale)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        z = z_score(x, loc, scale)
        return Tail(z > 0, -folded(z), 1 / (1 + exp(-folded(z))))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc + where(upper, scale, -scale) * log_ratio(1 - p, p)

    @staticmethod
    def _mean(loc: Expr) -> Expr:
        return loc

    _mode = _mean

    @staticmethod
    def _stddev(scale: Expr) -> Expr:
        return scale * (math.pi / math.sqrt(3))

    @staticmethod
    def _skewness() -> float:
        return 0

    @staticmethod
    def _kurtosis() -> float:
        return 1.2

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + 2

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        return coth_remainder(z_score(p.loc, q.loc, p.scale))

    _fit_start = staticmethod(Cauchy._fit_start)
