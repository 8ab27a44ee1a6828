"""The interface of every bijector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from probops.arrays.devices import Array, cast, move
from probops.arrays.inputs import ArrayLike
from probops.formula.domains import Domain, all_hold
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, log, scaled, strictly_inside, where
from probops.objects.calls import Call
from probops.objects.compiled import Compiled
from probops.runtime.caching import cached
from probops.shapes import Axis, Shape, same_size


class Bijector(Compiled):
    """A batch of invertible maps. Outside its domain a map gives NaN.

    An elementwise bijector defines the hooks `_forward`, `_inverse`, `_forward_ldj` and
    `_inverse_ldj`, which run on a symbolic copy, whose parameters are traced scalars. One of
    vectors sets `_event` and defines `_on_vectors`.
    """

    domains: ClassVar[Mapping[str, Domain]] = {}
    _event = Shape(())
    _hooks = {"_forward", "_inverse", "_forward_ldj", "_inverse_ldj"}
    _is_open = True

    def __init__(self, *, validate: bool = True, **arguments: Any) -> None:
        super().__init__(validate=validate, **arguments)
        self._set(_batch_shape=self._find_batch())
        self._check_domains(self.domains)

    @cached
    def _is_formula(self) -> bool:
        return not self._event

    def _find_batch(self) -> Shape:
        return self._joint_batch()

    @property
    def event_ndims(self) -> int:
        """0 for a map of each element, 1 for a map of vectors along the last axis."""
        return len(self._event)

    def forward(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """The image of `x`."""
        return self._map("forward", "x", x, out)

    def inverse(self, y: ArrayLike, *, out: Array | None = None) -> Array:
        """The point whose image is `y`."""
        return self._map("inverse", "y", y, out)

    def forward_log_det_jacobian(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``log |det J|`` of `forward` at `x`, one for each event."""
        return self._map("forward_log_det_jacobian", "x", x, out)

    def inverse_log_det_jacobian(self, y: ArrayLike, *, out: Array | None = None) -> Array:
        """``log |det J|`` of `inverse` at `y`, one for each event."""
        return self._map("inverse_log_det_jacobian", "y", y, out)

    def _map_arrays(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        is_inverse, is_jacobian = method.startswith("inverse"), method.endswith("jacobian")
        # A preimage has other entries than the image.
        call = Call(self, method, {name: x}, {}, {} if is_inverse else {name: [()]})
        batch, event = call.line_up(self._event)

        def compute() -> Array:
            array = cast(move(call.arrays[0], call.placement.device), call.placement.dtype)
            return call.placed._on_vectors(array, is_inverse, is_jacobian)

        return call.result(batch if is_jacobian else batch + event, compute, out)

    def _on_vectors(self, x: Array, is_inverse: bool, is_jacobian: bool) -> Array:
        """Any of the four public methods, for a map of vectors."""
        raise NotImplementedError

    def _forward_inside(self, x: Array) -> Array:
        """`forward`, where a result that rounds onto an end of the range moves inside it."""
        return self.forward(x) if self._event else self._map("forward_inside", "x", x, None)

    def _invalid(self) -> Array:
        """What to add to a result, over the batch: NaN for members that are no bijection."""
        if not self._event:
            return self._constant("_traced_invalid", self._placement)[0]
        xp = self._placement.xp
        total = xp.zeros(())
        for member in self._members():
            own = xp.asarray(member._invalid())
            total = total + (own if member._event or not own.ndim else own.sum(axis=-1))
        return total

    def _core_shape(self) -> Shape:
        return self._event

    def _batch_over(self, event: Shape, owner: str) -> Shape:
        """The batch that is left when this bijector acts on events of that shape.

        Parameters line up with the last axes of the data, so those of an elementwise bijector
        run along the event first.
        """
        own, name = self.batch_shape + self._event, type(self).__name__
        rule = f"must be of one size, or {name} does not fit these events"
        for axis in range(-min(len(event), own.rank or self.event_ndims), 0):
            if own[axis] != 1 or axis >= -self.event_ndims:
                same_size(owner, Axis(name, own, axis), Axis("event_shape", event, axis), rule=rule)
        return own[: -len(event) or None]

    def _is_affine(self) -> bool:
        return False

    def _shapes(self) -> dict[str, Any]:
        return {"batch_shape": self.batch_shape, "event_ndims": self.event_ndims}

    # The hooks of an elementwise bijector.

    def _forward(self, x: Expr) -> Expr:
        raise NotImplementedError

    def _inverse(self, y: Expr) -> Expr:
        raise NotImplementedError

    def _forward_ldj(self, x: Expr) -> Expr:
        raise NotImplementedError

    def _inverse_ldj(self, y: Expr) -> Expr:
        return 0 - self._forward_ldj(self._inverse(y))

    def _call_hook(self, name: str, x: Expr) -> Expr:
        return getattr(self, name)(x)

    def _log_image(self, x: Expr, is_inverse: bool) -> Expr:
        """The log of either direction, with the digits that its value loses near 0 and 1."""
        return log(self._inverse(x) if is_inverse else self._forward(x))

    def _error(self, x: Expr, error: Expr, eps: float, is_inverse: bool) -> Expr:
        """How far the image may be off, if `x` is by `error` and each step rounds by `eps`."""
        image = self._inverse(x) if is_inverse else self._forward(x)
        stretch = self._inverse_ldj(x) if is_inverse else self._forward_ldj(x)
        return scaled(error, exp(stretch)) + eps * abs(image)

    def _is_decreasing(self) -> Expr:
        return as_expr(False)

    def _is_valid(self) -> Expr:
        valid = all_hold(self.domains, self._given)
        for part in self._members():
            valid &= part._is_valid()
        return valid

    def _members(self) -> Sequence[Bijector]:
        """The bijectors that this one is made from."""
        return ()

    def _slope(self) -> Expr:
        """Of an affine map."""
        raise NotImplementedError

    def _image(self, low: Value, high: Value) -> tuple[Expr, Expr]:
        """The ends of an interval's image: NaN if the interval leaves the domain."""
        a, b = self._forward(as_expr(low)), self._forward(as_expr(high))
        swap = self._is_decreasing()
        return where(swap, b, a), where(swap, a, b)

    # What follows turns the hooks into kernels.

    def _traced_invalid(self) -> Expr:
        return where(self._is_valid(), 0, math.nan)

    def _traced_slope(self) -> Expr:
        return self._slope() + self._traced_invalid()

    def _traced_forward(self, x: Expr) -> Expr:
        return where(self._is_valid(), self._forward(x), math.nan)

    def _traced_inverse(self, y: Expr) -> Expr:
        return where(self._is_valid(), self._inverse(y), math.nan)

    def _traced_forward_log_det_jacobian(self, x: Expr) -> Expr:
        return where(self._is_valid(), self._forward_ldj(x), math.nan)

    def _traced_inverse_log_det_jacobian(self, y: Expr) -> Expr:
        return where(self._is_valid(), self._inverse_ldj(y), math.nan)

    def _traced_forward_inside(self, x: Expr) -> Expr:
        return strictly_inside(self._forward(x), *self._image(-math.inf, math.inf), self.dtype)


def require_bijector(value: Any, name: str) -> Bijector:
    if not isinstance(value, Bijector):
        raise TypeError(f"{name} must be a bijector, not {value!r}")
    return value
