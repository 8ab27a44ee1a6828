"""Distributions with a chance of their own of being 0."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from probops.arrays.devices import Array, anywhere, as_result, first_index
from probops.arrays.inputs import ArrayLike
from probops.distributions import expectations
from probops.distributions.base import Distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.composite.parts import values_of
from probops.distributions.composite.wrapper import Wrapper, require_scalar_events
from probops.distributions.discrete.bernoulli import Bernoulli
from probops.distributions.expectations import Term
from probops.distributions.scalar import last_count
from probops.formula import (
    Domain,
    Expr,
    cond,
    exp,
    expm1,
    isnan,
    maximum,
    minimum,
    sqrt,
    unit_interval,
    where,
)
from probops.formula.domains import all_hold, extended_real
from probops.formula.functions import log1m_exp, log_add_exp
from probops.formula.graph import as_expr
from probops.formula.operations import clip, scaled, strictly_inside
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.special.inversion import search_count
from probops.special.logistic import Chance, chance_terms
from probops.special.philox import Stream
from probops.special.tail import Tail


class _Zeros(Wrapper):
    """A mass at 0, and elsewhere a multiple of `distribution`."""

    probs = Param(unit_interval)
    logits = Param(extended_real, instead_of="probs")
    _keeps_zeros: ClassVar[bool]
    """Whether the zeros that `distribution` gives add to that mass."""

    def __init__(
        self,
        distribution: Distribution,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        owner = type(self).__name__
        require_scalar_events(owner, distribution)
        if distribution._is_discrete() != distribution._draws_counts() or distribution._has_atom():
            raise ValueError(f"{owner}: distribution must be of counts, or have a density")
        super().__init__(distribution=distribution, probs=probs, logits=logits, validate=validate)
        self._set(_batch_shape=self._joint_batch())
        self._check_domains(self.domains)
        if self._checks() and self._is_discrete() and not self._keeps_zeros:
            is_zero = values_of(distribution, "log_prob", 0.0) == 0
            if (index := first_index(self._placement.xp.asarray(is_zero))) is not None:
                raise ValueError(f"{owner}: distribution{list(index) or ''} has no mass but at 0")

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The smallest interval that holds 0 and the support of `distribution`."""

        def compute() -> Domain:
            own, xp = self.distribution.support, self._placement.xp
            low, high = xp.minimum(own.low, 0), xp.maximum(own.high, 0)
            closed = own.includes_low | anywhere(low == 0), own.includes_high | anywhere(high == 0)
            return Domain(
                as_result(xp.asarray(low)), as_result(xp.asarray(high)), *closed, own.integer
            )

        return self._support_from(compute)

    def _unpassed(self, name: str) -> Array:
        """The other form of the chance."""
        return getattr(self._derive(Bernoulli, **self._chance_arguments()), name)

    def _chance_arguments(self) -> dict[str, Array]:
        return {name: vars(self)[name] for name in self.domains if name in self._given}

    def _has_atom(self) -> bool:
        return not self._is_discrete()

    @cached
    def _flat(self) -> FlatMixture:
        """Each component gets the same zeros. A hurdle also reweights them, by what they keep."""
        flat = self._around_components(type(self), **self._chance_arguments())
        return replace(flat, is_atomic=False, cuts=(*flat.cuts, flat.parts))

    def _average(self, term: Term, rule: expectations.Rule) -> Array:
        if not self._is_formula:
            return super()._average(term, rule)
        xp, (zero, factor) = self._placement.xp, self._constant("_traced_shares", self._placement)

        def elsewhere(x: Array, weight: Array) -> Array:
            return term(x, weight * factor * (x != 0 if self._is_discrete() else 1))

        at_zero = term(xp.zeros((1, *rule.batch)), xp.asarray(zero))[0]
        return at_zero + self.distribution._average(elsewhere, rule)

    # The formulas.

    @cached
    def _terms(self) -> dict[str, Any]:
        chance = chance_terms(**self._chance_arguments())["chance"]
        assert isinstance(chance, Chance)
        own = (
            self.distribution._traced_log_prob(as_expr(0.0))
            if self._is_discrete()
            else as_expr(-math.inf)
        )
        if self._keeps_zeros:
            log_zero = log_add_exp(chance.log_p, chance.log_q + own)
            return {"split": _Split(chance, own, log_zero, as_expr(0.0))}
        return {"split": _Split(chance, own, chance.log_p, log1m_exp(own))}

    @property
    def _split(self) -> _Split:
        return self._terms["split"]

    def _is_valid(self) -> Expr:
        is_valid = self.distribution._is_valid() & all_hold(self.domains, self._given)
        return is_valid & (self._split.log_kept > -math.inf)

    def _ends(self) -> tuple[Expr, Expr]:
        low, high = self.distribution._ends()
        return minimum(low, 0), maximum(high, 0)

    def _is_atom(self, x: Expr) -> Expr:
        return (x == 0) & self._has_atom()

    def _nearest_atom(self, x: Expr) -> Expr:
        return super()._nearest_atom(x) if self._is_discrete() else as_expr(0.0)

    def _traced_shares(self) -> tuple[Expr, Expr]:
        unknown = where(self._is_valid(), 0, math.nan)
        return exp(self._split.log_zero) + unknown, exp(self._split.log_factor) + unknown

    def _traced_log_mass(self, x: Expr) -> Expr:
        return self._split.log_kept

    def _traced_log_prob(self, x: Expr) -> Expr:
        split, own = self._split, self.distribution._traced_log_prob(x)
        elsewhere = where(split.log_factor == -math.inf, -math.inf, split.log_factor + own)
        value = where(x == 0, split.log_zero, elsewhere)
        return where(self._is_valid() & ~isnan(x), value, math.nan)

    def _tails(self, x: Expr, before: Expr | bool = False) -> Tail:
        """The tail without 0 is a multiple of the parent's. The other is only added up if small."""
        split, tail = self._split, self.distribution._tails(x, before)
        upper = (x > 0) | ((x == 0) & ~as_expr(before))
        outer = tail.on_side(upper)
        outer = outer._replace(log_scale=outer.log_scale + split.log_factor)

        def inner() -> Tail:
            level = tail.log_probability(~upper)
            if not self._keeps_zeros and self._is_discrete():
                # The parent's own zeros are taken out. If that leaves no count, it leaves nothing.
                last = last_count(x, before)
                low, high = self.distribution._ends()
                is_empty = (upper & (last == 0) & (low >= 0)) | (
                    ~upper & (last == -1) & (high <= 0)
                )
                rest = level + log1m_exp(minimum(split.log_own - level, 0))
                share = log1m_exp(minimum(tail.log_probability(upper) - split.log_kept, 0))
                level = where(split.log_own > -0.7, share, rest - split.log_kept)
                level = where(is_empty | isnan(level), -math.inf, level)
            return Tail(
                ~upper, log_add_exp(split.chance.log_p, split.chance.log_q + level), as_expr(1.0)
            )

        return cond(
            self._is_valid() & ~isnan(x),
            lambda: cond(outer.probability(upper) > 0.5, inner, lambda: outer),
            lambda: Tail.of(True, math.nan),
        )

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        split, parent = self._split, self.distribution
        factor = exp(split.log_factor)
        # The parent's tail on the near side of 0, and on the far side with 0 itself.
        before = parent._tails(as_expr(0.0), ~upper).probability(upper)
        is_near = p < factor * before
        beyond = (p - exp(split.log_zero)) / factor + exp(split.log_own)
        is_far = beyond > before + exp(split.log_own)
        is_flipped = ~is_near & (beyond > 0.5)
        level = where(is_near, p / factor, where(is_flipped, (1 - p) / factor, beyond))
        x = cond(
            (is_near | is_far) & (level > 0) & (level < 1),
            lambda: clip(parent._invert(level, upper ^ is_flipped, strict), *parent._ends()),
            lambda: 0,
        )
        if not self._is_discrete():
            return x

        def is_enough(k: Expr) -> Expr:
            return self._reaches(self._tails(k), p, upper, strict)

        return search_count(is_enough, x, *self._ends())

    def _variate(self, stream: Stream) -> Expr:
        parent, (u, v) = self.distribution, stream.uniforms()
        x, is_zero = parent._variate(stream), u < self._split.chance.p

        def nonzero() -> Expr:
            """By inversion of the tails on either side of 0."""
            level, above = v * exp(self._split.log_kept), parent._traced_sf(as_expr(0.0))
            upper = level < above
            return parent._invert(where(upper, level, level - above), upper, as_expr(False))

        if not self._is_discrete():
            low, high = parent._ends()
            x = strictly_inside(x, low, high, self.dtype)
        elif not self._keeps_zeros:
            drawn = x
            x = cond((x == 0) & ~is_zero, nonzero, lambda: drawn)
        return where(is_zero, 0, x)

    def _states(self, name: str) -> bool:
        wanted = {"variance": ["mean", name], "stddev": ["mean", "variance"]}.get(name, [name])
        is_linear = name not in ("skewness", "kurtosis")
        return self._is_formula and is_linear and all(map(self.distribution._states, wanted))

    def _moment(self, name: str) -> Expr:
        split, own = self._split, self.distribution._moment
        factor = exp(split.log_factor)
        if name == "mean":
            return scaled(factor, own(name))
        if name == "mode":
            if not self._is_discrete():
                return where(split.chance.p > 0, 0, own(name))
            # If the parent's mode is 0, its next is beside that or at an end.
            (low, high), best, top = self._ends(), as_expr(0.0), split.log_zero
            for other in (low, high, as_expr(-1.0), as_expr(1.0), own(name)):
                level = self._traced_log_prob(other)
                is_better = (level > top) | ((level == top) & (other > best))
                best, top = where(is_better, other, best), where(is_better, level, top)
            return where(isnan(own(name)), math.nan, best)
        if name == "entropy":
            rest = scaled(factor, own(name) + scaled(exp(split.log_own), split.log_own))
            return (
                rest
                - scaled(exp(split.log_zero), split.log_zero)
                + scaled(expm1(split.log_zero), split.log_factor)
            )
        spread = scaled(-expm1(split.log_factor) * factor, own("mean") ** 2)
        variance = where(
            own("variance") == math.inf,
            scaled(factor, math.inf),
            scaled(factor, own("variance")) + spread,
        )
        return maximum(variance, 0) if name == "variance" else sqrt(maximum(variance, 0))


