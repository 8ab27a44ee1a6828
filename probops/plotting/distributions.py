"""`Distribution.plot`."""

from typing import Any

import numpy as np

from probops.distributions.base import Distribution
from probops.plotting.canvas import axes_or_new


def plot_distribution(dist: Distribution, kind: str, ax: Any) -> Any:
    if kind not in ("density", "cdf", "sf"):
        raise ValueError(f"plot: kind must be 'density', 'cdf' or 'sf', not {kind!r}")
    if dist.batch_shape or dist.event_shape:
        raise NotImplementedError("plot takes one distribution of scalars")
    ax, dist = axes_or_new(ax, "plot"), dist.to("cpu")
    x = dist.quantile(np.linspace(0.001, 0.999, 400))
    ax.plot(x, getattr(dist, "prob" if kind == "density" else kind)(x))
    return ax
