import io
import pickle
import sys

import numpy as np
import pytest
from scipy import optimize, stats

import probops as po
from probops.fitting import progress
from probops.formula import log, nonnegative, positive, real
from tests.catalog.families import FAMILIES
from tests.catalog.values import Values
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF, NAN = np.inf, np.nan
slow = pytest.mark.not_simulated


def draws(name, size, *batch):
    truth = FAMILIES[name](Values(batch))
    fixed = {key: value for key, value in truth.parameters.items() if key == "total_count"}
    return type(truth), truth.sample(size, rng=1), fixed


@few_on_the_stand_in(
    "name",
    [name for name in FAMILIES if "," not in name and name != "Hypergeometric"],
    keep=["Normal"],
)
def test_a_fit_is_the_maximum_and_has_its_curvature(name):
    family, x, fixed = draws(name, 400)
    result = family.fit(x, fixed=fixed)
    assert result.converged
    assert_close(result.distribution.log_likelihood(x), result.log_likelihood)
    assert result.log_likelihood >= FAMILIES[name](Values()).log_likelihood(x)
    is_smooth = all(param.geometry != "kink" for param in family._params.values())
    errors = {key: float(e) for key, e in result.stderr.items() if e > 0 and is_smooth}

    def level(steps):
        moved = zip(errors.items(), steps, strict=True)
        values = {key: float(result.parameters[key]) + error * step for (key, error), step in moved}
        return float(result.distribution.replace(values).log_likelihood(x))

    axes, h = np.eye(len(errors)), 1e-3
    for a in axes:
        assert abs(np.dot([1, -8, 8, -1], [level(k * h * a) for k in (-2, -1, 1, 2)])) < 6e-4 * h
    second = [
        [
            level(h * (a + b)) + level(-h * (a + b)) - level(h * (a - b)) - level(h * (b - a))
            for a in axes
        ]
        for b in axes
    ]
    if errors:
        assert_close(
            np.linalg.inv(-np.array(second) / (4 * h * h)).diagonal(), np.ones(len(axes)), 1e-3
        )


@pytest.mark.parametrize(
    ("family", "theirs", "options"),
    [
        (po.Uniform, stats.uniform, {}),
        (po.Laplace, stats.laplace, {}),
        (po.Pareto, stats.pareto, {"floc": 0}),
    ],
)
def test_maxima_at_kinks_and_ends_are_scipys(family, theirs, options):
    x = 1 + np.random.default_rng(0).gamma(2, size=100)
    expected = theirs.logpdf(x, *theirs.fit(x, **options)).sum()
    assert_close(family.fit(put(x)).log_likelihood, expected, 1e-9)
    assert_close(po.Laplace.fit(put(x)).parameters["loc"], np.median(x))


@slow
@pytest.mark.parametrize(
    "name", ["Normal", "Gamma", "StudentT", "Weibull", "Gumbel", "LogNormal", "InverseGamma"]
)
@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e200])
def test_units_do_not_matter(name, unit):
    family, x, _ = draws(name, 300)
    plain, other = family.fit(x), family.fit(x * unit)
    assert other.converged
    assert_close(other.log_likelihood + 300 * np.log(unit), plain.log_likelihood, 1e-11)
    assert_close(other.distribution.cdf(x * unit), plain.distribution.cdf(x), 1e-6)
    assert all(0 < error < INF for error in other.stderr.values())


@pytest.mark.parametrize("family", [po.Gamma, pytest.param(po.StudentT, marks=slow), po.Laplace])
def test_a_batch_is_its_members_and_weights_are_frequencies(family):
    rng = np.random.default_rng(0)
    x, weights = rng.gamma(rng.uniform(1, 9, (3, 1, 4)), size=(3, 60, 4)), rng.integers(0, 4, 60)
    repeated = x.repeat(weights, axis=1)
    x[:, weights == 0] = NAN
    batch = family.fit(put(x), weights=put(weights), axis=1)
    assert batch.distribution.batch_shape == batch.converged.shape == (3, 4)
    for i, j in [(0, 0), (1, 3), (2, 2)]:
        alone = family.fit(put(repeated[i, :, j]))
        assert_close(batch.bic[i, j], alone.bic, 1e-10)
        for key in alone.parameters:
            assert_close(batch.parameters[key][i, j], alone.parameters[key], 1e-5)
            assert_close(batch.stderr[key][i, j], alone.stderr[key], 1e-4)
    assert family.fit(put(np.ones((5, 0)))).log_likelihood.shape == (0,)


