"""A model's likelihood as an optimiser sees it, and what to make of the point where that stops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np

from probops.arrays.devices import Array, move
from probops.arrays.inputs import is_dask
from probops.distributions.base import Distribution
from probops.fitting.ascent import Curvature, Maximum, ascend, widened
from probops.fitting.coordinates import Coordinates
from probops.fitting.observations import ModelData
from probops.fitting.regression import Regression
from probops.interop.dask.deferred import computed

# A figure whose standard error is so many times its size is not identified.
_UNKNOWN = 100
_RUNS_OFF = "the likelihood has no maximum: it keeps rising as {} runs off"


class Problem:
    """The log-likelihood over the unit of weight, as a function of all the coordinates."""

    report: Callable[[float], None]

    def __init__(
        self, model: Distribution, blocks: Mapping[str, Coordinates], data: ModelData
    ) -> None:
        self.model, self.blocks, self.data = model, blocks, data
        edges = itertools.accumulate((len(block.start) for block in blocks.values()), initial=0)
        slices = itertools.starmap(slice, itertools.pairwise(edges))
        self.cuts = dict(zip(blocks, slices, strict=True))
        self.start = np.concatenate([[], *(block.start for block in blocks.values())])
        for key, (holder, name) in model._holders().items():
            if key in blocks:
                blocks[key].is_kinked = holder._params[name].geometry == "kink"

    def model_at(self, u: Array) -> Distribution:
        values = {key: self.blocks[key].value(u[cut]) for key, cut in self.cuts.items()}
        xp = self.data.placement.xp
        return self.model.replace(
            {k: v if is_dask(v) else xp.asarray(v) for k, v in values.items()}
        )

    def _pulled(self, u: Array, value: Array, gradients: dict[str, Array]) -> tuple[float, Array]:
        """A value and its gradients by the parameters, on the host and by the coordinates."""

        def pull(key: str, gradient: Array) -> Array:
            return self.blocks[key].pull(u[self.cuts[key]], gradient)

        # A gradient for each observation is pulled back at once, within Dask's one pass.
        early = {
            k: pull(k, g) for k, g in gradients.items() if isinstance(self.blocks[k], Regression)
        }
        value, found = computed(value, gradients | early)
        parts = (found[k] if k in early else pull(k, move(found[k], "cpu")) for k in self.blocks)
        return float(move(value, "cpu")), np.concatenate([[], *parts])

    def _evaluate(self, u: Array) -> tuple[float, Array]:
        return self._pulled(u, *self.data.value_and_grad(self.model_at(u), list(self.blocks)))

    def __call__(self, u: Array) -> tuple[float, Array]:
        try:
            level, gradient = self._evaluate(u)
        except ValueError:  # A parameter out of range, or a matrix that is not definite.
            return -math.inf, np.zeros(len(u))
        self.report(level)
        gradient = gradient / self.data.unit_weight
        if not (math.isfinite(level) and np.isfinite(gradient).all()):
            return -math.inf, np.zeros(len(u))
        return level / self.data.unit_weight, gradient

    def solve(self) -> tuple[Array, Curvature, str | None]:
        """Where the ascent ends, the curvature there, and why it is no maximum if it is none."""
        maximum = self._maximum()
        u, fault = self._on_boundaries(maximum)
        curvature = maximum.curvature.holding(u != maximum.u)
        fault = fault or self._endless_ridge(u, curvature, maximum)
        if fault is None and self._is_levelling_off(u, curvature):
            fault = "the likelihood has no maximum: it keeps rising as the intervals take more mass"
        return u, curvature, fault

    def _endless_ridge(self, u: Array, curvature: Curvature, maximum: Maximum) -> str | None:
        """The fault, if a flat ridge rose on the way here and goes on without falling.

        Where parameters are merely redundant, its profile is level.
        """
        if not len(u):
            return None
        axis, way = curvature.ridge(np.where(self._flags("is_natural"), u - self.start, 0))
        if abs(way[axis]) < 1 or self._is_as_high(u - way, maximum):
            return None
        if self._is_as_high(self._profile(self.start, axis), maximum):
            return None
        if not self._is_as_high(self._profile(u + way / abs(way[axis]) / 2, axis), maximum):
            return None
        return _RUNS_OFF.format(next(key for key, cut in self.cuts.items() if axis < cut.stop))

    def _profile(self, u: Array, axis: int) -> Array:
        """The maximum over all the coordinates but one, from `u`."""
        if self(u)[0] == -math.inf:
            return u

        def objective(rest: Array) -> tuple[float, Array]:
            level, gradient = self(np.insert(rest, axis, u[axis]))
            return level, np.delete(gradient, axis)

        arrays = u, self._flags("is_natural"), self._flags("is_kinked")
        return np.insert(ascend(objective, *(np.delete(a, axis) for a in arrays)).u, axis, u[axis])

    def _is_levelling_off(self, u: Array, curvature: Curvature) -> bool:
        """Whether the likelihood looks flat only because the tails that still shrink are tiny.

        Where parameters are merely redundant, the tails are known as well as the distribution is.
        """
        for tails in self.data.far_tails(self.model_at(u), list(self.blocks)):
            total, gradient = self._pulled(u, *tails)
            slope = np.nan_to_num(gradient / total)[None]
            if slope[:, curvature.is_free].any() and not curvature.errors(slope) < _UNKNOWN:
                return True
        return False

    def _maximum(self) -> Maximum:
        # What the objective would swallow is a mistake in the model if it happens at the start.
        self._evaluate(self.start)
        if self(self.start)[0] == -math.inf:
            raise ValueError("fit: the gradient is not finite at the start; start elsewhere")
        start = widened(self, self.start, self._flags("is_spread"))
        return ascend(self, start, self._flags("is_natural"), self._flags("is_kinked"))

    def _flags(self, name: str) -> Array:
        """An attribute of the blocks, for each coordinate."""
        flags = (np.resize(getattr(b, name), b.start.size) for b in self.blocks.values())
        return np.concatenate([[], *flags]) > 0

    def _on_boundaries(self, maximum: Maximum) -> tuple[Array, str | None]:
        """The maximum, moved onto the boundaries that it has all but reached, and any fault."""
        u, (matrix, scale, *_) = maximum.u, maximum.curvature
        for key, cut in self.cuts.items():
            information = matrix[cut, cut] / scale[cut] / scale[cut, None]
            limit = self.blocks[key].at_limit(u[cut], information)
            backtracks = (_put(u, cut, v) for v in self.blocks[key].backtracks(u[cut], information))
            if limit is None or not all(self._is_as_high(v, maximum) for v in backtracks):
                return maximum.u, _RUNS_OFF.format(key)
            if (limit != u[cut]).any() and self._is_as_high(moved := _put(u, cut, limit), maximum):
                u = moved
        return (u, None) if maximum.is_reached else (maximum.u, "no step reached a maximum")

    def _is_as_high(self, u: Array, maximum: Maximum) -> bool:
        try:
            level = self.data.level(self.model_at(u)) / self.data.unit_weight
        except ValueError:
            return False
        return level >= maximum.level - 1e-6 - 1e-13 * abs(maximum.level)

    def errors(self, key: str, u: Array, curvature: Curvature) -> Array:
        """The standard errors of a parameter's estimate."""
        block, cut = self.blocks[key], self.cuts[key]
        estimate = block.estimate(u[cut])
        jacobian = np.zeros((estimate.size, len(u)))
        jacobian[:, cut] = block.jacobian(u[cut])
        return curvature.errors(jacobian).reshape(estimate.shape) / math.sqrt(self.data.unit_weight)


def _put(u: Array, cut: slice, part: Array) -> Array:
    return np.concatenate([u[: cut.start], part, u[cut.stop :]])
