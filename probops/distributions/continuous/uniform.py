"""The uniform distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, cond, log, minimum, real, where
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.divergences import log_change
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import log_ratio


class Uniform(Continuous):
    """The density ``1 / (high - low)`` on the closed interval from `low` to `high`.

    SciPy: ``uniform(low, high - low)``. R: ``dunif(x, low, high)``.

    Parameters
    ----------
    low, high
        Finite, with ``low < high``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Uniform(0, 4).prob([-1, 0, 4])
    array([0.  , 0.25, 0.25])
    """

    low = Param(real)
    high = Param(Domain("low"))
    support = Domain("low", "high", includes_low=True, includes_high=True)

    def __init__(self, low: ArrayLike, high: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(low=low, high=high, validate=validate)

    @staticmethod
    def _derived(low: Expr, high: Expr) -> dict[str, Expr]:
        # Where the width overflows, lengths are measured in twos.
        unit = where(high - low == math.inf, 0.5, 1)
        return {"unit": unit, "width": unit * high - unit * low}

    @staticmethod
    def _log_prob(x: Expr, unit: Expr, width: Expr) -> Expr:
        return 0 - Uniform._entropy(unit, width)

    @staticmethod
    def _tail(x: Expr, low: Expr, high: Expr, unit: Expr, width: Expr) -> Tail:
        below, above = unit * x - unit * low, unit * high - unit * x
        length = minimum(below, above)
        is_lost = (length > 0) & (length < 1e-300 * width)
        return cond(
            is_lost,
            lambda: Tail(above < below, log(length) - log(width), as_expr(1.0)),
            lambda: Tail.of(above < below, length / width),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, low: Expr, high: Expr, unit: Expr, width: Expr) -> Expr:
        length = p * width / unit
        return where(upper, high - length, low + length)

    @staticmethod
    def _sample(stream: Stream, low: Expr, unit: Expr, width: Expr) -> Expr:
        return (unit * low + width * stream.uniforms()[0]) / unit

    @staticmethod
    def _mean(low: Expr, high: Expr) -> Expr:
        return low / 2 + high / 2

    @staticmethod
    def _mode() -> float:
        return math.nan

    @staticmethod
    def _variance(low: Expr, high: Expr) -> Expr:
        return (high - low) * ((high - low) / 12)

    @staticmethod
    def _stddev(unit: Expr, width: Expr) -> Expr:
        return width / (unit * math.sqrt(12))

    @staticmethod
    def _skewness() -> float:
        return 0

    @staticmethod
    def _kurtosis() -> float:
        return -1.2

    @staticmethod
    def _entropy(unit: Expr, width: Expr) -> Expr:
        return log(width) + where(unit < 1, math.log(2), 0)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        extra = ((p.low - q.low) + (q.high - p.high)) * p.unit / p.width
        in_logs = log_ratio(q.width, p.width) + log(p.unit / q.unit)
        is_covered = (q.low <= p.low) & (p.high <= q.high)
        return cond(is_covered, lambda: log_change(extra, in_logs), lambda: math.inf)

    @staticmethod
    def _fit_start(start: Start) -> None:
        """Both parameters are ends of the support, which are set already."""
