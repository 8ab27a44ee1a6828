"""The arithmetic of a mixture.

Truncating or transforming a mixture gives the mixture of its truncated or transformed components.
So one `FlatMixture` serves any nest of those, and the formulas at its leaves stay kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.blocks import by_blocks
from probops.arrays.devices import FLOAT64, Array, as_result, cast
from probops.arrays.matrices import concatenate, sum_to
from probops.distributions.composite.mixture import draws, quantile
from probops.distributions.composite.parts import values_of
from probops.distributions.supports import holds_events
from probops.distributions.weights import Weights
from probops.formula.domains import Domain
from probops.formula.graph import Expr
from probops.formula.operations import exp, expm1, isnan, log1p, scaled, where
from probops.kernels.layout import Sizes
from probops.kernels.rows import highest, mapped, summed, weighted
from probops.objects.trees import under
from probops.runtime.caching import cached


class Part(NamedTuple):
    """One component, or all of them along a last batch axis."""

    dist: Any
    names: Mapping[str, str]
    """For each of its parameters, the owner's key."""

    @classmethod
    def at(cls, path: str, dist: Any) -> Part:
        return cls(dist, {key: f"{path}.{key}" for key in dist._arrays()})

    def nested(self) -> Part:
        """By the keys of a wrapper of its owner."""
        return Part(self.dist, {k: f"distribution.{key}" for k, key in self.names.items()})


