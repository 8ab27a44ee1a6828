"""The gradients of every operator's bilinear form and log determinant."""

import numpy as np
import pytest
import scipy.sparse

from probops import linalg
from probops.formula import exp, sqrt
from probops.linalg.gradients.pullbacks import form_gradient, logdet_gradient
from probops.linalg.operators import kernel_matrix
from tests.catalog.operators import (
    OPERATORS,
    OTHER_OPERATORS,
    band,
    diag,
    kernel,
    low_rank,
    mirrored,
    symmetric_circulant,
)
from tests.catalog.values import N, Values
from tests.linalg.precise import assert_gradients, logdet, matrix_of, precise
from tests.support import assert_close, assert_near, put, put_sparse

BATCHES = pytest.mark.parametrize("batches", [(), ((2,), (), (2, 1)), ((), (2,))], ids=str)


def check_form(op, **options):
    rng, batch = np.random.default_rng(1), (1,) * len(op.batch_shape)
    left, right = rng.normal(size=(3, *batch, op.shape[-2])), rng.normal(size=op.shape[-1])
    right = right + rng.normal(size=(3, *op.batch_shape, op.shape[-1]))
    outer = (precise(left)[..., None] * precise(right)[..., None, :]).sum(axis=0)
    gradients = form_gradient(op, put(left), put(right), list(op.parameters))
    assert list(gradients) == list(op.parameters)
    assert_gradients(
        gradients, lambda v: (outer * matrix_of(op, v)).sum(), op.parameters, **options
    )


def check_logdet(op, **options):
    weights = np.random.default_rng(2).uniform(1, 2, tuple(op.batch_shape))
    gradients = logdet_gradient(op, put(weights), list(op.parameters))
    assert list(gradients) == list(op.parameters)
    assert_gradients(
        gradients, lambda v: np.sum(weights * logdet(matrix_of(op, v))), op.parameters, **options
    )


@BATCHES
@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator(name, batches):
    op = OPERATORS[name](Values(*batches))
    check_form(op)
    if name not in OTHER_OPERATORS:
        check_logdet(op)


def kronecker(v):
    return linalg.Kronecker([v.definite(2), v.definite(2)])


def noise(v):
    return linalg.ScaledIdentity(N, v(1, 2))


def blocks(v):
    return linalg.BlockDiag([low_rank(v, 3), v.definite(1)])


def tall(v):
    return linalg.Dense(v(-1, 1, N, 2))


NESTED = {
    "Toeplitz and noise": lambda v: linalg.Sum([linalg.Toeplitz(v.peaked()), noise(v)]),
    "Circulant and Toeplitz": lambda v: linalg.Sum(
        [symmetric_circulant(v), linalg.Toeplitz(v.peaked(), v(0, 1, N))]
    ),
    "Toeplitz with a zero diagonal": lambda v: linalg.Toeplitz(put([0, 1.0]), put([5, 2.0])),
    "Sparse and a diagonal": lambda v: linalg.Sum([band(v), diag(v)]),
    "blocks and a diagonal": lambda v: linalg.Sum([blocks(v), diag(v)]),
    "blocks and a product": lambda v: linalg.Sum([blocks(v), kronecker(v), kernel(v)]),
    "Kronecker, noise and an update": lambda v: linalg.Sum(
        [kronecker(v), noise(v), linalg.LowRank(v(-1, 1, N, 1))]
    ),
    "update of Kronecker": lambda v: linalg.LowRankUpdate(kronecker(v), v(-1, 1, N, 1)),
    "update of blocks": lambda v: linalg.LowRankUpdate(blocks(v), v(-1, 1, N, 1)),
    "update of diagonal factors": lambda v: linalg.LowRankUpdate(
        linalg.Kronecker([diag(v, 2), diag(v, 2)]), v(-1, 1, N, 1)
    ),
    "update of a singular base": lambda v: linalg.LowRankUpdate(
        linalg.Toeplitz(put(np.ones(2))), v(-1, 1, 2, 1)
    ),
    "update of a multiple": lambda v: linalg.LowRankUpdate(band(v) * v(1, 2), v(-1, 1, N, 1)),
    "update of an inverse": lambda v: linalg.LowRankUpdate(low_rank(v).inverse(), v(-1, 1, N, 1)),
    "general core and v": lambda v: linalg.LowRankUpdate(
        diag(v), v(-0.3, 0.3, N, 2), v=v(-1, 1, N, 2), core=v(-1, 1, 2, 2)
    ),
    "thin product and noise": lambda v: linalg.Sum([mirrored(tall(v), diag(v, 2)), noise(v)]),
    "projection": lambda v: mirrored(linalg.Dense(v(-1, 1, 2, N)), linalg.Toeplitz(v.peaked())),
    "Gram of a row": lambda v: mirrored(low_rank(v).root()),
    "inverse of a general matrix": lambda v: linalg.Toeplitz(v.peaked(), v(0, 1, N)).inverse(),
    "square of rectangles": lambda v: linalg.BlockRow([tall(v), tall(v)]).T,
    "factors of products": lambda v: linalg.Kronecker(
        [mirrored(linalg.Triangular(v.dominant(2))), low_rank(v, 2).inverse()]
    ),
}


