"""Sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from probops import linalg
from probops.arrays.devices import Array, move
from probops.arrays.inputs import Operand
from probops.arrays.matrices import by_rows
from probops.arrays.selection import Selection
from probops.arrays.sparse import (
    Compressed,
    Pattern,
    check_entries,
    compressed_rows,
    in_pattern,
    read_sparse,
    rows_of,
    whole_matrix,
)
from probops.linalg.base import LinearOperator
from probops.linalg.factors.scaling import in_range, is_extreme, middle
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.sparse.structure import SparseBatch, sparse_of
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.runtime.publishing import public
from probops.shapes import Shape, Size
from probops.shapes.spec import is_traced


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

    matrix = Param(rank=1)
    _pattern: Pattern

    def __init__(self, matrix: Any, *, validate: bool = True) -> None:
        values, pattern = matrix if isinstance(matrix, Compressed) else read_sparse(matrix)
        if validate:
            check_entries("Sparse: matrix", values.array, pattern)
        self._set(_inherited={"matrix": values}, _pattern=pattern)
        super().__init__(matrix=values.array, validate=validate)
        self._set_shape(*pattern.shape)

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"matrix": in_pattern(given["matrix"], self._pattern)}

    def _recipe(self) -> Callable[[], Any]:
        matrix = whole_matrix(self._given["matrix"].array, self._pattern)
        return partial(public(Sparse), matrix, validate=self._validate)

    def _select(self, selection: Selection) -> Any:
        shape = tuple(selection.take_shape(Shape(())))
        return self * Operand(self._xp.ones(shape, self.dtype), self._placement) if shape else self

    def _trace_key(self) -> tuple[Any, ...]:
        return *super()._trace_key(), self._rows, self._columns, self._digest

    @cached
    def _digest(self) -> int:
        indices = np.concatenate([move(own, "cpu") for own in self._pattern[:2]], dtype=np.int64)
        return hash(indices.tobytes())

    def _placed(self) -> tuple[Any, ...]:
        return *super()._placed(), *self._pattern

    @cached
    def _matrix(self) -> Any:
        return compressed_rows(vars(self)["matrix"], *self._pattern)

    @cached
    def _on_host(self) -> Any:
        return compressed_rows(move(vars(self)["matrix"], "cpu").copy(), *self._pattern)

    def _like(self, matrix: Any) -> Sparse:
        values, pattern = read_sparse(matrix)
        placed = Operand(move(values.array, self._placement.device), self._placement)
        return self._derive(Sparse, matrix=Compressed(placed, pattern))

    def _matvec(self, v: Array) -> Array:
        def product(rows: Array) -> Array:
            if rows.size == 0 or self._rows == 0:
                return self._xp.zeros((len(rows), self._rows), self.dtype)
            return (self._matrix @ rows.T).T

        return by_rows(product, (), v)

    def _transpose(self) -> LinearOperator:
        return self._rearranged(lambda matrix: matrix.T)

    def _restricted(self, indices: Array) -> LinearOperator:
        kept = move(indices, "cpu")
        return self._rearranged(lambda matrix: matrix[kept][:, kept])

    def _rearranged(self, change: Callable[[Any], Any]) -> LinearOperator:
        if not self._is_traced:
            return self._like(change(self._on_host))
        values = vars(self)["matrix"]
        # SciPy cannot move traced values, so it moves their positions, of which none may be 0.
        positions = compressed_rows(np.arange(1.0, len(values) + 1), *self._pattern)
        order, pattern = read_sparse(change(positions))
        moved = Operand(values[order.array.astype(np.intp) - 1], self._placement)
        return self._derive(Sparse, matrix=Compressed(moved, pattern))

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self._xp.asarray(self._on_host[move(rows, "cpu")][:, move(columns, "cpu")].toarray())

    def _diagonal(self) -> Array:
        return self._xp.asarray(self._on_host.diagonal())

    def _scaled(self, multiplier: Array) -> LinearOperator:
        if multiplier.ndim or self._is_traced or is_traced(multiplier):
            return super()._scaled(multiplier)
        return self._like(self._on_host * float(multiplier))

    def _simplest(self) -> LinearOperator:
        columns, starts, _ = self._pattern
        is_candidate = not self._is_abstract and self._rows == self._columns >= len(columns)
        is_diagonal = is_candidate and (columns == rows_of(starts)).all()
        return self._derive(linalg.Diag, diag=self._diagonal()) if is_diagonal else self

    def _gram(self) -> LinearOperator:
        return self._like(self._on_host @ self._on_host.T)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        columns, starts, _ = self._pattern
        return {"matrix": g.at(self._xp.asarray(rows_of(starts)), self._xp.asarray(columns))}

    @property
    def _matrices(self) -> Array:
        members = np.empty((), object)
        members[()] = self._on_host
        return members

    @cached
    def _structure(self) -> SparseBatch | None:
        return sparse_of(self)

    def _magnitude(self) -> Array | None:
        sizes = abs(vars(self)["matrix"])
        if not is_extreme(sizes).any():
            return None
        return self._xp.asarray(middle(np.ravel(abs(self._on_host).max(axis=1).toarray())))

    def _symmetry(self, eps: float) -> bool:
        return self._structure is None or self._structure._symmetry(eps)

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array | None:
        return super()._known_definiteness(eps)

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        if not (self._structure and self._structure._has_root(eps)):
            return super()._root(eps)
        return self._like(self._structure.members.array[()].root)

    def _root_columns(self) -> Size:
        return self._rows
