"""The Kullback-Leibler divergence, by a registry of pairs that have a closed form."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from probops.arrays.devices import Array, as_result, cast, join, quiet
from probops.distributions.base import Distribution, require_distribution
from probops.interop.labels import Entry, agreed
from probops.shapes import Spec, broadcast_named
from probops.shapes.shape import mismatch

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Array])

_rules: dict[tuple[type, type], Callable[[Any, Any], Array]] = {}
spec_checks: dict[tuple[type, type], Callable[[Any, Any], None]] = {}
"""The checks of shapes that a rule would make, for objects that have no values to run it on."""


def register_kl(p: type[Distribution], q: type[Distribution]) -> Callable[[Rule], Rule]:
    """A decorator that makes a function of ``(p, q)`` the divergence of these classes.

    It serves their subclasses too, and gets both in the dtype and on the device of the result.
    """
    for name, cls in (("p", p), ("q", q)):
        if not (isinstance(cls, type) and issubclass(cls, Distribution)):
            raise TypeError(f"register_kl: {name} must be a class of distributions, not {cls!r}")

    def register(rule: Rule) -> Rule:
        _rules[p, q] = rule
        return rule

    return register


@quiet
def kl_divergence(p: Distribution, q: Distribution) -> Array:
    """The mean of ``p.log_prob - q.log_prob`` under `p`, over the broadcast of their batches.

    Raises
    ------
    NotImplementedError
        If no closed form is registered for the pair. Nothing is estimated.

    Examples
    --------
    >>> po.kl_divergence(po.Normal([0, 2], 1), po.Normal(0, 1))
    array([0., 2.])
    """
    require_distribution(p, "kl_divergence: p")
    require_distribution(q, "kl_divergence: q")
    rule = most_specific(_rules, p, q)
    if rule is None:
        raise NotImplementedError(
            f"no divergence of {type(p).__name__} from {type(q).__name__} is registered; add one "
            "with register_kl"
        )
    if not p.event_shape.is_compatible_with(q.event_shape):
        headline = f"kl_divergence: p has event_shape {p.event_shape}, but q {q.event_shape}"
        raise mismatch(headline, p=p.event_shape, q=q.event_shape)
    batches, events = {"p": p.batch_shape, "q": q.batch_shape}, dict.fromkeys("pq", p.event_shape)
    batch = broadcast_named("kl_divergence", batches, events)
    placement = join("kl_divergence", {"p": p._placement, "q": q._placement})
    if p._is_lazy or q._is_lazy:
        raise TypeError("kl_divergence: a parameter cannot be lazy (Dask); .compute() it first")
    agreed("kl_divergence", [Entry.of_object("p.", p), Entry.of_object("q.", q)])
    if p._is_abstract or q._is_abstract:
        check_specs(p, q)
        return Spec(batch, placement.dtype)
    value = placement.xp.asarray(rule(p._at(placement), q._at(placement)))
    return as_result(placement.xp.broadcast_to(cast(value, placement.dtype), tuple(batch)).copy())


def check_specs(p: Distribution, q: Distribution) -> None:
    if check := most_specific(spec_checks, p, q):
        check(p, q)


def most_specific(rules: Mapping[tuple[type, type], Rule], p: object, q: object) -> Rule | None:
    """The rule for the nearest classes of the two, those of `p` counting first."""
    pairs = ((a, b) for a in type(p).__mro__ for b in type(q).__mro__)
    return next((rules[pair] for pair in pairs if pair in rules), None)
