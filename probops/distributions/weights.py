"""The probabilities of a few alternatives, given as ``probs`` or ``logits`` along a last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, first_index, full, namespace, on_gpu, quiet
from probops.distributions.base import Distribution
from probops.formula.domains import Domain, unit_interval
from probops.formula.graph import Expr
from probops.formula.operations import exp, log, log1p, where
from probops.interop.labels import Subscript
from probops.kernels import Kernel, formula_of
from probops.kernels.layout import Sizes
from probops.kernels.rows import (
    highest,
    mapped,
    others,
    row_numbers,
    running_sums,
    summed,
    weighted,
)
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import ShapeError, Size
from probops.special.philox import Stream

SUM_TOLERANCE = 2e-6
"""How far a sum may be from 1. It is that of float32, whose values `to` hands on to float64."""

# A search takes a pass for each bit of the index, over this many elements that stay in cache.
_SEARCH_BLOCK = 2**14


class Weights:
    """Probabilities that add up to 1, in float64. An invalid row is NaN throughout."""

    def __init__(self, form: str, given: Array) -> None:
        self.form, self.given, self.xp = form, given, namespace(given)
        self.size = given.shape[-1]

    @cached
    def _sums(self) -> list[Array]:
        """The largest entry; over its weight, the sum of all the others."""
        peak = highest(self.given)
        rest, peaks = summed(
            _rest_of_probs if self.form == "probs" else _rest_of_logits, self.given, peak
        )
        return [peak, self.xp.where(self.xp.isfinite(peak), rest + (peaks - 1), math.nan)]

    @cached
    def total(self) -> Array:
        """Of the ``probs`` as they were given."""
        return self.given.sum(axis=-1, keepdims=True, dtype=float) + 0 * self._sums[1]

    @cached
    def probs(self) -> Array:
        if self.form == "probs":
            return self.given / self.total
        return mapped(_probability, self.given, *self._sums)[0]

    @cached
    def log(self) -> Array:
        return self.log_of(self.given)

    def log_of(self, entries: Array) -> Array:
        """Of some of the given entries, along a last axis; accurate near 0 too."""
        formula = _log_of_probs if self.form == "probs" else _log_of_logits
        return mapped(formula, entries, *self._sums)[0]

    @cached
    def log_slope(self) -> Array:
        """The logarithm of how fast each weight grows with its parameter, at a fixed total."""
        return self.log if self.form == "logits" else -self.xp.log(self.total)

    def tilted(self, log_factors: Array) -> Weights:
        """Each weight multiplied by a factor, and all normalised again."""
        shifted = log_factors - highest(
            self.xp.where(self.log == -math.inf, -math.inf, log_factors)
        )
        new = Weights("logits", self.xp.where(self.log == -math.inf, -math.inf, self.log + shifted))
        peak, rest = new._sums
        vars(new)["log_slope"] = self.log_slope + shifted - peak - self.xp.log1p(rest)
        return new

    @cached
    def tails(self) -> tuple[Array, Array]:
        """The sums up to and including each entry, and after it. Each is accurate near 0 and 1."""
        before, above = running_sums(self.probs)
        below = before + self.probs
        is_low = below <= 0.5
        return self.xp.where(is_low, below, 1 - above), self.xp.where(is_low, 1 - below, above)

    def entropy(self) -> Array:
        return 0 - weighted(self.probs, self.log).sum(axis=-1)

    def heaviest(self) -> Array:
        """The index of the largest weight, and the first of several."""
        return self.xp.asarray(self.log.argmax(axis=-1))

    def gradient(self, counts: Array) -> Array:
        """Of ``sum(counts * log)``, by the parameter."""
        pull, push = weighted(counts, others(self.probs)), others(counts)
        if self.form == "logits":
            return pull - weighted(push, self.probs)
        return weighted(pull, 1 / cast(self.given, FLOAT64)) - weighted(push, 1 / self.total)

    def draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """Indices by inversion, and -1 in an invalid row."""
        kernel = Kernel(formula_of(_uniform, 2), (), "gpu" if on_gpu(self.given) else "cpu")
        index = count_below(self.tails[0], kernel.map(key, shape, FLOAT64)[0])
        index -= self.xp.isnan(self._sums[1][..., 0])
        return index


def count_below(table: Array, levels: Array) -> Array:
    """How many entries of each rising row lie below the level, the last entry left out.

    `levels` has a shape that the rows broadcast to. This bisects without a branch.
    """
    xp, flat = namespace(table), table.reshape(-1)
    starts = xp.broadcast_to(xp.asarray(row_numbers(table) * table.shape[-1]), levels.shape)
    result = starts.astype(np.int64, order="C")
    positions, wanted = result.reshape(-1), levels.reshape(-1)
    block = max(levels.size, 1) if on_gpu(table) else _SEARCH_BLOCK
    for first in range(0, levels.size, block):
        position, level = positions[first : first + block], wanted[first : first + block]
        left = table.shape[-1]
        while half := left // 2:
            position += (flat[half - 1 :].take(position) < level) * half
            left -= half
    if table.ndim > 1:
        result -= starts
    return result


def weight_params(axis: Subscript) -> tuple[Param, Param]:
    """``probs`` and ``logits``, whose last axis answers to that subscript."""
    own: dict[str, Any] = {"rank": 1, "axes": [(axis,)]}
    logits = Param(Domain(includes_low=True), instead_of="probs", geometry="logits", **own)
    return Param(unit_interval, geometry="simplex", **own), logits


class Weighted(Distribution):
    """A distribution that takes ``probs`` or ``logits``."""

    probs, logits = weight_params("component")

    @quiet
    def _unpassed(self, name: str) -> Array:
        if not self._has_values(self._form):
            return vars(self)[self._form]
        other = self._weights.probs if name == "probs" else self._weights.log
        return full(other, other.shape, self.dtype)

    @property
    def _form(self) -> str:
        return "probs" if "probs" in self._given else "logits"

    @property
    def _size(self) -> Size:
        return vars(self)[self._form].shape[-1]

    @cached
    def _weights(self) -> Weights:
        return Weights(self._form, vars(self)[self._form])

    def _check_weights(self) -> None:
        owner, form = type(self).__name__, self._form
        given = vars(self)[form]
        if self._size == 0:
            raise ShapeError(f"{owner}: {form} of shape {given.shape} leaves nothing to choose")
        self._check_domains(self.domains)
        if not self._checks(form):
            return
        if form == "logits":
            index = first_index(highest(given)[..., 0] == -math.inf)
            if index is not None:
                raise ValueError(
                    f"{owner}: logits{_at(index)} are all -inf, but one must be finite"
                )
            return
        totals = self._placement.xp.asarray(given.sum(axis=-1, dtype=float))
        if (index := first_index(abs(totals - 1) > SUM_TOLERANCE)) is not None:
            raise ValueError(
                f"{owner}: probs must add up to 1 along the last axis, but probs{_at(index)} adds "
                f"up to {totals[index]}. Divide by the sum, or pass logits."
            )


def _at(index: Sizes) -> str:
    return str(list(index)) if index else ""


def _rest_of_probs(p: Expr, peak: Expr) -> tuple[Expr, Expr]:
    is_peak = (p == peak) & (p > 0)
    return where(is_peak, 0, where(p < 0, math.nan, p / peak)), where(is_peak, 1, 0)


def _rest_of_logits(logit: Expr, peak: Expr) -> tuple[Expr, Expr]:
    return where(logit == peak, 0, exp(logit - peak)), where(logit == peak, 1, 0)


def _log_of_probs(p: Expr, peak: Expr, rest: Expr) -> tuple[Expr]:
    return (log(p / peak) - log1p(rest),)


def _log_of_logits(logit: Expr, peak: Expr, rest: Expr) -> tuple[Expr]:
    return ((logit - peak) - log1p(rest),)


def _probability(logit: Expr, peak: Expr, rest: Expr) -> tuple[Expr]:
    return (exp(logit - peak) / (1 + rest),)


def _uniform(first_key: Expr, second_key: Expr) -> tuple[Expr]:
    return (Stream(first_key, second_key).uniforms()[0],)
