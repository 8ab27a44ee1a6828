"""`converged` is true at a maximum, and only there."""

import warnings

import numpy as np
import pytest
from scipy import optimize, stats

import probops as po
from probops import bijectors, domains, linalg
from probops.formula import log, normal_log_cdf
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated

SIZE = po.Parameter(1.0, domains.positive)
RNG = np.random.default_rng(0)
WAITS, AGES = 7 + RNG.exponential(2.5, 100), RNG.normal(size=100)
EXCESS = -100 * (1 + np.log(WAITS.mean() - WAITS.min()))


def assert_reaches(result, level, atol=1e-8):
    assert result.converged
    assert_close(result.log_likelihood, level, 0, atol)


def test_one_series_is_enough():
    truth = linalg.Matern(put(np.arange(60.0)), 0.5, 4.0, 2.0)
    y = get(po.MultivariateNormal(0, truth).sample(rng=0))
    result = po.fit(po.MultivariateNormal(0, truth), put(y), fixed=["loc"])

    def loss(logs):
        cov = np.exp(logs[1] - abs(np.subtract.outer(*[np.arange(60)] * 2)) / np.exp(logs[0]))
        return -stats.multivariate_normal.logpdf(y, cov=cov)

    assert_reaches(result, -optimize.minimize(loss, [1, 1]).fun)
    assert result.nobs == 60


@pytest.mark.parametrize(
    ("model", "x", "level"),
    [
        (po.Exponential(1.0) + 5.0, WAITS, EXCESS),
        (po.Model(lambda a, r: a - po.Exponential(r), {"a": 0, "r": SIZE}), -WAITS, EXCESS),
        (
            po.TransformedDistribution(po.Exponential(1.0) + 1.0, bijectors.Exp()),
            np.exp(WAITS),
            EXCESS - WAITS.sum(),
        ),
        (
            po.Model(lambda c, w: po.Uniform(c - 50 * w, c + 50 * w), {"c": 10, "w": SIZE}),
            WAITS,
            -100 * np.log(np.ptp(WAITS)),
        ),
    ],
)
def test_an_end_of_the_support_goes_to_the_data(model, x, level):
    assert_reaches(po.fit(model, put(x)), level)


def test_a_frontier_is_the_linear_programs():
    design, y = np.c_[np.ones(100), AGES], WAITS + AGES
    beta = optimize.linprog(-design.sum(axis=0), design, y, bounds=(None, None)).x
    result = po.fit(po.Exponential(1.0) + 0.0, put(y), covariates={"bijector.shift": put(design)})
    assert_reaches(result, -100 * (1 + np.log(np.mean(y - design @ beta))))


class Skewed(po.Continuous):
    domains = {"loc": domains.real, "scale": domains.positive, "skew": domains.real}
    support = po.domains.real

    @staticmethod
    def _log_prob(x, loc, scale, skew):
        z = (x - loc) / scale
        return normal_log_cdf(skew * z) - z * z / 2 - log(scale * (np.pi / 2) ** 0.5)


def test_an_inflection_is_passed():
    x = -stats.skewnorm.rvs(1.2, size=2000, random_state=1)
    level = stats.skewnorm.logpdf(x, *stats.skewnorm.fit(x, -1)).sum()
    assert level > stats.norm.logpdf(x, x.mean(), x.std()).sum() + 1
    for result in (Skewed.fit(put(x)), *(po.fit(Skewed(0, 1, a), put(x)) for a in (0, 1))):
        assert_reaches(result, level, 1e-4)


def logistic(design):
    return po.Model(lambda b: po.Bernoulli(logits=design @ b), {"b": np.zeros(2)})


IS_FEW = np.arange(100) < 3
CLUSTERS = np.r_[AGES[:40] - 3, AGES[40:] + 3]


