"""A batch of samples of scalars, and the sums over each that a family's fit is made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Device, move, namespace, on_host
from probops.formula.graph import Block, Expr
from probops.formula.operations import scaled
from probops.formula.rewrite import compile_ready, inlined
from probops.kernels import Kernel, formula_of
from probops.runtime.caching import cached

# A start takes its median from at most about this many evenly spaced observations.
_SUBSAMPLE = 4096


@dataclass(frozen=True)
class Sample:
    """Observations along `axis`, and a batch along the other axes.

    Every array has the same rank, and broadcasts to `shape`. What belongs to a member of the batch
    goes in and out as one entry of a flat vector on the host.
    """

    x: Array
    high: Array | None
    """The upper bounds of censored data, whose lower bounds are `x`."""
    weights: Array | None
    fixed: Mapping[str, Array]
    shape: tuple[int, ...]
    axis: int
    device: Device

    @property
    def kept(self) -> tuple[int, ...]:
        """The shape, with 1 for the observations."""
        return tuple(1 if axis == self.axis else size for axis, size in enumerate(self.shape))

    @property
    def batch(self) -> tuple[int, ...]:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    @property
    def shares_fixed(self) -> bool:
        """Whether a member's observations all have the same fixed values."""
        return all(array.shape[self.axis] == 1 for array in self.fixed.values())

    def spread(self, vector: Array) -> Array:
        """A value for each member, as an array that broadcasts against the observations."""
        flat = np.broadcast_to(vector, math.prod(self.batch))
        return move(np.array(flat, float).reshape(self.kept), self.device)

    def reduced_to(self, points: Sequence[Array]) -> Sample:
        """With these observations for each member, which share its weight equally."""
        columns = list(map(self.spread, points))
        x = namespace(columns[0]).concatenate(columns, axis=self.axis)
        weights = self.spread(self.count / len(points))
        return Sample(x, None, weights, self.fixed, x.shape, self.axis, self.device)

    def members(self, positions: Array) -> Sample:
        """Those members of the flattened batch."""
        xp, n = namespace(self.x), self.shape[self.axis]
        index = tuple(move(i, self.device) for i in np.unravel_index(positions, self.batch))

        def take(array: Array | None) -> Any:
            if array is None:
                return None
            last = xp.moveaxis(array, self.axis, -1)
            return xp.broadcast_to(last, (*self.batch, last.shape[-1]))[index]

        arrays = take(self.x), take(self.high), take(self.weights)
        fixed = {name: take(array) for name, array in self.fixed.items()}
        return Sample(*arrays, fixed, (len(positions), n), 1, self.device)

    def sums(self, formula: Block, parameters: Sequence[Array]) -> list[Array]:
        """The weighted sum of each result of a formula of `x` and these arrays."""
        data = [self.x] if self.weights is None else [self.x, self.weights]
        terms = formula if self.weights is None else _weighted(formula)
        kernel = Kernel(terms, tuple(parameters), self.device)
        totals = kernel.totals(data, self.shape, [self.kept] * len(formula.results))
        return [move(total, "cpu").ravel() for total in totals]

    def added(self, function: Callable[..., Array], width: int, *vectors: Array) -> Array:
        """``function(self, *vectors)``: so many sums over the observations, for each member."""
        return function(self, *vectors)

    def means(self, function: Callable[..., Sequence[Expr]], *vectors: Array) -> list[Array]:
        """The weighted means of the results of a function of `x` and a value for each member."""
        members = [np.broadcast_to(vector, math.prod(self.batch)) for vector in vectors]
        width = len(formula_of(function, 1 + len(vectors)).results)
        totals = self.added(partial(_totals, function), width, *members)
        return [total / self.count for total in totals.T]

    def _along(self, name: str, array: Array) -> Array:
        reduced = getattr(array, name)(axis=self.axis, keepdims=True)
        return np.broadcast_to(move(reduced, "cpu"), self.kept).ravel().astype(float)

    def average(self, array: Array) -> Array:
        """The weighted mean of a fixed parameter, which may differ between observations."""
        if array.shape[self.axis] == 1:
            return self._along("max", array)
        return replace(self, x=array).means(_itself)[0]

    @cached
    def count(self) -> Array:
        """The sum of the weights."""
        if self.weights is None:
            return np.full(math.prod(self.batch), float(self.shape[self.axis]))
        return self._along("sum", self._full(self.weights).astype(float))

    @cached
    def size(self) -> Array:
        """The number of observations that have any weight."""
        if self.weights is None:
            return self.count
        return self._along("sum", self._full(self.weights > 0))

    @property
    def lightest(self) -> Array:
        """The least weight above 0."""
        return replace(self, x=self.weights).least

    def _full(self, array: Array) -> Array:
        shape = (*array.shape[: self.axis], self.shape[self.axis], *array.shape[self.axis + 1 :])
        return namespace(array).broadcast_to(array, shape)

    def _counted(self, otherwise: float) -> Array:
        """The observations, with `otherwise` for those of no weight."""
        if self.weights is None:
            return self.x
        return namespace(self.x).where(self.weights > 0, self.x, otherwise)

    @cached
    def least(self) -> Array:
        return self._along("min", self._counted(math.inf))

    @cached
    def most(self) -> Array:
        return self._along("max", self._counted(-math.inf))

    def rows(self, array: Array, step: int = 1) -> Array:
        """On the host, every so many observations of each member."""
        full = namespace(array).broadcast_to(array, self.shape)
        index = (*(slice(None),) * self.axis, slice(None, None, step))
        picked = on_host(full[index])
        return np.moveaxis(picked, self.axis, -1).reshape(-1, picked.shape[self.axis]).astype(float)

    def quantiles(self, levels: Sequence[float], *, exact: bool = False) -> Array:
        """Midway between two observations where a level falls between them."""
        step = 1 if exact or self.weights is not None else 1 + self.shape[self.axis] // _SUBSAMPLE
        x = self.rows(self._counted(math.inf), step)
        if self.weights is None:
            return np.quantile(x, levels, axis=-1, method="averaged_inverted_cdf")
        weights = self.rows(self.weights) + (self.size == 0)[:, None]  # NumPy refuses all zeros.
        quantile = partial(np.quantile, axis=-1, weights=weights, method="inverted_cdf")
        return quantile(x, levels) / 2 - quantile(-x, 1 - np.array(levels)) / 2


def _totals(function: Callable[..., Sequence[Expr]], sample: Sample, *vectors: Array) -> Array:
    formula = formula_of(function, 1 + len(vectors))
    return np.stack(sample.sums(formula, list(map(sample.spread, vectors))), -1)


def _itself(x: Expr) -> tuple[Expr]:
    return (x,)


@lru_cache(maxsize=256)
def _weighted(formula: Block) -> Block:
    def run(x: Expr, weight: Expr, *parameters: Expr) -> list[Expr]:
        return [scaled(weight, result) for result in inlined(formula, [x, *parameters])]

    return compile_ready(run, len(formula.params) + 1)
