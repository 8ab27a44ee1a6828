"""The closed forms of `kl_divergence` between scalar families."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from probops.arrays.devices import Array
from probops.distributions.continuous.beta import Beta
from probops.distributions.continuous.cauchy import Cauchy
from probops.distributions.continuous.exponential import Exponential
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.gumbel import Gumbel
from probops.distributions.continuous.half_cauchy import HalfCauchy
from probops.distributions.continuous.half_normal import HalfNormal
from probops.distributions.continuous.inverse_gamma import InverseGamma
from probops.distributions.continuous.laplace import Laplace
from probops.distributions.continuous.log_normal import LogNormal
from probops.distributions.continuous.logistic import Logistic
from probops.distributions.continuous.normal import Normal
from probops.distributions.continuous.pareto import Pareto
from probops.distributions.continuous.truncated_normal import TruncatedNormal
from probops.distributions.continuous.uniform import Uniform
from probops.distributions.continuous.weibull import Weibull
from probops.distributions.discrete.bernoulli import Bernoulli
from probops.distributions.discrete.binomial import Binomial
from probops.distributions.discrete.geometric import Geometric
from probops.distributions.discrete.negative_binomial import NegativeBinomial, failure_chance
from probops.distributions.discrete.poisson import Poisson
from probops.distributions.divergence import most_specific, register_kl
from probops.distributions.family import Family
from probops.formula.control import cond
from probops.formula.functions import log_add_exp, softplus
from probops.formula.gamma_function import log_gamma_1p
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import expm1, limit_product, log, log1p, maximum, sqrt, where
from probops.objects.compiled import Compiled
from probops.shapes import broadcast_named
from probops.special.deviance import Mean, deviance, exp_remainder
from probops.special.divergences import (
    between_gammas,
    log_change,
    mass_divergence,
    shape_divergence,
)
from probops.special.units import Units, log_distance, log_ratio, times_exp, z_score


class _Terms:
    """The traced parameters and derived terms of a family, as attributes."""

    def __init__(self, family: Family) -> None:
        self.family, self.given = family, family._given

    def __getattr__(self, name: str) -> Any:
        return self.family._terms[name]


Formula: TypeAlias = Callable[[_Terms, _Terms], Expr]

_formulas: dict[tuple[type, type], Formula] = {}


class _Pair(Compiled):
    """Two families as one object, so that their divergence is one kernel."""

    p: Family
    q: Family

    def __init__(self, p: Family, q: Family) -> None:
        super().__init__(p=p, q=q)
        self._set(_batch_shape=broadcast_named("kl_divergence", self._batches()))

    def _traced_divergence(self) -> Expr:
        formula = most_specific(_formulas, self.p, self.q)
        assert formula is not None
        return cond(
            self.p._is_valid() & self.q._is_valid(),
            lambda: maximum(formula(_Terms(self.p), _Terms(self.q)), 0),
            lambda: math.nan,
        )


def _between(
    *families: type[Family], unless: tuple[str, str] | None = None
) -> Callable[[Formula], Formula]:
    """Register a formula for every pair of these families.

    `unless` is a parameter and how it must not differ from p to q: ``"differs"`` or ``"grows"``.
    """

    def rule(p: Any, q: Any) -> Array:
        if unless:
            name, how = unless
            own, other = getattr(p, name), getattr(q, name)
            if ((own < other) | ((own > other) & (how == "differs"))).any():
                raise NotImplementedError(
                    f"the divergence between two {type(p).__name__}s has no closed form where "
                    f"{name} {how} from p to q"
                )
        pair = _Pair(p, q)
        return pair._constant("_traced_divergence", pair._placement)[0]

    def register(formula: Formula) -> Formula:
        for first in families:
            for second in families:
                _formulas[first, second] = formula
                register_kl(first, second)(rule)
        return formula

    return register


@_between(Gamma, Exponential)
def _gamma(p: _Terms, q: _Terms) -> Expr:
    (a, units), (other, other_units) = (
        (as_expr(1.0), Units(t.rate, is_rate=True))
        if isinstance(t.family, Exponential)
        else (t.concentration, t.units)
        for t in (p, q)
    )
    if units.is_rate == other_units.is_rate:
        change = log_ratio(other_units.size, units.size)
    else:
        product = units.size * other_units.size
        change = log_change(product - 1, log(units.size) + log(other_units.size))
    return between_gammas(a, other, change if other_units.is_rate else -change)


@_between(Exponential)
def _exponential(p: _Terms, q: _Terms) -> Expr:
    return exp_remainder(log_ratio(q.rate, p.rate))


@_between(InverseGamma)
def _inverse_gamma(p: _Terms, q: _Terms) -> Expr:
    return between_gammas(p.concentration, q.concentration, log_ratio(q.scale, p.scale))


@_between(Beta)
def _beta(p: _Terms, q: _Terms) -> Expr:
    total, other_total = p.a + p.b, q.a + q.b
    first, second = log_ratio(p.a, q.a), log_ratio(p.b, q.b)
    # The means differ by a change in the log odds.
    rise = expm1(first - second)
    changes = (
        log_change(rise * (p.b / total), first - log_ratio(total, other_total)),
        log_change(expm1(second - first) * (p.a / total), second - log_ratio(total, other_total)),
    )
    means = sum(
        mass_divergence(shape, times_exp(shape, change), change)
        for shape, change in zip((q.a, q.b), changes, strict=True)
    )
    shapes = shape_divergence(p.a, q.a) + shape_divergence(p.b, q.b)
    shapes = where(shapes == math.inf, shapes, shapes - shape_divergence(total, other_total))
    return means / q.unit + shapes


@_between(HalfNormal)
def _half_normal(p: _Terms, q: _Terms) -> Expr:
    ratio = p.scale / q.scale
    excess = (p.scale - q.scale) / q.scale * (ratio + 1)
    squared = Mean(ratio * ratio, excess, lambda: 2 * (log(p.scale) - log(q.scale)))
    return deviance(1, squared, relative=True) / 2


@_between(Normal)
@_between(LogNormal)
def _normal(p: _Terms, q: _Terms) -> Expr:
    return _half_normal(p, q) + z_score(p.loc, q.loc, q.scale) ** 2 / 2


def _cauchys(loc: Expr, scale: Expr, other_loc: Expr, other_scale: Expr) -> Expr:
    """Chyzak and Nielsen (2019)."""
    mean = sqrt(scale) * sqrt(other_scale)
    spread = (z_score(scale, other_scale, mean) ** 2 + z_score(loc, other_loc, mean) ** 2) / 4

    def in_logs() -> Expr:
        both = log_add_exp(2 * log_distance(scale, other_scale), 2 * log_distance(loc, other_loc))
        return softplus(both - log(scale) - log(other_scale) - math.log(4))

    return cond((spread < 1e300) & (mean > 1e-300), lambda: log1p(spread), in_logs)


@_between(Cauchy)
def _cauchy(p: _Terms, q: _Terms) -> Expr:
    return _cauchys(p.loc, p.scale, q.loc, q.scale)


@_between(HalfCauchy)
def _half_cauchy(p: _Terms, q: _Terms) -> Expr:
    return _cauchys(as_expr(0.0), p.scale, as_expr(0.0), q.scale)


@_between(Laplace)
def _laplace(p: _Terms, q: _Terms) -> Expr:
    distance, ratio = abs(z_score(p.loc, q.loc, p.scale)), p.scale / q.scale
    far = abs(z_score(p.loc, q.loc, q.scale)) * (1 + expm1(-distance) / distance)
    shift = where(distance > 1, far, limit_product(exp_remainder(-distance), ratio))
    return exp_remainder(log_ratio(p.scale, q.scale)) + shift


@_between(Logistic, unless=("scale", "differs"))
def _logistic(p: _Terms, q: _Terms) -> Expr:
    """``d coth(d / 2) - 2``, near 0 by Lambert's continued fraction."""
    d = z_score(p.loc, q.loc, p.scale)
    fraction = as_expr(0.0)
    for odd in range(21, 1, -2):
        fraction = d * d / 4 / (odd + fraction)
    return where(abs(d) < 2, 2 * fraction, abs(d) * (1 + 2 / expm1(abs(d))) - 2)


