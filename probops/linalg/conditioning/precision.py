"""Blocks of a covariance that is known by its inverse, which is never inverted."""

from __future__ import annotations

from probops import linalg
from probops.arrays.devices import Array
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks, Regression, roots
from probops.linalg.conditioning.masks import Masked, MaskedBlocks, scattered
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.gradients.cotangents import Total
from probops.linalg.gradients.pullbacks import Gradients, Keys, pull_part
from probops.linalg.operators.views import Inverse
from probops.objects.parameters import Param


class Completion:
    """Vectors with gaps.

    With its gaps at their conditional means, a vector has its marginal's squared distance.
    """

    def __init__(self, precision: LinearOperator, blocks: Blocks, is_observed: Array) -> None:
        self.precision, self.is_gap = precision, ~is_observed
        self.gaps = blocks.masked(self.is_gap).observed
        self.logdet = self.gaps._logdet.logabsdet - precision._logdet.logabsdet
        """Of the observed entries' covariance."""

    def completed(self, deviations: Array) -> Array:
        """From deviations that are 0 in the gaps."""
        pull = self.precision._matvec(deviations) * self.is_gap
        return deviations - self.gaps._factor.solve(pull) * self.is_gap


class PrecisionBlocks:
    def __init__(self, covariance: Inverse, inner: Blocks) -> None:
        self.op, self.inner, self.entries_per_mask = covariance, inner, inner.entries_per_mask

    @property
    def by_masks(self) -> MaskedBlocks:
        return MaskedBlocks(self.op, self.masked, self.entries_per_mask)

    def submatrix(self, indices: Array) -> LinearOperator:
        return self.by_masks.submatrix(indices)

    def split(self, observed: Array, wanted: Array) -> Regression:
        if len(observed) + len(wanted) < self.op._rows or not len(wanted):
            return self.by_masks.split(observed, wanted)
        return _Rest(self.op, self.inner.submatrix(wanted), observed, wanted)

    def masked(self, is_observed: Array) -> Regression:
        return _Completed(self.op, Completion(self.op.operator, self.inner, is_observed))

    def logdet_gradient(self, masks: Array, weights: Array, keys: Keys) -> Gradients:
        """Of the observed block, whose determinant is the gaps' block's over the precision's."""
        precision, gaps = self.op.operator, self.inner.masked(~masks).observed
        terms = (
            Masked(gaps._inverted().scaled(weights), ~masks),
            precision._inverted().scaled(-weights),
        )
        return pull_part("operator", precision, Total(terms), keys)


class _Rest(Regression):
    """Given all the others, entries have their own block of the precision."""

    def __init__(self, op: Inverse, block: LinearOperator, given: Array, wanted: Array) -> None:
        self.op, self.block, self.given, self.wanted = op, block, given, wanted
        self.observed = linalg.operators.conditional.marginal(op, given)

    def require_definite(self, owner: str, name: str) -> None:
        self.block._require_definiteness(DEFINITE, f"{owner}: the other entries' precision")

    def shift(self, deviations: Array) -> Array:
        pull = self.op.operator._matvec(scattered(deviations, self.given, self.op))
        return -self.block._factor.solve(pull[..., self.wanted])

    def remainder(self) -> LinearOperator:
        return self.block._inverse()


class _Completed(Regression):
    def __init__(self, op: Inverse, completion: Completion) -> None:
        self.completion = completion
        self.observed = op._derive(_Seen, operator=op, seen=1.0 - completion.is_gap)
        self.observed._set(_completion=completion)

    def shift(self, deviations: Array) -> Array:
        return self.completion.completed(deviations)

    def stddevs(self) -> Array:
        return roots(self.completion.gaps._inverted().diagonal()) * self.completion.is_gap


class _Seen(LinearOperator):
    """The covariance of the entries that are seen, and the identity in the gaps."""

    operator: Inverse
    seen = Param(rank=1)
    _completion: Completion

    def __init__(self, operator: Inverse, seen: Array, *, validate: bool = True) -> None:
        super().__init__(operator=operator, seen=seen, validate=validate)
        self._set_shape(operator._rows, operator._rows)

    def _matvec(self, v: Array) -> Array:
        return self._xp.where(self.seen, self.operator._matvec(v * self.seen), v)

    def _transpose(self) -> LinearOperator:
        return self

    def _symmetry(self, eps: float) -> bool:
        return True

    def _factorise(self) -> Factor:
        own = self._completion

        def solve(v: Array) -> Array:
            solution = own.precision._matvec(own.completed(v * self.seen))
            return self._xp.where(own.is_gap, v, solution)

        return FunctionFactor(lambda: LogDet(own.gaps._logdet.sign, own.logdet), solve)
