import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.catalog.operators import OPERATORS
from tests.catalog.values import N, Values
from tests.linalg.battery import dense
from tests.support import assert_near, assert_same, put, put_sparse


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("Identity", "ScaledIdentity", "ScaledIdentity"),
        ("Identity", "Diag", "Diag"),
        ("Triangular", "Diag", "Triangular"),
        ("Triangular, upper", "Triangular, upper", "Triangular"),
        ("Triangular", "Triangular, upper", "Dense"),
        ("LowRank, k above n", "Diag", "LowRankUpdate"),
        ("LowRankUpdate, core", "LowRankUpdate, downdate", "LowRankUpdate"),
        ("Toeplitz", "ScaledIdentity", "Toeplitz"),
        ("Toeplitz, general", "Circulant", "Toeplitz"),
        ("Circulant", "Identity", "Circulant"),
        ("BlockDiag", "Diag", "BlockDiag"),
    ],
)
def test_sums_keep_structure(first, second, kind):
    a, b = OPERATORS[first](Values((2,))), OPERATORS[second](Values(seed=1))
    for total in (a + b, b - 2 * a):
        assert type(total).__name__ == kind
        assert isinstance(getattr(total, "base", linalg.Diag([1])), linalg.Diag)


def test_products_keep_structure():
    diag, lower = OPERATORS["Diag"](Values()), OPERATORS["Triangular"](Values())
    assert type(diag @ diag) is linalg.Diag
    assert {type(op) for op in (diag @ lower, lower @ diag, lower @ lower)} == {linalg.Triangular}
    assert type(diag @ OPERATORS["LowRankUpdate"](Values()) @ diag) is linalg.LowRankUpdate
    assert type(OPERATORS["Sparse"](Values()) + diag) is linalg.Sparse


@pytest.mark.parametrize("name", OPERATORS)
def test_a_batch_of_multipliers(name):
    op, multiplier = OPERATORS[name](Values((3,))), np.array([[-2.0], [0.5]])
    assert_near((put(multiplier) * op).to_dense(), multiplier[..., None, None] * dense(op))
    assert_near((np.float64(2) * op / 8).to_dense(), dense(op) / 4)


def test_add_takes_operators_arrays_and_sparse_matrices():
    op, matrix = OPERATORS["Diag"](Values((3,))), np.arange(16.0).reshape(N, N)
    operands = [(op, dense(op)), (put(matrix), matrix), (put_sparse(matrix), matrix)]
    alpha = np.array([[2.0], [-1.0]])
    for a, first in operands:
        for b, second in operands:
            total = linalg.add(a, b, alpha=put(alpha))
            is_array = type(put(0)) in (type(a), type(b))
            assert is_array != isinstance(total, linalg.LinearOperator)
            assert_near(
                total if is_array else total.to_dense(), first + alpha[..., None, None] * second
            )
    assert_near(put(matrix) - op, matrix - dense(op))


def test_add_writes_over_its_operand_only_when_asked():
    matrix = put(np.ones((2, 2)))
    assert_same(linalg.add(matrix, linalg.Identity(2)), [[2, 1], [1, 2]])
    assert linalg.add(linalg.Identity(2), matrix, alpha=3, out=matrix) is matrix
    with pytest.raises(po.ShapeError, match="out"):
        linalg.add(matrix, linalg.Identity(2, [3]), out=matrix)
    assert_same(matrix, [[4, 3], [3, 4]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda op: op + linalg.Identity(3),
            po.ShapeError,
            r"a \(2, 2, 2\) and axis -2 of b \(3, 3\)",
        ),
        (lambda op: op + linalg.Identity(2, [3]), po.ShapeError, "batches of a .*, b"),
        (lambda op: op + 1, po.ShapeError, "b must be an operator or a matrix"),
        (lambda op: op @ linalg.Identity(3), po.ShapeError, "axis -1 of a .* axis -2 of b"),
        (lambda op: op * op, TypeError, "@"),
        (lambda op: linalg.add(op, op, alpha="2"), TypeError, "alpha"),
        (lambda op: linalg.add(op, op, alpha=np.nan), ValueError, "alpha"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(linalg.Identity(2, [2]))


@pytest.mark.cpu_only
def test_pandas_on_the_left():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[1.0, 2], [3, 4]], index=["x", "y"], columns=["a", "b"])
    op = linalg.Toeplitz([1, 2], [1, 3, 4])
    assert_same((frame @ op).to_numpy(), frame.to_numpy() @ dense(op))
    assert list((frame @ op).index) == ["x", "y"]
    assert_same(frame.iloc[0] @ op, [1, 2] @ dense(op))
    assert_same((frame @ linalg.Diag(frame.iloc[0])).to_numpy(), [[1, 4], [3, 8]])
    for table in (frame, frame.iloc[0]):
        with pytest.raises(ValueError, match="labels"):
            table @ linalg.Diag(frame.iloc[0, ::-1])
    with pytest.raises(po.ShapeError, match="to_numpy"):
        frame @ linalg.Identity(2, [3])
    with pytest.raises(ValueError, match="to_numpy"):
        pd.DataFrame(np.ones((1, 10_000))) @ linalg.Identity(10_000)


def test_numpy_does_not_form_the_matrix():
    op = linalg.Identity(2, [3])
    assert np.asarray(op).shape == ()
    assert np.asarray(op)[()] is op
    assert np.array([op, op])[0] is op
    assert np.array([op, op], object)[1] is op


@pytest.mark.parametrize(("n", "k"), [(1, 2), (37, 1), (37, 9), (5, 0), (6, 20)])
def test_products_with_a_low_rank_cholesky_factor(n, k):
    v = Values((2,), (), (3, 1))
    op, x = linalg.LowRankUpdate(linalg.Diag(v(1, 2, n)), v(-1, 1, n, k)), v.host(-1, 1, n, 2)
    lower = np.linalg.cholesky(dense(op))
    assert_near(op.cholesky() @ put(x), lower @ x)
    assert_near(op.cholesky().T @ put(x), lower.mT @ x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("change", [lambda a: 2 * a, lambda a: a / 2, lambda a: -a, lambda a: a.T])
def test_multiples_and_transposes_keep_labels(change):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[1.0, 2], [3, 4]], list("ab"), list("cd"))
    op, x = change(linalg.Dense(frame)), pd.Series([1.0, 2], change(frame).columns)
    assert_near(op @ x, (change(frame) @ x).to_numpy())
    with pytest.raises(ValueError, match="disagree"):
        op @ x[::-1]
