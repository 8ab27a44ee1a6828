"""The negative binomial distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, expm1, floor, log, log1p, maximum, minimum, sqrt, where
from probops.formula.domains import count, extended_positive, nonnegative
from probops.formula.functions import log_add_exp, softplus
from probops.formula.gamma_function import LOG_2PI, digamma, stirling_error, stirling_error_from_one
from probops.objects.parameters import Param
from probops.special import variates
from probops.special.deviance import Mean, deviance, exp_remainder
from probops.special.divergences import log_change, mass_divergence
from probops.special.gamma_function import gamma_entropy
from probops.special.incomplete_beta import Share, beta_tail
from probops.special.logistic import Chance
from probops.special.normal import normal_quantile
from probops.special.philox import Stream
from probops.special.poisson import poisson_log_mass, poisson_tail
from probops.special.summation import NEARLY_NORMAL, normal_entropy, summed_entropy
from probops.special.tail import Tail
from probops.special.units import log_ratio, times_exp
from probops.special.variates import standard_gamma

# From this concentration on, a gamma variable rounds to its mean.
_NO_SPREAD = 1e36
# From this mu / r on, the counts are a gamma variable but for the first few.
_WIDE = 1e18


class NegativeBinomial(Discrete):
    """An overdispersed count, with mass ``comb(x + r - 1, x) * (1 - p)**r * p**x``.

    Here ``r`` is the concentration and ``p = mu / (mu + r)``; the variance is ``mu + mu**2 / r``.
    The support is the whole numbers from 0.
    SciPy: ``nbinom(concentration, concentration / (concentration + mu))``.
    R: ``dnbinom(x, size = concentration, mu = mu)``.

    Parameters
    ----------
    mu
        The mean, 0 or more.
    concentration
        Positive. Infinity gives the Poisson distribution.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.NegativeBinomial(mu=4, concentration=[2, np.inf]).variance()
    array([12.,  4.])
    """

    mu = Param(nonnegative)
    concentration = Param(extended_positive)
    support = count
    _kl_unless = "concentration", "differs"

    def __init__(self, *, mu: ArrayLike, concentration: ArrayLike, validate: bool = True) -> None:
        super().__init__(mu=mu, concentration=concentration, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, mu: Expr, concentration: Expr) -> Expr:
        return cond(
            concentration < math.inf,
            lambda: _log_mass(x, mu, concentration),
            lambda: poisson_log_mass(x, mu),
        )

    @staticmethod
    def _tail(x: Expr, mu: Expr, concentration: Expr) -> Tail:
        r, chance = concentration, failure_chance(mu, concentration)
        share = Share(
            chance.q,
            chance.p,
            ((x - mu) + 1) * chance.q,
            lambda: chance.log_q,
            lambda: chance.log_p,
        )
        # The masses differ from the Poisson's by a share of about (x - mu)^2 / r.
        return cond(
            r >= 1e17 * (1 + x + mu) ** 2,
            lambda: poisson_tail(x, mu),
            lambda: beta_tail(r, x + 1, share),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, mu: Expr, concentration: Expr) -> Expr:
        # Wilson and Hilferty's (1931) quantile of the gamma distribution with these moments.
        spread = (1 / mu + 1 / concentration) / 9
        return mu * maximum(1 - spread + normal_quantile(p, upper) * sqrt(spread), 0) ** 3

    @staticmethod
    def _sample(stream: Stream, mu: Expr, concentration: Expr) -> Expr:
        r = minimum(concentration, _NO_SPREAD)
        value, exponent = standard_gamma(stream, r)
        rate = cond(
            exponent == 0,
            lambda: mu * (value / r),
            lambda: times_exp(value, exponent + log_ratio(mu, r)),
        )
        return variates.poisson(stream, rate)

    @staticmethod
    def _mean(mu: Expr) -> Expr:
        return mu

    @staticmethod
    def _mode(mu: Expr, concentration: Expr) -> Expr:
        return where(concentration > 1, floor(mu - mu / concentration), 0)

    @staticmethod
    def _variance(mu: Expr, concentration: Expr) -> Expr:
        return mu + mu * (mu / concentration)

    @staticmethod
    def _stddev(mu: Expr, concentration: Expr) -> Expr:
        poisson, gamma = sqrt(mu), mu / sqrt(concentration)
        small, large = minimum(poisson, gamma), where(gamma < poisson, poisson, gamma)
        return large * sqrt(1 + where(mu > 0, small / large, 0) ** 2)

    @staticmethod
    def _skewness(mu: Expr, concentration: Expr) -> Expr:
        lean = 1 + 2 * mu / concentration
        return where(mu > 0, lean / NegativeBinomial._stddev(mu, concentration), math.nan)

    @staticmethod
    def _kurtosis(mu: Expr, concentration: Expr) -> Expr:
        variance = NegativeBinomial._variance(mu, concentration)
        return where(mu > 0, 6 / concentration + 1 / variance, math.nan)

    @staticmethod
    def _entropy(mu: Expr, concentration: Expr) -> Expr:
        r, chance = concentration, failure_chance(mu, concentration)
        squared_skewness = (1 + chance.p) ** 2 * (1 / mu + 1 / r)
        return cond(
            squared_skewness < NEARLY_NORMAL,
            lambda: normal_entropy(log(mu) - chance.log_q, squared_skewness),
            lambda: _skewed_entropy(mu, minimum(r, _NO_SPREAD)),
        )

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        """That of one trial, times the mean number of trials, ``mu + r``."""
        r, rise = p.concentration, q.mu - p.mu

        def finite() -> Expr:
            own, other = failure_chance(p.mu, r), failure_chance(q.mu, r)
            failure = log_change(rise / p.mu * other.q, other.log_p - own.log_p)
            success = log_change(
                -rise / maximum(q.mu, r) * maximum(other.p, other.q), other.log_q - own.log_q
            )
            failures = mass_divergence(p.mu, p.mu * other.p + q.mu * other.q, failure)
            return failures + mass_divergence(r, times_exp(r, success), success)

        return cond(
            r < math.inf, finite, lambda: mass_divergence(p.mu, q.mu, log_ratio(q.mu, p.mu))
        )

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.centre()
        start.set("mu", mean)
        start.set("concentration", mean / np.maximum(deviation**2 / mean - 1, 0.01))


def failure_chance(mu: Expr, r: Expr) -> Chance:
    """``mu / (mu + r)``."""
    log_odds = log_ratio(mu, r)
    chance = Chance.from_odds(mu / r)
    q = where(chance.q == 0, r / mu, chance.q)
    return chance._replace(q=q, log_p=-softplus(-log_odds), log_q=-softplus(log_odds))


def log_zero_mass(mu: Expr, r: Expr) -> Expr:
    """``-r log(1 + mu / r)``."""
    odds = mu / r
    growth = where(odds < 1e300, log1p(odds), log(mu) - log(r))
    return 0 - where(odds < 1e-17, mu, r * growth)


def _log_mass(x: Expr, mu: Expr, r: Expr) -> Expr:
    """The saddle-point form of a binomial of ``x + r`` trials, times ``r / (x + r)``."""
    k, chance = maximum(x, 1), failure_chance(mu, r)

    def log_trials() -> Expr:
        return log_add_exp(log(k), log(r))

    excess = (mu - k) * chance.q
    # The trials may overflow, and p underflow; r p is mu q.
    failures = Mean(k * chance.p + mu * chance.q, excess, lambda: log_trials() + chance.log_p)
    successes = Mean(r * chance.q + k * chance.q, -excess, lambda: log_trials() + chance.log_q)
    stirling = stirling_error_from_one(k + r) - stirling_error_from_one(k) - stirling_error(r)
    spread = cond(
        k * (1 + k / r) < 1e300,
        lambda: log(k * (1 + k / r)),
        lambda: log(k) + log_trials() - log(r),
    )
    value = stirling - (spread + LOG_2PI) / 2 - deviance(k, failures) - deviance(r, successes)
    return where(x == 0, log_zero_mass(mu, r), value)


def _skewed_entropy(mu: Expr, r: Expr) -> Expr:
    mean = minimum(mu, r * _WIDE)
    scale = 1 + mean / r
    last = floor(mean + 10 * sqrt(mean * scale) + 48 * scale)
    summed = summed_entropy(lambda k, offset: _log_mass(k + offset, mean, r), floor(mean), 0, last)

    def widened() -> Expr:
        """What the entropy exceeds that of the gamma variable by falls as ``mu^-r``."""
        growth = r * log_ratio(mu, mean)
        # The gamma's entropy without its pole, -1 / r, which is in the remainder.
        regular = gamma_entropy(r + 1) + digamma(r + 1) - log(r) + math.log(_WIDE)
        return exp(-growth) * summed + exp_remainder(-growth) / r - expm1(-growth) * regular

    return cond(mu > mean, widened, lambda: summed)
