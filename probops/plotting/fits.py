"""`Fit.plot`: the data against the fitted distribution, and their quantiles against its."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from probops.arrays.devices import Array, quiet
from probops.fitting import Fit
from probops.plotting.canvas import literal, matplotlib
from probops.plotting.curves import Curves
from probops.plotting.members import Index
from probops.plotting.observed import observed_in
from probops.plotting.ranges import quantiles
from probops.plotting.residuals import Comparison, compare
from probops.plotting.survival import Estimate, estimate

_OWNER = "Fit.plot"
_MOST_POINTS, _MOST_BARS = 600, 80
_DATA, _MODEL = "C0", "C1"


@quiet
def plot_fit(fit: Fit, index: Any) -> Any:
    pyplot = matplotlib("pyplot")
    if fit.data is None:
        raise ValueError(f"{_OWNER}: this fit holds no data")
    index = _checked_index(index, fit.log_likelihood.shape)
    observed = observed_in(fit, index)
    data = compare(observed)
    if not data.x.size:
        raise ValueError(f"{_OWNER}: no observation has a finite {data.quantity}")

    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    try:
        if data.high is None:
            _histogram(axes[0], data)
            _quantile_plot(axes[1], data, *_positions(data))
        else:
            found = estimate(data.x, data.high, data.weights)
            _survival(axes[0], data, found)
            levels = np.cumsum(found.masses) - found.masses / 2
            _quantile_plot(axes[1], data, found.starts / 2 + found.ends / 2, levels)
    except Exception:
        pyplot.close(figure)
        raise
    axes[0].set_xlabel(data.quantity)
    axes[0].legend(loc="best")
    notes = [f"Fit of {type(fit.distribution).__name__}"]
    if index:
        notes.append(f"member {list(index)} of a batch of {fit.log_likelihood.size:,}")
    if observed.stride > 1:
        notes.append(f"one observation in {observed.stride:,}")
    if not (fit.converged[index] if index else fit.converged):
        notes.append("NOT converged")
    figure.suptitle(literal(", ".join(notes)))
    return axes


def _checked_index(index: Any, batch: Index) -> Index:
    if 0 in batch:
        raise ValueError(f"{_OWNER}: a batch of shape {batch} has nothing to draw")
    if index is None:
        return (0,) * len(batch)
    try:
        index = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
    except TypeError:
        raise TypeError(f"{_OWNER}: index must be integers, not {index!r}") from None
    if len(index) != len(batch) or any(not -n <= i < n for i, n in zip(index, batch, strict=True)):
        raise IndexError(f"{_OWNER}: {index} is no member of a batch of fits of shape {batch}")
    return index


def _positions(data: Comparison) -> tuple[Array, Array]:
    """The distinct values, each with the middle of its step of the empirical cdf."""
    values, slot = np.unique(data.x, return_inverse=True)
    masses = np.bincount(slot, data.weights) / data.weights.sum()
    return values, np.cumsum(masses) - masses / 2


def _histogram(ax: Any, data: Comparison) -> None:
    """Bars are shares of all the data, though outliers are left to the Q-Q plot."""
    reference, (values, levels) = data.reference, _positions(data)
    bottom, first, third, top = np.interp([0.02, 0.25, 0.75, 0.98], levels, values)
    low = max(values[0], min(bottom, first - 4 * (third - first)))
    high = min(values[-1], max(top, third + 4 * (third - first)))
    size = max(len(data.x), min(data.weights.sum(), 100 * len(values)))
    width = 2 * (third - first) / size ** (1 / 3)  # Freedman and Diaconis's rule.
    fewest = np.clip(np.sqrt(size), 5, 16)  # The rule alone would merge the modes of a mixture.
    count = int(np.clip((high - low) / width if width else 0, fewest, _MOST_BARS))
    bars = {"color": _DATA, "alpha": 0.5, "label": "data"}

    if isinstance(reference, Comparison):
        edges = np.histogram_bin_edges([], count, (low, high))
        ax.stairs(_heights(data, edges), edges, fill=True, **bars)
        drawn = _heights(reference, edges)
        ax.stairs(drawn, edges, color=_MODEL, linewidth=1.5, label="draws from the fit")
        ax.set_ylabel("density")
        return

    curves = Curves.of(_OWNER, [reference], "density", (low, high))
    edges = _edges(curves, low, high, count)
    heights = _heights(data, edges)
    if curves.is_discrete and not reference._draws_counts():
        masses = np.bincount(np.searchsorted(values, data.x), data.weights) / data.weights.sum()
        ax.vlines(values, 0, masses, linewidth=6, **bars)
    else:
        ax.stairs(heights, edges, fill=True, **bars)
    ceiling = curves.ceiling and max(curves.ceiling, 1.1 * heights.max())
    curves._replace(ceiling=ceiling).draw(ax, ["fit"], color=_MODEL)


def _edges(curves: Curves, low: float, high: float, count: int) -> Array:
    """Of bars that suit these curves: even on their axis, and never cutting through a count."""
    if curves.is_log:
        return np.geomspace(low, high, 25)
    if not curves.is_discrete:
        return np.histogram_bin_edges([], count, (low, high))
    step = 1 if high - low < _MOST_BARS else np.ceil((high - low) / count)
    return np.arange(np.floor(low) - 0.5, high + step, step)


def _heights(sample: Comparison, edges: Array) -> Array:
    shares = sample.weights / sample.weights.sum()
    return np.histogram(sample.x, edges, weights=shares)[0] / np.diff(edges)


def _survival(ax: Any, data: Comparison, found: Estimate) -> None:
    assert data.high is not None
    assert not isinstance(data.reference, Comparison)
    bounds = np.append(data.x, data.high)
    low, high = bounds[np.isfinite(bounds)].min(), bounds[np.isfinite(bounds)].max()
    corners = np.column_stack([np.maximum(found.starts, low), found.ends]).ravel()
    survival = np.repeat(1 - np.append(0, np.cumsum(found.masses)), 2)
    ax.plot(np.concatenate([[low], corners, [high]]), survival, color=_DATA, label=found.name)
    Curves.of(_OWNER, [data.reference], "sf", (low, high)).draw(ax, ["fit"], color=_MODEL)
    ax.set_ylabel("survival")
    if ax.get_xscale() == "linear" and high > low:
        ax.set_xlim(low - (high - low) / 20, high + (high - low) / 20)


def _quantile_plot(ax: Any, data: Comparison, values: Array, levels: Array) -> None:
    values, levels = values[np.isfinite(values)], levels[np.isfinite(values)]
    if len(values) > _MOST_POINTS:
        # Evenly spaced logits of the rank keep every point of the tails, where a misfit shows.
        reach = np.log(2 * len(values))
        ranks = len(values) / (1 + np.exp(np.linspace(reach, -reach, _MOST_POINTS)))
        kept = np.unique(ranks.astype(int))
        values, levels = values[kept], levels[kept]
    if isinstance(data.reference, Comparison):
        fitted = np.interp(levels, *_positions(data.reference)[::-1])
    else:
        fitted = quantiles(data.reference, levels)
    ax.plot(fitted, values, "o", color=_DATA, markersize=3)
    both = np.append(fitted[np.isfinite(fitted)], values)
    if both.size:
        ax.plot(*2 * [[both.min(), both.max()]], color=_MODEL, linewidth=1, zorder=1)
    ax.set(xlabel="fitted quantile", ylabel="observed quantile")
    ax.locator_params(nbins=6)
    if ax.figure.axes[0].get_xscale() == "log":
        ax.set(xscale="log", yscale="log")
