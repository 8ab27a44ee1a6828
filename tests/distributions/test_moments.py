"""Moments and sums in the regimes where textbook forms fail."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import probops as po
from tests.reference import exact
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated

INF, NAN = np.inf, np.nan


def columns(rows):
    return [put(column, float) for column in zip(*rows, strict=True)]


def test_truncated_normal_moments(target):
    places = itertools.product(
        [-1e6, -40, -3, -1e-3, 0, 1e-10, 0.3, 8], [1e-12, 1e-4, 0.9, 1.1, 17, INF]
    )
    rows = [(loc, 1, 0, width) for loc, width in places]
    rows += [(-loc, 3, -high, 0) for loc, _, _, high in rows]
    rows += [(0, 1, -8, 9), (2, 3, -INF, INF), (0, 1e200, -1, 2)]
    expected = []
    for loc, scale, low, high in ([mp.mpf(v) for v in row] for row in rows):
        with mp.workdps(700 if scale > 3 else 100):
            first, second = exact.TruncatedNormal.moments(loc, scale, low, high)
            entropy = exact.TruncatedNormal.entropy(loc, scale, low, high)
            expected.append((loc + scale * first, scale**2 * (second - first**2), entropy))
    mean, variance, entropy = np.array(expected, float).T
    dist = po.TruncatedNormal(*columns(rows))
    assert_close(dist.mean(), mean, 1e-13)
    assert_close(dist.variance(), variance, 1e-13)
    assert_close(dist.entropy(), entropy, 1e-14, 1e-14)


def test_truncated_normal_quantiles_invert_the_tails():
    rng, size = np.random.default_rng(0), 20_000
    loc = rng.choice([-1, 1], size) * np.exp(rng.uniform(-5, rng.choice([4, 40], size)))
    width = np.where(rng.random(size) < 0.2, INF, np.exp(rng.uniform(-30, 8, size)))
    is_left = rng.random(size) < 0.5
    low, high = np.where(is_left, -width, 0), np.where(is_left, 0, width)
    dist = po.TruncatedNormal(put(loc), 1, put(low), put(high))
    p = np.exp(-np.exp(rng.uniform(-3, 6.3, size)))
    for invert, tail, sign in ((dist.quantile, dist.cdf, 1), (dist.isf, dist.sf, -1)):
        x = get(invert(put(p)))
        small, large = (get(tail(put(x + side * sign * 1e-14 * abs(x)))) for side in (-1, 1))
        assert ((small <= p * (1 + 1e-12)) & (large >= p * (1 - 1e-12))).all()


def test_weibull_and_log_normal_spreads():
    shapes = [0.02, 0.5, 1, 1.5, 30, 1e4, 1e12]
    with mp.workdps(60):
        weibull = [mp.gamma(1 + 2 / k) - mp.gamma(1 + 1 / k) ** 2 for k in map(mp.mpf, shapes)]
        log_normal = [mp.exp(s * s - 1000) * mp.expm1(s * s) for s in map(mp.mpf, (20, 27))]
    assert_close(po.Weibull(put(shapes), 1).variance(), np.array(weibull, float), 1e-13)
    assert_close(po.LogNormal(-500, put([20.0, 27])).variance(), np.array(log_normal, float))
    assert_close(po.LogNormal(0, put(1e-200)).stddev(), 1e-200)


def test_divergent_moments_and_modes_at_the_ends():
    shapes = put([0.5, 1, 1.5, 2, 3])
    assert_close(po.Pareto(shapes, 1).mean(), [INF, INF, 3, 2, 1.5])
    assert_close(po.Pareto(shapes, 1).variance(), [INF, INF, INF, INF, 0.75])
    assert_close(po.InverseGamma(shapes, 1).variance(), [INF, INF, INF, INF, 0.25])
    a, b = put([[0.5], [1], [3]]), put([0.5, 1, 2])
    assert_close(po.Beta(a, b).mode(), [[NAN, 0, 0], [1, NAN, 0], [1, 1, 2 / 3]])
    assert_same(po.BetaBinomial(7, a, b).mode(), [[7, 0, 0], [7, NAN, 0], [7, 7, 5]])
    assert_close(po.Beta(a, 2).log_prob(0), [[INF], [math.log(2)], [-INF]])
    assert_close(po.Weibull(a, 2).log_prob(0), [[INF], [-math.log(2)], [-INF]])
    assert_same(po.Bernoulli(logits=put([-1e-30, 0, 1])).mode(), [0, 1, 1])


def test_a_hypergeometric_count_that_cannot_vary_has_no_skewness_or_kurtosis():
    sure = po.Hypergeometric(put([5, 5, 3, 1, 0]), [0, 2, 0, 1, 0], [2, 5, 1, 1, 0])
    assert_same(sure.skewness(), [NAN] * 5)
    assert_same(sure.kurtosis(), [NAN] * 5)


def test_limits_of_the_counts(target):
    k = put(np.arange(40.0))
    poisson, limit = po.Poisson(put(7.5)), po.NegativeBinomial(mu=put(7.5), concentration=INF)
    for method in ("log_prob", "log_cdf", "log_sf"):
        assert_close(getattr(limit, method)(k), getattr(poisson, method)(k))
        assert_close(
            getattr(po.Poisson(log_rate=math.log(7.5)), method)(k), getattr(poisson, method)(k)
        )
    assert_close(limit.entropy(), poisson.entropy())
    for never in (po.Poisson(put(0.0)), po.Poisson(log_rate=put(-INF)), po.Geometric(put(1.0))):
        assert_same(never.prob([0, 1]), [1, 0])
        assert_same(never.quantile(0.999), 0)
        assert_same(never.entropy(), 0)
    assert_close(po.Poisson(log_rate=put(-900.0)).log_sf(1), -1800 - math.log(2))
    assert_same(po.Geometric(put(1e-300)).sample(rng=0), 2**63 - 1024)


def test_ties_of_the_counts():
    assert_same(po.BetaBinomial(put(15), 1, 1).quantile(put(np.arange(1, 16) / 16)), np.arange(15))
    assert_same(po.Geometric(put(0.5)).isf(put(0.5 ** np.arange(1, 999))), np.arange(998))
    r = np.arange(1.0, 200)
    assert_same(po.NegativeBinomial(mu=put(r), concentration=put(r)).quantile(0.5), r - 1)


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        (po.Poisson, {"rate": [1e-200, 1e-3, 9, 300, 9e6, 1.1e7]}),
        (
            po.NegativeBinomial,
            {"mu": [1e-9, 3, 2, 900, 3e3, 5e7], "concentration": [2, 1e-3, 0.02, 0.7, 40, 1e9]},
        ),
        (
            po.BetaBinomial,
            {
                "total_count": [300, 700, 10**5, 10**5, 10**5, 10**5],
                "concentration1": [0.5, 1e-4, 0.01, 3, 1e3, 1e12],
                "concentration0": [0.2, 9, 0.03, 0.4, 7, 1e12],
            },
        ),
    ],
)
def test_the_entropy_of_a_count_is_its_sum(family, parameters):
    dist = family(**{name: put(values) for name, values in parameters.items()})
    first = np.maximum(np.floor(get(dist.mean())) - 10**5, 0)
    log_mass = get(dist.log_prob(put(first + np.arange(200_000)[:, None])))
    terms = np.exp(log_mass) * np.maximum(log_mass, -1e3)
    assert_close(dist.entropy(), [-math.fsum(column) for column in terms.T], 1e-13)


def test_entropies_too_wide_to_sum():
    r = put([1.5, 30, 1e4, 1e9])
    for mu in (1e17, 1e40, 1e300):
        wide = po.NegativeBinomial(mu=mu * 1e7, concentration=r)
        assert_close(wide.entropy(), po.Gamma(r, r / mu / 1e7).entropy(), 1e-13)
    # At a small concentration the first counts matter: Euler and Maclaurin's formula sums the rest.
    with mp.workdps(45):

        def term(k):
            log_mass = exact.NegativeBinomial.log_prob(k, mp.mpf(1e20), mp.mpf(0.01))
            return -mp.exp(log_mass) * log_mass

        rest = mp.quad(
            lambda u: term(mp.exp(u)) * mp.exp(u),
            [mp.log(400), 25, 45, 50, 53, 56],
            method="gauss-legendre",
            maxdegree=4,
        )
        rest += term(400) / 2 - mp.diff(term, 400) / 12 + mp.diff(term, 400, 3) / 720
        expected = float(mp.fsum(map(term, range(400))) + rest)
    assert_close(po.NegativeBinomial(mu=put(1e20), concentration=0.01).entropy(), expected, 1e-13)
    a, b = put([2, 50, 1e5]), put([3, 1.5, 1e5])
    expected = get(po.Beta(a, b).entropy()) + math.log(9e15)
    assert_close(po.BetaBinomial(9 * 10**15, a, b).entropy(), expected, 1e-11)


def test_beta_binomial_tails_at_any_count():
    n, k = 10**15, np.array([0, 5, 300, 10**6, 10**12, 6 * 10**14, 10**15 - 1000, 10**15 - 1])
    for a in (1e-5, 0.4, 1, 7.5, 1e4):
        # With a second shape of 1 the masses telescope.
        with mp.workdps(60):
            log_cdf = [
                exact.log_beta(mp.mpf(n + 1), a) - exact.log_beta(mp.mpf(int(j) + 1), a) for j in k
            ]
            log_sf = [mp.log(-mp.expm1(value)) for value in log_cdf]
        assert_close(po.BetaBinomial(n, put(a), 1).log_cdf(put(k)), np.array(log_cdf, float), 2e-13)
        mirrored = po.BetaBinomial(n, 1, put(a)).log_cdf(put(n - 1 - k))
        assert_close(mirrored, np.array(log_sf, float), 2e-13, 1e-60)


def test_a_beta_binomials_two_tails_are_the_sums_of_its_masses():
    shapes = [1e-3, 0.6, 4, 300, 1e7]
    a, b = (put(c) for c in np.array(list(itertools.product(shapes, shapes))).T)
    dist, k = po.BetaBinomial(3000, a, b), put(np.arange(3001.0)[:, None])
    masses = get(dist.prob(k)).astype(np.longdouble)
    cdf, sf = masses.cumsum(0)[:-1:7], masses[::-1].cumsum(0)[::-1][1::7]
    assert_close(dist.cdf(k[:-1:7]), cdf.astype(float), 1e-12, 1e-300)
    assert_close(dist.sf(k[:-1:7]), sf.astype(float), 1e-12, 1e-300)


def test_a_beta_binomials_two_sums_meet_at_the_mean():
    rng = np.random.default_rng(0)
    n = np.exp(rng.uniform(1, 36, 2000)).astype(int)
    a, b = np.exp(rng.uniform(-12, rng.choice([3, 45], (2, 2000))))
    dist = po.BetaBinomial(put(n), put(a), put(b))
    k = np.ceil(get(dist.mean()))
    step = get(dist.cdf(put(k))) - get(dist.cdf(put(k - 1)))
    assert_close(step, dist.prob(put(k)), 0, 1e-13)
