"""The log-likelihood of a batch of samples, with its exact gradient and Hessian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.distributions.composite.censored.distribution import Censored
from probops.distributions.family import Family
from probops.fitting.families.newton import Slope
from probops.fitting.families.sample import Sample
from probops.fitting.links import Link, by_column
from probops.formula.derivatives import gradient
from probops.formula.graph import Block, Expr
from probops.formula.rewrite import compile_ready
from probops.kernels import Kernel


class Likelihood:
    """Of each member of a sample, as a function of a row of values of the `free` parameters."""

    def __init__(self, cls: type[Family], sample: Sample, free: Sequence[str]) -> None:
        self.cls, self.sample, self.free = cls, sample, free
        self.links = [Link.of(cls.domains[name]) for name in free]

    def uncensored(self, values: Array, sample: Sample) -> Any:
        own = {name: sample.spread(values[:, i]) for i, name in enumerate(self.free)}
        return self.cls._restored(**own, **sample.fixed, validate=False)

    def _log_prob(self, values: Array, sample: Sample) -> tuple[Any, Kernel]:
        """The distribution as the sample sees it, and the kernel of its log density."""
        family = self.uncensored(values, sample)
        family = family if sample.high is None else Censored(family, sample.high)
        return family, family._kernel("_traced_log_prob", 1, family._placement)

    def _added(self, method: Callable[..., Array], width: int, *vectors: Array) -> Array:
        """A method that gives sums over a sample in memory, for one that may be in blocks."""
        return self.sample.added(partial(_of_sample, self.cls, self.free, method), width, *vectors)

    def units(self, values: Array) -> Array:
        """A location is measured in scales, so that no derivative overflows."""
        scale = values[:, self.free.index("scale")] if "scale" in self.free else None
        if "scale" in self.sample.fixed:
            scale = self.sample.average(self.sample.fixed["scale"])
        is_plain = np.array([link.is_natural or scale is None for link in self.links])
        return np.where(is_plain, np.ones(values.shape), 1 if scale is None else scale[:, None])

    def seeds(self, values: Array, units: Array) -> Array:
        """How fast each parameter moves with the coordinate that `slope` differentiates by."""
        slopes = by_column(Link.slope, self.links, values)
        return np.where(np.isfinite(slopes) & np.isfinite(values), slopes * units, 0)

    def slope(self, values: Array, units: Array, is_wanted: Array = True) -> Slope:
        """In one pass. Once few members are wanted, only their data is read."""
        count, size = values.shape
        wanted, width = np.broadcast_to(is_wanted, count), (size + 1) * (size + 2) // 2
        sums = self._added(Likelihood._derivatives, width, values, units, wanted)
        hessian = np.empty((count, size, size))
        upper = np.triu_indices(size)
        hessian[:, *upper] = hessian[:, *upper[::-1]] = sums[:, 1 + size :]
        return Slope(sums[:, 0], sums[:, 1 : 1 + size], hessian)

    def _derivatives(self, values: Array, units: Array, is_wanted: Array) -> Array:
        count, chosen = len(values), np.flatnonzero(is_wanted)
        is_few = 0 < 4 * len(chosen) < count
        sample = self.sample.members(chosen) if is_few else self.sample
        rows = chosen if is_few else slice(None)
        family, kernel = self._log_prob(values[rows], sample)
        # The kernel's operands are x, then the arrays. `Censored` has a `high` of its own.
        keys, prefix = ["x", *family._arrays()], "" if sample.high is None else "distribution."
        positions = tuple(keys.index(prefix + name) for name in self.free)
        formula = _two_derivatives(kernel.formula, positions)
        seeds = map(sample.spread, self.seeds(values[rows], units[rows]).T)
        sums = np.full((count, len(formula.results)), np.nan)
        sums[rows] = np.stack(sample.sums(formula, [*kernel.parameters, *seeds]), -1)
        return sums

    def level(self, values: Array) -> Array:
        return self._added(Likelihood._level, 1, values)[:, 0]

    def _level(self, values: Array) -> Array:
        _, kernel = self._log_prob(values, self.sample)
        return self.sample.sums(kernel.formula, kernel.parameters)[0][:, None]


def _of_sample(
    cls: type[Family],
    free: Sequence[str],
    method: Callable[..., Array],
    sample: Sample,
    *vectors: Array,
) -> Array:
    return method(Likelihood(cls, sample, free), *vectors)


@lru_cache(maxsize=128)
def _two_derivatives(formula: Block, positions: tuple[int, ...]) -> Block:
    """With a unit for each of these operands: the value, gradient, and half of the Hessian."""
    arity, size = len(formula.params), len(positions)

    def once(*operands: Expr) -> list[Expr]:
        return gradient(formula, operands[:arity], positions, operands[arity:])

    first = compile_ready(once, arity + size)

    def twice(*operands: Expr) -> list[Expr]:
        results = gradient(first, operands, positions, operands[arity:])
        second = results[1 + 2 * size :]
        return [
            *results[: 1 + size],
            *(second[i * size + j] for i, j in zip(*np.triu_indices(size), strict=True)),
        ]

    return compile_ready(twice, arity + size)
