"""Whole models: `po.value_and_grad` beside ``jax.jit(jax.value_and_grad(...))`` over NumPyro.

Each model is written once, against a `Library`. It returns its log density and a point.
"""

import statistics
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
import scipy.special

import probops as po
from benchmarks.timing import Workload, measure
from probops import linalg


class Library(NamedTuple):
    np: Any
    d: Any
    """The distributions, by probops's names."""
    scan: Callable
    expit: Callable
    logsumexp: Callable
    factor_normal: Callable
    constant: Callable


_SAME = "Normal", "HalfCauchy", "HalfNormal", "Bernoulli", "StudentT", "Gamma"
JAX = Library(
    jnp,
    SimpleNamespace(
        **{name: getattr(nd, name) for name in _SAME},
        NegativeBinomial=lambda mu, concentration: nd.NegativeBinomial2(mu, concentration),
        Mixture=lambda parts, logits: nd.MixtureSameFamily(nd.Categorical(logits=logits), parts),
        MultivariateNormal=lambda loc, cov: nd.MultivariateNormal(loc, cov),
    ),
    jax.lax.scan,
    jax.scipy.special.expit,
    jax.scipy.special.logsumexp,
    nd.LowRankMultivariateNormal,
    jnp.asarray,
)


def _ours(xp):
    def factor_normal(loc, factor, diag):
        return po.MultivariateNormal(loc, linalg.LowRankUpdate(linalg.Diag(diag), factor))

    return Library(
        np, po, po.scan, scipy.special.expit, np.logaddexp.reduce, factor_normal, xp.asarray
    )


