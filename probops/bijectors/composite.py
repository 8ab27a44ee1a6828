"""Bijectors made from others. If their parts are elementwise, they are one formula."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul, xor
from typing import Any

from probops.arrays.devices import Array
from probops.arrays.selection import Selection
from probops.bijectors.base import Bijector, require_bijector
from probops.formula.graph import Expr, as_expr
from probops.interop.labels import EVENT, Tail
from probops.runtime.caching import cached
from probops.shapes import Axis, Shape, broadcast_named, same_size


class Chain(Bijector):
    """The composition of bijectors: ``Chain([f, g])`` is ``f`` after ``g``.

    Beside a bijector of vectors, the last axis of an elementwise one's parameters runs along the
    vector.

    Examples
    --------
    >>> bijectors.Chain([bijectors.Shift(1), bijectors.Scale(10)]).forward(2)
    np.float64(21.0)
    """

    bijectors: tuple[Bijector, ...]

    def __init__(self, bijectors: Sequence[Bijector], *, validate: bool = True) -> None:
        if not isinstance(bijectors, list | tuple):
            raise TypeError(f"Chain: bijectors must be a list, not {type(bijectors).__name__}")
        members = tuple(
            require_bijector(b, f"Chain: bijectors[{i}]") for i, b in enumerate(bijectors)
        )
        axes = [Axis(f"bijectors[{i}]", b._event, -1) for i, b in enumerate(members) if b._event]
        self._set(_event=Shape([same_size("Chain", *axes)] if axes else ()))
        super().__init__(bijectors=members, validate=validate)

    def _find_batch(self) -> Shape:
        batches = {
            f"bijectors[{i}]": member._batch_over(self._event, f"Chain: bijectors[{i}]")
            for i, member in enumerate(self.bijectors)
        }
        return broadcast_named("Chain", batches, dict.fromkeys(batches, self._event))

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        """Each map of vectors gives the entries new meanings."""
        mixes = [member.event_ndims for member in given["bijectors"]]
        later = sum(mixes[: int(path.rpartition(".")[2])])
        return [(f"stage {later}" if later else EVENT,)] if any(mixes) else []

    def _selected(self, name: str, selection: Selection) -> Any:
        depths = (self.event_ndims - member.event_ndims for member in self.bijectors)
        return tuple(
            b._select(selection.deeper(d)) for b, d in zip(self._given[name], depths, strict=True)
        )

    def _members(self) -> Sequence[Bijector]:
        return self.bijectors

    def _is_affine(self) -> bool:
        return all(member._is_affine() for member in self.bijectors)

    @cached
    def _stages(self) -> list[Bijector]:
        """The members in the order that they act, each run of elementwise ones as one."""
        stages: list[Bijector] = []
        for ndims, run in itertools.groupby(self.bijectors, lambda member: member.event_ndims):
            members = tuple(run)
            stages += members if ndims else [self._derive(Chain, bijectors=members)]
        return stages[::-1]

    def _on_vectors(self, x: Array, is_inverse: bool, is_jacobian: bool) -> Array:
        direction = "inverse" if is_inverse else "forward"
        stages = self._stages[::-1] if is_inverse else self._stages
        if not is_jacobian:
            for stage in stages:
                x = getattr(stage, direction)(x)
            return x
        total = 0
        for count, stage in enumerate(stages, 1):
            terms = getattr(stage, f"{direction}_log_det_jacobian")(x)
            total = total + (terms if stage.event_ndims else terms.sum(axis=-1))
            if count < len(stages):
                x = getattr(stage, direction)(x)
        return total

    def _forward_inside(self, x: Array) -> Array:
        if not self.event_ndims:
            return super()._forward_inside(x)
        for stage in self._stages:
            x = stage._forward_inside(x)
        return x

    def _forward(self, x: Expr) -> Expr:
        for member in reversed(self.bijectors):
            x = member._forward(x)
        return x

    def _inverse(self, y: Expr) -> Expr:
        for member in self.bijectors:
            y = member._inverse(y)
        return y

    def _forward_ldj(self, x: Expr) -> Expr:
        total = as_expr(0.0)
        for member in reversed(self.bijectors):
            total, x = total + member._forward_ldj(x), member._forward(x)
        return total

    def _inverse_ldj(self, y: Expr) -> Expr:
        total = as_expr(0.0)
        for member in self.bijectors:
            total, y = total + member._inverse_ldj(y), member._inverse(y)
        return total

    def _log_image(self, x: Expr, is_inverse: bool) -> Expr:
        if not self.bijectors:
            return super()._log_image(x, is_inverse)
        *earlier, last = self.bijectors[:: 1 if is_inverse else -1]
        for member in earlier:
            x = member._inverse(x) if is_inverse else member._forward(x)
        return last._log_image(x, is_inverse)

    def _error(self, x: Expr, error: Expr, eps: float, is_inverse: bool) -> Expr:
        for member in self.bijectors[:: 1 if is_inverse else -1]:
            error = member._error(x, error, eps, is_inverse)
            x = member._inverse(x) if is_inverse else member._forward(x)
        return error

    def _is_decreasing(self) -> Expr:
        return reduce(xor, (member._is_decreasing() for member in self.bijectors), as_expr(False))

    def _slope(self) -> Expr:
        return reduce(mul, (member._slope() for member in self.bijectors), as_expr(1.0))


class Invert(Bijector):
    """A bijector with its two directions exchanged.

    Examples
    --------
    >>> bijectors.Invert(bijectors.Sigmoid()).forward(0.5)
    np.float64(0.0)
    """

    bijector: Bijector

    def __init__(self, bijector: Bijector, *, validate: bool = True) -> None:
        super().__init__(bijector=require_bijector(bijector, "Invert: bijector"), validate=validate)
        self._set(_event=bijector._event)

    def _members(self) -> Sequence[Bijector]:
        return (self.bijector,)

    def _is_affine(self) -> bool:
        return self.bijector._is_affine()

    def _on_vectors(self, x: Array, is_inverse: bool, is_jacobian: bool) -> Array:
        return self.bijector._on_vectors(x, not is_inverse, is_jacobian)

    def _forward(self, x: Expr) -> Expr:
        return self.bijector._inverse(x)

    def _inverse(self, y: Expr) -> Expr:
        return self.bijector._forward(y)

    def _forward_ldj(self, x: Expr) -> Expr:
        return self.bijector._inverse_ldj(x)

    def _inverse_ldj(self, y: Expr) -> Expr:
        return self.bijector._forward_ldj(y)

    def _log_image(self, x: Expr, is_inverse: bool) -> Expr:
        return self.bijector._log_image(x, not is_inverse)

    def _error(self, x: Expr, error: Expr, eps: float, is_inverse: bool) -> Expr:
        return self.bijector._error(x, error, eps, not is_inverse)

    def _is_decreasing(self) -> Expr:
        return self.bijector._is_decreasing()

    def _slope(self) -> Expr:
        return 1 / self.bijector._slope()
