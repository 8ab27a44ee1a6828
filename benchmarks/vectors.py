"""The families with a vector or a matrix for a parameter, against SciPy and NumPy.

Run it as ``python -m benchmarks.vectors``. Construction is timed too, on both sides.
"""

import time

import numpy as np
from scipy import stats

import probops as po

ENTRIES = 2**20
ROUNDS = 5


def categorical(rng, size):
    probs = rng.dirichlet(np.full(size, 2.0))
    x = rng.choice(size, ENTRIES, p=probs)
    # SciPy compares every point with every category, so it gets fewer points.
    few = x[: 2**24 // size]
    yield (
        "log_prob",
        lambda: po.Categorical(probs).log_prob(few),
        lambda: stats.rv_discrete(values=(np.arange(size), probs)).logpmf(few),
    )
    yield (
        "sample",
        lambda: po.Categorical(probs).sample(ENTRIES, rng),
        lambda: rng.choice(size, ENTRIES, p=probs),
    )


def multinomial(rng, size, trials):
    probs, rows = rng.dirichlet(np.full(size, 2.0)), ENTRIES // size
    x = rng.multinomial(trials, probs, rows)
    yield (
        "log_prob",
        lambda: po.Multinomial(trials, probs).log_prob(x),
        lambda: stats.multinomial.logpmf(x, trials, probs),
    )
    yield (
        "sample",
        lambda: po.Multinomial(trials, probs).sample(rows, rng),
        lambda: stats.multinomial.rvs(trials, probs, rows, rng),
    )


def dirichlet(rng, size):
    concentration, rows = rng.uniform(0.5, 30, size), ENTRIES // size
    x = rng.dirichlet(concentration, rows)
    yield (
        "log_prob",
        lambda: po.Dirichlet(concentration).log_prob(x),
        lambda: stats.dirichlet.logpdf(x.T, concentration),
    )
    yield (
        "sample",
        lambda: po.Dirichlet(concentration).sample(rows, rng),
        lambda: stats.dirichlet.rvs(concentration, rows, rng),
    )


def wishart(rng, size):
    root, rows, df = rng.normal(size=(size, size)), min(ENTRIES // size**2, 2**13), size + 5
    dispersion = root @ root.T + size * np.eye(size)
    x = po.Wishart(df, dispersion).sample(rows, rng)
    yield (
        "log_prob",
        lambda: po.Wishart(df, dispersion).log_prob(x),
        lambda: stats.wishart.logpdf(x.T, df, dispersion),
    )
    yield (
        "sample",
        lambda: po.Wishart(df, dispersion).sample(rows, rng),
        lambda: stats.wishart.rvs(df, dispersion, rows, rng),
    )


CASES = [
    *((categorical, size) for size in (3, 30, 1000)),
    *((multinomial, size, trials) for size in (3, 30, 1000) for trials in (10, 1000)),
    *((dirichlet, size) for size in (3, 30, 1000)),
    *((wishart, size) for size in (3, 30, 300)),
]


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def check_agreement(name, ours, theirs):
    if name.endswith("log_prob"):
        agree = np.allclose(ours, theirs, rtol=1e-9, atol=1e-9)
    else:
        first, second = (draws.reshape(len(draws), -1)[:, 0] for draws in (ours, theirs))
        agree = ours.shape == theirs.shape and stats.mannwhitneyu(first, second).pvalue > 1e-6
    if not agree:
        raise SystemExit(f"{name}: the result differs from the peer's")


def main():
    print(f"{'':36}{'probops, ms':>12}{'peer, ms':>12}{'ratio':>8}")
    for family, *sizes in CASES:
        for method, *calls in family(np.random.default_rng(0), *sizes):
            name = f"{family.__name__} {' '.join(map(str, sizes))} {method}"
            check_agreement(name, *(call() for call in calls))
            times = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
            ours, theirs = 1e3 * np.median(times, axis=0)
            print(f"{name:36}{ours:12.1f}{theirs:12.1f}{theirs / ours:8.2f}", flush=True)


if __name__ == "__main__":
    main()
