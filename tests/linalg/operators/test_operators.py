import mpmath as mp
import numpy as np
import pytest
import scipy.sparse.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import probops as po
from probops import linalg
from tests.catalog.operators import (
    DEFINITE_OPERATORS,
    OPERATORS,
    OTHER_OPERATORS,
    squared_exponential,
)
from tests.catalog.values import Values
from tests.linalg.battery import Battery, dense
from tests.support import assert_close, assert_near, assert_same, get, put, put_sparse

LinAlgError = np.linalg.LinAlgError
BATCHES = [[], [(2,)], [(), (2,)], [(), (), (2,)], [(2, 1), (3,), (1,)], [(1,), (0,)], [(0,)]]
SQUARE = [name for name, make in OPERATORS.items() if make(Values()).shape[-2:] == (4, 4)]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", OPERATORS)
def test_every_operation_is_the_dense_matrixs(name, dtype):
    for batches in BATCHES:
        battery = Battery(OPERATORS[name](Values(*batches, dtype=dtype)))
        battery.products()
        if name not in OTHER_OPERATORS:
            battery.solves()
        if name in DEFINITE_OPERATORS:
            battery.roots()
            assert battery.op.is_symmetric
            assert battery.op.is_positive_definite or name == "KernelMatrix"


COMBINE = {
    "+": (lambda a, b: a + b, np.add),
    "-": (lambda a, b: a - 0.1 * b, lambda a, b: a - 0.1 * b),
    "@": (lambda a, b: a @ b, np.matmul),
    "congruence": (lambda a, b: a @ b @ a.T, lambda a, b: a @ b @ a.mT),
    "Sum": (lambda a, b: linalg.Sum([a.T, b]), lambda a, b: a.mT + b),
    "Composition": (lambda a, b: linalg.Composition([a, -b]), lambda a, b: -a @ b),
    "update": (
        lambda a, b: linalg.LowRankUpdate(a, b.to_dense()[..., :1]),
        lambda a, b: a + b[..., :1] @ b[..., :1].mT,
    ),
}
leaves = st.tuples(st.sampled_from(SQUARE), st.sampled_from(BATCHES[:4]), st.integers(0, 99))
trees = st.recursive(
    leaves, lambda t: st.tuples(st.sampled_from(list(COMBINE)), t, t), max_leaves=4
)


def grow(tree, dtype):
    kind, left, right = tree
    if isinstance(right, int):
        op = OPERATORS[kind](Values(*left, dtype=dtype, seed=right))
        return op, dense(op)
    operators, matrices = zip(grow(left, dtype), grow(right, dtype), strict=True)
    return COMBINE[kind][0](*operators), COMBINE[kind][1](*matrices)


def check(op, matrix):
    battery = Battery(op, matrix, slack=10)
    battery.products()
    if (condition := np.linalg.cond(matrix).max()) < 1e3:
        battery.tolerance *= condition
        battery.solves()
        if np.allclose(matrix, matrix.mT, 0, 1e-9) and np.linalg.eigvalsh(matrix).min() > 0:
            battery.roots()


@settings(max_examples=150)
@given(
    tree=trees,
    dtype=st.sampled_from(["float64", "float32"]),
    wrap=st.sampled_from([None, linalg.Kronecker, linalg.BlockDiag]),
)
def test_random_nestings(tree, dtype, wrap):
    op, matrix = grow(tree, dtype)
    check(op, matrix)
    if wrap:
        nested = wrap([op, Values((2,), dtype=dtype).definite(2)])
        check(nested, dense(wrap([linalg.Dense(put(matrix)), nested.operators[1]])))


@pytest.mark.parametrize("name", SQUARE)
def test_every_pair_adds_and_multiplies(name):
    a = OPERATORS[name](Values((2, 1)))
    for other in SQUARE:
        b = OPERATORS[other](Values((3,), seed=1))
        assert_near((a + b).to_dense(), dense(a) + dense(b))
        assert_near((a @ b).to_dense(), dense(a) @ dense(b))


@pytest.mark.parametrize(
    "build",
    [
        lambda: linalg.Identity(0),
        lambda: linalg.Dense(put(np.zeros((2, 0, 0)))),
        lambda: linalg.Triangular(put(np.zeros((0, 0)))),
        lambda: linalg.LowRankUpdate(linalg.Diag(put([])), put(np.zeros((0, 2))), [1, -1]),
        lambda: linalg.Toeplitz(put([])),
        lambda: linalg.Toeplitz(put([2.0])),
        lambda: linalg.Circulant(put([])),
        lambda: linalg.Circulant(put([2.0])),
        lambda: linalg.Circulant(put([2.0, 1.0])),
        lambda: linalg.Kronecker([linalg.Identity(2), linalg.Diag(put([]))]),
        lambda: linalg.Sparse(put_sparse(np.zeros((0, 0)))),
    ],
)
def test_the_smallest_sizes(build):
    op = build()
    n = op.shape[-1]
    matrix = get(op.to_dense())
    assert_near(op.solvevec(put(np.ones(n))), np.linalg.solve(matrix, np.ones(n)))
    assert_close(op.logdet(), np.linalg.slogdet(matrix)[1])
    assert_near((op.root() @ op.root().T).to_dense(), matrix)


