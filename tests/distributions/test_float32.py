"""float32 results against float64 ones, which other tests hold to mpmath."""

import numpy as np
import pytest

import probops as po
from tests import support
from tests.catalog.families import FAMILIES
from tests.catalog.values import Values
from tests.support import assert_close, assert_same, get, put

EPS = 2.0**-23
POINTS = 12
FORMS = FAMILIES | {
    "Bernoulli, by logits": lambda v: po.Bernoulli(logits=v(-2, 2)),
    "Geometric, by probs": lambda v: po.Geometric(v(0.1, 0.9)),
    "Poisson, by log_rate": lambda v: po.Poisson(log_rate=v(-2, 4)),
}


def _anywhere(rng, shape, span):
    """Of any size up to 2^span, and either sign; a few are round numbers or just below 1."""
    size = 2.0 ** rng.uniform(-span, span, shape)
    forms = [size, size, size, -size, np.floor(size), 1 - np.minimum(size, 1 / size)]
    return np.choose(rng.integers(len(forms), size=shape), forms).astype(np.float32)


def inputs(name, method, members, seed):
    """The class, and float32 parameters and points by name: a row for each member."""
    rng, shape = np.random.default_rng(seed), (members, 1)
    example = FORMS[name](Values(*[shape] * 5, seed=seed))
    family, given = type(example), {k: get(v) for k, v in example.parameters.items()}
    given = {k: np.broadcast_to(v, shape).astype(np.float32) for k, v in given.items()}
    span = rng.choice([3, 8, 26, 26, 120], shape)
    for key in [*given] * 3:
        tried = given | {key: _anywhere(rng, shape, span)}
        is_taken = ~np.isnan(evaluate(family, "log_prob", tried | {"x": np.full(shape, np.inf)}))
        given[key] = np.where(is_taken & (rng.random(shape) < 0.6), tried[key], given[key])
    shape = members, POINTS
    tail = 2.0 ** -(rng.uniform(1, 3, shape) ** rng.choice([1, 3, 5], shape))
    if method in ("quantile", "isf"):
        return family, given | {"x": np.where(rng.random(shape) < 0.5, tail, 1 - tail).astype("f")}
    low, high = (evaluate(family, own, given | {"x": tail}) for own in ("quantile", "isf"))
    with np.errstate(all="ignore"):
        x = np.choose(rng.integers(3, size=shape), [low, high, _anywhere(rng, shape, span)])
        return family, given | {"x": x.astype(np.float32)}


def evaluate(family, method, given, dtype=float, key=None):
    """The method at ``given["x"]``, or its derivative by `key` at each point."""
    own = {k: put(v, dtype) for k, v in given.items()}
    if key:
        own[key] = put(np.broadcast_to(given[key], given["x"].shape).copy(), dtype)
    x = own.pop("x")
    dist = family(**own, validate=False)
    return get(
        dist.value_and_grad(x, of=method, wrt=[key])[1][key] if key else getattr(dist, method)(x)
    )


def real_inputs(family, given):
    counts = {key for key, domain in family.domains.items() if domain.integer}
    return [
        k for k in given if k not in counts and not (k == "x" and issubclass(family, po.Discrete))
    ]


def excess(family, method, given, key=None):
    """Each error over the tolerance that docs/accuracy.md states."""

    def with_sensitivities(key):
        exact, step = evaluate(family, method, given, key=key), 2.0**-30
        moved = (
            given | {k: given[k].astype(float) * (1 - step)} for k in real_inputs(family, given)
        )
        changes = [abs(evaluate(family, method, own, key=key) - exact) / step for own in moved]
        return exact, np.nan_to_num(changes, nan=0, posinf=0)

    with np.errstate(all="ignore"):
        exact, changes = with_sensitivities(None)
        floor = float(method == "log_prob")
        if key:
            floor = (abs(exact) + np.maximum(changes.max(axis=0), floor)) / abs(given[key])
            exact, changes = with_sensitivities(key)
        tolerance = (1e-5 if key else 1e-6) * (abs(exact) + floor) + 16 * EPS * changes.sum(axis=0)
        found, rounded = evaluate(family, method, given, np.float32, key), exact.astype(np.float32)
        is_same = (found == rounded) | (np.isnan(found) & np.isnan(exact))
        return np.where(
            is_same, 0, np.nan_to_num(abs(found - exact) / (tolerance + 2.0**-149), nan=np.inf)
        )


def members():
    return 50_000 if support.THOROUGH else 1000


