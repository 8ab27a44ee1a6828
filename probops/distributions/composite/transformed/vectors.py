"""The array code of a transformed distribution whose events are not scalars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import matmul
from typing import Any

import numpy as np

from probops.arrays.devices import Array, cast, may_hold
from probops.bijectors.affine import ScaleMatvec
from probops.bijectors.base import Bijector
from probops.bijectors.composite import Chain, Invert
from probops.distributions.base import Distribution
from probops.distributions.composite.parts import joint_log_density
from probops.distributions.supports import holds_events
from probops.distributions.weights import SUM_TOLERANCE
from probops.formula.domains import Domain
from probops.kernels.layout import Sizes
from probops.linalg import Diag, LinearOperator
from probops.runtime.caching import cached
from probops.shapes import broadcast_static_shape


class TransformedVectors:
    """`base` has the owner's events, or is scalar with a batch that broadcasts over them."""

    def __init__(self, owner: Distribution, base: Distribution, bijector: Bijector) -> None:
        self.owner, self.base, self.bijector = owner._detached(), base, bijector
        self.xp, self.event = owner._placement.xp, tuple(owner.event_shape)
        self.is_elementwise = not bijector.event_ndims

    @cached
    def entries(self) -> Distribution | None:
        """The scalar distribution of the entries, if they are independent: one kernel serves."""
        base: Any = self.base
        if not self.is_elementwise:
            return None
        if base.event_shape:
            base = base._vectors.entries if hasattr(base, "_vectors") else None
        return base and self.owner._derive(
            type(self.owner), distribution=base, bijector=self.bijector
        )

    def _sum(self, terms: Array, rank: int) -> Array:
        """Over the first `rank` event axes, which are the last axes of `terms`."""
        spread = self.xp.broadcast_to(
            terms, tuple(broadcast_static_shape(terms.shape, self.event[:rank]))
        )
        return spread.sum(axis=tuple(range(-rank, 0)), dtype=float) if rank else terms

    def _joint(self, distribution: Distribution, x: Array) -> Array:
        if distribution.event_shape:
            return distribution._values("log_prob", x)
        return joint_log_density(distribution, x, len(self.event))

    def _log_jacobian(self, terms: Array) -> Array:
        return self._sum(self.xp.asarray(terms), len(self.event) - self.bijector.event_ndims)

    def log_density(self, y: Array) -> Array:
        xp, axes = self.xp, tuple(range(-len(self.event), 0))
        if self.entries is not None:
            return xp.asarray(self._joint(self.entries, y))
        x, stretch = self.bijector.inverse(y), self.bijector.inverse_log_det_jacobian(y)
        value = xp.asarray(self._joint(self.base, x) + self._log_jacobian(stretch))
        is_outside = xp.isnan(value)  # Opposite infinities met, unless something is invalid.
        if not self.bijector._is_affine():
            is_outside = is_outside | ~xp.isfinite(x).all(axis=axes)
            if self.owner._is_traced and self.owner._validate:  # The constructor could not check.
                is_outside = is_outside | xp.isnan(self.invalid())
        if not may_hold(is_outside):
            return value
        is_unknown = xp.isnan(y).any(axis=axes)
        at_origin = self._joint(self.base, xp.zeros(self.event, self.owner.dtype))
        is_unknown = is_unknown | xp.isnan(at_origin) | xp.isnan(self.invalid())
        return xp.where(is_outside, xp.where(is_unknown, math.nan, -math.inf), value)

    def invalid(self) -> Array:
        """What to add to a result: NaN where the bijector is invalid, or undefined on the base."""
        own = self._log_jacobian(self.bijector._invalid())
        if self.bijector._is_affine():
            return own
        return own + self._sum(self.xp.where(self.leaves_domain(), math.nan, 0.0), len(self.event))

    def draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        if self.entries is not None:
            return self.entries._draw(shape + self.event, key)
        x = self.base._draw(shape if self.base.event_shape else shape + self.event, key)
        return self.bijector._forward_inside(x)

    def _base_statistic(self, name: str) -> Array:
        value = self.base._statistic(name)
        return self.xp.broadcast_to(value, tuple(broadcast_static_shape(value.shape, self.event)))

    def statistic(self, name: str) -> Array:
        owner, rank = self.owner, len(self.event)
        if name == "entropy":
            source = self.entries or self.base
            value = self._sum(
                self.xp.asarray(source._statistic(name)), 0 if source.event_shape else rank
            )
            if self.entries is None:
                origin = self.xp.zeros(self.event, owner.dtype)
                value = value + self._log_jacobian(self.bijector.forward_log_det_jacobian(origin))
            return owner._full(value)
        if self.entries is not None:
            return owner._full(self.entries._statistic(name), self.event)
        if name in ("mean", "mode"):
            return owner._full(self.bijector.forward(self._base_statistic(name)), self.event)
        if self.is_elementwise:
            size = abs(self.bijector._constant("_traced_slope", owner._placement)[0])
            own = self._base_statistic(name) * size
            return owner._full(own if name == "stddev" else own * size, self.event)
        variance = self.covariance().diagonal()
        return owner._full(self.xp.sqrt(variance) if name == "stddev" else variance, self.event)

    def covariance(self) -> LinearOperator:
        if len(self.event) > 1:
            raise NotImplementedError("a covariance is known only for vectors")
        if self.entries is not None:
            return self.owner._derive(Diag, diag=self.statistic("variance"))
        base: Any = self.base
        matrix = self._matrix(self.bijector)
        if not base.event_shape:
            root = matrix @ self.owner._derive(Diag, diag=self._base_statistic("stddev"))
        elif self.is_elementwise:  # A diagonal keeps the covariance's own structure.
            return (matrix @ base.covariance() @ matrix)._spread(self.owner.batch_shape)
        else:
            root = matrix @ base.covariance().root()
        return (root @ root.T)._spread(self.owner.batch_shape)

    def _matrix(self, bijector: Bijector) -> LinearOperator:
        """The linear part of an affine bijector."""
        if isinstance(bijector, ScaleMatvec):
            return bijector._operator
        if isinstance(bijector, Invert):
            return self._matrix(bijector.bijector).inverse()
        if isinstance(bijector, Chain) and bijector.event_ndims:
            return reduce(matmul, map(self._matrix, reversed(bijector._stages)))
        slope = bijector._constant("_slope", self.owner._placement)[0]
        shape = tuple(broadcast_static_shape(slope.shape, self.event))
        return self.owner._derive(Diag, diag=self.xp.broadcast_to(slope, shape))

    def _ends(self) -> tuple[Array, Array]:
        """The image of the base's ends: NaN if they surely leave a domain.

        A matrix makes any interval the whole line, which is exact only if it was that already.
        """
        xp, support = self.xp, self.base.support
        whole_line = xp.asarray(-math.inf), xp.asarray(math.inf)
        low, high = xp.asarray(support.low), xp.asarray(support.high)
        is_tight, is_void, lost = xp.asarray(True), xp.asarray(False), xp.zeros(())
        for stage in self.bijector._stages if isinstance(self.bijector, Chain) else [self.bijector]:
            if stage.event_ndims:
                is_tight = is_tight & ~((low > -math.inf) | (high < math.inf)).any()
                low, high = whole_line
                continue
            a, b = stage.forward(low), stage.forward(high)
            low, high = xp.asarray(xp.minimum(a, b)), xp.asarray(xp.maximum(a, b))
            is_void = is_void | (xp.isnan(low).any() & ~is_tight)
            if may_hold(xp.isnan(low) & is_tight):
                lost = xp.where(xp.isnan(low) & is_tight, math.nan, lost)
        if may_hold(is_void):
            low, high = xp.where(is_void, -math.inf, low), xp.where(is_void, math.inf, high)
        return xp.asarray(low + lost, low.dtype), xp.asarray(high + lost, high.dtype)

    def leaves_domain(self) -> Array:
        return self.xp.asarray(self.xp.isnan(self._ends()[0]))

    def contains(self, y: Array) -> Array:
        """Whether each event's preimage is in the base's support, but for its rounding."""
        xp, support, x = self.xp, self.base.support, self.bijector.inverse(y)
        nearest = xp.floor(x + 0.5) if support.integer else x
        nearest = xp.minimum(xp.maximum(nearest, support.low), support.high)
        is_near = abs(x - nearest) <= SUM_TOLERANCE + 2 * float(np.finfo(x.dtype).eps) * abs(x)
        return holds_events(support, xp.where(is_near, cast(nearest, x.dtype), x), len(self.event))

    def support(self) -> Domain:
        return Domain(*self._ends()) if self.entries is None else self.entries.support
