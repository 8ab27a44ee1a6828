"""`Distribution.plot`."""

from __future__ import annotations

from typing import Any

import numpy as np

from probops.arrays.devices import quiet
from probops.distributions.base import Distribution
from probops.distributions.continuous.beta import Beta
from probops.distributions.continuous.student_t import StudentT
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.distributions.multivariate.elliptical import Elliptical
from probops.distributions.multivariate.multinomial import Multinomial
from probops.plotting.canvas import axes_or_new, check_axes, literal
from probops.plotting.contours import SHARES, Surface
from probops.plotting.curves import METHODS, Curves
from probops.plotting.members import drawable_indices, labels_of

_MOST_LINES = 10  # Matplotlib's cycle has as many colours.


@quiet
def plot_distribution(dist: Distribution, kind: str, ax: Any, most: int = _MOST_LINES) -> Any:
    name = type(dist).__name__
    owner = f"{name}.plot"
    if not isinstance(kind, str) or kind not in METHODS:
        raise ValueError(f"{owner}: kind must be 'density', 'cdf' or 'sf', not {kind!r}")
    check_axes(owner, ax)
    indices = drawable_indices(owner, dist, most)
    if not (dimensions := plot_dimensions(dist)):
        way_out = "; use .marginal([i, j])" if isinstance(dist, Elliptical) else ""
        raise ValueError(
            f"{owner} draws scalars and vectors of two entries, not events of shape "
            f"{dist.event_shape}{way_out}"
        )
    if dimensions == 2 and kind != "density":
        raise ValueError(f"{owner}: the {kind} needs scalar events, not {dist.event_shape}")

    members = [(dist[index] if index else dist).to("cpu", "float64") for index in indices]
    labels = labels_of(members, indices) if dist.batch_shape else [name]
    is_new = ax is None
    if dimensions == 1:
        curves = Curves.of(owner, [_first_entry(member) for member in members], kind)
        ax = axes_or_new(ax)
        curves.draw(ax, labels)
    else:
        surfaces = [Surface.of(owner, member) for member in members]
        ax = axes_or_new(ax)
        for surface, label in zip(surfaces, labels, strict=True):
            surface.draw(ax, label)
        shares = ", ".join(f"{share:.0%}" for share in SHARES[::-1])
        name += ": mass as area" if dist._is_discrete() else f": regions of {shares}"
    is_shared = len(ax.get_legend_handles_labels()[1]) > len(members)
    if is_new:  # The caller's axes may hold other things, which this title would misname.
        ax.set_title(literal(name))
    if dist.batch_shape or is_shared:
        total = dist.batch_shape.size
        subset = f"first {len(members)} of {total:,}" if total > len(members) else None
        ax.legend(title=subset, fontsize="small", loc="best")
    return ax


def plot_dimensions(dist: Distribution) -> int | None:
    """1 or 2, if it can be drawn. The last entry of a simplex follows from the others."""
    if not dist.event_shape:
        return 1
    if dist.event_shape == (2,):
        return 1 if isinstance(dist, Dirichlet) else 2
    if dist.event_shape == (1,) and isinstance(dist, Elliptical):
        return 1
    return 2 if dist.event_shape == (3,) and isinstance(dist, Dirichlet | Multinomial) else None


def _first_entry(dist: Any) -> Distribution:
    """That of the one entry that a vector has, or that decides it; a scalar's as it is."""
    if isinstance(dist, Dirichlet):
        return Beta(*dist._arrays()["concentration"], validate=False)
    if isinstance(dist, Elliptical):
        scale = np.sqrt(dist._matrix.diagonal()[0])
        return StudentT(getattr(dist, "df", np.inf), dist._centre[0], scale, validate=False)
    return dist
