"""Cotangents that are sums of outer products over rows of data."""

from __future__ import annotations

from typing import NamedTuple

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import transposed
from probops.linalg.base import LinearOperator
from probops.linalg.gradients.cotangents import Cotangent, Outer, Product


class Solved(NamedTuple):
    """Vectors along the first axis, ahead of the batch, and a matrix's solutions for them."""

    vectors: Array
    solutions: Array


def outer_sum(weights: Array, left: Array, right: Array) -> Outer:
    """The weighted sum, over the first axis, of the outer products of vectors."""
    return Outer(_columns(weights[..., None] * left), _columns(right), left is right)


def outer_of_solutions(inverse: Cotangent, weights: Array, left: Solved, right: Solved) -> Outer:
    plain = outer_sum(weights, left.solutions, right.solutions)
    if not inverse.is_stiff:
        return plain
    return _Stiff(plain, inverse, outer_sum(weights, left.vectors, right.vectors))


def _columns(vectors: Array) -> Array:
    return namespace(vectors).moveaxis(vectors, 0, -1)


class _Stiff(Outer):
    """``inverse @ source @ inverse``.

    Its solutions are huge, and cancel in a product with the operator's own factor. So that
    product is taken between their right-hand sides and the solution for the factor.
    """

    def __init__(self, plain: Outer, inverse: Cotangent, source: Outer) -> None:
        super().__init__(plain.left, plain.right, plain.is_symmetric)
        self.inverse, self.source = inverse, source

    def times(self, matrix: Array) -> Array:
        return self.left @ (transposed(self.source.right) @ self.inverse.times(matrix))

    def form(self, left: Array, right: Array) -> Array:
        solved = self.inverse.times(right)
        return self.source.form(solved if left is right else self.inverse.times(left), solved)

    @property
    def T(self) -> Outer:
        return self if self.is_symmetric else _Stiff(super().T, self.inverse, self.source.T)

    def scaled(self, weights: Array) -> Outer:
        return _Stiff(super().scaled(weights), self.inverse, self.source.scaled(weights))

    def after(self, op: LinearOperator) -> Cotangent:
        return Product(self, op)