def test_fixed_values():
    x = np.random.default_rng(0).gamma(3, 2, (50, 2))
    result = po.Gamma.fit(put(x), fixed={"scale": [1, 4]})
    for i, scale in enumerate([1, 4]):
        assert_close(
            result.parameters["concentration"][i],
            stats.gamma.fit(x[:, i], floc=0, fscale=scale)[0],
            1e-7,
        )
    assert_same(result.stderr["scale"], [0, 0])
    assert result.df == 1
    trials = po.Binomial.fit(put([1, 5, 3]), fixed={"total_count": [2, 10, 18]})
    assert_close(trials.parameters["probs"], 0.3)
    assert_close(trials.stderr["probs"], (0.21 / 30) ** 0.5)


@slow
def test_boundaries_are_reached_exactly():
    grid = put(np.linspace(-1, 1, 50))
    for result, key, value in [
        (po.StudentT.fit(grid), "df", INF),
        (po.fit(po.StudentT(5), grid), "df", INF),
        (po.NegativeBinomial.fit(put([3, 4, 4, 5])), "concentration", INF),
        (po.Poisson.fit(put([0, 0])), "rate", 0),
        (po.fit(po.Poisson(1), put([0, 0])), "rate", 0),
        (po.Bernoulli.fit(put([1, 1])), "probs", 1),
        (po.Binomial.fit(po.CensoredData(put([1, 2]), INF), fixed={"total_count": 9}), "probs", 1),
        (po.fit(po.Bernoulli(0.5), put([1, 1])), "probs", 1),
    ]:
        assert result.converged
        assert result.parameters[key] == value
        assert np.isnan(get(result.stderr[key]))
    assert_close(po.StudentT.fit(grid).stderr["scale"], po.Normal.fit(grid).stderr["scale"], 1e-6)


@slow
def test_nearly_constant_data():
    x = 1e6 + np.random.default_rng(0).normal(size=200)
    result = po.Gamma.fit(put(x))
    assert result.converged
    assert_close(result.parameters["concentration"], x.mean() ** 2 / x.var(), 1e-5)
    assert_close(result.stderr["concentration"] / result.parameters["concentration"], 0.1, 1e-2)


@slow
@pytest.mark.parametrize(
    "call",
    [
        lambda: po.Exponential.fit(po.CensoredData(put([1, 2]), INF)),
        lambda: po.fit(po.Exponential(1), po.CensoredData(put([1, 2]), INF)),
        lambda: po.Normal.fit(po.CensoredData(put([0, 0, 1]), [1, 1, 2])),
        lambda: po.Normal.fit(po.CensoredData(put([0, 1, 1]), [1, 2, 2]), fixed={"loc": 1}),
        lambda: po.Normal.fit(po.CensoredData(put([1, 2]), INF), fixed={"scale": 1}),
        lambda: po.Poisson.fit(po.CensoredData(put([1, 2]), INF)),
        lambda: po.fit(po.Normal(0, 1), po.CensoredData(put([0, 0, 1]), [1, 1, 2])),
        lambda: po.fit(po.Normal(0, 1), po.CensoredData(put([1, 2]), INF), fixed=["scale"]),
        lambda: po.fit(po.Normal(0, 1), po.CensoredData(put([1, 0, 0.5]), [1, 2, INF])),
        lambda: po.fit(po.Weibull(1, 1), po.CensoredData(put([0, 2]), [1, INF])),
        lambda: po.fit(
            po.Normal(0, 1),
            po.CensoredData(put([0, 0, 1, 5, 5, 6]), [1, 1, 2, 6, 6, 7]),
            covariates={"loc": put(np.eye(2).repeat(3, axis=0))},
        ),
        lambda: po.Cauchy.fit(put([0] * 7 + [1, 2])),
        lambda: po.BetaBinomial.fit(put([4, 5, 5, 6]), fixed={"total_count": 10}),
    ],
)
def test_a_maximum_that_does_not_exist_is_reported(call):
    with pytest.warns(po.ConvergenceWarning, match="did not converge") as caught:
        result = call()
    assert not result.converged
    assert caught[0].filename == __file__
    assert "NOT converged" in result.summary()


