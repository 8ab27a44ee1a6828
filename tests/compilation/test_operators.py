import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS, REGULAR_OPERATORS, band, low_rank
from tests.catalog.values import N, Values
from tests.compilation.matrices import check, flat
from tests.support import assert_near, few_on_the_stand_in, get, put

FEW = "LowRankUpdate", "Kronecker", "Sparse"


def normal(*shape):
    return put(np.random.default_rng(1).normal(size=shape))


@pytest.mark.sampled(33)
@few_on_the_stand_in("name", OPERATORS, FEW)
def test_every_method(name):
    op = OPERATORS[name](Values((2,)))

    def methods(op, right, left):
        results = [op.matvec(right), left @ op, op.diagonal(), op.to_dense()]
        if name in DEFINITE_OPERATORS | REGULAR_OPERATORS:
            results += [op.solvevec(right), op.inv_quad(right), *op.slogdet()]
        return results

    check(methods, op, normal(3, 1, op.shape[-1]), normal(op.shape[-2]))


@few_on_the_stand_in("name", DEFINITE_OPERATORS, FEW)
def test_algebra(name):
    other = low_rank(Values(seed=1))

    def algebra(op, t, x):
        total = t[0] * op + linalg.ScaledIdentity(N, t[1]) - linalg.Diag(x * x) / -3
        chain = (op @ other).T @ op.inverse()
        return total.logdet(), total.solve(x), chain @ x, chain.trace(), (-op + other.to_dense())

    check(algebra, DEFINITE_OPERATORS[name](Values()), put([1.5, 0.3]), normal(N))


@few_on_the_stand_in("name", OPERATORS, FEW)
def test_as_a_constant_and_as_a_result(name):
    op = OPERATORS[name](Values())
    x = normal(op.shape[-1], 2)
    product, multiple = po.jit(lambda own, x: (op @ x, own.T * x[0, 0]))(op, x)
    assert_near(product, op @ x)
    assert_near(multiple.to_dense(), op.to_dense().T * x[0, 0])


@few_on_the_stand_in("name", ["Diag", "Dense", "Sum", "Kronecker", "Toeplitz"], ["Sum"])
def test_roots(name):
    def roots(op, x):
        return op.root().to_dense(), op.cholesky() @ x, op.cholesky().logdet()

    check(roots, DEFINITE_OPERATORS[name](Values((2,))), normal(N))


@few_on_the_stand_in("name", ["Diag", "Dense", "Toeplitz"], ["Diag"])
def test_the_root_of_a_downdate(name):
    def square(op):
        root = op.root().to_dense()
        return root @ root.swapaxes(-1, -2)

    weights = put([[0.5, -0.01], [0.5, 2], [-0.01, -0.02]])
    check(square, linalg.LowRankUpdate(OPERATORS[name](Values()), normal(N, 2), weights))


class Reversal(linalg.LinearOperator):
    """Its hooks are in what no trace can follow."""

    _ranks = {"weights": 1}

    def __init__(self, weights, validate=True):
        super().__init__(weights=weights, validate=validate)
        self._set_shape(N, N)

    def _matvec(self, v):
        product = self.weights * v[..., ::-1]
        product[..., 0] *= 2
        return product


class Differentiable(Reversal):
    def _gradient(self, g, keys):
        return {"weights": g.at(put(range(N)), put(range(N)[::-1])) * put([2.0, 1, 1, 1])}


def test_a_users_operator():
    def methods(op, x):
        return op @ x, x @ op, (2 * op + linalg.Identity(N)).solve(x), op.slogdet()[1], op.trace()

    weights = put([1.0, 2, 3, 4])
    check(methods, Differentiable(weights), normal(N))
    assert_near(po.value_and_grad(lambda x: (Reversal(weights) @ x)[0])(weights)[1], [0, 0, 0, 2])
    with pytest.raises(TypeError, match="Reversal defines no _gradient"):
        po.value_and_grad(lambda t: (Reversal(t) @ weights).sum())(weights)


def test_iterative_solvers():
    op, x = low_rank(Values()), normal(N)
    check(lambda own, x: own.solve(x, solver=linalg.CG(rtol=1e-14)), op, x)
    both = po.jit(
        lambda t: ((t * op).solve(x, solver=linalg.CG()), (t * op).logdet(solver=linalg.Lanczos()))
    )
    assert_near(both(1.0)[1], op.logdet(solver=linalg.Lanczos()))
    assert np.isnan(get(flat(both(-1.0)))).all()
    assert np.isnan(get(flat(both(np.nan)))).all()
    with pytest.raises(TypeError, match="with no solver"):
        po.value_and_grad(lambda own: own.logdet(solver=linalg.Lanczos()))(op)


@few_on_the_stand_in("name", ["Diag", "Triangular", "Dense", "LowRankUpdate", "Sparse"], FEW)
def test_a_singular_matrix_solves_to_nan(name):
    op = OPERATORS[name](Values())
    solution, size = po.jit(lambda t: ((t * op).solve(normal(N)), (t * op).logdet()))(0.0)
    assert np.isnan(get(solution)).all()
    assert size == -np.inf


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda op: op.as_scipy(), "write op @ x"),
        (lambda op: linalg.add(op, op, out=np.empty((N, N))), "use what it returns"),
        (lambda op: linalg.pivoted_cholesky(op, 2), "outside the compiled function"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    with pytest.raises(TypeError, match=advice):
        po.jit(function)(band(Values()))


@pytest.mark.cpu_only
def test_a_long_run_of_arithmetic():
    def filtered(op, x):
        for _ in range(12):
            op = (op.inverse() + linalg.LowRank(x[:, None])).inverse() + linalg.Identity(N)
        return op.to_dense()

    check(filtered, low_rank(Values()), normal(N))