@BATCHES
@pytest.mark.parametrize("name", NESTED)
def test_nested_operators(name, batches):
    op = NESTED[name](Values(*batches))
    check_form(op)
    check_logdet(op)


@pytest.mark.parametrize("name", OPERATORS)
def test_each_key_alone_and_an_empty_batch(name):
    op, empty = OPERATORS[name](Values()), OPERATORS[name](Values((0,)))
    left, right = (put(np.arange(1.0, n + 1)) for n in op.shape[-2:])
    together = form_gradient(op, left, right, list(op.parameters))
    for key in op.parameters:
        (alone,) = form_gradient(op, left, right, [key]).values()
        assert_near(alone, together[key], 1e-14)
    for key, array in empty.parameters.items() if empty.batch_shape else ():
        assert_close(form_gradient(empty, left, right, [key])[key], np.zeros(array.shape))


def test_entries_that_are_not_read_get_zero():
    v, ones = Values(), put(np.ones(N))
    triangle = form_gradient(linalg.Triangular(v.dominant()), ones, ones, ["matrix"])["matrix"]
    assert_close(triangle, np.tri(N))
    row = form_gradient(linalg.Toeplitz(v.peaked(), v.peaked()), ones, ones, ["row"])["row"]
    assert_close(row, [0, 3, 2, 1])


def exponential(squared_distance, length):
    return exp(-sqrt(squared_distance) / length)


def test_a_kernel_with_a_cusp():
    op = linalg.KernelMatrix(exponential, put([[0.0], [3.0]]), length=2)
    gradients = form_gradient(op, put(np.ones(2)), put(np.ones(2)), ["points", "length"])
    assert_close(gradients["points"], np.exp(-1.5) * np.array([[1], [-1]]))
    assert_close(gradients["length"], 1.5 * np.exp(-1.5))


def test_a_kernel_in_blocks(monkeypatch):
    monkeypatch.setattr(kernel_matrix, "BLOCK", 8)
    op = kernel(Values((2,)))
    check_form(op, each_entry=True)
    check_logdet(op)


def test_an_operator_without_the_hook_says_so():
    class Reversal(linalg.LinearOperator):
        _ranks = {"weights": 1}

        def __init__(self, weights):
            super().__init__(weights=weights)
            self._set_shape(2, 2)

        def _matvec(self, v):
            return self.weights * v[..., ::-1]

    op = linalg.Sum([Reversal(put([1.0, 1.0])), linalg.Diag(put([2.0, 2.0]))])
    with pytest.raises(NotImplementedError, match=r"Reversal defines no _gradient.*'weights'"):
        logdet_gradient(op, 1.0, ["operators.0.weights"])
    assert_close(logdet_gradient(op, 1.0, ["operators.1.diag"])["operators.1.diag"], [2 / 3] * 2)


def test_past_the_dense_limit_a_sparse_matrix_has_its_gradients():
    n = 10_000
    op, ones = linalg.Sparse(put_sparse(2 * scipy.sparse.eye_array(n))), put(np.ones(n))
    assert_close(logdet_gradient(op, 1.0, ["matrix"])["matrix"], ones / 2)
    assert_close(form_gradient(op, ones, ones, ["matrix"])["matrix"], ones)
