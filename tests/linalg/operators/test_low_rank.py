"""Low-rank updates whose parts are far worse conditioned than the whole, against mpmath."""

import tracemalloc

import mpmath as mp
import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.support import assert_close, assert_near, get, put

EPS = np.finfo(float).eps


def hard_parts(seed):
    """A diagonal with zero, tiny and negative entries; factors that may be collinear or huge."""
    rng = np.random.default_rng(seed)
    n, k = rng.integers(2, 12), rng.integers(1, 5)
    d, u = rng.uniform(0.5, 2, n), rng.normal(size=(n, k))
    for i in rng.choice(n, rng.integers(min(k, n) + 1), replace=False):
        d[i] *= rng.choice([0, 1e-300, 1e-15, 1e-8, -1e-12, -0.1])
    d *= rng.choice([1, 1, 1, 1e-6])
    if seed % 5 == 0:
        d *= rng.choice([-1, 1], n)
    if seed % 7 == 0:
        u = np.column_stack([u, u[:, 0]]) * 100
    c = [np.ones(u.shape[1]), rng.choice([1, -1, 1, 2, 0], u.shape[1])][seed % 2].astype(float)
    return d, u, c, rng.normal(size=u.shape) if seed % 3 == 0 else None, rng.normal(size=n)


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_accuracy_follows_the_whole_matrix(first):
    checked = 0
    for d, u, c, v, x in map(hard_parts, range(first, first + 50)):
        with mp.workdps(60):
            whole = mp.diag(d) + mp.matrix(u) * mp.diag(c) * mp.matrix(u if v is None else v).T
            matrix = np.array(whole.tolist(), float)
            if (condition := np.linalg.cond(matrix)) > 1e11:
                continue
            solution, determinant = (
                np.array(list(mp.lu_solve(whole, mp.matrix(x))), float),
                mp.det(whole),
            )
        op = linalg.LowRankUpdate(
            linalg.Diag(put(d)), put(u), put(c), None if v is None else put(v)
        )
        allowed, checked = 2000 * EPS * condition, checked + 1
        assert_near(op.solve(put(x)), solution, allowed)
        assert_close(
            op.inv_quad(put(x)), x @ solution, 0, allowed * abs(x).sum() * abs(solution).max()
        )
        assert_close(op.slogdet()[0], float(mp.sign(determinant)))
        assert_close(op.slogdet()[1], float(mp.log(abs(determinant))), 0, allowed)
        assert_near(op.inverse().diagonal(), np.linalg.inv(matrix).diagonal(), 10 * allowed)
        assert (
            op.is_positive_definite == (v is None and np.linalg.eigvalsh(matrix).min() > 0)
            or not c.any()
        )
        if op.is_positive_definite:
            assert_near(op.root().to_dense() @ op.root().T.to_dense(), matrix)
    assert checked >= 25


def test_a_singular_base_of_another_kind():
    u = put([[1.0], [0.0], [2.0]])
    for base in (linalg.Circulant(put([2.0, -1, -1])), linalg.Circulant(put([2 + 1e-13, -1, -1]))):
        op = linalg.LowRankUpdate(base, u)
        matrix = get(op.to_dense())
        assert_near(op.solve([1, 2, 3]), np.linalg.solve(matrix, [1, 2, 3]))
        assert_close(op.logdet(), np.linalg.slogdet(matrix)[1])


def test_a_semidefinite_matrix_has_a_root():
    for op in (
        linalg.LowRankUpdate(linalg.Identity(3), put([[0.6], [0.8], [0]]), [-1]),
        linalg.LowRank(put([[1.0, 1], [2, 2], [3, 3], [4, 4]]), [2, -1]),
        linalg.LowRank(put([[1.0, 0], [2, 1], [3, 5]]), core=[[1, 1], [1, 1]]),
    ):
        assert op.is_positive_definite is False
        assert_near(op.root().to_dense() @ op.root().T.to_dense(), op.to_dense())


