"""Specs give the shapes that arrays would, through every class of the catalog."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probops as po
from probops import Shape, Spec, bijectors, linalg
from tests.catalog import OBJECTS
from tests.catalog.values import N, Values

pytestmark = pytest.mark.cpu_only

# The catalog's own axes have none of these sizes, so each stands for its name alone.
MARKS = {"a": 7, "b": 9, "n": N}


def results(obj, data):
    """What each method gives; ``data(*core)`` makes an input."""
    if isinstance(obj, linalg.LinearOperator):
        rows, columns = obj.shape[-2], obj.shape[-1]
        yield from (obj.to_dense(), obj.diagonal(), obj.trace(), obj.T, obj + obj, 2 * obj / 3)
        yield from (obj.matvec(data(columns)), obj @ data(columns, 2), data(2, rows) @ obj)
        yield from (obj @ obj.T, obj + data(rows, columns), obj * data())
        if rows == columns:
            yield from (*obj.slogdet(), obj.logdet())
    elif isinstance(obj, bijectors.Bijector):
        x = data(*obj._event)
        yield from (obj.forward(x), obj.inverse(x), obj.forward_log_det_jacobian(x))
    else:
        x = data(*obj.event_shape)
        yield from (obj.log_prob(x), obj.sample(2), obj.log_likelihood(x, axis=0))
        yield from (obj.mean(), obj.stddev())
        if hasattr(obj, "condition"):
            yield from (obj.covariance(), obj.marginal([0, 2]).mean(), *obj.impute(x))
            yield obj.condition([0], data(1)).sample()
    if obj.parameters:
        yield obj[None].batch_shape + Shape([])


def shape_and_dtype(result):
    return (result, None) if isinstance(result, Shape) else (Shape(result.shape), result.dtype)


@pytest.mark.sampled(40)
@pytest.mark.parametrize("factory", OBJECTS.values(), ids=OBJECTS)
@settings(max_examples=6)
@given(
    batches=st.lists(st.lists(st.sampled_from([1, True]), max_size=2), min_size=4, max_size=4),
    sizes=st.fixed_dictionaries({"a": st.integers(0, 3), "b": st.integers(0, 3)}),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_any_binding_gives_the_shapes_of_real_arrays(factory, batches, sizes, dtype):
    names = [
        Shape(n if is_free is True else 1 for n, is_free in zip("ab"[2 - len(b) :], b, strict=True))
        for b in batches
    ]

    def build(sizes):
        return factory(Values(*(tuple(shape.bind(**sizes)) for shape in names), dtype=dtype))

    marked, real = build(MARKS), build(sizes)
    free = {size: name for name, size in MARKS.items() if name != "n"}
    specs = {
        k: Spec([free.get(n, n) for n in a.shape], a.dtype) for k, a in marked.parameters.items()
    }
    if not specs or set(marked.batch_shape) & set(free) != {
        n for a in marked.parameters.values() for n in a.shape
    } & set(free):
        return  # A setting, not a parameter, carries the batch.
    try:
        abstract = marked.replace(specs)
    except po.ShapeError:
        assert "batch_shape" in marked._given
        return
    assert abstract.batch_shape.bind(**sizes) == real.batch_shape
    leading = Shape(["s", "a", 1])
    inferred = results(abstract, lambda *core: Spec(leading + core, dtype))
    sizes = {**sizes, "s": 2}
    with po.config(jit=False):
        computed = results(real, lambda *core: np.full((*leading.bind(**sizes), *core), 0.5, dtype))
        for got, expected in zip(map(shape_and_dtype, inferred), computed, strict=True):
            assert (got[0].bind(**sizes), got[1]) == shape_and_dtype(expected)


@pytest.mark.sampled(130)
@pytest.mark.parametrize("factory", OBJECTS.values(), ids=OBJECTS)
@pytest.mark.parametrize("forget", ["one parameter", "sizes", "ranks"])
def test_what_is_left_open_stays_compatible(factory, forget):
    real = factory(Values((3,), (3,)))
    specs = {
        key: Spec({"sizes": [None] * a.ndim, "ranks": None}.get(forget, a.shape), a.dtype)
        for key, a in real.parameters.items()
    }
    if not specs:
        return
    abstract = real.replace(dict([specs.popitem()]) if forget == "one parameter" else specs)
    abstract = pickle.loads(pickle.dumps(abstract)).to(dtype="float32").to(dtype="float64")
    with po.config(jit=False):
        computed = list(results(real, lambda *core: np.full((2, 1, *core), 0.5)))
    inferred = list(results(abstract, lambda *core: Spec([2, 1, *core])))
    is_square = isinstance(real, linalg.LinearOperator) and len(inferred) != len(computed)
    pairs = (
        zip(inferred[:12], computed[:12], strict=True)
        if is_square
        else zip(inferred, computed, strict=True)
    )
    for got, expected in pairs:
        assert shape_and_dtype(got)[0].is_compatible_with(shape_and_dtype(expected)[0])
        assert forget != "one parameter" or shape_and_dtype(got) == shape_and_dtype(expected)


def test_a_whole_model_of_named_sizes():
    cov = linalg.ScaledIdentity("n", Spec([])) + linalg.LowRank(Spec(["groups", "n", "k"]))
    model = po.MultivariateStudentT(5, Spec(["n", "p"]) @ Spec(["p"]), cov)
    assert (model.batch_shape, model.event_shape) == (Shape(["groups"]), Shape(["n"]))
    assert model.log_prob(Spec([None, "n"])[:, None, :]) == Spec([None, "groups"])
    assert model.sample(["draws"]) == Spec(["draws", "groups", "n"])
    assert model[0].batch_shape == ()
    assert model.condition(Spec(["seen"], int), Spec(["seen"])).event_shape == Shape([None])
    assert cov.solve(Spec(["n"]), solver=linalg.CG()) == Spec(["groups", "n"])
    assert cov.logdet(solver=linalg.Lanczos()) == Spec(["groups"])
    assert linalg.pivoted_cholesky(cov, 3) == Spec(["groups", "n", 3])
    assert cov.inverse().cholesky().shape == cov.shape
    assert cov.is_positive_definite is None
    assert linalg.Sparse(Spec(["n", 3], "f4")).T @ Spec(["n"], "f4") == Spec([3], "f4")
    assert linalg.Kronecker([cov, linalg.Identity(1)]).shape == cov.shape
    assert linalg.BlockDiag([cov, cov]).shape == Shape(["groups", None, None])
    image = po.TransformedDistribution(
        po.Normal(0, 1), bijectors.ScaleMatvec(cov), event_shape=["n"]
    )
    assert image.covariance().shape == cov.shape
    assert po.kl_divergence(po.Normal(Spec(["n"]), 1), po.Normal(0, 1)) == Spec(["n"])
    assert po.Gamma(1, scale=Spec(["n"], "f4")).rate == Spec(["n"], "f4")
    assert po.Uniform(0, Spec(["n"])).support.contains(1) == Spec(["n"], bool)
    assert po.Normal(0, 1).cdf(1, out=Spec([])) == Spec([])
    with pytest.raises(po.ShapeError, match=r"x \('m',\)"):
        model.log_prob(Spec(["m"]))
    with pytest.raises(po.ShapeError, match="stretch"):
        po.Normal(Spec(["n"]), 1).log_likelihood(Spec(["n", 1]))
    with pytest.raises(ValueError, match="scale is -1"):
        po.Normal(Spec([3]), -1)


@pytest.mark.parametrize("name", [name for name in OBJECTS if name.startswith("operator")])
def test_a_root_has_the_columns_that_specs_promise(name):
    real = OBJECTS[name](Values((2,)))
    if real.is_positive_definite:
        specs = {key: Spec(array.shape) for key, array in real.parameters.items()}
        assert real.replace(specs).root().shape.is_compatible_with(real.root().shape)


def test_count_params():
    assert po.Normal(np.zeros((2, 3)), 1).count_params() == 7
    assert (
        linalg.LowRankUpdate(linalg.Identity(10**9), Spec([10**9, 10**9])).count_params() == 10**18
    )
    with pytest.raises(po.ShapeError, match=r"cov\.diag .* the size 'n' is free"):
        po.MultivariateNormal(0, linalg.Diag(Spec([2, "n"]))).count_params()
    with pytest.raises(po.ShapeError, match="unknown"):
        po.Normal(Spec(None), 1).count_params()


def test_nothing_is_allocated_or_compiled():
    script = """
