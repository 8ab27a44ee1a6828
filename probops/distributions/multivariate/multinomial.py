"""The multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.distributions.discrete.categorical import between_weights
from probops.distributions.divergence import register_kl
from probops.distributions.keys import branch_key
from probops.distributions.multivariate.proportions import covariance_of
from probops.distributions.staging import in_python, raise_if
from probops.distributions.starts import Estimate, Rows
from probops.distributions.supports import partitions_of
from probops.distributions.vector import VectorDistribution
from probops.distributions.weights import Weighted, weight_params
from probops.formula import Domain, Expr, cond, count, exp, floor, isnan, log, sqrt, where
from probops.formula.control import while_loop
from probops.formula.gamma_function import stirling_error_from_one
from probops.formula.graph import as_expr
from probops.formula.operations import log1p, maximum, minimum, scaled
from probops.interop.labels import EVENT
from probops.kernels.layout import Sizes
from probops.kernels.rows import mapped, others, summed, weighted
from probops.linalg import LinearOperator
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape
from probops.special import variates
from probops.special.binomial import binomial_log_mass
from probops.special.deviance import Mean, deviance, product_excess
from probops.special.logistic import Chance
from probops.special.philox import Stream


class Multinomial(Weighted, VectorDistribution):
    """The counts of ``n`` draws from ``K`` categories, with mass ``n! * prod(probs**x / x!)``.

    The support is the vectors of ``K`` counts that add up to `total_count`.
    SciPy: ``multinomial(total_count, probs)``. R: ``dmultinom(x, total_count, probs)``.

    Parameters
    ----------
    total_count
        The number of draws, from 0 to ``2**53 - 1``.
    probs, logits
        Exactly one of the two, along a last axis: probabilities that add up to 1, or their
        logarithms up to a constant, which may be ``-inf``. The gradient by `probs` is that of the
        mass with ``probs / probs.sum()``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Multinomial(3, [0.5, 0.5, 0]).prob([[2, 1, 0], [2, 0, 1], [1, 1, 0]]).round(12)
    array([0.375, 0.   , 0.   ])
    """

    total_count = Param(count)
    probs, logits = weight_params(EVENT)
    _is_constrained = True
    _event_rank, _takes_counts = 1, True

    def __init__(
        self,
        total_count: ArrayLike,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(total_count=total_count, probs=probs, logits=logits, validate=validate)
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape([self._size]))
        self._check_weights()

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The vectors of counts that add up to `total_count`."""
        return partitions_of(self)

    def _covariance(self) -> LinearOperator:
        """``n * (diag(probs) - outer(probs, probs))``, as a low-rank update of a diagonal."""
        return covariance_of(self, self._weights.probs, self._trials)

    @cached
    def _trials(self) -> Array:
        """With an axis for the categories, and NaN for an invalid member."""
        return mapped(valid_count, self.total_count[..., None], self._weights.log[..., :1])[0]

    def _is_discrete(self) -> bool:
        return True

    def _values(self, method: str, x: Array) -> Array:
        n, weights = self._trials, self._weights
        sums = summed(_poisson_terms, x, n, weights.probs, weights.log)
        return mapped(_given_total, n, *sums)[0][..., 0]

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        full, dtype = (*shape, *self.event_shape), self._draw_dtype()
        return in_python(lambda own, *key: own._splits(shape, key), self, key, full, dtype)

    def _splits(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """Binomial splits down a binary tree of the categories, one kernel for each level."""
        xp, levels = self._placement.xp, [self._weights.probs]
        while (masses := levels[-1]).shape[-1] > 1:
            parents = masses[..., ::2].copy()
            parents[..., : masses.shape[-1] // 2] += masses[..., 1::2]
            levels.append(parents)
        counts = xp.broadcast_to(self._trials, (*shape, 1))
        for depth, masses in enumerate(reversed(levels[:-1])):
            pairs = masses.shape[-1] // 2
            left, right = masses[..., : 2 * pairs : 2], masses[..., 1::2]
            children = xp.empty((*shape, masses.shape[-1]))
            children[..., -1] = counts[..., -1]
            children[..., : 2 * pairs : 2], children[..., 1::2] = mapped(
                _split, counts[..., :pairs], left, right, *branch_key(key, depth)
            )
            counts = children
        if xp.isnan(self._trials).any():
            counts = xp.where(xp.isnan(counts), -1, counts)  # An integer has no NaN.
        return counts.astype(np.int64, order="C")

    def _statistic(self, name: str) -> Array:
        xp, n, probs = self._placement.xp, self._trials, self._weights.probs
        if name == "mean":
            return self._full(n * probs, self.event_shape)
        if name == "mode":
            shape = (*self.batch_shape, *self.event_shape)
            return self._full(in_python(Multinomial._mode, self, [], shape), self.event_shape)
        if name == "entropy":
            total, leaders = summed(_entropy_terms, n, probs, others(probs))
            return self._full(mapped(_entropy, n, total, leaders)[0][..., 0])
        variance = n * probs * others(probs)
        return self._full(variance if name == "variance" else xp.sqrt(variance), self.event_shape)

    def _mode(self) -> Array:
        """``floor(multiplier * probs)`` for a multiplier that makes it add up (Finucan, 1964)."""
        xp, n, probs = self._placement.xp, self._trials, self._weights.probs
        low, high = 0 * n, 2 * (n + self._size)
        for _ in range(64):
            middle = low / 2 + high / 2
            is_over = xp.floor(middle * probs).sum(axis=-1, keepdims=True) > n
            low, high = xp.where(is_over, low, middle), xp.where(is_over, middle, high)
        sure = xp.floor(low * probs)
        tied, left = xp.floor(high * probs) - sure, n - sure.sum(axis=-1, keepdims=True)
        return sure + xp.maximum(xp.minimum(tied, left - (xp.cumsum(tied, axis=-1) - tied)), 0)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        totals = rows.x.sum(axis=-1)
        estimate = rows.proportions((rows.x * rows.weights[..., None]).sum(axis=0))
        most = totals.max(axis=0)
        is_shared = ((totals == most) | (rows.weights == 0)).all()
        counts = (most if is_shared else totals).astype(np.int64)
        return estimate._replace(parameters={"total_count": counts, **estimate.parameters})


def valid_count(n: Expr, log_weight: Expr) -> tuple[Expr]:
    return (where(count._traced_holds(n, {}) & ~isnan(log_weight), n, math.nan),)


def _log_peak(k: Expr) -> Expr:
    """The Poisson log mass of a count at a mean of that count."""
    return where(k > 0, -stirling_error_from_one(k) - log(2 * math.pi * k) / 2, 0)


def _log_poisson(k: Expr, n: Expr, p: Expr, log_p: Expr) -> Expr:
    mean = Mean(n * p, product_excess(n, p, k), lambda: log(n) + log_p)
    return where(k == 0, -mean.value, _log_peak(k) - deviance(maximum(k, 1), mean))


def _poisson_terms(x: Expr, n: Expr, p: Expr, log_p: Expr) -> tuple[Expr, ...]:
    """The mass is that of independent Poisson counts, given their total (Loader, 2000)."""
    is_count, is_all = (x >= 0) & (floor(x) == x), (x == n) & (n > 0)
    size = where(is_count | isnan(x), x, math.inf)
    return _log_poisson(x, n, p, log_p), size, where(is_all, log_p, 0), where(is_all, 1, 0)


def _given_total(n: Expr, terms: Expr, total: Expr, log_p: Expr, is_all: Expr) -> tuple[Expr]:
    value = where(is_all > 0, n * log_p, terms - _log_peak(n))
    return (where(isnan(total + n), math.nan, where(total == n, value + 0.0, -math.inf)),)


def _chance(part: Expr, rest: Expr) -> Chance:
    """For ``part <= rest``."""
    p = where(part > 0, part / (part + rest), 0)
    return Chance(p, 1 - p, log(p), log1p(-p), as_expr(0.0), p)


def _split(n: Expr, left: Expr, right: Expr, first_key: Expr, second_key: Expr) -> tuple[Expr, ...]:
    """The counts of two branches. The rarer is drawn, since its chance has all its digits."""
    chance = _chance(minimum(left, right), maximum(left, right))
    stream = Stream(first_key, second_key)
    rare = cond(n > 0, lambda: variates.binomial(stream, n, chance), lambda: n)
    return where(left <= right, rare, n - rare), where(left <= right, n - rare, rare)


def _entropy_terms(n: Expr, p: Expr, q: Expr) -> tuple[Expr, Expr]:
    """The mean of minus a category's Poisson term, over its binomial count.

    For a category of more than half the mass that would cancel against the total's own term, so the
    two are taken together, in the count of the others. Three counts to a standard deviation give a
    bell-shaped sum to rounding, by the trapezoidal rule.
    """
    chance, leads = _chance(minimum(p, q), maximum(p, q)), p > 0.6
    centre, deviation = floor(n * chance.p), sqrt(n * chance.p * chance.q)
    stride, reach = maximum(floor(deviation / 3), 1), floor(10 * deviation + 25)
    is_turned = (p > q) & ~leads

    def add(k: Expr, total: Expr) -> tuple[Expr, Expr]:
        level = binomial_log_mass(k, n, chance)
        share = where(is_turned, chance.q, chance.p)
        poisson = _log_poisson(where(is_turned, n - k, k), n, share, log(share))
        return k + stride, total + scaled(exp(level), where(leads, poisson - level, -poisson))

    last = minimum(centre + reach, n)
    start = maximum(centre - reach, 0), 0
    _, total = while_loop(lambda k, _: k <= last, add, start, maximum_iterations=256)
    return stride * total, where(leads, 1, 0)


def _entropy(n: Expr, total: Expr, leaders: Expr) -> tuple[Expr]:
    return (total + where(leaders > 0, 0, _log_peak(n)) + 0 * n,)


@register_kl(Multinomial, Multinomial)
def _divergence(p: Multinomial, q: Multinomial) -> Array:
    trials, other = p._trials[..., 0], q._trials[..., 0]
    message = "the divergence between two Multinomials is known only where their total_counts agree"
    unless = raise_if(abs(trials - other) > 0, message)
    return weighted(trials, between_weights(p._weights, q._weights)) + 0 * other + unless
