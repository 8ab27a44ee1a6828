"""Covariances, intervals, derived values and predictions."""

import base64
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import probops as po
from probops import domains
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated

Z = stats.norm.isf(0.025)
RNG = np.random.default_rng(0)
X = RNG.gamma(3, size=(12, 3))
DESIGN = np.c_[np.ones(40), RNG.normal(size=40)]
EXPOSURE = RNG.uniform(1, 9, 40)
COUNTS = RNG.poisson(EXPOSURE * np.exp(DESIGN @ [0, 0.5]))
FITS = {
    "family": lambda x: po.Normal.fit(x),
    "distribution": lambda x: po.fit(po.Normal(0, 1), x),
    "pickle": lambda x: pickle.loads(pickle.dumps(po.fit(po.Normal(0, 1), x))),
}


def normal_profiles(x):
    """In closed form for the mean, and from one equation for the deviation."""
    n, reach = len(x), x.std() * np.sqrt(np.expm1(Z * Z / len(x)))
    ends = [
        optimize.brentq(lambda r: n * (np.log(r * r) + 1 / r**2 - 1) - Z * Z, *bracket, xtol=1e-14)
        for bracket in [(0.1, 1), (1, 10)]
    ]
    return {"loc": x.mean() + np.array([-reach, reach]), "scale": x.std() * np.array(ends)}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("unit", [1, 1e-100])
def test_a_normal_sample(name, unit):
    x = X[:, 0]
    result, error = FITS[name](put(x * unit)), x.std() / 12**0.5
    assert_close(
        result.covariance(["scale", "loc"]) / unit**2, np.diag([0.5, 1]) * error**2, 1e-5, 1e-7
    )
    wald = {k: np.array([get(end) for end in v]) / unit for k, v in result.confint().items()}
    assert_close(wald["loc"], x.mean() + Z * error * np.array([-1, 1]), 1e-5)
    assert_close(wald["scale"], x.std() * np.exp(Z / 24**0.5 * np.array([-1, 1])), 1e-5)
    for key, ends in result.confint(method="profile").items():
        assert_close(np.array([get(end) for end in ends]) / unit, normal_profiles(x)[key], 1e-6)
    value, stderr = result.derived(lambda p: po.Normal(**p).quantile([0.5, 0.975]) / unit)
    assert_close(value, x.mean() + np.array([0, Z]) * x.std(), 1e-7)
    assert_close(stderr, error * np.sqrt([1, 1 + Z * Z / 2]), 1e-5)


def test_a_batch_of_fits_is_its_members():
    batch, members = po.Gamma.fit(put(X)), [po.fit(po.Gamma(1, 1), put(x)) for x in X.T]
    assert_close(batch.covariance(), [get(own.covariance()) for own in members], 1e-5)

    def mean(p):
        return p["concentration"] / p["rate"]

    errors = np.array([get(own.derived(mean)[1]) for own in members])
    assert_close(batch.derived(mean)[1], errors, 1e-5)
    contrast = batch.derived(lambda p: mean(p)[0] - mean(p)[2])[1]
    assert_close(contrast, np.hypot(errors[0], errors[2]), 1e-5)
    lows = po.Normal.fit(put(X.T), axis=1).confint(method="profile", keys="loc")["loc"][0]
    assert_close(lows, [normal_profiles(x)["loc"][0] for x in X.T], 1e-6)


def test_fits_of_vectors():
    result, cov = po.MultivariateNormal.fit(put(X)), np.cov(X.T, bias=True)
    assert_close(result.covariance("loc"), cov / 12, 1e-5)
    low = get(result.confint()["cov"][0])
    assert_close(low.diagonal(), cov.diagonal() * np.exp(-Z / 6**0.5))
    shares = po.Categorical.fit(put([[0, 0], [0, 1], [1, 1], [0, 1]]))
    assert_close(shares.covariance(), [3 / 64 * np.array([[1, -1], [-1, 1]])] * 2, 1e-5)
    assert_close(shares.derived(lambda p: p["probs"][:, 0])[1], [(3 / 64) ** 0.5] * 2, 1e-5)


def test_what_is_fixed_unidentified_or_on_a_boundary():
    x = put(X[:, 0])
    model = po.Model(lambda a, b, s: po.Normal(a + b, s), {"a": 0, "b": 0, "s": 2})
    result = po.fit(model, x, fixed=["s"])
    assert np.isnan(get(result.covariance())).all()
    assert_same(result.covariance("s"), [[0]])
    assert np.isnan([get(end) for end in result.confint(method="profile")["a"]]).all()
    errors = result.derived(lambda p: [p["a"] + p["b"], p["a"], p["s"]])[1]
    assert_close(errors, [2 / 12**0.5, np.nan, 0], 1e-6)
    none = po.Poisson.fit(put([0, 0, 0]))
    assert_close([get(end) for end in none.confint(method="profile")["rate"]], [0, Z * Z / 6], 1e-6)
    tails = po.StudentT.fit(put(np.linspace(-1, 1, 20))).confint(method="profile", keys="df")["df"]
    assert 1 < tails[0] < tails[1] == np.inf


def poisson_fit(design=DESIGN):
    options = {"covariates": {"rate": design}, "offsets": {"rate": np.log(EXPOSURE)}}
    return po.fit(po.Poisson(1), COUNTS, **options)


