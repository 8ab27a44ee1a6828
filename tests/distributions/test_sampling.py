"""Seeded goodness of fit of each sampler, in each of its regimes, against SciPy."""

import numpy as np
import pytest
from scipy import stats

import probops as po
from tests.reference.table import read_groups
from tests.support import get, put

DRAWS = 200_000


def assert_fits(draws, reference, edges=None):
    """Pearson's test on bins of about equal mass, and narrower ones in the tails."""
    if edges is None:
        edges = reference.ppf(np.r_[2e-4, 2e-3, np.linspace(0.02, 0.98, 49), 1 - 2e-3, 1 - 2e-4])
    edges = np.unique(
        edges[
            (edges == 0) & (draws.dtype == np.int64) | (abs(edges) > 1e-300) & (abs(edges) < 1e150)
        ]
    )
    edges = edges[reference.sf(edges) > 1e-5]
    expected = np.diff(np.r_[0, reference.cdf(edges), 1]) * len(draws)
    observed = np.bincount(np.searchsorted(edges, get(draws)), minlength=len(expected))
    assert stats.chisquare(observed, expected).pvalue > 1e-4


def test_normal_and_uniform():
    assert_fits(po.Normal(put(3.0), 2).sample(DRAWS, 0), stats.norm(3, 2))
    assert_fits(po.Normal(put(3.0, "f4"), 2).sample(DRAWS, 1), stats.norm(3, 2))
    assert_fits(po.Uniform(put(-1.0), 3).sample(DRAWS, 2), stats.uniform(-1, 4))


@pytest.mark.parametrize("a", [1e-6, 1e-3, 0.3, 0.999, 1, 2.5, 100, 1e7, 1e15])
def test_gamma(a):
    edges = np.array([1e-299, 1e-200, 1e-100, 1e-20]) if a < 1e-4 else None
    reference = stats.gamma(a, scale=0.5) if a < 1e14 else stats.norm(a / 2, a**0.5 / 2)
    assert_fits(po.Gamma(put(a), 2).sample(DRAWS, 3), reference, edges)


@pytest.mark.parametrize("df", [0.01, 0.5, 1, 2, 5, 1e12, np.inf])
def test_student_t(df):
    edges = np.outer([-1, 1], [1, 1e10, 1e50, 1e100, 1e149]).ravel() if df < 0.1 else None
    assert_fits(po.StudentT(put(df), 1, 2).sample(DRAWS, 4), stats.t(df, 1, 2), edges)


@pytest.mark.parametrize(
    ("n", "p"),
    [
        (1, 0.3),
        (19, 0.5),
        (20, 0.5),
        (100, 0.099),
        (100, 0.1),
        (100, 0.95),
        (1000, 0.7),
        (10**9, 0.4),
        (10**15, 3e-15),
        (10**15, 2e-14),
    ],
)
def test_binomial(n, p):
    assert_fits(po.Binomial(n, put(p)).sample(DRAWS, 5), stats.binom(n, p))


def test_binomial_of_huge_counts():
    n = 10**15
    draws = po.Binomial(n, put(0.3)).sample(DRAWS, 6)
    assert_fits(draws, stats.norm(0.3 * n, (0.21 * n) ** 0.5))
    assert stats.chisquare(np.bincount(get(draws) % 16)).pvalue > 1e-4, "every count is reached"
    assert_fits(n - po.Binomial(n, logits=put(np.log(n / 4))).sample(DRAWS, 7), stats.poisson(4))


@pytest.mark.parametrize("rate", [1e-3, 0.7, 9.99, 10, 35, 1e4, 1e9])
def test_poisson(rate):
    assert_fits(po.Poisson(put(rate)).sample(DRAWS, 8), stats.poisson(rate))


def test_poisson_of_a_huge_rate():
    draws = po.Poisson(put(1e15)).sample(DRAWS, 9)
    assert_fits(draws, stats.norm(1e15, 1e15**0.5))
    assert stats.chisquare(np.bincount(get(draws) % 16)).pvalue > 1e-4, "every count is reached"


