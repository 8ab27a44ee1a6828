"""Telling rounding from the matrix itself: singular matrices, mixed units and mixed precision."""

import pickle

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse, stats

import probops as po
from probops import linalg
from tests.linalg.battery import dense
from tests.support import assert_close, assert_near, get, put, put_sparse

LinAlgError = np.linalg.LinAlgError
LARGE = 10_000  # Past the dense fallback.
# Its mirrored entries are neighbouring float32 numbers.
UNEVEN = np.float32([[2, 0.7], [np.nextafter(np.float32(0.7), np.float32(1)), 1]])
STORED = pytest.mark.parametrize(
    "store", [lambda a: linalg.Dense(put(a)), lambda a: linalg.Sparse(put_sparse(a))]
)


def tridiagonal(n):
    return sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))


@STORED
def test_a_covariance_one_short_of_full_rank_is_singular(store):
    rng = np.random.default_rng(0)
    for a in rng.integers(-3, 4, (40, 8, 7)).astype(float):
        normal = po.MultivariateNormal(0, store(a @ a.T))
        assert normal.entropy() == -np.inf
        with pytest.raises(LinAlgError, match="singular"):
            normal.log_prob(put(a[:, 0]))


@STORED
def test_a_product_through_fewer_columns_is_singular(store):
    rng = np.random.default_rng(0)
    for a, b in rng.integers(-1, 2, (150, 2, 8, 7)).astype(float):
        assert store(a @ b.T).logdet() == -np.inf


@STORED
def test_a_pivot_made_of_earlier_rounding_is_singular(store):
    matrix = [
        [0, -1, 0, 1, -1, 0],
        [-1, -1, -1, 1, 0, -1],
        [-1, 0, 1, 0, 1, 0],
        [1, 1, 1, 0, -1, -1],
        [0, 0, 0, 0, 0, -1],
        [0, -1, 1, -1, 1, 1],
    ]
    assert store(np.array(matrix, float)).logdet() == -np.inf


@STORED
def test_an_ill_conditioned_matrix_is_regular(store):
    op = store(scipy.linalg.hilbert(10))
    assert op.is_positive_definite
    assert_close(op.logdet(), -121.26487, 1e-5)


def test_a_downdate_can_make_any_base_singular():
    rng, base = np.random.default_rng(0), tridiagonal(6).toarray()
    for z in rng.integers(1, 4, (10, 6)):
        multiple, u = base * (z @ base @ z), put(base @ z)[:, None]
        for op in (linalg.Toeplitz(put(multiple[0])), put_sparse(multiple)):
            with pytest.raises(LinAlgError, match="singular"):
                linalg.LowRankUpdate(op, u, [-1]).solve(put(np.ones(6)))


@pytest.mark.parametrize("size", [10, 1000])
def test_a_dominant_update_solves_through_its_base(size):
    base, u = tridiagonal(LARGE), size * np.vander(np.linspace(0, 1, LARGE), 3)
    op = linalg.LowRankUpdate(put_sparse(base), put(u))
    bands = np.repeat([[3.0], [-1.0]], LARGE, axis=1)
    lower = scipy.linalg.cholesky_banded(bands, lower=True)
    capacitance = np.eye(3) + u.T @ scipy.linalg.cho_solve_banded((lower, True), u)
    assert_close(op.logdet(), 2 * np.log(lower[0]).sum() + np.linalg.slogdet(capacitance)[1])
    x = np.random.default_rng(0).normal(size=LARGE)
    assert_near(op.solve(put(base @ x + u @ (u.T @ x))), x, 1e-13 * size**2)


def in_mixed_units(kind, rng):
    units = 2.0 ** np.array([-50, 40, 0, -20, 55, 10])[:, None]
    if kind == "Kronecker":
        a = rng.normal(size=(3, 5)) * units[:3]
        return linalg.Kronecker([put(a @ a.T), put([[2.0, 1], [1, 2]])]) + linalg.Identity(6)
    u = rng.normal(size=(6, 2)) * units
    u[4, 0] = 0
    base = linalg.Diag(put(units[:, 0] ** 2))
    return linalg.LowRankUpdate(base, put(u), v=put(u @ [[2, 1], [1, 3]]))


