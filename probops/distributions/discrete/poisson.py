"""The Poisson distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete, Parameters
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, count, exp, floor, log, nonnegative, sqrt, where
from probops.objects.parameters import Param
from probops.special import variates
from probops.special.divergences import mass_divergence
from probops.special.normal import skewed_quantile
from probops.special.poisson import poisson_log_mass, poisson_tail
from probops.special.summation import bell_entropy
from probops.special.units import log_ratio


class Poisson(Discrete):
    """The number of events at a constant rate, with mass ``rate**x * exp(-rate) / factorial(x)``.

    The support is the whole numbers from 0. SciPy: ``poisson(rate)``. R: ``dpois(x, rate)``.

    Parameters
    ----------
    rate, log_rate
        Exactly one of the two: the mean, 0 or more, or its logarithm, which may be ``-inf``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Poisson(log_rate=-900).log_prob([1, 2]).round(2)
    array([ -900.  , -1800.69])
    """

    rate = Param(nonnegative)
    log_rate = Param(Domain(includes_low=True), instead_of="rate")
    support = count

    def __init__(
        self,
        rate: ArrayLike | None = None,
        *,
        log_rate: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(rate=rate, log_rate=log_rate, validate=validate)

    @staticmethod
    def _derived(rate: Expr | None = None, log_rate: Expr | None = None) -> dict[str, Expr]:
        if log_rate is None:
            assert rate is not None
            return {"log_rate": log(rate)}
        return {"rate": exp(log_rate)}

    _log_prob = staticmethod(poisson_log_mass)
    _tail = staticmethod(poisson_tail)
    _sample = staticmethod(variates.poisson)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, rate: Expr) -> Expr:
        return skewed_quantile(p, upper, rate, sqrt(rate), 1)

    @staticmethod
    def _mean(rate: Expr) -> Expr:
        return rate

    _variance = _mean

    @staticmethod
    def _mode(rate: Expr) -> Expr:
        return floor(rate)

    @staticmethod
    def _skewness(rate: Expr) -> Expr:
        return where(rate > 0, 1 / sqrt(rate), math.nan)

    @staticmethod
    def _kurtosis(rate: Expr) -> Expr:
        return where(rate > 0, 1 / rate, math.nan)

    @staticmethod
    def _entropy(rate: Expr) -> Expr:
        return bell_entropy(lambda k: poisson_log_mass(k, rate), rate, rate, 1, math.inf)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        by_rates = "rate" in p.given and "rate" in q.given
        return mass_divergence(
            p.rate, q.rate, log_ratio(q.rate, p.rate) if by_rates else q.log_rate - p.log_rate
        )

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("log_rate", np.log(start.set("rate", start.mean())))
