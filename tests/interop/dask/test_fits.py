"""Fits of Dask arrays are those of the same arrays in memory."""

import re

import numpy as np
import pytest
from dask.callbacks import Callback

import probops as po
from probops import linalg
from probops.fitting.families.reading import read_sample
from tests.interop.dask.support import assert_same_fit, chunked

pytestmark = pytest.mark.cpu_only

RNG = np.random.default_rng(0)
X = RNG.gamma(3, size=60)
WEIGHTS = RNG.integers(0, 3, 60)
DESIGN = np.stack([np.ones(60), RNG.normal(size=60)], -1)
TRIALS = RNG.integers(5, 20, 60)
SUCCESSES = RNG.binomial(TRIALS, 0.3)


def lazy(array):
    return chunked(array, (35, 1)[: np.ndim(array)])


def lazy_if_count(array):
    return lazy(array) if array.dtype.kind == "i" else array


def unsized(array):
    return lazy(array)[lazy(X) > 0]


def spoiled(value, array=X):
    array = array.astype(float)
    array[41] = value
    return array


SIZE = po.Parameter(1, po.domains.positive)
MODEL = po.Model(lambda mean, k: po.Gamma(k, k / mean), {"mean": SIZE, "k": SIZE})
CURVE = po.Model(lambda a, t: po.Exponential(1 / (a + t)), {"a": SIZE, "t": 0})
FITS = {
    "Model": lambda a: po.fit(MODEL, a(spoiled(np.nan)), weights=a(WEIGHTS), missing="marginalize"),
    "Model, covariates": lambda a: po.fit(
        MODEL, a(X), covariates={"mean": a(DESIGN)}, offsets={"mean": a(WEIGHTS)}
    ),
    "Model, fixed rows": lambda a: po.fit(CURVE, a(X), fixed={"t": a(WEIGHTS)}),
    "Model, own rows": lambda a: po.fit(
        po.Model(lambda a: po.Exponential(1 / (a + WEIGHTS)), {"a": SIZE}), a(X)
    ),
    "an end": lambda a: po.fit(po.Exponential(1.0) + 0.0, a(X)),
    "closed form": lambda a: po.Normal.fit(a(X.astype("float32"))),
    "weights": lambda a: po.Gamma.fit(a(X), weights=a(WEIGHTS)),
    "median": lambda a: po.Laplace.fit(a(X - 3)),
    "kinks": lambda a: po.Laplace.fit(po.CensoredData.right_censored(a(X), a(WEIGHTS == 0))),
    "quartiles": lambda a: po.Cauchy.fit(a(X)),
    "ends": lambda a: po.Uniform.fit(a(X), weights=a(WEIGHTS)),
    "batch": lambda a: po.Weibull.fit(a(X.reshape(2, 30)), axis=1),
    "fixed for a member": lambda a: po.Normal.fit(a(X.reshape(30, 2)), fixed={"loc": a(X[:2])}),
    "fixed for a row": lambda a: po.Binomial.fit(a(SUCCESSES), fixed={"total_count": a(TRIALS)}),
    "censored": lambda a: po.Weibull.fit(po.CensoredData.right_censored(a(X), a(WEIGHTS == 0))),
    "model": lambda a: po.fit(po.Pareto(1, 0.1), a(X), weights=a(WEIGHTS)),
    "covariates": lambda a: po.fit(
        po.Binomial(a(TRIALS), logits=0), a(SUCCESSES), covariates={"logits": a(DESIGN)}
    ),
    "link": lambda a: po.fit(
        po.Exponential(1),
        po.CensoredData.right_censored(a(X), a(WEIGHTS == 0)),
        covariates={"rate": a(DESIGN)},
    ),
    "vectors": lambda a: po.fit(
        po.MultivariateNormal([3], linalg.Diag([1, 1])),
        a(spoiled(np.nan).reshape(30, 2)),
        missing="marginalize",
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_fits(name):
    assert_same_fit(FITS[name](lazy), FITS[name](np.asarray))


@pytest.mark.parametrize(
    ("name", "convert"),
    [("weights", lazy_if_count), ("weights", unsized), ("covariates", lazy_if_count)],
)
def test_mixed_and_unsized_operands(name, convert):
    assert_same_fit(FITS[name](convert), FITS[name](np.asarray))


@pytest.mark.parametrize("weights", [None, WEIGHTS[:30]])
def test_exact_quantiles(weights):
    x = np.round(X - 3, 1).reshape(30, 2) * [1, 1e-300]
    samples = [read_sample("fit", each, {}, weights, 0)[0] for each in (chunked(x, 16), x)]
    found, expected = (sample.quantiles([0.25, 0.5], exact=True) for sample in samples)
    np.testing.assert_allclose(found, expected, rtol=1e-15)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: po.Normal.fit(a(spoiled(np.nan))),
        lambda a: po.Gamma.fit(a(spoiled(-1))),
        lambda a: po.Gamma.fit(a(spoiled(0))),
        lambda a: po.Poisson.fit(a(spoiled(0.5, TRIALS))),
        lambda a: po.Normal.fit(a(X * 0)),
        lambda a: po.Normal.fit(a(X[:1])),
        lambda a: po.Normal.fit(a(X[:0])),
        lambda a: po.Normal.fit(X, weights=a(spoiled(-1))),
        lambda a: po.fit(po.Normal(0, 1), a(spoiled(np.nan))),
        lambda a: po.fit(po.Normal(0, 1), a(X * 0)),
        lambda a: po.fit(po.Exponential(1), a(spoiled(-1))),
        lambda a: po.fit(po.Normal(0, 1), X, covariates={"loc": a(spoiled(np.inf))}),
    ],
)
def test_bad_data_gets_the_same_error(call):
    with pytest.raises(ValueError, match="fit") as expected:
        call(np.asarray)
    with pytest.raises(ValueError, match=f"^{re.escape(str(expected.value))}$"):
        call(lazy)


