"""The arithmetic of a mixture.

Truncating or transforming a mixture gives the mixture of its truncated or transformed components.
So one `FlatMixture` serves any nest of those, and the formulas at its leaves stay kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

from probops.arrays.blocks import by_blocks
from probops.arrays.devices import Array, as_result, cast
from probops.arrays.matrices import concatenate
from probops.distributions import expectations
from probops.distributions.composite.mixture import draws, quantile
from probops.distributions.composite.parts import values_of
from probops.distributions.expectations import Term
from probops.distributions.staging import is_staged
from probops.distributions.supports import holds_events
from probops.distributions.weights import Weights
from probops.formula.derivatives import frozen
from probops.formula.domains import Domain
from probops.formula.graph import Expr
from probops.formula.operations import exp, expm1, isnan, log1p, scaled, where
from probops.kernels.layout import Sizes
from probops.kernels.rows import highest, mapped, summed
from probops.runtime.caching import cached


@dataclass(frozen=True, eq=False)
class FlatMixture:
    """Arrays here have the components along their last axis, after any event's."""

    owner: Any
    """Detached, since the distribution itself holds this."""
    parts: tuple[Any, ...]
    """The components, or one distribution that has them along its last batch axis."""
    is_stacked: bool
    prior: Weights
    cuts: tuple[tuple[Any, ...], ...] = ()
    """Truncated components, whose masses multiply the weights."""
    is_atomic: bool = False
    """Whether the components are distinct points."""

    def wrapped(self, owner: Any, wrap: Callable[[Any], Any]) -> FlatMixture:
        """For an `owner` that does to its ``distribution`` what `wrap` does to a component."""
        return replace(self, owner=owner._detached(), parts=tuple(map(wrap, self.parts)))

    @property
    def xp(self) -> Any:
        return self.prior.xp

    @cached
    def weights(self) -> Weights:
        weights = self.prior
        for cut in self.cuts:
            weights = weights.tilted(self.terms("log_mass", self.xp.zeros(()), cut))
        return weights

    def values(self, method: str, x: Array) -> Array:
        """An elementwise method; or ``log_mass``, what truncated components keep."""
        if method in ("quantile", "isf"):
            return quantile.of(self, method, x)
        if method in ("cdf", "sf") and is_staged(self.owner, x):
            # Near 1, only the logarithm keeps the digits of the derivatives by the weights.
            return self.xp.exp(self.values(f"log_{method}", x))
        if method == "nearest_atom":
            return quantile.nearest_atom(self, x)
        if method == "log_hazard":
            return self.in_blocks(self._log_hazard, x)
        return self.in_blocks(lambda block: self._combined(method, block), x)

    def terms(self, method: str, x: Array, parts: Sequence[Any] | None = None) -> Array:
        """The method of each component."""
        columns = [values_of(part, method, self._lifted(x)) for part in parts or self.parts]
        return columns[0] if self.is_stacked else concatenate([c[..., None] for c in columns])

    def responsibilities(self, x: Array) -> Array:
        def compute(block: Array) -> Array:
            terms, weights = self.terms("log_prob", block), self.weights
            return mapped(_share, terms, weights.log, weights.idle, *self._log_sum(terms))[0]

        return self.in_blocks(compute, x)

    def in_blocks(self, function: Callable[[Array], Array], x: Array) -> Array:
        """So that the terms of all components at all points are never held at once."""
        if is_staged(self.owner, x):
            return function(x)
        event = tuple(self.owner.event_shape)
        flat = x.reshape((*x.shape[: x.ndim - len(event)], math.prod(event)))

        def run(block: Array) -> Array:
            return self.xp.asarray(function(block.reshape(block.shape[:-1] + event)))

        return by_blocks(run, flat, self.owner.batch_shape, self.prior.size)

    def _lifted(self, x: Array) -> Array:
        """With an axis for the components, if one part holds them all."""
        rank = len(self.owner.event_shape)
        return x[(..., None, *[slice(None)] * rank)] if self.is_stacked else x

    def _log_sum(self, terms: Array) -> list[Array]:
        """The log of the weighted sum of exponentials: its largest term, and what to add to it."""
        log, idle = self.weights.log, self.weights.idle
        peak = highest(mapped(_weighted_term, terms, log)[0])
        return [peak, self.xp.log(summed(_share, terms, log, idle, peak, 0.0)[0])]

    def _combined(self, method: str, x: Array) -> Array:
        terms, weights = self.terms(method, x), self.weights
        if method in ("cdf", "sf"):
            own, rest = summed(_both_sides, terms, weights.probs)
            return self.xp.where(own > 0.5, 1 - rest, own)[..., 0]
        parts = self._log_sum(terms)
        if method != "log_prob":  # A log probability needs its relative accuracy near 0.
            parts = mapped(_near_one, *parts, *summed(_shortfall, terms, weights.probs))
        return mapped(_added, *parts)[0][..., 0]

    def _log_hazard(self, x: Array) -> Array:
        """The mean of the components' hazards, under their weights among the survivors."""
        xp, reach = self.xp, self.terms("log_sf", x)
        if self.owner._is_discrete():
            reach = xp.logaddexp(reach, self.terms("log_prob", x))
        elif self.owner._has_atom():  # Then too, this is the chance of `x` or more.
            own = self.terms("log_prob", x) - self.terms("log_hazard", x)
            reach = xp.where(xp.isfinite(own), own, reach)
        log_weights = self.weights.tilted(reach).log
        terms = xp.where(
            log_weights == -math.inf, -math.inf, self.terms("log_hazard", x) + log_weights
        )
        peak = highest(terms)
        rest = xp.log(xp.exp(terms - peak).sum(axis=-1, keepdims=True))
        return mapped(_added, peak, rest)[0][..., 0]

    def expectation(self, term: Term, rule: expectations.Rule) -> Array:
        def by_component(x: Array, weight: Array) -> Array:
            arrays = (self.xp.broadcast_to(own, x.shape) for own in (x, weight))
            return self.xp.moveaxis(term(*(self.xp.moveaxis(a, -1, 0) for a in arrays)), 0, -1)

        if self.is_stacked:
            wider = rule._replace(batch=(*rule.batch, self.prior.size))
            return self.average(self.parts[0]._average(by_component, wider))[..., 0]
        columns = [self.xp.asarray(part._average(term, rule))[..., None] for part in self.parts]
        return self.average(concatenate(columns))[..., 0]

    def draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return draws.draw(self, shape, key)

    def member(self, position: int) -> Any:
        """One component, as a distribution of its own."""
        if not self.is_stacked:
            return self.parts[position]
        dist = self.parts[0]
        return dist._remember(("member", position), lambda: dist[..., position])

    def collected(self, read: Callable[[Any], Array]) -> Array:
        """A property of each component that has the shape of a draw."""
        xp, event = self.xp, tuple(self.owner.event_shape)
        arrays = [
            xp.broadcast_to(xp.asarray(read(part), float), (*part.batch_shape, *event))
            for part in self.parts
        ]
        if self.is_stacked:
            return xp.moveaxis(arrays[0], -1 - len(event), -1)
        return concatenate([array[..., None] for array in arrays])

    def _over_event(self, array: Array) -> Array:
        return array[(..., *[None] * len(self.owner.event_shape), slice(None))]

    def average(self, terms: Array) -> Array:
        """Of such a property. Even a weight that underflows carries an infinity."""
        weights = map(self._over_event, (self.weights.probs, self.weights.log))
        return summed(_contribution, terms, *weights)[0]

    def statistic(self, name: str) -> Array:
        xp = self.xp
        if self.prior.size == 1 and not self.owner.event_shape:
            return self.average(self.collected(lambda dist: dist._statistic(name)))[..., 0]
        if name in ("entropy", "mode") and not self.is_atomic:
            raise NotImplementedError(
                f"the {name} of a mixture has no closed form; estimate it from sample()"
            )
        if name == "entropy":
            return self.weights.entropy()
        means = self.collected(lambda dist: dist._statistic("mean"))
        if name == "mode":
            is_top = xp.arange(self.prior.size) == self.weights.heaviest()[..., None]
            return highest(xp.where(is_top, means, -math.inf))[..., 0] + 0 * self.weights.entropy()
        mean = self.average(means)
        if name == "mean":
            return mean[..., 0]
        centre = mean[..., 0]
        stddev = xp.where(xp.isfinite(centre), self._stddev(means - mean), abs(centre))
        return stddev * stddev if name == "variance" else stddev

    def _stddev(self, offsets: Array) -> Array:
        """In units of the largest component's part, since the squares may be out of range."""
        xp, log_weights = self.xp, self._over_event(self.weights.log)
        sizes = self.collected(lambda dist: dist._statistic("stddev")), abs(offsets)
        roots = xp.exp(log_weights / 2)
        parts = concatenate([mapped(_contribution, s, roots, log_weights)[0] for s in sizes])
        unit = highest(parts)
        unit = xp.where((unit > 0) & (unit < math.inf), unit, 1.0)
        return unit[..., 0] * xp.sqrt(((parts / unit) ** 2).sum(axis=-1))

    def contains(self, x: Array) -> Array:
        """Whether each event is in the support of a component with any weight."""
        rank = len(self.owner.event_shape)
        found = [holds_events(part.support, self._lifted(x), rank) for part in self.parts]
        each = found[0] if self.is_stacked else concatenate([f[..., None] for f in found])
        return ((each != 0) & (self.weights.log > -math.inf)).any(axis=-1)

    def support(self) -> Domain:
        """The smallest interval that holds that of each component with any weight."""
        xp, supports = self.xp, {id(part): part.support for part in self.parts}
        is_idle = self._over_event(self.weights.log) == -math.inf
        lows = self.collected(lambda dist: supports[id(dist)].low)
        highs = self.collected(lambda dist: supports[id(dist)].high)
        low, high = (highest(xp.where(is_idle, -math.inf, e))[..., 0] for e in (-lows, highs))
        return Domain(
            as_result(cast(xp.asarray(0 - low), self.owner.dtype)),
            as_result(cast(high, self.owner.dtype)),
            reduce(or_, (support.includes_low for support in supports.values())),
            reduce(or_, (support.includes_high for support in supports.values())),
            all(support.integer for support in supports.values()),
        )