def eight_schools(m, rng):
    y = m.constant([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = m.constant([15.0, 10, 16, 11, 9, 11, 10, 18])

    def log_density(t):
        mu, tau, z = t[0], m.np.exp(t[1]), t[2:]
        prior = m.d.Normal(0, 5).log_prob(mu) + m.d.HalfCauchy(5).log_prob(tau) + t[1]
        prior += m.d.Normal(0, 1).log_prob(z).sum()
        return prior + m.d.Normal(mu + tau * z, sigma).log_prob(y).sum()

    return log_density, 10


def varying_slopes(m, rng, rows=1000, groups=100):
    index = rng.integers(groups, size=rows)
    x, noise = rng.normal(size=(2, rows))
    intercept, slope = rng.normal(size=(2, groups))[:, index]
    group, x, y = map(m.constant, (index, x, intercept + slope * x + noise))

    def log_density(t):
        a, b, scales = t[5 : 5 + groups], t[5 + groups :], m.np.exp(t[2:5])
        prior = m.d.HalfNormal(1).log_prob(scales).sum() + t[2:5].sum()
        prior += m.d.Normal(t[0], scales[0]).log_prob(a).sum()
        prior += m.d.Normal(t[1], scales[1]).log_prob(b).sum()
        return prior + m.d.Normal(a[group] + b[group] * x, scales[2]).log_prob(y).sum()

    return log_density, 5 + 2 * groups


def logistic_regression(m, rng, rows=3000, columns=8):
    x, y = m.constant(rng.normal(size=(rows, columns))), m.constant(rng.integers(2, size=rows))

    def log_density(t):
        prior = m.d.Normal(0, 2.5).log_prob(t).sum()
        return prior + m.d.Bernoulli(logits=t[0] + x @ t[1:]).log_prob(y).sum()

    return log_density, 1 + columns


def item_response(m, rng, rows=20_000, people=500, items=40):
    person, item, y = (m.constant(rng.integers(n, size=rows)) for n in (people, items, 2))

    def log_density(t):
        ability, difficulty, slope = t[:people], t[people:-items], m.np.exp(t[-items:])
        logits = slope[item] * (ability[person] - difficulty[item])
        return m.d.Normal(0, 1).log_prob(t).sum() + m.d.Bernoulli(logits=logits).log_prob(y).sum()

    return log_density, people + 2 * items


def crossed_counts(m, rng, rows=20_000, sites=200, years=50):
    site, year = (m.constant(rng.integers(n, size=rows)) for n in (sites, years))
    x, y = m.constant(rng.normal(size=rows)), m.constant(rng.negative_binomial(3, 0.3, rows))

    def log_density(t):
        a, b, scales = t[5 : 5 + sites], t[5 + sites :], m.np.exp(t[2:5])
        prior = m.d.Normal(0, scales[0]).log_prob(a).sum() + m.d.Normal(0, 1).log_prob(t[:5]).sum()
        prior += m.d.Normal(0, scales[1]).log_prob(b).sum()
        mean = m.np.exp(t[0] + t[1] * x + a[site] + b[year])
        return prior + m.d.NegativeBinomial(mu=mean, concentration=scales[2]).log_prob(y).sum()

    return log_density, 5 + sites + years


def mixture(m, rng, rows=1000, k=3):
    y = m.constant(rng.normal(size=rows) + 3 * rng.integers(k, size=rows))

    def log_density(t):
        parts = m.d.Normal(t[:k], m.np.exp(t[k : 2 * k]))
        likelihood = m.d.Mixture(parts, logits=t[2 * k :]).log_prob(y).sum()
        return m.d.Normal(0, 5).log_prob(t).sum() + likelihood

    return log_density, 3 * k


def hidden_markov(m, rng, rows=1000, k=3):
    y = m.constant(rng.normal(size=rows) + 3 * rng.integers(k, size=rows))

    def log_density(t):
        logits = t[2 * k :].reshape(k, k)
        moves = logits - m.logsumexp(logits, axis=1)[:, None]
        emissions = m.d.Normal(t[:k], m.np.exp(t[k : 2 * k])).log_prob(y[:, None])

        def forward(belief, emission):
            return m.logsumexp(belief[:, None] + moves, axis=0) + emission, None

        last, _ = m.scan(forward, emissions[0], emissions[1:])
        return m.d.Normal(0, 5).log_prob(t).sum() + m.logsumexp(last, axis=0)

    return log_density, 2 * k + k * k


def garch(m, rng, rows=2500):
    returns = m.constant(rng.standard_t(5, rows))

    def log_density(t):
        omega, alpha, beta = m.np.exp(t[1]), m.expit(t[2]), m.expit(t[3])

        def step(variance, r):
            return omega + alpha * (r - t[0]) ** 2 + beta * variance, variance

        _, variances = m.scan(step, 1.0, returns)
        return m.d.StudentT(2 + m.np.exp(t[4]), t[0], m.np.sqrt(variances)).log_prob(returns).sum()

    return log_density, 5


def stochastic_volatility(m, rng, rows=2500):
    returns = m.constant(rng.standard_t(5, rows))

    def log_density(t):
        mu, phi, sigma, h = t[0], m.np.tanh(t[1]), m.np.exp(t[2]), t[3:]
        prior = m.d.Normal(0, 1).log_prob(t[:3]).sum()
        prior += m.d.Normal(mu, sigma / m.np.sqrt(1 - phi**2)).log_prob(h[0])
        prior += m.d.Normal(mu + phi * (h[:-1] - mu), sigma).log_prob(h[1:]).sum()
        return prior + m.d.Normal(0, m.np.exp(h / 2)).log_prob(returns).sum()

    return log_density, 3 + rows


def factor_model(m, rng, rows=500, n=25, rank=5):
    y = m.constant(rng.normal(size=(rows, n)))

    def log_density(t):
        normal = m.factor_normal(t[:n], t[2 * n :].reshape(n, rank), m.np.exp(t[n : 2 * n]))
        return m.d.Normal(0, 1).log_prob(t).sum() + normal.log_prob(y).sum()

    return log_density, n * (2 + rank)


def gaussian_process(m, rng, n=150):
    x = np.sort(rng.uniform(0, 10, n))
    y = m.constant(np.sin(x) + 0.3 * rng.normal(size=n))
    squares, identity = m.constant((x[:, None] - x) ** 2), m.constant(np.eye(n))

    def log_density(t):
        variance, length, noise = m.np.exp(t)
        cov = variance * m.np.exp(-squares / (2 * length**2)) + noise * identity
        return m.d.MultivariateNormal(m.np.zeros(n), cov).log_prob(y)

    return log_density, 3


MODELS = (
    eight_schools,
    varying_slopes,
    logistic_regression,
    item_response,
    crossed_counts,
    mixture,
    hidden_markov,
    garch,
    stochastic_volatility,
    factor_model,
    gaussian_process,
)


def workload(bench, model):
    own, size = model(_ours(bench.xp), np.random.default_rng(0))
    peer, _ = model(JAX, np.random.default_rng(0))
    point = 0.3 * np.random.default_rng(1).normal(size=size)
    ours, theirs = po.value_and_grad(own), jax.jit(jax.value_and_grad(peer))
    (x,), (placed,) = bench.own(point), bench.jax(point)
    return Workload(
        model.__name__.replace("_", " "),
        lambda: ours(x),
        {"numpyro": lambda: theirs(placed)[1].block_until_ready()},
        x,
        compared=lambda result: result[1] if isinstance(result, tuple) else result,
        # Beside mpmath, NumPyro's slope by a negative binomial's concentration has six digits.
        tolerance=1e-6 if model is crossed_counts else 1e-8,
    )


def report(bench):
    # Both compilers start up before any first call is timed.
    po.jit(np.exp)(1.0), jax.jit(jnp.exp)(1.0)
    print(f"{'model':24}{'ours, µs':>10}{'JAX, µs':>10}{'ratio':>8}{'first call, s':>16}{'JAX':>8}")
    ratios = []
    for model in MODELS:
        own = workload(bench, model)
        first = [bench.seconds(call) for call in (own.ours, own.peers["numpyro"])]
        times = measure(bench, own)
        ratios.append(times["numpyro"] / times["probops"])
        cells = f"{1e6 * times['probops']:10.1f}{1e6 * times['numpyro']:10.1f}{ratios[-1]:8.1f}"
        print(f"{own.name:24}{cells}{first[0]:16.2f}{first[1]:8.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