class Rayleigh(po.Continuous):
    domains = {"spread": positive}
    support = nonnegative

    @staticmethod
    def _log_prob(x, spread):
        return log(x / spread**2) - (x / spread) ** 2 / 2


class Peaked(po.Continuous):
    domains = {"centre": real, "rate": positive}
    support = real

    @staticmethod
    def _log_prob(x, centre, rate):
        return log(rate / np.pi) - log(1 + (rate * (x - centre)) ** 2)


@slow
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_users_family_finds_its_own_start(unit):
    x = put((100 + np.random.default_rng(0).standard_t(4, 200)) * unit)
    assert_close(Rayleigh.fit(x).parameters["spread"], np.sqrt((get(x) ** 2).mean() / 2), 1e-7)
    assert_close(Peaked.fit(x).log_likelihood, po.Cauchy.fit(x).log_likelihood, 1e-11)


@slow
def test_interval_censoring_is_scipys():
    x = np.random.default_rng(0).normal(3, 2, 80)
    low, high = (
        np.where(x < 1, -INF, np.floor(x)),
        np.where(x > 5, INF, np.maximum(np.floor(x) + 1, 1)),
    )

    def loss(p):
        return -np.log(stats.norm.cdf(high, *p) - stats.norm.cdf(low, *p)).sum()

    expected = optimize.minimize(loss, [3, 2], method="Nelder-Mead", tol=1e-12)
    result = po.Normal.fit(po.CensoredData(put(low), put(high)))
    assert_close(result.log_likelihood, -expected.fun)
    assert_close([float(v) for v in result.parameters.values()], expected.x, 1e-6)


def laplace_maximum(x, is_censored):
    """By Brent's method, for the scale within the location: the profile has one peak."""

    def loss(log_scale, loc):
        laplace = stats.laplace(loc, np.exp(log_scale))
        return -np.where(is_censored, laplace.logsf(x), laplace.logpdf(x)).sum()

    def profile(loc):
        return optimize.minimize_scalar(loss, (0, 1), args=(loc,)).fun

    return -optimize.minimize_scalar(profile, (2, 4), tol=1e-12).fun


@slow
def test_censored_laplace_data_has_its_maximum_at_a_kink_or_between_two():
    rng = np.random.default_rng(0)
    x, limit = rng.laplace(3, 2, (41, 3)), rng.laplace([6, 3, 1], 2, (41, 3))
    x, is_censored = np.minimum(x, limit), x > limit
    result = po.Laplace.fit(po.CensoredData.right_censored(put(x), put(is_censored)))
    assert get(result.converged).all()
    assert_close(result.log_likelihood, list(map(laplace_maximum, x.T, is_censored.T)), 1e-11)


@slow
def test_censored_laplace_errors_are_the_spread_of_the_estimates():
    x = np.random.default_rng(0).laplace(3, 2, (200, 400))
    result = po.Laplace.fit(po.CensoredData.right_censored(put(np.minimum(x, 4)), put(x > 4)))
    for key, estimates in result.parameters.items():
        assert_close(get(result.stderr[key]).mean(), get(estimates).std(), 0.15)


def test_laplace_with_a_scale_for_each_observation_takes_the_weighted_median():
    x, scale = np.random.default_rng(0).normal(size=30), np.geomspace(0.01, 10, 30)
    median = np.quantile(x, 0.5, weights=1 / scale, method="inverted_cdf")
    result = po.Laplace.fit(put(x), fixed={"scale": put(scale)})
    assert_close(result.parameters["loc"], median, 0, 1e-11)


@slow
@pytest.mark.parametrize("family", [po.Weibull, po.LogNormal])
def test_an_interval_that_says_nothing_changes_nothing(family):
    x = [1, 2, 4, 7]
    padded = po.CensoredData(put([0, -INF, *x]), [INF, INF, *x])
    assert_close(family.fit(padded).log_likelihood, family.fit(put(x)).log_likelihood)


