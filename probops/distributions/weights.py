"""The probabilities of a few alternatives, given as ``probs`` or ``logits`` along a last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, first_index, full, namespace, on_gpu, quiet
from probops.distributions.base import Distribution
from probops.formula.derivatives import frozen
from probops.formula.domains import Domain, unit_interval
from probops.formula.graph import Expr
from probops.formula.operations import exp, log, log1p, scaled, where
from probops.interop.labels import Subscript
from probops.kernels import Kernel, formula_of
from probops.kernels.layout import Sizes
from probops.kernels.rows import highest, look_up, mapped, row_numbers, running_sums, summed
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import ShapeError, Size
from probops.shapes.spec import is_traced
from probops.special.philox import Stream

SUM_TOLERANCE = 2e-6
"""How far a sum may be from 1. It is that of float32, whose values `to` hands on to float64."""

# A search takes a pass for each bit of the index, over this many elements that stay in cache.
_SEARCH_BLOCK = 2**14


class Weights:
    """Probabilities that add up to 1, in float64. An invalid row is NaN throughout."""

    def __init__(self, form: str, given: Array, is_strict: bool = False) -> None:
        """If it `is_strict`, ``probs`` that do not add up to 1 are invalid, and not normalised."""
        self.form, self.given, self.xp = form, given, namespace(given)
        self.size, self.is_strict = given.shape[-1], is_strict and form == "probs"

    @cached
    def _sums(self) -> list[Array]:
        """The largest entry; how many equal it; over its weight, the sum of all the others."""
        peak = highest(self.given)
        (ties,) = summed(_is_peak, self.given, peak)
        formula = _rest_of_probs if self.form == "probs" else _rest_of_logits
        is_valid = self.xp.isfinite(peak)
        if self.is_strict:  # With room for the rounding of `to`.
            is_valid &= abs(self._total - 1) <= 2 * SUM_TOLERANCE
        rest = summed(formula, self.given, peak, ties)[0] + (ties - 1)
        return [peak, ties, self.xp.where(is_valid, rest, math.nan)]

    @cached
    def _total(self) -> Array:
        return self.given.sum(axis=-1, keepdims=True, dtype=float)

    @cached
    def probs(self) -> Array:
        if self.form == "probs":
            return self.given / (self._total + 0 * self._sums[2])
        return mapped(_probability, self.given, *self._sums)[0]

    @cached
    def log(self) -> Array:
        """Accurate near 0 too."""
        formula = _log_of_probs if self.form == "probs" else _log_of_logits
        return mapped(formula, self.given, *self._sums)[0]

    @cached
    def idle(self) -> Array:
        """Zeros, with the derivatives of the weights that are 0, which `log` cannot carry."""
        if self.form == "probs" and is_traced(self.given):
            return mapped(_idle, self.given, self._total)[0]
        return 0.0

    def tilted(self, log_factors: Array) -> Weights:
        """Each weight multiplied by a factor, and all normalised again."""
        is_idle = self.log == -math.inf
        shifted = log_factors - highest(self.xp.where(is_idle, -math.inf, log_factors))
        new = Weights("logits", self.xp.where(is_idle, -math.inf, self.log + shifted))
        if is_traced(self.idle):
            (idle,) = mapped(_tilted_idle, self.idle, shifted, *new._sums)
            lost = idle.sum(axis=-1, keepdims=True)
            vars(new).update(idle=idle, log=new.log - lost, probs=new.probs * (1 - lost) + idle)
        return new

    @cached
    def tails(self) -> tuple[Array, Array]:
        """The sums up to and including each entry, and after it. Each is accurate near 0 and 1."""
        before, above = running_sums(self.probs)
        below = before + self.probs
        is_low = below <= 0.5
        return self.xp.where(is_low, below, 1 - above), self.xp.where(is_low, 1 - below, above)

    def entropy(self) -> Array:
        return 0 - summed(_information, self.probs, self.log)[0][..., 0]

    def heaviest(self) -> Array:
        """The index of the largest weight, and the first of several."""
        return self.xp.asarray(self.log.argmax(axis=-1))

    def draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """Indices by inversion, and -1 in an invalid row."""
        kernel = Kernel(formula_of(_uniform, 2), (), "gpu" if on_gpu(self.given) else "cpu")
        index = count_below(self.tails[0], kernel.map(key, shape, FLOAT64)[0])
        return index - self.xp.isnan(self._sums[2][..., 0])


def count_below(table: Array, levels: Array) -> Array:
    """How many entries of each rising row lie below the level, the last entry left out.

    `levels` has a shape that the rows broadcast to. This bisects without a branch.
    """
    if is_traced(table) or is_traced(levels):
        found, left = np.zeros(levels.shape, np.int64), table.shape[-1]
        while half := left // 2:
            found, left = found + (look_up(table, found + (half - 1)) < levels) * half, left - half
        return found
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
        if not (self._has_values(self._form) or self._is_traced):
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
        return Weights(self._form, vars(self)[self._form], self._validate)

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


def _is_peak(entry: Expr, peak: Expr) -> tuple[Expr]:
    return (where(entry == peak, 1, 0),)


def _ratio(p: Expr, peak: Expr, ties: Expr) -> Expr:
    """That of a sole peak is a constant, so the derivatives of a weight near 1 cancel nothing."""
    return where((p == peak) & (ties == 1) & (p > 0), 1, p / peak)


def _log_ratio(logit: Expr, peak: Expr, ties: Expr) -> Expr:
    return where((logit == peak) & (ties == 1), 0, logit - peak)


def _rest_of_probs(p: Expr, peak: Expr, ties: Expr) -> tuple[Expr]:
    return (where(p < 0, math.nan, _ratio(p, peak, ties) - where(p == peak, 1, 0)),)


def _rest_of_logits(logit: Expr, peak: Expr, ties: Expr) -> tuple[Expr]:
    return (exp(_log_ratio(logit, peak, ties)) - where(logit == peak, 1, 0),)


def _log_of_probs(p: Expr, peak: Expr, ties: Expr, rest: Expr) -> tuple[Expr]:
    return (log(_ratio(p, peak, ties)) - log1p(rest),)


def _log_of_logits(logit: Expr, peak: Expr, ties: Expr, rest: Expr) -> tuple[Expr]:
    return (_log_ratio(logit, peak, ties) - log1p(rest),)


def _probability(logit: Expr, peak: Expr, ties: Expr, rest: Expr) -> tuple[Expr]:
    return (exp(_log_ratio(logit, peak, ties)) / (1 + rest),)


def _idle(p: Expr, total: Expr) -> tuple[Expr]:
    return (where(p == 0, p / frozen(total), 0),)


def _tilted_idle(idle: Expr, log_factor: Expr, *sums: Expr) -> tuple[Expr]:
    (factor,) = _probability(log_factor, sums[0], 0 * sums[1], sums[2])
    return (scaled(idle, frozen(where(factor > 0, factor, 0))),)


def _information(p: Expr, log_p: Expr) -> tuple[Expr]:
    return (where(log_p == -math.inf, 0, p * log_p),)


def _uniform(first_key: Expr, second_key: Expr) -> tuple[Expr]:
    return (Stream(first_key, second_key).uniforms()[0],)