import tracemalloc
import probops as po
from probops import Spec, bijectors, linalg
from probops.kernels import Kernel
Kernel.prepare = Kernel.totals = None
tracemalloc.start()
n = 10**9
cov = linalg.LowRankUpdate(linalg.Diag(Spec([n, n])), Spec([n, 8]))
model = po.MultivariateNormal(0, cov + linalg.Identity(n))
assert model[[0, 1]].condition([0, -1], [1, 2]).sample(n).shape == (n, 2, n - 2)
assert cov.root().to_dense().shape == (n, n, n + 8)
image = po.TransformedDistribution(po.Gamma(Spec([n]), 1), bijectors.Log())
assert image[::2].quantile(Spec([n, 1])).shape == (n, n // 2)
assert tracemalloc.get_traced_memory()[1] < 2**20
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("call", "lines"),
    [
        (
            lambda: linalg.LowRankUpdate(linalg.Diag(Spec([5, 4])), Spec([3, 4, 2])),
            [
                "LowRankUpdate: cannot broadcast the batches of base (5, 4, 4), u (3, 4, 2)",
                "  base  5  |  4  4",
                "  u     3  |  4  2",
                "        ^ batch axis -1; the axes after | do not broadcast",
            ],
        ),
        (
            lambda: linalg.Dense(Spec([5, 2, 4])) @ Spec([3, 6]),
            [
                "Dense.matmul: axis -1 of the operator (5, 2, 4) and axis -2 of x (3, 6) must be "
                "of one size",
                "  the operator  5  2  4",
                "  x                   3  6",
                "                      ^ axis -1 against -2",
            ],
        ),
        (
            lambda: po.Normal(Spec([2, 3]), 1).cdf(0, out=np.zeros((4, 3))),
            [
                "Normal.cdf: out has shape (4, 3), but the result has shape (2, 3)",
                "  out     4  3",
                "  result  2  3",
                "          ^ axis -2",
            ],
        ),
    ],
)
def test_errors_line_the_shapes_up_and_mark_the_clash(call, lines):
    with pytest.raises(po.ShapeError) as caught:
        call()
    assert str(caught.value).splitlines() == lines
