"""The log-uniform distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, log, positive, sqrt, where
from probops.formula.graph import Value
from probops.objects.parameters import Param
from probops.special.logistic import coth_remainder
from probops.special.tail import Tail
from probops.special.units import log_ratio, times_exp


class LogUniform(Continuous):
    """The density ``1 / (x * log(high / low))`` on the closed interval from `low` to `high`.

    SciPy: ``loguniform(low, high)``. R: ``dunif(log(x), log(low), log(high)) / x``.

    Parameters
    ----------
    low, high
        Finite, with ``0 < low < high``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.LogUniform(1, 100).median().round(6)
    np.float64(10.0)
    """

    low = Param(positive)
    high = Param(Domain("low"))
    support = Domain("low", "high", includes_low=True, includes_high=True)

    def __init__(self, low: ArrayLike, high: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(low=low, high=high, validate=validate)

    @staticmethod
    def _derived(low: Expr, high: Expr) -> dict[str, Value]:
        return {"width": log_ratio(high, low)}

    @staticmethod
    def _log_prob(x: Expr, width: Expr) -> Expr:
        return -log(x) - log(width)

    @staticmethod
    def _tail(x: Expr, low: Expr, high: Expr) -> Tail:
        upper = x > sqrt(low) * sqrt(high)
        return Tail.of(
            upper, log_ratio(where(upper, high, x), where(upper, x, low)) / log_ratio(high, low)
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, low: Expr, high: Expr, width: Expr) -> Expr:
        return times_exp(where(upper, high, low), where(upper, -p, p) * width)

    @staticmethod
    def _mean(low: Expr, high: Expr, width: Expr) -> Expr:
        return (high - low) / width

    @staticmethod
    def _mode(low: Expr) -> Expr:
        return low

    @staticmethod
    def _stddev(low: Expr, high: Expr, width: Expr) -> Expr:
        return (high - low) / width * sqrt(coth_remainder(width) / 2)

    @staticmethod
    def _entropy(low: Expr, high: Expr, width: Expr) -> Expr:
        return (log(low) + log(high)) / 2 + log(width)

    @staticmethod
    def _fit_start(start: Start) -> None:
        """Both parameters are ends of the support, which are set already."""
