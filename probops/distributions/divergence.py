"""The Kullback-Leibler divergence, by a registry of pairs that have a closed form."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from probops.arrays.devices import Array, as_result, cast, join, quiet
from probops.distributions.base import Distribution, require_distribution
from probops.distributions.staging import raise_if
from probops.formula import Expr, cond, maximum
from probops.interop.labels import Entry, agreed
from probops.objects.compiled import Compiled
from probops.objects.signatures import hosted
from probops.shapes import Spec, broadcast_named
from probops.shapes.shape import mismatch

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Array])

_rules: dict[tuple[type, type], Callable[[Any, Any], Array]] = {}
shape_checks: dict[tuple[type, type], Callable[[Any, Any], None]] = {}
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
    if (rule := _most_specific(_rules, p, q)) is None:
        raise NotImplementedError(
            f"no divergence of {type(p).__name__} from {type(q).__name__} is registered; add one "
            "with register_kl"
        )
    if not p.event_shape.is_compatible_with(q.event_shape):
        headline = f"kl_divergence: p has event_shape {p.event_shape}, but q {q.event_shape}"
        raise mismatch(headline, p=p.event_shape, q=q.event_shape)
    batches, events = {"p": p.batch_shape, "q": q.batch_shape}, dict.fromkeys("pq", p.event_shape)
    batch = broadcast_named("kl_divergence", batches, events)
    if p._is_traced or q._is_traced:
        p, q = hosted(p), hosted(q)
    placement = join("kl_divergence", {"p": p._placement, "q": q._placement})
    if p._is_lazy or q._is_lazy:
        raise TypeError("kl_divergence: a parameter cannot be lazy (Dask); .compute() it first")
    agreed("kl_divergence", [Entry.of_object("p.", p), Entry.of_object("q.", q)])
    if any(own._is_abstract and not own._is_traced for own in (p, q)):
        check_shapes(p, q)
        return Spec(batch, placement.dtype)
    value = placement.xp.asarray(rule(p._at(placement), q._at(placement)))
    return as_result(placement.xp.broadcast_to(cast(value, placement.dtype), tuple(batch)).copy())


def check_shapes(p: Distribution, q: Distribution) -> None:
    if check := _most_specific(shape_checks, p, q):
        check(p, q)


def _most_specific(rules: Mapping[tuple[type, type], Rule], p: object, q: object) -> Rule | None:
    """The rule for the nearest classes of the two, those of `p` counting first."""
    pairs = ((a, b) for a in type(p).__mro__ for b in type(q).__mro__)
    return next((rules[pair] for pair in pairs if pair in rules), None)


@dataclass(frozen=True)
class FormulaRule:
    """The rule for two scalar families: a formula of their parameters, run as one kernel."""

    formula: Callable[[Any, Any], Expr]
    unless: tuple[str, str] | None = None
    """A parameter, and how it must not differ from p to q: ``"differs"`` or ``"grows"``."""

    def __call__(self, p: Distribution, q: Distribution) -> Array:
        unless = self.unless and _refuse_change(p, q, *self.unless)
        pair = _Pair(p=p, q=q)
        pair._set(_batch_shape=pair._joint_batch())
        value = pair._constant("_traced_divergence", pair._placement)[0]
        return value + unless if self.unless else value


def _refuse_change(p: Distribution, q: Distribution, name: str, how: str) -> Array:
    """The only step of a `FormulaRule` that reads values."""
    own, other = getattr(p, name), getattr(q, name)
    return raise_if(
        (own < other) | ((own > other) & (how == "differs")),
        f"the divergence between two {type(p).__name__}s has no closed form where {name} {how} "
        "from p to q",
    )


class _Pair(Compiled):
    """Two families as one object, so that their divergence is one kernel."""

    p: Any
    q: Any

    def _traced_divergence(self) -> Expr:
        p, q, rule = self.p, self.q, _most_specific(_rules, self.p, self.q)
        assert isinstance(rule, FormulaRule)
        return cond(
            p._is_valid() & q._is_valid(),
            lambda: maximum(rule.formula(p._named_terms(), q._named_terms()), 0),
            lambda: math.nan,
        )
