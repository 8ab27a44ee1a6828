import numpy as np

from probops import linalg
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS, REGULAR_OPERATORS, low_rank
from tests.catalog.values import N, Values
from tests.compilation.matrices import check
from tests.support import few_on_the_stand_in, put

FEW = "LowRankUpdate", "Kronecker", "Sparse"


def normal(*shape):
    return put(np.random.default_rng(1).normal(size=shape))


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
