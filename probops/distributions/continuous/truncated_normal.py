"""The truncated normal distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.normal import Normal
from probops.distributions.family import Continuous, Parameters
from probops.formula import Domain, Expr, cond, positive, real
from probops.objects.parameters import Param
from probops.special.normal_interval import NormalInterval
from probops.special.tail import Tail


class TruncatedNormal(Continuous):
    """The density in proportion to ``exp(-z**2 / 2)``, ``z = (x - loc) / scale``, between bounds.

    The support is the closed interval from `low` to `high`.
    SciPy: ``truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)``.
    R: ``truncnorm::dtruncnorm(x, low, high, loc, scale)``.

    Parameters
    ----------
    loc, scale
        Those of the normal distribution before it is truncated; `scale` is positive.
    low, high
        In the units of ``x``, with ``low < high``. Either may be infinite.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.TruncatedNormal(0, 1, 1000, np.inf).mean().round(6)
    np.float64(1000.001)
    """

    loc = Param(real)
    scale = Param(positive)
    low = Param(Domain(includes_low=True))
    high = Param(Domain("low", includes_high=True))
    support = Domain("low", "high", includes_low=True, includes_high=True)

    def __init__(
        self,
        loc: ArrayLike,
        scale: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        *,
        validate: bool = True,
    ) -> None:
        super().__init__(loc=loc, scale=scale, low=low, high=high, validate=validate)

    @staticmethod
    def _derived(loc: Expr, scale: Expr, low: Expr, high: Expr) -> dict[str, object]:
        return {"interval": NormalInterval.of(loc, scale, low, high)}

    @staticmethod
    def _log_prob(x: Expr, interval: NormalInterval) -> Expr:
        return -interval.fall(x) - interval.log_length()

    @staticmethod
    def _tail(x: Expr, interval: NormalInterval) -> Tail:
        return interval.tail(x)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, interval: NormalInterval) -> Expr:
        return interval.quantile(p, upper)

    @staticmethod
    def _mean(interval: NormalInterval) -> Expr:
        return interval.mean()

    @staticmethod
    def _mode(interval: NormalInterval) -> Expr:
        return interval.mode

    @staticmethod
    def _stddev(interval: NormalInterval) -> Expr:
        return interval.stddev()

    @staticmethod
    def _entropy(interval: NormalInterval) -> Expr:
        return interval.entropy()

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        is_covered = (q.low <= p.low) & (p.high <= q.high)
        return cond(is_covered, lambda: p.interval.divergence(q.interval), lambda: math.inf)

    _fit_start = staticmethod(Normal._fit_start)
