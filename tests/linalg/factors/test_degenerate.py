"""Matrices that are singular or indefinite, where rounding could hide it."""

import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.support import assert_near, get, put, put_sparse

BASES = {
    "Toeplitz": lambda c: linalg.Toeplitz(put(c)),
    "Circulant": lambda c: linalg.Circulant(put(c + c[-np.arange(len(c))])),
    "Sparse": lambda c: linalg.Sparse(put_sparse(get(linalg.Toeplitz(c).to_dense()))),
    "Kronecker": lambda c: linalg.Kronecker([linalg.Toeplitz(put(c)), put([[2.0, 1], [1, 2]])]),
}


@pytest.mark.parametrize("name", BASES)
def test_an_exactly_singular_downdate(name):
    rng = np.random.default_rng(0)
    for _ in range(60):
        base = BASES[name](np.r_[16.0, rng.integers(-2, 3, rng.integers(1, 6))])
        matrix = get(base.to_dense())
        x = np.r_[1, rng.integers(-2, 3, len(matrix) - 1)]
        # In whole numbers, (x' B x) B - (B x) (B x)' sends x to 0.
        op = float(x @ matrix @ x) * base - linalg.LowRank(put(matrix @ x)[:, None])
        assert get(op.logdet()) == -np.inf
        assert not op.is_positive_definite
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            op.solve(put(x))


def test_a_nearly_singular_downdate_beside_a_singular_one():
    column, weights = np.array([4.0, 1, 0.5]), np.array([[-0.25], [-0.25 + 2**-36], [1]])
    op = linalg.LowRankUpdate(linalg.Toeplitz(put(column)), put(column[:, None]), put(weights))
    assert get(op.logdet())[0] == -np.inf
    assert_near(op.logdet()[1:], np.linalg.slogdet(get(op.to_dense()))[1][1:], 1e-5)
    assert_near(op[1].logdet(), op.logdet()[1], 1e-5)


@pytest.mark.parametrize("n", [3, 5, 11, 40])
def test_a_zero_row_of_a_product_by_transforms(n):
    rng = np.random.default_rng(0)
    for _ in range(10):
        a = linalg.Toeplitz(put(np.r_[0, 2, rng.normal(size=n - 2) / n]), put(np.zeros(n)))
        lower, other = get(a.to_dense()), linalg.Diag(put(np.arange(n, dtype=float)))
        for op, expected in (
            (a @ a.T + other, lower @ lower.T + np.diag(np.arange(n))),
            (linalg.Dense(a @ put(lower.T)), lower @ lower.T),
            (a @ linalg.Dense(put(lower.T)), lower @ lower.T),
            (linalg.Dense(a @ (a.T @ put(np.eye(n)))), lower @ lower.T),
        ):
            root = get(op.root().to_dense())
            assert_near(root @ root.T, expected)
            assert op.is_symmetric is not False


def test_a_product_by_transforms_keeps_a_small_entry():
    x = np.ones(10**6)
    x[7] = 5e-13
    assert abs(get(linalg.Toeplitz(put(np.eye(1, len(x))[0])) @ put(x))[7] - 5e-13) < 1e-14


@pytest.mark.parametrize("form", ["cov", "precision"])
@pytest.mark.parametrize("is_low_rank", [False, True])
def test_an_indefinite_normal_has_no_conditional(form, is_low_rank):
    u, weights = put([[1.0], [1], [0.5]]), put([[-0.75], [0.75]])
    op = linalg.LowRankUpdate(linalg.Identity(3), u, weights)
    normal = po.MultivariateNormal(
        0, **{form: op if is_low_rank else op.to_dense()}, validate=False
    )
    cov = get((op if form == "cov" else op.inverse()).to_dense())[1]
    expected = np.diag(cov)[1:] - cov[0, 1:] ** 2 / cov[0, 0]
    imputed = normal.impute(put([1, np.nan, np.nan]))[1][:, 1:] ** 2
    for variance in (normal.condition([0], put([1.0])).variance(), imputed):
        assert np.isnan(get(variance)[0]).all()
        assert_near(variance[1], expected)