@pytest.mark.cpu_only
def test_offsets_and_predictions():
    result = poisson_fit(pd.DataFrame(DESIGN, columns=["one", "age"]))
    beta, means = result.parameters["rate"], result.distribution.mean()
    assert_close(means, EXPOSURE * np.exp(DESIGN @ beta))
    assert_close(DESIGN.T @ means, DESIGN.T @ COUNTS, 1e-8)
    assert_close(result.covariance(), np.linalg.inv(DESIGN.T * means @ DESIGN), 1e-5)
    new = pd.DataFrame({"age": [2, 3], "other": 9, "one": 1})
    expected = np.exp(beta[0] + beta[1] * np.array([2, 3]))
    assert_close(result.predict({"rate": new}).mean(), expected)
    assert_close(result.predict({"rate": new}, offsets={"rate": np.log(5)}).mean(), 5 * expected)
    assert_close(result.predict({"rate": new.iloc[0, [0, 2]]}).mean(), expected[:1])
    assert_close(result.predict(offsets={"rate": 0}).mean(), means / EXPOSURE)
    low = result.confint(method="profile")["rate"][0][1]
    offsets = {"rate": np.log(EXPOSURE) + low * DESIGN[:, 1]}
    held = po.fit(po.Poisson(1), COUNTS, covariates={"rate": DESIGN[:, 0]}, offsets=offsets)
    assert_close(result.log_likelihood - held.log_likelihood, Z * Z / 2, 1e-6)


def test_predictions_with_other_fixed_values():
    model = po.Model(
        lambda a, t: po.Poisson(a * t), {"a": po.Parameter(1, domains.positive), "t": put(EXPOSURE)}
    )
    result = po.fit(model, put(COUNTS), fixed=["t"])
    assert_close(result.predict(fixed={"t": [2]}).mean(), [2 * COUNTS.sum() / EXPOSURE.sum()], 1e-8)
    trials = po.fit(
        po.Binomial(put(COUNTS + 3), 0.5), put(COUNTS), covariates={"probs": put(DESIGN)}
    )
    with pytest.raises(po.ShapeError, match="fixed="):
        trials.predict({"probs": [[1, 0], [1, 1]]})
    chance = trials.predict({"probs": [[1, 0]]}, fixed={"total_count": 1}).mean()
    assert_close(chance, 1 / (1 + np.exp(-get(trials.parameters["probs"])[:1])))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.confint(95), ValueError, "level must"),
        (lambda fit: fit.confint(method="bootstrap"), ValueError, "method must"),
        (lambda fit: fit.covariance(["mu"]), ValueError, "holds 'mu'"),
        (lambda fit: fit.derived(lambda p: "a"), TypeError, "what function returns"),
        (lambda fit: fit.predict({"rate": [[1, 2, 3]]}), po.ShapeError, "3 columns"),
        (lambda fit: fit.predict({"mu": DESIGN}), ValueError, "holds 'mu'"),
        (lambda fit: fit.predict(DESIGN), TypeError, "must map"),
        (lambda fit: fit.predict(offsets={"rate": [1, 2]}), po.ShapeError, "offsets"),
        (lambda fit: fit.predict(offsets={"rate": -np.inf}), ValueError, "must be finite"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(poisson_fit())


@pytest.mark.cpu_only
def test_data_that_has_changed_is_noticed():
    x = X[:, 0].copy()
    fits = po.Normal.fit(x), po.fit(po.Normal(0, 1), x)
    x *= 2
    for result in fits:
        with pytest.raises(ValueError, match="has changed"):
            result.confint(method="profile")


@pytest.mark.cpu_only
def test_the_first_releases_pickles_open():
    path = Path(__file__).parents[1] / "reference" / "fit_pickles.json"
    fits = {k: pickle.loads(base64.b64decode(v)) for k, v in json.loads(path.read_text()).items()}
    for name in ("family", "model"):
        assert_close(fits[name].covariance(), po.Gamma.fit([1, 2, 4, 7]).covariance(), 1e-5)
    assert "rate[1]" in fits["covariates"].summary()
    assert (fits["covariates"].confint()["rate"][0] < fits["covariates"].parameters["rate"]).all()
    with pytest.raises(ValueError, match="without its covariates"):
        fits["covariates"].covariance()


@pytest.mark.cpu_only
def test_wald_intervals_of_many_samples_cover():
    truth = po.Weibull(1.5, 3)
    intervals = po.Weibull.fit(truth.sample((200, 4000), rng=0)).confint()
    for key, (low, high) in intervals.items():
        assert (
            abs(np.mean((low < truth.parameters[key]) & (truth.parameters[key] < high)) - 0.95)
            < 0.015
        )


@pytest.mark.cpu_only
def test_rows_in_another_order_are_refused():
    hours, counts = pd.Series(EXPOSURE), pd.Series(COUNTS)
    model = po.Model(lambda a, t: po.Poisson(np.exp(a) * t), {"a": 0, "t": hours[::-1]})
    calls = [
        lambda: po.fit(model, counts, fixed=["t"]),
        lambda: po.fit(model, counts, fixed={"t": hours.sort_values()}),
        lambda: poisson_fit().predict(
            {"rate": pd.DataFrame(DESIGN)}, offsets={"rate": hours[::-1]}
        ),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="labels"):
            call()