@pytest.mark.parametrize("kind", ["two factors", "Kronecker"])
def test_mixed_units(kind):
    rng = np.random.default_rng(0)
    op = in_mixed_units(kind, rng)
    units = np.sqrt(dense(op).diagonal())
    matrix, x = dense(op) / units / units[:, None], rng.normal(size=6)
    root = get(op.root().to_dense()) / units[:, None]
    assert_near(root @ root.T, matrix)
    assert_near(get(op.cholesky().to_dense()) / units[:, None], np.linalg.cholesky(matrix))
    for form, cov, sizes in ("cov", matrix, units), ("precision", np.linalg.inv(matrix), 1 / units):
        normal = po.MultivariateNormal(0, **{form: op})
        mean, _ = normal.impute(put(np.r_[np.nan, x[1:]] * sizes))
        assert_close(mean[0] / sizes[0], cov[0, 1:] @ np.linalg.solve(cov[1:, 1:], x[1:]), 1e-10)


def test_an_asymmetry_in_small_units_shows():
    u, v = put([[1e20, 0], [0, 1], [0, 0]]), put([[1e20, 0], [0, 1], [0, 1]])
    assert linalg.LowRank(u, v=v).is_symmetric is False


def test_the_inverse_of_a_nearly_symmetric_matrix_is_transposed():
    matrix = np.array([[2, 1 + 1e-9], [1, 1]])
    assert_near(linalg.Dense(put(matrix)).inverse().T.to_dense(), np.linalg.inv(matrix).T, 1e-14)


@pytest.mark.parametrize("name", ["core", "v"])
def test_a_float32_update_keeps_its_structure(name):
    rng = np.random.default_rng(0)
    u, x = rng.normal(size=(LARGE, 2)).astype("f") / 100, put(rng.normal(size=LARGE), "f")
    factor = put(UNEVEN if name == "core" else u @ UNEVEN)
    op = linalg.LowRankUpdate(linalg.Identity(LARGE), put(u), **{name: factor})
    lower = op.cholesky()
    assert_near(lower @ (lower.T @ x), op @ x, 1e-5)
    assert_near(op @ op.solve(x, solver=linalg.CG(preconditioner_rank=2)), x, 1e-5)


def test_a_float32_kronecker_product_keeps_its_structure():
    noise = linalg.Identity(2**14)
    op = linalg.Kronecker([put(UNEVEN / 2)] * 14) + noise
    x = put(np.random.default_rng(0).normal(size=2**14), "f")
    assert_near(op @ op.solve(x), x, 1e-4)


@pytest.mark.parametrize("wrap", [put, lambda matrix: linalg.Dense(put(matrix))])
def test_float32_rounding_is_excused_beside_float64(wrap):
    even, x = (UNEVEN.astype(float) + UNEVEN.T) / 2, np.array([1.0, 2.0])
    expected = stats.multivariate_normal(cov=even).logpdf(x)
    for loc in (0, put(np.zeros(2))):
        normal = pickle.loads(pickle.dumps(po.MultivariateNormal(loc, wrap(UNEVEN))))
        assert_close(normal.log_prob(put(x)), expected, 1e-7)
        assert_close(normal.marginal([0, 1]).log_prob(put(x)), expected, 1e-7)
        assert normal.condition([0, 1], put(x)).event_shape == (0,)
    wishart = po.Wishart(3, wrap(UNEVEN))
    assert_close(wishart.log_prob(put(np.eye(2))), stats.wishart(3, even).logpdf(np.eye(2)), 1e-7)
    flat = np.float32([[1, 1], [1, 1 - 2**-23]])
    draw = get(po.MultivariateNormal(put(np.zeros(2)), wrap(flat)).sample(rng=0))
    assert_close(draw[0], draw[1], 1e-6)


def test_float32_elsewhere_excuses_nothing():
    with pytest.raises(LinAlgError, match="not symmetric"):
        po.MultivariateNormal(put([0, 0], "f"), put(UNEVEN, float))


def test_a_gram_matrix_with_a_row_of_rounding_has_a_root():
    a = linalg.Toeplitz(put([0, 1.3, 0.7, -2.1]), put([0.0, 0, 0, 0, 0]))
    assert_near((a @ a.T).root().to_dense(), dense(a))
    assert_near((a @ linalg.Diag(put([4.0] * 5)) @ a.T).root().to_dense(), 2 * dense(a))
