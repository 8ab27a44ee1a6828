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
    extremes: dict = {}
    """Valid extreme values, for the parameters whose domains do not suggest the right ones."""
    has_moments: bool = True
    """Whether every member has a mean and a variance."""
    has_kl: bool = True
    is_right_everywhere: bool = True
    """Whether it never gives NaN at the extremes, where others are right or NaN."""


def _heavy(factory, **options):
    return Entry(factory, has_moments=False, **options)


def _shapes(family, *ranges, **options):
    """A family with no divergence, whose parameters come from these ranges in turn."""
    options = {"has_kl": False, "is_right_everywhere": False} | options
    return Entry(lambda v: family(*(v(*own) for own in ranges)), **options)


LOC, SCALE = (-2, 2), (0.5, 2)
ENTRIES = {
    "Normal": Entry(lambda v: po.Normal(v(-2, 2), v(0.5, 2))),
    "Gamma": Entry(lambda v: po.Gamma(v(0.5, 30), v(0.5, 2))),
    "Gamma, by scale": Entry(lambda v: po.Gamma(v(0.5, 30), scale=v(0.5, 2))),
    "StudentT": _heavy(
        lambda v: po.StudentT(v(4.5, 30), v(-2, 2), v(0.5, 2)),
        extremes={"scale": POSITIVE[::3]},
        has_kl=False,
    ),
    "Uniform": Entry(
        lambda v: po.Uniform(v(-2, -1), v(1, 2)),
        extremes={"low": [-1.7e308, -1, 0], "high": POSITIVE},
    ),
    "Binomial": Entry(lambda v: po.Binomial(v.counts(10, 200), v(0.1, 0.9))),
    "Binomial, by logits": Entry(
        lambda v: po.Binomial(v.counts(10, 200), logits=v(-2, 2)),
        extremes={"logits": [*REAL, -800, INF, -INF]},
    ),
    "Beta": Entry(lambda v: po.Beta(v(1.1, 30), v(0.8, 30))),
    "Cauchy": _heavy(lambda v: po.Cauchy(v(-2, 2), v(0.5, 2))),
    "Chi2": Entry(lambda v: po.Chi2(v(1, 60))),
    "Exponential": Entry(lambda v: po.Exponential(v(0.5, 2))),
    "Gumbel": Entry(lambda v: po.Gumbel(v(-2, 2), v(0.5, 2))),
    "HalfCauchy": _heavy(lambda v: po.HalfCauchy(v(0.5, 2))),
    "HalfNormal": Entry(lambda v: po.HalfNormal(v(0.5, 2))),
    "InverseGamma": _heavy(lambda v: po.InverseGamma(v(6, 30), v(5, 20))),
    "Laplace": Entry(lambda v: po.Laplace(v(-2, 2), v(0.5, 2))),
    "Logistic": Entry(lambda v: po.Logistic(v(-2, 2), v(0.5, 2))),
    "LogNormal": Entry(lambda v: po.LogNormal(v(-1, 1), v(0.2, 0.8))),
    "Pareto": _heavy(lambda v: po.Pareto(v(6, 30), v(0.2, 0.5))),
    "TruncatedNormal": Entry(
        lambda v: po.TruncatedNormal(v(-3, 3), v(0.5, 2), v(-2, 0), v(1, 2)),
        extremes={"low": [-INF, -1.7e308, -1, 0], "high": [1e-300, 1e-9, 1, 1e300, INF]},
    ),
    "Weibull": Entry(lambda v: po.Weibull(v(0.8, 5), v(0.8, 2))),
    "Bernoulli": Entry(lambda v: po.Bernoulli(v(0.1, 0.4))),
    "BetaBinomial": Entry(
        lambda v: po.BetaBinomial(v.counts(10, 60), v(0.5, 5), v(0.5, 5)),
        extremes={"total_count": [0, 1, 30]},
        has_kl=False,
    ),
    "Geometric": Entry(
        lambda v: po.Geometric(logits=v(-2, 2)), extremes={"logits": [*REAL, -800, -700, -40, INF]}
    ),
    "NegativeBinomial": Entry(
        lambda v: po.NegativeBinomial(mu=v(0.5, 30), concentration=v(0.5, 30))
    ),
    "Poisson": Entry(lambda v: po.Poisson(v(0.5, 30))),
    "AsymmetricLaplace": _shapes(po.AsymmetricLaplace, LOC, SCALE, (0.3, 3)),
    "BetaPrime": _shapes(po.BetaPrime, (1.5, 20), (9, 20)),
    "Burr": _shapes(po.Burr, (3, 6), (2.5, 4), SCALE),
    "Chi": _shapes(po.Chi, (1.2, 30)),
    "ExponentiallyModifiedNormal": _shapes(po.ExponentiallyModifiedNormal, LOC, SCALE, (0.2, 1)),
    "F": _shapes(po.F, (3, 30), (18, 40)),
    "Frechet": _shapes(po.Frechet, (8, 20), SCALE),
    "GeneralizedExtremeValue": _shapes(po.GeneralizedExtremeValue, LOC, SCALE, (-0.4, 0.1)),
    "GeneralizedGamma": _shapes(po.GeneralizedGamma, (1.2, 4), (1, 3), SCALE),
    "GeneralizedNormal": _shapes(po.GeneralizedNormal, LOC, SCALE, (1.2, 4)),
    "GeneralizedPareto": _shapes(po.GeneralizedPareto, LOC, SCALE, (-0.4, 0.1)),
    "Gompertz": _shapes(po.Gompertz, (0.05, 2), SCALE),
    "InverseGaussian": _shapes(po.InverseGaussian, SCALE, (0.5, 20)),
    "JohnsonSU": _shapes(po.JohnsonSU, (-1, 1), (1, 2), LOC, SCALE),
    "Kumaraswamy": _shapes(po.Kumaraswamy, (1.2, 6), (1.2, 6)),
    "Levy": _shapes(po.Levy, LOC, SCALE),
    "LogitNormal": _shapes(po.LogitNormal, (-1, 1), (0.3, 1.2)),
    "LogLogistic": _shapes(po.LogLogistic, (8, 20), SCALE),
    "LogUniform": _shapes(
        po.LogUniform, (0.1, 1), (2, 9), extremes={"low": POSITIVE[:5], "high": POSITIVE[5:]}
    ),
    "Lomax": _shapes(po.Lomax, (8, 12), SCALE),
    "Maxwell": _shapes(po.Maxwell, SCALE),
    "Nakagami": _shapes(po.Nakagami, (0.6, 9), SCALE),
    "NoncentralChi2": _shapes(po.NoncentralChi2, (2.5, 20), (0.5, 30)),
    "NoncentralT": _shapes(po.NoncentralT, (8, 30), (-1, 3)),
    "Rayleigh": _shapes(po.Rayleigh, SCALE),
    "Rice": _shapes(po.Rice, (2, 6), SCALE),
    "SkewNormal": _shapes(po.SkewNormal, LOC, SCALE, (-6, 6)),
    "Triangular": _shapes(
        po.Triangular,
        *[(-2, -1), (-1, 1), (1, 2)],
        extremes={"low": [-1.7e308, -1, 0], "peak": [0, 5e-324], "high": POSITIVE},
    ),
    "VonMises": _shapes(po.VonMises, LOC, (0.3, 30)),
    "DiscreteUniform": Entry(
        lambda v: po.DiscreteUniform(v(-9, 0).round(), v.counts(1, 30)),
        extremes={"low": [-(2**52), -1, 0], "high": [0, 30, 2**52]},
        is_right_everywhere=False,
        has_kl=False,
    ),
    "Hypergeometric": Entry(
        lambda v: po.Hypergeometric(v(60, 90).round(), v.counts(10, 60), v.counts(10, 60)),
        extremes={"population": [1e6, 2**53 - 1], "successes": [0, 1, 1e6], "draws": [0, 30, 5e5]},
        has_kl=False,
    ),
    "Skellam": _shapes(po.Skellam, (0.5, 30), (0.5, 30)),
    "Zipf": _shapes(po.Zipf, (6.5, 7.5)),
}
FAMILIES = {name: entry.factory for name, entry in ENTRIES.items()}
_CORE = "Normal", "Gamma", "StudentT", "Uniform", "Binomial"
CORE = {name: factory for name, factory in FAMILIES.items() if name.partition(",")[0] in _CORE}
"""Between them they use every kind of step, so tests of the compiler need no others."""


class _Kumaraswamy(stats.rv_continuous):
    def _pdf(self, x, a, b):
        return a * b * x ** (a - 1) * (1 - x**a) ** (b - 1)

    def _cdf(self, x, a, b):
        return -np.expm1(b * np.log1p(-(x**a)))

    def _munp(self, n, a, b):
        return b * special.beta(1 + n / a, b)


def in_scipy(family):
    if isinstance(family, po.Kumaraswamy):
        return _Kumaraswamy(a=0, b=1)(*map(get, family.parameters.values()))
    return family.to_scipy()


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
