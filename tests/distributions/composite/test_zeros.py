"""Hurdle and zero-inflated distributions, against their masses written out."""

import numpy as np
import pytest
from scipy import stats

import probops as po
from tests.distributions.test_sampling import assert_fits
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated

K = np.arange(-5.0, 95)
COUNTS = {
    "Poisson": lambda: po.Poisson(put(2.5)),
    "nearly all zeros": lambda: po.Poisson(put(1e-9)),
    "hardly any zeros": lambda: po.Binomial(put(90), 0.6),
    "both signs": lambda: po.DiscreteUniform(put(-3), 4),
    "Categorical": lambda: po.Categorical(put([0.5, 0.2, 0, 0.3])),
    "Mixture": lambda: po.Mixture(po.Poisson(put([0.5, 9])), [0.4, 0.6]),
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("family", [po.Hurdle, po.ZeroInflated])
@pytest.mark.parametrize("name", COUNTS)
def test_counts_against_enumeration(family, name):
    with po.config(jit=put(0).__class__ is not np.ndarray):
        parent, chance = COUNTS[name](), np.array([1e-30, 0.3, 0.999])
        own, dist, k = (
            get(parent.prob(put(K)))[:, None],
            family(parent, put(chance)),
            put(K[:, None]),
        )
        if family is po.Hurdle:
            own = own * (K != 0)[:, None] / own[K != 0].sum()
        masses = (1 - chance) * own + chance * (K == 0)[:, None]
        assert_close(dist.prob(k), masses, 1e-13, 1e-290)
        assert_close(dist.cdf(k), masses.cumsum(0), 1e-12, 1e-150)
        assert_close(dist.sf(k[:-1]), masses[::-1].cumsum(0)[::-1][1:], 1e-12, 1e-60)
        p = np.array([1e-40, 1e-5, 0.21, 0.52, 0.9993])[:, None]
        assert_same(dist.quantile(put(p)), K[(masses.cumsum(0) < p[:, None]).sum(1)])
        assert_same(dist.isf(put(1 - p[1:])), get(dist.quantile(put(p[1:]))))
        mean = K @ masses
        central = [((K[:, None] - mean) ** r * masses).sum(0) for r in (2, 3)]
        assert_close(dist.mean(), mean)
        assert_close(get(dist.variance()) + mean**2, K**2 @ masses)
        assert_close(dist.skewness()[1:], (central[1] / central[0] ** 1.5)[1:], 1e-10)
        if parent._is_formula:
            assert_close(dist.entropy(), stats.entropy(masses), 1e-13, 1e-13)
        shares = (get(dist[1].sample(20_000, 0)) == K[:, None]).mean(1)
        assert (abs(shares - masses[:, 1]) < 4 * np.sqrt(masses[:, 1] / 20_000) + 1e-4).all()


@pytest.mark.parametrize("family", [po.Hurdle, po.ZeroInflated])
def test_a_mass_beside_a_density(family):
    rain, gamma = family(po.Gamma(put(0.5), 2), logits=0.0), stats.gamma(0.5, scale=0.5)
    x = np.array([1e-9, 1, 400])
    assert_close(
        rain.log_prob(put([-1, 0, *x])), [-np.inf, *np.log(0.5) + np.r_[0, gamma.logpdf(x)]]
    )
    assert_close(rain.cdf(put([-1, 0, *x])), [0, *(1 + gamma.cdf([0, *x])) / 2])
    assert_close(rain.quantile(put([0, 0.3, 0.5, 0.8, 1])), [0, 0, 0, gamma.ppf(0.6), np.inf])
    assert_close(rain.isf(1e-200), gamma.isf(2e-200))
    assert_close(
        [rain.mean(), rain.moment(2), rain.moment(5)], [gamma.moment(r) / 2 for r in (1, 2, 5)]
    )
    draws = get(rain.sample(100_000, 0))
    assert stats.binomtest((draws == 0).sum(), len(draws)).pvalue > 1e-4
    assert_fits(draws[draws > 0], gamma)
    assert_same(rain.probs, 0.5)


def test_the_mass_stays_one_under_a_map_and_inside_the_support():
    with po.config(jit=put(0).__class__ is not np.ndarray):
        dist = po.Hurdle(po.Normal(put(1.0), 1), 0.2)
        below = 0.8 * stats.norm.cdf(-1)
        assert_close(dist.cdf([-1e-300, 0]), [below, below + 0.2])
        expected = [stats.norm.ppf(0.1 / 0.8) + 1, 0, stats.norm.isf(0.6 / 0.8) + 1]
        assert_close(dist.quantile([0.1, 0.3, 0.4]), expected)
        assert_close(dist.isf([0.9, 0.7, 0.6]), expected)
        image = 0.3 - 7 * dist
        assert_close(image.prob([0.3, -6.7]), [0.2, 0.8 * stats.norm.pdf(0) / 7])
        assert_close(image.cdf(0.3), 1 - below)
        assert_close(image.entropy(), get(dist.entropy()) + 0.8 * np.log(7))
        assert abs((get(image.sample(5000, 0)) == 0.3).mean() - 0.2) < 0.03
        assert_close(po.Truncated(dist, 0).prob(0), 0.2 / (1 - below))


def test_a_map_of_independent_entries_does_not_stretch_their_masses():
    with po.config(jit=put(0).__class__ is not np.ndarray):
        rain = po.Hurdle(po.Gamma(put([2.0, 3.0]), 1), 0.3)
        image = 2 * po.Independent(rain, 1)
        assert_close(image.prob([0, 1]), 0.3 * 0.7 * stats.gamma.pdf(1, 3, scale=2))
        assert_close(image.entropy(), get(rain.entropy()).sum() + 2 * 0.7 * np.log(2))
        assert_close(image.mean(), [2.8, 4.2])


@pytest.mark.parametrize("family", [po.Hurdle, po.ZeroInflated])
def test_a_regression_recovers_both_parts(family):
    design = put(np.c_[np.ones(4000), np.linspace(-1, 1, 4000)])
    truth = {"distribution.log_rate": put([1, 0.7]), "logits": put([-0.5, -1.0])}
    counts = family(
        po.Poisson(log_rate=design @ truth["distribution.log_rate"]),
        logits=design @ truth["logits"],
    ).sample(rng=0)
    fit = po.fit(
        family(po.Poisson(log_rate=0), logits=0), counts, covariates=dict.fromkeys(truth, design)
    )
    assert all((abs(fit.parameters[key] - truth[key]) < 4 * fit.stderr[key]).all() for key in truth)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: po.Hurdle(po.Poisson([1, 0]), 0.5), ValueError, r"distribution\[1\] has no mass"),
        (lambda: po.Hurdle(po.Poisson(1), 1.5), ValueError, "probs must be"),
        (lambda: po.Hurdle(po.Poisson(1)), ValueError, "exactly one"),
        (lambda: po.ZeroInflated(po.Poisson(1) / 2, 0.5), ValueError, "of counts"),
        (lambda: po.ZeroInflated(po.Dirichlet([1, 1]), 0.5), po.ShapeError, "scalar events"),
        (
            lambda: po.Mixture([po.Hurdle(po.Chi(2), 0.5), po.Chi(2)], [0.5, 0.5]),
            ValueError,
            "at 0",
        ),
    ],
)
def test_errors_name_the_cause(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.cpu_only
def test_an_atom_on_a_bound_or_in_a_mixture():
    with po.config(jit=False):
        rain = po.Hurdle(po.Gamma(2, 1), 0.3)
        share = 0.3 / (0.3 + 0.7 * stats.gamma.cdf(2, 2))
        assert_close(po.Truncated(rain, 0, 2).cdf([-1, 0]), [0, share])
        assert_close(po.Truncated(rain, 0, 2).log_hazard(0), np.log(share))
        assert_close((-po.Truncated(rain, 0, 2)).cdf(0), 1)
        mixed = po.Mixture([rain, po.Hurdle(po.Gamma(3, 1), 0.5)], [0.5, 0.5])
        assert_close(mixed.log_hazard(0), np.log(0.4))
        assert po.Hurdle(po.Skellam(1, 1.3), 0.01).mode() == -1
        assert po.Hurdle(po.BetaBinomial(10, 0.4, 0.6), 0.01).mode() == 10
