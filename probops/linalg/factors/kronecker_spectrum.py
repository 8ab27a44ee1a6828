"""A Kronecker product of symmetric factors, plus a multiple of the identity, by its eigenvalues.

Its eigenvectors are the Kronecker product of the factors' own, whatever the multiple is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.matrices import decompose, largest
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import EPS, Eigenvalues
from probops.linalg.gradients.cotangents import Cotangent, Outer
from probops.linalg.gradients.pullbacks import Inverted
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag

if TYPE_CHECKING:
    from probops.linalg.operators.kronecker import Kronecker


def kron(vectors: list[Array]) -> Array:
    """The Kronecker product along the last axis."""
    total = vectors[0]
    for vector in vectors[1:]:
        grid = total[..., :, None] * vector[..., None, :]
        total = grid.reshape((*grid.shape[:-2], grid.shape[-2] * grid.shape[-1]))
    return total


class Spectrum(NamedTuple):
    product: Kronecker
    pairs: list[tuple[Array, ...]]
    """The eigenvalues and eigenvectors of each factor."""
    vectors: LinearOperator
    eigenvalues: Eigenvalues

    @classmethod
    def of(cls, product: Kronecker) -> Spectrum:
        pairs = [decompose("eigh", op._stored.symmetric_part) for op in product.operators]
        values = kron([values for values, _ in pairs])
        size = sum(op._rows for op in product.operators)
        noise = 4 * EPS * size**0.5 * largest(values)[..., None]
        vectors = _of_matrices(product, [vectors for _, vectors in pairs])
        return cls(product, pairs, vectors, Eigenvalues(values, noise))

    def shifted(self, level: Array) -> Spectrum:
        values, noise = self.eigenvalues
        return self._replace(eigenvalues=Eigenvalues(values + level, noise))

    def factor(self) -> Factor:
        vectors, values = self.vectors, self.eigenvalues.values
        return FunctionFactor(
            lambda: LogDet.of_pivots(values).zero_where(self.eigenvalues.is_singular()),
            lambda v: vectors._matvec(vectors.T._matvec(v) / values),
        )

    def root(self, eps: float) -> LinearOperator:
        return self.vectors @ self.product._derive(Diag, diag=self.eigenvalues.roots(eps))


class InvertedSpectrum(Inverted):
    def __init__(self, op: LinearOperator, spectrum: Spectrum) -> None:
        super().__init__(op)
        self.product, self.pairs = spectrum.product, spectrum.pairs
        self.reciprocals = 1 / spectrum.eigenvalues.values

    def diagonal(self) -> Array:
        squares = _of_matrices(self.product, [vectors**2 for _, vectors in self.pairs])
        return squares._matvec(self.reciprocals)

    def factor(self, product: Kronecker, position: int) -> Cotangent:
        if not self.product._equals(product):
            return super().factor(product, position)
        values, vectors = [values for values, _ in self.pairs], self.pairs[position][1]
        size = vectors.shape[-1]
        values[position] = self.op._xp.ones(size)
        terms = (kron(values) * self.reciprocals)[..., None]
        weights = self.product._along(position, terms, size).sum(axis=-1)
        return Outer(vectors * weights[..., None, :], vectors, is_symmetric=True)


def _of_matrices(like: Kronecker, matrices: list[Array]) -> LinearOperator:
    factors = tuple(like._derive(Dense, matrix=matrix) for matrix in matrices)
    return like._derive(linalg.Kronecker, operators=factors)
