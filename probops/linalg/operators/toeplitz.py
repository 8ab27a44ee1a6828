"""Toeplitz matrices: products by Fourier transform, solves by Levinson's recursion or pivoting."""

from __future__ import annotations

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import concatenate
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor
from probops.linalg.factors.definiteness import ASYMMETRIC, DEFINITE, EPS, INDEFINITE, SEMIDEFINITE
from probops.linalg.factors.fourier import fast_size, from_spectrum, spectrum_of
from probops.linalg.factors.levinson import Levinson
from probops.linalg.factors.pivoted_toeplitz import PivotedToeplitz
from probops.linalg.factors.refinement import refined
from probops.linalg.factors.scaling import in_range
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.circulant import Circulant
from probops.linalg.operators.constant_diagonals import ConstantDiagonals
from probops.objects.parameters import Param
from probops.runtime.caching import cached


class Toeplitz(ConstantDiagonals):
    """The matrix that is constant along its diagonals, with this first column and first row.

    Without `row` it is symmetric. As in SciPy, the first entry of `row` is not read.

    Examples
    --------
    >>> linalg.Toeplitz([1, 2], [1, 3, 4]).to_dense()
    array([[1., 3., 4.],
           [2., 1., 3.]])
    """

    column = Param(rank=1)
    row = Param(rank=1, optional=True)

    def __init__(
        self, column: ArrayLike, row: ArrayLike | None = None, *, validate: bool = True
    ) -> None:
        super().__init__(column=column, row=row, validate=validate)
        top = self.column if self.row is None else self.row
        self._set_shape(self.column.shape[-1], top.shape[-1])

    @cached
    def _row(self) -> Array:
        if self.row is None:
            return self.column
        if 0 in (self._rows, self._columns):
            return self.row
        return concatenate([self.column[..., :1], self.row[..., 1:]])

    @cached
    def _embedding(self) -> tuple[Array, int]:
        """The eigenvalues and size of a circulant matrix with this one in its corner."""
        size = fast_size(self._rows + self._columns)
        tail = self._row[..., :0:-1]
        gap = self._xp.zeros(size - self._rows - tail.shape[-1], self.dtype)
        return spectrum_of(concatenate([self.column, gap, tail]), size), size

    def _convolved(self, v: Array) -> Array:
        values, size = self._embedding
        return from_spectrum(values * spectrum_of(v, size), size)[..., : self._rows]

    def _transpose(self) -> LinearOperator:
        if self.row is None:
            return self
        return self._derive(Toeplitz, column=self._row, row=self.column)

    def _entries(self, rows: Array, columns: Array) -> Array:
        return concatenate([self.column, self._row[..., :0:-1]])[..., rows[:, None] - columns]

    def _scaled(self, multiplier: Array) -> LinearOperator:
        row = None if self.row is None else multiplier[..., None] * self.row
        return self._derive(Toeplitz, column=multiplier[..., None] * self.column, row=row)

    @cached
    def _recursion(self) -> Levinson:
        return Levinson(self.column, self._row)

    def _factorise(self) -> Factor:
        def checked(method: Levinson | PivotedToeplitz) -> Factor | None:
            return refined(method.solve, self._matvec, method.logdet, self._rows, first_error=1e-2)

        if 0 in self.shape:
            return super()._factorise()
        factor = checked(self._recursion) if self._recursion.is_stable.all() else None
        if factor is None and (pivoted := PivotedToeplitz(self.column, self._row)).is_regular:
            factor = checked(pivoted)
        return factor or super()._factorise()

    @cached
    def _circulant(self) -> LinearOperator:
        """The smallest symmetric circulant matrix with this one in its corner."""
        return self._derive(Circulant, column=concatenate([self.column, self.column[..., -2:0:-1]]))

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array | None:
        xp, is_mirrored = self._xp, self._is_mirrored(eps)
        # A corner is at least as definite as the whole.
        levels = self._circulant._definiteness(eps)
        if not (levels == DEFINITE).all():
            shares = self._recursion.pivots / abs(self.column[..., :1])
            is_sound = shares > 4 * self._rows * EPS
            # The first pivot that is not clearly positive decides, if it is clearly negative.
            is_first = xp.cumsum(~is_sound, axis=-1) - ~is_sound == 0
            is_indefinite = (is_first & (shares < -1e-3)).any(axis=-1)
            is_definite = is_sound.all(axis=-1)
            if not (is_definite | is_indefinite | (levels >= SEMIDEFINITE) | ~is_mirrored).all():
                return None
            levels = xp.where(is_definite, DEFINITE, xp.where(is_indefinite, INDEFINITE, levels))
        return xp.where(is_mirrored, levels, ASYMMETRIC)

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        if not (self._circulant._definiteness(eps) >= SEMIDEFINITE).all():
            return super()._root(eps)
        # The first rows of the circulant's root (Davies and Harte, 1987).
        column = self._circulant._root(eps).column  # type: ignore[attr-defined]
        column = self._xp.where(self._is_mirrored(eps)[..., None], column, self._xp.nan)
        return self._derive(Toeplitz, column=column[..., : self._rows], row=column)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        bands, n = g.bands(), self._columns
        column = bands[..., n - 1 :]
        row = concatenate([self._xp.zeros(1), bands[..., : n - 1][..., ::-1]])
        return {"column": column + row} if self.row is None else {"column": column, "row": row}