def test_dtypes_and_pickles():
    result = pickle.loads(pickle.dumps(po.Normal.fit(put([1, 2, 4], "f4"))))
    arrays = result.aic, result.bic, result.stderr["loc"], result.distribution.loc
    assert {array.dtype for array in arrays} == {np.dtype("f4")}
    assert_close(po.Normal.fit([1, 2, 4]).aic, result.aic, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.Normal.fit(put([1, NAN, 2])), r"x\[1\] is nan, not a number"),
        (lambda: po.Normal.fit(put([1, INF, 2])), r"x\[1\] is inf, outside the support"),
        (lambda: po.Gamma.fit(put([[1, 2], [3, -1]])), r"x\[1, 1\] is -1, outside the support"),
        (lambda: po.Gamma.fit(put([1, 0, 2])), r"x\[1\] is 0, the end of the support"),
        (lambda: po.Poisson.fit(put([1, 2.5, 3])), r"x\[1\] is 2.5, outside"),
        (lambda: po.Binomial.fit(put([1, 7]), fixed={"total_count": 5}), r"x\[1\] is 7, outside"),
        (lambda: po.Binomial.fit(put([1, 2])), "total_count is a count"),
        (lambda: po.Normal.fit(put([1.0])), "too few observations"),
        (lambda: po.Exponential.fit(put([1.0]), weights=[0]), "too few observations"),
        (lambda: po.Normal.fit(put([[1, 2], [1, 2]])), r"at batch index \(0,\) are constant"),
        (lambda: po.Normal.fit(put([2, 2]), fixed={"loc": 2}), "constant"),
        (lambda: po.Normal.fit(put([1, 2]), weights=[1, -1]), r"weights\[1\] is -1.0, but must"),
        (lambda: po.Normal.fit(put([1, 2]), fixed={"mu": 0}), "fixed holds 'mu'"),
        (lambda: po.Normal.fit(put([1, 2]), fixed={"scale": -1}), "scale must be in"),
        (lambda: po.Normal.fit(put([1, 2]), fixed={"loc": 0, "scale": 1}), "nothing to fit"),
        (lambda: po.Normal.fit(put([1, 2]), weights=[1, 2, 3]), "cannot broadcast"),
        (lambda: po.Normal.fit(put([1, 2]), axis=1), "axis"),
        (lambda: po.Normal.fit(po.CensoredData(put([0, 0]), 1)), "constant"),
        (lambda: po.Normal.fit(po.CensoredData(put([-INF] * 2), INF)), "too few"),
        (lambda: po.Gamma.fit(put([0, 1, 2]), fixed={"rate": 1}), "end of the support"),
        (lambda: po.Normal.fit(1), "axis of observations"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.cpu_only
@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_in_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", 0)
    po.fit(po.Normal(0, 1), [1, 2, 4])
    assert ("passes" in stream.getvalue()) == is_terminal


@slow
def test_a_few_failures_among_very_many_survivors():
    times, survivors = np.array([1, 2, 2, 4]), 1e11
    data = po.CensoredData.right_censored(put([*times, 5]), put([0, 0, 0, 0, 1]))
    result = po.Weibull.fit(data, weights=put([1, 1, 1, 1, survivors]))
    assert result.converged
    assert_close(result.parameters["concentration"], 1 / np.log(5 / times).mean(), 1e-6)


@slow
def test_equal_counts_out_of_unequal_totals_are_not_constant():
    totals = [2, 3, 50, 100]
    result = po.BetaBinomial.fit(put([2, 2, 2, 2]), fixed={"total_count": put(totals)})
    best = optimize.minimize(lambda u: -stats.betabinom.logpmf(2, totals, *np.exp(u)).sum(), [0, 0])
    assert_close(result.log_likelihood, -best.fun, 1e-8)


def test_a_subclass_fits_as_its_family_does():
    class Waits(po.Gamma):
        pass

    class ByMean(po.Gamma):
        def __init__(self, mean):
            super().__init__(2, rate=2 / mean)

    x = put([0.5, 1.0, 4.0, 2.5])
    for cls in (Waits, ByMean):
        result = cls.fit(x)
        assert type(result.distribution) is cls
        assert_close(result.parameters["rate"], po.Gamma.fit(x).parameters["rate"])


def test_a_subclass_with_other_formulas_does_not_inherit_the_start():
    class Normal(po.Laplace):
        _log_prob = staticmethod(po.Normal._log_prob)

    assert_close(Normal.fit(put([0.0, 1.0, 8.0])).parameters["loc"], 3.0, 1e-6)
