"""The Skellam distribution."""

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, floor, log, positive, sqrt, where
from probops.objects.parameters import Param
from probops.special import variates
from probops.special.marcum import noncentral_log_density, noncentral_tail
from probops.special.normal import skewed_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail


class Skellam(Discrete):
    """The difference of two independent `Poisson` counts.

    The support is all the whole numbers. SciPy: ``skellam(rate1, rate2)``.
    R: ``skellam::dskellam(x, rate1, rate2)``.

    Parameters
    ----------
    rate1, rate2
        The means of the first count and of the one that is subtracted, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Skellam(1.6, 1.1).prob(0).round(3)
    np.float64(0.249)
    """

    rate1 = Param(positive)
    rate2 = Param(positive)
    support = Domain(integer=True)

    def __init__(self, rate1: ArrayLike, rate2: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(rate1=rate1, rate2=rate2, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, rate1: Expr, rate2: Expr) -> Expr:
        ahead, behind = where(x < 0, rate2, rate1), where(x < 0, rate1, rate2)
        return noncentral_log_density(
            abs(x) + 1, behind, ahead, where(x < 0, log(rate2), log(rate1))
        )

    @staticmethod
    def _tail(x: Expr, rate1: Expr, rate2: Expr) -> Tail:
        ahead, behind = where(x < 0, rate2, rate1), where(x < 0, rate1, rate2)
        return noncentral_tail(where(x < 0, -x, x + 1), behind, ahead, log(ahead)).swapped(x >= 0)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, rate1: Expr, rate2: Expr) -> Expr:
        mean, variance = rate1 - rate2, rate1 + rate2
        return skewed_quantile(p, upper, mean, sqrt(variance), mean / variance)

    @staticmethod
    def _sample(stream: Stream, rate1: Expr, rate2: Expr) -> Expr:
        return variates.poisson(stream, rate1) - variates.poisson(stream, rate2)

    @staticmethod
    def _mean(rate1: Expr, rate2: Expr) -> Expr:
        return rate1 - rate2

    @staticmethod
    def _mode(rate1: Expr, rate2: Expr) -> Expr:
        """It is one of the two counts next to the mean."""
        k = floor(rate1 - rate2)
        return where(
            Skellam._log_prob(k + 1, rate1, rate2) >= Skellam._log_prob(k, rate1, rate2), k + 1, k
        )

    @staticmethod
    def _variance(rate1: Expr, rate2: Expr) -> Expr:
        return rate1 + rate2

    @staticmethod
    def _skewness(rate1: Expr, rate2: Expr) -> Expr:
        return (rate1 - rate2) / (rate1 + rate2) / sqrt(rate1 + rate2)

    @staticmethod
    def _kurtosis(rate1: Expr, rate2: Expr) -> Expr:
        return 1 / (rate1 + rate2)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.centre()
        both = np.maximum(deviation**2 - abs(mean), 0.1 * deviation**2 + 1e-3) / 2
        start.set("rate1", both + np.maximum(mean, 0))
        start.set("rate2", both + np.maximum(-mean, 0))
