"""The categorical, multinomial and Dirichlet distributions against mpmath and SciPy."""

import itertools
import tracemalloc

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import probops as po
from tests.support import assert_close, assert_near, assert_same, get, put

INF, NAN = np.inf, np.nan
PROBS = np.array([0, 0.125, 0.5, 0, 0.375, 0])
kernel_heavy = pytest.mark.not_simulated


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(80):
        yield


def softmax(logits):
    weights = np.array([mp.exp(logit) for logit in logits])
    return weights / sum(weights)


def logs(values):
    return np.array([mp.log(value) for value in values], float)


def test_a_categorical_with_empty_categories():
    dist, exact = po.Categorical(put(PROBS)), stats.rv_discrete(values=(range(6), PROBS))
    x = np.array([-INF, -1, 0, 1, 1.5, 2, 3, 4, 5, 6, 1e30])
    assert_close(dist.prob(put([*x, NAN])), [*exact.pmf(x), NAN])
    assert_same(dist.cdf(put([*x, NAN])), [*exact.cdf(x), NAN])
    assert_same(dist.sf(put([*x, INF])), [*exact.sf(x), 0])
    p = put([0, 0.125, 0.13, 0.625, 0.7, 1, 2, NAN])
    assert_same(dist.quantile(p), [1, 1, 2, 2, 4, 4, NAN, NAN])
    assert_same(dist.isf(1 - p), dist.quantile(p))
    got = [get(getattr(dist, name)()) for name in ("mean", "variance", "entropy", "mode")]
    assert_close(got, [exact.mean(), exact.var(), exact.entropy(), 2])
    assert_close(po.Categorical(logits=dist.logits + 7).probs, PROBS)
    single = po.Categorical(put(np.full(10, 0.1), "float32"))
    assert_same(single.quantile(single.cdf(put(np.arange(10)))), np.arange(10))


def test_categorical_logs_hold_at_any_size():
    logits = [-2000, -INF, -800, 0, -40, -1500, -1501]
    dist, k = po.Categorical(logits=put(logits, float)), put(np.arange(7))
    with mp.workdps(1000):
        probs = softmax(logits)
        assert_close(dist.log_prob(k), logs(probs))
        assert_close(dist.log_cdf(k), logs(np.cumsum(probs)))
        assert_close(dist.log_sf(k), logs(sum(probs[i + 1 :]) for i in range(7)))
    assert_close(dist.variance(), np.exp(-40))
    assert_close(dist.entropy(), 41 * np.exp(-40))


@pytest.mark.parametrize("size", [1, 2, 7, 300])
def test_categorical_draws(size):
    probs = np.random.default_rng(0).uniform(1, 3, (2, size)) * (np.arange(size) % 3 != 1)
    probs /= probs.sum(axis=-1, keepdims=True)
    draws = get(po.Categorical(put(probs)).sample(50_000, rng=0))
    for own, expected in zip(draws.T, 50_000 * probs, strict=True):
        counts, is_possible = np.bincount(own, minlength=size), expected > 0
        assert not counts[~is_possible].any()
        assert size < 3 or stats.chisquare(counts[is_possible], expected[is_possible])[1] > 1e-3


