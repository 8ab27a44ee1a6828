"""Products of operators."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import reduce
from operator import mul
from typing import Any

from probops.arrays.devices import Array
from probops.arrays.matrices import dot, transposed
from probops.interop.labels import COLUMNS, ROWS, Tail
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Inverted, Keys
from probops.linalg.operators.compound import Compound
from probops.linalg.operators.diagonal import Diagonal, Identity, ScaledIdentity
from probops.linalg.operators.views import Scaled
from probops.linalg.sparse.matrices import is_sparse_kind
from probops.linalg.sparse.structure import sparse_of
from probops.linalg.structure import Structure
from probops.runtime.caching import cached
from probops.shapes import Size, same_size


class Composition(Compound):
    """The product of the operators, in the order written.

    A product that mirrors itself, like ``a @ b @ a.T`` with ``b`` symmetric, is recognised as
    symmetric, and gets its root from ``a``.

    Examples
    --------
    >>> a = linalg.Triangular([[1, 0], [2, 3]])
    >>> linalg.Composition([a, a.T]).is_positive_definite
    True
    """

    def _size(self) -> tuple[Size, Size]:
        for i, (a, b) in enumerate(itertools.pairwise(self.operators)):
            axes = a._axis(f"operators[{i}]", -1), b._axis(f"operators[{i + 1}]", -2)
            same_size("Composition", *axes)
        return self.operators[0]._rows, self.operators[-1]._columns

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        position, last = int(path.rpartition(".")[2]), len(given["operators"]) - 1
        return [
            (f"inner {position}" if position else ROWS,),
            (f"inner {position + 1}" if position < last else COLUMNS,),
        ]

    def _product(self, operators: tuple[LinearOperator, ...]) -> LinearOperator:
        if len(operators) == 1:
            return operators[0]
        return self._derive(Composition, operators=operators)

    @cached
    def _mirror(self) -> tuple[LinearOperator, LinearOperator | None] | None:
        """``a`` and ``b``, if this is ``a @ b @ a.T``; or no ``b``, if it is ``a @ a.T``."""
        members, depth = self.operators, 0
        while 2 * depth + 1 < len(members) and members[depth].T._equals(members[-1 - depth]):
            depth += 1
        if not depth:
            return None
        middle = members[depth : len(members) - depth]
        return self._product(members[:depth]), self._product(middle) if middle else None

    @property
    def _half(self) -> LinearOperator | None:
        """``a``, if this is ``a @ a.T``."""
        return self._mirror[0] if self._mirror and self._mirror[1] is None else None

    def _matvec(self, v: Array) -> Array:
        for op in reversed(self.operators):
            v = op._matvec(v)
        return v

    def _transpose(self) -> LinearOperator:
        return self._product(tuple(op.T for op in reversed(self.operators)))

    def _diagonal(self) -> Array:
        simplest = self._simplest()
        if simplest is not self:
            return simplest._diagonal()
        first, last = self.operators[0], self.operators[-1]
        size = min(self._rows, self._columns)
        if isinstance(first, Diagonal):
            return first._diagonal()[..., :size] * self._product(self.operators[1:])._diagonal()
        if isinstance(last, Diagonal):
            return last._diagonal()[..., :size] * self._product(self.operators[:-1])._diagonal()
        outer, middle = self._mirror or (first, None)
        parts = outer._over_diagonal() if middle and self._all_square else None
        if parts and middle and middle._symmetry(self._eps):  # Between two low-rank updates.
            d, (left, right) = parts[0], parts[1].sides()
            product = middle @ right
            inner = 2 * d[..., None] * product + left @ (transposed(right) @ product)
            return d**2 * middle._diagonal() + dot(left, inner)
        return super()._diagonal()

    def _factorise(self) -> Factor:
        if not self._all_square:
            simplest = self._simplest()
            return super()._factorise() if simplest is self else simplest._factor
        if self._half:
            return _Gram(self._half)

        def solve(v: Array) -> Array:
            for op in self.operators:
                v = op._factor.solve(v)
            return v

        return FunctionFactor(
            lambda: reduce(LogDet.times, (op._logdet for op in self.operators)), solve
        )

    def _symmetry(self, eps: float) -> bool | None:
        if len(self.operators) == 1:
            return self.operators[0]._symmetry(eps)
        if not self._mirror:
            plain = self._multiple or self._structure
            return plain._symmetry(eps) if plain else None
        middle = self._mirror[1]
        return True if middle is None or middle._symmetry(eps) else None

    def _known_definiteness(self, eps: float) -> Array | None:
        if len(self.operators) == 1:
            return self.operators[0]._known_definiteness(eps)
        if not self._mirror:
            return self._definiteness_of_whole(eps)
        outer, middle = self._mirror
        levels = DEFINITE if middle is None else middle._known_definiteness(eps)
        is_tall = outer._rows > outer._columns
        if is_tall and levels is not None and self._xp.asarray(levels >= SEMIDEFINITE).all():
            return self._xp.asarray(SEMIDEFINITE)
        if levels is None or outer._rows != outer._columns:
            return self._definiteness_of_whole(eps)
        # A regular congruence keeps the definiteness; a singular one keeps only semidefiniteness.
        is_singular = outer._is_singular
        if (is_singular & (levels < SEMIDEFINITE)).any():
            return None
        return self._xp.where(is_singular, SEMIDEFINITE, levels)

    def _definiteness_of_whole(self, eps: float) -> Array | None:
        if (simplest := self._simplest()) is not self:
            return simplest._known_definiteness(eps)
        return super()._known_definiteness(eps)

    def _definiteness(self, eps: float) -> Array:
        """The rounding of the products must not count against a semidefinite congruence."""
        xp, levels = self._xp, self._xp.asarray(super()._definiteness(eps))
        if not self._mirror:
            return levels
        middle = self._mirror[1]
        inner = DEFINITE if middle is None else middle._known_definiteness(eps)
        if inner is None:
            return levels
        return xp.where(xp.asarray(inner >= SEMIDEFINITE), xp.maximum(levels, SEMIDEFINITE), levels)

    def _root(self, eps: float) -> LinearOperator:
        if len(self.operators) == 1:
            return self.operators[0]._root(eps)
        if self._mirror:
            outer, middle = self._mirror
            if middle is None:
                return outer
            if (middle._definiteness(eps) >= SEMIDEFINITE).all():
                return self._product((outer, middle._root(eps)))
        return self._multiple._root(eps) if self._multiple else super()._root(eps)

    def _simplest(self) -> LinearOperator:
        if len(self.operators) == 1:
            return self.operators[0]._simplest()
        return (self._half and self._remember("gram", self._half._gram)) or self._multiple or self

    @cached
    def _multiple(self) -> LinearOperator | None:
        """Of a sparse matrix, if the other members are multiples of the identity."""
        others = [op for op in self.operators if not isinstance(op, Identity | ScaledIdentity)]
        if len(others) != 1 or not is_sparse_kind(self):
            return None
        levels = (
            op._values[..., 0]
            for op in self.operators
            if isinstance(op, Diagonal) and op is not others[0]
        )
        return self._derive(
            Scaled, operator=others[0], multiplier=self._xp.asarray(reduce(mul, levels))
        )

    @cached
    def _structure(self) -> Structure | None:
        return sparse_of(self)

    def _is_semidefinite(self) -> bool:
        return False

    def _inverse_diagonal(self) -> Array | None:
        return self._multiple._inverse_diagonal() if self._multiple else super()._inverse_diagonal()

    def _restricted(self, indices: Array) -> LinearOperator | None:
        return self._multiple and self._multiple._restricted(indices)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        def cotangent(i: int) -> Cotangent:
            before, behind = self.operators[:i], self.operators[i + 1 :]
            # A member far larger than the product gets a cotangent of low rank, never a dense one.
            is_thin = 4 * self._core_shape().size <= self.operators[i]._core_shape().size
            own = g.as_outer() if is_thin else g
            if before and behind:
                return own.between(self._product(before).T, self._product(behind).T)
            if before:
                return own.T.after(self._product(before)).T
            return own.after(self._product(behind).T) if behind else own

        return self._pull_each(keys, cotangent)

    def _inverted(self) -> Cotangent:
        if self._all_square:
            return Inverted(self)
        if self._simplest() is self:
            return super()._inverted()
        return self._simplest()._inverted()

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        if not self._all_square:
            return super()._logdet_gradient(weights, keys)
        return self._pull_each(keys, lambda i: self.operators[i]._inverted().scaled(weights))


class _Gram(Factor):
    """Of ``a @ a.T`` for square ``a``, without squaring the condition of ``a``."""

    def __init__(self, a: LinearOperator) -> None:
        self.a = a

    @property
    def logdet(self) -> LogDet:
        return self.a._logdet.times(self.a._logdet)

    def solve(self, vectors: Array) -> Array:
        return self.a.T._factor.solve(self.a._factor.solve(vectors))

    def inv_quad(self, vectors: Array) -> Array:
        half = self.a._factor.solve(vectors)
        return dot(half, half)
