"""Write the table of reference values: ``python -m tests.reference.generate``.

In float64 the tolerance is ``1e-13 |f| + 16 eps sum(|input * df/dinput|)`` over the real inputs,
at least 1e-13 for a log density or an entropy, and 0 for the quantile of a count. In float32 the
inputs are float32 numbers, eps is float32's, and 1e-6 stands for 1e-13.
"""

import csv
import gzip
import io
import json
import math
import random
from functools import partial

import mpmath as mp
import numpy as np

from tests.reference import exact
from tests.reference.table import COLUMNS, COUNTS, PATH

# For each parameterisation, dtype, method and regime.
CORE_ROWS, OTHER_ROWS = 12, 5
METHODS = "log_prob", "cdf", "sf", "log_cdf", "log_sf", "quantile", "isf", "entropy"
REGIMES = "ordinary", "tail", "extreme"


class Draw(random.Random):
    """Parameters and a point. In a tail, the point is 4 to 400 standard deviations out."""

    regime = "ordinary"

    def between(self, low, high):
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def size(self, low, high):
        return self.between(low, high) if self.regime == "extreme" else self.between(0.1, 100)

    def sign(self):
        return self.choice((-1, 1))

    def z(self):
        is_far = self.regime == "tail" or (self.regime == "extreme" and self.random() < 0.5)
        return self.sign() * self.between(4, 400) if is_far else self.gauss(0, 1.5)

    def placed(self, z):
        scale = self.size(1e-9, 1e9)
        loc = self.choice((0, self.sign() * scale * self.size(1e-3, 1e4)))
        return {"loc": loc, "scale": scale}, loc + scale * z

    def normal(self):
        return self.placed(self.z())

    def student_t(self):
        df, z = self.size(0.05, 1e12), self.z()
        place, x = self.placed(math.copysign(math.sqrt(df * math.expm1(min(z * z / df, 600))), z))
        return {"df": df, **place}, x

    def gamma(self):
        a, rate, z = self.size(1e-6, 1e9), self.size(1e-9, 1e9), self.z()
        below = max(a, 1) * math.exp(max(z / math.sqrt(a) - z * z / (6 * a), -600)) if z < 0 else 0
        return {"concentration": a, "rate": rate}, (
            below or a + z * math.sqrt(a) + z * z / 3
        ) / rate

    def uniform_(self):
        place, _ = self.placed(0)
        low, high = sorted((place["loc"], place["loc"] + self.sign() * place["scale"]))
        share = math.exp(-min(abs(self.z()), 600)) * (high - low)
        return {"low": low, "high": high}, self.choice((low + share, high - share))

    def binomial(self, by_logits):
        n = round(self.between(2, 1e9 if self.regime == "extreme" else 1000))
        logits = self.sign() * self.between(
            0.1, self.choice((5, 25, 500)) if self.regime == "extreme" else 3
        )
        p, z = 1 / (1 + math.exp(-logits)), self.z()
        k = round(n * p + z * math.sqrt(n * p * (1 - p) + 1))
        return {"total_count": n, **({"logits": logits} if by_logits else {"probs": p})}, k

    def level(self):
        """The two tails of the normal distribution at a random score."""
        return exact.Normal.tails(mp.mpf(self.z()), 0, 1)

    def hazard(self):
        lower, upper = self.level()
        return -mp.log1p(-lower) if lower < upper else -mp.log(upper)

    def chi2(self):
        shape, x = self.gamma()
        return {"df": 2 * shape["concentration"]}, 2 * x * shape["rate"]

    def inverse_gamma(self):
        shape, x = self.gamma()
        return {"concentration": shape["concentration"], "scale": shape["rate"]}, 1 / mp.mpf(x)

    def beta(self):
        a, b = self.size(1e-6, 1e9), self.size(1e-6, 1e9)
        odds = a / b * mp.exp(self.z() * math.sqrt(min(1 / a + 1 / b, 9)))
        return {"concentration1": a, "concentration0": b}, odds / (1 + odds)

    def exponential(self):
        rate = self.size(1e-9, 1e9)
        return {"rate": rate}, self.hazard() / rate

    def log_normal(self):
        loc, scale = self.sign() * self.size(1e-3, 100) / 10, self.size(1e-6, 1e3) / 10
        return {"loc": loc, "scale": scale}, mp.exp(loc + scale * self.z())

    def half_normal(self):
        scale = self.size(1e-9, 1e9)
        return {"scale": scale}, scale * min(self.hazard(), mp.sqrt(2 * self.hazard()))

    def half_cauchy(self):
        scale, (lower, upper) = self.size(1e-9, 1e9), self.level()
        return {"scale": scale}, scale * lower / upper

    def cauchy(self):
        lower, upper = self.level()
        return self.placed((lower - upper) / (lower * upper))

    def logistic(self):
        lower, upper = self.level()
        return self.placed(mp.log(lower / upper))

    def gumbel(self):
        return self.placed(-mp.log(self.hazard()))

    def weibull(self):
        k, scale = self.size(1e-2, 1e6), self.size(1e-9, 1e9)
        return {"concentration": k, "scale": scale}, scale * self.hazard() ** (1 / k)

    def pareto(self):
        a, scale = self.size(1e-3, 1e6), self.size(1e-9, 1e9)
        return {"concentration": a, "scale": scale}, scale * mp.exp(self.hazard() / a)

    def truncated_normal(self):
        scale, width = self.size(1e-9, 1e9), self.size(1e-6, 50)
        distance = self.sign() * self.between(0.1, 1000 if self.regime == "extreme" else 4)
        low, high = sorted((0, self.sign() * width * scale))
        length = (high - low) * self.between(1e-30 if self.regime == "tail" else 1e-3, 1)
        x = self.choice((low + length, high - length))
        return {"loc": distance * scale, "scale": scale, "low": low, "high": high}, x

    def count(self, mean, variance):
        z = self.z()
        return round(mean + z * math.sqrt(variance + 1) + max(z, 0) ** 2 * variance / mean / 3)

    def bernoulli(self):
        logits = self.sign() * (
            self.between(0.1, 3) if self.regime == "ordinary" else abs(self.z())
        )
        return {"logits": logits}, 0

    def geometric(self):
        logits = self.sign() * self.between(0.1, 25 if self.regime == "extreme" else 3)
        return {"logits": logits}, int(self.hazard() / math.log1p(math.exp(logits)))

    def poisson(self):
        rate = self.size(1e-6, 1e9)
        return {"rate": rate}, self.count(rate, rate)

    def negative_binomial(self):
        mu, r = self.size(1e-6, 1e6), self.size(1e-4, 1e9)
        return {"mu": mu, "concentration": r}, self.count(mu, mu + mu * mu / r)

    def beta_binomial(self):
        n = round(self.between(2, 300) if self.regime == "ordinary" else self.between(300, 20_000))
        shapes, x = self.beta()
        k = self.choice((round(n * x), self.randrange(n), n - 1))
        return {"total_count": n, **shapes}, k


