"""What a GPU does otherwise than a CPU, and probops must make up for."""

import numpy as np
import pytest

import probops as po
from probops import bijectors, linalg
from probops.arrays.devices import FLOAT32, FLOAT64, cast
from probops.arrays.matrices import cholesky, decompose, sum_by
from probops.arrays.passes import extremes
from probops.formula.domains import Domain
from probops.kernels import evaluate
from tests.simulated_gpu.device import launches
from tests.support import assert_close, assert_near, assert_same, get, put

pytestmark = pytest.mark.gpu_only

SUBNORMAL = np.float32(1e-42)


@pytest.fixture
def cuda():
    return __import__("cupy").cuda


@pytest.fixture
def second_gpu(cuda):
    if cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cuda.Device(1)


@pytest.fixture
def count_launches(request):
    if request.config.getoption("--device") != "simulated":
        pytest.skip("only the stand-in counts")

    def count(function, *args):
        before = launches.total()
        function(*args)
        return launches.total() - before

    return count


def normals(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_what_is_on_another_gpu_is_refused(second_gpu):
    here, anywhere = put([1.0, 2.0]), po.Normal(0, 1)
    near = po.Normal(here, 1)
    with second_gpu:
        there = put([1.0, 2.0])
        far, op, pinned = po.Normal(there, 1), linalg.Diag(there), anywhere.to("gpu")
        vectors = po.MultivariateNormal(there, op)
    for call in (
        lambda: anywhere.log_prob(there),
        lambda: near.log_prob(there),
        lambda: near.log_prob(here, out=there),
        lambda: far.log_prob(here),
        lambda: far.log_prob(0.5),
        lambda: pinned.log_prob(here),
        lambda: po.Normal(there, 1),
        lambda: po.MultivariateNormal(here, op),
        lambda: linalg.Diag(here) @ there,
        lambda: op.solve(here),
        lambda: op.solve([1, 2]),
        lambda: vectors.log_prob(here),
        far.mean,
        far.sample,
        op.logdet,
        op.to_dense,
        vectors.mean,
        vectors.entropy,
        vectors.sample,
    ):
        with pytest.raises(ValueError, match=r"on GPU 1.*GPU 0.*with x\.device:"):
            call()


def test_a_repeated_call_checks_the_gpu_too(second_gpu):
    here = put([1.0, 2.0])
    with second_gpu:
        there = put([1.0, 2.0])
        far = po.Normal(there, 1)
    near = po.Normal(here, 1)
    near.log_prob(here)
    for dist, x in (near, there), (far, here):
        with pytest.raises(ValueError, match=r"with x\.device:"):
            dist.log_prob(x)


def test_each_gpu_computes_while_it_is_current(cuda, second_gpu):
    anywhere, op = po.Normal(0, 1), linalg.Dense([[2, 1], [1, 2]])

    def results():
        x = put([1.0, 2.0])
        vectors = po.MultivariateNormal(x, op)
        return [anywhere.log_prob(x), op.solve(x), vectors.log_prob(x), vectors.sample(3, rng=0)]

    expected = list(map(get, results()))
    for gpu in second_gpu, cuda.Device(0):
        with gpu:
            for result, value in zip(results(), expected, strict=True):
                assert result.device.id == gpu.id
                assert_close(result, value)


def test_to_fetches_an_object_from_another_gpu(second_gpu):
    with second_gpu:
        far = po.Normal(put([1.0, 2.0]), 1)
    assert_same(far.to("cpu").mean(), [1, 2])
    assert far.to("gpu").mean().device.id == 0


def total(*terms):
    return (sum(terms),)


def test_each_gpu_takes_as_many_arguments_as_it_has_room_for(cuda):
    # A strided operand is a pointer and two strides.
    for gpu in map(cuda.Device, range(cuda.runtime.getDeviceCount())):
        with gpu:
            x, is_old = put(np.ones((2, 2))).T, int(gpu.compute_capability) < 70
            for operands in (169,) if is_old else (169, 170):
                assert_same(evaluate(total, *[x] * operands)[0], np.full((2, 2), operands))
            with pytest.raises(ValueError, match=f"this GPU takes {512 if is_old else 4095:,}"):
                evaluate(total, *[x] * (170 if is_old else 1400))


def test_a_failed_cholesky_is_nan():
    good = np.array([[4.0, 2], [2, 3]])
    bad = [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0], [0, 0]], [[-1, 0], [0, 1]]]
    for scale in 4.0**-500, 1.0, 4.0**500:
        lower = get(cholesky(put(scale * np.array([good, *bad]))))
        assert_close(lower[0], np.linalg.cholesky(scale * good))
        assert np.isnan(lower[1:]).all()
    assert np.isnan(get(cholesky(put(bad[0], float)))).all()
    assert not linalg.Dense(put(bad[0], float)).is_positive_definite