@pytest.mark.parametrize("name", FORMS)
def test_densities_keep_the_tolerance(name):
    # A quadrature's quantiles are slow, and it stays in float64.
    family, given = inputs(name, "log_prob", 30 if name == "NoncentralT" else members(), 0)
    assert excess(family, "log_prob", given).max() <= 1
    unhoisted = {key: np.broadcast_to(own, given["x"].shape) for key, own in given.items()}
    assert excess(family, "log_prob", unhoisted).max() <= 1


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", FORMS)
def test_gradients_of_densities_keep_the_tolerance(name):
    family, given = inputs(name, "log_prob", members(), 1)
    for key in real_inputs(family, given):
        assert excess(family, "log_prob", given, key).max() <= 1


@pytest.mark.parametrize("method", ["cdf", "sf", "quantile", "isf"])
def test_the_tails_of_the_normal_keep_the_tolerance(method):
    family, given = inputs("Normal", method, members(), 2)
    for key in (None, "x", "scale"):
        assert excess(family, method, given, key).max() <= 1


def test_ordinary_elements_use_float32_whatever_lies_beside_them():
    dist, x = po.Gamma(2.5, 0.7), np.linspace(0.1, 9, 203, dtype=np.float32)
    alone, rounded = get(dist.log_prob(put(x))), get(dist.log_prob(put(x, float))).astype("f")
    assert (alone != rounded).any()
    x[::5] = np.resize(np.float32([1e-44, 1e30, -1, np.nan, 1e-20]), len(x[::5]))
    alone[::5] = get(dist.log_prob(put(x[::5], float)))
    assert_same(dist.log_prob(put(x)), alone)
    out = put(x)
    assert_same(dist.log_prob(out, out=out), alone)


def test_parameters_that_float32_would_lose_stay_in_float64():
    x = put([1e6, 3e6], np.float32)
    for dist in (po.Gamma(2, 1e-44), po.Gamma([2, 3], [1e-60, 1e-44]), po.Poisson(1e-44)):
        assert_close(dist.log_prob(x), get(dist.log_prob(x.astype(float))), 2.0**-24)
    counts = put([2**24 + 1, 2**24 + 2])
    found = po.Binomial(2**24 + 1, np.float32(1)).log_prob(counts)
    assert_same(found, [0, -np.inf])


def test_a_users_formula_stays_in_float64():
    class Shifted(po.Continuous):
        domains = {"rate": po.formula.positive}
        support = po.formula.positive

        @staticmethod
        def _log_prob(x, rate):
            return (np.log(rate) - rate * x + 1e6) - 1e6

    x = put([0.1, 0.2], np.float32)
    assert_close(Shifted(2.0).log_prob(x), np.log(2) - 2 * get(x).astype(float), 1e-7)


@pytest.mark.parametrize("method", ["log_cdf", "sf", "quantile"])
@pytest.mark.parametrize("name", ["Gamma", "StudentT", "Uniform"])
def test_other_methods_are_rounded_once(name, method):
    family, given = inputs(name, method, 200, 3)
    with np.errstate(all="ignore"):
        rounded = evaluate(family, method, given).astype(np.float32)
    assert_same(evaluate(family, method, given, np.float32), rounded)


def test_a_location_keeps_the_digits_that_float32_lacks():
    dist, x = po.Normal(100000.003, 0.001), put([1e5, 1e5], np.float32)
    assert_close(dist.cdf(x), [0.0013498980] * 2, 1e-5)
    assert_close(dist.log_prob(x), dist.log_prob(x.astype(float)), 1e-5)
    assert_close(dist.value_and_grad(x)[1]["loc"], -6000.0, 1e-5)


@pytest.mark.parametrize(
    ("dist", "x"),
    [(po.Logistic(0, 1), [1, 60]), (po.Gamma(2.5, 0.7), [1, 1e-30]), (po.Beta(2, 3), [0.5, 0])],
)
def test_sums_take_in_the_elements_that_float64_computes(dist, x):
    x, weights = put(x, np.float32), put([1, 3], np.float32)
    terms = get(dist.log_prob(x.astype(float)))
    assert_close(dist.log_likelihood(x), terms.sum(), 1e-6)
    assert_close(dist.log_likelihood(x, weights=weights), terms @ [1, 3], 1e-6)
    assert_close(dist.value_and_grad(x)[0], terms.sum(), 1e-6)


def test_a_mixture_compares_its_components_in_float64():
    mixture = po.Mixture(po.Normal(put([0, 1e-3], np.float32), 1.25), [0.5, 0.5])
    x = put([100, 1000, 3000], np.float32)
    assert_close(mixture.responsibilities(x), mixture.responsibilities(x.astype(float)), 1e-6)
