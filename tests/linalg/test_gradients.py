"""The gradients of every operator's bilinear form and log determinant."""

import numpy as np
import pytest

from probops.linalg.gradients import form_gradient, logdet_gradient
from tests.catalog.operators import OPERATORS, OTHER_OPERATORS
from tests.catalog.values import Values
from tests.linalg.precise import assert_gradients, logdet, matrix_of, precise
from tests.support import put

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
