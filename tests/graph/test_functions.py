"""Each of NumPy's functions on traced arrays, against NumPy and against its differences."""

import re

import numpy as np
import pytest

import probops as po
from probops.graph.nodes import FUNCTIONS
from tests.graph.expressions import ARGUMENTS, BAD, CONSTANTS, GROUPS, REFUSED, split
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

SOURCES = [source for text in GROUPS.values() for source in split(text)]
every_source = few_on_the_stand_in("source", SOURCES, keep=SOURCES[::12])


def written(source, dtype=float):
    """The function, and its arguments."""
    names = [name for name in ARGUMENTS if name in compile(source, "", "eval").co_names]
    arrays = [ARGUMENTS[name] for name in names]
    function = eval(f"lambda {', '.join(names)}: {source}", dict(CONSTANTS))
    return function, [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def check_value(source, dtype, tolerance):
    function, arrays = written(source, dtype)
    expected, got = np.asarray(function(*arrays)), po.jit(function)(*map(put, arrays))
    assert got.dtype == expected.dtype
    assert_close(got, expected, tolerance, tolerance)


@every_source
def test_values_and_gradients(source, target):
    check_value(source, float, 1e-12)
    function, arrays = written(source)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=np.shape(function(*arrays)))

    def total(*arrays):
        return (function(*arrays) * weights).sum()

    def moved(position, step):
        return total(*(np.asarray(x + step) if i == position else x for i, x in enumerate(arrays)))

    reals = tuple(i for i, x in enumerate(arrays) if x.dtype.kind == "f")
    value, gradients = po.value_and_grad(total, reals)(*map(put, arrays))
    assert_close(value, total(*arrays), 1e-11, 1e-11)
    for position, gradient in zip(reals, map(get, gradients), strict=True):
        assert gradient.shape == arrays[position].shape
        for direction in rng.normal(size=(3, *gradient.shape)):
            slope = (moved(position, 1e-6 * direction) - moved(position, -1e-6 * direction)) / 2e-6
            assert_close((gradient * direction).sum(), slope, 1e-6, 1e-6)


@pytest.mark.cpu_only
@pytest.mark.parametrize("source", SOURCES)
def test_float32(source):
    """Dtypes are settled in tracing, so one driver is enough."""
    with po.config(jit=False):
        check_value(source, np.float32, 1e-4)


@pytest.mark.cpu_only
def test_every_function_of_the_table_is_tried(monkeypatch):
    missing = {key for key in FUNCTIONS if not isinstance(key, str)}

    class Watched(dict):
        def __getitem__(self, key):
            missing.discard(key)
            return super().__getitem__(key)

    for module in "functions", "nodes":
        monkeypatch.setattr(f"probops.graph.{module}.FUNCTIONS", Watched(FUNCTIONS))
    for function, arrays in map(written, SOURCES):
        with po.config(jit=False):
            po.jit(lambda *traced, f=function: (f(*traced), None)[1])(*arrays)
    assert not missing


@pytest.mark.parametrize(("error", "source"), [(e, s) for e in BAD for s in split(BAD[e])])
def test_what_numpy_refuses(error, source, target):
    function, arrays = written(source)
    with np.errstate(all="ignore"), pytest.raises(error):
        function(*arrays)
    with pytest.raises(error):
        po.jit(function)(*map(put, arrays))


@pytest.mark.parametrize(("advice", "source"), [(a, s) for a in REFUSED for s in split(REFUSED[a])])
def test_what_cannot_be_traced(advice, source):
    function, arrays = written(source)
    with pytest.raises(TypeError, match=re.escape(advice)) as caught:
        po.jit(function)(*arrays)
    assert "<lambda>" in [entry.name for entry in caught.traceback]


NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    "function",
    [
        *(np.max, np.min, np.argmax, np.argmin, np.sum, np.prod, np.cumsum, np.cumprod, np.sort),
        *(np.logaddexp.reduce, np.maximum.accumulate, np.nan_to_num),
        lambda x: np.searchsorted([0, 1, INF, NAN], x),
        lambda x: np.interp(x, [0, 1, 3], [1, 2, 2]),
    ],
)
def test_values_that_are_not_finite(function, target):
    compiled = po.jit(function)
    for x in [1, NAN, 3], [INF, 0, INF], [-INF] * 3, [-INF, INF, 1], [-INF, 0, 1], [INF, NAN, 0]:
        with np.errstate(all="ignore"):
            assert_close(compiled(put(x, float)), function(np.array(x, float)))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: x.cumprod().sum(), [2, 0, 3], [1, 8, 0]),
        (np.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: np.linalg.det(x.reshape(2, 2)), [1, 2, 2, 4], [NAN] * 4),
        (np.std, [2, 2, 2], [0, 0, 0]),
        (np.logaddexp.reduce, [-INF, 1, 1], [0, 0.5, 0.5]),
        (lambda x: np.logaddexp.reduce(x[:, None], axis=1)[1], [-INF, 1, INF], [0, 1, 0]),
    ],
)
def test_gradients_at_zeros_ties_and_infinities(function, x, expected, target):
    assert_close(po.value_and_grad(function)(put(x, float))[1], expected)


def test_float32_is_compared_with_a_number_as_float32(target):
    x = put([0.1, 0.3], "float32")
    assert_same(po.jit(lambda x, y: (x == 0.1) | (x <= y))(x, 0.3), [True, True])


def test_a_factorisation_that_fails_spoils_its_own_member_alone(target):
    matrices = put([[[4.0, 0], [0, 1]], [[1, 1], [1, 1]], [[NAN, 0], [0, 1]]])
    for function in np.linalg.cholesky, np.linalg.inv:
        found = get(po.jit(function)(matrices))
        assert_close(found[0], function(get(matrices)[0]))
        assert np.isnan(found[1]).all()
        assert np.isnan(found[2, 0]).all()
        gradient = get(po.value_and_grad(lambda x, f=function: f(x)[0].sum())(matrices)[1])
        assert np.isfinite(gradient[0]).all()
        assert not gradient[1:].any()
    assert_close(po.jit(np.linalg.slogdet)(matrices).logabsdet, [np.log(4), -INF, NAN])
