"""Distributions whose methods are array code around kernels, since a parameter is a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probops.backend.devices import (
    FLOAT64,
    Array,
    Placement,
    as_result,
    cast,
    move,
    namespace,
    quiet,
)
from probops.backend.inputs import ArrayLike
from probops.distributions.base import Distribution, Sizes, Terms, weighted_total
from probops.distributions.censored_data import CensoredData
from probops.distributions.scalar import ScalarDistribution
from probops.formula.graph import Expr
from probops.formula.operations import floor, scaled
from probops.kernels import evaluate
from probops.kernels.compiled import checked_out
from probops.kernels.launch import row_sums
from probops.shapes import Spec
from probops.special.philox import Stream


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
        if self._draws_counts():
            terms = terms._replace(placement=Placement("float64", terms.placement.device))
        value, gradients = Distribution._differentiate(self, terms, keys, of, **options)
        return value, {key: cast(gradient, dtype) for key, gradient in gradients.items()}

    def _censoring(
        self, method: str, data: CensoredData, weights: Any = None, axis: Any = ()
    ) -> Distribution:
        from probops.distributions.composite.censored import CensoredBlend

        traced = super()._censoring(method, data, weights, axis)
        return traced if is_traced(self) else CensoredBlend(self, data._given["high"])

    @property
    def _precise(self) -> Any:
        return self._at(Placement("float64", self._placement.device))


def is_traced(dist: Distribution) -> bool:
    """Whether a twin can stand for it in a formula."""
    return isinstance(dist, ScalarDistribution) and getattr(dist, "_is_traced", True)


def values_of(dist: Any, method: str, x: Array) -> Array:
    """An elementwise method of a placed distribution, in float64, with no reading or checking."""
    xp = dist._placement.xp
    x = xp.asarray(x)
    shape = np.broadcast_shapes(x.shape[: x.ndim - len(dist.event_shape)], tuple(dist.batch_shape))
    if is_traced(dist):
        hook = "_nearest_atom" if method == "nearest_atom" else f"_traced_{method}"
        return dist._kernel(hook, 1, dist._placement).map([x], shape, FLOAT64)[0]
    if isinstance(dist, ArrayDistribution):
        result = dist._values(method, x)
    else:
        result = dist._log_density(cast(x, dist.dtype))
    return xp.broadcast_to(cast(xp.asarray(result), FLOAT64), shape)


def mapped(function: Callable[..., Any], *arrays: Any) -> list[Array]:
    """`evaluate`, where all but the first operand may be numbers."""
    return evaluate(function, *map(namespace(arrays[0]).asarray, arrays))


def summed(function: Callable[..., Any], *arrays: Any) -> list[Array]:
    """`row_sums` likewise. The sums keep a last axis, of size 1."""
    return [s[..., None] for s in row_sums(function, *map(namespace(arrays[0]).asarray, arrays))]


def weighted(weights: Array, terms: Array) -> Array:
    """The products, where a weight of 0 cancels NaN and infinities."""
    return mapped(_product, weights, terms)[0]


def highest(terms: Array) -> Array:
    """The largest along the last axis, which is kept."""
    if terms.shape[-1] > 8:
        return terms.max(axis=-1, keepdims=True)
    peak = terms[..., :1]  # NumPy's own reduction is slow along a short axis.
    for position in range(1, terms.shape[-1]):
        peak = namespace(terms).maximum(peak, terms[..., position : position + 1])
    return peak


def running_sums(terms: Array) -> tuple[Array, Array]:
    """For each entry along the last axis, the sum of those before it and of those after it."""
    xp = namespace(terms)
    before, after = xp.zeros(terms.shape), xp.zeros(terms.shape)
    before[..., 1:] = xp.cumsum(terms[..., :-1], axis=-1, dtype=float)
    after[..., :-1] = xp.cumsum(terms[..., :0:-1], axis=-1, dtype=float)[..., ::-1]
    return before, after


def others(terms: Array) -> Array:
    """For each entry along the last axis, the sum of the rest, with no subtraction."""
    before, after = running_sums(terms)
    return before + after


def row_numbers(table: Array) -> Array:
    """The flat position of each row of a table, in the shape of its leading axes."""
    return namespace(table).arange(math.prod(table.shape[:-1])).reshape(table.shape[:-1])


def look_up(table: Array, index: Array) -> Array:
    """One entry of each row; `index` broadcasts against the rows."""
    flat = index if table.ndim == 1 else row_numbers(table) * table.shape[-1] + index
    return namespace(table).asarray(table.reshape(-1).take(flat))


def branch_key(key: Sequence[Array], branch: int) -> list[Array]:
    """The key of one of several independent kinds of draws."""
    return mapped(_branch, *key, float(branch))


def _branch(first_key: Expr, second_key: Expr, branch: Expr) -> tuple[Expr, ...]:
    return tuple(floor(u * 2.0**32) for u in Stream(first_key, second_key).uniforms(branch))


def _product(weight: Expr, term: Expr) -> tuple[Expr]:
    return (scaled(weight, term),)
