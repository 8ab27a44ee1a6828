import numpy as np
from scipy import special, stats

import probops as po
from tests.support import get

CORE = {
    "Normal": lambda v: po.Normal(v(-2, 2), v(0.5, 2)),
    "Gamma": lambda v: po.Gamma(v(0.5, 30), v(0.5, 2)),
    "Gamma, by scale": lambda v: po.Gamma(v(0.5, 30), scale=v(0.5, 2)),
    "StudentT": lambda v: po.StudentT(v(4.5, 30), v(-2, 2), v(0.5, 2)),
    "Uniform": lambda v: po.Uniform(v(-2, -1), v(1, 2)),
    "Binomial": lambda v: po.Binomial(v.counts(10, 200), v(0.1, 0.9)),
    "Binomial, by logits": lambda v: po.Binomial(v.counts(10, 200), logits=v(-2, 2)),
}
"""Between them they use every kind of step, so tests of the compiler need no others."""
FAMILIES = CORE | {
    "Beta": lambda v: po.Beta(v(1.1, 30), v(0.8, 30)),
    "Cauchy": lambda v: po.Cauchy(v(-2, 2), v(0.5, 2)),
    "Chi2": lambda v: po.Chi2(v(1, 60)),
    "Exponential": lambda v: po.Exponential(v(0.5, 2)),
    "Gumbel": lambda v: po.Gumbel(v(-2, 2), v(0.5, 2)),
    "HalfCauchy": lambda v: po.HalfCauchy(v(0.5, 2)),
    "HalfNormal": lambda v: po.HalfNormal(v(0.5, 2)),
    "InverseGamma": lambda v: po.InverseGamma(v(6, 30), v(5, 20)),
    "Laplace": lambda v: po.Laplace(v(-2, 2), v(0.5, 2)),
    "Logistic": lambda v: po.Logistic(v(-2, 2), v(0.5, 2)),
    "LogNormal": lambda v: po.LogNormal(v(-1, 1), v(0.2, 0.8)),
    "Pareto": lambda v: po.Pareto(v(6, 30), v(0.2, 0.5)),
    "TruncatedNormal": lambda v: po.TruncatedNormal(v(-3, 3), v(0.5, 2), v(-2, 0), v(1, 2)),
    "Weibull": lambda v: po.Weibull(v(0.8, 5), v(0.8, 2)),
    "Bernoulli": lambda v: po.Bernoulli(v(0.1, 0.4)),
    "BetaBinomial": lambda v: po.BetaBinomial(v.counts(10, 60), v(0.5, 5), v(0.5, 5)),
    "Geometric": lambda v: po.Geometric(logits=v(-2, 2)),
    "NegativeBinomial": lambda v: po.NegativeBinomial(mu=v(0.5, 30), concentration=v(0.5, 30)),
    "Poisson": lambda v: po.Poisson(v(0.5, 30)),
}


def _chance(probs=None, logits=None):
    return probs if logits is None else special.expit(logits)


SCIPY = {
    "Normal": stats.norm,
    "Gamma": lambda concentration, rate=None, scale=None: stats.gamma(
        concentration, scale=scale if rate is None else 1 / rate
    ),
    "StudentT": stats.t,
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Binomial": lambda total_count, **p: stats.binom(total_count.astype(int), _chance(**p)),
    "Beta": lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
    "Cauchy": stats.cauchy,
    "Chi2": stats.chi2,
    "Exponential": lambda rate: stats.expon(scale=1 / rate),
    "Gumbel": stats.gumbel_r,
    "HalfCauchy": stats.halfcauchy,
    "HalfNormal": stats.halfnorm,
    "InverseGamma": lambda concentration, scale: stats.invgamma(concentration, scale=scale),
    "Laplace": stats.laplace,
    "Logistic": stats.logistic,
    "LogNormal": lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    "Pareto": lambda concentration, scale: stats.pareto(concentration, scale=scale),
    "TruncatedNormal": lambda loc, scale, low, high: stats.truncnorm(
        (low - loc) / scale, (high - loc) / scale, loc, scale
    ),
    "Weibull": lambda concentration, scale: stats.weibull_min(concentration, scale=scale),
    "Bernoulli": lambda **p: stats.bernoulli(_chance(**p)),
    "BetaBinomial": lambda total_count, concentration1, concentration0: stats.betabinom(
        total_count.astype(int), concentration1, concentration0
    ),
    "Geometric": lambda **p: stats.geom(_chance(**p), loc=-1),
    "NegativeBinomial": lambda mu, concentration: stats.nbinom(
        concentration, concentration / (concentration + mu)
    ),
    "Poisson": lambda rate=None, log_rate=None: stats.poisson(
        np.exp(log_rate) if rate is None else rate
    ),
}
"""For each class, the same distribution in SciPy, from host arrays of its parameters."""


def in_scipy(family):
    return SCIPY[type(family).__name__](**{k: get(v) for k, v in family.parameters.items()})
