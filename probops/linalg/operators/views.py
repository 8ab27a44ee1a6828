"""The transpose, the inverse and a multiple of an operator that has no closed form for them.

These classes are not public, so each pickles as the public operation that makes it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter, methodcaller, mul
from typing import Any

from probops import linalg
from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import transposed
from probops.interop.labels import Tail, plain
from probops.linalg.base import DENSE_LIMIT, LinearOperator
from probops.linalg.conditioning.blocks import Blocks
from probops.linalg.conditioning.masks import MaskedBlocks
from probops.linalg.conditioning.scaled import ScaledBlocks
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import SEMIDEFINITE
from probops.linalg.gradients.cotangents import Cotangent, weigh
from probops.linalg.gradients.pullbacks import (
    Gradients,
    Inverted,
    Keys,
    logdet_gradient,
    of_part,
    pull_part,
)
from probops.linalg.sparse.structure import sparse_of
from probops.linalg.structure import Structure
from probops.objects import pickling
from probops.objects.parameters import Param
from probops.runtime.caching import cached


class View(LinearOperator):
    operator: LinearOperator

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        """The operator's rows are the columns of its transpose and of its inverse."""
        return plain(rank)[::-1]

    def _symmetry(self, eps: float) -> bool | None:
        return self.operator._symmetry(eps)

    def _known_definiteness(self, eps: float) -> Array | None:
        return self.operator._known_definiteness(eps)

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        return of_part("operator", keys, partial(logdet_gradient, self.operator, weights))


class Transpose(View):
    def __init__(self, operator: LinearOperator) -> None:
        super().__init__(operator=operator)
        self._set_shape(operator._columns, operator._rows)

    def _recipe(self) -> Callable[[], Any]:
        return partial(attrgetter("T"), self._given["operator"])

    def _matvec(self, v: Array) -> Array:
        return self.operator._rmatvec(v)

    def _transpose(self) -> LinearOperator:
        return self.operator

    def _entries(self, rows: Array, columns: Array) -> Array:
        return transposed(self.operator._entries(columns, rows))

    def _diagonal(self) -> Array:
        return self.operator._diagonal()

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return pull_part("operator", self.operator, g.T, keys)


class Inverse(View):
    def __init__(self, operator: LinearOperator) -> None:
        super().__init__(operator=operator)
        self._set_shape(operator._rows, operator._columns)

    def _recipe(self) -> Callable[[], Any]:
        return partial(methodcaller("inverse"), self._given["operator"])

    def _matvec(self, v: Array) -> Array:
        precise, v = self.operator._precise, cast(v, FLOAT64)
        return cast(precise._solved("inverse", v, validate=False, quadratic=False), self.dtype)

    def _transpose(self) -> LinearOperator:
        if self.operator.T._equals(self.operator):
            return self
        return self._derive(Inverse, operator=self.operator.T)

    def _diagonal(self) -> Array:
        precise = self.operator._precise
        diagonal = precise._inverse_diagonal()
        # The simplest form of a product is worse conditioned than its factors, so it comes last.
        if diagonal is None and self._rows**2 > DENSE_LIMIT:
            diagonal = precise._simplest()._inverse_diagonal()
        return super()._diagonal() if diagonal is None else cast(diagonal, self.dtype)

    def _factorise(self) -> Factor:
        def logdet() -> LogDet:
            sign, size = self.operator._logdet
            return LogDet(sign, self._xp.where(sign == 0, self._xp.nan, -size))

        return FunctionFactor(logdet, self.operator._matvec)

    def _inverse(self) -> LinearOperator:
        return self.operator

    _explicit_inverse = _inverse

    def _root(self, eps: float) -> LinearOperator:
        # If A is R R', its inverse is (A^-1 R) (A^-1 R)', and R^-T will do where R is square.
        root = self.operator._root(eps)
        if root._rows != root._columns:
            return self @ root
        if self.operator._structure:  # Its factor is at hand, and the root's is not.
            return self._derive(linalg.Composition, operators=(self, root))
        return root.T._inverse()

    def _simplest(self) -> LinearOperator:
        return self.operator._simplest()._explicit_inverse() or self

    def _own_blocks(self) -> Blocks | None:
        inner = self.operator._own_blocks()
        return inner and linalg.conditioning.precision.PrecisionBlocks(self, inner)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        inner = g.between(self.T, self.T).scaled(-self._xp.ones(()))
        return pull_part("operator", self.operator, inner, keys)

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        return super()._logdet_gradient(-weights, keys)


