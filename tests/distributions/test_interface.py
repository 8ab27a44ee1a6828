"""What every distribution promises, whatever its family."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probops as po
from tests.catalog.distributions import DISTRIBUTIONS, NESTS, SCALAR_DISTRIBUTIONS, has_entropy
from tests.catalog.families import CORE, FAMILIES
from tests.catalog.values import Values
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

OTHERS = set(FAMILIES) - set(CORE) | NESTS
every_distribution = few_on_the_stand_in("name", DISTRIBUTIONS, keep=set(DISTRIBUTIONS) - OTHERS)
# Those share their sums with the core, and test_quadrature checks their draws and moments.
all_but_other_families = pytest.mark.parametrize(
    "name", [n for n in DISTRIBUTIONS if n not in OTHERS]
)
shapes = st.lists(st.sampled_from([0, 1, 1, 2, 3]), max_size=3).map(tuple)
COUNTS = (
    "Categorical",
    "Multinomial",
    "Mixture, truncated",
    "DirichletMultinomial",
    "OrderedLogistic",
    "ZeroInflated",
)
TAILS = ["cdf", "sf", "log_cdf", "log_sf", "quantile", "isf"]


@pytest.fixture(autouse=True)
def _spare_the_compiler(request):
    """Shapes and dtypes are the same code for every family, and each case is a kernel."""
    name = getattr(request.node, "callspec", None) and request.node.callspec.params.get("name")
    with po.config(jit=False) if name in OTHERS else contextlib.nullcontext():
        yield


def statistics(dist):
    return ["mean", "variance", "stddev", *["mode", "entropy"] * has_entropy(dist)]


@pytest.mark.sampled(6)
@every_distribution
@settings(max_examples=20)
@given(batch=shapes, leading=shapes)
def test_result_shapes_broadcast_as_in_numpy(name, batch, leading):
    dist = DISTRIBUTIONS[name](Values(batch))
    event = tuple(dist.event_shape)
    assert dist.sample(leading).shape == leading + batch + event
    for method in statistics(dist):
        assert getattr(dist, method)().shape == batch + event * (method != "entropy")
    x = put(np.full(leading + event, 0.5))
    for method in ["log_prob", "prob", *TAILS * (name in SCALAR_DISTRIBUTIONS)]:
        try:
            expected = np.broadcast_shapes(leading, batch)
        except ValueError:
            with pytest.raises(po.ShapeError, match=rf"{method}.*batch_shape"):
                getattr(dist, method)(x)
        else:
            assert getattr(dist, method)(x).shape == expected


@pytest.mark.sampled(35)
@every_distribution
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_batch_is_its_members(name, dtype):
    dist = DISTRIBUTIONS[name](Values((2, 1), (3,), dtype=dtype))
    x = dist.sample(5, rng=0)
    assert x.dtype == (np.int64 if isinstance(dist, po.Discrete) or name in COUNTS else dtype)
    results = {method: getattr(dist, method)() for method in statistics(dist)}
    assert {result.dtype for result in [*results.values(), dist.log_prob(x)]} == {np.dtype(dtype)}
    rtol = 1e-5 if dtype == "float32" else 1e-12
    for index in np.ndindex(*dist.batch_shape):
        assert_close(dist.log_prob(x)[:, *index], dist[index].log_prob(x[:, *index]), rtol)
        for method, result in results.items():
            assert_close(result[index], getattr(dist[index], method)(), rtol)


@all_but_other_families
def test_draws_have_the_moments_and_entropy_and_are_independent(name):
    dist, count = DISTRIBUTIONS[name](Values((), (2,))), 40_000
    dist = dist if dist.batch_shape else DISTRIBUTIONS[name](Values((2,)))
    x = dist.sample(count, rng=0)
    log_prob, x = get(dist.log_prob(x)), get(x)
    for terms, expected in (
        (x, dist.mean()),
        ((x - get(dist.mean())) ** 2, dist.variance()),
        *([(-log_prob, dist.entropy())] if has_entropy(dist) else []),
    ):
        assert (abs(terms.mean(0) - get(expected)) <= 5 * terms.std(0) / count**0.5 + 1e-11).all()
    x, other = (
        draws.reshape(count, 2, -1)[..., int(name == "LKJ")]
        for draws in (x, get(dist.sample(count, rng=1)))
    )
    series = [x[1:, 0], x[1:, 1], x[:-1, 1], other[1:, 0]]
    for power in (lambda s: s, lambda s: abs(s - s.mean())):
        assert abs(np.corrcoef(list(map(power, series))) - np.eye(4)).max() < 5 / count**0.5


@all_but_other_families
def test_log_likelihood_is_the_weighted_sum(name, target):
    dist = DISTRIBUTIONS[name](Values((3,)))
    x, weights = dist.sample(50, rng=0), np.arange(50.0)[:, None]
    terms = get(dist.log_prob(x))
    assert_close(dist.prob(x), np.exp(terms))
    for axis in (None, 0, -1, (0, 1), ()):
        assert_close(dist.log_likelihood(x, axis=axis), terms.sum(axis))
    x = put(get(x), float)
    x[0] = np.nan
    assert np.isnan(get(dist.log_likelihood(x)))
    assert_close(dist.log_likelihood(x, weights=put(weights)), (terms * weights).sum())
    assert_same(dist.log_likelihood(x[:0]), 0.0)


def test_operands_that_stretch_each_other_need_an_axis():
    normal, column = po.Normal(put(np.zeros(3)), 1), put(np.zeros((3, 1)))
    with pytest.raises(po.ShapeError, match=r"x \(3, 1\) and batch_shape \(3,\)"):
        normal.log_likelihood(column)
    with pytest.raises(po.ShapeError, match="weights"):
        normal.log_likelihood(0, weights=column)
    with pytest.raises(ValueError, match="axis"):
        normal.log_likelihood(0, axis=1)
    assert normal.log_likelihood(column, axis=0).shape == (3,)


def test_seeds():
    gamma, generator = po.Gamma(put([2.0, 3.0]), 1), np.random.default_rng(5)
    assert_same(gamma.sample(4, 5), gamma.sample([4], generator))
    assert_same(gamma.sample(4, np.random.SeedSequence(5)), gamma.sample(9, 5)[:4])
    assert not np.isin(get(gamma.sample(4, generator)), get(gamma.sample(4, 5))).any()
    assert not np.isin(get(gamma.sample(4)), get(gamma.sample(4))).any()
    for shape in (-1, [None], 1.5):
        with pytest.raises((TypeError, po.ShapeError), match="sample: shape"):
            gamma.sample(shape)


def test_a_result_with_no_axes_is_a_numpy_scalar():
    for dist, x in ((po.Normal(0, 1), 0), (po.MultivariateNormal(0, [[1]]), [0])):
        results = dist.log_prob(x), dist.prob(x), dist.log_likelihood(x), dist.entropy()
        assert {type(result) for result in results} == {np.float64}
    assert type(po.Binomial(3, 0.5).sample()) is np.int64
