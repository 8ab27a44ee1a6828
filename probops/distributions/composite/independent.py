"""Batch axes taken as the axes of an event."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from probops.arrays.arguments import as_size
from probops.arrays.devices import FLOAT64, Array, Placement, cast, may_hold, quiet
from probops.arrays.selection import Selection
from probops.distributions.base import Distribution, require_distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.composite.parts import joint_log_density, values_of
from probops.distributions.divergence import check_shapes, kl_divergence, register_kl, shape_checks
from probops.distributions.expectations import Rule, Term
from probops.distributions.supports import constrained, holds_events
from probops.distributions.vector import VectorDistribution
from probops.distributions.weights import Weights
from probops.formula.domains import Domain
from probops.interop.labels import Tail, plain
from probops.kernels.layout import Sizes
from probops.linalg import Diag, LinearOperator
from probops.runtime.caching import cached
from probops.shapes import Shape, ShapeError


class Independent(VectorDistribution):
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
        """The values that each entry of a draw can take; under a constraint, the whole draw."""
        return constrained(self, self.distribution.support)

    def _holds_events(self, x: Array) -> Array:
        return holds_events(self.distribution.support, x, len(self.event_shape))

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
    def _flat(self) -> FlatMixture:
        """For scalar events, which an `ndims` of 0 leaves."""
        whole = Weights("probs", self._placement.xp.ones(1))
        return FlatMixture(self._detached(), (self.distribution,), False, whole)

    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete()

    def _draws_counts(self) -> bool:
        return self.distribution._draws_counts()

    def _has_atom(self) -> bool:
        return not self.ndims and self.distribution._has_atom()

    def _average(self, term: Term, rule: Rule) -> Array:
        return self.distribution._average(term, rule)

    def _values(self, method: str, x: Array) -> Array:
        if not self.ndims:
            return values_of(self.distribution, method, x)
        return joint_log_density(self.distribution, x, self.ndims)

    @quiet
    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement, **options: Any
    ) -> Array:
        x, *weights = data
        total = self.distribution._total(
            [x, *map(self._over_members, weights)],
            (*shape, *self.event_shape[: self.ndims]),
            (*axes, *range(len(shape), len(shape) + self.ndims)),
            placement,
        )
        if self.ndims and may_hold(placement.xp.isnan(total)):  # Opposite infinities may have met.
            return super()._total(data, shape, axes, placement)
        return total

    def _over_members(self, array: Array) -> Array:
        """With axes of size 1 for those that joined the event."""
        return array.reshape(array.shape + (1,) * self.ndims)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return self.distribution._draw((*shape, *self.event_shape[: self.ndims]), key)

    def _statistic(self, name: str) -> Array:
        value, axes = self.distribution._statistic(name), tuple(range(-self.ndims, 0))
        if name == "entropy" and axes:
            return self._full(value.sum(axis=axes, dtype=float))
        return value

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        return plain(rank + given["ndims"])

    def _selected(self, name: str, selection: Selection) -> Any:
        return super()._selected(name, selection.deeper(self.ndims))


@register_kl(Independent, Independent)
def _divergence(p: Independent, q: Independent) -> Array:
    return between_parts(p, p._members, q._members)


shape_checks[Independent, Independent] = lambda p, q: check_shapes(p._members, q._members)


def between_parts(p: Distribution, first: Distribution, second: Distribution) -> Array:
    """The divergence of two parts, summed over the axes that `p` adds to their events."""
    if len(first.event_shape) != len(second.event_shape):
        raise NotImplementedError(
            f"no divergence is known between {type(p).__name__}s whose own distributions have "
            f"events of shapes {first.event_shape} and {second.event_shape}"
        )
    xp, rank = p._placement.xp, len(p.event_shape) - len(first.event_shape)
    terms = cast(xp.asarray(kl_divergence(first, second)), FLOAT64)
    terms = terms + xp.zeros(tuple(p.event_shape[:rank]))
    return terms.sum(axis=tuple(range(-rank, 0))) if rank else terms
