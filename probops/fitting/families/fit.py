"""`Distribution.fit` for a family of scalars: a batch of fits, each from its own start."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, first_index, quiet
from probops.distributions.declaration import fitting_hook
from probops.distributions.family import Family
from probops.distributions.starts import Start
from probops.fitting.checks import UNUSABLE, censored_end, require_keys, unit_weight
from probops.fitting.families.kinks import averaged_covariance, bisected
from probops.fitting.families.likelihood import Likelihood
from probops.fitting.families.newton import (
    CONVERGED,
    NO_MAXIMUM,
    Slope,
    State,
    maximise,
    only,
    past_inflections,
)
from probops.fitting.families.reading import fixed_values, read_sample
from probops.fitting.families.sample_checks import checked_points, has_no_maximum, refuse_start
from probops.fitting.links import Link, by_column
from probops.fitting.progress import progress
from probops.fitting.result import Fit, estimates_of, no_errors, placed
from probops.linalg.factors.definiteness import member


@quiet
def fit_family(
    cls: type[Family], x: Any, fixed: Mapping[str, Any], weights: Any, axis: int
) -> tuple[Fit, str | None]:
    """The fits, and why one has not converged if one has not."""
    owner = f"{cls.__name__}.fit"
    free = _free_parameters(owner, cls, fixed)
    sample, placement = read_sample(owner, x, fixed, weights, axis)
    likelihood = Likelihood(cls, sample, free)
    points, is_usable = checked_points(owner, likelihood)
    start = Start(points, free)
    values, is_held, known_errors = _first_values(owner, likelihood, start)
    if start.sufficient and sample.high is None and points.shares_fixed:
        likelihood = Likelihood(cls, points.reduced_to(start.sufficient), free)
    values = np.where(is_usable[:, None], values, np.nan)
    units = likelihood.units(values)
    first = likelihood.slope(values, units)
    is_usable = is_usable & (np.isfinite(first.level) | (points.least < points.most))
    if is_usable.size and not (is_usable.any() and np.isfinite(first.level[is_usable]).all()):
        level = np.where(is_usable | ~is_usable.any(), first.level, 0)
        refuse_start(owner, likelihood, values, level)

    mean_weight = np.where(is_usable, sample.count / sample.size, 1)
    weight = unit_weight(mean_weight, lambda: sample.lightest)
    state = _maximised(owner, likelihood, units, values, is_held, first, weight)
    is_endless = not cls._support.integer and has_no_maximum(sample, len(free))
    state = state._replace(status=np.where(is_endless, NO_MAXIMUM, state.status))
    converged, fault = is_usable & (state.status == CONVERGED), None
    if not converged.all():
        index = first_index(~converged.reshape(sample.batch)) or ()
        is_endless = state.status.reshape(sample.batch)[index] == NO_MAXIMUM
        reason = "the likelihood has no maximum" if is_endless else "no step reached a maximum"
        fault = (reason if is_usable.reshape(sample.batch)[index] else UNUSABLE) + member(index)

    values = np.where(is_usable[:, None], state.values, np.nan)
    spreads = np.sqrt(state.covariance.diagonal(0, -2, -1))
    errors = np.where(state.is_held, known_errors, spreads * likelihood.seeds(values, units))
    errors = np.where(converged[:, None], errors, np.nan)
    correlation = state.covariance / spreads[:, None] / spreads[..., None]

    def result(vector: Array, is_float: bool = True) -> Array:
        return placed(vector.reshape(sample.batch + vector.shape[1:]), placement, is_float)

    estimates = {name: result(values[:, i]) for i, name in enumerate(free)}
    given = estimates | fixed_values(sample, fixed)
    distribution = cls._restored(**given, validate=bool(is_usable.all())).to(placement.device)
    stderr = {name: result(errors[:, i]) for i, name in enumerate(free)}
    return Fit(
        distribution=distribution,
        parameters=estimates_of(distribution),
        stderr=no_errors(distribution, placement) | stderr,
        log_likelihood=result(np.where(is_usable, state.level, np.nan)),
        converged=result(converged, False) if sample.batch else bool(converged[0]),
        df=len(free),
        nobs=result(sample.count),
        fixed=tuple(fixed),
        data=x,
        weights=weights,
        axis=sample.axis,
        correlation=result(correlation),
    ), fault


def _maximised(
    owner: str,
    likelihood: Likelihood,
    units: Array,
    values: Array,
    is_held: Array,
    first: Slope,
    weight: Array,
) -> State:
    """By Newton's method, and by bisection for a location with kinks that has no closed form."""
    with progress(owner) as report:

        def evaluate(values: Array, is_wanted: Array) -> Slope:
            slope = likelihood.slope(values, units, is_wanted)
            report(np.nansum(slope.level))
            return slope

        maximise_from = partial(maximise, evaluate, likelihood.links, units, weight)
        state = maximise_from(values, is_held, first)
        if (is_open := state.status == NO_MAXIMUM).any():
            slope = only(evaluate, state.values, is_open)
            again = maximise_from(state.values, state.is_held, slope, is_appeal=True)
            state = again.where(is_open & (again.status == CONVERGED), state)
        is_higher, values = past_inflections(evaluate, likelihood.links, units, weight, state)
        if is_higher.any():
            beyond = maximise_from(values, state.is_held, only(evaluate, values, is_higher))
            state = beyond.where(is_higher, state)
        for column, name in enumerate(likelihood.free):
            if likelihood.cls._params[name].geometry == "kink" and not is_held[:, column].all():
                root = np.sqrt(likelihood.sample.count)
                state = bisected(evaluate, maximise_from, state, column, units[:, column] / root)
                error = likelihood.units(state.values)[:, column] / root
                covariance = averaged_covariance(evaluate, state, units, column, error)
                state = state._replace(covariance=covariance)
        return state


