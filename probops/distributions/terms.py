"""Weighted sums over data: the arguments of `log_likelihood` and `value_and_grad`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from probops.arrays.devices import Array, Placement, namespace
from probops.formula.operations import scaled
from probops.formula.rewrite import compile_ready
from probops.kernels import Kernel
from probops.objects.calls import Call
from probops.shapes import Shape, Spec, broadcast_named, split_event
from probops.shapes.clashes import Axis, clash

if TYPE_CHECKING:
    from probops.distributions.base import Distribution
    from probops.kernels.layout import Sizes

_DIFFERENTIABLE = "log_prob", "log_cdf", "log_sf", "cdf", "sf", "quantile", "isf"
_WEIGHTED = compile_ready(lambda term, weight: [scaled(weight, term)], 2)


class Terms(NamedTuple):
    """The terms of a weighted sum over data."""

    data: list[Array]
    """The data, then any weights."""
    shape: Shape
    axes: Sizes
    is_total: bool
    """Whether no axis was named, so that the sum is a scalar even at an unknown rank."""
    placement: Placement

    def summed_shape(self) -> Shape:
        return Spec(self.shape).sum(None if self.is_total else self.axes).shape


def read_terms(call: Call[Any], axis: Any) -> Terms:
    owner, dist, data, placement = call.owner, call.obj, call.arrays, call.placement
    leading, event = split_event(owner, "x", data[0].shape, dist.event_shape)
    shape = _terms_shape(owner, {"x": leading, "batch_shape": dist.batch_shape}, event, axis)
    if len(data) > 1:
        shape = _terms_shape(owner, {"log_prob(x)": shape, "weights": data[1].shape}, (), axis)
    if axis is None or shape.rank is None:
        return Terms(data, shape, tuple(range(shape.rank or 0)), axis is None, placement)
    return Terms(data, shape, normalize_axis_tuple(axis, shape.rank, "axis"), False, placement)


def _terms_shape(owner: str, shapes: dict[str, Any], event: Any, axis: object) -> Shape:
    """The broadcast of two shapes. Without an `axis`, one of them must have it already."""
    shape = broadcast_named(owner, shapes, {"x": event})
    if axis is not None or shape.rank is None:
        return shape
    stretched = [
        [
            a
            for a in range(-len(shape), 0)
            if shape[a] not in (1, None) and (-a > len(own) or own[a] == 1)
        ]
        for own in shapes.values()
    ]
    if all(stretched):
        operands = " and ".join(f"{name} {own}" for name, own in shapes.items())
        raise clash(
            f"{owner}: {operands} stretch each other to {shape}, so the sum would count every "
            "pair. If that is meant, name the axes with axis=.",
            [Axis(name, own, stretched[0][-1]) for name, own in shapes.items()],
        )
    return shape


def wanted_keys(dist: Distribution, wrt: Any, of: str) -> tuple[str, ...]:
    """The keys that a call of `value_and_grad` asks for."""
    owner, holders = f"{type(dist).__name__}.value_and_grad", dist._holders()
    if of not in _DIFFERENTIABLE:
        raise ValueError(f"{owner}: of must be one of {', '.join(_DIFFERENTIABLE)}, not {of!r}")
    if of != "log_prob" and dist.event_shape:
        raise NotImplementedError(f"{owner}: {of} needs scalar events, not {dist.event_shape}")
    if of in ("quantile", "isf") and dist._is_discrete():
        raise ValueError(
            f"{owner}: the {of} of a discrete distribution is a count, with no gradient"
        )
    counts = [key for key, (holder, name) in holders.items() if holder._params[name].is_count]
    if wrt is None:
        return tuple(key for key in holders if key not in counts)
    keys = tuple(dict.fromkeys([wrt] if isinstance(wrt, str) else wrt))
    for key in keys:
        if key != "x" and key not in holders:
            raise ValueError(f"{owner}: wrt holds {key!r}, but the keys are {[*holders, 'x']}")
        if key in counts or (key == "x" and dist._is_discrete()):
            raise ValueError(f"{owner}: {key} is a count, which has no gradient")
    return keys


def weighted_total(
    terms: Array, weights: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement
) -> Array:
    """The sum over `axes`, with one array of weights or none."""
    data = [placement.xp.asarray(terms), *(weights or [placement.xp.ones(())])]
    return Kernel(_WEIGHTED, (), placement.device).total(data, shape, axes)[0]


def gradient_weights(weights: Array, log_densities: Array) -> Array:
    """A point outside the support adds nothing to the gradients, and a NaN makes them NaN."""
    xp = namespace(log_densities)
    weights = xp.where(xp.isnan(log_densities) & (weights != 0), math.nan, weights)
    return xp.where(xp.asarray(log_densities == -math.inf), 0.0, weights)
