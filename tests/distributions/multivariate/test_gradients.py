"""`value_and_grad` of the multivariate families, against differences of the dense formula."""

import itertools
import tracemalloc

import mpmath
import numpy as np
import pytest

import probops as po
from probops import linalg
from probops.arrays import blocks
from probops.distributions.multivariate import score
from tests.catalog.operators import (
    DEFINITE_OPERATORS,
    OPERATORS,
    OTHER_OPERATORS,
    diag,
    low_rank,
    mirrored,
)
from tests.catalog.values import N, Values
from tests.linalg.precise import assert_gradients, eliminate, inverse, part
from tests.support import assert_close, assert_near, assert_same, get, put


def log_density(matrix, deviation, df):
    solution, logdet = eliminate(matrix, deviation[:, None])
    distance, half = deviation @ solution[:, 0], mpmath.mpf(len(deviation)) / 2
    if df == mpmath.inf:
        return -(distance + logdet) / 2 - half * mpmath.log(2 * mpmath.pi)
    ratio = mpmath.loggamma(df / 2 + half) - mpmath.loggamma(df / 2)
    decay = (df / 2 + half) * mpmath.log1p(distance / df)
    return ratio - half * mpmath.log(df * mpmath.pi) - logdet / 2 - decay


def likelihood(model, values, weights):
    """Of the entries that are not NaN."""
    form = model._form
    matrix = part(getattr(model, form), values, form)
    matrix = inverse(matrix) if form == "precision" else matrix
    matrix = matrix @ matrix.mT if form == "scale" else matrix
    deviations, df = values["x"] - values["loc"], values.get("df", np.array(mpmath.inf))
    shape = np.broadcast_shapes(deviations.shape[:-1], matrix.shape[:-2], df.shape, weights.shape)
    total = 0
    for i in np.ndindex(shape):
        deviation = np.broadcast_to(deviations, shape + deviations.shape[-1:])[i]
        seen = np.flatnonzero([not mpmath.isnan(entry) for entry in deviation])
        weight = np.broadcast_to(weights, shape)[i]
        if weight and len(seen):
            block = np.broadcast_to(matrix, shape + matrix.shape[-2:])[i][np.ix_(seen, seen)]
            total += weight * log_density(block, deviation[seen], np.broadcast_to(df, shape)[i])
    return total


@np.errstate(invalid="ignore")
def check(model, x, weights=1.0, missing="marginalize", tolerance=1e-10, **options):
    arrays, weights = {**model.parameters, "x": x}, np.asarray(weights)
    axes = tuple(range(max(x.ndim - 1, len(model.batch_shape), weights.ndim)))
    value, gradients = model.value_and_grad(
        put(x), wrt=list(arrays), weights=put(weights, x.dtype), axis=axes, missing=missing
    )
    assert list(gradients) == list(arrays)
    assert all(array.dtype == x.dtype for array in (value, *gradients.values()))
    assert (get(gradients["x"])[np.isnan(x)] == 0).all()
    expected = assert_gradients(
        gradients, lambda v: likelihood(model, v, weights), arrays, tolerance, **options
    )
    assert_close(value, expected, tolerance)
    plain = model.log_likelihood(put(x), weights=put(weights, x.dtype), axis=axes, missing=missing)
    assert_close(plain, expected, tolerance)
    return {key: get(gradient) for key, gradient in gradients.items()}


def normal(form):
    return lambda v, op: po.MultivariateNormal(v(-1, 1, op.shape[-2]), **{form: op})


def student(form):
    return lambda v, op: po.MultivariateStudentT(v(2, 9), v(-1, 1, op.shape[-2]), **{form: op})


MODELS = {
    "cov": normal("cov"),
    "precision": normal("precision"),
    "scale": normal("scale"),
    "t, dispersion": student("dispersion"),
    "t, scale": student("scale"),
}
WIDE = ["Dense, wide", "BlockRow", "Toeplitz, wide", "KernelMatrix, two sets"]
CASES = [
    (form, name)
    for form in MODELS
    for name in OPERATORS
    if name in DEFINITE_OPERATORS
    or ("scale" in form and (name not in OTHER_OPERATORS or name in WIDE))
]


