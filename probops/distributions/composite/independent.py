"""Batch axes taken as the axes of an event."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probops.backend.arguments import as_size
from probops.backend.caching import cached
from probops.backend.devices import Array, Placement, quiet
from probops.backend.objects import under, within
from probops.backend.selection import Selection
from probops.distributions.base import Distribution, require_distribution
from probops.distributions.composite.arrays import ArrayDistribution, values_of
from probops.distributions.composite.blend import Blend, Part
from probops.distributions.composite.weights import Weights
from probops.distributions.vector import VectorDistribution
from probops.formula.domains import Domain
from probops.kernels.layout import Sizes
from probops.linalg import Diag, LinearOperator
from probops.shapes import Shape, ShapeError


class Independent(ArrayDistribution, VectorDistribution):
    """The joint distribution of the members along the last `ndims` batch axes.

    Its density is the product of theirs, and its entries have their supports.
    SciPy: ``dist.logpdf(x).sum(axis)``. R: ``sum(ddist(x, log = TRUE))``.

    Parameters
    ----------
    distribution
        Of any events.
    ndims
        How many of its batch axes join the event, ahead of its own event axes.
    validate
        It has no values of its own to check.

    Examples
    --------
    >>> images = po.Independent(po.Bernoulli(np.full((10, 8, 8), 0.5)), 2)
    >>> images.batch_shape, images.event_shape
    (Shape([10]), Shape([8, 8]))
    """

    distribution: Any
    ndims: int

    def __init__(self, distribution: Distribution, ndims: int, *, validate: bool = True) -> None:
        batch = require_distribution(distribution, "Independent: distribution").batch_shape
        ndims = as_size(ndims, "Independent: ndims")
        if batch.rank is not None and ndims > batch.rank:
            raise ShapeError(
                f"Independent: ndims is {ndims}, but distribution has batch_shape {batch}"
            )
        super().__init__(distribution=distribution, ndims=ndims, validate=validate)
        taken = Shape([batch[axis] for axis in range(-ndims, 0)])
        self._set(_batch_shape=batch[: -ndims or None])
        self._set(_event_shape=taken + distribution.event_shape)

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The values that each entry of a draw can take."""
        return self.distribution.support

    def _covariance(self) -> LinearOperator:
        if not self.ndims:
            return self.distribution.covariance()
        return self._derive(Diag, diag=self.variance())

    @property
    def _members(self) -> Any:
        """The innermost distribution that is not itself an `Independent`."""
        own = self.distribution
        return own._members if isinstance(own, Independent) else own

    @cached
    def _blend(self) -> Blend:
        """For scalar events, which an `ndims` of 0 leaves."""
        whole = Weights("probs", self._placement.xp.ones(1))
        return Blend(self, (Part.at("distribution", self.distribution),), False, whole, None)

    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete()

    def _draws_counts(self) -> bool:
        return self.distribution._draws_counts()

    def _values(self, method: str, x: Array) -> Array:
        if not self.ndims:
            return values_of(self.distribution, method, x)
        leading = x.shape[: x.ndim - len(self.event_shape)]
        shape = np.broadcast_shapes(leading, tuple(self.batch_shape))
        xp, value = self._placement.xp, self._total([x], shape, (), self._placement)
        if not (self._validate and self._members._validate and xp.isnan(value).any()):
            return value
        # An entry outside the support outweighs another that sits on a pole.
        has_gap = xp.isnan(x).any(axis=tuple(range(-len(self.event_shape), 0)))
        return xp.where(xp.isnan(value) & ~has_gap, -math.inf, value)

    @quiet
    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement
    ) -> Array:
        x, *weights = data
        return self.distribution._total(
            [x, *map(self._over_members, weights)],
            (*shape, *self.event_shape[: self.ndims]),
            (*axes, *range(len(shape), len(shape) + self.ndims)),
            placement,
        )

    def _over_members(self, array: Array) -> Array:
        """With axes of size 1 for those that joined the event."""
        return array.reshape(array.shape + (1,) * self.ndims)

    def _joint(self, terms: Array) -> Array:
        return terms.sum(axis=tuple(range(-self.ndims, 0)), dtype=float) if self.ndims else terms

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        own = within("distribution", keys) + ["x"] * ("x" in keys)
        terms, gradients = self.distribution._score(x, self._over_members(weights), own, of)
        by_x = {"x": gradients.pop("x")} if "x" in keys else {}
        return self._joint(terms), under("distribution", gradients) | by_x

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return self.distribution._draw((*shape, *self.event_shape[: self.ndims]), key)

    def _statistic(self, name: str) -> Array:
        value = self.distribution._statistic(name)
        return self._full(self._joint(value)) if name == "entropy" else value

    def _selected(self, name: str, selection: Selection) -> Any:
        return super()._selected(name, selection.deeper(self.ndims))
