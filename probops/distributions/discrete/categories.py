"""What the distributions of a few numbered categories share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.arguments import size_as_value
from probops.arrays.devices import FLOAT64, Array, cast, namespace
from probops.distributions import expectations
from probops.distributions.base import Distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.expectations import Term
from probops.distributions.family import Discrete
from probops.distributions.weights import Weights, count_below
from probops.formula import Domain, Expr, count, floor, isnan, where
from probops.formula.functions import log_add_exp
from probops.formula.operations import clip
from probops.kernels import evaluate
from probops.kernels.layout import Sizes
from probops.kernels.rows import look_up, mapped
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.special.philox import Stream
from probops.special.tail import Tail

_INDEX = np.dtype(np.int64)


class Categories(Distribution):
    """A subclass gives their number and their `Weights`."""

    if TYPE_CHECKING:

        @property
        def _size(self) -> Any: ...
        @cached
        def _weights(self) -> Weights: ...

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The numbers of the categories."""
        last = size_as_value(self._size, self.dtype) - 1
        return Domain(0, last, includes_low=True, includes_high=True, integer=True)

    def _is_discrete(self) -> bool:
        return True

    @cached
    def _flat(self) -> FlatMixture:
        atoms = self._derive(_Atom, loc=self._placement.xp.arange(self._size))
        return FlatMixture(self._detached(), (atoms,), True, self._weights, is_atomic=True)

    def _values(self, method: str, x: Array) -> Array:
        xp = self._placement.xp
        if method == "nearest_atom":
            return xp.floor(x + 0.5)
        if method in ("quantile", "isf"):
            return self._quantile(cast(x, FLOAT64), method == "isf")
        if method == "log_hazard":
            return -xp.logaddexp(0, self._values("log_sf", x) - self._values("log_prob", x))
        table = self._remember(method, lambda: self._table(method))
        slot = _mass_slot if method == "log_prob" else _tail_slot
        return look_up(table, evaluate(slot, x, xp.asarray(self._size), dtype=_INDEX)[0])

    def _table(self, method: str) -> Array:
        """The method at each category, then at a point below them all, then at NaN."""
        xp, weights = self._placement.xp, self._weights
        upper = method.endswith("sf")
        if method == "log_prob":
            body, outside = weights.log, -math.inf
        elif method in ("cdf", "sf"):
            body, outside = weights.tails[upper], float(upper)
        else:
            body, outside = self._log_tail(upper), 0 if upper else -math.inf
        first = xp.exp(weights.log[..., :1])
        unknown = 0 * first
        return xp.concatenate([body + unknown, outside + unknown, math.nan * first], axis=-1)

    def _log_tail(self, upper: bool) -> Array:
        xp, weights = self._placement.xp, self._weights
        own, other = weights.tails[upper], weights.tails[not upper]
        logs = xp.where(own > 0.5, xp.log1p(0 - other), xp.log(own))
        if weights.form == "probs":
            return logs
        if upper:
            end = xp.zeros((*own.shape[:-1], 1)) - math.inf
            exact = _running_log_sum(xp.concatenate([end, weights.log[..., :0:-1]], axis=-1))
        else:
            exact = _running_log_sum(weights.log)
        return xp.where(own < 1e-290, exact[..., ::-1] if upper else exact, logs)

    def _quantile(self, p: Array, upper: bool) -> Array:
        xp, weights, sign = self._placement.xp, self._weights, -1 if upper else 1
        p = xp.broadcast_to(p, np.broadcast_shapes(p.shape, tuple(self.batch_shape)))
        tail = weights.tails[upper]
        index = count_below(sign * tail, xp.asarray(sign * p))
        if self.dtype != FLOAT64:  # On what cdf or sf returns, so that quantile(cdf(k)) is k.
            coarse = count_below(sign * cast(tail, self.dtype), xp.asarray(sign * p))
            index = xp.where(xp.asarray(cast(p, self.dtype) == p), coarse, index)
        has_mass = weights.log > -math.inf
        first, last = has_mass.argmax(axis=-1), self._size - 1 - has_mass[..., ::-1].argmax(axis=-1)
        ends = xp.where(
            xp.asarray(p == upper), first, xp.where(xp.asarray(p == (not upper)), last, math.nan)
        )
        return xp.where(xp.asarray((p > 0) & (p < 1)), index, ends) + 0 * tail[..., 0]

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return self._weights.draw(shape, key)

    def _statistic(self, name: str) -> Array:
        xp, weights = self._placement.xp, self._weights
        if name == "entropy":
            return self._full(weights.entropy())
        mode = weights.heaviest()
        if name == "mode":
            return self._full(mode + 0 * weights.probs[..., 0])
        steps = xp.arange(self._size) - mode[..., None]
        shift = (weights.probs * steps).sum(axis=-1, keepdims=True)
        if name == "mean":
            return self._full(mode + shift[..., 0])
        variance = (weights.probs * (steps - shift) ** 2).sum(axis=-1)
        if name in ("variance", "stddev"):
            return self._full(variance if name == "variance" else xp.sqrt(variance))
        order, excess = (3, 0) if name == "skewness" else (4, 3)
        moment = (weights.probs * (steps - shift) ** order).sum(axis=-1)
        return self._full(moment / variance / variance ** (order / 2 - 1) - excess)

    def _average(self, term: Term, rule: expectations.Rule) -> Array:
        xp, shape = self._placement.xp, (*rule.batch, self._size)
        x, probs = (
            xp.broadcast_to(a, shape) for a in (xp.arange(shape[-1]) + 0.0, self._weights.probs)
        )
        return term(xp.moveaxis(x, -1, 0), xp.moveaxis(probs, -1, 0)).sum(axis=0)


class _Atom(Discrete):
    """All the mass at one count. A categorical distribution is a mixture of these."""

    loc = Param(count)
    support = Domain("loc", "loc", includes_low=True, includes_high=True, integer=True)

    @staticmethod
    def _log_prob(x: Expr) -> float:
        return 0.0

    @staticmethod
    def _tail(x: Expr) -> Tail:
        return Tail.of(True, 0)

    @staticmethod
    def _sample(stream: Stream, loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _mean(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _variance() -> float:
        return 0.0


def _mass_slot(x: Expr, size: Expr) -> tuple[Expr]:
    is_category = (x >= 0) & (x < size) & (floor(x) == x)
    return (where(is_category, x, where(isnan(x), size + 1, size)),)


def _tail_slot(x: Expr, size: Expr) -> tuple[Expr]:
    return (where(x >= 0, clip(floor(x), 0, size - 1), where(isnan(x), size + 1, size)),)


def _running_log_sum(logs: Array) -> Array:
    """By doubling strides (Hillis and Steele, 1986), since CuPy has no such accumulation."""
    xp, stride = namespace(logs), 1
    while stride < logs.shape[-1]:
        (sums,) = mapped(_log_sum, logs[..., stride:], logs[..., :-stride])
        logs, stride = xp.concatenate([logs[..., :stride], sums], axis=-1), 2 * stride
    return logs


def _log_sum(a: Expr, b: Expr) -> tuple[Expr]:
    return (log_add_exp(a, b),)