class Scaled(View):
    multiplier = Param()

    def __init__(
        self, operator: LinearOperator, multiplier: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(operator=operator, multiplier=multiplier, validate=validate)
        self._set_shape(operator._rows, operator._columns)

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        return plain(rank)

    def _recipe(self) -> Callable[[], Any]:
        return partial(mul, self._given["operator"], pickling.plain(self._given["multiplier"]))

    def _matvec(self, v: Array) -> Array:
        return self.multiplier[..., None] * self.operator._matvec(v)

    def _transpose(self) -> LinearOperator:
        return self.operator.T._scaled(self.multiplier)

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self.multiplier[..., None, None] * self.operator._entries(rows, columns)

    def _diagonal(self) -> Array:
        return self.multiplier[..., None] * self.operator._diagonal()

    def _factorise(self) -> Factor:
        pivots = self.multiplier[..., None]
        return FunctionFactor(
            lambda: self.operator._logdet.times(LogDet.of_pivots(pivots), self._rows),
            lambda v: self.operator._factor.solve(v) / pivots,
        )

    def _symmetry(self, eps: float) -> bool | None:
        symmetry = self.operator._symmetry(eps)
        return symmetry if symmetry or (self.multiplier != 0).all() else None

    def _known_definiteness(self, eps: float) -> Array | None:
        return self.operator._known_definiteness(eps) if (self.multiplier > 0).all() else None

    def _root(self, eps: float) -> LinearOperator:
        if not (self.multiplier > 0).all():
            return super()._root(eps)
        return self.operator._root(eps)._scaled(self._xp.sqrt(self.multiplier))

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self.operator._scaled(self._xp.asarray(multiplier * self.multiplier))

    @cached
    def _structure(self) -> Structure | None:
        return sparse_of(self)

    def _is_semidefinite(self) -> bool:
        if not (self.multiplier >= 0).all():
            return False
        if (self.multiplier > 0).all() or self.operator._is_semidefinite():
            return self.operator._is_semidefinite()
        # A multiple by 0 has no known definiteness of its own, so the operator's must tell.
        levels = self.operator._known_definiteness(self._eps)
        return levels is not None and bool((levels >= SEMIDEFINITE).all())

    def _inverted(self) -> Cotangent:
        return Inverted(self)

    def _inverse_diagonal(self) -> Array | None:
        inner = self.operator._inverse_diagonal()
        return None if inner is None else inner / self.multiplier[..., None]

    def _own_blocks(self) -> Blocks | None:
        if self._structure or not (self.multiplier > 0).all():
            return super()._own_blocks()
        if (inner := self.operator._own_blocks()) is None:
            return None
        scaled = ScaledBlocks(inner, self.multiplier[..., None] ** 0.5 * self._xp.ones(self._rows))
        return MaskedBlocks(self, scaled.masked, inner.entries_per_mask)

    def _restricted(self, indices: Array) -> LinearOperator | None:
        inner = self.operator._restricted(indices)
        return inner and inner._scaled(self.multiplier)

    def _simplest(self) -> LinearOperator:
        inner = self.operator._simplest()
        scaled = inner._scaled(self.multiplier)
        return self if inner is self.operator and isinstance(scaled, Scaled) else scaled

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        gradients = pull_part("operator", self.operator, g.scaled(self.multiplier), keys)
        if "multiplier" in keys:
            gradients["multiplier"] = g.after(self.operator.T).diagonal().sum(axis=-1)
        return gradients

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        own = weigh(weights, self._rows / self.multiplier, 0)
        return {"multiplier": own, **super()._logdet_gradient(weights, keys)}
