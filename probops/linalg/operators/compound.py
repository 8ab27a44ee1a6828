"""What operators made of a list of others have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Self

from probops.arrays.devices import Array
from probops.linalg.base import LinearOperator
from probops.linalg.factors.definiteness import SEMIDEFINITE
from probops.linalg.gradients.cotangents import Cotangent, Outer
from probops.linalg.gradients.pullbacks import Gradients, Keys, pull
from probops.linalg.operators.dense import to_operator
from probops.linalg.operators.diagonal import Diag, Diagonal
from probops.objects.trees import under, within
from probops.shapes import Size, same_size


class Compound(LinearOperator):
    operators: tuple[LinearOperator, ...]

    def __init__(self, operators: Sequence[LinearOperator], *, validate: bool = True) -> None:
        owner = type(self).__name__
        if not isinstance(operators, list | tuple):
            raise TypeError(f"{owner}: operators must be a list, not {type(operators).__name__}")
        if not operators:
            raise ValueError(f"{owner}: operators is empty")
        members = (
            to_operator(op, f"{owner}: operators[{i}]", validate) for i, op in enumerate(operators)
        )
        super().__init__(operators=tuple(members), validate=validate)
        self._set_shape(*self._size())

    def _size(self) -> tuple[Size, Size]:
        """The rows and columns, if the members fit together."""
        raise NotImplementedError

    def _shared(self, axis: int) -> Size:
        """The rows (-2) or columns (-1) that all members must have."""
        axes = (op._axis(f"operators[{i}]", axis) for i, op in enumerate(self.operators))
        return same_size(type(self).__name__, *axes)

    def _each(self, change: Callable[[LinearOperator], LinearOperator]) -> Self:
        return self._derive(type(self), operators=tuple(map(change, self.operators)))

    def _pull_each(self, keys: Keys, cotangent: Callable[[int], Cotangent]) -> Gradients:
        """The gradients, from the cotangent at each position whose member is asked for."""
        gradients: Gradients = {}
        for i, op in enumerate(self.operators):
            if own := within(f"operators.{i}", keys):
                gradients |= under(f"operators.{i}", pull(op, cotangent(i), own))
        return gradients

    @property
    def _all_square(self) -> bool:
        return all(op._rows == op._columns for op in self.operators)

    def _all_symmetric(self, eps: float) -> bool | None:
        """``True`` if every member is, else ``None``."""
        return (self._all_square and all(op._symmetry(eps) for op in self.operators)) or None

    def _definiteness_of_members(self, eps: float) -> list[Array] | None:
        if not self._all_square:
            return None
        levels = [op._known_definiteness(eps) for op in self.operators]
        return None if any(level is None for level in levels) else levels

    def _semidefinite_members(self, eps: float) -> list[Array] | None:
        """The members' definiteness, if all are known to be at least semidefinite."""
        levels = self._definiteness_of_members(eps)
        return levels if levels and (self._lowest(levels) >= SEMIDEFINITE).all() else None

    def _lowest(self, levels: Iterable[Array]) -> Array:
        return reduce(self._xp.minimum, levels)


class Memberwise(Compound):
    """Its transpose, inverse, roots and products are made of its members' in the same way."""

    def _has_member_roots(self, eps: float) -> bool:
        return self._all_square

    def _transpose(self) -> LinearOperator:
        return self._each(lambda op: op.T)

    def _inverse(self) -> LinearOperator:
        return self._each(lambda op: op._inverse()) if self._all_square else super()._inverse()

    def _root(self, eps: float) -> LinearOperator:
        if not self._has_member_roots(eps):
            return super()._root(eps)
        return self._each(lambda op: op._root(eps))

    def _cholesky(self, eps: float) -> LinearOperator:
        if not self._has_member_roots(eps):
            return super()._cholesky(eps)
        return self._each(lambda op: op._cholesky(eps))

    def _gram(self) -> Self:
        return self._each(lambda op: op @ op.T)

    def _simplest(self) -> LinearOperator:
        if all(isinstance(op._simplest(), Diagonal) for op in self.operators):
            return self._remember("diagonal", lambda: self._derive(Diag, diag=self._diagonal()))
        return self

    def _as_read(self, g: Cotangent) -> Cotangent:
        """Diagonal members read only the diagonal of `g`, which one outer product can hold."""
        if not all(isinstance(op, Diagonal) for op in self.operators):
            return g
        return Outer(g.diagonal()[..., None], self._xp.ones((self._columns, 1)))
