"""The distribution of a bijector's image."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from probops.arrays.devices import Array, anywhere, as_result, cast, first_index
from probops.arrays.selection import Selection
from probops.bijectors.base import Bijector, require_bijector
from probops.distributions import expectations
from probops.distributions.base import Distribution, require_distribution
from probops.distributions.composite.independent import Independent, between_parts
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.composite.parts import values_of
from probops.distributions.composite.transformed.formulas import TransformedFormulas
from probops.distributions.composite.transformed.vectors import TransformedVectors
from probops.distributions.divergence import check_shapes, register_kl, shape_checks
from probops.distributions.expectations import Term
from probops.distributions.staging import raise_if
from probops.distributions.supports import constrained, is_constrained
from probops.distributions.vector import VectorDistribution
from probops.formula.domains import Domain
from probops.interop.labels import Tail, plain
from probops.kernels.layout import Sizes
from probops.kernels.rows import weighted
from probops.linalg import LinearOperator
from probops.runtime.caching import cached
from probops.shapes import Shape, ShapeError, ShapeLike, broadcast_named, read_shape
from probops.shapes.shape import mismatch
from probops.shapes.spec import is_traced

_OWNER = "TransformedDistribution"


class TransformedDistribution(TransformedFormulas, VectorDistribution):
    """The distribution of ``bijector.forward(X)``, where ``X`` follows `distribution`.

    The batch is the broadcast of the base's and the bijector's, and draws are independent across
    it. An elementwise bijector's parameters line up with the last axes of a draw, so they run along
    the event before they add to the batch. Unless the bijector is affine, moments and entropy
    come from quadrature, and exist only for scalar events.

    Parameters
    ----------
    distribution
        The base, whose support must lie in the bijector's domain. A bijector of vectors takes
        the last batch axis of a scalar base for its event.
    bijector
        A decreasing one swaps the tails.
    batch_shape, event_shape
        Make independent copies of a base that has no batch, or scalar events.
    validate
        ``False`` skips the check of the support.

    Examples
    --------
    >>> log_normal = po.TransformedDistribution(po.Normal(0, 1), bijectors.Exp(), event_shape=[2])
    >>> log_normal.log_prob([[1, 1], [1, -1]])
    array([-1.83787707,        -inf])
    """

    _batch_override: Shape | None
    _event_override: Shape | None
    _borrows_axis: bool
    """Whether the event axis is taken from the base's batch."""

    def __init__(
        self,
        distribution: Distribution,
        bijector: Bijector,
        *,
        batch_shape: ShapeLike = None,
        event_shape: ShapeLike = None,
        validate: bool = True,
    ) -> None:
        require_distribution(distribution, f"{_OWNER}: distribution")
        require_bijector(bijector, f"{_OWNER}: bijector")
        is_abstract = any(p._is_abstract and not p._is_traced for p in (distribution, bijector))
        copies = _override("batch_shape", batch_shape, distribution.batch_shape, is_abstract)
        entries = _override("event_shape", event_shape, distribution.event_shape, is_abstract)
        given = {"batch_shape": copies, "event_shape": entries}
        overrides = {name: tuple(shape) for name, shape in given.items() if shape}
        super().__init__(
            distribution=distribution, bijector=bijector, **overrides, validate=validate
        )

        batch = Shape(copies or distribution.batch_shape)
        event = Shape(entries or distribution.event_shape)
        borrows_axis = bijector.event_ndims > len(event)
        if borrows_axis:
            if not batch:
                raise ShapeError(
                    f"{_OWNER}: the bijector maps vectors, but the distribution has no axis to "
                    f"make them of; pass event_shape={list(bijector._event)}"
                )
            batch, event = batch[:-1], Shape([batch[-1]])
        batches = {
            "distribution": batch,
            "bijector": bijector._batch_over(event, f"{_OWNER}: bijector"),
        }
        batch = broadcast_named(_OWNER, batches, dict.fromkeys(batches, event))
        if bijector.event_ndims:
            event = event[:-1] + event[-1:].merge_with(bijector._event)
        self._set(_batch_shape=batch, _event_shape=event)
        self._set(_batch_override=copies, _event_override=entries, _borrows_axis=borrows_axis)
        if bijector.event_ndims and self._is_discrete():
            raise ValueError(f"{_OWNER}: a discrete distribution takes only elementwise bijectors")
        if self._checks() and not bijector._is_affine():
            self._check_domain()

    @cached
    def _vectors(self) -> TransformedVectors:
        """What stands in for the kernels, where events are not scalars."""
        base: Distribution = self.distribution
        if self._event_override and base.batch_shape:
            base = base[(..., *(None for _ in self._event_override))]
        if isinstance(base, Independent) and not base._members.event_shape:
            # A mass takes no Jacobian, so each entry must be mapped as the scalar that it is.
            has_masses = base._is_discrete() or base._members._has_atom()
            base = _entries_of(base) if has_masses and not self.bijector.event_ndims else base
        return TransformedVectors(self, base, self.bijector)

    @cached
    def _flat(self) -> FlatMixture:
        flat, bijector = vars(self)["distribution"]._flat, self.bijector
        bijector = bijector[..., None] if flat.is_stacked and bijector.batch_shape else bijector
        return flat.wrapped(
            self,
            lambda part: self._derive(
                TransformedDistribution, distribution=part, bijector=bijector
            ),
        )

    def _is_outside_domain(self) -> Array:
        if self.event_shape:
            return self._vectors.leaves_domain()
        if self._is_formula:
            return self._constant("_traced_leaves_domain", self._placement)[0] > 0
        xp = self._placement.xp
        return xp.isnan(xp.asarray(self.support.low))

    def _invalid(self) -> Array:
        """What to add to a result: NaN where the bijector is invalid, or undefined on the base."""
        if self.event_shape:
            return self._vectors.invalid()
        xp, own = self._placement.xp, self.bijector._invalid()
        if self.bijector._is_affine():
            return own
        return xp.where(xp.asarray(self._is_outside_domain()), math.nan, own)

    def _check_domain(self) -> None:
        if (index := first_index(self._is_outside_domain())) is not None:
            place = f" at index {index}" if index else ""
            raise ValueError(
                f"{_OWNER}: the support of distribution, {self.distribution.support}, reaches "
                f"outside the domain of bijector, {type(self.bijector).__name__}{place}"
            )

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The smallest interval that holds every entry; under a constraint, the image itself."""
        return constrained(self, self._support_from(self._bounds))

    def _bounds(self) -> Domain:
        if self.event_shape:
            return self._vectors.support()
        if not self._is_formula:
            return dataclasses.replace(self._flat.support(), integer=False)
        low, high, is_decreasing = self._constant("_traced_support", self._placement)
        base = self.distribution.support
        rises, falls = anywhere(is_decreasing == 0), anywhere(is_decreasing != 0)
        return Domain(
            as_result(low),
            as_result(high),
            (rises & base.includes_low) | (falls & base.includes_high),
            (rises & base.includes_high) | (falls & base.includes_low),
        )

    def _holds_events(self, x: Array) -> Array:
        return self._vectors.contains(x)

    def covariance(self) -> LinearOperator:
        """The covariance of vector events under an affine bijector, as an operator."""
        self._require_affine("covariance")
        return super().covariance()

    def _covariance(self) -> LinearOperator:
        return self._vectors.covariance()

    def _values(self, method: str, x: Array) -> Array:
        if not self.event_shape:
            return super()._values(method, x)
        self._require_volume("log_prob")
        return self._vectors.log_density(cast(x, self.dtype))

    def _require_volume(self, method: str) -> None:
        """A Jacobian measures volumes, which counts and vectors of a fixed sum do not fill."""
        if self._vectors.entries is None and (is_constrained(self) or self._is_discrete()):
            raise NotImplementedError(
                f"{_OWNER} has no {method} for this {type(self.distribution).__name__}, whose "
                "draws do not fill a volume; use that of distribution at bijector.inverse(x)"
            )

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return self._vectors.draw(shape, key) if self.event_shape else super()._draw(shape, key)

    def _require_affine(self, name: str) -> None:
        if not self.event_shape and name != "mode":
            return
        if not self.bijector._is_affine() and not (name == "entropy" and self._is_discrete()):
            raise NotImplementedError(
                f"{_OWNER} has a {name} {'of vectors ' * (name != 'mode')}only under an affine "
                f"bijector, not {type(self.bijector).__name__}; estimate it from sample()"
            )
        if isinstance(self.distribution, TransformedDistribution):
            self.distribution._require_affine(name)

    def _summary(self, name: str) -> Array:
        self._require_affine(name)
        return super()._summary(name)

    def _statistic(self, name: str) -> Array:
        self._require_affine(name)
        if self.event_shape:
            if name == "entropy":
                self._require_volume(name)
            return self._vectors.statistic(name)
        if self._states(name):
            return super()._statistic(name)
        return self._full(self._precise._mapped_statistic(name))

    def _mapped_statistic(self, name: str) -> Array:
        """From a statistic of the base that no formula gives, or else by quadrature."""
        base, bijector = self.distribution, self.bijector
        if name == "entropy" and self._is_discrete():
            return base._statistic(name) + self._invalid()
        if name == "entropy":
            return base._statistic(name) + self._mean_stretch() + self._invalid()
        if not bijector._is_affine():
            return expectations.statistic(self, name)
        own = base._statistic(name)
        if name in ("mean", "mode"):
            return bijector.forward(own)
        slope = bijector._constant("_traced_slope", self._placement)[0]
        if name in ("skewness", "kurtosis"):
            return own * self._placement.xp.sign(slope) ** (3 if name == "skewness" else 4)
        return own * abs(slope) if name == "stddev" else own * slope * slope

    def _mean_stretch(self) -> Array:
        """The mean of the log Jacobian, which a mass at one point does not have."""
        if self.bijector._is_affine() and not self._has_atom():
            return self.bijector.forward_log_det_jacobian(0.0)
        return expectations.mean_by(self, "entropy", _stretch)

    def _kink(self) -> Array | None:
        kink = self.distribution._kink()
        return None if kink is None else self._placement.xp.asarray(self.bijector.forward(kink))

    def _average(self, term: Term, rule: expectations.Rule) -> Array:
        def of_image(x: Array, weight: Array) -> Array:
            return term(self._placement.xp.asarray(self.bijector.forward(x)), weight)

        return self.distribution._average(of_image, rule) + self._invalid()

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        event, mixed = given["distribution"].event_shape, given["bijector"].event_ndims
        tail = plain(max(len(given.get("event_shape", event)), mixed))
        if path == "bijector":
            return tail
        if "event_shape" in given:
            return []
        return [*tail[:-1], ()] if mixed else tail

    def _selected(self, name: str, selection: Selection) -> Any:
        if name == "bijector":
            return super()._selected(
                name, selection.deeper(len(self.event_shape) - self.bijector.event_ndims)
            )
        own = selection.deeper(self._borrows_axis)
        if name == "batch_shape":
            return own.take_shape(Shape(self._given[name]))
        if self._batch_override or name == "event_shape":
            return self._given[name]
        return super()._selected(name, own)


def _stretch(rule: expectations.Rule, dist: TransformedDistribution) -> Array:
    def term(x: Array, weight: Array) -> Array:
        if dist._has_atom():
            weight = weight * (x != values_of(dist.distribution, "nearest_atom", x))
        return weighted(weight, dist.bijector.forward_log_det_jacobian(x))

    return dist.distribution._average(term, rule)


def _entries_of(joint: Independent) -> Independent:
    """The same parameters under the same keys, with every event axis back in the batch."""
    inner = joint.distribution
    inner = _entries_of(inner) if isinstance(inner, Independent) else inner
    return joint._derive(Independent, distribution=inner, ndims=0)


def _override(name: str, value: ShapeLike, own: Shape, is_abstract: bool) -> Shape | None:
    """The shape of the copies that an argument asks for, unless the base has it already."""
    if value is None:
        return None
    shape = read_shape(value, f"{_OWNER}: {name}", may_be_partial=is_abstract)
    if not shape or shape.rank is None:
        return None
    if own and not own.is_compatible_with(shape):
        headline = (
            f"{_OWNER}: {name}={shape} can only copy a distribution whose {name} is (), not {own}"
        )
        raise mismatch(headline, **{name: shape, "distribution": own})
    return None if own.rank else shape


@register_kl(TransformedDistribution, TransformedDistribution)
def _divergence(p: TransformedDistribution, q: TransformedDistribution) -> Array:
    message = (
        "the divergence between two TransformedDistributions is known only under equal "
        f"bijectors, not {p.bijector!r} and {q.bijector!r}"
    )
    unless = raise_if(_differ(p.bijector, q.bijector), message)
    bases = (d._vectors.base if d.event_shape else d.distribution for d in (p, q))
    value = between_parts(p, *(b._members if isinstance(b, Independent) else b for b in bases))
    return value + p._invalid() + q._invalid() + unless


def _differ(a: Bijector, b: Bijector) -> Array:
    """Traced parameters are compared once they have values."""
    own, other = a._arrays(), b._arrays()
    keys = [k for k in own if k in other and (is_traced(own[k]) or is_traced(other[k]))]
    if any(own[key].shape != other[key].shape for key in keys):
        return np.True_
    if keys:
        a, b = (each.replace({key: own[key] for key in keys}) for each in (a, b))
    return reduce(or_, [(own[k] != other[k]).any() for k in keys], np.bool_(not a._equals(b)))


shape_checks[TransformedDistribution, TransformedDistribution] = lambda p, q: check_shapes(
    p.distribution, q.distribution
)
