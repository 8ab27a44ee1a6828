"""The half-normal distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, cond, log, nonnegative, positive
from probops.formula.functions import normal_centre
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.deviance import Mean, deviance
from probops.special.gamma_type import Base, GammaType
from probops.special.normal import half_normal_quantile, normal_tail
from probops.special.philox import Stream
from probops.special.tail import Tail

_LOG_PEAK = math.log(2 / math.pi) / 2


class HalfNormal(Continuous):
    """The density ``sqrt(2 / pi) * exp(-z**2 / 2) / scale`` at ``z = x / scale``.

    The support is ``x >= 0``. SciPy: ``halfnorm(scale=scale)``. R: ``2 * dnorm(x, 0, scale)``.

    Parameters
    ----------
    scale
        That of the normal distribution whose absolute value this is, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.HalfNormal(1).quantile(0.95).round(2)
    np.float64(1.96)
    """

    scale = Param(positive)
    support = nonnegative

    def __init__(self, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, scale: Expr) -> Expr:
        z = x / scale
        return -0.5 * z * z - (log(scale) - _LOG_PEAK)

    @staticmethod
    def _tail(x: Expr, scale: Expr) -> Tail:
        z = x / scale
        lower = Tail.of_small(False, 2 * normal_centre(z), lambda: log(x) - log(scale) + _LOG_PEAK)
        outer = normal_tail(z)
        return cond(z < 1, lambda: lower, lambda: outer._replace(factor=2 * outer.factor))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, scale: Expr) -> Expr:
        return scale * half_normal_quantile(p, upper)

    @staticmethod
    def _sample(stream: Stream, scale: Expr) -> Expr:
        return scale * half_normal_quantile(stream.uniforms()[0], True)

    @staticmethod
    def _mean(scale: Expr) -> Expr:
        return scale * math.sqrt(2 / math.pi)

    @staticmethod
    def _mode() -> float:
        return 0

    @staticmethod
    def _stddev(scale: Expr) -> Expr:
        return scale * math.sqrt(1 - 2 / math.pi)

    @staticmethod
    def _gamma_type(scale: Expr) -> GammaType:
        return GammaType(math.sqrt(2) * scale, as_expr(0.5), [Base(0.5)])

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (0.5 - _LOG_PEAK)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        ratio = p.scale / q.scale
        excess = (p.scale - q.scale) / q.scale * (ratio + 1)
        squared = Mean(ratio * ratio, excess, lambda: 2 * (log(p.scale) - log(q.scale)))
        return deviance(1, squared, relative=True) / 2

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("scale", start.spread_about(0))