def singular_in_member_one(validate):
    options = {"validate": validate}
    yield linalg.Diag(put([[1, 1], [1, 0]]), **options)
    yield linalg.ScaledIdentity(2, put([1, 0]), **options)
    yield linalg.Dense(put([np.eye(2), [[0.1, 0.2], [0.3, 0.6]]]), **options)
    yield linalg.Triangular(put([np.eye(2), [[1, 0], [3, 0]]]), **options)
    yield linalg.LowRankUpdate(linalg.Identity(2), put([[0.6], [0.8]]), [[1], [-1]], **options)
    yield linalg.LowRankUpdate(linalg.Diag(put([[1, 0], [0, 0]])), [[0.3], [0.7]], **options)
    yield linalg.Toeplitz(put([[2, 1], [1, 1]]), **options)
    yield linalg.Circulant(put([[2, 1], [1, -1]]), **options)
    yield linalg.Kronecker([linalg.Diag(put([[1], [0]])), linalg.Identity(2)], **options)


def test_a_singular_member_is_named():
    for op in singular_in_member_one(validate=True):
        for call in (
            op.solvevec,
            op.inv_quad,
            lambda _, op=op: op.inverse(),
            lambda _, op=op: op.cholesky(),
        ):
            with pytest.raises(LinAlgError, match=r"batch index \(1,\)"):
                call([1, 1])
        assert get(op.logdet())[1] == -np.inf
        assert get(op.slogdet()[0])[1] == 0
    with pytest.raises(LinAlgError, match="singular"):
        linalg.Sparse(put_sparse([[0.1, 0.2], [0.3, 0.6]])).solve([1, 1])


def test_without_validation_a_singular_member_is_nan():
    for op in singular_in_member_one(validate=False):
        assert_same(np.isnan(get(op.solvevec([1, 1]))), [[False, False], [True, True]])


def test_without_validation_nan_comes_through():
    for op in singular_in_member_one(validate=False):
        arrays = {key: value * np.nan for key, value in op.parameters.items() if "." not in key}
        if arrays:
            assert np.isnan(get(op.replace(arrays).solvevec([1, 1]))).all()
            assert np.isnan(get(op.replace(arrays).logdet())).all()


def test_units_do_not_matter():
    units, matrix = 10.0 ** np.array([-120, 0, 9, 100]), get(Values().definite())
    scaled = linalg.Dense(put(units[:, None] * matrix * units))
    assert scaled.is_positive_definite
    assert_close(scaled.solve(put(units)), np.linalg.solve(matrix, np.ones(4)) / units)
    general = get(Values().dominant())
    assert_close(
        linalg.Dense(put(units[:, None] * general)).solve(put(units)),
        np.linalg.solve(general, np.ones(4)),
    )


def test_toeplitz_with_singular_leading_blocks():
    for column in ([0, 1, 0.5, 0.2], [1, 1, 0, 0.5], [1e-12, 1, 0.5, 0.2], [1, 2, 0.5, 0.1]):
        battery = Battery(linalg.Toeplitz(put(column, float)))
        battery.solves()
        assert not battery.op.is_positive_definite


@pytest.mark.parametrize("n", [2, 3, 64, 301])
def test_general_toeplitz_needs_no_dense_matrix(n, monkeypatch):
    column, row = np.random.default_rng(n).normal(size=(2, 3, n))
    column[0, 0] = 0
    op = linalg.Toeplitz(put(column), put(row))
    battery = Battery(op, slack=1000)
    monkeypatch.setattr(linalg.Toeplitz, "_fallback", None)
    battery.solves()


@pytest.mark.parametrize("noise", [1e-3, 1e-7, 1e-10])
def test_an_ill_conditioned_process_through_toeplitz(noise, monkeypatch):
    column = np.exp(-((np.arange(60) / 15) ** 2)) + noise * (np.arange(60) == 0)
    op = linalg.Toeplitz(put(column))
    matrix, x = dense(op), np.random.default_rng(0).normal(size=60)
    with mp.workdps(40):
        solution = np.array(list(mp.lu_solve(mp.matrix(matrix), mp.matrix(x))), float)
        logdet = float(mp.log(mp.det(mp.matrix(matrix))))
    monkeypatch.setattr(linalg.Toeplitz, "_fallback", None)
    allowed = 10 * np.finfo(float).eps * np.linalg.cond(matrix)
    assert_near(op.solve(put(x)), solution, allowed)
    assert_close(op.logdet(), logdet, 0, allowed)


