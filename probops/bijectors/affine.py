"""Bijectors with a constant Jacobian."""

from typing import Any

from probops.arrays.devices import Array, cast
from probops.arrays.inputs import ArrayLike
from probops.bijectors.base import Bijector
from probops.formula import Expr, log, real
from probops.formula.domains import nonzero
from probops.formula.graph import as_expr
from probops.interop.labels import EVENT
from probops.linalg.base import LinearOperator, TooLarge
from probops.linalg.operators.dense import as_operator, check_matrix, read_matrix
from probops.linalg.traced import methods
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape
from probops.shapes.spec import is_traced


class Affine(Bijector):
    """An elementwise subclass gives its `_slope`."""

    def _is_affine(self) -> bool:
        return True

    def _forward_ldj(self, x: Expr) -> Expr:
        return log(abs(self._slope()))

    def _is_decreasing(self) -> Expr:
        return self._slope() < 0


class Shift(Affine):
    """``x + shift``.

    Examples
    --------
    >>> bijectors.Shift([1, 2]).forward(10)
    array([11., 12.])
    """

    shift = Param(real)

    def __init__(self, shift: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(shift=shift, validate=validate)

    def _forward(self, x: Expr) -> Expr:
        return x + self.shift

    def _inverse(self, y: Expr) -> Expr:
        return y - self.shift

    def _slope(self) -> Expr:
        return as_expr(1.0)


class Scale(Affine):
    """``scale * x``, for a `scale` of either sign but not 0.

    Examples
    --------
    >>> bijectors.Scale([2, -4]).inverse(8)
    array([ 4., -2.])
    """

    scale = Param(nonzero)

    def __init__(self, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(scale=scale, validate=validate)

    def _forward(self, x: Expr) -> Expr:
        return x * self.scale

    def _inverse(self, y: Expr) -> Expr:
        return y / self.scale

    def _slope(self) -> Expr:
        return self.scale


class ScaleMatvec(Affine):
    """``operator @ x`` for vectors along the last axis.

    Parameters
    ----------
    operator
        A square operator or matrix. If it is singular, the inverse and the Jacobians raise.
    validate
        ``False`` neither checks nor copies a matrix, and a singular one gives NaN.

    Examples
    --------
    >>> bijectors.ScaleMatvec([[1, 0], [2, 4]]).forward([1, 1])
    array([1., 6.])
    """

    operator = Param(rank=2, axes=[(EVENT,), ()])

    def __init__(self, operator: LinearOperator | ArrayLike, *, validate: bool = True) -> None:
        super().__init__(operator=read_matrix(operator, validate), validate=validate)
        self._set(_event=Shape([check_matrix(self, "operator", square=True)]))

    @cached
    def _operator(self) -> LinearOperator:
        return as_operator(self, self.operator)

    @property
    def _logdet(self) -> Any:
        precise = self._operator._precise
        return methods.slogdet(precise) if self._is_traced else precise._logdet

    def _invalid(self) -> Array:
        try:
            return 0 * self._logdet.logabsdet
        except TooLarge:  # Then it is taken on trust.
            return self._placement.xp.zeros(())

    def _on_vectors(self, x: Array, is_inverse: bool, is_jacobian: bool) -> Array:
        if not is_inverse and not is_jacobian:
            return self._operator.matvec(x)
        precise = self._operator._precise
        is_solved_later = self._is_traced or is_traced(x)
        if self._checks() and (is_jacobian or is_solved_later):
            precise._require_regular("ScaleMatvec")
        if not is_jacobian and is_solved_later:
            return methods.solve(precise, cast(x, precise.dtype))
        if not is_jacobian:
            return precise._solved("ScaleMatvec", cast(x, precise.dtype), self._validate, False)
        sign, size = self._logdet
        return precise._xp.where(sign == 0, precise._xp.nan, -size if is_inverse else size)
