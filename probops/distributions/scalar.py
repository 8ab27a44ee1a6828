"""Distributions of scalars: every method is one kernel, traced from a few hooks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, partialmethod
from operator import truediv
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, Placement, as_result
from probops.arrays.inputs import ArrayLike
from probops.distributions import expectations
from probops.distributions.base import Distribution
from probops.distributions.composite.parts import values_shape
from probops.distributions.staging import is_staged
from probops.distributions.sums import call_sum
from probops.distributions.terms import Terms
from probops.formula import softplus
from probops.formula.control import cond
from probops.formula.derivatives import frozen, frozen_slope, gradient, slope, with_tangent
from probops.formula.graph import Block, Expr, as_expr
from probops.formula.operations import clip, exp, floor, isnan, log, scaled, strictly_inside, where
from probops.formula.rewrite import compile_ready, loops_on
from probops.kernels.launch import Kernel, Launch
from probops.kernels.layout import Arrays, Sizes, summed_shape
from probops.objects.calls import Call
from probops.special.philox import Stream
from probops.special.tail import Tail

_LIKELIHOODS = {1: "_traced_log_prob", 2: "_traced_weighted_log_prob"}
_OF_TAILS = {
    *("cdf", "sf", "log_cdf", "log_sf", "log_hazard", "log_mass"),
    *("quantile", "isf", "point", "sample"),
}


class ScalarDistribution(Distribution):
    """The hooks and the ``_traced`` methods run on symbolic copies."""

    _takes_dask = True
    _is_formula = True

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

    def _is_atom(self, x: Expr) -> Expr:
        """Whether a distribution that is not discrete has mass at `x` itself."""
        return as_expr(False)

    def _position(self, x: Expr) -> Expr:
        """Atoms are numbered in rising order. Any other point lies between its neighbours'."""
        return x

    def _atom(self, number: Expr) -> Expr:
        return number

    def _blur(self, x: Expr, eps: float) -> tuple[Expr, Expr]:
        """How far rounding may have moved the atom at `x`, and about how far off the next is."""
        return eps * abs(x), as_expr(1.0)

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        """The smallest point with ``cdf >= p``, or with ``sf <= p`` if `upper`; ``0 < p < 1``.

        `strict` excludes equality, which matters only where the cdf has steps.
        """
        raise NotImplementedError

    def _variate(self, stream: Stream) -> Expr:
        raise NotImplementedError

    def _states(self, name: str) -> bool:
        """Whether `_moment` has a formula for that statistic."""
        return False

    def _moment(self, name: str) -> Expr:
        raise NotImplementedError

    def _check_quadrature(self, method: str) -> None:
        """Raise if the method needs the integral of a user's density, and that has failed."""

    def _is_valid(self) -> Expr:
        """Whether the parameters are in their domains, which ``validate=False`` leaves open."""
        raise NotImplementedError

    # What follows turns the hooks into the public methods.

    def _kernel(self, method: str, data: int, placement: Placement) -> Kernel:
        name = method.rpartition("_traced_")[2].removeprefix("_implicit_")
        if name in _OF_TAILS and self._checks() and self._has_users_code():
            self._check_quadrature(name)
        return super()._kernel(method, data, placement)

    def _points(self, p: Array, upper: Array) -> Array:
        if not self._is_formula:
            return super()._points(p, upper)
        name = self._differentiable("point") if is_staged(self, p) else "_traced_point"
        shape = np.broadcast_shapes(p.shape, upper.shape, tuple(self.batch_shape))
        return self._kernel(name, 2, self._placement).map([p, upper], shape, FLOAT64)[0]

    def _values(self, method: str, x: Array) -> Array:
        name = self._differentiable(method) if is_staged(self, x) else f"_traced_{method}"
        return self._kernel(name, 1, self._placement).map([x], values_shape(self, x), FLOAT64)[0]

    def _differentiable(self, method: str) -> str:
        is_searched = method in ("quantile", "isf", "point", "sample") and self._searches(method)
        return f"_{'implicit' if is_searched else 'traced'}_{method}"

    def _searches(self, method: str) -> bool:
        """Whether the result is no count, and comes from a loop or choice that parameters steer."""
        if self._is_discrete():
            return False
        holders = (holder for holder, _ in self._holders().values())
        if method == "sample" and any(getattr(own, "_has_jumping_draws", 0) for own in holders):
            return True
        data = 2 if method in ("point", "sample") else 1
        formula = self._kernel(f"_traced_{method}", data, self._placement).formula
        return loops_on(formula, data if method == "sample" else 0)

    def _sum_over(self, method: str, x: ArrayLike, weights: Any, options: dict[str, Any]) -> Any:
        if not self._is_formula:
            return super()._sum_over(method, x, weights, options)
        data, purpose = (x,) if weights is None else (x, weights), _purpose(options)
        if purpose and (result := self._again(purpose, *data)) is not None:
            return result
        by_kernel = partial(self._summed_by_kernel, purpose, data)
        return call_sum(self, method, x, weights, options, by_kernel)

    def _summed_by_kernel(self, purpose: Any, data: Any, call: Call[Any], terms: Terms) -> Any:
        shape, options = tuple(terms.shape), call.options or {}
        kept = tuple(size for axis, size in enumerate(shape) if axis not in terms.axes)
        keys = options.get("wrt")
        run, constants = self._prepare_sums(terms, keys, options.get("of", "log_prob"))

        def results(arrays: Arrays) -> Any:
            value, *gradients = run(arrays)
            value = as_result(value.reshape(kept))
            if keys is None:
                return value
            return value, dict(zip(keys, map(as_result, gradients), strict=True))

        return self._launch(purpose, Launch(results, constants), call, *data)

    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement, **options: Any
    ) -> Array:
        if not self._is_formula:
            return super()._total(data, shape, axes, placement)
        kernel = self._kernel(_LIKELIHOODS[len(data)], len(data), placement)
        return kernel.total(data, shape, axes)[0]

    def _prepare_sums(self, terms: Terms, keys: Sequence[str] | None, of: str) -> Launch:
        """In one pass, the sum and then any gradients."""
        data, shape, placement = terms.data, tuple(terms.shape), terms.placement
        shapes = [summed_shape(shape, terms.axes)]
        if keys is None:
            kernel = self._final_kernel(_LIKELIHOODS[len(data)], len(data), placement)
            return kernel.prepare_totals(data, shape, shapes, placement.dtype)
        method = f"_implicit_{of}" if of in ("quantile", "isf") else f"_traced_{of}"
        kernel = self._final_kernel(method, 1, placement)
        operands, names = [data[0], *kernel.parameters], ["x", *self._arrays()]
        positions = tuple(map(names.index, keys))
        formula = _weighted_gradient(kernel.formula, positions, len(data) > 1)
        shapes += [operands[i].shape for i in positions]
        return kernel._replace(formula=formula).prepare_totals(data, shape, shapes, placement.dtype)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        name = self._differentiable("sample") if self._is_traced else "_traced_sample"
        kernel = self._kernel(name, 2, self._placement)
        return kernel.map(key, shape, self._draw_dtype())[0]

    def _statistic(self, name: str) -> Array:
        if not self._states(name):
            return self._full(expectations.statistic(self._precise, name))
        return self._constant(f"_traced_{name}", self._placement)[0]

    def _traced_weighted_log_prob(self, x: Expr, weight: Expr) -> Expr:
        return scaled(weight, self._traced_log_prob(x))

    def _traced_nearest_atom(self, x: Expr) -> Expr:
        return self._nearest_atom(x)

    def _traced_position(self, x: Expr) -> Expr:
        return floor(self._position(x) + 0.5)

    def _traced_numbered(self, number: Expr) -> tuple[Expr, Expr]:
        """An atom, kept within the support, and its log mass."""
        return clip(number, *self._ends()), self._traced_log_prob(number)

    def _traced_log_hazard(self, x: Expr) -> Expr:
        log_prob, log_sf = self._traced_log_prob(x), self._traced_log_sf(x)
        if self._is_discrete():
            return -softplus(log_sf - log_prob)

        def by_slope() -> Expr:
            """The two logarithms cancel, but the second's slope is the hazard itself."""
            rate = -slope(self._traced_log_sf, x)
            return where((rate > 0) & (rate < math.inf), log(rate), log_prob - log_sf)

        is_far = (log_sf < -1000 * (1 + abs(log_prob - log_sf))) | (log_sf == -math.inf)
        value = cond(is_far & (x < self._ends()[1]), by_slope, lambda: log_prob - log_sf)
        return where(self._is_atom(x), -softplus(log_sf - log_prob), value)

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

    def _traced_quantile(self, p: Expr, upper: Expr | bool = False) -> Expr:
        low, high = self._ends()
        is_valid, lowest = self._is_valid(), where(upper, 1, 0)
        end = where(p == lowest, low, where(p == 1 - lowest, high, math.nan))
        return cond(
            (p > 0) & (p < 1) & is_valid,
            lambda: clip(self._invert(p, as_expr(upper), as_expr(False)), low, high),
            lambda: where(is_valid, end, math.nan),
        )

    def _traced_point(self, p: Expr, upper: Expr) -> Expr:
        return self._traced_quantile(p, upper > 0)

    def _traced_isf(self, p: Expr) -> Expr:
        return self._traced_quantile(p, upper=True)

    def _implicit_point(self, p: Expr, upper: Expr) -> Expr:
        return self._implicit_quantile(p, upper > 0)

    def _implicit_quantile(self, p: Expr, upper: Expr | bool = False) -> Expr:
        """The quantile, with the derivatives of the equation that it solves, not of its solver."""
        return self._at_level(frozen(self._traced_quantile(p, upper)), p, upper)

    def _implicit_sample(self, first_key: Expr, second_key: Expr) -> Expr:
        """A draw moves as the quantile that it is (Figurnov, Mohamed and Mnih 2018)."""
        x = frozen(self._traced_sample(first_key, second_key))
        tail = self._tails(x)
        is_upper = frozen(tail.probability(False)) > 0.5
        return self._at_level(x, frozen(tail.probability(is_upper)), is_upper)

    def _at_level(self, x: Expr, p: Expr, upper: Expr | bool) -> Expr:
        """`x`, with the derivatives that keep its lower or `upper` tail at `p`."""
        low, high = self._ends()
        side = (p > 0.5) ^ upper
        level = self._tails(x).log_probability(side)
        run = frozen_slope(where(side, -1, 1) * exp(level - self._traced_log_prob(x)))
        step = (log(where(p > 0.5, 1 - p, p)) - level) * run
        step = where(self._is_atom(x), self._nearest_atom(x), step) if self._has_atom() else step
        like = where((x > low) & (x < high), step, where(x <= low, low, high))
        return where(abs(like) < math.inf, with_tangent(x, like), x)

    _implicit_isf = partialmethod(_implicit_quantile, upper=True)

    def _traced_sample(self, first_key: Expr, second_key: Expr) -> Expr:
        return self._sampled(self._variate, Stream(first_key, second_key))

    def _sampled(self, variate: Callable[[Stream], Expr], stream: Stream) -> Expr:
        draw = cond(self._is_valid(), lambda: variate(stream), lambda: math.nan)
        if self._draws_counts():
            return where(isnan(draw), -1, draw)  # An integer has no NaN.
        if self._is_discrete():
            return draw
        return where(self._is_atom(draw), draw, strictly_inside(draw, *self._ends(), self.dtype))

    def _valid_moment(self, name: str) -> Expr:
        return cond(self._is_valid(), lambda: self._moment(name), lambda: math.nan)

    _traced_mean = partialmethod(_valid_moment, "mean")
    _traced_variance = partialmethod(_valid_moment, "variance")
    _traced_stddev = partialmethod(_valid_moment, "stddev")
    _traced_skewness = partialmethod(_valid_moment, "skewness")
    _traced_kurtosis = partialmethod(_valid_moment, "kurtosis")
    _traced_mode = partialmethod(_valid_moment, "mode")
    _traced_entropy = partialmethod(_valid_moment, "entropy")