def test_what_a_fit_refuses():
    with pytest.raises(ValueError, match=r"low\[41\] is 99.0, but low must be at most high"):
        po.Normal.fit(po.CensoredData(lazy(spoiled(99)), X))
    with pytest.raises(ValueError, match=r"scale\[41\] is -1.0, but must be in"):
        po.Normal.fit(X, fixed={"scale": lazy(spoiled(-1))})
    with pytest.raises(TypeError, match=r"the start of loc .*compute"):
        po.fit(po.Normal(lazy(X), 1), X)
    with pytest.raises(TypeError, match=r"of a Categorical, .*compute"):
        po.fit(po.Categorical(logits=[0, 0, 0]), WEIGHTS, covariates={"logits": lazy(DESIGN)})


def test_no_task_holds_every_observation():
    lengths = []

    def record(key, result, *state):
        lengths.extend(getattr(result, "shape", ()))

    with Callback(posttask=record):
        for name in ("censored", "fixed for a row", "covariates"):
            FITS[name](lazy)
    assert max(lengths) == 35


def test_empty_chunks():
    rng = np.random.default_rng(0)
    y, design, weights = rng.poisson(3, 13), rng.gamma(2, size=(13, 3)), rng.integers(1, 4, 13)

    def fit(y, design, weights):
        return po.fit(po.Poisson(1), y, covariates={"rate": design}, weights=weights)

    lazy_y, lazy_weights = chunked(y, ((6, 6, 0, 1),)), chunked(weights, ((0, 9, 2, 2),))
    lazy_design = chunked(design, ((0, 0, 11, 2), (1, 1, 1, 0)))
    assert_same_fit(fit(lazy_y, lazy_design, lazy_weights), fit(y, design, weights))
    assert_same_fit(po.fit(po.Normal(0, 1), lazy_y), po.Normal.fit(y))


def test_large_weights_that_a_part_of_the_batch_shares():
    x, weights = X.reshape(10, 2, 3), 1000 * WEIGHTS[:20].reshape(10, 2, 1)
    found = po.Weibull.fit(chunked(x, (4, 1, 2)), weights=weights)
    assert_same_fit(found, po.Weibull.fit(x, weights=weights))


@pytest.mark.parametrize("design", [DESIGN, chunked(DESIGN, 25)])
def test_lazy_errors_of_very_unequal_size(design):
    def fit(scales, design):
        model = po.Normal(0, scales)
        return po.fit(model, X, fixed=["scale"], covariates={"loc": design}, weights=WEIGHTS)

    scales = np.r_[1e-5, np.ones(58), 1e-9]
    assert_same_fit(fit(chunked(scales, 17), design), fit(scales, DESIGN))


def test_a_function_cannot_close_over_a_dask_array():
    rows = lazy(DESIGN[:, 1])
    with pytest.raises(TypeError, match=r"Dask.*fixed="):
        po.fit(po.Model(lambda a: po.Normal(a * rows, 1), {"a": 0}), lazy(X))
