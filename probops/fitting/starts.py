"""Where each family's fit starts: at the maximum, wherever that has a closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from probops.arrays.devices import Array, Placement
from probops.fitting.likelihood import Likelihood
from probops.fitting.links import Link
from probops.fitting.sample import Sample
from probops.formula import Expr, log, while_loop
from probops.kernels import evaluate
from probops.special.deviance import Mean, deviance
from probops.special.gamma_function import digamma_gap
from probops.special.units import log_ratio

# The standard deviation of Gumbel's distribution, and so of the logarithm of Weibull's.
_GUMBEL_SPREAD = math.pi / math.sqrt(6)


class Start:
    """The parameters of a batch of fits, as a rule finds them one after another."""

    def __init__(self, sample: Sample, free: Sequence[str]) -> None:
        self.sample, self.free = sample, free
        self.values = {name: sample.average(array) for name, array in sample.fixed.items()}
        self.held: dict[str, Array] = {}
        """The standard errors of those that are at a maximum where there is no derivative."""
        self.sufficient: Sample | None = None
        """A smaller sample with the same likelihood."""

    def stand_in(self, *points: Array) -> None:
        """Name equally weighted points that have the sample's sufficient statistics."""
        own = self.sample
        if own.shares_fixed:
            xp = Placement(None, own.device).xp
            x = xp.concatenate(list(map(own.spread, points)), axis=own.axis)
            weights = own.spread(own.count / len(points))
            self.sufficient = Sample(x, None, weights, own.fixed, x.shape, own.axis, own.device)

    def set(self, name: str, value: Array) -> Array:
        """Returns the value that the parameter has, which for a fixed one is that."""
        return self.values.setdefault(name, value)

    def centre(self) -> tuple[Array, Array]:
        """The mean and the standard deviation, with no square that could overflow."""
        sample = self.sample
        unit = np.where(sample.most > sample.least, sample.most / 2 - sample.least / 2, 1)
        mean = sample.least + unit * sample.means(_moments, sample.least, unit)[0]
        return mean, self.spread_about(mean)

    def spread_about(self, centre: Array) -> Array:
        unit = np.maximum(abs(self.sample.most - centre), abs(self.sample.least - centre))
        unit = np.where(unit > 0, unit, 1)
        return unit * np.sqrt(self.sample.means(_moments, centre, unit)[1])

    def mean(self) -> Array:
        unit = np.where(self.sample.most > 0, self.sample.most, 1)
        return unit * self.sample.means(_moments, 0, unit)[0]

    def logs(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the logarithms."""
        unit = self.sample.most
        first = self.sample.means(_log_moments, unit, 0)[0]
        return np.log(unit) + first, np.sqrt(self.sample.means(_log_moments, unit, first)[1])

    def quartiles(self) -> tuple[Array, Array]:
        """The median, and half the distance between the quartiles unless they are tied."""
        low, median, high = self.sample.quantiles([0.25, 0.5, 0.75])
        spread = high / 2 - low / 2
        return median, spread if spread.all() else np.where(spread > 0, spread, self.centre()[1])

    def chance(self, p: Array, q: Array) -> None:
        """From the chances of success and of failure, whichever form is free."""
        self.set("probs", p)
        self.set("logits", np.log(p) - np.log(q))


def _moments(x: Expr, centre: Expr, unit: Expr) -> tuple[Expr, Expr]:
    z = (x - centre) * (1 / unit)
    return z, z * z


def _log_moments(x: Expr, unit: Expr, centre: Expr) -> tuple[Expr, Expr]:
    z = log_ratio(x, unit) - centre
    return z, z * z


def _distance(x: Expr, centre: Expr) -> tuple[Expr]:
    return (abs(x - centre),)


def _reciprocal(x: Expr, unit: Expr) -> tuple[Expr]:
    return (unit / x,)


def _log_shortfall(x: Expr, mean: Expr) -> tuple[Expr]:
    """Its mean is the log of the mean less the mean of the logs, with nothing cancelled."""
    ratio = Mean(x * (1 / mean), (x - mean) * (1 / mean), lambda: log(x) - log(mean))
    return (deviance(1, ratio, relative=True),)


def _reciprocal_shortfall(x: Expr, harmonic: Expr) -> tuple[Expr]:
    return _log_shortfall(harmonic, x)


def _gamma_shape(shortfall: Expr) -> tuple[Expr, ...]:
    """Solves ``log(a) - digamma(a) == shortfall``. The left side is close to ``c / a``."""
    return while_loop(
        lambda a: True,
        lambda a: (a * digamma_gap(a) / shortfall,),
        (0.5 / shortfall,),
        maximum_iterations=20,
    )


def _normal(s: Start) -> None:
    s.set("scale", s.spread_about(s.set("loc", s.centre()[0])))


def _log_normal(s: Start) -> None:
    mean, deviation = s.logs()
    s.set("scale", np.hypot(deviation, s.set("loc", mean) - mean))


def _gamma(s: Start) -> None:
    mean = s.mean()
    (shortfall,) = s.sample.means(_log_shortfall, mean)
    a = s.set("concentration", evaluate(_gamma_shape, shortfall)[0])
    # Two points with the same mean, and the same mean of their logarithms.
    above = 1 + np.sqrt(-np.expm1(-2 * shortfall))
    points = mean * above, mean * np.exp(-2 * shortfall) / above
    if ((points[1] > 1e-300) & (points[0] < math.inf) & (shortfall < 300)).all():
        s.stand_in(*points)
    s.set("rate", a / mean)
    s.set("scale", mean / a)


def _inverse_gamma(s: Start) -> None:
    harmonic = s.sample.least / s.sample.means(_reciprocal, s.sample.least)[0]
    shape = evaluate(_gamma_shape, s.sample.means(_reciprocal_shortfall, harmonic)[0])[0]
    s.set("scale", s.set("concentration", shape) * harmonic)


def _beta(s: Start) -> None:
    mean, deviation = s.centre()
    size = np.maximum(mean * (1 - mean) / deviation**2 - 1, 0.01)
    s.set("concentration1", mean * size)
    s.set("concentration0", (1 - mean) * size)


def _heavy_tailed(s: Start) -> None:
    median, spread = s.quartiles()
    s.set("df", 4.0)
    s.set("loc", median)
    s.set("scale", spread * (1.3 if "df" in s.free else 1))


def _laplace(s: Start) -> None:
    loc = s.set("loc", s.sample.quantiles([0.5], exact=True)[0])
    scale = s.set("scale", s.sample.means(_distance, loc)[0])
    s.held["loc"] = scale / np.sqrt(s.sample.count)  # From the expected information.


def _gumbel(s: Start) -> None:
    mean, deviation = s.centre()
    # The density falls doubly exponentially to the left, so the least point must stay in reach.
    scale = s.set("scale", np.maximum(deviation / _GUMBEL_SPREAD, (mean - s.sample.least) / 5))
    s.set("loc", np.minimum(mean - np.euler_gamma * scale, s.sample.least + 5 * scale))


def _weibull(s: Start) -> None:
    mean, deviation = s.logs()
    top = np.log(s.sample.most)
    k = s.set("concentration", 1 / np.maximum(deviation / _GUMBEL_SPREAD, (top - mean) / 5))
    log_scale = np.nan_to_num(mean + np.euler_gamma / k, nan=-np.inf)
    s.set("scale", np.exp(np.maximum(log_scale, top - 5 / k)))


def _pareto(s: Start) -> None:
    s.set("concentration", 1 / s.sample.means(_log_moments, s.values["scale"], 0)[0])


def _binomial(s: Start) -> None:
    n, mean = s.values.get("total_count", 1), s.mean()
    s.chance(mean / n, (n - mean) / n)


def _beta_binomial(s: Start) -> None:
    (mean, deviation), n = s.centre(), s.values["total_count"]
    p = np.clip(mean / n, 1e-6, 1 - 1e-6)
    correlation = np.clip((deviation**2 / (n * p * (1 - p)) - 1) / np.maximum(n - 1, 1), 1e-3, 0.9)
    s.set("concentration1", p * (1 / correlation - 1))
    s.set("concentration0", (1 - p) * (1 / correlation - 1))


def _negative_binomial(s: Start) -> None:
    mean, deviation = s.centre()
    s.set("mu", mean)
    s.set("concentration", mean / np.maximum(deviation**2 / mean - 1, 0.01))


def _poisson(s: Start) -> None:
    s.set("log_rate", np.log(s.set("rate", s.mean())))


def _geometric(s: Start) -> None:
    mean = s.mean()
    s.chance(1 / (1 + mean), mean / (1 + mean))


RULES: Mapping[str, Callable[[Start], object]] = {
    "Bernoulli": _binomial,
    "Beta": _beta,
    "BetaBinomial": _beta_binomial,
    "Binomial": _binomial,
    "Cauchy": _heavy_tailed,
    "Chi2": lambda s: s.set("df", s.mean()),
    "Exponential": lambda s: s.set("rate", 1 / s.mean()),
    "Gamma": _gamma,
    "Geometric": _geometric,
    "Gumbel": _gumbel,
    "HalfCauchy": lambda s: s.set("scale", sum(s.quartiles())),
    "HalfNormal": lambda s: s.set("scale", s.spread_about(0)),
    "InverseGamma": _inverse_gamma,
    "Laplace": _laplace,
    "LogNormal": _log_normal,
    "Logistic": _heavy_tailed,
    "NegativeBinomial": _negative_binomial,
    "Normal": _normal,
    "Pareto": _pareto,
    "Poisson": _poisson,
    "StudentT": _heavy_tailed,
    "TruncatedNormal": _normal,
    "Uniform": lambda s: None,
    "Weibull": _weibull,
}
"""By the family's public name. Parameters that are ends of the support are set beforehand."""


def search(start: Start, likelihood: Likelihood) -> None:
    """For a family with no rule: the best of the values that the data's size suggests."""
    median, spread = start.quartiles()
    size = np.where(median == 0, spread, abs(median))
    sizes = [np.ones(median.shape), size, 1 / size, spread, 1 / spread, spread**2, spread**-2.0]

    def candidates(name: str, link: Link) -> list[Array]:
        if name in start.values:
            return [start.values[name]]
        if link.is_identity:
            outside = start.sample.least - spread, start.sample.most + spread
            return [0 * median, median, np.log(size), *outside]
        if math.isfinite(link.high - link.low):
            return [link.bound(np.full(median.shape, u)) for u in (0.0, -3.0, 3.0)]
        return [link.bound(np.log(each)) for each in sizes]

    options = list(map(candidates, likelihood.free, likelihood.links))
    best, level = np.stack([own[0] for own in options], -1), np.full(median.shape, -np.inf)
    # Two parameters at a time, since a location and a scale are of no use apart.
    for pair in itertools.combinations(range(len(options)), min(2, len(options))):
        for choice in itertools.product(*(options[i] for i in pair)):
            values = best.copy()
            values[:, pair] = np.stack(choice, -1)
            found = likelihood.level(values)
            is_better = np.isfinite(found) & (found > level)
            best = np.where(is_better[:, None], values, best)
            level = np.where(is_better, found, level)
    start.values.update(zip(likelihood.free, best.T, strict=True))
