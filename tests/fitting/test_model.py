"""`po.Model`: its free vector, its checks, and its fits."""

import pickle

import numpy as np
import pytest
from scipy import linalg as dense
from scipy import stats

import probops as po
from probops import domains, linalg
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated

P = po.Parameter
SIZE = P(1.0, domains.positive)
COV = np.array([[4, 1, 0.5], [1, 2, -0.3], [0.5, -0.3, 1]])
CORRELATION = COV / np.sqrt(np.outer(COV.diagonal(), COV.diagonal()))
# A start, and the entries that a density is written in.
KINDS = {
    "real": (P([[1.0, -2.0]]), np.ravel),
    "positive": (P([0.5, 3], domains.positive), np.ravel),
    "interval": (P(0.5, domains.Domain(-1, 3)), np.ravel),
    "upper bound": (P(0.5, domains.Domain(high=2)), np.ravel),
    "simplex": (P([[0.2, 0.5, 0.3]] * 2, domains.simplex), lambda p: p[:, :-1].ravel()),
    "ordered": (P([-1, 0.5, 4], domains.ordered), np.ravel),
    "definite": (P(COV, domains.positive_definite), lambda a: a[np.tril_indices(3)]),
    "correlation": (
        P([dense.block_diag(CORRELATION, 1)] * 2, domains.correlation),
        lambda a: a[:, *np.tril_indices(4, -1)].ravel(),
    ),
}


def normal(loc, scale):
    return po.Normal(loc, scale)


NORMAL = po.Model(normal, {"loc": 0, "scale": SIZE})


@pytest.mark.parametrize("name", KINDS)
def test_the_free_vector_goes_there_and_back_with_its_jacobian(name):
    parameter, entries = KINDS[name]
    model = po.Model(lambda a: np.sin(a).sum(), {"a": parameter})
    assert_close(
        model.constrain(model.unconstrain())["a"], np.asarray(parameter.start, float), 0, 1e-14
    )
    u = np.random.default_rng(0).normal(size=model.size)
    assert_close(model.unconstrain(model.constrain(u)), u, 1e-10)
    steps = 1e-5 * np.eye(model.size)
    ahead, behind = (model.constrain(u + side * steps)["a"] for side in (1, -1))
    jacobian = np.array([entries(own) for own in (ahead - behind) / 2e-5])
    value, gradient = model.value_and_grad(u)
    expected = np.sin(model.constrain(u)["a"]).sum() + np.linalg.slogdet(jacobian)[1]
    assert_close(value, expected, 0, 1e-7)
    slopes = [model.value_and_grad(u + h)[0] - model.value_and_grad(u - h)[0] for h in steps]
    assert_close(gradient, np.array(slopes) / 2e-5, 1e-6, 1e-8)


def test_the_density_of_data_follows_the_data_and_survives_a_pickle():
    u = NORMAL.unconstrain({"scale": 2})
    for model, x in [(NORMAL, [1, 2]), (NORMAL, [3, 5]), (pickle.loads(pickle.dumps(NORMAL)), [7])]:
        assert_close(model.value_and_grad(u, x)[0], stats.norm.logpdf(x, 0, 2).sum() + np.log(2))
    assert po.Model(normal, {"loc": 0, "scale": 1}).value_and_grad([0, -1], [1])[0] == -np.inf
    assert pickle.loads(pickle.dumps(P(COV, domains.correlation))).domain is domains.correlation


def test_a_fit_has_no_jacobian_and_takes_a_log_density():
    x = np.random.default_rng(0).gamma(3, size=30)
    closed, plain = po.Normal.fit(put(x)), po.fit(NORMAL, put(x))
    summed = po.fit(po.Model(lambda **p: normal(**p).log_prob(put(x)), NORMAL.parameters))
    for result in (plain, summed):
        assert_close(result.bic, closed.bic)
        assert_close(result.covariance(), closed.covariance(), 1e-5, 1e-7)
    assert summed.distribution is None
    assert "scale" in summed.summary()


def test_censoring_weights_gaps_fixed_values_and_covariates():
    rng = np.random.default_rng(0)
    design, weights = put(np.c_[np.ones(50), rng.normal(size=50)]), put(rng.integers(3, size=50))
    x = po.CensoredData.right_censored(
        put([np.nan, *rng.gamma(2, size=49)]), put(np.arange(50) > 39)
    )
    options = {"covariates": {"scale": design}, "weights": weights, "missing": "marginalize"}
    model = po.Model(lambda k, scale: po.Weibull(k, scale), {"k": SIZE, "scale": SIZE})
    ours = po.fit(model, x, fixed={"k": 2}, **options)
    plain = po.fit(po.Weibull(2, 1), x, fixed=["concentration"], **options)
    assert_close(ours.bic, plain.bic)
    assert_close(ours.stderr["scale"], plain.stderr["scale"], 1e-6)
    assert (ours.fixed, ours.parameters["k"], ours.stderr["k"]) == (("k",), 2, 0)


