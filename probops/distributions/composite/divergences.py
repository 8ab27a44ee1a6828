"""The closed forms of `kl_divergence` for categories, vectors, matrices and composites."""

from __future__ import annotations

import math
from typing import Any

from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.matrices import diagonal_of
from probops.distributions.composite.independent import Independent
from probops.distributions.composite.transformed.distribution import TransformedDistribution
from probops.distributions.discrete.categorical import Categorical
from probops.distributions.divergence import check_specs, kl_divergence, register_kl, spec_checks
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.distributions.multivariate.multinomial import Multinomial
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.distributions.multivariate.wishart import Wishart
from probops.distributions.weights import Weights
from probops.formula.graph import Expr
from probops.formula.operations import isnan, log, maximum, where
from probops.kernels.rows import mapped, summed, weighted
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.linalg.partition import trace_of_quotient
from probops.shapes import Axis, same_size
from probops.special.deviance import exp_remainder
from probops.special.divergences import (
    between_gammas,
    log_change,
    mass_divergence,
    shape_divergence,
)
from probops.special.units import log_ratio


def _between_weights(p: Weights, q: Weights) -> Array:
    return summed(_weight_terms, p.probs, q.probs, p.log, q.log)[0][..., 0]


def _weight_terms(p: Expr, q: Expr, log_p: Expr, log_q: Expr) -> tuple[Expr]:
    # Near 1 the logarithms have the digits, and elsewhere the probabilities.
    change = where(p > 0.5, log_q - log_p, log_change((q - p) / p, log_q - log_p))
    return (where(isnan(p + q), math.nan, mass_divergence(p, q, change)),)


def _same_categories(p: Categorical, q: Categorical) -> None:
    sides = {"p": p, "q": q}.items()
    axes = (Axis(f"{name}.{d._form}", vars(d)[d._form].shape, -1) for name, d in sides)
    same_size("kl_divergence", *axes)


spec_checks[Categorical, Categorical] = _same_categories
spec_checks[Independent, Independent] = lambda p, q: check_specs(p._members, q._members)
spec_checks[TransformedDistribution, TransformedDistribution] = lambda p, q: check_specs(
    p.distribution, q.distribution
)


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Array:
    _same_categories(p, q)
    return _between_weights(p._weights, q._weights)


@register_kl(Multinomial, Multinomial)
def _multinomial(p: Multinomial, q: Multinomial) -> Array:
    trials, other = p._trials[..., 0], q._trials[..., 0]
    if (abs(trials - other) > 0).any():
        raise NotImplementedError(
            "the divergence between two Multinomials is known only where their total_counts agree"
        )
    return weighted(trials, _between_weights(p._weights, q._weights)) + 0 * other


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Array:
    invalid = p._invalid(SEMIDEFINITE) + q._invalid(DEFINITE)
    top, bottom = p._matrix._precise, q._matrix._precise
    distance = bottom._factor.distance(p._centre, q._centre)
    logdet = bottom._logdet.logabsdet - top._logdet.logabsdet
    spread = p._placement.xp.maximum(trace_of_quotient(top, bottom) - p._size + logdet, 0)
    return (spread + distance) / 2 + invalid


def _dirichlet_terms(a: Expr, other: Expr, total: Expr, other_total: Expr) -> tuple[Expr]:
    return (between_gammas(a, other, -log_ratio(total, other_total)),)


def _less_the_totals(terms: Expr, total: Expr, other_total: Expr) -> tuple[Expr]:
    value = where(terms == math.inf, terms, terms - shape_divergence(total, other_total))
    return (maximum(value, 0) + 0 * total + 0 * other_total,)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Array:
    """Independent gammas are their proportions and, independently of those, their sum."""
    terms = summed(_dirichlet_terms, p.concentration, q.concentration, p._sum, q._sum)
    return mapped(_less_the_totals, *terms, p._sum, q._sum)[0][..., 0]


def _wishart_terms(a: Expr, other: Expr, stretch: Expr, row: Expr) -> tuple[Expr]:
    change = 2 * log(stretch)
    value = between_gammas(a, other, change) + row / 2 * exp_remainder(change)
    return (value + 0 * a + 0 * other,)


@register_kl(Wishart, Wishart)
def _wishart(p: Wishart, q: Wishart) -> Array:
    """Between the entries of Bartlett's factors."""
    xp, quotient = p._placement.xp, q._whitener @ p._root
    shapes = p._squares.concentration, q._squares.concentration
    terms = summed(_wishart_terms, *shapes, diagonal_of(quotient), xp.arange(p._size))[0]
    return terms[..., 0] + p._degrees / 2 * p._spread(quotient)


def _joint(p: Any, terms: Array, rank: int) -> Array:
    """The sum over the first `rank` axes of an event, which are the last of `terms`."""
    xp = p._placement.xp
    terms = cast(xp.asarray(terms), FLOAT64) + xp.zeros(tuple(p.event_shape[:rank]))
    return terms.sum(axis=tuple(range(-rank, 0))) if rank else terms


def _between_parts(p: Any, first: Any, second: Any) -> Array:
    if len(first.event_shape) != len(second.event_shape):
        raise NotImplementedError(
            f"no divergence is known between {type(p).__name__}s whose own distributions have "
            f"events of shapes {first.event_shape} and {second.event_shape}"
        )
    return _joint(p, kl_divergence(first, second), len(p.event_shape) - len(first.event_shape))


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Array:
    return _between_parts(p, p._members, q._members)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Array:
    if not p.bijector._equals(q.bijector):
        raise NotImplementedError(
            "the divergence between two TransformedDistributions is known only under equal "
            f"bijectors, not {p.bijector!r} and {q.bijector!r}"
        )
    bases = (d._vectors.base if d.event_shape else d.distribution for d in (p, q))
    value = _between_parts(p, *(b._members if isinstance(b, Independent) else b for b in bases))
    return value + p._invalid() + q._invalid()