def _gumbels(ratio: Expr, log_of_ratio: Expr, shift: Expr) -> Expr:
    """From the ratio of the scales, and the shift in units of the second."""
    one = as_expr(1.0)
    scales = mass_divergence(ratio, one, -log_of_ratio) + shape_divergence(one, ratio)
    scales = where(ratio < 1e-300, -log_of_ratio - np.euler_gamma, scales)
    return where(ratio > 1e305, math.inf, scales + exp_remainder(log_gamma_1p(ratio) - shift))


@_between(Gumbel)
def _gumbel(p: _Terms, q: _Terms) -> Expr:
    return _gumbels(p.scale / q.scale, log_ratio(p.scale, q.scale), z_score(p.loc, q.loc, q.scale))


@_between(Weibull)
def _weibull(p: _Terms, q: _Terms) -> Expr:
    """``-log(X)`` is a Gumbel variable."""
    k, other = p.concentration, q.concentration
    return _gumbels(other / k, log_ratio(other, k), other * log_ratio(q.scale, p.scale))


@_between(Pareto)
def _pareto(p: _Terms, q: _Terms) -> Expr:
    shapes = exp_remainder(log_ratio(q.concentration, p.concentration))
    return where(
        p.scale < q.scale, math.inf, shapes + q.concentration * log_ratio(p.scale, q.scale)
    )