@pytest.mark.parametrize("first", [1, 1e-14, 0])
def test_many_small_members(first, target):
    rng = np.random.default_rng(0)
    d, u, x = rng.uniform(1, 2, (300, 9)), rng.normal(size=(300, 9, 3)), rng.normal(size=(300, 9))
    d[7, 0] = first
    cov = d[..., None] * np.eye(9) + u @ u.mT
    distance = (x * np.linalg.solve(cov, x[..., None])[..., 0]).sum(-1)
    expected = -(distance + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
    normal = po.MultivariateNormal(0, linalg.LowRankUpdate(linalg.Diag(put(d)), put(u)))
    assert_close(normal.log_prob(put(x)), expected)
    assert_close(normal.log_prob(put([x, x])), [expected] * 2)


def test_the_cholesky_factor_keeps_the_structure():
    rng = np.random.default_rng(0)
    d, u = rng.uniform(1, 2, (2, 10_000)), rng.normal(size=(10_000, 3))
    d[:, 70] = 0
    signs, x = [1, 2, -1e-6], put(rng.normal(size=10_000))
    op = linalg.LowRankUpdate(linalg.Diag(put(d)), put(u), signs)
    lower = op.cholesky()
    assert_near(lower.matvec(lower.T.matvec(x)), op.matvec(x))
    assert_near(lower.T.solvevec(lower.solvevec(x)), op.solvevec(x), 1e-9)
    assert_close(2 * lower.logdet(), op.logdet())
    corner = linalg.LowRankUpdate(linalg.Diag(put(d[:, :150])), put(u[:150]), signs)
    assert_near(corner.cholesky().to_dense(), np.linalg.cholesky(get(corner.to_dense())))


def test_a_large_update_of_rank_zero():
    n = 40_000
    op = linalg.LowRankUpdate(linalg.Diag(put(np.full(n, 2.0))), put(np.zeros((n, 0))))
    assert_close(op.solve(put(np.ones(n))), np.full(n, 0.5))
    assert_close(op.inv_quad(put(np.ones((9, n)))), np.full(9, n / 2))


def test_the_distance_survives_a_far_centre():
    rng = np.random.default_rng(0)
    cov = linalg.LowRankUpdate(linalg.Diag(put(rng.uniform(1, 2, 9))), put(rng.normal(size=(9, 2))))
    x = put(rng.integers(-9, 9, (40, 9)) / 4)
    assert_close(
        po.MultivariateNormal(2.0**40, cov).log_prob(x + 2.0**40),
        po.MultivariateNormal(0, cov).log_prob(x),
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("path", ["Woodbury", "zero", "downdate", "precision", "scale"])
def test_memory_stays_in_proportion_to_the_factor(path):
    n, rng = 50_000, np.random.default_rng(0)
    d, u = rng.uniform(1, 2, n), rng.normal(size=(n, 8))
    d[0] *= path != "zero"
    op = linalg.LowRankUpdate(linalg.Diag(d), u, [-1e-6] + [1] * 7 if path == "downdate" else None)
    tracemalloc.start()
    normal = po.MultivariateNormal(0, **{path if path in ("precision", "scale") else "cov": op})
    x = normal.sample(2, rng=0)
    typical = normal.log_prob(x) + normal.entropy()
    assert normal.condition([0, 1], x[0, :2]).stddev().shape == (n - 2,)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(typical).max() < 5 * (n / 2) ** 0.5
    assert peak < 60 * u.nbytes


def test_members_beside_an_asymmetric_one_have_their_own_definiteness():
    u, v = put([[1.0], [0.0]]), put([[[1.0], [0.0]], [[-3.0], [0.0]], [[0.0], [1.0]]])
    cov = linalg.LowRankUpdate(linalg.Identity(2), u, v=v)
    got = get(po.MultivariateNormal(0, cov, validate=False).log_prob(put([0.0, 0.0])))
    assert_close(got, [-np.log(2 * np.pi) - np.log(2) / 2, np.nan, np.nan])
    with pytest.raises(np.linalg.LinAlgError, match=r"\(1,\) is not positive definite"):
        cov.root()


def test_a_quadratic_form_that_overflows_is_infinite():
    op = linalg.LowRankUpdate(linalg.Diag(put([1.0, 2, 3])), put([[1.0], [2], [3]]))
    assert get(op.inv_quad(put([1e200, 0, 0]))) == np.inf