def test_large_structured_operators_are_never_formed():
    n, rng = 20_000, np.random.default_rng(0)
    side = linalg.Toeplitz(put(0.9 ** np.arange(200)))
    chain = scipy.sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    x, u = put(rng.normal(size=n)), put(rng.normal(size=(n, 3)))
    for op in (
        linalg.Toeplitz(put(0.9 ** np.arange(n))) + 0.1 * linalg.Identity(n),
        linalg.Circulant(put(0.9 ** np.minimum(np.arange(n), n - np.arange(n)))),
        linalg.Kronecker([side, linalg.Dense(side.to_dense()[:100, :100])])
        + linalg.Diag(put(np.full(n, 0.1))),
        linalg.Sparse(put_sparse(chain)) + linalg.LowRank(u / 200, [1, -1, 2]),
    ):
        assert_near(op.solve(op @ x), x, 1e-10)
        assert_near(op.root() @ (op.root().T @ x), op @ x, 1e-10)
        assert np.isfinite(get(op.logdet()))


def test_a_dense_fallback_past_its_limit_is_refused():
    kernel = linalg.KernelMatrix(squared_exponential, put(np.zeros((10**6, 1))), length=1)
    calls = {kernel.logdet: r".*Lanczos", kernel.root: r"[^=]*$"}
    calls[lambda: kernel.solve(put(np.zeros(10**6)))] = r".*solver=linalg\.CG"
    for call, advice in calls.items():
        with pytest.raises(ValueError, match=f"67,108,864{advice}"):
            call()


def test_definiteness_that_only_a_huge_part_could_tell_is_unknown():
    n, small = 10**4, linalg.Dense(put([[2.0, 1.0], [1.0, 2.0]]))
    kernel = linalg.KernelMatrix(squared_exponential, put(np.zeros((n, 1))), length=1)
    for op in (
        linalg.Kronecker([kernel, small]),
        linalg.Kronecker([linalg.Diag(put(-np.ones(n))), small]),
        linalg.Composition([kernel, kernel]),
    ):
        assert op.is_positive_definite is None


def test_a_kronecker_product_of_huge_factors_plus_noise_has_a_root():
    n, small = 10**4, put([[2.0, 1.0], [1.0, 2.0]])
    op = linalg.Kronecker([linalg.Toeplitz(put(0.5 ** np.arange(n))), small])
    op += linalg.Identity(2 * n)
    x = put(np.random.default_rng(0).normal(size=2 * n))
    assert op.is_positive_definite
    assert_near(op.root() @ (op.root().T @ x), op @ x)


def test_float32_rounding_leaves_a_kronecker_product_semidefinite():
    u = np.random.default_rng(0).normal(size=(6, 2))
    factor = put(u @ u.T, "float32")
    for op in (
        linalg.Kronecker([factor, factor]) + linalg.ScaledIdentity(36, 1e-12),
        linalg.Kronecker([-factor, -factor]),
    ):
        root = get(op.root().to_dense())
        assert_near(root @ root.T, np.kron(u @ u.T, u @ u.T), 1e-5)


def test_a_toeplitz_root_has_the_batch_of_the_row():
    Battery(linalg.Toeplitz(put([2.0, 1, 0]), put([[2.0, 1, 0]] * 2))).roots()


def test_without_validation_an_asymmetric_member_has_a_root_of_nan():
    for op in (
        linalg.Dense(put([[[2, 1], [1, 2]], [[2, 0], [1, 2]]]), validate=False),
        linalg.Toeplitz(put([2, 1]), put([[2, 1], [2, 0]]), validate=False),
        linalg.Circulant(put([[3, 1, 1], [3, 1, 0]]), validate=False),
    ):
        root = get(op.root().to_dense())
        assert_near(root[0] @ root[0].T, dense(op)[0])
        assert np.isnan(root[1]).all()
        lower = get(op.cholesky().to_dense())
        assert_near(lower[0], np.linalg.cholesky(dense(op)[0]))
        assert np.isnan(lower[1].diagonal()).all()


def test_float32_may_be_asymmetric_by_its_rounding():
    matrix = np.array([[2, 1], [1 + 1e-6, 2]], "f4")
    lower = get(linalg.Dense(put(matrix, "f4")).cholesky().to_dense())
    assert_near(lower @ lower.T, matrix, 1e-6)


class Difference(linalg.LinearOperator):
    """A user's own operator: a shape and a product."""

    def __init__(self, n):
        super().__init__(n=n)
        self._set_shape(n, n)

    def _matvec(self, v):
        result = 3 * v
        result[..., 1:] -= v[..., :-1]
        result[..., :-1] -= v[..., 1:]
        return result


