"""Dask arrays give lazily what NumPy arrays give."""

import pickle
import subprocess
import sys
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import probops as po
from probops import bijectors, linalg
from probops.interop.dask.grid import elementwise
from probops.runtime.threads import run_tasks
from tests.catalog import BIJECTORS, DISTRIBUTIONS
from tests.catalog.families import CORE, FAMILIES
from tests.catalog.values import Values
from tests.interop.dask.support import assert_same, chunked, nothing_computed

pytestmark = pytest.mark.cpu_only

X = np.linspace(0.1, 3, 12)


def example(name):
    return DISTRIBUTIONS[name](Values((3,), (1,), (3,)))


@pytest.mark.sampled(30)
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_chunked_data(name):
    dist = example(name)
    x = dist.sample(3, rng=0)
    weights, lazy = np.arange(3.0).reshape(3, *[1] * len(dist.batch_shape)), chunked(x)
    with nothing_computed():
        terms, sums = dist.log_prob(lazy), dist.value_and_grad(lazy, weights=weights, axis=0)
    assert_same(terms, dist.log_prob(x))
    assert_same(sums, dist.value_and_grad(x, weights=weights, axis=0))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_draws(name):
    dist = example(name)
    if name in ("Mixture, truncated", "Mixture, of vectors"):
        with pytest.raises(NotImplementedError, match="sample it in memory"):
            dist.sample(3, chunks=2)
        return
    with nothing_computed():
        draws = dist.sample(3, rng=5, chunks=(2,) * (1 + len(dist.batch_shape + dist.event_shape)))
    assert max(map(max, draws.chunks)) == 2
    assert_same(draws, dist.sample(3, rng=5), rtol=1e-11 if dist.event_shape else 0)


@pytest.mark.parametrize("shape", [(), (0,), (1, 5), (7,)])
@pytest.mark.parametrize("chunks", [3, -1, "auto"])
def test_draws_of_any_shape(shape, chunks):
    dist = po.Gamma(2, 1).to(dtype="float32")
    assert_same(dist.sample(shape, 1, chunks=chunks), dist.sample(shape, 1), rtol=0)


@pytest.mark.parametrize("chunks", [0, ((3, 3),)])
def test_chunks_that_do_not_fit(chunks):
    with pytest.raises(ValueError, match=r"do not cut \(10,\)"):
        po.Normal(0, 1).sample(10, chunks=chunks)


def test_compiled_draws_far_into_a_huge_sample():
    dist = po.Normal(0, 1)
    draws = dist.sample((2**10, 2**23), 3, chunks=(1, 2**12 * 8))
    draws = draws.blocks[[0, 2**9], 0]
    plain = draws.compute()
    with po.config(jit=True):
        compiled = draws.compute()
        assert (compiled[0] == dist.sample(2**15, 3)).all()
    np.testing.assert_allclose(compiled, plain, atol=1e-12)
    assert abs(np.corrcoef(compiled)[0, 1]) < 0.03  # The second row starts at position 2**32.


@pytest.mark.parametrize("name", FAMILIES)
def test_chunked_parameters(name):
    dist = FAMILIES[name](Values((3,), (2, 1)))
    x = dist.sample(rng=0)
    with nothing_computed():
        lazy = type(dist)(**{key: chunked(value) for key, value in dist.parameters.items()})
        assert repr(lazy) == repr(dist)
        assert type(dist).__name__ in lazy._repr_html_()
        terms = pickle.loads(pickle.dumps(lazy)).log_prob(x)
    assert_same(terms, dist.log_prob(x))


@pytest.mark.parametrize("name", ["Gamma, by scale", "Binomial"])
def test_every_method_of_chunked_parameters(name):
    dist = CORE[name](Values((3,), (2, 1), dtype="float32"))
    key = next(iter(dist.parameters))
    lazy, p = dist.replace({key: chunked(dist.parameters[key])}), [0.25, 0.5, 0.75]
    calls = [
        *(lambda d, m=m: getattr(d, m)(p) for m in ("prob", "cdf", "log_sf", "quantile", "isf")),
        *(lambda d, m=m: getattr(d, m)() for m in ("mean", "stddev", "mode", "entropy")),
        lambda d: d.value_and_grad([7, 8, 9], of="log_cdf"),
        lambda d: d.sample(2, rng=1),
        lambda d: d[1, 1:].mean(),
        lambda d: d.to(dtype="float64").mean(),
        lambda d: d.parameters[key],
        lambda d: d.rate if name.startswith("Gamma") else d.logits,
    ]
    for call in calls:
        with nothing_computed():
            result = call(lazy)
        assert_same(result, call(dist), rtol=1e-6)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda d: po.Truncated(d, 0),
        lambda d: po.TransformedDistribution(d, bijectors.Exp()),
        lambda d: po.Mixture([d, po.Laplace(0, 1)], [0.3, 0.7]),
        lambda d: po.Mixture(d, [0.2, 0.3, 0.5]),
        lambda d: po.Independent(d, 1),
    ],
)
def test_chunked_parameters_of_a_part(wrap):
    loc = X.reshape(4, 3)
    dist = wrap(po.Normal(loc, 2))
    x = dist.sample(rng=0)
    with nothing_computed():
        result = wrap(po.Normal(chunked(loc), 2)).value_and_grad(x)
    assert_same(result, dist.value_and_grad(x))