@pytest.mark.parametrize(
    ("model", "x", "reason"),
    [
        (po.Model(lambda a: a, {"a": 0}), None, "no step"),
        (po.Model(lambda a: a**3, {"a": 0}), None, "no step"),
        (po.Model(lambda a: -np.exp(a), {"a": 0}), None, "a runs off"),
        (logistic(np.c_[np.ones(100), AGES]), AGES > 0, "b runs off"),
        (logistic(np.c_[np.ones(100), IS_FEW]), (AGES > 0) | IS_FEW, "b runs off"),
        (logistic(np.c_[np.ones(100), ~IS_FEW]), (AGES > 0) | IS_FEW, "b runs off"),
        (po.Weibull(1.0, 1.0) + 0.0, 3 + RNG.weibull(0.6, 100), "infinite where bijector.shift"),
        (po.Weibull(3.0, 8.0) - 30.0, -WAITS, "no step|runs off"),
        (po.Mixture(po.Normal([0, 500], 1), [0.5, 0.5]), CLUSTERS, "lost all its weight in probs"),
    ],
)
@pytest.mark.cpu_only
def test_no_maximum(model, x, reason):
    with pytest.warns(po.ConvergenceWarning, match=reason):
        result = po.fit(model, x)
    assert not result.converged
    assert np.isnan(result.covariance()).all()


def test_a_share_of_zero_is_a_maximum_if_it_hides_nothing():
    model = po.Mixture([po.Categorical([1]), po.Poisson(1)], [0.5, 0.5])
    result = po.fit(model, put([1, 2, 2, 3]), fixed=["components.0.probs"])
    assert_reaches(result, stats.poisson.logpmf([1, 2, 2, 3], 2).sum())


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize(
    "model", [po.Normal(0, 1), po.Logistic(0, 1), po.MultivariateNormal([0, 0], [[1, 0], [0, 1]])]
)
def test_the_datas_units_may_be_far_from_the_starts(model, unit):
    x = WAITS.reshape(50, 2)
    level = po.fit(model, put(x)).log_likelihood - 100 * np.log(unit)
    assert_reaches(po.fit(model, put(x * unit)), level)


@pytest.mark.parametrize("centre", [2000, 1e7])
def test_a_covariate_far_from_zero(centre):
    years, line = put(AGES + centre), stats.linregress(AGES, WAITS)
    model = po.Model(lambda a, b, s: po.Normal(a + b * years, s), {"a": 0, "b": 0, "s": SIZE})
    result = po.fit(model, put(WAITS))
    assert (result.converged, result.df) == (True, 3)
    assert_close(result.parameters["b"], line.slope, 0, 1e-4 * line.stderr)
    assert_close(result.stderr["b"], line.stderr * 0.98**0.5, 1e-5)


@pytest.mark.parametrize("seed", [86, 102])
def test_a_very_flat_maximum(seed):
    x = put(np.random.default_rng(seed).beta(1, 1.8, 40))
    result = po.TruncatedNormal.fit(x, fixed={"low": 0, "high": 1})
    assert result.converged
    assert_close(result.distribution.variance(), x.var(), 1e-7)


@pytest.mark.parametrize("family", [po.Gamma, po.Laplace, po.StudentT, po.Uniform, po.Weibull])
def test_members_with_too_little_data_are_nan(family):
    x, weights = np.c_[WAITS, WAITS, WAITS, WAITS * 0 + 1], np.ones((100, 4))
    x[:, 0], weights[:, 0], weights[1:, 2] = np.nan, 0, 0
    with pytest.warns(po.ConvergenceWarning, match=r"too few or constant.*\(0,\)"):
        result = family.fit(put(x), weights=put(weights))
    assert_same(result.converged, [False, True, False, False])
    for key, expected in family.fit(put(WAITS)).parameters.items():
        assert_close(result.parameters[key], [np.nan, get(expected), np.nan, np.nan], 1e-7)
    assert "1 converged" in result.summary()
    with pytest.raises(ValueError, match=r"too few|constant"):
        family.fit(put(x[:, [0, 2, 3]]), weights=put(weights[:, [0, 2, 3]]))


def test_members_of_vectors_with_too_little_data_are_nan():
    x, weights = RNG.normal(size=(9, 3, 2)), np.ones((9, 3))
    weights[:, 0], weights[2:, 2] = 0, 0
    with pytest.warns(po.ConvergenceWarning, match="too few"):
        result = po.MultivariateNormal.fit(put(x), weights=put(weights))
    assert_same(result.converged, [False, True, False])
    assert_close(result.parameters["loc"], [[np.nan] * 2, x[:, 1].mean(axis=0), [np.nan] * 2])
    assert_same(result.nobs, [0, 9, 2])