class _Split(NamedTuple):
    chance: Chance
    log_own: Expr
    """The parent's log mass at 0."""
    log_zero: Expr
    log_kept: Expr
    """The log of what the parent is divided by."""

    @property
    def log_factor(self) -> Expr:
        return self.chance.log_q - self.log_kept


class Hurdle(_Zeros):
    """0 with probability `probs`, and otherwise a draw of `distribution` given that it is not 0.

    For a continuous family, `log_prob` is the log mass at 0 and the log density elsewhere.
    R: ``pscl::hurdle`` fits it.

    Parameters
    ----------
    distribution
        Of counts, or continuous.
    probs, logits
        Exactly one of the two: the chance of a 0, or its log odds.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> rain = po.Hurdle(po.Gamma(2, scale=5), 0.7)
    >>> rain.prob(0).round(6), rain.mean().round(6)
    (np.float64(0.7), np.float64(3.0))
    """

    _keeps_zeros = False


class ZeroInflated(_Zeros):
    """0 with probability `probs`, and otherwise a draw of `distribution`, which may be 0 too.

    For a continuous family it is the `Hurdle`. R: ``pscl::zeroinfl`` fits it.

    Parameters
    ----------
    distribution
        Of counts, or continuous.
    probs, logits
        Exactly one of the two: the chance of an extra 0, or its log odds.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.ZeroInflated(po.Poisson(2), 0.25).prob([0, 1]).round(4)
    array([0.3515, 0.203 ])
    """

    _keeps_zeros = True
