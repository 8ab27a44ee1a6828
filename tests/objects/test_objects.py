"""The conventions that distributions, bijectors and operators share."""

import contextlib
import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probops as po
from probops import bijectors, linalg
from tests import support
from tests.catalog import OBJECTS
from tests.catalog.distributions import NESTS, has_entropy
from tests.catalog.values import Values
from tests.support import assert_close, assert_near, assert_same, get, put

every_object = pytest.mark.parametrize("factory", OBJECTS.values(), ids=OBJECTS)
batch_shapes = st.lists(st.sampled_from([0, 1, 1, 1, 2, 2, 3]), max_size=2).map(tuple)


@pytest.fixture(autouse=True)
def _spare_the_compiler(request):
    is_nest = any(f"distribution: {name}]" in request.node.name for name in NESTS)
    with po.config(jit=False) if is_nest else contextlib.nullcontext():
        yield


def fingerprint(obj):
    """Values that depend on every parameter, with the batch axes first."""
    if isinstance(obj, linalg.LinearOperator):
        return get(obj.to_dense())
    if isinstance(obj, bijectors.Bijector):
        return get(obj.forward([0.1, 0.2, 0.3, 0.4] if obj.event_ndims else 0.3))
    log_prob = obj.log_prob(np.ones(obj.event_shape).tolist())
    is_formula = getattr(obj, "_is_formula", False)
    is_slow = isinstance(obj, po.Truncated) or (is_formula and not obj._states("entropy"))
    summary = get(obj.entropy()) if has_entropy(obj) and not is_slow else 0
    return summary + np.nan_to_num(get(log_prob), neginf=0)


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("probops"):
            assert name in __import__(module, fromlist=["__all__"]).__all__
            assert module in ("probops", "probops.linalg", "probops.bijectors")
        return super().find_class(module, name)


def test_the_catalog_has_every_public_class():
    public = {
        getattr(module, name) for module in (po, linalg, bijectors) for name in module.__all__
    }
    bases = po.Distribution, po.Continuous, po.Discrete, bijectors.Bijector, linalg.LinearOperator
    concrete = {cls for cls in public if isinstance(cls, type) and issubclass(cls, bases)} - set(
        bases
    )
    assert concrete <= {type(factory(Values())) for factory in OBJECTS.values()}


@pytest.mark.sampled(40)
@every_object
@settings(max_examples=25)
@given(batches=st.lists(batch_shapes, min_size=5, max_size=5))
def test_batch_shapes_broadcast_as_in_numpy(factory, batches):
    factory(counted := Values())
    try:
        expected = np.broadcast_shapes(*batches[: len(counted.used)])
    except ValueError:
        with pytest.raises(po.ShapeError):
            factory(Values(*batches))
    else:
        obj = factory(Values(*batches))
        assert obj.batch_shape == expected
        assert fingerprint(obj).shape[: len(expected)] == expected


@pytest.mark.sampled(130)
@every_object
@pytest.mark.parametrize("batches", [[(2, 1), (3,)], [(), (2, 3)], [(3,), (), (2, 1)]], ids=str)
def test_indexing_is_that_of_an_array(factory, batches):
    obj = factory(Values(*batches))
    whole, batch = fingerprint(obj), tuple(obj.batch_shape)
    positions = np.arange(obj.batch_shape.size).reshape(batch)
    flat = whole.reshape(positions.size, *whole.shape[len(batch) :])
    indices = [(), ..., None, (..., None), positions >= 1]
    indices += [
        -1,
        slice(None, None, -1),
        slice(0, 0),
        [1, 1, 0],
        (..., 0),
        (None, ..., [0, 0]),
    ] * bool(batch)
    for index in indices if obj.parameters or batch else indices[:2]:
        assert obj[index].batch_shape == positions[index].shape
        assert_close(fingerprint(obj[index]), flat[positions[index]], atol=1e-14)
    with pytest.raises(IndexError, match="batch"):
        obj[(0,) * (len(batch) + 1)]


