"""The nonparametric maximum-likelihood distribution of weighted, censored data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from probops.arrays.devices import Array

# Turnbull's iteration stops at a change that no plot shows, or after about a second's work.
_TOLERANCE, _MOST_WORK = 1e-8, 5 * 10**7


class Estimate(NamedTuple):
    """Each mass lies somewhere from its start to its end. What is left over lies beyond them."""

    name: str
    starts: Array
    ends: Array
    masses: Array


def estimate(low: Array, high: Array, weights: Array) -> Estimate:
    """SciPy's ``ecdf`` takes neither weights nor left- and interval-censored data."""
    if ((low == high) | (high == np.inf)).all():
        return _kaplan_meier(low, low == high, weights)
    return _turnbull(low, high, weights)


def _kaplan_meier(times: Array, is_event: Array, weights: Array) -> Estimate:
    times, slot = np.unique(times, return_inverse=True)
    events = np.bincount(slot, weights * is_event)
    at_risk = np.cumsum(np.bincount(slot, weights)[::-1])[::-1]
    masses = -np.diff(np.cumprod(1 - events / at_risk), prepend=1)
    return Estimate("Kaplan-Meier", times[events > 0], times[events > 0], masses[events > 0])


def _turnbull(low: Array, high: Array, weights: Array) -> Estimate:
    low = np.where(low == high, np.nextafter(low, -np.inf), low)
    # Mass lies only in the intervals from a lower bound to an upper one with no bound between.
    bounds = np.unique([low, high])
    is_innermost = np.isin(bounds[:-1], low) & np.isin(bounds[1:], high)
    starts, ends = bounds[:-1][is_innermost], bounds[1:][is_innermost]
    first, stop = (np.searchsorted(ends, bound, "right") for bound in (low, high))
    size, weights = len(ends), weights / weights.sum()
    masses = np.full(size, 1 / size)
    for _ in range(np.clip(_MOST_WORK // len(low), 100, 10_000)):
        total = np.append(0, np.cumsum(masses))
        claims = weights / (total[stop] - total[first])
        steps = np.bincount(first, claims, size + 1) - np.bincount(stop, claims, size + 1)
        masses, previous = masses * np.maximum(np.cumsum(steps[:-1]), 0), masses
        if abs(masses - previous).max() < _TOLERANCE:
            break
    is_kept = (ends < np.inf) & (masses > 1e-4 / size)
    return Estimate("Turnbull", starts[is_kept], ends[is_kept], masses[is_kept])
