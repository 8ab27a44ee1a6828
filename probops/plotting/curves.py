"""Densities, masses and tails of distributions of scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.distributions.base import Distribution
from probops.plotting.canvas import literal, matplotlib
from probops.plotting.ranges import extent_of, points

METHODS = {"density": "prob", "cdf": "cdf", "sf": "sf"}
_MOST_STEMS = 80


class Curves(NamedTuple):
    """A line for each of some distributions of one class, over the range that shows them all."""

    lines: list[tuple[Array, Array]]
    kind: str
    is_discrete: bool
    is_log: bool
    ceiling: float | None
    """Where to cut off a pole, which would flatten everything else."""

    @classmethod
    def of(
        cls, owner: str, members: Sequence[Distribution], kind: str, cover: Sequence[float] = ()
    ) -> Curves:
        """The range includes the values in `cover`. An invalid member gets an empty line."""
        extents = [extent_of(member) for member in members]
        if not (valid := [extent for extent in extents if extent]):
            raise ValueError(f"{owner}: the parameters are invalid, so there is nothing to draw")
        low = min([*cover, *(extent.low for extent in valid)])
        high = max([*cover, *(extent.high for extent in valid)])
        is_log, is_discrete = low > 0 and any(e.is_vast for e in valid), members[0]._is_discrete()
        margin = 0 if is_log or is_discrete else high / 30 - low / 30
        lines, peak, inner_peak = [], 0.0, 0.0
        for member, extent in zip(members, extents, strict=True):
            if extent is None:
                lines.append((np.empty(0), np.empty(0)))
                continue
            x = points(member, extent, low - margin, high + margin, is_log)
            if is_discrete and kind != "density":
                room = max((high - low) / 30, 0.5 * member._draws_counts())
                x = np.concatenate([[low - room], x, [high + room]])
            y = getattr(member, METHODS[kind])(x)
            is_inner = (abs(x[:, None] - extent.ends) > margin / 4).all(axis=1) & np.isfinite(y)
            peak = max(peak, np.nanmax(y, initial=0))
            inner_peak = max(inner_peak, y[is_inner].max(initial=0))
            lines.append((x, y))
        has_pole = kind == "density" and margin > 0 and peak > 3 * inner_peak > 0
        return cls(lines, kind, is_discrete, is_log, 1.1 * inner_peak if has_pole else None)

    def draw(self, ax: Any, labels: Sequence[str], **style: Any) -> None:
        is_mass = self.is_discrete and self.kind == "density"
        for (x, y), label in zip(self.lines, labels, strict=True):
            own: dict[str, Any] = {}
            if is_mass and len(x) <= _MOST_STEMS:
                own = {"marker": "o", "markersize": 4, "linewidth": 0.6 * (len(self.lines) > 1)}
            elif self.is_discrete and not is_mass:
                own = {"drawstyle": "steps-post"}
            if self.ceiling:
                y = np.minimum(y, 1e3 * self.ceiling)  # Renderers drop a line to 1e300.
            (line,) = ax.plot(x, y, label=literal(label), **own | style)
            if own.get("linewidth") == 0:
                ax.vlines(x, 0, y, color=line.get_color(), linewidth=1)
        if self.is_discrete and all((x[1:-1] % 1 == 0).all() for x, _ in self.lines):
            ticks = matplotlib("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True)
            ax.xaxis.set_major_locator(ticks)
        ax.set(xlabel="x", ylabel="mass" if is_mass else self.kind)
        if self.is_log:
            ax.set(xscale="log", yscale="log" if self.kind == "density" else "linear")
        elif self.ceiling:
            ax.set_ylim(-0.05 * self.ceiling, self.ceiling)
        else:
            # Zero joins the limits without fixing them, so that later lines still rescale.
            ax.update_datalim([(0, 0)], updatex=False)
            ax.autoscale_view()
