"""Sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, first_index, move
from probops.arrays.inputs import Operand, as_operand
from probops.arrays.matrices import by_rows
from probops.arrays.selection import Selection
from probops.arrays.sparse import compressed_rows, is_sparse
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.factors.scaling import in_range, is_extreme, middle
from probops.linalg.factors.sparse import StoredSparse
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.runtime.caching import cached
from probops.shapes import Shape, ShapeError, Size, Spec


class _Pattern(NamedTuple):
    columns: Array
    starts: Array
    shape: tuple[int, int]


class _Compressed(NamedTuple):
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
        values, pattern = matrix if isinstance(matrix, _Compressed) else _read(matrix)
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
        return {"matrix": _Compressed(values, self._pattern)}

    def _recipe(self) -> Callable[[], Any]:
        values = self._given["matrix"].array
        if self._is_abstract:
            matrix = Spec(self._pattern.shape, values.dtype)
        else:
            matrix = compressed_rows(values, *self._pattern)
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
        return self._derive(Sparse, matrix=_Compressed(placed, pattern))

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
        if multiplier.ndim:
            return super()._scaled(multiplier)
        return self._like(self._on_host * float(multiplier))

    def _gram(self) -> LinearOperator:
        return self._like(self._on_host @ self._on_host.T)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        columns, starts, _ = self._pattern
        rows = np.repeat(np.arange(self._rows), np.diff(starts))
        return {"matrix": g.at(self._xp.asarray(rows), self._xp.asarray(columns))}

    @cached
    def _superlu(self) -> StoredSparse:
        return StoredSparse(self._on_host)

    def _magnitude(self) -> Array | None:
        sizes = abs(vars(self)["matrix"])
        if not is_extreme(sizes).any():
            return None
        return self._xp.asarray(middle(np.ravel(abs(self._on_host).max(axis=1).toarray())))

    def _factorise(self) -> Factor:
        return self._superlu.factor(self._xp) if self._rows else super()._factorise()

    def _symmetry(self, eps: float) -> bool:
        return self._superlu.is_symmetric(eps)

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array | None:
        level = self._superlu.definiteness(eps)
        return None if level is None else self._xp.asarray(level)

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        if self._superlu.definiteness(eps) != DEFINITE:
            return super()._root(eps)
        return self._like(self._superlu.root())

    def _root_columns(self) -> Size:
        return self._rows


def _read(matrix: Any) -> _Compressed:
    if isinstance(matrix, Spec):  # Of the whole matrix, of which an unknown number is stored.
        rows, columns = matrix.shape.with_rank(2)
        stored = Spec([None], matrix.dtype)
        pattern = _Pattern(stored, stored, (rows, columns))
        return _Compressed(as_operand(stored, "Sparse: matrix"), pattern)
    if not is_sparse(matrix):
        raise TypeError(f"Sparse: matrix must be a sparse matrix, not {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ShapeError(f"Sparse: matrix must have two axes, but has shape {matrix.shape}")
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    pattern = _Pattern(move(rows.indices, "cpu"), move(rows.indptr, "cpu"), rows.shape)
    return _Compressed(as_operand(rows.data, "Sparse: matrix"), pattern)
