import gc
import math
import multiprocessing
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probops as po
from probops.formula import log
from probops.formula.rewrite import compile_ready
from probops.kernels import Kernel, llvm_target
from probops.kernels.llvm import machine, runtime
from probops.kernels.products import projected_deviations, weighted_product
from tests import support
from tests.kernels.machines import forget_launches
from tests.support import assert_close, assert_near, assert_same, get, put

FORMULA = compile_ready(lambda x, a, b: [x * log(a) + b / a, x - b], 3)
shapes = st.lists(st.sampled_from([0, 1, 2, 3, 7, 16, 33, 700]), max_size=4).filter(
    lambda s: math.prod(s) < 4e5
)


def awkward(rng, shape, dtypes):
    """An array that broadcasts to the shape, with its axes permuted, stepped and reversed."""
    own = [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(2) :]
    order, steps = rng.permutation(len(own)), rng.choice([1, 1, 1, -1, 2], len(own))
    order = order if rng.random() < 0.3 else np.arange(len(own))
    stored = put(rng.uniform(1, 9, [own[i] * abs(steps[i]) for i in order]), rng.choice(dtypes))
    return stored.transpose(*map(int, np.argsort(order)))[
        (*(slice(None, None, int(s)) for s in steps), ...)
    ]


@settings(max_examples=60)
@given(shape=shapes.map(tuple), seed=st.integers(0, 999))
def test_any_layout_maps_and_sums_as_numpy_does(shape, seed, target, each_machine):
    rng = np.random.default_rng(seed)
    arrays = [awkward(rng, shape, ["f8", "f4", "i8", "u1"] if i == 0 else ["f8"]) for i in range(3)]
    x, a, b = (np.broadcast_to(get(array).astype(float), shape) for array in arrays)
    kernel = Kernel(FORMULA, tuple(arrays[1:]), support.DEVICE)
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.6)
    maps, sums = (
        kernel.map(arrays[:1], shape, np.dtype(float)),
        kernel.total(arrays[:1], shape, axes),
    )
    for mapped, summed, expected in zip(maps, sums, (x * np.log(a) + b / a, x - b), strict=True):
        assert_close(mapped, expected, rtol=1e-15)
        assert_close(summed, expected.sum(axes), atol=1e-9)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:-1], a[1:]),
        lambda a: (a, a[::-1]),
        lambda a: (a[:1], a[::2]),
    ],
)
def test_out_may_overlap_the_input(views, target):
    x, out = views(put(np.linspace(-3, 3, 20_001)))
    normal = po.Normal(put(np.zeros(out.shape)), 1)
    expected = normal.cdf(x)
    assert normal.cdf(x, out=out) is out
    assert_same(out, expected)


def test_a_bad_out_is_refused_and_left_alone():
    for out, error in [
        ([0.0, 0.0], TypeError),
        (put([0, 0]), TypeError),
        (put([0, 0], "f4"), TypeError),
        (put([0.0]), po.ShapeError),
    ]:
        with pytest.raises(error, match="out"):
            po.Normal(0, 1).cdf(put([1.0, 2.0]), out=out)
        assert not get(out).any()
    with pytest.raises(ValueError, match="read-only"):
        po.Normal(0, 1).cdf(1, out=np.broadcast_to(0.0, ()))


def test_a_repeated_call_follows_its_data():
    normal, x = po.Normal(0, 2), np.arange(6.0)
    for data in (
        x,
        x + 1,
        x[::2],
        x[:3],
        x.astype("f4"),
        x.astype(">f8"),
        1.0,
        np.array(2.0, "f4"),
        3.0,
    ) * 2:
        result = normal.log_prob(data)
        assert_same(result, po.Normal(0, 2).log_prob(data))
        assert type(result) is type(po.Normal(0, 2).log_prob(data))


@pytest.mark.parametrize(
    ("batch", "n", "p", "k"), [((), 70_001, 13, 13), ((300, 7), 9, 1, 3), ((2,), 3000, 203, 20)]
)
def test_the_weighted_product_is_numpys(batch, n, p, k, each_machine):
    rng = np.random.default_rng(0)
    a, d, b = (
        rng.normal(size=(*batch, p, n)).mT,
        rng.uniform(1, 2, n),
        rng.normal(size=(*batch, n, k)),
    )
    assert_near(weighted_product(put(a), put(d), put(b)), a.mT @ (b / d[:, None]), 1e-13)
    assert_near(weighted_product(same := put(b), put(d), same), b.mT @ (b / d[:, None]), 1e-13)


