"""Circulant matrices, which the Fourier transform diagonalises."""

from __future__ import annotations

import math

from probops.arrays.devices import Array, cast
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import concatenate, largest
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import ASYMMETRIC, EPS, Eigenvalues
from probops.linalg.factors.fourier import from_spectrum, spectrum_of
from probops.linalg.factors.scaling import in_range
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.constant_diagonals import ConstantDiagonals
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Size


class Circulant(ConstantDiagonals):
    """The matrix whose first column is `column`, each further one being the last rolled down.

    Examples
    --------
    >>> linalg.Circulant([1, 2, 3]).to_dense()
    array([[1., 3., 2.],
           [2., 1., 3.],
           [3., 2., 1.]])
    """

    column = Param(rank=1)

    def __init__(self, column: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(column=column, validate=validate)
        self._set_shape(self.column.shape[-1], self.column.shape[-1])

    @cached
    def _eigenvalues(self) -> Array:
        """One of each conjugate pair."""
        return spectrum_of(self.column, self._rows)

    @cached
    def _spectrum(self) -> Eigenvalues:
        noise = 2 * EPS * math.log2(self._rows + 2) * largest(self._eigenvalues)[..., None]
        return Eigenvalues(self._eigenvalues, noise)

    def _with_eigenvalues(self, values: Array) -> LinearOperator:
        return self._derive(Circulant, column=cast(from_spectrum(values, self._rows), self.dtype))

    @cached
    def _row(self) -> Array:
        return self.column[..., -self._xp.arange(self._rows)]

    def _convolved(self, v: Array) -> Array:
        return from_spectrum(self._eigenvalues * spectrum_of(v, self._rows), self._rows)

    def _transpose(self) -> LinearOperator:
        return self._derive(Circulant, column=self._row)

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self.column[..., rows[:, None] - columns]

    def _factorise(self) -> Factor:
        n, values = self._rows, self._eigenvalues

        def logdet() -> LogDet:
            # The first is real, and for even n the last; each of the others stands for a pair.
            unpaired = values[..., :: max(n // 2, 1)] if n % 2 == 0 else values[..., :1]
            pairs = LogDet.of_pivots(abs(values[..., 1 : (n + 1) // 2]))
            is_singular = self._spectrum.is_singular()
            return LogDet.of_pivots(unpaired.real).times(pairs, 2).zero_where(is_singular)

        return FunctionFactor(logdet, lambda v: from_spectrum(spectrum_of(v, n) / values, n))

    @in_range(-1)
    def _inverse(self) -> LinearOperator:
        if self._is_traced:
            return super()._inverse()
        is_singular = self._precise._is_singular[..., None]
        return self._with_eigenvalues(self._xp.where(is_singular, math.nan, 1 / self._eigenvalues))

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array:
        return self._xp.where(self._is_mirrored(eps), self._spectrum.definiteness(eps), ASYMMETRIC)

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        is_mirrored = self._is_mirrored(eps)[..., None]
        return self._with_eigenvalues(
            self._xp.where(is_mirrored, self._spectrum.roots(eps), math.nan)
        )

    def _root_columns(self) -> Size:
        return self._rows

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._derive(Circulant, column=multiplier[..., None] * self.column)

    def _gram(self) -> LinearOperator:
        return self._with_eigenvalues(abs(self._eigenvalues) ** 2)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        bands, n = g.bands(), self._columns
        above = concatenate([self._xp.zeros(1), bands[..., : n - 1]])
        return {"column": bands[..., n - 1 :] + above}