def test_matrices_and_shares_reach_their_closed_forms():
    x = np.random.default_rng(0).multivariate_normal([0, 0, 0], COV, 80)
    cov = x.T @ x / 80
    units = np.sqrt(cov.diagonal())
    model = po.Model(
        lambda s, r: po.MultivariateNormal(0, s[:, None] * r * s),
        {"s": P(np.ones(3), domains.positive), "r": P(np.eye(3), domains.correlation)},
    )
    result, r = po.fit(model, x), cov / np.outer(units, units)
    assert_close(result.parameters["r"], r, 1e-7)
    assert_close(result.stderr["r"], (1 - r * r) / 80**0.5, 1e-5, 1e-12)
    lower = np.tril_indices(3, -1)
    fisher = np.tanh(np.arctanh(r[lower]) - stats.norm.isf(0.025) / 80**0.5)
    assert_close(result.confint()["r"][0][lower], fisher, 1e-5)
    shares = po.Model(lambda p: po.Categorical(p), {"p": P([0.3, 0.3, 0.4], domains.simplex)})
    assert_close(po.fit(shares, [0, 0, 0, 2]).parameters["p"], [0.75, 0, 0.25], 1e-8)


def test_many_free_values_need_no_hessian():
    x = np.random.default_rng(0).normal(size=(4, 7000))
    result = po.fit(po.Normal(put(np.zeros(7000)), 1), put(x))
    scale = np.sqrt(x.var(axis=0).mean())
    assert (result.converged, result.df) == (True, 7001)
    assert_close(result.parameters["loc"], x.mean(axis=0), 0, 1e-7)
    assert "not computed" in result.summary()
    assert_close(result.stderr["scale"], scale / 56_000**0.5, 1e-5)
    stored = pickle.dumps(result)
    assert b"probops.fitting" not in stored
    assert_close(pickle.loads(stored).stderr["scale"], result.stderr["scale"], 1e-5)


def test_the_errors_of_a_large_fit_are_those_of_a_small_one(monkeypatch):
    rng = np.random.default_rng(0)
    x = put(rng.normal(size=(60, 1)) * rng.normal(size=40) + rng.normal(size=(60, 40)))
    cov = linalg.LowRankUpdate(linalg.ScaledIdentity(40, 1), put(rng.normal(size=(40, 1))))
    small = po.fit(po.MultivariateNormal(0, cov), x)
    monkeypatch.setattr("probops.fitting.models.curvature.MOST_DENSE", 10)
    large = po.fit(po.MultivariateNormal(0, cov), x)
    assert_close(large.log_likelihood, small.log_likelihood)
    for key in small.parameters:
        assert_close(large.stderr[key], small.stderr[key], 1e-4)
    assert_close(large.covariance("loc"), small.covariance("loc"), 1e-4)


def restricted(y, design, cov):
    """By the dense formula."""
    solved = np.linalg.solve(cov, design)
    beta = np.linalg.solve(information := design.T @ solved, solved.T @ y)
    level = stats.multivariate_normal.logpdf(y, design @ beta, cov)
    return level - np.linalg.slogdet(information / (2 * np.pi))[1] / 2, beta, information


@pytest.mark.parametrize("gaps", [0, 7])
@pytest.mark.parametrize("has_covariates", [False, True])
def test_reml_is_the_dense_formula(gaps, has_covariates):
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(8, 4, 2)) * [1, 1e3], rng.integers(1, 3, 8)
    y = design @ [1, 0.002] + rng.normal(size=(8, 4)) + 2 * rng.normal(size=(8, 1))
    y.flat[rng.choice(32, gaps, replace=False)] = np.nan

    def function(beta, noise, group):
        mean = beta if has_covariates else design @ beta
        return po.MultivariateNormal(mean, noise * np.eye(4) + group)

    model = po.Model(
        function, {"beta": [0] if has_covariates else [0, 0], "noise": SIZE, "group": SIZE}
    )
    options = {"covariates": {"beta": design}} if has_covariates else {}
    result = po.fit(model, y, weights=weights, missing="marginalize", reml=True, **options)
    y, rows = y.repeat(weights, 0).ravel(), design.repeat(weights, 0).reshape(-1, 2)

    def reference(noise, group):
        cov, seen = np.kron(np.eye(weights.sum()), noise * np.eye(4) + group), ~np.isnan(y)
        return restricted(y[seen], rows[seen], cov[np.ix_(seen, seen)])

    best = np.array([result.parameters["noise"], result.parameters["group"]])
    level, beta, information = reference(*best)
    assert_close(result.log_likelihood, level, 1e-11)
    assert_close(result.parameters["beta"], beta, 1e-6)
    assert_close(result.covariance("beta"), np.linalg.inv(information), 1e-5)
    assert all(reference(*best * (1 + h))[0] < level for h in 1e-4 * np.r_[np.eye(2), -np.eye(2)])