def _if_covered(p: _Terms, q: _Terms, divergence: Callable[[], Expr]) -> Expr:
    return cond((q.low <= p.low) & (p.high <= q.high), divergence, lambda: math.inf)


@_between(Uniform)
def _uniform(p: _Terms, q: _Terms) -> Expr:
    extra = ((p.low - q.low) + (q.high - p.high)) * p.unit / p.width
    in_logs = log_ratio(q.width, p.width) + log(p.unit / q.unit)
    return _if_covered(p, q, lambda: log_change(extra, in_logs))


@_between(TruncatedNormal)
def _truncated_normal(p: _Terms, q: _Terms) -> Expr:
    return _if_covered(p, q, lambda: p.interval.divergence(q.interval))


def _chance_changes(p: _Terms, q: _Terms) -> tuple[Expr, Expr]:
    """The log ratios, from `p` to `q`, of the chances of a success and of a failure."""
    own, other = p.chance, q.chance
    if "logits" in p.given and "logits" in q.given:
        success = other.q * expm1(q.logits - p.logits)
        failure = other.p * expm1(p.logits - q.logits)
    else:
        rise = (other.anchor - own.anchor) + (other.offset - own.offset)
        success, failure = rise / own.p, -rise / own.q
    return (
        log_change(success, other.log_p - own.log_p),
        log_change(failure, other.log_q - own.log_q),
    )


@_between(Bernoulli)
def _bernoulli(p: _Terms, q: _Terms) -> Expr:
    success, failure = _chance_changes(p, q)
    own, other = p.chance, q.chance
    return mass_divergence(own.p, other.p, success) + mass_divergence(own.q, other.q, failure)


@_between(Binomial, unless=("total_count", "grows"))
def _binomial(p: _Terms, q: _Terms) -> Expr:
    # With more trials than q has, p is covered only if it never succeeds.
    surplus = where(
        p.chance.log_p == -math.inf, -limit_product(q.total_count, q.chance.log_q), math.inf
    )
    return where(
        p.total_count > q.total_count, surplus, limit_product(p.total_count, _bernoulli(p, q))
    )


@_between(Geometric)
def _geometric(p: _Terms, q: _Terms) -> Expr:
    """That of one trial, times the mean number of trials."""
    success, failure = _chance_changes(p, q)
    failures = mass_divergence(p.chance.q, q.chance.q, failure)
    return exp_remainder(success) + times_exp(failures, -p.chance.log_p)


@_between(Poisson)
def _poisson(p: _Terms, q: _Terms) -> Expr:
    by_rates = "rate" in p.given and "rate" in q.given
    return mass_divergence(
        p.rate, q.rate, log_ratio(q.rate, p.rate) if by_rates else q.log_rate - p.log_rate
    )


@_between(NegativeBinomial, unless=("concentration", "differs"))
def _negative_binomial(p: _Terms, q: _Terms) -> Expr:
    """That of one trial, times the mean number of trials, ``mu + r``."""
    r, rise = p.concentration, q.mu - p.mu

    def finite() -> Expr:
        own, other = failure_chance(p.mu, r), failure_chance(q.mu, r)
        failure = log_change(rise / p.mu * other.q, other.log_p - own.log_p)
        success = log_change(
            -rise / maximum(q.mu, r) * maximum(other.p, other.q), other.log_q - own.log_q
        )
        failures = mass_divergence(p.mu, p.mu * other.p + q.mu * other.q, failure)
        return failures + mass_divergence(r, times_exp(r, success), success)

    return cond(r < math.inf, finite, lambda: mass_divergence(p.mu, q.mu, log_ratio(q.mu, p.mu)))