@pytest.mark.parametrize(("mu", "r"), [(3, 0.01), (0.2, 5), (1e6, 0.5), (50, 1e6), (12, np.inf)])
def test_negative_binomial(mu, r):
    reference = stats.nbinom(r, r / (r + mu)) if r < np.inf else stats.poisson(mu)
    assert_fits(
        po.NegativeBinomial(mu=put(mu, float), concentration=r).sample(DRAWS, 10), reference
    )


@pytest.mark.parametrize(("a", "b"), [(0.003, 2), (0.5, 0.4), (0.2, 1e6), (3, 0.6), (1e7, 2e7)])
def test_beta_and_beta_binomial(a, b):
    assert_fits(po.Beta(put(a, float), b).sample(DRAWS, 11), stats.beta(a, b))
    n = 200 if b < 1e6 else 2000
    edges = np.flatnonzero(stats.betabinom(n, a, b).pmf(np.arange(n)) > 1e-4)
    assert_fits(
        po.BetaBinomial(n, put(a, float), b).sample(DRAWS, 12), stats.betabinom(n, a, b), edges
    )


def test_beta_of_vanishing_shapes_is_a_coin():
    ones = (get(po.Beta(put(1e-320), 3e-320).sample(DRAWS, 13)) > 0.5).sum()
    assert stats.binomtest(ones, DRAWS, 0.25).pvalue > 1e-4


@pytest.mark.parametrize(
    ("low", "high"),
    [(-np.inf, np.inf), (-0.2, 0.3), (3, np.inf), (-np.inf, -30), (80, 80.02), (-1, 25)],
)
def test_truncated_normal(low, high):
    assert_fits(
        po.TruncatedNormal(put(0.0), 1, low, high).sample(DRAWS, 14), stats.truncnorm(low, high)
    )


def test_truncated_normal_in_its_limits():
    assert_fits(
        po.TruncatedNormal(put(-1e12), 1, 0, np.inf).sample(DRAWS, 15), stats.expon(0, 1e-12)
    )
    assert_fits(
        po.TruncatedNormal(put(5.0), 1, 0, 1e-30).sample(DRAWS, 16), stats.uniform(0, 1e-30)
    )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_draws_that_round_onto_an_end_move_inside(dtype, target):
    info, one = np.finfo(dtype), put(1, dtype)
    assert get(po.Gamma(1e-6, one).sample(99, 0)).min() == info.smallest_subnormal
    assert get(po.StudentT(1e-6, one).sample(99, 0)).max() == info.max
    assert set(get(po.Uniform(one, 1 + 2 * float(info.eps)).sample(99, 0))) == {1 + info.eps}


@pytest.mark.not_simulated
@pytest.mark.parametrize(
    "group", [g for g in read_groups() if g.method == "isf" and g.dtype == "float64"], ids=str
)
@np.errstate(invalid="ignore")
def test_every_sampler_at_the_parameters_of_the_reference_table(group):
    """Draws below its own quantiles, which that table checks, are as many as its cdf says."""
    dist = getattr(po, group.family)(**{k: put(v[-20:]) for k, v in group.parameters.items()})
    size, p = 20_000, put([[0.002], [0.05], [0.3], [0.5], [0.7], [0.95], [0.998]])
    edges = dist.quantile(p)
    expected, counts = get(dist.cdf(edges)), get((dist.sample(size, 0)[:, None] <= edges).sum(0))
    # Where the floats are too coarse, a draw rounds onto an edge or is moved off an end.
    blur = get(
        dist.cdf(edges + 1e-15 * abs(edges) + 1e-300)
        - dist.cdf(edges - 1e-15 * abs(edges) - 1e-300)
    )
    is_sharp = get(abs(edges) < (1e15 if dist._is_discrete() else 1e300)) & (
        (blur < 1e-5) | dist._is_discrete()
    )
    assert is_sharp.mean() > 0.5
    tails = stats.binom.cdf(counts, size, expected), stats.binom.sf(counts - 1, size, expected)
    assert np.minimum(*tails)[is_sharp].min() > 1e-6
