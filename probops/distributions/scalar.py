"""Distributions of scalars: every method is one kernel, traced from a few hooks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partialmethod
from operator import truediv
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement
from probops.distributions.base import Distribution
from probops.distributions.terms import Terms
from probops.formula.control import cond
from probops.formula.derivatives import frozen, gradient, with_tangent
from probops.formula.graph import Block, Expr, as_expr
from probops.formula.operations import (
    clip,
    exp,
    floor,
    isnan,
    log,
    scaled,
    strictly_inside,
    where,
)
from probops.formula.rewrite import compile_ready
from probops.kernels.layout import Sizes, summed_shape
from probops.objects.compiled import Compiled
from probops.special.philox import Stream
from probops.special.tail import Tail


class ScalarDistribution(Distribution):
    """The hooks and the ``_traced`` methods run on twins, whose parameters are traced scalars."""

    _takes_dask = True
    _is_formula = True

    def __init_subclass__(cls) -> None:
        # `Compiled._map` looks for Dask itself, after its fast path, which spares small calls.
        own: Any = cls
        own._each = own._map if own._map is Compiled._map else Distribution._each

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

    def _differentiate(
        self, terms: Terms, keys: Sequence[str], of: str, **options: Any
    ) -> tuple[Array, dict[str, Array]]:
        shape = tuple(terms.shape)
        value, gradients = self._sums(
            terms.data, shape, summed_shape(shape, terms.axes), keys, of, terms.placement
        )
        kept = [size for axis, size in enumerate(shape) if axis not in terms.axes]
        return value.reshape(kept), gradients

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        shape = np.broadcast_shapes(x.shape, tuple(self.batch_shape))
        return self._sums([x, weights], shape, None, keys, of, self._placement)

    def _sums(
        self,
        data: Sequence[Array],
        shape: Sizes,
        kept: Sizes | None,
        keys: Sequence[str],
        of: str,
        placement: Placement,
    ) -> tuple[Array, dict[str, Array]]:
        """In one pass, the gradients and the sum down to `kept`, or else its plain terms."""
        method = f"_implicit_{of}" if of in ("quantile", "isf") else f"_traced_{of}"
        kernel = self._kernel(method, 1, placement)
        operands, names = [data[0], *kernel.parameters], ["x", *self._arrays()]
        positions = tuple(map(names.index, keys))
        formula = _weighted_gradient(kernel.formula, positions, len(data) > 1, kept is not None)
        shapes = [shape if kept is None else kept, *(operands[i].shape for i in positions)]
        value, *gradients = kernel._replace(formula=formula).totals(
            data, shape, shapes, placement.dtype
        )
        return value, dict(zip(keys, gradients, strict=True))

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

    def _implicit_quantile(self, p: Expr, upper: bool = False) -> Expr:
        """The quantile, with the derivatives of the equation that it solves, not of its solver."""
        x, (low, high) = frozen(self._traced_quantile(p, upper)), self._ends()
        side = (p > 0.5) ^ upper
        level = self._tails(x).log_probability(side)
        run = frozen(where(side, -1, 1) * exp(level - self._traced_log_prob(x)))
        step = (log(where(p > 0.5, 1 - p, p)) - level) * run
        like = where((x > low) & (x < high), step, where(x <= low, low, high))
        return where(abs(like) < math.inf, with_tangent(x, like), x)

    _implicit_isf = partialmethod(_implicit_quantile, upper=True)

    def _traced_sample(self, first_key: Expr, second_key: Expr) -> Expr:
        return self._sampled(self._variate, Stream(first_key, second_key))

    def _sampled(self, variate: Callable[[Stream], Expr], stream: Stream) -> Expr:
        draw = cond(self._is_valid(), lambda: variate(stream), lambda: math.nan)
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


@lru_cache(maxsize=512)
def _weighted_gradient(
    formula: Block, positions: tuple[int, ...], is_weighted: bool, weighs_value: bool
) -> Block:
    """Of the data, any weight, then the parameters. A value that is NaN makes its gradients so."""

    def run(x: Expr, *rest: Expr) -> list[Expr]:
        # By a huge x, the derivatives of 1 / x and 1 / x^2 would underflow on the way.
        unit = where((abs(x) > 1e60) & (abs(x) < math.inf), abs(x), 1)
        sizes = [as_expr(1.0) if position else unit for position in positions]
        value, *partials = gradient(formula, [x, *rest[is_weighted:]], positions, sizes)
        partials = list(map(truediv, partials, sizes))
        results = [value, *(where(isnan(value), value, partial) for partial in partials)]
        if is_weighted:
            first = int(not weighs_value)
            results[first:] = [scaled(rest[0], result) for result in results[first:]]
        return results

    return compile_ready(run, len(formula.params) + is_weighted)