@every_object
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_copies_pickles_and_conversions(factory, dtype):
    obj = factory(Values((2,), dtype=dtype))
    expected, stored = fingerprint(obj), pickle.dumps(obj)
    for same in (PublicOnly(io.BytesIO(stored)).load(), obj.replace(obj.parameters)):
        assert repr(same) == repr(obj)
        assert_same(fingerprint(same), expected)
    assert stored == pickle.dumps(obj), "nothing that was cached is stored"
    for other in ("float32", "float64"):
        moved = pickle.loads(pickle.dumps(obj.to("cpu").to(support.DEVICE, other)))
        assert (moved.dtype, moved.device) == (other, support.DEVICE)
        assert fingerprint(moved).dtype == other
        assert_near(fingerprint(moved), expected, 1e-5)
    assert all(text in repr(obj) for text in (type(obj).__name__, str(obj.dtype), obj.device))
    with pytest.raises(AttributeError, match="immutable"):
        obj.anything = 1


def test_parameters_are_keyed_by_what_was_passed():
    cov = linalg.LowRankUpdate(linalg.Diag([1, 2]), [[1], [1]])
    assert list(po.MultivariateNormal(0, cov).parameters) == ["loc", "cov.base.diag", "cov.u"]
    assert list(po.MultivariateNormal(0, scale=np.eye(2)).parameters) == ["loc", "scale"]
    assert list(po.Gamma(1, scale=4).parameters) == ["concentration", "scale"]
    assert po.Gamma(1, scale=4).rate == 0.25
    chain = bijectors.Chain([bijectors.Exp(), bijectors.Shift(1)])
    assert chain.replace({"bijectors.1.shift": -2}).forward(2) == 1
    with pytest.raises(ValueError, match="no parameter 'rate'"):
        po.Gamma(1, scale=4).replace({"rate": 1})
    with pytest.raises(ValueError, match="diag"):
        cov.replace({"base.diag": [1, np.nan]})


def test_parameters_are_copied_and_results_are_new():
    loc = put([1.0, 2.0])
    normal, op = po.Normal(loc, 1), linalg.Diag(loc)
    for array in (loc, normal.mean(), op.diagonal(), linalg.Identity(2) @ loc):
        array[...] = 9
    assert_same(normal.mean(), [1, 2])
    assert_same(op.diagonal(), [1, 2])


@pytest.mark.cpu_only
def test_without_validation_nothing_is_copied():
    loc = np.zeros(3)
    normal = po.Normal(loc, -1, validate=False)
    assert np.shares_memory(normal.loc, loc)
    assert loc.flags.writeable
    assert not normal.parameters["loc"].flags.writeable
    assert np.isnan(pickle.loads(pickle.dumps(normal)).log_prob(0)).all()


def test_an_object_of_no_arrays_stays_adaptable():
    single = put([1.0], "float32")
    for normal in (
        po.Normal([0, 1], 1)[0],
        pickle.loads(pickle.dumps(po.Normal(0, [1]))),
        po.Normal(0, 1).replace({"loc": 2}),
    ):
        assert normal.log_prob(single).dtype == np.float32
    assert (linalg.Diag([2]).inverse().root().T @ single).dtype == np.float32


def test_slicing_keeps_shared_parameters_shared():
    op = linalg.LowRankUpdate(linalg.Diag(put(np.ones((5, 3)))), put(np.ones((1, 3, 2))))
    assert op[1:].u.shape == (1, 3, 2)
    assert len(list(op)) == 5


def test_bad_conversions_and_deep_nesting_are_refused():
    with pytest.raises(ValueError, match="device"):
        po.Normal(0, 1).to("cuda")
    with pytest.raises(ValueError, match="dtype"):
        po.Normal(0, 1).to(dtype=int)
    with pytest.raises(ValueError, match=r"scale is 0\.0"):
        po.Normal(0, 1e-60).to(dtype="float32")
    bijector = bijectors.Exp()
    for _ in range(31):
        bijector = bijectors.Invert(bijector)
    assert bijector.forward(1) == 0
    with pytest.raises(ValueError, match="nested"):
        bijectors.Invert(bijector)