def vector(function, **parameters):
    model = po.Model(lambda **p: po.MultivariateNormal(*function(**p)), parameters)
    return lambda: po.fit(model, [[1, 2], [4, 3], [0, 7]], reml=True)


EYE = np.eye(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: po.Model(normal, {"loc": 0, "scale": P(-1, domains.positive)}),
            ValueError,
            "scale",
        ),
        (
            lambda: po.Model(normal, {"loc": [0, np.nan], "scale": 1}),
            ValueError,
            r"loc\[1\] is nan",
        ),
        (lambda: po.Model(normal, {"loc": 0, "sigma": 1}), TypeError, "unexpected.*'sigma'"),
        (lambda: po.Model(normal, {"loc": 0}), TypeError, "missing.*'scale'"),
        (lambda: po.Model(normal, [0, 1]), TypeError, "must map names"),
        (lambda: po.Model(np.sum, {"a": P(1, "positive")}), TypeError, "domain of a"),
        (lambda: po.Model(np.sum, {"a": P([1, 1], domains.simplex)}), ValueError, "a must.*add up"),
        (lambda: po.Model(np.sum, {"a": P([1, 1], domains.ordered)}), ValueError, "a must.*rising"),
        (lambda: po.Model(np.sum, {"a": P(1, domains.ordered)}), po.ShapeError, "a must"),
        (lambda: po.Model(np.sum, {"a": P(COV, domains.correlation)}), ValueError, "ones on its"),
        (
            lambda: po.Model(np.sum, {"a": P(1 - EYE, domains.positive_definite)}),
            ValueError,
            "a must",
        ),
        (lambda: po.fit(NORMAL), TypeError, "pass the data"),
        (lambda: po.fit(po.Normal(0, 1)), TypeError, "pass the data"),
        (lambda: po.fit(po.Model(lambda a: -a * a, {"a": 1}), [1]), TypeError, "no use for x"),
        (lambda: po.fit(po.Model(lambda a: None, {"a": 1})), TypeError, "of a must.*NoneType"),
        (lambda: po.fit(po.Model(lambda a: np.log(a), {"a": 0})), ValueError, r"-inf.*a=0"),
        (lambda: po.fit(po.Model(lambda a: np.sqrt(a), {"a": 0})), ValueError, "start a elsewhere"),
        (lambda: po.fit(po.Model(normal, {"loc": 0, "scale": -1}), [1, 2]), ValueError, "scale=-1"),
        (lambda: po.fit(po.Model(lambda a: po.Uniform(0, a), {"a": 1}), [2]), ValueError, "a=1"),
        (lambda: po.fit(NORMAL, [1, 2], fixed=["mu"]), ValueError, "fixed holds 'mu'"),
        (lambda: po.fit(NORMAL, [1, 2], fixed={"scale": 0}), ValueError, "scale must"),
        (lambda: po.fit(NORMAL, [1, 2], offsets={"loc": 1}), ValueError, "needs covariates"),
        (lambda: po.fit(NORMAL, [1, 2], reml=True), ValueError, "MultivariateNormal, not a Normal"),
        (vector(lambda a: (0, a * EYE), a=SIZE), ValueError, "no free parameter moves loc"),
        (vector(lambda a: (a, EYE), a=SIZE), ValueError, "out a, so it must be free"),
        (vector(lambda a: (a, a * a * EYE), a=1), ValueError, "nothing but the mean"),
        (vector(lambda a, b: (a * b + a, EYE), a=1, b=1), ValueError, "linear in a and b"),
        (vector(lambda a, b: (a + b, EYE), a=1, b=1), ValueError, "identify a and b"),
        (lambda: NORMAL.value_and_grad([0, 0, 0], [1]), po.ShapeError, "2 entries"),
        (lambda: NORMAL.constrain([0]), po.ShapeError, "2 entries"),
        (lambda: NORMAL.unconstrain({"mu": 0}), ValueError, "holds 'mu'"),
        (lambda: NORMAL.unconstrain({"loc": [0, 0]}), po.ShapeError, "loc must have shape"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_model_keeps_its_own_copy_of_the_starts():
    start = np.zeros(2)
    model = po.Model(np.sum, {"a": start})
    start += 1
    assert_same(get(model.unconstrain()), [0, 0])