@pytest.mark.cpu_only
def test_many_categories_need_no_array_of_every_pair():
    dist = po.Categorical(logits=np.zeros((2, 10**5)))
    dist.log_prob(dist.sample(2))
    tracemalloc.start()
    dist.value_and_grad(dist.sample(10**5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 8 * 2 * 10**5


def test_bad_weights():
    with pytest.raises(ValueError, match=r"probs\[1\] adds up to 0\.9"):
        po.Categorical(put([[0.5, 0.5], [0.5, 0.4]]))
    with pytest.raises(ValueError, match=r"probs\[0\] is -0\.5"):
        po.Categorical([-0.5, 0.75, 0.75])
    with pytest.raises(ValueError, match="all -inf"):
        po.Multinomial(3, logits=[-INF, -INF])
    with pytest.raises(ValueError, match=r"logits\[1\] is inf"):
        po.Categorical(logits=[0, INF])
    with pytest.raises(ValueError, match="exactly one"):
        po.Categorical()
    with pytest.raises(ValueError, match=r"total_count is 2\.5"):
        po.Multinomial(2.5, [1])
    with pytest.raises(ValueError, match=r"concentration\[1\] is 0"):
        po.Dirichlet([1, 0])
    for cls, value in itertools.product((po.Categorical, po.Dirichlet), (1, [])):
        with pytest.raises(po.ShapeError):
            cls(value)


@kernel_heavy
def test_invalid_members_give_nan_without_validation():
    weights = put([[0.5, 0.5], [1.5, -0.5], [0, 0], [NAN, 1]])
    for dist, x in (
        (po.Categorical(weights, validate=False), 0),
        (po.Multinomial(2, weights, validate=False), [1, 1]),
        (po.Multinomial(put([2, -1, 0.5, INF]), [0.5, 0.5], validate=False), [1, 1]),
        (po.Dirichlet(weights, validate=False), [0.5, 0.5]),
    ):
        draws = get(dist.sample(rng=0))
        results = dist.log_prob(x), dist.mean(), dist.variance(), dist.entropy()
        for result in (*map(get, results), np.where(draws < 0, NAN, draws)):
            assert_same(np.isnan(result).reshape(4, -1).all(axis=1), [False, True, True, True])


def multinomial_log_mass(x, probs):
    terms = (k * mp.log(p) - mp.loggamma(k + 1) for k, p in zip(x, probs, strict=True) if k)
    return mp.loggamma(sum(x) + 1) + sum(terms)


@pytest.mark.parametrize("probs", [[0.2, 0.3, 0.5], [0.55, 0, 0.45], [0.05, 0.9, 0.05], [0, 1, 0]])
def test_a_multinomial_against_enumeration(probs):
    for n in (0, 1, 9):
        dist = po.Multinomial(n, put(probs, float))
        x = np.array([c for c in itertools.product(range(n + 1), repeat=3) if sum(c) == n])
        masses = np.array([mp.exp(multinomial_log_mass(c, probs)) for c in x.tolist()], float)
        assert_close(dist.prob(put(x)), masses)
        assert_close(dist.mean(), masses @ x)
        covariance = np.cov(x.T, aweights=masses, ddof=0)
        assert_close(dist.covariance().to_dense(), covariance, atol=1e-14)
        assert_close(dist.variance(), np.diag(covariance), atol=1e-14)
        assert_close(dist.entropy(), special.entr(masses).sum(), atol=1e-15)
        assert_close(dist.prob(dist.mode()), masses.max())
    draws = get(dist.sample(20_000, rng=0))
    counts, is_common = (draws[:, None] == x).all(axis=-1).sum(axis=0), masses > 1e-3
    assert counts[masses > 0].sum() == 20_000
    expected = 20_000 * masses[is_common]
    statistic = ((counts[is_common] - expected) ** 2 / expected).sum()
    assert stats.chi2.sf(statistic, is_common.sum()) > 1e-3
    outside = put([[-1, 10, 0], [0.5, 8.5, 0], [0, 8, 0], [0, INF, 0], [0, NAN, 0]])
    assert_same(dist.log_prob(outside), [-INF, -INF, -INF, -INF, NAN])


@kernel_heavy
def test_a_multinomial_of_huge_counts_and_tiny_chances():
    n, probs = 10**15, np.array([0.125, 0.25, 0.0625, 0.5, 0.0625])
    dist = po.Multinomial(n, put(probs))
    draws = get(dist.sample(5000, rng=0))
    assert (draws.sum(axis=-1) == n).all()
    exact = [multinomial_log_mass(x, probs) for x in draws[:5].tolist()]
    assert_close(dist.log_prob(put(draws[:5])), np.array(exact, float), 1e-14)
    pearson = ((draws - n * probs) ** 2 / (n * probs)).sum(axis=-1)
    assert stats.kstest(pearson, stats.chi2(4).cdf).pvalue > 1e-3
    assert_close(dist.entropy(), 2 * np.log(2 * np.pi * np.e * n) + np.log(probs).sum() / 2)
    assert_same(dist.mode(), n * probs)
    assert_close(po.Multinomial(700, put([0.3, 0.7])).entropy(), po.Binomial(700, 0.3).entropy())

    logits, x = [0, -50, -2000], [[7, 0, 0], [5, 1, 1]]
    rare = po.Multinomial(7, logits=put(logits, float))
    exact = [multinomial_log_mass(row, softmax(logits)) for row in x]
    assert_close(rare.log_prob(put(x)), np.array(exact, float))
    assert_close(rare.entropy(), 7 * np.exp(-50) * (51 - np.log(7)))
    assert_close(rare.variance()[0], 7 * np.exp(-50))
    single = po.Multinomial(2**25 + 1, put([0.5, 0.5], "float32"))
    x = [2**24 + 1, 2**24]
    assert_close(single.log_prob(put(x)), float(multinomial_log_mass(x, [0.5, 0.5])), 1e-7)


def dirichlet_log_density(x, a):
    terms = ((mp.mpf(k) - 1) * mp.log(t) - mp.loggamma(k) for t, k in zip(x, a, strict=True))
    return mp.loggamma(mp.fsum(a)) + sum(terms)


def test_a_dirichlet_against_scipy():
    a = np.array([1.5, 2, 7, 3])
    dist, exact = po.Dirichlet(put(a)), stats.dirichlet(a)
    x = get(dist.sample(20_000, rng=0))
    assert_close(dist.log_prob(put(x)), exact.logpdf(x.T), atol=1e-13)
    assert_close(dist.variance(), exact.var())
    assert_near(dist.covariance().to_dense(), exact.cov())
    assert_close(dist.entropy(), exact.entropy())
    assert_close(dist.mode(), (a - 1) / (a - 1).sum())
    assert stats.kstest(x[:, 0] + x[:, 2], stats.beta(8.5, 5).cdf).pvalue > 1e-3
    edges = put([[0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0], [-0.1, 0.6, 0.5], [NAN, 0, 1]])
    flat = np.log(special.gamma(3.5) / special.gamma(0.5) * 0.5**0.5)
    assert_close(po.Dirichlet([0.5, 1, 2]).log_prob(edges), [INF, flat, -INF, -INF, NAN])
    corners = po.Dirichlet(put([[0.5, 2], [0.5, 1], [0.5, 0.5], [1, 1]]))
    assert_same(corners.mode(), [[0, 1], [0, 1], [NAN, NAN], [NAN, NAN]])


@kernel_heavy
@pytest.mark.parametrize("size", [1e-200, 1e-3, 1e6, 1e15])
def test_a_dirichlet_of_extreme_concentration(size):
    a, step = size * np.array([1.0, 1, 2]), 2.0**-3 if size < 1 else 2.0**-26
    dist, x = po.Dirichlet(put(a)), [0.25 + step, 0.25, 0.5 - step]
    assert_close(dist.log_prob(put(x)), float(dirichlet_log_density(x, a)), 1e-14)
    total = mp.fsum(a)
    terms = (mp.loggamma(k) - (k - 1) * (mp.digamma(k) - mp.digamma(total)) for k in map(mp.mpf, a))
    assert_close(dist.entropy(), float(sum(terms) - mp.loggamma(total)))


@kernel_heavy
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_dirichlet_draws_of_tiny_concentration(dtype):
    for size in (1e-310 if dtype == "float64" else 1e-30, 1e-3, 0.05):
        dist = po.Dirichlet(put(size * np.array([1, 1, 2]), dtype))
        x = get(dist.sample(20_000, rng=0))
        assert 0 < x.min() < x.max() < 1
        assert_close(x.sum(axis=-1), np.ones(20_000), 3 * np.finfo(dtype).eps)
        for level in (1e-30, 1e-3, 0.5):
            share = stats.beta.cdf(level, size, 3 * size) if size > 1e-20 else 0.75
            assert stats.binomtest((x[:, 0] <= level).sum(), 20_000, share).pvalue > 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
def test_the_covariance_of_a_share_near_one(dtype, tolerance):
    weights = put([[1e-20, 1, 3e-20], [1, 1e-7, 1e-14]], dtype)
    for dist in (po.Dirichlet(weights), po.Multinomial(5, weights / weights.sum(-1)[:, None])):
        cov = dist.covariance()
        assert_close(cov.diagonal(), dist.variance(), tolerance)
        assert_close((cov.root().to_dense() ** 2).sum(-1), dist.variance(), 10 * tolerance)


@pytest.mark.not_simulated
def test_the_first_of_tied_categories_stays_the_mode_when_truncated():
    tied = po.Categorical(put([0.25, 0.25, 0.25, 0.25]))
    assert_same(po.Truncated(tied, [0, 1]).mode(), [0, 1])


@pytest.mark.parametrize("method", ["cdf", "sf", "log_cdf", "log_sf"])
def test_invalid_categories_have_no_tail_even_at_the_last(method):
    invalid = po.Categorical(logits=put([np.nan, 0]), validate=False)
    assert_same(getattr(invalid, method)([-1, 0, 1, 2]), [np.nan] * 4)
