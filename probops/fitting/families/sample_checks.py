"""Why a sample cannot be fitted."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from probops.arrays.devices import Array, first_index, namespace
from probops.arrays.inputs import is_dask
from probops.distributions.composite.censored.data import CensoredData
from probops.fitting.checks import refuse_where
from probops.fitting.families.likelihood import Likelihood
from probops.fitting.families.sample import Sample
from probops.interop.dask.grid import elementwise
from probops.linalg.factors.definiteness import member


def checked_points(owner: str, likelihood: Likelihood) -> tuple[Sample, Array]:
    """The sample, with a point in place of each interval, and which members allow a fit.

    Some member must.
    """
    sample, cls, needed = likelihood.sample, likelihood.cls, len(likelihood.free)
    xp, x, support = namespace(sample.x), sample.x, cls._support
    sizes = np.maximum(sample.size, sample.count).reshape(sample.batch)
    if (sizes < needed).all() and (index := first_index(sizes < needed)) is not None:
        count = int(sizes[index])
        raise ValueError(
            f"{owner}: too few observations{member(index)}: {count} of any weight, "
            f"for {needed} free parameters"
        )
    low, high = support._ends(dict.fromkeys(likelihood.free, None) | dict(sample.fixed))
    ends = replace(
        support, low=-math.inf if low is None else low, high=math.inf if high is None else high
    )
    if sample.high is not None:
        is_nan = xp.isnan(x) | xp.isnan(sample.high)
        refuse_where(owner, "x", x + sample.high, is_nan, "not a number", sample.weights)
        sample = _without_void_intervals(owner, sample, ends)
        x = elementwise(partial(_points, support.integer), x, sample.high, ends.low, ends.high)
    contains = partial(ends._holds, low=ends.low, high=ends.high, floor=xp.floor)
    points = replace(sample, x=x, high=None)
    extremes = (contains(sample.spread(v)).all() for v in (points.least, points.most))
    if support.integer or not np.isfinite([points.least, points.most]).all() or not all(extremes):
        refuse_where(owner, "x", x, xp.isnan(x), "not a number", sample.weights)
        fault = f"outside the support, where a value is {support}"
        refuse_where(owner, "x", sample.x, ~contains(x) | xp.isinf(x), fault, sample.weights)
    is_enough = (np.maximum(sample.size, sample.count) >= needed) & (sample.size > 0)
    is_constant = (points.least == points.most) & (needed > 1) & sample.shares_fixed
    if not (is_usable := is_enough & ~is_constant).any() and is_usable.size:
        index = first_index(is_constant.reshape(sample.batch)) or ()
        raise ValueError(
            f"{owner}: the observations{member(index)} are constant, so they cannot tell "
            f"{' from '.join(likelihood.free[:2])}"
        )
    return points, is_usable


def has_no_maximum(sample: Sample, free: int) -> Array:
    """Where the intervals all touch one point, a family can always do better by narrowing there."""
    if sample.high is None or sample.fixed or free < 2:
        return False
    return sample.most <= replace(sample, x=sample.high).least


def _without_void_intervals(owner: str, sample: Sample, support: Any) -> Sample:
    """One that holds the whole support says nothing, and its point would be an end of that."""
    is_below = sample.x < support.low if support.integer else sample.x <= support.low
    is_void = is_below & (sample.high >= support.high)
    if not is_void.any():
        return sample
    sample = replace(sample, weights=~is_void * (1.0 if sample.weights is None else sample.weights))
    if sample.size.size and not sample.size.any():
        raise ValueError(f"{owner}: too few observations: every interval holds the whole support")
    return sample


def _points(is_whole: bool, x: Array, bound: Array, first: Array, last: Array) -> Array:
    """A typical point of each interval from `x` to `bound`, within the support's ends."""
    xp = namespace(x)
    low, high = xp.maximum(x, first), xp.minimum(bound, last)
    inside = xp.where(xp.isinf(low), high, low / 2 + high / 2)
    inside = xp.where(xp.isinf(high), low + is_whole, inside)
    inside = xp.where(xp.isinf(inside), 0, xp.where(low > high, x, inside))
    return xp.where(x == bound, x, -xp.floor(-inside) if is_whole else inside)


def refuse_start(owner: str, likelihood: Likelihood, values: Array, level: Array) -> NoReturn:
    """Raise, with the reason why the likelihood is not finite at the start."""
    sample, cls = likelihood.sample, likelihood.cls
    for name, array in sample.fixed.items():
        domain, given = cls.domains[name], array.reshape([n for n in array.shape if n != 1])
        if isinstance(domain.low, str) or isinstance(domain.high, str):
            continue
        if is_dask(given):
            is_bad = ~domain._holds(given, domain.low, domain.high, np.floor)
            refuse_where(owner, name, given, is_bad, f"but must be {domain}")
        else:
            domain._check(owner, name, {name: given})
    for end in (cls._support.low, cls._support.high):
        if not isinstance(end, str) and not cls._support.integer:
            is_at_end = (sample.x == end) & (sample.high is None or sample.high == end)
            fault = "the end of the support, where the likelihood has no finite maximum"
            refuse_where(owner, "x", sample.x, is_at_end, fault, sample.weights)
    index = first_index(~np.isfinite(level).reshape(sample.batch)) or ()
    if len(likelihood.free) == 1 and sample.high is None and (sample.least == sample.most).any():
        raise ValueError(
            f"{owner}: the observations{member(index)} are constant, and leave no spread to fit"
        )
    data = sample.x if sample.high is None else CensoredData(sample.x, sample.high, validate=False)
    terms = likelihood.uncensored(values, sample).log_prob(data)
    fault = "which has no mass at the start"
    refuse_where(owner, "x", sample.x, terms == -math.inf, fault, sample.weights)
    raise ValueError(
        f"{owner}: no start{member(index)} has a finite likelihood; give one to po.fit"
    )