@dataclass(frozen=True, eq=False)
class FlatMixture:
    """Arrays here have the components along their last axis, after any event's."""

    owner: Any
    """Detached, since the distribution itself holds this."""
    parts: tuple[Part, ...]
    is_stacked: bool
    """Whether one part holds all the components."""
    prior: Weights
    key: str | None
    """The owner's key for the parameter of `prior`."""
    cuts: tuple[tuple[Part, ...], ...] = ()
    """Truncated components, whose masses multiply the weights."""
    is_atomic: bool = False
    """Whether the components are distinct points."""

    def wrapped(self, owner: Any, wrap: Callable[[Any], Any]) -> FlatMixture:
        """For an `owner` that does to its ``distribution`` what `wrap` does to a component."""

        def convert(part: Part) -> Part:
            new = wrap(part.dist)
            own = {key: key for key in new._arrays() if not key.startswith("distribution.")}
            return Part(new, own | under("distribution", part.nested().names))

        return replace(
            self,
            owner=owner._detached(),
            parts=tuple(map(convert, self.parts)),
            key=self.key and f"distribution.{self.key}",
            cuts=tuple(tuple(part.nested() for part in cut) for cut in self.cuts),
        )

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
            return self.in_blocks(lambda p: quantile.solve(self, method, p), x)
        if method == "nearest_atom":
            return quantile.nearest_atom(self, x)
        return self.in_blocks(lambda block: self._combined(method, block), x)

    def terms(self, method: str, x: Array, parts: Sequence[Part] | None = None) -> Array:
        """The method of each component."""
        columns = [values_of(part.dist, method, self._lifted(x)) for part in parts or self.parts]
        return columns[0] if self.is_stacked else concatenate([c[..., None] for c in columns])

    def responsibilities(self, x: Array) -> Array:
        def compute(block: Array) -> Array:
            terms = self.terms("log_prob", block)
            return mapped(_share, terms, self.weights.log, *self._log_sum(terms))[0]

        return self.in_blocks(compute, x)

    def in_blocks(self, function: Callable[[Array], Array], x: Array) -> Array:
        """So that the terms of all components at all points are never held at once."""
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
        peak = highest(mapped(_weighted_term, terms, self.weights.log)[0])
        return [peak, self.xp.log(summed(_share, terms, self.weights.log, peak, 0.0)[0])]

    def _combined(self, method: str, x: Array) -> Array:
        terms, weights = self.terms(method, x), self.weights
        if method in ("cdf", "sf"):
            own, rest = summed(_both_sides, terms, weights.probs)
            return self.xp.where(own > 0.5, 1 - rest, own)[..., 0]
        return mapped(_added, *self._log_value(method, terms))[0][..., 0]

    def _log_value(self, method: str, terms: Array) -> list[Array]:
        """As `_log_sum`, with the relative accuracy near 0 that a log probability needs."""
        parts = self._log_sum(terms)
        if method == "log_prob":
            return parts
        return mapped(_near_one, *parts, *summed(_shortfall, terms, self.weights.probs))

    def score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        """As the hook `_score`."""
        xp, event = self.xp, tuple(self.owner.event_shape)
        if of in ("quantile", "isf"):
            return self._score_of_quantile(x, weights, keys, of)
        arrays = self.owner._arrays()
        gradients = {key: xp.zeros(arrays[key].shape) for key in keys if key != "x"}
        size = math.prod(event)

        def run(block: Array) -> Array:
            points = block[..., :size].reshape(block.shape[:-1] + event)
            value, by_x = self._score_block(points, block[..., size], gradients, "x" in keys, of)
            return concatenate([value, *(g.reshape((*block.shape[:-1], size)) for g in by_x)])

        leading = x.shape[: x.ndim - len(event)]
        packed = concatenate([cast(x, FLOAT64).reshape((*leading, size)), weights[..., None]])
        if "x" in keys:  # Each member's share of that gradient then has a place of its own.
            shape = np.broadcast_shapes(packed.shape, (*self.owner.batch_shape, 1))
            packed = xp.broadcast_to(packed, shape)
        both = by_blocks(run, packed, self.owner.batch_shape, self.prior.size + size)
        if "x" in keys:
            gradients["x"] = sum_to(both[..., 1:].reshape(both.shape[:-1] + event), x.shape)
        return both[..., 0], gradients

    def _score_block(
        self, x: Array, weights: Array, gradients: dict[str, Array], wants_x: bool, of: str
    ) -> tuple[Array, list[Array]]:
        """Add to the gradients. Returns the values, and any gradient by `x` in a list."""
        method = f"log_{of}" if of in ("cdf", "sf") else of
        terms, weights = self.terms(method, x), weights[..., None]
        level = self._log_value(method, terms)
        value = mapped(_added, *level)[0]
        if method != of:
            value = self.xp.exp(value)
            weights = weighted(weights, value)
        shares = mapped(_weighted_share, weights, terms, self.weights.log, *level)[0]
        by_x = self._pull(self.parts, x, shares, gradients, method, wants_x)

        def by_weights(log_slope: Array) -> Array:
            pulls = mapped(_weight_gradient, weights, terms, log_slope, *level)[0]
            return sum_to(pulls, self.weights.log.shape)

        if self.key in gradients:
            own = gradients[self.key]
            own += sum_to(by_weights(self.weights.log_slope), own.shape)
        if self.cuts:
            pulls = by_weights(self.weights.log)
            for cut in self.cuts:
                self._pull(cut, self.xp.zeros(pulls.shape[:-1]), pulls, gradients, "log_mass")
        return value, [sum(by_x[1:], by_x[0])] if wants_x else []

    def _pull(
        self,
        parts: Sequence[Part],
        x: Array,
        shares: Array,
        gradients: dict[str, Array],
        of: str,
        wants_x: bool = False,
    ) -> list[Array]:
        """Add the parts' weighted gradients to the owner's, and return those by `x`."""
        event, by_x = tuple(self.owner.event_shape), []
        x = self._lifted(self.xp.broadcast_to(x, shares.shape[:-1] + event))
        for position, (dist, names) in enumerate(parts):
            keys = [own for own, key in names.items() if key in gradients] + ["x"] * wants_x
            if keys and shares.size:
                own_shares = shares if self.is_stacked else shares[..., position]
                points = x if dist._is_discrete() or not event else cast(x, dist.dtype)
                arrays = {**dist._arrays(), "x": x}
                for own, gradient in dist._score(points, own_shares, keys, of)[1].items():
                    gradient = sum_to(gradient, arrays[own].shape)
                    if own == "x":
                        by_x.append(gradient)
                    else:
                        gradients[names[own]] += gradient.reshape(gradients[names[own]].shape)
        return by_x or [self.xp.zeros(x.shape)] * wants_x

    def _score_of_quantile(
        self, p: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        """Implicitly, from the tail that stays at `p`."""
        xp, x = self.xp, self.values(of, p)
        tail, sign = ("log_cdf", 1) if of == "quantile" else ("log_sf", -1)
        log_density, is_end = self.values("log_prob", x), xp.asarray((p == 0) | (p == 1))
        pulls = weighted(weights, -sign * xp.exp(self.values(tail, x) - log_density))
        own = [key for key in keys if key != "x"]
        _, gradients = self.score(x, xp.where(is_end, 0.0, pulls), own, tail)
        if is_end.any():  # An end of the support moves with the components that reach it.
            reach = (self.terms(of, p) == x[..., None]) & (self.weights.log > -math.inf)
            shares = weighted(
                xp.where(is_end, weights, 0)[..., None], reach / reach.sum(-1)[..., None]
            )
            self._pull(self.parts, p, shares, gradients, of)
        if "x" in keys:
            gradients["x"] = sum_to(weighted(weights, sign * xp.exp(-log_density)), p.shape)
        return x, gradients

    def draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return draws.draw(self, shape, key)

    def member(self, position: int) -> Any:
        """One component, as a distribution of its own."""
        if not self.is_stacked:
            return self.parts[position].dist
        dist = self.parts[0].dist
        return dist._remember(("member", position), lambda: dist[..., position])

    def collected(self, read: Callable[[Any], Array]) -> Array:
        """A property of each component that has the shape of a draw."""
        xp, event = self.xp, tuple(self.owner.event_shape)
        arrays = [
            xp.broadcast_to(xp.asarray(read(part.dist), float), (*part.dist.batch_shape, *event))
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
        found = [holds_events(part.dist.support, self._lifted(x), rank) for part in self.parts]
        each = found[0] if self.is_stacked else concatenate([f[..., None] for f in found])
        return ((each != 0) & (self.weights.log > -math.inf)).any(axis=-1)

    def support(self) -> Domain:
        """The smallest interval that holds that of each component with any weight."""
        xp, supports = self.xp, {id(part.dist): part.dist.support for part in self.parts}
        is_idle = self._over_event(self.weights.log) == -math.inf
        lows = self.collected(lambda dist: supports[id(dist)].low)
        highs = self.collected(lambda dist: supports[id(dist)].high)
        low, high = (highest(xp.where(is_idle, -math.inf, e))[..., 0] for e in (-lows, highs))
        return Domain(
            as_result(cast(xp.asarray(0 - low), self.owner.dtype)),
            as_result(cast(high, self.owner.dtype)),
            any(support.includes_low for support in supports.values()),
            any(support.includes_high for support in supports.values()),
            all(support.integer for support in supports.values()),
        )


def _weighted_term(term: Expr, log_weight: Expr) -> tuple[Expr]:
    return (where(log_weight == -math.inf, log_weight, term + log_weight),)


def _log_ratio(term: Expr, peak: Expr, rest: Expr) -> Expr:
    """A component's value over the mixture's. Infinite densities count as equal."""
    return where((term == peak) & (peak > 0), 0, term - peak) - rest


def _share(term: Expr, log_weight: Expr, peak: Expr, rest: Expr) -> tuple[Expr]:
    """A component's part of the sum whose logarithm is ``peak + rest``."""
    share = exp(_log_ratio(term, peak, rest) + log_weight)
    return (where((log_weight == -math.inf) & (peak > -math.inf), 0, share),)


def _added(peak: Expr, rest: Expr) -> tuple[Expr]:
    return (where(abs(peak) == math.inf, peak, peak + rest),)


def _both_sides(tail: Expr, weight: Expr) -> tuple[Expr, Expr]:
    return scaled(weight, tail), scaled(weight, 1 - tail)


def _shortfall(log_tail: Expr, weight: Expr) -> tuple[Expr]:
    """A component's part of the mixture's tail less 1."""
    return (scaled(weight, expm1(log_tail)),)


def _near_one(peak: Expr, rest: Expr, shortfall: Expr) -> tuple[Expr, Expr]:
    is_near = shortfall > -0.5
    return where(is_near, log1p(shortfall), peak), where(is_near, 0, rest)


def _weighted_share(
    weight: Expr, term: Expr, log_weight: Expr, peak: Expr, rest: Expr
) -> tuple[Expr]:
    (share,) = _share(term, log_weight, peak, rest)
    return (where(peak == -math.inf, 0, scaled(weight, share)),)


def _weight_gradient(
    weight: Expr, term: Expr, log_slope: Expr, peak: Expr, rest: Expr
) -> tuple[Expr]:
    """By a component's weight, net of what the others lose when all are normalised again."""
    ratio, slope = _log_ratio(term, peak, rest), exp(log_slope)
    pull = where(ratio < 1, slope * expm1(ratio), exp(log_slope + ratio) - slope)
    is_idle = (peak == -math.inf) | ((log_slope == -math.inf) & ~isnan(peak))
    return (where(is_idle, 0, scaled(weight, pull)),)


def _contribution(term: Expr, weight: Expr, log_weight: Expr) -> tuple[Expr]:
    return (where(log_weight == -math.inf, 0, where(abs(term) < math.inf, weight * term, term)),)
