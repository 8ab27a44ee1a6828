"""Distributions whose methods are array code around kernels, since a parameter is a vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import (
    FLOAT64,
    Array,
    Placement,
    as_result,
    cast,
    move,
    namespace,
    quiet,
)
from probops.arrays.inputs import ArrayLike
from probops.distributions.base import Distribution
from probops.distributions.terms import Terms, weighted_total
from probops.kernels.layout import Sizes
from probops.objects.compiled import checked_out
from probops.shapes import Spec


class ArrayDistribution(Distribution):
    """Every elementwise method comes from the hook `_values`, which gets counts unrounded."""

    def _values(self, method: str, x: Array) -> Array:
        """Any such method but `prob`, best in float64. `x` may have any dtype."""
        raise self._missing(method)

    def _log_density(self, x: Array) -> Array:
        return self._values("log_prob", x)

    @quiet
    def _map(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        if self.event_shape and method not in ("log_prob", "prob"):
            return Distribution._map(self, method, name, x, out)
        owner = f"{type(self).__name__}.{method}"
        placement, (array,) = self._meet(method, **{name: x})
        shape, _ = self._line_up(owner, name, array, self.event_shape)
        placement = checked_out(owner, out, shape, placement)
        if self._lacks_values(array, out):
            return Spec(shape, placement.dtype)
        own, array = self._at(placement), move(array, placement.device)
        result = own._values("log_prob" if method == "prob" else method, array)
        target = placement.xp.empty(tuple(shape), placement.dtype) if out is None else out
        target[...] = placement.xp.exp(result) if method == "prob" else result
        return as_result(target) if out is None else out

    @quiet
    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement
    ) -> Array:
        terms = self._at(placement)._log_density(data[0])
        return weighted_total(terms, data[1:], shape, axes, placement)

    def _differentiate(
        self, terms: Terms, keys: Sequence[str], of: str, **options: Any
    ) -> tuple[Array, dict[str, Array]]:
        dtype = terms.placement.dtype
        if self._draws_counts():  # float32 must not round them.
            terms = terms._replace(placement=Placement("float64", terms.placement.device))
        value, gradients = Distribution._differentiate(self, terms, keys, of, **options)
        return value, {key: cast(gradient, dtype) for key, gradient in gradients.items()}

    @property
    def _precise(self) -> Any:
        """The same distribution in float64."""
        return self._at(Placement("float64", self._placement.device))


def joint(terms: Array, rank: int) -> Array:
    """The sum of log densities over the last axes, where one of ``-inf`` outweighs a pole."""
    if not rank:
        return terms
    xp, axes = namespace(terms), tuple(range(-rank, 0))
    total = xp.asarray(terms.sum(axis=axes, dtype=float))
    if not xp.isnan(total).any():
        return total
    return xp.where(xp.isnan(total) & ~xp.isnan(terms).any(axis=axes), -math.inf, total)


def joint_log_density(dist: Distribution, x: Array, rank: int) -> Array:
    """`joint` over the last batch axes of `dist`. The terms are only stored if a sum is NaN."""
    xp = dist._placement.xp
    shape = np.broadcast_shapes(x.shape[: x.ndim - len(dist.event_shape)], tuple(dist.batch_shape))
    total = dist._total([x], shape, tuple(range(len(shape) - rank, len(shape))), dist._placement)
    return joint(values_of(dist, "log_prob", x), rank) if xp.isnan(total).any() else total


def values_of(dist: Any, method: str, x: Array) -> Array:
    """An elementwise method of a placed distribution, in float64, with no reading or checking."""
    xp = dist._placement.xp
    x = xp.asarray(x)
    shape = np.broadcast_shapes(x.shape[: x.ndim - len(dist.event_shape)], tuple(dist.batch_shape))
    if dist._is_formula:
        hook = "_nearest_atom" if method == "nearest_atom" else f"_traced_{method}"
        return dist._kernel(hook, 1, dist._placement).map([x], shape, FLOAT64)[0]
    if isinstance(dist, ArrayDistribution):
        result = dist._values(method, x)
    else:
        result = dist._log_density(cast(x, dist.dtype))
    return xp.broadcast_to(cast(xp.asarray(result), FLOAT64), shape)
