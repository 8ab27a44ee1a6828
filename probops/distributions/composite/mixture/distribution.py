"""Finite mixtures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

from probops.arrays.devices import Array, cast, may_hold
from probops.arrays.inputs import ArrayLike
from probops.arrays.selection import Selection
from probops.distributions import expectations
from probops.distributions.base import Distribution, require_distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.expectations import Term
from probops.distributions.supports import constrained
from probops.distributions.vector import VectorDistribution
from probops.distributions.weights import Weighted
from probops.formula.domains import Domain
from probops.interop.labels import Tail, plain
from probops.kernels.layout import Sizes
from probops.kernels.rows import weighted
from probops.linalg import Dense, Diag, LinearOperator, LowRank
from probops.linalg.operators.diagonal import Diagonal
from probops.objects.calls import Call
from probops.runtime.caching import cached
from probops.shapes import Axis, Shape, ShapeError, Size, broadcast_named, same_size
from probops.shapes.shape import mismatch


class Mixture(Weighted, VectorDistribution):
    """The density ``sum(probs[k] * components[k].prob(x))``.

    The support is the union of the components'. It has no `entropy` or `mode`.
    SciPy: ``Mixture(components, weights=probs)``. R: ``distributional::dist_mixture``.

    Parameters
    ----------
    components
        A list of distributions with one event shape, all continuous or all discrete; or one
        distribution whose last batch axis runs over them.
    probs, logits
        Exactly one of the two, along a last axis: weights that add up to 1, or their logarithms
        up to a constant. A component of weight 0 has no effect. The gradient by `probs` is that
        of the density with ``probs / probs.sum()``.
    validate
        ``False`` neither checks nor copies the weights.

    Examples
    --------
    >>> waiting = po.Mixture(po.Normal([55, 80], 6), [0.36, 0.64])
    >>> waiting.quantile(0.5).round(2), waiting.responsibilities(66).round(2)
    (np.float64(75.35), array([0.61, 0.39]))
    """

    components: Any
    _count: Size

    def __init__(
        self,
        components: Distribution | Sequence[Distribution],
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        if isinstance(components, list | tuple):
            components = tuple(
                require_distribution(each, f"Mixture: components[{position}]")
                for position, each in enumerate(components)
            )
        elif not isinstance(components, Distribution):
            raise TypeError(
                f"Mixture: components must be a distribution or a list of them, not {components!r}"
            )
        super().__init__(components=components, probs=probs, logits=logits, validate=validate)

        shape, parts = vars(self)[self._form].shape, self._parts
        batches = {path: part.batch_shape for path, part in parts.items()}
        events = {path: part.event_shape for path, part in parts.items()}
        if self._is_stacked:
            along = Axis("the batch of components", batches["components"], -1)
            events["components"] = batches["components"][-1:] + events["components"]
            batches["components"] = batches["components"][:-1]
        else:
            along = Axis("the list of components", (len(parts),), -1)
        rule = "must be of one size, since each component has a weight"
        count = same_size("Mixture", along, Axis(self._form, shape, -1), rule=rule)
        if count == 0:
            raise ShapeError("Mixture: there must be at least one component")
        batch = broadcast_named(
            "Mixture", {**batches, self._form: shape[:-1]}, {**events, self._form: shape[-1:]}
        )
        self._set(_batch_shape=batch, _event_shape=self._common_event(), _count=count)
        self._check_weights()

    def _common_event(self) -> Shape:
        (first, leader), *rest = self._parts.items()
        event = leader.event_shape
        for path, part in rest:
            if not event.is_compatible_with(part.event_shape):
                headline = (
                    f"Mixture: {first} has event_shape {event}, but {path} {part.event_shape}"
                )
                raise mismatch(headline, **{first: event, path: part.event_shape})
            if part._is_discrete() != leader._is_discrete():
                raise ValueError(
                    f"Mixture: one of {first} and {path} is discrete and the other continuous, so "
                    "their masses and densities cannot be added"
                )
            if part._has_atom() != leader._has_atom():
                raise ValueError(
                    f"Mixture: only one of {first} and {path} has a mass at 0, which cannot be "
                    "added to a density; make a Hurdle of the mixture instead"
                )
            event = event.merge_with(part.event_shape)
        return event

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The smallest interval that holds every entry; under a constraint, the union itself."""
        return constrained(self, self._support_from(lambda: self._flat.support()))

    def _holds_events(self, x: Array) -> Array:
        return self._flat.contains(x)

    def responsibilities(self, x: ArrayLike) -> Array:
        """The probability of each component given `x`, along a new last axis.

        It is NaN where `x` is outside the support.
        """
        call = Call(self, "responsibilities", {"x": x})
        shape = call.line_up(self.event_shape)[0] + [self._count]
        return call.result(shape, lambda: call.placed._flat.responsibilities(*call.arrays))

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        return [("component",), *plain(rank)] if path == "components" else plain(rank)

    def _covariance(self) -> LinearOperator:
        """The mean of the covariances, and a low-rank term for the means."""
        xp, flat = self._placement.xp, self._flat
        probs = flat.weights.probs
        means = flat.collected(lambda part: part._statistic("mean"))
        spread = weighted(xp.sqrt(probs)[..., None, :], means - flat.average(means))
        between = self._derive(LowRank, u=cast(spread, self.dtype))
        return (self._mean_covariance(probs) + between)._spread(self.batch_shape)

    def _mean_covariance(self, probs: Array) -> LinearOperator:
        if not self._is_stacked:
            members = [part.covariance() for part in self.components]
        elif isinstance(stack := self.components.covariance()._simplest(), Diagonal):
            diag = weighted(probs[..., None], stack.diagonal()).sum(axis=-2)
            return self._derive(Diag, diag=cast(diag, self.dtype))
        elif isinstance(stack, Dense):
            matrix = weighted(probs[..., None, None], stack.matrix).sum(axis=-3)
            return self._derive(Dense, matrix=cast(matrix, self.dtype))
        else:
            members = [stack[..., position] for position in range(self._size)]
        shares = cast(probs, self.dtype)
        used = [k for k in range(self._size) if not probs.size or may_hold(shares[..., k] != 0)]
        return reduce(add, (self._share_of(members[k], shares[..., k]) for k in used))

    def _share_of(self, covariance: LinearOperator, share: Array) -> LinearOperator:
        """A weight of 0 cancels the infinite variances of independent entries."""
        if not isinstance(covariance, Diag):
            return covariance._scaled(share)
        diag = weighted(share[..., None], covariance.diagonal())
        return self._derive(Diag, diag=cast(diag, self.dtype))

    @property
    def _is_stacked(self) -> bool:
        return isinstance(self.components, Distribution)

    @property
    def _draws_in_turn(self) -> bool:
        """Whether a draw depends on how often its component was chosen before."""
        return not (self._is_stacked and self.components._is_formula)

    @property
    def _parts(self) -> dict[str, Distribution]:
        if self._is_stacked:
            return {"components": self.components}
        return {f"components.{position}": part for position, part in enumerate(self.components)}

    @cached
    def _flat(self) -> FlatMixture:
        parts = tuple(self._parts.values())
        return FlatMixture(self._detached(), parts, self._is_stacked, self._weights)

    def _is_discrete(self) -> bool:
        return all(part._is_discrete() for part in self._parts.values())

    def _draws_counts(self) -> bool:
        return all(part._draws_counts() for part in self._parts.values())

    def _values(self, method: str, x: Array) -> Array:
        return self._flat.values(method, x)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return self._flat.draw(shape, key)

    def _statistic(self, name: str) -> Array:
        if name in ("skewness", "kurtosis"):
            return self._full(expectations.statistic(self._precise, name))
        return self._full(self._precise._flat.statistic(name), self.event_shape)

    def _average(self, term: Term, rule: expectations.Rule) -> Array:
        return self._flat.expectation(term, rule)

    def _has_atom(self) -> bool:
        return any(part._has_atom() for part in self._parts.values())

    def _selected(self, name: str, selection: Selection) -> Any:
        is_deeper = name == "components" and self._is_stacked
        return super()._selected(name, selection.deeper(is_deeper))
