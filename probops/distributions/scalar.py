"""Distributions of scalars: every method is one kernel, traced from a few hooks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partialmethod

from probops.backend.devices import Array, Placement
from probops.distributions.base import Distribution, Sizes
from probops.formula.control import cond
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import (
    clip,
    exp,
    floor,
    isnan,
    scaled,
    strictly_inside,
    where,
)
from probops.kernels.compiled import Compiled
from probops.special.philox import Stream
from probops.special.tail import Tail


class ScalarDistribution(Distribution):
    """The hooks and the ``_traced`` methods run on twins, whose parameters are traced scalars."""

    def _ends(self) -> tuple[Expr, Expr]:
        """The ends of the support."""
        raise NotImplementedError

    def _traced_log_prob(self, x: Expr) -> Expr:
        raise NotImplementedError

    def _tails(self, x: Expr, before: Expr | bool = False) -> Tail:
        """At any `x`, NaN included. With `before`, mass at `x` itself goes to the upper tail."""
        raise NotImplementedError

    def _nearest_atom(self, x: Expr) -> Expr:
        """The nearest point that a discrete distribution could have mass at."""
        return floor(x + 0.5)

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        """The smallest point with ``cdf >= p``, or with ``sf <= p`` if `upper`; ``0 < p < 1``.

        `strict` excludes equality, which matters only where the cdf has steps.
        """
        raise NotImplementedError

    def _variate(self, stream: Stream) -> Expr:
        raise NotImplementedError

    def _moment(self, name: str) -> Expr:
        """The mean, variance, stddev, mode or entropy."""
        raise NotImplementedError

    def _is_valid(self) -> Expr:
        """Whether the parameters are in their domains, which ``validate=False`` leaves open."""
        raise NotImplementedError

    # What follows turns the hooks into the public methods.

    _map = Compiled._map

    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement
    ) -> Array:
        method = "_traced_log_prob" if len(data) == 1 else "_traced_weighted_log_prob"
        return self._kernel(method, len(data), placement).total(data, shape, axes)[0]

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        kernel = self._kernel("_traced_sample", 2, self._placement)
        return kernel.map(key, shape, self._draw_dtype())[0]

    def _statistic(self, name: str) -> Array:
        return self._constant(f"_traced_{name}", self._placement)[0]

    def _traced_weighted_log_prob(self, x: Expr, weight: Expr) -> Expr:
        return scaled(weight, self._traced_log_prob(x))

    def _traced_prob(self, x: Expr) -> Expr:
        return exp(self._traced_log_prob(x))

    def _traced_cdf(self, x: Expr) -> Expr:
        return self._tails(x).probability(False)

    def _traced_sf(self, x: Expr) -> Expr:
        return self._tails(x).probability(True)

    def _traced_log_cdf(self, x: Expr) -> Expr:
        return self._tails(x).log_probability(False)

    def _traced_log_sf(self, x: Expr) -> Expr:
        return self._tails(x).log_probability(True)

    def _traced_quantile(self, p: Expr, upper: bool = False) -> Expr:
        low, high = self._ends()
        is_valid = self._is_valid()
        end = where(p == int(upper), low, where(p == int(not upper), high, math.nan))
        return cond(
            (p > 0) & (p < 1) & is_valid,
            lambda: clip(self._invert(p, as_expr(upper), as_expr(False)), low, high),
            lambda: where(is_valid, end, math.nan),
        )

    def _traced_isf(self, p: Expr) -> Expr:
        return self._traced_quantile(p, upper=True)

    def _traced_sample(self, first_key: Expr, second_key: Expr) -> Expr:
        stream = Stream(first_key, second_key)
        draw = cond(self._is_valid(), lambda: self._variate(stream), lambda: math.nan)
        if self._draws_counts():
            return where(isnan(draw), -1, draw)  # An integer has no NaN.
        return draw if self._is_discrete() else strictly_inside(draw, *self._ends(), self.dtype)

    def _valid_moment(self, name: str) -> Expr:
        return cond(self._is_valid(), lambda: self._moment(name), lambda: math.nan)

    _traced_mean = partialmethod(_valid_moment, "mean")
    _traced_variance = partialmethod(_valid_moment, "variance")
    _traced_stddev = partialmethod(_valid_moment, "stddev")
    _traced_mode = partialmethod(_valid_moment, "mode")
    _traced_entropy = partialmethod(_valid_moment, "entropy")
