"""What follows from a fit's curvature: covariances, intervals, and the errors of derived values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.devices import Array, move
from probops.arrays.inputs import as_operand
from probops.fitting.links import IDENTITY
from probops.fitting.models.curvature import PROBE
from probops.fitting.models.forms import form_of, on_device
from probops.fitting.models.profile import profile_of

if TYPE_CHECKING:
    from probops.fitting.result import Fit

Interval = tuple[Array, Array]


def _host(array: Array) -> Array:
    return np.array(move(array, "cpu"), float)


def covariance(fit: Fit, keys: Sequence[str]) -> Array:
    from scipy import sparse

    batch = fit.log_likelihood.shape
    if fit.correlation is not None:
        # A fixed key's error is 0, whichever row it is given.
        rows = [fit._free.index(key) if key in fit._free else 0 for key in keys]
        errors = np.stack(
            [_host(fit.stderr[key]) if key in fit._free else np.zeros(batch) for key in keys], -1
        )
        correlation = _host(fit.correlation)[..., rows, :][..., rows]
        return errors[..., None] * correlation * errors[..., None, :]
    if batch:
        found = np.array([covariance(member, keys) for member in fit._members()])
        return found.reshape(batch + found.shape[1:])
    sizes = [fit.parameters[key].size for key in keys]
    if not fit.converged:
        return np.full((sum(sizes),) * 2, math.nan)
    solution, rows, factors, is_constant = fit._solution, [], [], []
    for key, size in zip(keys, sizes, strict=True):
        if block := solution.vector.blocks.get(key):
            rows.append(solution.jacobian(key))
            factors.append(solution.factors(key).ravel())
        else:
            rows.append(sparse.csr_array((size, len(solution.u))))
            factors.append(np.full(size, math.nan))
        own = block.is_constant if block else key in fit.fixed
        is_constant.append(np.broadcast_to(own, fit.parameters[key].shape).ravel())
    factor, is_zero = np.concatenate(factors), np.concatenate(is_constant)
    matrix = factor[:, None] * solution.curvature.covariance(sparse.vstack(rows)) * factor
    return np.where(is_zero[:, None] | is_zero, 0, matrix)


def _wald_interval(fit: Fit, key: str, z: float) -> Interval:
    estimates, errors = _host(fit.parameters[key]), _host(fit.stderr[key])
    ends = np.array([estimates, estimates])
    links = [(IDENTITY, True)]
    if key not in (fit.covariates or ()) and not fit._lacks_covariates(key):
        links = form_of("fit", fit.model or fit.distribution, {}).coordinates(key).links()
    for link, is_own in links:
        reach = np.multiply.outer([-z, z], errors / link.slope(estimates))
        ends = np.where(is_own & (errors != 0), link.bound(link.free(estimates) + reach), ends)
    return ends[0], ends[1]


def wald_intervals(fit: Fit, keys: Sequence[str], z: float) -> list[Interval]:
    return [_wald_interval(fit, key, z) for key in keys]


def profile_intervals(fit: Fit, keys: Sequence[str], z: float) -> list[Interval]:
    found = [np.full((2, *fit.parameters[key].shape), math.nan) for key in keys]
    if batch := fit.log_likelihood.shape:
        for index, member in zip(np.ndindex(batch), fit._members(), strict=True):
            for ends, own in zip(found, profile_intervals(member, keys, z), strict=True):
                ends[:, *index] = own
    elif fit.converged and keys:
        with (solution := fit._solution).watched("Fit.confint", needs_data=True):
            for ends, key in zip(found, keys, strict=True):
                if key in solution.vector.blocks:
                    ends[...] = profile_of(solution, key, z)
    return [(ends[0], ends[1]) for ends in found]


def derived(fit: Fit, function: Callable[[dict[str, Array]], Any]) -> tuple[Array, Array]:
    """By central differences, so that the function may be any code."""

    def at(changes: Mapping[str, Array]) -> Array:
        own = {key: on_device(value, fit._placement) for key, value in changes.items()}
        found = function(dict(fit.parameters) | own)
        return _host(as_operand(found, "Fit.derived: what function returns").array)

    estimates = {key: _host(fit.parameters[key]) for key in fit._free}
    value, is_batch = at(estimates), bool(fit.log_likelihood.shape)
    if is_batch or fit.correlation is not None:
        return value, _by_members(fit, at, estimates, value)
    if not fit.converged:
        return value, value + math.nan
    solution = fit._solution
    u, curvature, vector = solution.u, solution.curvature, solution.vector
    slopes, centre = np.zeros((value.size, len(u))), vector.values(u)
    for i in np.flatnonzero(curvature.is_free).tolist():
        key, step = vector.key_at(i), max(PROBE * curvature.scale[i], 4 * np.spacing(abs(u[i])))
        cut, ends = vector.cuts[key], (u[i] - step, u[i] + step)
        points = (np.where(np.arange(cut.start, cut.stop) == i, end, u[cut]) for end in ends)
        before, after = (at(centre | {key: vector.blocks[key].value(own)}) for own in points)
        slopes[:, i] = (after - before).ravel() * (curvature.scale[i] / (ends[1] - ends[0]))
    errors = curvature.errors(slopes) * solution.error_unit
    is_constant = ~slopes.any(axis=1) & curvature.is_free.all() & (not solution.has_ends)
    return value, np.where(is_constant, 0, errors).reshape(value.shape)


def _by_members(
    fit: Fit, at: Callable[..., Array], estimates: Mapping[str, Array], value: Array
) -> Array:
    """For independent fits, along the axes of each member's own covariance.

    All the members move at once, unless some result is found to depend on two of them.
    """
    batch, matrix = fit.log_likelihood.shape, covariance(fit, fit._free)
    count = math.prod(batch)
    errors = np.concatenate([_host(fit.stderr[key]).reshape(count, -1) for key in estimates], -1)
    scaled = matrix.reshape(count, *matrix.shape[-2:]) / errors[..., None] / errors[..., None, :]
    spectrum, axes = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
    roots = np.nan_to_num(errors)[..., None] * axes * np.sqrt(np.maximum(spectrum, 0))[:, None]
    edges = np.cumsum([own.size // count for own in estimates.values()])[:-1]

    def slope(steps: Array) -> Array:
        parts = list(zip(estimates.items(), np.split(PROBE * steps, edges, -1), strict=True))
        ends = [
            at({k: v + side * own.reshape(v.shape) for (k, v), own in parts}) for side in (-1, 1)
        ]
        return (ends[1] - ends[0]) / (2 * PROBE)

    def signs() -> Iterator[Array]:
        """Any two members have opposite signs in one of these."""
        for bit in range((count - 1).bit_length()):
            yield 1 - 2 * (np.arange(count)[:, None] >> bit & 1)

    together = np.array([slope(steps) for steps in np.moveaxis(roots, -1, 0)])
    total, mixed = np.hypot.reduce(together, initial=0), roots @ np.cos(np.arange(roots.shape[-1]))
    sizes = (abs(slope(mixed * sign)) for sign in signs())
    plain, noise = abs(slope(mixed)), 1e-6 * total + 1e-10 * abs(value)
    if any((abs(own - plain) > noise).any() for own in sizes):
        alone = ((np.arange(count) == i)[:, None] for i in range(count))
        moves = (steps * own for own in alone for steps in np.moveaxis(roots, -1, 0))
        total = np.sqrt(sum(slope(steps) ** 2 for steps in moves))
    # What rests on a fit that failed, or on nothing but a boundary, has no standard error.
    failed = ~np.reshape(move(fit.converged, "cpu"), (count, 1))
    if failed.any():
        steps = np.concatenate([abs(own).reshape(count, -1) for own in estimates.values()], -1)
        total = np.where(slope(np.where(failed, 1e-6 * steps, 0)) == 0, total, math.nan)
    return np.where((total == 0) & np.isnan(errors).any(), math.nan, total)