def test_kinks_in_a_log_density_are_found():
    x = put(np.random.default_rng(0).laplace(size=101))
    parameters = {"m": 0.3, "s": SIZE}
    result = po.fit(po.Model(lambda m, s: po.Laplace(m, s).log_prob(x), parameters))
    assert_reaches(result, po.Laplace.fit(x).log_likelihood, 1e-3)
    assert_close(result.stderr["m"], 0.1, 0.4)


def test_a_product_of_zeros_is_left():
    model = po.Model(lambda a, b, c: po.Normal(a * b * c, 1), dict.fromkeys("abc", 0))
    assert_reaches(po.fit(model, put(WAITS)), stats.norm.logpdf(WAITS, WAITS.mean()).sum())


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "model",
    [
        po.MultivariateNormal(np.zeros(4), linalg.Circulant([1, 0.2, 0.1, 0.2])),
        po.Model(lambda m: po.Normal(np.exp(-((np.arange(4) - m) ** 2)), 1), {"m": 100}),
    ],
)
def test_a_start_that_cannot_be_left_is_no_maximum(model):
    with pytest.warns(po.ConvergenceWarning):
        assert not po.fit(model, AGES.reshape(25, 4)).converged


@pytest.mark.cpu_only
def test_a_curve_that_slides_off_the_data_has_not_converged():
    age = np.linspace(100, 1600, 35)
    girth = 190 / (1 + np.exp((730 - age) / 350)) + 20 * AGES[:35]

    def growth(top, middle, span, noise):
        return po.Normal(top / (1 + np.exp((middle - age) / span)), noise)

    near = {"top": 200, "middle": 700, "span": po.Parameter(300, domains.positive), "noise": SIZE}
    best = po.fit(po.Model(growth, near), girth).log_likelihood
    with warnings.catch_warnings(action="ignore", category=po.ConvergenceWarning):
        result = po.fit(
            po.Model(growth, {"top": 1, "middle": 1, "span": SIZE, "noise": SIZE}), girth
        )
    assert result.converged == (result.log_likelihood > best - 1e-6)


def test_a_vector_of_which_only_the_direction_counts_does_not_run_off():
    x = np.random.default_rng(0).normal([0.6, 0.8], 1, (200, 2))
    model = po.Model(lambda w: po.Normal(w / np.sqrt(w @ w), 1), {"w": [1.0, 2.0]})
    fit = po.fit(model, x)
    w, mean = fit.parameters["w"], x.mean(axis=0)
    assert fit.converged
    np.testing.assert_allclose(w / np.linalg.norm(w), mean / np.linalg.norm(mean), rtol=1e-6)


def test_errors_say_what_to_write_for_cutpoints_categories_and_open_ends():
    ratings, design = [0, 0, 1, 1, 2, 2], np.c_[np.ones(6), [0, 1] * 3].tolist()
    with pytest.raises(ValueError, match="rising entries takes no covariates"):
        po.fit(po.OrderedLogistic(0, [-1, 1]), ratings, covariates={"cutpoints": design})
    with pytest.raises(TypeError, match=r"not text.*\.cat\.codes"):
        po.fit(po.OrderedLogistic(0, [-1, 1]), ["low", "high", "low"])
    with pytest.raises(ValueError, match=r"open end of CensoredData, write -np\.inf"):
        po.fit(po.Normal(0, 1), po.CensoredData([np.nan, 1, 2, 4], [0, 1, 2, 4]))


@pytest.mark.cpu_only
def test_a_collapsed_mixture_counts_every_parameter():
    x = np.r_[np.zeros(5), np.linspace(1, 9, 30)]
    with pytest.warns(po.ConvergenceWarning, match="no maximum|closes in on a few points"):
        fit = po.fit(po.Mixture(po.Normal([0.0, 5], [0.1, 2]), [0.2, 0.8]), x)
    assert fit.df == fit.distribution.count_params()
