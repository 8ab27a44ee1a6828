import numpy as np
import pytest

from probops import linalg
from tests.catalog.operators import DEFINITE_OPERATORS, squared_exponential
from tests.catalog.values import Values
from tests.linalg.battery import dense
from tests.support import assert_close, assert_near, assert_same, get, put

LinAlgError = np.linalg.LinAlgError


@pytest.fixture(scope="module")
def process():
    points = put(np.random.default_rng(0).uniform(0, 9, (300, 2)))
    kernel = linalg.KernelMatrix(squared_exponential, points, length=put([1.0, 2.0]))
    return kernel + 0.05 * linalg.Identity(300)


@pytest.mark.parametrize("name", DEFINITE_OPERATORS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_definite_operator(name, dtype):
    op = DEFINITE_OPERATORS[name](Values((2,), dtype=dtype))
    b, tolerance = put(np.arange(12).reshape(4, 3), dtype), 1e-8 if dtype == "float64" else 1e-5
    for rank in (0, 2, 9):
        assert_near(op.solve(b, solver=linalg.CG(preconditioner_rank=rank)), op.solve(b), tolerance)
    value, stderr = linalg.Lanczos(preconditioner_rank=1).estimate(op)
    assert (abs(get(value - op.logdet())) <= 5 * get(stderr) + tolerance).all()
    factor = get(linalg.pivoted_cholesky(op, 6))
    assert factor.shape == (*op.batch_shape, 4, 6)
    assert_near(factor @ factor.mT, dense(op), tolerance)


def test_cg_meets_its_tolerance_for_each_right_hand_side(process):
    b = (
        np.random.default_rng(1).normal(size=(3, 1, 300))
        * np.array([0, 1e-200, 1e200])[:, None, None]
    )
    x = get(process.solvevec(put(b), solver=linalg.CG(rtol=1e-8)))
    residual = (dense(process) @ x[..., None])[..., 0] - b
    assert (abs(residual).max(-1) <= 1e-8 * abs(b).sum(-1)).all()
    ones = put(np.ones(300))
    assert_close(process.inv_quad(ones, solver=linalg.CG()), process.inv_quad(ones), 1e-9)


def test_the_preconditioner_saves_iterations(process):
    ones = put(np.ones(300))
    process[1].solve(ones, solver=linalg.CG(maximum_iterations=30, preconditioner_rank=64))
    with pytest.raises(LinAlgError, match=r"after 30 iterations the relative residual is \d"):
        process[1].solve(ones, solver=linalg.CG(maximum_iterations=30, preconditioner_rank=0))


def test_the_standard_error_is_honest(process):
    op = linalg.Dense(process[0].to_dense())
    estimates = [linalg.Lanczos(probes=16, seed=seed).estimate(op) for seed in range(20)]
    scores = np.array([get((value - op.logdet()) / stderr) for value, stderr in estimates])
    assert abs(scores.mean()) < 1
    assert 0.5 < scores.std() < 2
    assert_same(op.logdet(solver=linalg.Lanczos(probes=16, seed=0)), estimates[0].value)
    with pytest.raises(LinAlgError, match="did not converge"):
        op.logdet(solver=linalg.Lanczos(maximum_iterations=9))


@pytest.mark.parametrize("rank", [0, 1])
def test_what_is_not_definite_is_refused(rank):
    indefinite = linalg.Dense(put([np.eye(2), [[1, 2], [2, 1]]]))
    with pytest.raises(LinAlgError, match=r"\(1,\) is not positive definite"):
        indefinite.solve([1, -2], solver=linalg.CG(preconditioner_rank=rank))
    with pytest.raises(LinAlgError, match=r"\(1,\) is not positive definite"):
        indefinite.logdet(solver=linalg.Lanczos(preconditioner_rank=rank))
    with pytest.raises(LinAlgError, match="symmetric"):
        linalg.Dense(put([[1, 2], [0, 1]])).solve([1, 1], solver=linalg.CG())


def test_pivoted_cholesky_stops_at_the_rank():
    factor = get(linalg.pivoted_cholesky(linalg.LowRank(put([[0.1], [0.7], [0.3]])), 3))
    assert_close(factor, [[0.1, 0, 0], [0.7, 0, 0], [0.3, 0, 0]])