FAMILIES = [
    (exact.Normal, Draw.normal),
    (exact.Gamma, Draw.gamma),
    (exact.StudentT, Draw.student_t),
    (exact.Uniform, Draw.uniform_),
    (exact.Binomial, partial(Draw.binomial, by_logits=False)),
    (exact.Binomial, partial(Draw.binomial, by_logits=True)),
]
CORE = len(FAMILIES)
FAMILIES += [
    (exact.Beta, Draw.beta),
    (exact.Cauchy, Draw.cauchy),
    (exact.Chi2, Draw.chi2),
    (exact.Exponential, Draw.exponential),
    (exact.Gumbel, Draw.gumbel),
    (exact.HalfCauchy, Draw.half_cauchy),
    (exact.HalfNormal, Draw.half_normal),
    (exact.InverseGamma, Draw.inverse_gamma),
    (exact.Laplace, Draw.logistic),
    (exact.Logistic, Draw.logistic),
    (exact.LogNormal, Draw.log_normal),
    (exact.Pareto, Draw.pareto),
    (exact.TruncatedNormal, Draw.truncated_normal),
    (exact.Weibull, Draw.weibull),
    (exact.Bernoulli, Draw.bernoulli),
    (exact.BetaBinomial, Draw.beta_binomial),
    (exact.Geometric, Draw.geometric),
    (exact.NegativeBinomial, Draw.negative_binomial),
    (exact.Poisson, Draw.poisson),
]


