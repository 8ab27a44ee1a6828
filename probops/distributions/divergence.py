"""The Kullback-Leibler divergence, by a registry of pairs that have a closed form."""

from collections.abc import Callable
from typing import Any, TypeVar

from probops.backend.devices import Array, as_result, cast, join, quiet
from probops.backend.labels import Entry, agreed
from probops.distributions.base import Distribution
from probops.distributions.continuous.normal import Normal
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.formula import Expr, log
from probops.kernels import evaluate
from probops.linalg.grades import DEFINITE, SEMIDEFINITE
from probops.linalg.partition import trace_of_quotient
from probops.shapes import Spec, broadcast_named
from probops.shapes.shape import mismatch
from probops.special.deviance import Mean, deviance

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Array])

_rules: dict[tuple[type, type], Callable[[Any, Any], Array]] = {}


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
    for name, value in (("p", p), ("q", q)):
        if not isinstance(value, Distribution):
            raise TypeError(f"kl_divergence: {name} must be a distribution, not {value!r}")
    pairs = ((a, b) for a in type(p).__mro__ for b in type(q).__mro__)
    rule = next((_rules[pair] for pair in pairs if pair in _rules), None)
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
        return Spec(batch, placement.dtype)
    value = placement.xp.asarray(rule(p._at(placement), q._at(placement)))
    return as_result(placement.xp.broadcast_to(cast(value, placement.dtype), tuple(batch)).copy())


def _between_normals(loc: Expr, scale: Expr, other_loc: Expr, other_scale: Expr) -> tuple[Expr]:
    ratio = scale / other_scale
    excess = (scale - other_scale) / other_scale * (ratio + 1)
    squared = Mean(ratio * ratio, excess, lambda: 2 * (log(scale) - log(other_scale)))
    return ((deviance(1, squared, relative=True) + ((loc - other_loc) / other_scale) ** 2) / 2,)


@register_kl(Normal, Normal)
def _normal(p: Any, q: Any) -> Array:
    return evaluate(_between_normals, p.loc, p.scale, q.loc, q.scale)[0]


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Array:
    invalid = p._invalid(SEMIDEFINITE) + q._invalid(DEFINITE)
    top, bottom = p._matrix._precise, q._matrix._precise
    distance = bottom._factor.distance(p._centre, q._centre)
    logdet = bottom._logdet.logabsdet - top._logdet.logabsdet
    spread = p._placement.xp.maximum(trace_of_quotient(top, bottom) - p._size + logdet, 0)
    return (spread + distance) / 2 + invalid