def _weighted_term(term: Expr, log_weight: Expr) -> tuple[Expr]:
    """To find the largest, which the sum does not depend on."""
    return (frozen(where(log_weight == -math.inf, log_weight, term + log_weight)),)


def _share(term: Expr, log_weight: Expr, idle: Expr, peak: Expr, rest: Expr) -> tuple[Expr]:
    """A component's part of the sum whose logarithm is ``peak + rest``. Poles count as equal."""
    ratio = where((term == peak) & (peak == math.inf), 0, term - peak) - rest
    is_idle = (log_weight == -math.inf) & (peak > -math.inf)
    share = exp(ratio + where(is_idle, 0, log_weight))
    return (where(is_idle, scaled(idle, frozen(where(share > 0, share, 0))), share),)


def _added(peak: Expr, rest: Expr) -> tuple[Expr]:
    return (where(abs(peak) == math.inf, peak, peak + rest),)


def _both_sides(tail: Expr, weight: Expr) -> tuple[Expr, Expr]:
    return scaled(weight, tail), scaled(weight, 1 - tail)


def _shortfall(log_tail: Expr, weight: Expr) -> tuple[Expr]:
    """A component's part of the mixture's tail less 1."""
    return (where((weight == 0) & isnan(log_tail), 0, weight * expm1(log_tail)),)


def _near_one(peak: Expr, rest: Expr, shortfall: Expr) -> tuple[Expr, Expr]:
    is_near = shortfall > -0.5
    return where(is_near, log1p(shortfall), peak), where(is_near, 0, rest)


def _contribution(term: Expr, weight: Expr, log_weight: Expr) -> tuple[Expr]:
    return (where(abs(term) < math.inf, weight * term, where(log_weight == -math.inf, 0, term)),)
