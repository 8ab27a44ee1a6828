"""Which part of the line shows a distribution of scalars, and at which points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.distributions.base import Distribution

_LEVELS = (np.arange(500) + 0.5) / 500
_POINTS = 400
_MOST_COUNTS = 2000
# A tail is cut where its density falls to this share of that in the body, or at a minor mode.
_FAINT = 0.01


class Extent(NamedTuple):
    low: float
    high: float
    landmarks: Array
    """Quantiles, which resolve peaks that an even grid would step over."""
    ends: Array
    """The finite ends of the support."""
    is_vast: bool
    """Whether it spreads over so many powers of ten that only a logarithmic axis shows it."""


def quantiles(dist: Distribution, p: Array) -> Array:
    """Those of a family that has only a density are good enough to draw, and no better."""
    try:
        return dist.quantile(p)
    except NotImplementedError:
        return _integrated_quantiles(dist, p)


def _integrated_quantiles(dist: Distribution, p: Array) -> Array:
    # The mass is looked for at every scale, around zero, the ends and the parameters' values.
    centres = np.concatenate([[0], _ends(dist), *(a.ravel()[:8] for a in dist._arrays().values())])
    steps = np.geomspace(1e-30, 1e30, 600)
    x = (centres[:, None] + np.concatenate([-steps, [0], steps])).ravel()
    is_discrete = dist._is_discrete()
    for _ in range(5):  # Each round adds points near the peak, and halves the heavy intervals.
        x = np.unique(np.round(x) if is_discrete else x)
        x = x[dist.support.contains(x)]
        level = np.nan_to_num(dist.log_prob(x), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        if not np.isfinite(level).any():
            return np.full(p.shape, np.nan)
        density, top, known = np.exp(level - level.max()), level.argmax(), x
        between = (np.diff(x) - is_discrete) * np.sqrt(density[1:] * density[:-1])
        total = np.cumsum(np.append(0, between) + is_discrete * density)
        around = np.linspace(x[max(top - 1, 0)], x[min(top + 1, len(x) - 1)], 100)
        x = np.concatenate([x, around, (x[1:] + x[:-1])[between > 1e-5 * total[-1]] / 2])
    found = np.interp(p * total[-1], total, known)
    return np.ceil(found) if is_discrete else found


def _ends(dist: Distribution) -> Array:
    ends = np.array([dist.support.low, dist.support.high], float)
    return ends[np.isfinite(ends)]


def extent_of(dist: Distribution) -> Extent | None:
    """Of one member on the host; ``None`` if its parameters are invalid."""
    marks = quantiles(dist, _LEVELS)
    marks, ends = marks[np.isfinite(marks)], _ends(dist)
    if not marks.size:
        return None
    first, median, last = marks[(np.array([0.1, 0.5, 0.9]) * len(marks)).astype(int)]
    if marks[0] >= 0 and last > 1e3 * median > 0 and not dist._is_discrete():
        marks = marks[marks > 0]
        return Extent(marks[len(marks) // 50], marks[-1 - len(marks) // 50], marks, ends, True)

    seen = _visible(dist, marks)
    low, high = seen.min(initial=first), seen.max(initial=last)
    reach = max((high - low) / 4, 10 * dist._draws_counts())
    near = ends[(ends >= low - reach) & (ends <= high + reach)]
    return Extent(near.min(initial=low), near.max(initial=high), marks, ends, False)


def _visible(dist: Distribution, marks: Array) -> Array:
    """Those of the quantiles at which the density is not too faint to see."""
    x, repeats = np.unique(marks, return_counts=True)
    try:
        height = dist.prob(x)
    except NotImplementedError:
        height = np.gradient(np.cumsum(repeats), x) if len(x) > 1 else np.ones(1)
    is_mode = np.append(True, height[1:] > height[:-1]) & np.append(height[:-1] > height[1:], True)
    body = height[is_mode].min(initial=np.median(np.repeat(height, repeats)))
    return x[height >= _FAINT * body]


def points(dist: Distribution, extent: Extent, low: float, high: float, is_log: bool) -> Array:
    """Where to evaluate it between two limits. A discrete one is evaluated only at atoms."""
    if dist._draws_counts():
        low, high = np.ceil(low), np.floor(high)
        if high - low < _MOST_COUNTS:
            return low + np.arange(high - low + 1)
        even = np.round(np.linspace(low, high, _POINTS))
    elif dist._is_discrete():
        even = extent.ends
    else:
        jumps = [np.nextafter(extent.ends, side) for side in (-np.inf, np.inf)]
        spaced = np.geomspace if is_log else np.linspace
        even = np.concatenate([spaced(low, high, _POINTS), *jumps])
    x = np.unique(np.concatenate([even, extent.landmarks]))
    return x[(x >= low) & (x <= high)]
