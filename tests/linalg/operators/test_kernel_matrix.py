"""A kernel matrix is its function as that was when the matrix was built."""

import numpy as np

from probops import linalg
from probops.formula import exp
from tests.support import assert_close, put


class Decay:
    length = 1.0

    def __call__(self, squared_distance):
        return exp(-squared_distance / self.length)


def test_each_matrix_keeps_the_function_that_it_was_given():
    decay, points, matrices = Decay(), put([[0.0], [1.0]], "float32"), {}
    for decay.length in (1.0, 10.0, 3.0):
        matrices[decay.length] = linalg.KernelMatrix(decay, points)
    for length, op in matrices.items():
        assert op.function is decay
        for same in (op, op.to(dtype="float64"), op[None][0], op.replace({"points": points + 1})):
            assert_close(same.to_dense()[0, 1], np.exp(-1 / length), 1e-6)
        assert_close(op.logdet(), np.log1p(-np.exp(-2 / length)), 1e-6)


def test_a_product_of_two_editions_is_not_taken_for_a_square():
    decay, points = Decay(), put([[0.0], [1.0], [3.0]])
    first = linalg.KernelMatrix(decay, points)
    decay.length = 5.0
    assert (first @ linalg.KernelMatrix(decay, points)).is_symmetric is None