def last_count(x: Expr, before: Expr | bool) -> Expr:
    """The largest whole number up to `x`, or with `before` the largest below it."""
    return where((floor(x) == x) & before, x - 1, floor(x))


def _purpose(options: dict[str, Any]) -> Any:
    """A sum's options as a key, unless one is of a kind that must be read."""
    axis, wrt, of = options["axis"], options.get("wrt"), options.get("of", "")
    if wrt is not None:
        if type(wrt) not in (list, tuple) or not all(type(key) is str for key in wrt):
            return None
        wrt = tuple(wrt)
    is_plain = (axis is None or type(axis) is int) and type(of) is str
    return (axis, wrt, of, len(options)) if is_plain else None


@lru_cache(maxsize=512)
def _weighted_gradient(formula: Block, positions: tuple[int, ...], is_weighted: bool) -> Block:
    """Of the data, any weight, then the parameters. A value that is NaN makes its gradients so."""

    def run(x: Expr, *rest: Expr) -> list[Expr]:
        # By a huge x, the derivatives of 1 / x and 1 / x^2 would underflow on the way.
        unit = where((abs(x) > 1e60) & (abs(x) < math.inf), abs(x), 1)
        sizes = [as_expr(1.0) if position else unit for position in positions]
        value, *partials = gradient(formula, [x, *rest[is_weighted:]], positions, sizes)
        partials = list(map(truediv, partials, sizes))
        results = [value, *(where(isnan(value), value, partial) for partial in partials)]
        return [scaled(rest[0], result) for result in results] if is_weighted else results

    return compile_ready(run, len(formula.params) + is_weighted)
