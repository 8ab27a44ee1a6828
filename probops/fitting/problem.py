"""A model's likelihood as an optimiser sees it, and what to make of the point where that stops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np

from probops.backend.deferred import computed, is_dask
from probops.backend.devices import Array, move
from probops.distributions.base import Distribution
from probops.fitting.ascent import Curvature, Summit, ascend, widened
from probops.fitting.coordinates import Coordinates
from probops.fitting.observations import Observations
from probops.fitting.regression import Regression

# A figure whose standard error is so many times its size is not identified.
_UNKNOWN = 100


class Problem:
    """The log-likelihood over the mean weight, as a function of all the coordinates."""

    report: Callable[[float], None]

    def __init__(
        self, model: Distribution, blocks: Mapping[str, Coordinates], data: Observations
    ) -> None:
        self.model, self.blocks, self.data = model, blocks, data
        edges = itertools.accumulate((len(block.start) for block in blocks.values()), initial=0)
        slices = itertools.starmap(slice, itertools.pairwise(edges))
        self.cuts = dict(zip(blocks, slices, strict=True))
        self.start = np.concatenate([[], *(block.start for block in blocks.values())])
        for key, (holder, name) in model._holders().items():
            if key in blocks:
                blocks[key].is_kinked = name in getattr(holder, "_kinks", ())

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
        gradient = gradient / self.data.mean_weight
        if not (math.isfinite(level) and np.isfinite(gradient).all()):
            return -math.inf, np.zeros(len(u))
        return level / self.data.mean_weight, gradient

    def solve(self) -> tuple[Array, Curvature, str | None]:
        """Where the ascent ends, the curvature there, and why it is no maximum if it is none."""
        summit = self._climb()
        u, fault = self._on_boundaries(summit)
        curvature = summit.curvature.holding(u != summit.u)
        if fault is None and self._is_levelling_off(u, curvature):
            fault = "the likelihood has no maximum: it keeps rising as the intervals take more mass"
        return u, curvature, fault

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

    def _climb(self) -> Summit:
        # What the objective would swallow is a mistake in the model if it happens at the start.
        self._evaluate(self.start)
        if self(self.start)[0] == -math.inf:
            raise ValueError("fit: the gradient is not finite at the start; start elsewhere")
        blocks = self.blocks.values()
        is_natural, is_spread, is_kinked = (
            np.concatenate([[], *(np.resize(getattr(b, flag), b.start.size) for b in blocks)]) > 0
            for flag in ("is_natural", "is_spread", "is_kinked")
        )
        return ascend(self, widened(self, self.start, is_spread), is_natural, is_kinked)

    def _on_boundaries(self, summit: Summit) -> tuple[Array, str | None]:
        """The summit, moved onto the boundaries that it has all but reached, and any fault."""
        u, (matrix, scale, *_) = summit.u, summit.curvature
        for key, cut in self.cuts.items():
            information = matrix[cut, cut] / scale[cut] / scale[cut, None]
            limit = self.blocks[key].at_limit(u[cut], information)
            if limit is None:
                return summit.u, f"the likelihood has no maximum: it keeps rising as {key} runs off"
            moved = np.concatenate([u[: cut.start], limit, u[cut.stop :]])
            if (moved != u).any() and self._level(moved) >= summit.level - 1e-6:
                u = moved
        return (u, None) if summit.is_reached else (summit.u, "no step reached a maximum")

    def _level(self, u: Array) -> float:
        try:
            return self.data.level(self.model_at(u)) / self.data.mean_weight
        except ValueError:
            return -math.inf

    def errors(self, key: str, u: Array, curvature: Curvature) -> Array:
        """The standard errors of a parameter's estimate."""
        block, cut = self.blocks[key], self.cuts[key]
        estimate = block.estimate(u[cut])
        jacobian = np.zeros((estimate.size, len(u)))
        jacobian[:, cut] = block.jacobian(u[cut])
        return curvature.errors(jacobian).reshape(estimate.shape) / math.sqrt(self.data.mean_weight)