def busy(seed=0):
    gamma = po.Gamma(np.linspace(0.5, 9, 30), 2)
    x = gamma.sample(20_000, rng=seed)
    return np.concatenate(
        [x[::999].ravel(), gamma.log_likelihood(x, axis=0), [gamma.log_likelihood(x)]]
    )


@pytest.mark.cpu_only
def test_threads_change_no_result():
    with po.config(threads=1):
        expected = busy()
    with po.config(threads=5), ThreadPoolExecutor(4) as pool:
        for result in pool.map(busy, [0] * 4):
            assert_same(result, expected)


@pytest.mark.cpu_only
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_child_computes_and_compiles():
    def child():
        assert_same(busy(), expected)
        assert po.TransformedDistribution(po.Uniform(0, 1), po.bijectors.Softplus()).cdf(9) == 1

    with (
        po.config(threads=3),
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
    ):
        expected = busy()
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(120)
    assert process.exitcode == 0


@pytest.mark.cpu_only
def test_code_that_a_cache_drops_stays_loaded_while_it_is_in_use():
    normal, x = po.Normal(0, 1), np.arange(9, dtype="i2")
    expected = normal.log_prob(x)
    normal.log_prob(x)
    forget_launches()
    for cache in (runtime._kernel, runtime._drive, runtime._mover, llvm_target._plan):
        cache.cache_clear()
    gc.collect()
    assert_same(normal.log_prob(x), expected)


@pytest.mark.cpu_only
def test_a_new_shape_compiles_nothing(monkeypatch):
    po.Gamma(2, 3).log_prob(np.ones(5))
    monkeypatch.setattr(machine.Machine, "load", None)
    for x in (1.0, np.ones((3, 7)).T, np.ones(10**5)):
        assert_close(po.Gamma(1, 1).log_prob(x), -np.ones_like(x))


@pytest.mark.cpu_only
def test_only_the_result_is_allocated(target):
    x, binomial = np.ones((3, 10**6), int).T, po.Binomial(5, [0.1, 0.2, 0.3])
    for call, allowed in ((binomial.log_likelihood, 0), (binomial.log_prob, x.nbytes)):
        call(x[:99])
        tracemalloc.start()
        call(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < allowed + x.nbytes / 3


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("leading", "n", "k", "dtype"),
    [
        ((), 40_001, 33, "f8"),
        ((3, 7), 2051, 20, "f4"),
        ((11_003,), 3, 1, "f8"),
        ((9,), 4099, 64, "f8"),
    ],
)
def test_projected_deviations_are_numpys(leading, n, k, dtype, each_machine):
    rng = np.random.default_rng(0)
    x, centre = rng.normal(size=(*leading, n)).astype(dtype), rng.normal(size=n)
    d, w = rng.uniform(1, 2, n), rng.normal(size=(n, k))
    projection, squares = projected_deviations(x, centre, d, w)
    assert_near(projection, ((x - centre) / d) @ w, 1e-13)
    assert_near(squares, ((x - centre) ** 2 / d).sum(axis=-1), 1e-13)


def test_like_objects_share_a_launch_but_not_their_values():
    x = np.linspace(0.5, 2, 4)
    for rate in ([1, 2, 3, 4], [4, 3, 2, 1], [[5], [6]], 7, 8):
        dist, rate = po.Gamma(2, put(rate, float)), np.array(rate)
        expected = 2 * np.log(rate) + np.log(x) - rate * x
        for _ in range(3):
            assert_close(dist.log_prob(put(x)), expected, atol=1e-14)


@pytest.mark.cpu_only
def test_a_shared_launch_keeps_the_dtype_rules():
    three = np.array(3, "f4")
    for _ in range(3):
        for mean, x, dtype in [
            (3.0, three, "f4"),
            (np.float64(3), three, "f8"),
            (three, 3, "f4"),
            (three, 3.0, "f4"),
            (three, np.float64(3), "f8"),
        ]:
            result = po.Normal(mean, 1).log_prob(x)
            assert type(result) is np.dtype(dtype).type
            assert result == result.dtype.type(-math.log(2 * math.pi) / 2)
        assert po.Normal(0, 1).cdf(1) > 0.8
        with pytest.raises(ValueError, match="too large"):
            po.Normal(0, 1).cdf(10**400)
