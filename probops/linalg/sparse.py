"""Sparse matrices, factorised on the CPU by SciPy's SuperLU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probops.backend.caching import cached
from probops.backend.devices import Array, first_index, move
from probops.backend.inputs import Operand, as_operand
from probops.backend.matrices import by_rows
from probops.backend.selection import Selection
from probops.backend.sparse import compressed_rows, is_sparse
from probops.linalg.base import LinearOperator
from probops.linalg.cotangents import Cotangent
from probops.linalg.dense_factor import Factor, FunctionFactor, LogDet
from probops.linalg.grades import ASYMMETRIC, DEFINITE, EPS, INDEFINITE
from probops.linalg.gradients import Gradients, Keys
from probops.shapes import Shape, ShapeError, Size, Spec


class _Pattern(NamedTuple):
    columns: Array
    starts: Array
    shape: tuple[int, int]


class _Stored(NamedTuple):
    """How this class passes a matrix to itself: new values in a known pattern."""

    values: Operand
    pattern: _Pattern


class Sparse(LinearOperator):
    """One SciPy or CuPy sparse matrix, in any format.

    Its key in `parameters`, ``"matrix"``, holds the stored values in CSR order. `replace` takes
    such values or another sparse matrix.

    Examples
    --------
    >>> import scipy.sparse
    >>> linalg.Sparse(scipy.sparse.diags_array([1.0, 2.0])).solve([2, 2])
    array([2., 1.])
    """

    _ranks = {"matrix": 1}
    _pattern: _Pattern

    def __init__(self, matrix: Any, *, validate: bool = True) -> None:
        values, pattern = matrix if isinstance(matrix, _Stored) else _read(matrix)
        is_checked = validate and not isinstance(values.array, Spec)
        if is_checked and (index := first_index(~values.placement.xp.isfinite(values.array))):
            row = int(np.searchsorted(pattern.starts, index[0], "right")) - 1
            entry = f"matrix[{row}, {pattern.columns[index]}] is {values.array[index]}"
            raise ValueError(f"Sparse: matrix must be finite, but {entry}")
        self._set(_inherited={"matrix": values.placement}, _pattern=pattern)
        super().__init__(matrix=values.array, validate=validate)
        self._set_shape(*pattern.shape)

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = given["matrix"]
        if is_sparse(values) or (isinstance(values, Spec) and values.ndim == 2):
            return {"matrix": values}
        values = values if isinstance(values, Operand) else as_operand(values, "Sparse: matrix")
        if not Shape(values.array.shape).is_compatible_with(self._pattern.columns.shape):
            expected = self._pattern.columns.shape
            raise ShapeError(
                f"Sparse: matrix stores values of shape {expected}, not {values.array.shape}"
            )
        return {"matrix": _Stored(values, self._pattern)}

    def _recipe(self) -> Callable[[], Any]:
        values, (*_, shape) = self._given["matrix"].array, self._pattern
        matrix = (
            Spec(shape, values.dtype)
            if self._is_abstract
            else compressed_rows(values, *self._pattern)
        )
        return partial(Sparse, matrix, validate=self._validate)

    def _select(self, selection: Selection) -> Any:
        shape = tuple(selection.take_shape(Shape(())))
        return self * Operand(self._xp.ones(shape, self.dtype), self._placement) if shape else self

    def _placed(self) -> tuple[Any, ...]:
        return *super()._placed(), *self._pattern

    @cached
    def _matrix(self) -> Any:
        return compressed_rows(vars(self)["matrix"], *self._pattern)

    @cached
    def _on_host(self) -> Any:
        return compressed_rows(move(vars(self)["matrix"], "cpu").copy(), *self._pattern)

    def _like(self, matrix: Any) -> Sparse:
        values, pattern = _read(matrix)
        placed = Operand(move(values.array, self._placement.device), self._placement)
        return self._derive(Sparse, matrix=_Stored(placed, pattern))

    def _matvec(self, v: Array) -> Array:
        def product(rows: Array) -> Array:
            if rows.size == 0 or self._rows == 0:
                return self._xp.zeros((len(rows), self._rows), self.dtype)
            return (self._matrix @ rows.T).T

        return by_rows(product, (), v)

    def _transpose(self) -> LinearOperator:
        return self._like(self._on_host.T)

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self._xp.asarray(self._on_host[move(rows, "cpu")][:, move(columns, "cpu")].toarray())

    def _diagonal(self) -> Array:
        return self._xp.asarray(self._on_host.diagonal())

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return (
            super()._scaled(multiplier)
            if multiplier.ndim
            else self._like(self._on_host * float(multiplier))
        )

    def _gram(self) -> LinearOperator:
        return self._like(self._on_host @ self._on_host.T)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        columns, starts, _ = self._pattern
        rows = np.repeat(np.arange(self._rows), np.diff(starts))
        return {"matrix": g.at(self._xp.asarray(rows), self._xp.asarray(columns))}

    def _factorise(self) -> Factor:
        if self._rows == 0:
            return super()._factorise()
        xp, lu = self._xp, self._definite_lu if self._asymmetry <= 4 * EPS else None
        if lu is None or not self._has_pivots(lu):
            lu = _superlu(self._on_host)
        if lu is None:
            return FunctionFactor(lambda: LogDet.of_pivots(xp.zeros(1)), lambda v: v * np.nan)
        upper = lu.U
        pivots = upper.diagonal()
        # A pivot is noise if it is no larger than the rounding of the products taken from it.
        taken = abs(lu.L).multiply(abs(upper).T).sum(axis=1)
        pivots = np.where(abs(pivots) <= 4 * EPS * self._rows**0.5 * np.ravel(taken), 0, pivots)
        sign, size = LogDet.of_pivots(pivots)
        logdet = LogDet(
            xp.asarray(sign * _parity(lu.perm_r) * _parity(lu.perm_c)), xp.asarray(size)
        )

        def solve(rows: Array) -> Array:
            return xp.asarray(lu.solve(move(rows, "cpu").T).T)

        return FunctionFactor(lambda: logdet, lambda v: by_rows(solve, (), v))

    @cached
    def _asymmetry(self) -> float:
        difference = (self._on_host - self._on_host.T).tocoo()
        units = np.sqrt(abs(self._on_host.diagonal()))
        shares = abs(difference.data) / (units[difference.row] * units[difference.col])
        return float(np.nanmax(shares, initial=0))

    @cached
    def _definite_lu(self) -> Any:
        """The factorisation with pivots from the diagonal, if it gets through."""
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
        lu = _superlu(self._on_host, **options, options={"SymmetricMode": True})
        return lu if lu is not None and (lu.perm_r == lu.perm_c).all() else None

    def _pivot_shares(self, lu: Any) -> Array:
        return lu.U.diagonal()[lu.perm_c] / abs(self._on_host.diagonal())

    def _has_pivots(self, lu: Any) -> bool:
        return bool((self._pivot_shares(lu) > 4 * self._rows * EPS).all())

    def _symmetry(self, eps: float) -> bool:
        return self._asymmetry <= eps**0.5

    def _known_grade(self, eps: float) -> Array | None:
        if not self._symmetry(eps):
            return self._xp.asarray(ASYMMETRIC)
        lu = self._definite_lu if self._rows else None
        if lu is not None and self._has_pivots(lu):
            return self._xp.asarray(DEFINITE)
        shares = None if lu is None else self._pivot_shares(lu)
        is_clear = shares is not None and (abs(shares) > eps**0.5).all()
        return self._xp.asarray(INDEFINITE) if is_clear else None

    def _root_columns(self) -> Size:
        return self._rows

    def _root(self, eps: float) -> LinearOperator:
        grade = self._known_grade(eps)
        if grade is None or grade != DEFINITE:
            return super()._root(eps)
        lu = self._definite_lu
        return self._like(lu.L.multiply(np.sqrt(lu.U.diagonal())).tocsr()[lu.perm_r])


def _read(matrix: Any) -> _Stored:
    if isinstance(matrix, Spec):  # Of the whole matrix, of which an unknown number is stored.
        rows, columns = matrix.shape.with_rank(2)
        stored = Spec([None], matrix.dtype)
        return _Stored(
            as_operand(stored, "Sparse: matrix"), _Pattern(stored, stored, (rows, columns))
        )
    if not is_sparse(matrix):
        raise TypeError(f"Sparse: matrix must be a sparse matrix, not {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ShapeError(f"Sparse: matrix must have two axes, but has shape {matrix.shape}")
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    pattern = _Pattern(move(rows.indices, "cpu"), move(rows.indptr, "cpu"), rows.shape)
    return _Stored(as_operand(rows.data, "Sparse: matrix"), pattern)


def _superlu(matrix: Any, **options: Any) -> Any:
    """``None`` where a pivot is exactly 0, or an entry not finite."""
    from scipy.sparse.linalg import splu

    try:
        return splu(matrix.tocsc(), **options) if np.isfinite(matrix.data).all() else None
    except RuntimeError:
        return None


def _parity(permutation: Array) -> int:
    """Its sign, from the number of its cycles."""
    from scipy.sparse.csgraph import connected_components

    n = len(permutation)
    graph = compressed_rows(
        np.ones(n), permutation.copy(), np.arange(n + 1, dtype=permutation.dtype), (n, n)
    )
    return -1 if (n - connected_components(graph)[0]) % 2 else 1
