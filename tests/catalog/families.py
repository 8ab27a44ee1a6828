"""One entry gives a scalar family every battery. An mpmath form in tests/reference is optional."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import probops as po
from tests.catalog.values import Values
from tests.support import get

INF = np.inf
POSITIVE = [5e-324, 1e-310, 1e-300, 1e-9, 0.5, 1, 30, 1e15, 1e300, 1.7e308]
REAL = [0, -5e-324, 1, -1e300, 1.7e308]
COUNTS = [0, 1, 30, 1e15, 2**53 - 1]


class Entry(NamedTuple):
    factory: Callable
    scipy: Callable
    """The same distribution in SciPy, from host arrays of its parameters."""
    extremes: dict = {}
    """Valid extreme values, for the parameters whose domains do not suggest the right ones."""
    has_moments: bool = True
    """Whether every member has a mean and a variance."""
    has_kl: bool = True


def _chance(probs=None, logits=None):
    return probs if logits is None else special.expit(logits)


def _gamma(concentration, rate=None, scale=None):
    return stats.gamma(concentration, scale=scale if rate is None else 1 / rate)


def _binomial(total_count, **p):
    return stats.binom(total_count.astype(int), _chance(**p))


ENTRIES = {
    "Normal": Entry(lambda v: po.Normal(v(-2, 2), v(0.5, 2)), stats.norm),
    "Gamma": Entry(lambda v: po.Gamma(v(0.5, 30), v(0.5, 2)), _gamma),
    "Gamma, by scale": Entry(lambda v: po.Gamma(v(0.5, 30), scale=v(0.5, 2)), _gamma),
    "StudentT": Entry(
        lambda v: po.StudentT(v(4.5, 30), v(-2, 2), v(0.5, 2)),
        stats.t,
        extremes={"scale": POSITIVE[::3]},
        has_moments=False,
        has_kl=False,
    ),
    "Uniform": Entry(
        lambda v: po.Uniform(v(-2, -1), v(1, 2)),
        lambda low, high: stats.uniform(low, high - low),
        extremes={"low": [-1.7e308, -1, 0], "high": POSITIVE},
    ),
    "Binomial": Entry(lambda v: po.Binomial(v.counts(10, 200), v(0.1, 0.9)), _binomial),
    "Binomial, by logits": Entry(
        lambda v: po.Binomial(v.counts(10, 200), logits=v(-2, 2)),
        _binomial,
        extremes={"logits": [*REAL, -800, INF, -INF]},
    ),
    "Beta": Entry(
        lambda v: po.Beta(v(1.1, 30), v(0.8, 30)),
        lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
    ),
    "Cauchy": Entry(lambda v: po.Cauchy(v(-2, 2), v(0.5, 2)), stats.cauchy, has_moments=False),
    "Chi2": Entry(lambda v: po.Chi2(v(1, 60)), stats.chi2),
    "Exponential": Entry(
        lambda v: po.Exponential(v(0.5, 2)), lambda rate: stats.expon(scale=1 / rate)
    ),
    "Gumbel": Entry(lambda v: po.Gumbel(v(-2, 2), v(0.5, 2)), stats.gumbel_r),
    "HalfCauchy": Entry(lambda v: po.HalfCauchy(v(0.5, 2)), stats.halfcauchy, has_moments=False),
    "HalfNormal": Entry(lambda v: po.HalfNormal(v(0.5, 2)), stats.halfnorm),
    "InverseGamma": Entry(
        lambda v: po.InverseGamma(v(6, 30), v(5, 20)),
        lambda concentration, scale: stats.invgamma(concentration, scale=scale),
        has_moments=False,
    ),
    "Laplace": Entry(lambda v: po.Laplace(v(-2, 2), v(0.5, 2)), stats.laplace),
    "Logistic": Entry(lambda v: po.Logistic(v(-2, 2), v(0.5, 2)), stats.logistic),
    "LogNormal": Entry(
        lambda v: po.LogNormal(v(-1, 1), v(0.2, 0.8)),
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    ),
    "Pareto": Entry(
        lambda v: po.Pareto(v(6, 30), v(0.2, 0.5)),
        lambda concentration, scale: stats.pareto(concentration, scale=scale),
        has_moments=False,
    ),
    "TruncatedNormal": Entry(
        lambda v: po.TruncatedNormal(v(-3, 3), v(0.5, 2), v(-2, 0), v(1, 2)),
        lambda loc, scale, low, high: stats.truncnorm(
            (low - loc) / scale, (high - loc) / scale, loc, scale
        ),
        extremes={"low": [-INF, -1.7e308, -1, 0], "high": [1e-300, 1e-9, 1, 1e300, INF]},
    ),
    "Weibull": Entry(
        lambda v: po.Weibull(v(0.8, 5), v(0.8, 2)),
        lambda concentration, scale: stats.weibull_min(concentration, scale=scale),
    ),
    "Bernoulli": Entry(
        lambda v: po.Bernoulli(v(0.1, 0.4)), lambda **p: stats.bernoulli(_chance(**p))
    ),
    "BetaBinomial": Entry(
        lambda v: po.BetaBinomial(v.counts(10, 60), v(0.5, 5), v(0.5, 5)),
        lambda total_count, concentration1, concentration0: stats.betabinom(
            total_count.astype(int), concentration1, concentration0
        ),
        extremes={"total_count": [0, 1, 30]},
        has_kl=False,
    ),
    "Geometric": Entry(
        lambda v: po.Geometric(logits=v(-2, 2)),
        lambda **p: stats.geom(_chance(**p), loc=-1),
        extremes={"logits": [*REAL, -800, -700, -40, INF]},
    ),
    "NegativeBinomial": Entry(
        lambda v: po.NegativeBinomial(mu=v(0.5, 30), concentration=v(0.5, 30)),
        lambda mu, concentration: stats.nbinom(concentration, concentration / (concentration + mu)),
    ),
    "Poisson": Entry(
        lambda v: po.Poisson(v(0.5, 30)),
        lambda rate=None, log_rate=None: stats.poisson(np.exp(log_rate) if rate is None else rate),
    ),
}
FAMILIES = {name: entry.factory for name, entry in ENTRIES.items()}
SCIPY = {name: entry.scipy for name, entry in ENTRIES.items()}
_CORE = "Normal", "Gamma", "StudentT", "Uniform", "Binomial"
CORE = {name: factory for name, factory in FAMILIES.items() if name.partition(",")[0] in _CORE}
"""Between them they use every kind of step, so tests of the compiler need no others."""


def in_scipy(family):
    return SCIPY[type(family).__name__](**{k: get(v) for k, v in family.parameters.items()})


def extremes(name):
    """A constructor that takes the entry's parameters in order, and extreme values for each."""
    example, stated = FAMILIES[name](Values()), ENTRIES[name].extremes
    keys = list(example.parameters)

    def build(*values, **options):
        return type(example)(**dict(zip(keys, values, strict=True)), **options)

    return build, [stated.get(key) or _extremes_in(example.domains[key]) for key in keys]


def _extremes_in(domain):
    if domain.integer:
        return COUNTS
    candidates = REAL if domain.low == -INF else [0, *POSITIVE, INF]
    return [x for x in candidates if domain.contains(x)] + [1 - 1e-16] * (domain.high == 1)