@pytest.mark.parametrize("name", BIJECTORS)
def test_bijectors(name):
    bijector = BIJECTORS[name](Values((3,)))
    x = X.reshape(3, 4) / 4 if bijector.event_ndims else X.reshape(4, 3) / 4
    for method in (bijector.forward, bijector.inverse_log_det_jacobian):
        with nothing_computed():
            result = method(chunked(x))
        assert_same(result, method(x))


def test_missing_entries():
    dist, x = DISTRIBUTIONS["MultivariateNormal"](Values()), X.reshape(3, 4).copy()
    x[0, 1] = x[2, 3] = np.nan
    for method, options in [
        (dist.log_prob, {}),
        (dist.log_likelihood, {}),
        (dist.value_and_grad, {"wrt": ["x", "loc", "cov.u"]}),
    ]:
        options["missing"] = "marginalize"
        assert_same(method(chunked(x), **options), method(x, **options))


def test_censored_data():
    dist, flags = po.Weibull([[1.5], [2]], 2), X > 2
    with nothing_computed():
        lazy = po.CensoredData.right_censored(chunked(X, 5), chunked(flags, 7))
        results = dist.log_prob(lazy), dist.value_and_grad(lazy, weights=chunked(X, 4), axis=1)
        crossed = dist.log_prob(po.CensoredData(chunked(X, 5), 1))
        unclear = dist.log_prob(po.CensoredData.right_censored(X, chunked(X, 5)))
    data = po.CensoredData.right_censored(X, flags)
    assert_same(results[0], dist.log_prob(data))
    assert_same(results[1], dist.value_and_grad(data, weights=X, axis=1))
    with pytest.raises(ValueError, match="low must be at most high"):
        crossed.compute()
    with pytest.raises(ValueError, match="must be true or false"):
        unclear.compute()


@pytest.mark.parametrize(
    "x",
    [
        X.astype("float16"),
        X.astype(">f8"),
        np.arange(12),
        X > 1,
        X.astype(object),
        np.ma.masked_greater(np.arange(12), 9),
        np.empty(0),
        np.array(0.5),
    ],
)
def test_dtypes_and_shapes(x):
    for dist in (po.Normal(0, 1), po.Normal(np.float32(0), 1)):
        assert_same(dist.log_prob(da.from_array(x, 5, asarray=False)), dist.log_prob(x))
        weights = np.ones(x.shape).tolist()
        result = dist.log_likelihood(da.from_array(x, 5, asarray=False), weights=weights)
        assert_same(result, dist.log_likelihood(x, weights=weights), rtol=1e-6)


def test_sums_leak_no_warning():
    assert np.isnan(po.Beta(0.5, 1).log_likelihood(chunked([0.0, 2.0], 1)).compute())


def test_xarray_over_dask():
    with nothing_computed():
        result = po.Normal(xr.DataArray(X), 1).cdf(xr.DataArray(chunked(X[::-1], 5)))
    assert_same(result, po.Normal(X, 1).cdf(X[::-1]))


def test_unknown_chunk_sizes():
    lazy = chunked(X, 4)
    x, known = lazy[lazy > 0.5], X[X > 0.5]
    with nothing_computed():
        result = po.Normal(x / 2, 1).value_and_grad(x, weights=x)
        unequal = po.Normal(lazy[lazy > 0.8], 1).log_prob(x)
        for call in (
            lambda: po.Normal(known, 1).log_prob(x),
            lambda: po.Normal(x, 1).sample(),
            lambda: po.Normal(x, 1)[0],
            lambda: po.MultivariateNormal(0, np.eye(10)).log_prob(x),
        ):
            with pytest.raises(ValueError, match="compute_chunk_sizes"):
                call()
    assert_same(result, po.Normal(known / 2, 1).value_and_grad(known, weights=known))
    with pytest.raises(po.ShapeError, match="a chunk of loc has 1 entries, but that of x 2"):
        unequal.compute()


