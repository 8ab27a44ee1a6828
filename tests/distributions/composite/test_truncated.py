"""Truncated distributions against mpmath, SciPy and enumeration."""

import contextlib

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import probops as po
from probops import bijectors
from probops.formula import log, nonnegative, positive
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF = np.inf
LEVELS = np.array([1e-30, 1e-9, 0.01, 0.3, 0.5, 0.9])
kernel_heavy = pytest.mark.not_simulated


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(60):
        yield


def normal_mass(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


class Rayleigh(po.Continuous):
    domains = {"scale": positive}
    support = nonnegative

    @staticmethod
    def _log_prob(x, scale):
        return log(x / scale**2) - (x / scale) ** 2 / 2

    @staticmethod
    def _log_sf(x, scale):
        return -((x / scale) ** 2) / 2


# The parent, its mass between two points, its density, and intervals.
CONTINUOUS = {
    "normal": (
        lambda: po.Normal(put(0.0), 1),
        normal_mass,
        mp.npdf,
        [
            *[(-1, 2), (0, INF), (-INF, INF), (8, 9), (50, INF), (-INF, -300), (-41, -40.5)],
            *[(-1e-12, 2e-12), (3, 3 + 1e-6), (45, 45.0001), (0.1, 0.11)],
        ],
    ),
    "a user's": (
        lambda: Rayleigh(scale=put(1.0)),
        lambda a, b: (
            mp.exp(-(mp.mpf(a) ** 2) / 2) * -mp.expm1((mp.mpf(a) ** 2 - mp.mpf(b) ** 2) / 2)
        ),
        lambda x: x * mp.exp(-(mp.mpf(x) ** 2) / 2),
        [(0, 1), (60, INF), (0, 1e-100), (2, 2.001)],
    ),
    "reflected": (
        lambda: po.TransformedDistribution(po.Exponential(put(1.0)), bijectors.Scale(-2)),
        lambda a, b: mp.exp(mp.mpf(b) / 2) * -mp.expm1((mp.mpf(a) - b) / 2),
        lambda x: mp.exp(mp.mpf(x) / 2) / 2,
        [(-3, -1), (-INF, -4000), (-1e-9, 0)],
    ),
}


@few_on_the_stand_in("name", CONTINUOUS, keep=[])
def test_densities_tails_quantiles_and_draws(name):
    with po.config(jit=name == "normal"):
        check_continuous(name)


def check_continuous(name):
    parent, mass, density, intervals = CONTINUOUS[name]
    dist = po.Truncated(parent(), *map(put, np.transpose(intervals)))
    lower, upper = (get(method(put(LEVELS[:, None]))) for method in (dist.quantile, dist.isf))
    x = np.concatenate([lower, upper])
    got = {m: get(getattr(dist, m)(put(x))) for m in ("log_prob", "cdf", "sf", "log_cdf", "log_sf")}
    for (row, column), point in np.ndenumerate(x):
        low, high = intervals[column]
        whole = mass(low, high)
        # The rounding of a logarithm of this size is a relative error of the mass.
        rtol = 1e-13 + 2e-14 * abs(float(mp.log(whole)))
        tails = mass(low, point) / whole, mass(point, high) / whole
        level = float(mp.log(density(point) / whole))
        assert_close(got["log_prob"][row, column], level, 0, rtol)
        for method, tail in zip(("cdf", "sf"), tails, strict=True):
            assert_close(got[method][row, column], float(tail), rtol)
            assert_close(got[f"log_{method}"][row, column], float(mp.log(tail)), rtol)
        p, tail = LEVELS[row % len(LEVELS)], tails[row >= len(LEVELS)]
        assert abs(tail - p) <= 10 * rtol * p + 4 * np.exp(level) * np.spacing(abs(point))
    draws = dist.sample(4000, rng=0)
    assert stats.kstest(get(dist.cdf(draws)), "uniform").pvalue.min() > 1e-3
    assert (get(dist.log_prob(draws)) > -INF).all()


def test_the_ends_and_what_lies_outside():
    dist, x = po.Truncated(po.Normal(put(0.0), 1), -1, 2), put([-INF, -1.1, -1, 2, 3, np.nan])
    assert_close(dist.log_prob(x), stats.truncnorm(-1, 2).logpdf(get(x)))
    assert_same(dist.cdf(x), [0, 0, 0, 1, 1, np.nan])
    assert_same(dist.support.contains(x), [False, False, True, True, False, False])


@kernel_heavy
def test_moments_and_entropy_of_a_normal():
    low, high = map(put, np.transpose(CONTINUOUS["normal"][3]))
    dist, closed = po.Truncated(po.Normal(0, 1), low, high), po.TruncatedNormal(0, 1, low, high)
    # A narrow interval holds only so many floats.
    noise = 1e-13 + 4e-16 * abs(get(closed.mean())) / get(closed.stddev())
    assert (abs(get(dist.mean() - closed.mean())) <= 2 * noise * get(closed.stddev())).all()
    assert (abs(get(dist.variance() / closed.variance()) - 1) <= noise).all()
    assert (abs(get(dist.entropy() - closed.entropy())) <= noise).all()
    assert_same(dist.mode(), closed.mode())
    doubled = po.TransformedDistribution(dist[0], bijectors.Scale(-2))
    assert_close(doubled.mean(), -2 * get(closed.mean())[0])
    assert_close(doubled.stddev(), 2 * get(closed.stddev())[0])
    assert_close(doubled.entropy(), get(closed.entropy())[0] + np.log(2))


@kernel_heavy
def test_moments_across_a_kink_and_in_heavy_tails():
    with po.config(jit=False):
        dist = po.Truncated(po.Laplace(put(0.0), 1), -0.7, 3)
        mass, first, second, spread = (
            mp.quad(lambda x, g=g: g(x) * mp.exp(-abs(x)), [-0.7, 0, 3])
            for g in (lambda x: 1, lambda x: x, lambda x: x * x, abs)
        )
        assert_close(dist.mean(), float(first / mass))
        assert_close(dist.variance(), float(second / mass - (first / mass) ** 2))
        assert_close(dist.entropy(), float(spread / mass + mp.log(mass)))
        powers = put([0.5, 1, 1.5, 2, 3])
        dist, exact = po.Truncated(po.Pareto(powers, 1), 5), po.Pareto(powers, 5)
        assert_close(dist.mean(), exact.mean())
        assert_close(dist.variance(), exact.variance())
        assert np.isnan(get(po.Truncated(po.Cauchy(put(0.0), 1)).mean()))
        assert_close(
            po.Truncated(po.Pareto(put(1.001), 1), 5).mean(), 5 * 1.001 / (1.001 - 1), 1e-10
        )
        with pytest.raises(NotImplementedError, match="does not settle"):
            po.Truncated(po.LogNormal(put(0.0), 30), 5).mean()

    assert_close(po.Truncated(po.Geometric(put(1e-9)), 5).mean(), 4 + 1e9, 1e-10)


@kernel_heavy
def test_counts_against_enumeration():
    cases = [(3, 1, 60), (3, 2.5, 7), (3, 4, 4), (3, 500, 540), (2000, 0, 30), (1e-20, 1, 9)]
    cases += [(1e12, 10**12, 10**12 + 5), (1e12, 10**12, 10**12 + 300)]
    for rate, low, high in cases:
        dist = po.Truncated(po.Poisson(put(float(rate))), low, high)
        k = np.arange(np.ceil(low), high + 1)
        masses = np.array([mp.exp(n * mp.log(rate) - mp.loggamma(n + 1) - rate) for n in k])
        rtol = 1e-13 + 4e-15 * abs(float(mp.log(sum(masses))))
        masses /= sum(masses)
        below, above = np.cumsum(masses), np.cumsum(masses[::-1])[::-1] - masses
        assert_close(dist.prob(put(k)), masses.astype(float), 3 * rtol)
        assert_close(dist.cdf(put(k + 0.5)), below.astype(float), 3 * rtol)
        assert_close(dist.sf(put(k)), above.astype(float), 3 * rtol)
        assert_same(dist.prob(put([k[0] - 1, k[0] + 0.5, k[-1] + 1])), [0, 0, 0])
        distinct = (masses > 1e-14) & (below < 1 - 1e-14)
        assert_same(dist.quantile(dist.cdf(put(k[distinct]))), k[distinct])
        assert_same(dist.isf(dist.sf(put(k[distinct]))), k[distinct])
        assert_same(dist.quantile(put([0.0, 1.0])), k[[0, -1]])
        mean = masses @ k
        assert_close(dist.mean(), float(mean), rtol)
        assert_close(dist.variance(), float(masses @ (k - mean) ** 2), rtol)
        assert_close(dist.entropy(), float(-sum(m * mp.log(m) for m in masses)), 0, rtol)
        assert masses[int(get(dist.mode()) - k[0])] >= max(masses) - 1e-40
        draws = get(dist.sample(4000, rng=0))
        assert draws.dtype == np.int64
        assert k[0] <= draws.min() <= draws.max() <= k[-1]
        assert abs((draws[:, None] <= k).mean(0) - below.astype(float)).max() < 2 / 4000**0.5


@kernel_heavy
def test_transformed_counts_keep_their_atoms():
    with po.config(jit=False):
        steps = po.TransformedDistribution(po.Binomial(10, put(0.4)), bijectors.Scale(-0.1))
        dist, k = po.Truncated(steps, -0.7, -0.3), np.arange(7, 2, -1)
        masses = stats.binom(10, 0.4).pmf(k) / stats.binom(10, 0.4).pmf(k).sum()
        assert_close(dist.prob(put(-k / 10)), masses)
        assert_close(dist.cdf(put([-5, *(-k / 10), 5])), [0, *np.cumsum(masses), 1])
        assert_close(dist.quantile(put(np.cumsum(masses) - 0.01)), -k / 10)
        assert_close(dist.mean(), masses @ -k / 10)
        end = po.Truncated(steps.to(dtype="float32"), high=-1)
        assert_same(end.cdf(put([-1.1, -1], "float32")), [0, 1])
        back = po.TransformedDistribution(dist, bijectors.Scale(-10))
        assert_close(back.cdf(put(k[::-1])), np.cumsum(masses[::-1]))
        assert_close(po.Truncated(dist, -0.5).prob(put(-k[2:] / 10)), masses[2:] / masses[2:].sum())


@kernel_heavy
def test_bad_intervals():
    with po.config(jit=False):
        with pytest.raises(ValueError, match=r"Uniform has no mass from low 2\.0 .* index \(1,\)"):
            po.Truncated(po.Uniform(0, 1), put([0.5, 2]), 3)
        for parent, low, high in [(po.Normal(0, 1), 1, 1), (po.Poisson(1), 1.2, 1.8)]:
            with pytest.raises(ValueError, match="no mass"):
                po.Truncated(parent, low, high)
            unchecked = po.Truncated(parent, low, high, validate=False)
            assert np.isnan(
                [unchecked.log_prob(1), unchecked.quantile(0.5), unchecked.mean()]
            ).all()
        with pytest.raises(ValueError, match="too little"):
            po.Truncated(po.Normal(0, 1), 1e9)
    with pytest.raises(ValueError, match=r"high is 0\.0 and low is 1\.0"):
        po.Truncated(po.Normal(0, 1), 1, 0)
    with pytest.raises(ValueError, match="low is nan"):
        po.Truncated(po.Normal(0, 1), np.nan)
    with pytest.raises(po.ShapeError, match="scalar events"):
        po.Truncated(po.Dirichlet([1, 1]), 0)
    with pytest.raises(TypeError, match="must be a distribution"):
        po.Truncated(stats.norm(), 0)


@kernel_heavy
def test_a_sum_goes_on_while_its_terms_count():
    def growing(probs):
        return po.Truncated(po.TransformedDistribution(po.Geometric(put(probs)), bijectors.Exp()))

    assert_close(growing(0.7).mean(), 0.7 / (1 - 0.3 * np.e))
    for diverges in growing(0.5).mean, growing(0.7).variance:
        with contextlib.suppress(NotImplementedError):
            assert_same(diverges(), np.inf)


@pytest.mark.parametrize("parent", [po.Normal(0, 1), po.Poisson(1)], ids=["Normal", "Poisson"])
def test_draws_do_not_depend_on_whether_the_mass_was_checked(parent):
    bounds = put([-1, 2, 2.8, -np.inf]), put([1, 3, np.inf, 0])
    checked, unchecked = (po.Truncated(parent, *bounds, validate=v) for v in (True, False))
    assert_same(checked.sample(500, rng=0), unchecked.sample(500, rng=0))
