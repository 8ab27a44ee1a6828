"""The covariance of some entries given others, kept as a view of the whole covariance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, move
from probops.arrays.matrices import symmetric_part
from probops.arrays.sparse import compressed_rows
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks, Regression
from probops.linalg.conditioning.choice import blocks_of
from probops.linalg.conditioning.masks import Masked, MaskedBlocks, mask_of, scattered
from probops.linalg.conditioning.precision import PrecisionBlocks
from probops.linalg.factors.base import Factor, LogDet
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys, added, of_part, pull, pull_part
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.sparse import Sparse
from probops.linalg.operators.sum import Sum
from probops.objects import attachments
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.runtime.publishing import PickledCall, public


@dataclass(frozen=True, repr=False)
class Indices:
    """A setting of an operator, where an array would be a parameter."""

    data: bytes

    @classmethod
    def of(cls, array: Array) -> Indices:
        return cls(move(array, "cpu").astype(np.intp).tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, np.intp)

    def __repr__(self) -> str:
        return f"{len(self.array)} indices"


def conditional(op: LinearOperator, wanted: Array, given: Array) -> LinearOperator:
    """Of a symmetric operator."""
    if isinstance(op, Conditional):
        wanted, given = (op.wanted.array[move(own, "cpu")] for own in (wanted, given))
        given = np.concatenate([op.given.array, given])
        op = op.operator
    return op._derive(Conditional, operator=op, wanted=Indices.of(wanted), given=Indices.of(given))


def marginal(op: LinearOperator, indices: Array) -> LinearOperator:
    """The block of a symmetric operator at these indices, as a view."""
    return conditional(op, indices, indices[:0])


def selection(like: LinearOperator, indices: Array) -> LinearOperator:
    """The rows of the identity at these indices, on the host."""
    count = len(indices)
    rows = compressed_rows(
        np.ones(count), indices.copy(), np.arange(count + 1), (count, like._rows)
    )
    return Sparse(rows, validate=False)._at(like._placement)


class Conditional(LinearOperator):
    """A Schur complement. Where an entry is not `seen`, its row and column are the identity's."""

    operator: LinearOperator
    wanted: Indices
    given: Indices
    seen = Param(rank=1, optional=True)

    def __init__(
        self,
        operator: LinearOperator,
        wanted: Indices,
        given: Indices,
        seen: Array | None = None,
        *,
        validate: bool = True,
    ) -> None:
        super().__init__(
            operator=operator, wanted=wanted, given=given, seen=seen, validate=validate
        )
        self._set_shape(len(wanted.array), len(wanted.array))

    def _recipe(self) -> Callable[[], Any]:
        """The `cov` of a normal's marginal, or of its conditional."""
        given = self.given.array
        kept = np.concatenate([self.wanted.array, given])
        calls = [methodcaller("marginal", kept)]
        if len(given):
            values = [0] * len(given)
            calls.append(methodcaller("condition", np.arange(self._rows, len(kept)), values))
        build = partial(public(attachments.normal), validate=self._validate)
        normal = PickledCall(build, 0, self._given["operator"])
        for call in calls:
            normal = PickledCall(call, normal)
        return partial(attrgetter("cov"), normal)

    @cached
    def _wanted(self) -> Array:
        return self._xp.asarray(self.wanted.array)

    @cached
    def _whole(self) -> Blocks:
        return blocks_of(self.operator)

    @cached
    def _is_given(self) -> Array:
        return mask_of(self._xp.asarray(self.given.array), self.operator)

    @cached
    def _is_known(self) -> Array:
        seen = self._xp.ones(self._rows, bool) if self.seen is None else self.seen != 0
        return self._is_given | self._scattered(seen)

    @cached
    def _prior(self) -> Regression | None:
        return self._whole.masked(self._is_given) if self.given.data else None

    @cached
    def _joint(self) -> Regression:
        return self._whole.masked(self._is_known)

    def _scattered(self, v: Array) -> Array:
        return scattered(v, self._wanted, self.operator)

    def _matvec(self, v: Array) -> Array:
        own = self._precise
        seen = cast(v if own.seen is None else v * own.seen, FLOAT64)
        whole = own.operator._matvec(own._scattered(seen))
        if own._prior:
            whole = whole - own._prior.shift(whole * own._is_given)
        product = cast(whole[..., own._wanted], self.dtype)
        return product if self.seen is None else self._xp.where(self.seen, product, v)

    def _transpose(self) -> LinearOperator:
        return self

    def _dense(self) -> Array:
        return symmetric_part(super()._dense())

    def _diagonal(self) -> Array:
        own = self._precise
        whole = own._prior.stddevs() ** 2 if own._prior else own.operator._diagonal()
        diagonal = cast(whole[..., own._wanted], self.dtype)
        return diagonal if self.seen is None else self._xp.where(self.seen, diagonal, 1)

    def _factorise(self) -> Factor:
        return _Quotient(self)

    def _symmetry(self, eps: float) -> bool:
        return True

    def _is_semidefinite(self) -> bool:
        return self.operator._is_semidefinite()

    def _known_definiteness(self, eps: float) -> Array | None:
        xp, levels = self._xp, self.operator._known_definiteness(eps)
        if levels is None or (levels == DEFINITE).all():
            return levels
        return xp.where((levels == SEMIDEFINITE) & ~self._is_singular, DEFINITE, levels)

    @cached
    def _residual(self) -> LinearOperator:
        """From the whole vector to the wanted entries, less their regression on the given ones."""
        op, given = self.operator, self.given.array
        wanted = selection(op, self.wanted.array)
        if not len(given):
            return wanted
        seen, inverse = selection(op, given), marginal(op, given)._inverse()
        fitted = self._derive(Composition, operators=(wanted * -1, op, seen.T, inverse, seen))
        return self._derive(Sum, operators=(wanted, fitted))

    def _root(self, eps: float) -> LinearOperator:
        """Matheron's rule: the residual of a draw of the whole."""
        return self._derive(Composition, operators=(self._residual, self.operator._root(eps)))

    def _own_blocks(self) -> Blocks:
        def masked(is_observed: Array) -> Regression:
            arguments = {name: vars(self)[name] for name in ("operator", "wanted", "given")}
            return _Narrowed(self._derive(Conditional, **arguments, seen=1.0 * is_observed))

        return MaskedBlocks(self, masked, self._whole.entries_per_mask)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        # The regression is the one of least variance, so its own change has no effect.
        inner = g.between(self._residual.T, self._residual)
        return pull_part("operator", self.operator, inner, keys)

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        def of_block(is_observed: Array, weights: Array, keys: Keys) -> Gradients:
            op, blocks, mask = self.operator, self._whole, is_observed[(None,) * (1 + weights.ndim)]
            if isinstance(blocks, PrecisionBlocks):
                return blocks.logdet_gradient(mask, weights, keys)
            inverse = blocks.masked(mask).observed._inverted()
            return pull(op, Masked(inverse.scaled(weights), mask), keys)

        def compute(keys: Keys) -> Gradients:
            joint = of_block(self._is_known, weights, keys)
            if not self._prior:
                return joint
            return added([joint, of_block(self._is_given, -weights, keys)])

        return of_part("operator", keys, compute)


class _Quotient(Factor):
    """The inverse is a block of the inverse of the wanted and given entries together."""

    def __init__(self, op: Conditional) -> None:
        self.op, self.joint = op, op._joint.observed._factor

    @cached
    def logdet(self) -> LogDet:
        prior, logdet = self.op._prior, self.joint.logdet
        return logdet.times(prior.observed._logdet, -1) if prior else logdet

    def solve(self, vectors: Array) -> Array:
        return self.joint.solve(self.op._scattered(vectors))[..., self.op._wanted]

    def inv_quad(self, vectors: Array) -> Array:
        return self.joint.inv_quad(self.op._scattered(vectors))


class _Narrowed(Regression):
    def __init__(self, observed: Conditional) -> None:
        self.observed: Conditional = observed

    def shift(self, deviations: Array) -> Array:
        op = self.observed
        return op._joint.shift(op._scattered(deviations))[..., op._wanted]

    def stddevs(self) -> Array:
        return self.observed._joint.stddevs()[..., self.observed._wanted]
