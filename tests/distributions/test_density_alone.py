"""A user's family that has only a log density gets the rest by quadrature, or raises."""

import math

import numpy as np
import pytest
from scipy import special, stats

import probops as po
from probops.formula import Domain, count, lgamma, nonnegative, positive, real, unit_interval
from tests.distributions.test_sampling import assert_fits
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated


def family(log_prob, support, **domains):
    base = po.Discrete if support.integer else po.Continuous
    members = {"domains": domains, "support": support, "_log_prob": staticmethod(log_prob)}
    return type("Own", (base,), members)


def log_normal_density(x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - np.log(scale) - math.log(2 * math.pi) / 2


Bell = family(log_normal_density, real, loc=real, scale=positive)
Pole = family(lambda x, a: (a - 1) * np.log(x) - x - lgamma(a), nonnegative, a=positive)
Arch = family(
    lambda x, a, b: (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b),
    unit_interval,
    a=positive,
    b=positive,
)
Heavy = family(
    lambda x, a: np.log(a) - (a + 1) * np.log(x), Domain(1, includes_low=True), a=positive
)
Kinked = family(lambda x, loc: -abs(x - loc) - math.log(2), real, loc=real)
Twin = family(
    lambda x, gap: (
        np.logaddexp(log_normal_density(x, 0, 1), log_normal_density(x, gap, 1)) - math.log(2)
    ),
    real,
    gap=real,
)
Counts = family(lambda x, rate: x * np.log(rate) - rate - lgamma(x + 1), count, rate=positive)
Power = family(
    lambda x, a: -a * np.log(x + 1) + np.log(-np.expm1(-a * np.log1p(1 / (x + 1)))),
    count,
    a=positive,
)
LEVELS = np.array([1e-200, 1e-9, 0.03, 0.5])[:, None]

CASES = {
    "far from 0": lambda: (
        Bell,
        po.Normal(put([0.1, 1e4, -3e9, 5e-30]), put([1, 0.01, 1e7, 1e-30])),
    ),
    "a pole": lambda: (Pole, po.Gamma(put([0.02, 0.7, 900]), 1)),
    "two poles": lambda: (Arch, po.Beta(put([0.5, 0.1, 300]), put([0.5, 2, 40]))),
    "heavy": lambda: (Heavy, po.Pareto(put([0.01, 1.2, 50]), 1)),
    "a kink": lambda: (Kinked, po.Laplace(put([0.1, -777.7]), 1)),
    "counts": lambda: (Counts, po.Poisson(put([1e-3, 4, 3000]))),
}


@pytest.mark.parametrize("name", CASES)
def test_tails_and_quantiles_are_the_known_familys(name):
    own, known = CASES[name]()
    dist, p = own(*list(known.parameters.values())[: len(own.domains)]), put(LEVELS)
    x = np.concatenate([get(known.quantile(p)), get(known.isf(p))])
    x = put(np.where((abs(x) > 1e-290) & (abs(x) < 1e290), x, 2))
    for method in ("log_cdf", "log_sf"):
        assert_close(getattr(dist, method)(x), getattr(known, method)(x), 1e-9)
    found, expected = (
        dist._points(p[2:], put([[0.0], [1]])),
        known._points(p[2:], put([[0.0], [1]])),
    )
    assert_close(found, expected, 1e-8)


def test_moments_draws_and_composites():
    dist, known = Pole(put(0.7)), po.Gamma(put(0.7), 1)
    for method in ("mean", "variance", "skewness", "kurtosis", "entropy"):
        assert_close(getattr(dist, method)(), getattr(known, method)(), 1e-9)
    assert_fits(dist.sample(5000, 0), stats.gamma(0.7), stats.gamma(0.7).ppf([0.01, 0.3, 0.9]))
    assert_close(*(po.Truncated(own, 1, 3).log_prob(2) for own in (dist, known)), 1e-9)
    slopes = (own.value_and_grad(put([0.01, 9]), of="log_sf")[1] for own in (dist, known))
    assert_close(*(next(iter(own.values())) for own in slopes), 1e-9)
    assert_close(Heavy(put([0.9, 1.2])).mean(), [np.inf, 6], 1e-8)


def test_a_second_peak_is_found():
    gap, x = put([3.0, 40, -500]), put([[-1.0], [2], [20], [41], [-501]])
    known = po.Mixture(po.Normal(gap[:, None] * put([0, 1]), 1), [0.5, 0.5])
    assert_close(Twin(gap).cdf(x), known.cdf(x), 1e-9)


def test_heavy_tails_of_counts():
    a, k = put([0.1, 1.5]), put([[0.0], [7], [1e5], [1e14]])
    assert_close(Power(a).log_sf(k), -a * np.log(k + 2), 1e-9)
    assert_same(Power(put(1.0)).isf([0.4, 0.003]), [1, 332])
    assert_close(Power(put(1.5)).mean(), special.zeta(1.5) - 1, 1e-9)


def test_a_density_that_does_not_add_up_raises():
    unnormalised = family(lambda x, scale: -((x / scale) ** 2), real, scale=positive)(
        put([0.5641895835477563, 1])
    )
    for call in (
        lambda: unnormalised.cdf(0),
        unnormalised.mean,
        lambda: (2 * unnormalised).sample(),
    ):
        with pytest.raises(NotImplementedError, match=r"total of 1\.772.* at index \(1,\)"):
            call()
    assert_close(unnormalised.log_prob(0), [0.0, 0])
    with pytest.raises(NotImplementedError, match="does not converge"):
        family(lambda x, a: -a * np.log(x), positive, a=positive)(put(1.0)).sf(1)


def test_a_parameter_may_share_the_name_of_a_newer_method():
    dist = family(lambda x, median: -abs(x - median) - math.log(2), real, median=real)(median=3)
    assert dist.median == 3
    assert_close(dist.log_prob(put(3.0)), -math.log(2))


@pytest.mark.cpu_only
def test_far_quantiles_and_a_density_that_cannot_be_checked():
    class Bell(po.Continuous):
        domains, support = {"total": po.domains.positive}, po.domains.real

        @staticmethod
        def _log_prob(x, total):
            return np.log(total / np.sqrt(2 * np.pi)) - x * x / 2

    for method in ("quantile", "isf"):
        expected = getattr(po.Normal(0, 1), method)([-700, -5000], log=True)
        assert_close(getattr(Bell(1), method)([-700, -5000], log=True), expected, 1e-10)
    assert np.isnan(Bell(2, validate=False).cdf(0.1))