def _free_parameters(owner: str, cls: Any, fixed: Mapping[str, Any]) -> list[str]:
    """Of arguments that are alternatives, the one that is fixed, or else the first."""
    require_keys(owner, "fixed", fixed, cls.domains)
    free = []
    for name in cls.domains:
        forms = cls._alternatives.get(name, [name])
        if name == forms[0] and not any(form in fixed for form in forms):
            if cls._params[name].is_count and cls._params[name].geometry != "end":
                raise ValueError(f"{owner}: {name} is a count, and must be given in fixed")
            free.append(name)
    if not free:
        raise ValueError(f"{owner}: every parameter is fixed, so there is nothing to fit")
    return free


def _first_values(owner: str, likelihood: Likelihood, start: Start) -> tuple[Array, Array, Array]:
    """Each member's first values, which of them Newton's method leaves, and the errors of those."""
    cls, free, is_censored = likelihood.cls, likelihood.free, likelihood.sample.high is not None
    points = start.sample
    # The likelihood grows as the support closes in on the data.
    ends = {cls._support.low: points.least, cls._support.high: points.most}
    for name in ends.keys() & free:
        if is_censored:
            raise censored_end(owner, name)
        start.set(name, ends[name])
    if hook := fitting_hook(cls, "_fit_start"):
        hook(start)
    else:
        _search(start, likelihood)

    def columns(entries: Mapping[str, Array]) -> Array:
        spread = [np.broadcast_to(entries.get(name, np.nan), points.count.shape) for name in free]
        return np.stack(spread, -1, dtype=float)

    values = columns(start.values)
    is_exact = not is_censored and points.shares_fixed
    is_held = [name in ends or (name in start.held and is_exact) for name in free]
    is_at_end = ~np.isfinite(by_column(Link.free, likelihood.links, values))
    return values, is_at_end | is_held, columns(start.held)


def _search(start: Start, likelihood: Likelihood) -> None:
    """For a family with no `_fit_start`: the best of the values that the data's size suggests."""
    median, spread = start.quartiles()
    size = np.where(median == 0, spread, abs(median))
    sizes = [np.ones(median.shape), size, 1 / size, spread, 1 / spread, spread**2, spread**-2.0]

    def candidates(name: str, link: Link) -> list[Array]:
        if name in start.values:
            return [start.values[name]]
        if link.is_identity:
            outside = start.sample.least - spread, start.sample.most + spread
            return [0 * median, median, np.log(size), *outside]
        if math.isfinite(link.high - link.low):
            return [link.bound(np.full(median.shape, u)) for u in (0.0, -3.0, 3.0)]
        return [link.bound(np.log(each)) for each in sizes]

    options = list(map(candidates, likelihood.free, likelihood.links))
    best, level = np.stack([own[0] for own in options], -1), np.full(median.shape, -np.inf)
    # Two parameters at a time, since a location and a scale are of no use apart.
    for pair in itertools.combinations(range(len(options)), min(2, len(options))):
        for choice in itertools.product(*(options[i] for i in pair)):
            values = best.copy()
            values[:, pair] = np.stack(choice, -1)
            found = likelihood.level(values)
            is_better = np.isfinite(found) & (found > level)
            best = np.where(is_better[:, None], values, best)
            level = np.where(is_better, found, level)
    start.values.update(zip(likelihood.free, best.T, strict=True))