def evaluate(family, method, x, **parameters):
    if method in ("log_prob", "entropy"):
        return (
            family.log_prob(x, **parameters)
            if method == "log_prob"
            else family.entropy(**parameters)
        )
    own, other = family.tails(x, **parameters)[:: -1 if method.endswith("sf") else 1]
    if not method.startswith("log"):
        return own
    return mp.log(own) if own < 0.5 else mp.log1p(-other)


def sensitivity(family, method, inputs, names):
    step, value = mp.mpf(2) ** -80, evaluate(family, method, **inputs)
    moved = (evaluate(family, method, **{**inputs, k: inputs[k] * (1 + step)}) for k in names)
    return sum(abs(other - value) for other in moved) / step


def is_usable(family, parameters, x, limits):
    if family.__name__ in COUNTS:
        return 0 <= x < parameters.get("total_count", 1e15) and 0 < parameters.get("probs", 0.5) < 1
    low = parameters.get("scale" if family is exact.Pareto else "low", -math.inf)
    inside = low < x < parameters.get("high", 1 if family is exact.Beta else math.inf)
    return inside and limits.tiny < abs(x) < limits.max and x != parameters.get("loc")


def make_row(family, draw, method, dtype):
    """The parameters, argument, value and tolerance, or None if the point would test nothing."""
    limits, is_count = np.finfo(dtype), family.__name__ in COUNTS
    parameters, x = draw()
    parameters = {k: v if k == "total_count" else float(dtype(v)) for k, v in parameters.items()}
    x = x if is_count else float(dtype(float(x)))
    if not is_usable(family, parameters, x, limits):
        return None
    inputs = {name: mp.mpf(value) for name, value in {**parameters, "x": x}.items()}
    real = [name for name in inputs if not (is_count and name in ("x", "total_count"))]
    forward = {"quantile": "cdf", "isf": "sf"}.get(method, method)
    value = evaluate(family, forward, **inputs)
    if (
        forward not in ("log_prob", "entropy")
        and not 1e6 * float(limits.tiny) < abs(value) < limits.max
    ):
        return None

    if forward == method:
        spread = sensitivity(family, method, inputs, real)
    else:
        density = mp.exp(evaluate(family, "log_prob", **inputs)) * (
            1 if method == "quantile" else -1
        )
        p = float(dtype(value - density / 2 if is_count else value))  # A count's is mid-step.
        if not 0 < p < 1 - 1e-6 or (is_count and abs(density) < 1e4 * float(limits.eps) * p):
            return None
        if is_count:
            return parameters, p, x, 0.0
        spread = (sensitivity(family, forward, inputs, real[:-1]) + p) / abs(density)
        for _ in range(4):  # Newton's method, from the point whose tail was rounded to p.
            inputs["x"] += (p - evaluate(family, forward, **inputs)) / density
        x, value = p, inputs["x"]
    share = 1e-6 if dtype is np.float32 else 1e-13
    tolerance = max(
        share * abs(value) + 16 * float(limits.eps) * spread,
        share * (forward in ("log_prob", "entropy")),
    )
    return (parameters, x, float(value), float(tolerance)) if abs(value) < limits.max else None


def rows():
    for position, (family, make) in enumerate(FAMILIES):
        # test_float32.py holds the other families' float32 results to their float64 ones.
        for dtype in (np.float64, np.float32)[: 2 if position < CORE else 1]:
            for method in METHODS[: -1 if family.__name__ in COUNTS else None]:
                for regime in REGIMES:
                    draw = Draw(f"{position} {dtype.__name__} {method} {regime}")
                    draw.regime = regime
                    attempts = iter(
                        partial(make_row, family, partial(make, draw), method, dtype), 0
                    )
                    for _, (parameters, *numbers) in zip(
                        range(CORE_ROWS if position < CORE else OTHER_ROWS),
                        filter(None, attempts),
                        strict=False,
                    ):
                        yield (
                            family.__name__,
                            dtype.__name__,
                            method,
                            regime,
                            json.dumps(parameters),
                            *numbers,
                        )


if __name__ == "__main__":
    text = io.StringIO()
    with mp.workdps(exact.DIGITS), np.errstate(over="ignore"):
        csv.writer(text, lineterminator="\n").writerows([COLUMNS, *rows()])
    PATH.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))