@pytest.mark.parametrize("has_gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize(("form", "name"), CASES)
def test_every_operator(form, name, has_gaps):
    values = Values((), (2,)) if has_gaps == ("t," in form) else Values()
    model = MODELS[form](Values(), OPERATORS[name](values))
    x = np.random.default_rng(3).normal(size=(2, 1, model.event_shape[0]))
    x[1, 0, 1] = np.nan if has_gaps else 1
    check(model, x, [[0.5], [2]])


def data(*shape, gaps=0.0, dtype=float):
    rng = np.random.default_rng(4)
    return np.where(rng.random(shape) < gaps, np.nan, rng.normal(size=shape)).astype(dtype)


GAPS = pytest.mark.parametrize("gaps", [0, 0.3])
SOME = pytest.mark.parametrize("name", ["LowRankUpdate", "LowRankUpdate, core", "Dense"])


@GAPS
@pytest.mark.parametrize("kind", [linalg.BlockDiag, linalg.Kronecker, linalg.BlockRow])
def test_scales_of_wide_members(kind, gaps):
    v = Values((), (2,))
    scale = kind([low_rank(v, 2).root(), v(-1, 1, 2, 3)])
    check(po.MultivariateNormal(0, scale=scale), data(3, 1, scale.shape[-2], gaps=gaps))


@GAPS
@SOME
@pytest.mark.parametrize("form", MODELS)
def test_float32(form, name, gaps):
    model = MODELS[form](Values(dtype="float32"), OPERATORS[name](Values(dtype="float32")))
    check(model, data(3, N, gaps=gaps, dtype="float32"), tolerance=2e-6)


@GAPS
@SOME
@pytest.mark.parametrize(
    ("df", "loc", "matrix", "x"),
    [((2,), (), (), (3, 1)), ((), (2, 1), (3,), ()), ((2, 1, 1), (), (2, 1), (2, 2))],
    ids=str,
)
def test_batches_that_broadcast(df, loc, matrix, x, name, gaps):
    v = Values(df, loc, matrix)
    model = po.MultivariateStudentT(v(2, 9), v(-1, 1, 1), OPERATORS[name](v))
    check(model, data(*x, N, gaps=gaps))


@SOME
@pytest.mark.parametrize("form", ["precision", "t, dispersion"])
def test_blocks_and_shared_patterns_change_nothing(form, name, monkeypatch):
    model = MODELS[form](Values(), OPERATORS[name](Values((2,))))
    x, weights = put(data(40, 3, 1, N, gaps=0.2)), put(data(40, 1, 2))
    options = {"wrt": [*model.parameters, "x"], "weights": weights, "axis": 1}
    value, gradients = model.value_and_grad(x, missing="marginalize", **options)
    assert_near(value, model.log_likelihood(x, weights=weights, axis=1, missing="marginalize"))
    monkeypatch.setattr(score, "_WORTH_SHARING", 1)
    monkeypatch.setattr(blocks, "block_size", lambda _: 400)
    other, others = model.value_and_grad(x, missing="marginalize", **options)
    assert_near(other, value)
    for key, gradient in gradients.items():
        assert_near(others[key], gradient)


@pytest.mark.parametrize("missing", ["propagate", "marginalize"])
@pytest.mark.parametrize("form", MODELS)
def test_a_zero_weight_cancels_a_bad_row(form, missing):
    model, x = MODELS[form](Values(), low_rank(Values())), data(4, N)
    x[1, 0], x[2, 1:3] = np.inf, (np.nan, -np.inf)
    check(model, x, [1, 0, 0, -2], missing)
    value, gradients = model.value_and_grad(put(np.where(np.isinf(x), 0, x)))
    assert all(np.isnan(get(array)).any() for array in (value, *gradients.values()))


@pytest.mark.parametrize("form", MODELS)
@pytest.mark.parametrize(("batch", "rows", "n"), [((), 0, N), ((0,), 1, N), ((), 2, 0)])
def test_empty_axes(form, batch, rows, n):
    model = MODELS[form](Values(), low_rank(Values(batch), n))
    value, gradients = model.value_and_grad(put(data(rows, n)), missing="marginalize", axis=0)
    assert_close(value, 0.0, 0, 1e-15)
    for key, array in model.parameters.items():
        assert_close(gradients[key], np.zeros(array.shape), 0, 1e-15)


def test_a_row_of_gaps_adds_nothing():
    x = data(2, N)
    x[0] = np.nan
    check(MODELS["t, dispersion"](Values(), low_rank(Values())), x)


@GAPS
@pytest.mark.parametrize("form", ["cov", "precision"])
def test_symmetric_matrices_get_symmetric_gradients(form, gaps):
    v = Values()
    product = linalg.Kronecker([v.definite(2), v.definite(2)])
    for matrix in (
        v.definite(),
        product,
        linalg.LowRankUpdate(v.definite(), v(-1, 1, N, 3), core=v.definite(3)),
    ):
        gradients = check(po.MultivariateNormal(0, **{form: matrix}), data(3, N, gaps=gaps))
        for key in gradients.keys() - {"x", "loc", f"{form}.u"}:
            assert_same(gradients[key], gradients[key].T)


@pytest.mark.parametrize("df", [1e-8, 0.3, 50, 1e6, 1e15])
def test_the_range_of_df(df):
    check(po.MultivariateStudentT(put(df), 0, low_rank(Values())), data(3, N), tolerance=1e-12)


def test_infinite_df_is_the_normal():
    op, x = low_rank(Values()), put(data(3, N))
    gradients = po.MultivariateStudentT(np.inf, 0, op).value_and_grad(x)[1]
    assert gradients.pop("df") == 0
    for got, expected in zip(
        gradients.values(), po.MultivariateNormal(0, op).value_and_grad(x)[1].values(), strict=True
    ):
        assert_near(got, expected, 1e-14)


@pytest.mark.parametrize("form", ["t, dispersion", "t, scale"])
def test_where_the_squared_distance_overflows(form):
    model, x = MODELS[form](Values(), low_rank(Values())), data(2, N)
    x[0] *= 1e200
    check(model, x)


U = np.random.default_rng(5).normal(size=(7, 2))
DIAGONALS = {
    "all tiny": np.full(7, 1e-14),
    "one tiny": [1, 1e-14, 1, 2, 1, 1, 3],
    "two tiny": [1e-30, 1, 1, 1e-14, 1, 2, 1],
    "most tiny": [1e-14, 1e-14, 1, 1e-13, 1e-14, 2, 1e-14],
    "one zero": [1, 0, 1, 2, 1, 1, 3],
    "two zeros": [1, 0, 1, 2, 0, 1, 3],
    "zero and tiny": [0, 1e-14, 1e-14, 1e-13, 1e-14, 1e-14, 1e-14],
}
UPDATES = {
    "plain": lambda d: linalg.LowRankUpdate(d, put(U)),
    "core": lambda d: linalg.LowRankUpdate(d, put(U), core=put([[2, 0.5], [0.5, 1]])),
    "nested": lambda d: linalg.LowRankUpdate(
        linalg.LowRankUpdate(d, put(U[:, :1])), put(U[:, 1:]), put([3.0])
    ),
    "sum": lambda d: linalg.Sum([linalg.LowRank(put(U), put([0.5, 2])), d]),
}


@pytest.mark.parametrize("has_gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("diagonal", DIAGONALS)
def test_tiny_and_zero_diagonals(diagonal, update, has_gaps):
    cov, x = UPDATES[update](linalg.Diag(put(DIAGONALS[diagonal], float))), data(2, 7)
    x[1, 3] = np.nan if has_gaps else 1
    check(po.MultivariateNormal(0, cov), x, tolerance=1e-12, each_entry=update == "plain")


@pytest.mark.parametrize(
    ("diagonal", "form", "gaps"),
    [
        *itertools.product(DIAGONALS, ["precision", "root"], [0, 0.3]),
        *itertools.product(DIAGONALS, ["scale"], [0]),
        # With gaps a square scale is squared, so the value itself needs it well conditioned.
        *itertools.product(["one tiny", "two tiny", "one zero", "two zeros"], ["scale"], [0.3]),
    ],
)
def test_tiny_diagonals_in_other_forms(diagonal, form, gaps):
    op = UPDATES["plain"](linalg.Diag(put(DIAGONALS[diagonal], float)))
    model = po.MultivariateNormal(0, **({"scale": op.root()} if form == "root" else {form: op}))
    check(model, data(2, 7, gaps=gaps))


@GAPS
@pytest.mark.parametrize("form", MODELS)
@pytest.mark.parametrize(
    "factors",
    [{"diag_update": [0.0, 2]}, {"core": np.zeros((2, 2))}, {"core": np.ones((2, 2))}],
    ids=["diag_update", "zero core", "singular core"],
)
def test_a_variance_of_zero(factors, form, gaps):
    op = linalg.LowRankUpdate(diag(Values(), 7), put(U), **{k: put(a) for k, a in factors.items()})
    check(MODELS[form](Values(), op), data(2, 7, gaps=gaps))


def test_an_invalid_member_spoils_only_itself():
    cov = linalg.Diag(put([[1.0, -1], [1, 4]]), validate=False)
    model = po.MultivariateNormal(put([0.0, 0]), cov, validate=False)
    x = put([2.0, 2])
    assert_close(model.value_and_grad(x)[1]["cov.diag"], [[np.nan] * 2, [1.5, 0]])
    assert_close(model.value_and_grad(x, weights=[0, 1])[1]["loc"], [2, 0.5])


def long_column(n):
    return put(0.5 ** np.minimum(np.arange(n), n - np.arange(n)).clip(0, 60))


LARGE = {
    "cov": lambda v, n: {"cov": low_rank(v, n)},
    "tiny": lambda v, n: {"cov": linalg.LowRankUpdate(linalg.Diag(v(0, 1e-12, n)), v(-1, 1, n, 2))},
    "sum": lambda v, n: {
        "cov": linalg.Sum([diag(v, n), linalg.LowRank(v(-1, 1, n, 2), core=v.definite(2))])
    },
    "precision": lambda v, n: {"precision": low_rank(v, n)},
    "inverse": lambda v, n: {"cov": low_rank(v, n).inverse()},
    "scale": lambda v, n: {"scale": low_rank(v, n)},
    "sum as a scale": lambda v, n: {"scale": LARGE["sum"](v, n)["cov"]},
    "root": lambda v, n: {"scale": low_rank(v, n).root()},
    "cholesky": lambda v, n: {"scale": low_rank(v, n).cholesky()},
}


def peak_bytes(model, x):
    tracemalloc.start()
    try:
        gradients = model.value_and_grad(x, missing="marginalize")[1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    return peak


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", LARGE)
def test_low_rank_memory_is_linear(name):
    n = 200_000 if name in ("cov", "tiny", "root") else 20_000
    x = data(2, n)
    x[1, ::3] = np.nan
    assert peak_bytes(po.MultivariateNormal(0, **LARGE[name](Values(), n)), x) < 100 * n * 8


STRUCTURED = {
    "Toeplitz and noise": lambda v, n: linalg.Sum(
        [linalg.Toeplitz(long_column(n)), linalg.ScaledIdentity(n, 1.0)]
    ),
    "update of Circulant": lambda v, n: linalg.LowRankUpdate(
        linalg.Circulant(long_column(n)), v(-0.1, 0.1, n, 2)
    ),
    "Kronecker": lambda v, n: linalg.Kronecker([v.definite(100), low_rank(v, 100)]),
    "Kronecker, noise and an update": lambda v, n: linalg.Sum(
        [
            linalg.Kronecker([v.definite(100), v.definite(100)]),
            linalg.ScaledIdentity(n, 1.0),
            linalg.LowRank(v(-1, 1, n, 2)),
        ]
    ),
    "projection": lambda v, n: mirrored(
        linalg.Dense(v(-1, 1, 3, n)), linalg.Toeplitz(long_column(n))
    ),
    "blocks and a diagonal": lambda v, n: linalg.Sum(
        [linalg.BlockDiag([low_rank(v, n - 50), v.definite(50)]), diag(v, n)]
    ),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", STRUCTURED)
def test_structure_is_never_made_dense(name):
    n = 10_000
    model = po.MultivariateNormal(0, STRUCTURED[name](Values(), n))
    assert peak_bytes(model, data(2, *model.event_shape)) < 200 * n * 8