def test_a_sound_cholesky_is_kept():
    root = normals(3, 60, 60) * np.logspace(0, -5, 60) * np.logspace(-100, 100, 60)[:, None]
    for matrices in root @ root.swapaxes(1, 2), 1e-315 * np.array([[3.0, 1], [1, 7]]):
        assert np.isfinite(get(cholesky(put(matrices)))).all()


def test_casts_keep_subnormals():
    values = np.array([[SUBNORMAL, -SUBNORMAL, 1], [0, np.inf, np.nan]], np.float32)
    for old, new in (FLOAT32, FLOAT64), (FLOAT64, FLOAT32):
        for view in (lambda a: a), (lambda a: a.T[::-1]), (lambda a: a[0, 0]), (lambda a: a[:0]):
            result = cast(view(put(values, old)), new)
            assert result.dtype == new
            assert_same(result, view(values))
    assert extremes(put([SUBNORMAL, 2 * SUBNORMAL])) == (SUBNORMAL, 2 * SUBNORMAL)


def test_validation_tells_a_subnormal_from_zero():
    tiny = put([SUBNORMAL, 1], "float32")
    assert_same(po.Normal(0, tiny).to(dtype="float64").parameters["scale"], get(tiny))
    po.Uniform(put([0, 0], "float32"), tiny)
    bijectors.Scale(tiny)
    assert_same(Domain(0).contains(tiny), [True, True])
    assert get(Domain(0, 0.1, includes_high=True).contains(put(0.1, "float32")))
    with pytest.raises(ValueError, match=r"rate\[1\] is -"):
        po.Poisson(put([0, -SUBNORMAL], "float32"))


@pytest.mark.parametrize("name", ["qr", "svd"])
def test_many_small_matrices_are_decomposed_accurately(name):
    for shape in (1, 1), (4, 4), (3, 5), (40, 3), (3, 40), (34, 33):
        matrices = normals(2, 35, *shape)
        matrices[0, :3] *= np.array([0, 1e-300, 1e300])[:, None, None]
        matrices[0, 3, :, 0] = 0
        matrices[0, 4, :, -1] = matrices[0, 4, :, 0]
        matrices[1, -1, 0, 0] = np.inf
        parts = [get(part) for part in decompose(name, put(matrices))]
        assert all(np.isnan(part[1, -1]).all() for part in parts)
        for member in range(8):
            left, *values, right = (part[0, member] for part in parts)
            assert_near(left.T @ left, np.eye(min(shape)), 1e-13)
            assert_near((left * values[0] if values else left) @ right, matrices[0, member], 1e-13)
            assert name == "svd" or not np.tril(right, -1).any()


@pytest.mark.parametrize(("name", "shape"), [("qr", (6, 3)), ("svd", (40, 3)), ("svd", (33, 33))])
def test_launches_do_not_grow_with_the_batch(count_launches, name, shape):
    counts = [count_launches(decompose, name, put(normals(size, *shape))) for size in (20, 200)]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("batch", [(), (3,), (300,)])
def test_launches_do_not_grow_with_the_rank(count_launches, batch):
    def counts(rank):
        d, u, x = put(np.ones(50)), put(normals(*batch, 50, rank)), put(normals(50))
        calls = (
            lambda op: po.MultivariateNormal(0 * x, op).log_prob(x),
            lambda op: op.solve(x),
            lambda op: op.logdet(),
        )
        return [count_launches(call, linalg.LowRankUpdate(linalg.Diag(d), u)) for call in calls]

    assert counts(2) == counts(4)
    assert counts(8) == counts(32)


def test_sums_by_place_keep_to_their_places():
    for size in 1, 2, 5, 64, 1000:
        places = np.random.default_rng(size).choice([1, 2, 4], size)
        terms = np.where(places == 2, np.inf, abs(normals(size)))
        assert_close(sum_by(put(places), put(terms), 6), np.bincount(places, terms, 6))


def test_a_categorical_gradient_repeats_bit_for_bit():
    dist, x = po.Categorical(logits=put([0.0, 1, 2])), put(np.arange(3000) % 3)
    weights = put(normals(3000))
    first, second = (dist.value_and_grad(x, weights=weights)[1]["logits"] for _ in range(2))
    assert_same(first, second)


def test_lists_may_hold_gpu_arrays():
    x = put([1.0, 2.0], "float32")
    host = get(x)
    for build in (
        lambda a: [a[0], a[1]],
        lambda a: (a.sum(), 4),
        lambda a: [[a[0], 1.5], [True, a[1]]],
        lambda a: [a, [3, a[0]]],
    ):
        got, expected = (po.Normal(build(a), 1) for a in (x, host))
        assert (got.dtype, got.device) == (expected.dtype, expected.device)
        assert_same(got.mean(), expected.mean())
        assert_same(po.Normal(x, 1).log_prob(build(x)), po.Normal(x, 1).log_prob(build(host)))
    with pytest.raises(po.ShapeError, match="not rectangular"):
        po.Normal([x, x[0]], 1)