def test_shapes_are_checked_at_once_and_values_with_their_chunk():
    with nothing_computed():
        result = po.Normal(0, chunked(2 - X, 4)).mean()
        with pytest.raises(po.ShapeError, match="cannot broadcast"):
            po.Normal([0, 1], 1).cdf(chunked(X))
        with pytest.raises(po.ShapeError, match="stretch each other"):
            po.Normal(X, 1).log_likelihood(chunked(X[:, None]))
        with pytest.raises(TypeError, match="not text"):
            po.Normal(0, 1).cdf(chunked(["a"]))
    assert (result[:4].compute() == 0).all()
    with pytest.raises(ValueError, match=r"scale must be in \(0"):
        result.compute()
    assert np.isnan(po.Normal(0, chunked(2 - X), validate=False).mean().compute()[-1])


@pytest.mark.parametrize(
    "call",
    [
        linalg.Diag,
        bijectors.Shift,
        po.Dirichlet,
        lambda x: linalg.Diag(X) @ x,
        lambda x: po.MultivariateNormal(x, np.eye(12)),
        lambda x: po.MultivariateNormal(0, np.eye(12)).impute(x),
        lambda x: po.MultivariateNormal(0, np.eye(12)).marginal(x > 1),
        lambda x: po.Mixture(po.Normal(x, 1), logits=X).responsibilities(0),
        lambda x: po.Truncated(po.Normal(0, 1), x),
        lambda x: po.Normal(X, 1)[x > 1],
        lambda x: po.Normal(0, 1).cdf([x, x]),
        lambda x: po.Normal(0, 1).cdf(dask.delayed(X)),
        lambda x: po.Normal(0, 1).cdf(X, out=x),
        lambda x: po.Normal(0, 1).cdf(x, out=np.empty(12)),
        lambda x: po.Normal(0, 1).support.contains(x),
        lambda x: po.Truncated(po.Normal(x, 1), 0).support,
        lambda x: po.Mixture(po.Normal(x, 1), logits=X).support,
        lambda x: po.TransformedDistribution(po.Normal(x, 1), bijectors.Exp()).support,
        lambda x: po.Independent(po.Normal(x, 1), 1).covariance(),
        lambda x: po.Mixture([po.Independent(po.Normal(x, 1), 1)], [1]).covariance(),
        lambda x: po.TransformedDistribution(
            po.Normal(x, 1), bijectors.Scale(2), event_shape=[2]
        ).covariance(),
    ],
)
def test_elsewhere_an_error_says_to_compute(call):
    with nothing_computed(), pytest.raises(TypeError, match=r"\.compute\(\)"):
        call(chunked(X))


def test_names_follow_the_values():
    def names(scale=1.0, seed=0):
        dist = po.Normal(X.copy(), scale)
        value, gradients = dist.value_and_grad(chunked(X))
        arrays = dist.cdf(chunked(X)), value, gradients["loc"], dist.sample(rng=seed, chunks=2)
        return [array.name for array in arrays]

    assert names() == names()
    assert not set(names()) & set(names(scale=2.0))
    assert names()[-1] != names(seed=1)[-1]


def test_large_operands_are_stored_once():
    loc = np.random.default_rng(0).normal(size=50_000)
    for x in (da.zeros((20, 50_000), chunks=(1, -1)), da.zeros(50_000, chunks=2500)):
        (total,) = dask.optimize(po.Normal(loc, 1).log_likelihood(x, weights=loc**2))
        stored = sum(len(pickle.dumps(task)) for task in dict(total.dask).values())
        assert 2 * loc.nbytes < stored < 2.5 * loc.nbytes


def count_threads(x):
    seen = set()

    def step():
        seen.add(threading.get_ident())
        threading.Event().wait(0.005)

    run_tasks([[step]] * 8, 4)
    return x + len(seen)


def test_a_task_uses_one_thread():
    assert (elementwise(count_threads, da.zeros(2, chunks=1)).compute() == 1).all()
    assert count_threads(0) > 1


def test_dask_is_optional():
    script = (
        "import sys, probops\n"
        "assert not {'dask', 'pandas'} & set(sys.modules)\n"
        "sys.modules['dask'] = None\n"
        "probops.Normal(0, 1).sample(4, chunks=2)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("needs dask: install the extra probops[dask]\n")


def test_a_divergence_says_to_compute_first():
    with pytest.raises(TypeError, match="compute"):
        po.kl_divergence(po.Normal(da.zeros(3), 1), po.Normal(0, 1))