def test_an_operator_needs_only_a_shape_and_a_product():
    battery = Battery(Difference(5), 3 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1))
    battery.products()
    battery.solves()
    x, large = put(np.ones(10**5)), Difference(10**5)
    assert_near(large.solve(large @ x, solver=linalg.CG()), x, 1e-8)


def test_as_scipy():
    op = linalg.LowRankUpdate(linalg.Diag(put(np.arange(1.0, 31))), put(np.ones((30, 1))))
    wide = linalg.Toeplitz(put(np.arange(9.0)), put(np.ones(20)))
    solution, failed = scipy.sparse.linalg.cg(op.as_scipy(), np.ones(30), rtol=1e-12)
    assert not failed
    assert_near(solution, np.linalg.solve(dense(op), np.ones(30)), 1e-9)
    assert_close(scipy.sparse.linalg.eigsh(op.as_scipy(), 2)[0], np.linalg.eigvalsh(dense(op))[-2:])
    assert_close(scipy.sparse.linalg.svds(wide.as_scipy(), 1)[1], np.linalg.svd(dense(wide))[1][:1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.Diag(1), po.ShapeError, "diag needs at least 1"),
        (lambda: linalg.Dense([[1, np.inf]]), ValueError, r"matrix\[0, 1\] is inf"),
        (lambda: linalg.Identity(-1), ValueError, "n cannot be negative"),
        (lambda: linalg.Identity(2.0), TypeError, "n must be an integer"),
        (lambda: linalg.Triangular([[1, 2]]), po.ShapeError, "square"),
        (
            lambda: linalg.LowRankUpdate(linalg.Identity(3), [[1], [1]]),
            po.ShapeError,
            r"u \(2, 1\).*base \(3, 3\)",
        ),
        (lambda: linalg.LowRank([[1, 2]], [1]), po.ShapeError, "diag_update"),
        (lambda: linalg.LowRank([[1]], [1], core=[[1]]), ValueError, "not both"),
        (lambda: linalg.Sum([np.eye(2), np.eye(3)]), po.ShapeError, r"operators\[1\] \(3, 3\)"),
        (
            lambda: linalg.Composition([np.eye(2), np.eye(3)]),
            po.ShapeError,
            "axis -1 of operators.* axis -2 of operators",
        ),
        (lambda: linalg.Kronecker([]), ValueError, "empty"),
        (
            lambda: linalg.Sparse(put_sparse([[1, 0], [0, 0], [0, np.nan]])),
            ValueError,
            r"\[2, 1\] is nan",
        ),
        (lambda: linalg.Sparse(np.eye(2)), TypeError, "sparse matrix"),
        (
            lambda: linalg.KernelMatrix(squared_exponential, [[1]], width=1),
            TypeError,
            "length|width",
        ),
        (lambda: linalg.Identity(2) @ [1, 2, 3], po.ShapeError, r"x \(3,\)"),
        (lambda: linalg.Identity(2, [3]).matvec(np.ones((2, 2))), po.ShapeError, "batch"),
        (lambda: linalg.Dense([[1, 2]]).logdet(), po.ShapeError, "square"),
        (lambda: linalg.Dense([[1, 2], [0, 1]]).root(), LinAlgError, "not symmetric"),
        (lambda: linalg.Diag([[1], [-1]]).root(), LinAlgError, r"\(1,\) is not positive"),
        (lambda: linalg.Identity(2).solve([1, 1], solver="cg"), TypeError, "solver"),
        (lambda: linalg.Identity(2).logdet(solver=linalg.Lanczos), TypeError, "solver must"),
        (lambda: linalg.Identity(2, [2]).as_scipy(), po.ShapeError, "one matrix"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_empty_kronecker_product_is_definite():
    op = linalg.Kronecker([linalg.Diag(put([0.0, 1.0])), linalg.Identity(0)])
    assert op.is_positive_definite
    assert op.cholesky().shape == (0, 0)


def test_an_empty_multiple_by_zero_has_an_inverse():
    op = linalg.Kronecker([linalg.Diag(put([1.0, 2.0])), linalg.Identity(0)])
    assert (linalg.ScaledIdentity(0, 0).inverse() @ op).logdet() == 0
    assert linalg.ScaledIdentity(0, 0).inverse().parameters["multiplier"] == 0


def test_a_large_thin_congruence_has_a_root():
    a, middle = put(np.random.default_rng(0).normal(size=(10_000, 2))), put([[2.0, 1], [1, 2]])
    op = linalg.Dense(a) @ linalg.Dense(middle) @ linalg.Dense(a).T
    assert op.is_positive_definite is False
    assert_near(op.root() @ (op.root().T @ a), a @ middle @ (a.T @ a))
