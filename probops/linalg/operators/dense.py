"""Stored matrices, and arguments that may be an operator or a matrix."""

from __future__ import annotations

from typing import Any

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike, as_operand
from probops.arrays.matrices import concatenate, diagonal_of, largest, matvec, transposed
from probops.arrays.sparse import is_sparse
from probops.formula.domains import real
from probops.interop.labels import plain
from probops.linalg.base import LinearOperator
from probops.linalg.factors.scaling import ORDINARY, in_range, middle
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.sparse import Sparse
from probops.linalg.rounding import Rounded
from probops.objects.base import Parametrized
from probops.objects.parameters import Param
from probops.shapes import Shape, ShapeError, Size, square_size


class Dense(LinearOperator):
    """The matrices along the last two axes of `matrix`.

    Examples
    --------
    >>> linalg.Dense([[2, 1], [1, 2]]).is_positive_definite
    True
    """

    matrix = Param(rank=2, axes=plain(2))

    def __init__(self, matrix: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(matrix=matrix, validate=validate)
        self._set_shape(self.matrix.shape[-2], self.matrix.shape[-1])

    @property
    def _holds_matrix(self) -> bool:
        return True

    def _dense(self) -> Array:
        return self.matrix

    def _matvec(self, v: Array) -> Array:
        return matvec(self._dense(), v)

    def _transpose(self) -> LinearOperator:
        return self._derive(Dense, matrix=transposed(self.matrix))

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self.matrix[..., rows[:, None], columns]

    def _diagonal(self) -> Array:
        return diagonal_of(self.matrix)

    def _magnitude(self) -> Array | None:
        diagonal = abs(self._diagonal())
        if ((diagonal < ORDINARY) & (diagonal > 1 / ORDINARY)).all():
            return None
        return middle(concatenate([diagonal, largest(self._dense())]))

    def _symmetry(self, eps: float) -> bool:
        return bool(self._stored.is_symmetric(eps).all())

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array:
        return self._stored.definiteness(eps)

    def _root_columns(self) -> Size:
        return self._rows

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._derive(Dense, matrix=multiplier[..., None, None] * self.matrix)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return {"matrix": g.evened(g.dense())}

    def _gram(self) -> LinearOperator:
        return self._derive(linalg.LowRank, u=self._dense())


def to_operator(value: Any, name: str, validate: bool = True) -> LinearOperator:
    """An operator as it is; a sparse or dense matrix wrapped in one."""
    if isinstance(value, LinearOperator):
        return value
    if is_sparse(value):
        return Sparse(value, validate=validate)
    shape = Shape(as_operand(value, name).array.shape)
    if shape.rank in (0, 1):
        raise ShapeError(f"{name} must be an operator or a matrix, but has shape {shape}")
    return Dense(value, validate=validate)


def as_operator(owner: Parametrized, value: LinearOperator | Array) -> LinearOperator:
    """An argument of `owner` that is an operator already, or the array of a matrix."""
    if isinstance(value, LinearOperator):
        return value
    dense = owner._derive(Dense, matrix=value)
    if isinstance(owner, Rounded):
        dense._set(_eps=owner._eps)
    return dense


def read_matrix(value: LinearOperator | ArrayLike, validate: bool) -> LinearOperator | ArrayLike:
    """An argument that is an operator or a matrix, with a sparse matrix made an operator."""
    return Sparse(value, validate=validate) if is_sparse(value) else value


def check_matrix(owner: Parametrized, name: str, square: bool) -> Size:
    """Check such an argument of a distribution or bijector, and return its rows."""
    value, title = vars(owner)[name], type(owner).__name__
    if not isinstance(value, LinearOperator):
        if isinstance(value, Parametrized):
            raise TypeError(f"{title}: {name} must be an operator or a matrix, not {value!r}")
        if owner._validate:
            real._check(title, name, {name: value})
    return square_size(title, name, value.shape) if square else value.shape[-2]
