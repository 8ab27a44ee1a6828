"""A sample that Dask holds: each figure is put together from those of its blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array
from probops.fitting.families.sample import Sample
from probops.interop.dask.grid import Grid
from probops.runtime.caching import cached

_SIGN = np.uint64(1 << 63)
# Each pass of a selection counts into 2**bits bins for every level and member.
_MOST_BINS = 1 << 20


class ChunkedSample(Sample):
    """Its arrays are Dask's, but for fixed values that the observations share."""

    def added(
        self, function: Callable[..., Array], width: int, *vectors: Array, extreme: str = ""
    ) -> Array:
        """The sum of the blocks' results, or else their ``"min"`` or ``"max"``."""
        data = {"x": self.x, "high": self.high, "weights": self.weights}
        arrays = {name: array for name, array in data.items() if array is not None}
        arrays |= {f"fixed.{name}": array for name, array in self.fixed.items()}
        operands = {name: (array, 0) for name, array in arrays.items()}
        for number, vector in enumerate(vectors):
            operands[str(number)] = vector.reshape(self.kept + vector.shape[1:]), vector.ndim - 1
        grid = Grid("fit", operands)
        results = grid.map(partial(_on_block, function, tuple(arrays), self.axis), "fit")
        if not extreme:
            total = grid.gathered(results, FLOAT64, tail=[width], summed=[self.axis])
        else:
            each = grid.gathered(results, FLOAT64, tail=[width], reduced=[self.axis])
            total = getattr(each, extreme)(axis=self.axis)
        return total.compute().reshape(-1, width)

    @cached
    def _tallies(self) -> Array:
        if self.weights is None:
            return np.full((math.prod(self.batch), 2), float(self.shape[self.axis]))
        return self.added(partial(_figures, ("count", "size")), 2)

    @cached
    def count(self) -> Array:
        return self._tallies[:, 0]

    @cached
    def size(self) -> Array:
        return self._tallies[:, 1]

    @cached
    def least(self) -> Array:
        return self.added(partial(_figures, ("least",)), 1, extreme="min")[:, 0]

    @cached
    def most(self) -> Array:
        return self.added(partial(_figures, ("most",)), 1, extreme="max")[:, 0]

    @property
    def lightest(self) -> Array:
        return self.added(partial(_figures, ("lightest",)), 1, extreme="min")[:, 0]

    def quantiles(self, levels: Sequence[float], *, exact: bool = False) -> Array:
        """Exact ones by radix selection: each pass finds the next bits of every order statistic."""
        if not exact and self.weights is None:
            return super().quantiles(levels)
        wanted = self.count[:, None] * np.tile(levels, 2)
        is_upper = np.arange(wanted.shape[1]) >= len(levels)
        bits = 8 if wanted.size << 8 <= _MOST_BINS else 2
        found = np.zeros(wanted.shape, np.uint64)
        for shift in range(64 - bits, -1, -bits):
            masses = self.added(partial(_histogram, shift, bits), wanted.shape[1] << bits, found)
            masses = masses.reshape(*wanted.shape, -1)
            sums, level = masses.cumsum(axis=-1), wanted[..., None]
            has_reached = np.where(is_upper[:, None], sums > level, sums >= level)
            # Rounding may leave a level past the last bin that has any weight.
            digit = ((has_reached | (sums == sums[..., -1:])) & (masses > 0)).argmax(axis=-1)
            wanted -= np.take_along_axis(sums - masses, digit[..., None], -1)[..., 0]
            found |= digit.astype(np.uint64) << shift
        lower, upper = np.split(np.where(found & _SIGN, found ^ _SIGN, ~found).view(float).T, 2)
        return lower / 2 + upper / 2


def _on_block(
    function: Callable[..., Array], names: Sequence[str], axis: int, *blocks: Any
) -> Array:
    arrays, vectors = dict(zip(names, blocks, strict=False)), blocks[len(names) :]
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    fixed = {k.removeprefix("fixed."): a for k, a in arrays.items() if k.startswith("fixed.")}
    data = arrays["x"], arrays.get("high"), arrays.get("weights")
    sample = Sample(*data, fixed, shape, axis, "cpu")
    flat = (
        vector.reshape(math.prod(sample.batch), *vector.shape[len(shape) :]) for vector in vectors
    )
    result = function(sample, *flat)
    return result.reshape(*sample.kept, result.shape[-1])


def _figures(names: Sequence[str], sample: Sample) -> Array:
    return np.stack([getattr(sample, name) for name in names], -1)


def _histogram(shift: int, bits: int, sample: Sample, found: Array) -> Array:
    """The weight of each next digit, among the values that begin with the bits found so far."""
    keys = sample.rows(sample.x).view(np.uint64)
    keys = np.where(keys & _SIGN, ~keys, keys | _SIGN) >> shift  # These sort as the floats do.
    weights = None if sample.weights is None else sample.rows(sample.weights)
    bins = (keys & ((1 << bits) - 1)).astype(np.intp) + (np.arange(len(keys))[:, None] << bits)
    counts = []
    for prefix in found.T >> shift >> bits:
        fits = keys >> bits == prefix[:, None]
        own = None if weights is None else weights[fits]
        counts.append(np.bincount(bins[fits], own, len(keys) << bits).reshape(len(keys), -1))
    return np.concatenate(counts, axis=-1)
