"""Distributions in a plane."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.distributions.base import Distribution
from probops.plotting.canvas import literal

SHARES = 0.95, 0.8, 0.5
"""Of the probability, inside each contour."""

_DRAWS, _SIDE = 10_000, 150


class Surface(NamedTuple):
    """Log densities on a grid, with the levels of `SHARES`; or log masses at atoms, with none."""

    points: Array
    heights: Array
    levels: Array | None

    @classmethod
    def of(cls, owner: str, dist: Distribution) -> Surface:
        """Of vectors of two entries, or of three that add up to a constant."""
        draws = dist.sample(_DRAWS, rng=0)
        heights = dist.log_prob(draws)
        draws, heights = draws[np.isfinite(heights)], heights[np.isfinite(heights)]
        if not len(draws):
            raise ValueError(f"{owner}: the parameters are invalid, so there is nothing to draw")
        if dist._is_discrete():
            atoms, first = np.unique(draws, axis=0, return_index=True)
            return cls(atoms, heights[first], None)
        if draws.shape[1] == 2 and np.ptp(draws.sum(axis=1)) <= 1e-12 * np.ptp(draws[:, 0]):
            raise ValueError(f"{owner}: the entries add up to a constant, so there are no contours")
        levels = np.quantile(heights, 1 - np.array(SHARES))
        grid = _grid_around(draws[heights >= levels[0], :2])
        if draws.shape[1] == 3:
            grid = np.concatenate([grid, 1 - grid.sum(axis=-1, keepdims=True)], axis=-1)
        # Finite heights outside the support let a contour follow its edge, and so close.
        depth = max(levels[-1] - levels[0], 1)
        surface = np.clip(dist.log_prob(grid), levels[0] - 3 * depth, levels[-1] + 3 * depth)
        return cls(grid, surface, np.unique(levels - 1e-9))

    def draw(self, ax: Any, label: str) -> None:
        x, y = self.points[..., 0], self.points[..., 1]
        # Contours have no legend entry and no colour from the cycle; an empty line has both.
        colour = ax.plot([], [], label=literal(label))[0].get_color()
        if self.levels is None:
            areas = 60 * np.exp(self.heights - self.heights.max())
            ax.scatter(x, y, areas, color=colour, alpha=0.7)
        else:
            widths = np.linspace(0.8, 1.8, len(self.levels))
            style = {"colors": [colour], "linewidths": widths, "linestyles": "solid"}
            ax.contour(x, y, self.heights, self.levels, **style)
        ax.set(xlabel="x[0]", ylabel="x[1]")


def _grid_around(draws: Array) -> Array:
    """Sheared along a narrow ridge, which an upright grid would break into beads."""
    centre = draws.mean(axis=0)
    x, y = (draws - centre).T
    slope = x @ y / (x @ x) if (x @ y) ** 2 > 0.8 * (x @ x) * (y @ y) else 0.0
    limits = ((a.min() - np.ptp(a) / 10, a.max() + np.ptp(a) / 10) for a in (x, y - slope * x))
    u, v = np.meshgrid(*(np.linspace(low, high, _SIDE) for low, high in limits))
    return centre + np.stack([u, v + slope * u], axis=-1)
