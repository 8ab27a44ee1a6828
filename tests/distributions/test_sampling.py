"""Seeded goodness of fit of each sampler, in each of its regimes, against SciPy."""

import numpy as np
import pytest
from scipy import stats

import probops as po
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


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_draws_that_round_onto_an_end_move_inside(dtype, target):
    info, one = np.finfo(dtype), put(1, dtype)
    assert get(po.Gamma(1e-6, one).sample(99, 0)).min() == info.smallest_subnormal
    assert get(po.StudentT(1e-6, one).sample(99, 0)).max() == info.max
    assert set(get(po.Uniform(one, 1 + 2 * float(info.eps)).sample(99, 0))) == {1 + info.eps}
