"""Sets of vectors and matrices whose entries are tied to each other."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from probops.arrays.devices import (
    FLOAT32,
    FLOAT64,
    Array,
    as_result,
    cast,
    move,
    namespace,
    on_gpu,
    quiet,
)
from probops.arrays.inputs import ArrayLike, as_operand
from probops.arrays.matrices import diagonal_of
from probops.distributions.base import Distribution
from probops.distributions.weights import SUM_TOLERANCE
from probops.formula.domains import Domain
from probops.graph.nodes import Type
from probops.graph.operations import lift, opaque
from probops.linalg.factors.dense import Stored
from probops.shapes import Axis, Shape, Spec, same_size, split_event
from probops.shapes.spec import is_traced


@dataclass(frozen=True, eq=False)
class JointDomain(Domain):
    """A set of arrays of the shape `event`. The interval is what bounds each entry."""

    event: Shape = field(kw_only=True)

    @quiet
    def contains(self, x: ArrayLike) -> Array:
        """Whether each whole vector or matrix, along the last axes, belongs to the set."""
        array = as_operand(x, "x").array
        split_event("contains", "x", array.shape, self.event)
        if any(map(is_traced, (array, self.low, self.high))):
            return self._holds_events(lift(array))
        if any(isinstance(value, Spec) for value in (array, self.low, self.high)):
            return Spec(super().contains(array).shape[: -len(self.event)], bool)
        if on_gpu(self.low) or on_gpu(self.high):
            array = move(array, "gpu")
        return as_result(namespace(array).asarray(self._holds_events(array)))

    def _holds_events(self, x: Array) -> Array:
        raise NotImplementedError


class Simplex(JointDomain):
    """Vectors of nonnegative entries that add up to 1, to within `SUM_TOLERANCE`."""

    def _holds_events(self, x: Array) -> Array:
        return (x >= 0).all(axis=-1) & (abs(x.sum(axis=-1, dtype=float) - 1) <= SUM_TOLERANCE)

    def __str__(self) -> str:
        return "a vector of nonnegative entries that add up to 1"


class Partitions(JointDomain):
    """Vectors of counts that add up to `high`, which has a last axis of size 1."""

    def _holds_events(self, x: Array) -> Array:
        xp, counts = namespace(x), cast(x, FLOAT64)
        total = self.high if is_traced(x) else xp.asarray(self.high)
        is_total = counts.sum(axis=-1, keepdims=True) == total
        return (is_total & (counts >= 0) & (xp.floor(counts) == counts)).all(axis=-1)

    def __str__(self) -> str:
        return f"a vector of counts that add up to {self.high[..., 0]}"


def partitions_of(dist: Distribution) -> Partitions:
    most = dist.parameters["total_count"][..., None]
    return Partitions(0, most, True, True, integer=True, event=dist.event_shape)


class Sphere(JointDomain):
    """Vectors of length 1, to within `SUM_TOLERANCE`."""

    def _holds_events(self, x: Array) -> Array:
        return abs((cast(x, FLOAT64) ** 2).sum(axis=-1) - 1) <= 2 * SUM_TOLERANCE

    def __str__(self) -> str:
        return "a vector of length 1"


class PositiveDefinite(JointDomain):
    """Matrices that are symmetric to half their digits, and have a Cholesky factor."""

    def _holds_events(self, x: Array) -> Array:
        same_size("contains", Axis("x", x.shape, -2), Axis("x", x.shape, -1))
        if is_traced(x):
            found = Type(x.shape[:-2], np.dtype(bool))
            return opaque(lambda own: [self._holds_events(own)], [x], [found])[0]
        eps = float(np.finfo(FLOAT32 if x.dtype == FLOAT32 else FLOAT64).eps)
        return is_definite(Stored(cast(x, FLOAT64)), eps)

    def __str__(self) -> str:
        return "a symmetric positive definite matrix"


class Correlations(PositiveDefinite):
    """Those whose diagonal is 1, to within `SUM_TOLERANCE`."""

    def _holds_events(self, x: Array) -> Array:
        return super()._holds_events(x) & has_unit_diagonal(x)

    def __str__(self) -> str:
        return "a positive definite correlation matrix"


def has_unit_diagonal(x: Array) -> Array:
    return (abs(diagonal_of(x) - 1) <= SUM_TOLERANCE).all(axis=-1)


def is_definite(x: Stored, eps: float) -> Array:
    pivots = diagonal_of(x.lower)
    return x.xp.asarray(x.is_symmetric(eps) & ((pivots > 0) & (pivots < math.inf)).all(-1))


simplex = Simplex(0, 1, includes_low=True, includes_high=True, event=Shape([None]))
sphere = Sphere(-1, 1, includes_low=True, includes_high=True, event=Shape([None]))
correlations = Correlations(-1, 1, includes_high=True, event=Shape([None, None]))
positive_definite = PositiveDefinite(event=Shape([None, None]))


@dataclass(frozen=True, eq=False)
class _Composite(JointDomain):
    """The support of a distribution that is built on others, which has a test of its own."""

    test: Callable[[Array], Array] = field(kw_only=True, repr=False)

    def _holds_events(self, x: Array) -> Array:
        return self.test(x)

    def __str__(self) -> str:
        return f"an array of shape {self.event} under a joint constraint"


def is_constrained(dist: Distribution) -> bool:
    """Whether it is, or is built on, a distribution whose entries are tied to each other."""
    return any(getattr(holder, "_is_constrained", False) for holder, _ in dist._holders().values())


def constrained(dist: Any, bounds: Domain) -> Domain:
    """The support of a composite, from the bounds of its entries and its `_holds_events`."""
    if not is_constrained(dist):
        return bounds
    interval = (getattr(bounds, each.name) for each in fields(Domain))
    return _Composite(*interval, event=dist.event_shape, test=dist._holds_events)


def holds_events(domain: Domain, x: Array, rank: int) -> Array:
    """Whether all that lies along the last `rank` axes of `x` belongs to the set."""
    found = domain.contains(x)
    rank -= len(domain.event) if isinstance(domain, JointDomain) else 0
    return namespace(found).asarray(found.all(axis=tuple(range(-rank, 0))) if rank else found)
