"""`Distribution.fit` for the families that have a vector or a matrix for a parameter.

Such a family states its ``_event_rank``, whether it ``_takes_counts``, and a static method
``_estimate`` from `Rows` to an `Estimate`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement, first_index, join, move, quiet
from probops.arrays.inputs import Operand, as_operand
from probops.distributions.base import Distribution
from probops.distributions.starts import Estimate, Rows
from probops.fitting.checks import (
    UNUSABLE,
    read_axis,
    refuse_where,
    require_frequencies,
    require_keys,
)
from probops.fitting.models.fit import fit_model
from probops.fitting.result import Fit, estimates_of, no_errors, placed
from probops.interop.labels import Entry, Tail, agreed, plain
from probops.linalg.factors.definiteness import member
from probops.objects.base import Parametrized
from probops.shapes import ShapeError, Spec, broadcast_named


@quiet
def fit_vectors(cls: Any, x: Any, fixed: Any, weights: Any, axis: int) -> tuple[Fit, str | None]:
    """In closed form, or else each member of the batch as a model."""
    given, placement = _read(cls, x, fixed, weights, axis)
    rows, estimate, is_usable = _usable(cls, given)
    owner, batch = given.owner, given.weights.shape[1:]
    require_keys(owner, "fixed", fixed, estimate.parameters)
    model: Distribution = cls._restored(**{**estimate.parameters, **fixed})
    counts = {name for name, param in cls._params.items() if param.is_count}
    held = [key for key in model._arrays() if key.partition(".")[0] in {*fixed, *counts}]
    fault, figures = None, {"converged": np.ones(batch, bool), "df": np.full(batch, estimate.df)}
    errors = estimate.stderr
    if errors is None or set(held) - counts:
        fits, fault = _fit_each(model, rows, held)

        def stacked(field: str, key: str) -> Array:
            found = [rows.xp.asarray(getattr(fit, field)[key]) for fit in fits]
            return rows.xp.stack(found).reshape(estimate.parameters[key].shape)

        free = [key for key in model._arrays() if key not in held]
        model = model.replace({key: stacked("parameters", key) for key in free})
        errors = {key: stacked("stderr", key) for key in free}
        figures = {k: np.reshape([getattr(fit, k) for fit in fits], batch) for k in figures}

    level = rows.xp.asarray(model.log_likelihood(rows.x, weights=rows.weights, axis=0))
    if not rows.xp.isfinite(level).all():
        raise ValueError(f"{owner}: x has observations outside the support that fixed leaves")
    if (index := first_index(~is_usable)) is not None:
        fault, figures["converged"] = UNUSABLE + member(index), figures["converged"] & is_usable

        def blanked(array: Array) -> Array:
            mask = is_usable.reshape(batch + (1,) * (array.ndim - len(batch)))
            return rows.xp.where(rows.xp.asarray(mask), array, np.nan)

        changes = {key: blanked(own) for key, own in model.parameters.items() if key not in held}
        model, level = model._rebuild(changes, validate=False), blanked(level)
        errors = {key: blanked(own) for key, own in errors.items()}
    model = model._moved(Placement.requested(None, placement.dtype), bool(is_usable.all()))
    return Fit(
        distribution=model,
        parameters=estimates_of(model),
        stderr=no_errors(model, placement)
        | {key: placed(e, placement) for key, e in errors.items()},
        log_likelihood=placed(level, placement),
        **{k: placed(v, placement, False) if batch else v.item() for k, v in figures.items()},
        nobs=placed(given.weights.sum(axis=0), placement),
        fixed=tuple(held),
        data=x,
        weights=weights,
        axis=rows.axis,
    ), fault


def _usable(cls: Any, rows: Rows) -> tuple[Rows, Estimate, Array]:
    """Which members have data enough, and a start for which the others have borrowed some."""

    def attempt(own: Rows) -> Estimate | ValueError:
        if not (own.weights.sum(axis=0) > 0).all():
            return ValueError(f"{own.owner}: too few observations: every weight is 0")
        try:
            return cls._estimate(own)
        except ValueError as error:
            return error

    is_usable = np.ones(rows.weights.shape[1:], bool)
    if not isinstance(found := attempt(rows), ValueError):
        return rows, found, is_usable
    for index in np.ndindex(is_usable.shape):
        own = rows._replace(x=rows.x[:, *index], weights=rows.weights[:, *index])
        is_usable[index] = not isinstance(attempt(own), ValueError)
    if (lender := first_index(is_usable)) is None:
        raise found
    x, weights, mask = rows.x.copy(), rows.weights.copy(), rows.xp.asarray(~is_usable)
    x[:, mask], weights[:, mask] = x[:, None, *lender], weights[:, None, *lender]
    rows = rows._replace(x=x, weights=weights)
    return rows, cls._estimate(rows), is_usable


def _fit_each(model: Distribution, rows: Rows, held: list[str]) -> tuple[list[Fit], str | None]:
    """The fit of each member of the batch, and the fault of the first that has one."""
    fits, first = [], None
    for index in np.ndindex(rows.weights.shape[1:]):
        x, weights = rows.x[:, *index], rows.weights[:, *index]
        fit, fault = fit_model(model[index], x, held, weights=weights)
        fits.append(fit)
        if fault and not first:
            first = fault + member(index)
    return fits, first


def _read(cls: Any, x: Any, fixed: Any, weights: Any, axis: int) -> tuple[Rows, Placement]:
    owner, rank = f"{cls.__name__}.fit", cls._event_rank
    is_count = getattr(cls, "_takes_counts", False)
    given = {"x": x, "weights": 1 if weights is None else weights}
    operands = {name: as_operand(value, f"{owner}: {name}") for name, value in given.items()}
    placement = join(owner, {name: operand.placement for name, operand in operands.items()})
    xp = placement.xp
    data, frequencies = (move(o.array, placement.device) for o in operands.values())
    if isinstance(data, Spec) or isinstance(frequencies, Spec):
        raise TypeError(f"{owner} needs values, not a Spec")
    if data.ndim <= rank or not data.size:
        raise ValueError(f"{owner}: too few observations in x of shape {data.shape}")
    leading = data.shape[: data.ndim - rank]
    axis = read_axis(owner, axis, data.ndim)
    if axis >= len(leading):
        raise ShapeError(f"{owner}: axis {axis} of x {data.shape} is part of the event")
    _compare_labels(owner, cls, operands, fixed, axis)
    require_frequencies(owner, frequencies)
    if frequencies.shape == (leading[axis],):
        frequencies = frequencies.reshape([-1 if a == axis else 1 for a in range(len(leading))])
    batches = {"x": leading, "weights": frequencies.shape}
    if broadcast_named(owner, batches, {"x": data.shape[len(leading) :]}) != leading:
        raise ShapeError(f"{owner}: weights {frequencies.shape} stretch x {data.shape}")
    frequencies = xp.broadcast_to(frequencies, leading).astype(float)
    by_entry = frequencies[(..., *[None] * rank)]
    refuse_where(owner, "x", data, xp.isnan(data), "not a number", by_entry)
    is_outside = xp.isinf(data) | (is_count & ((data < 0) | (xp.floor(data + 0.0) != data)))
    refuse_where(owner, "x", data, is_outside, "outside the support", by_entry)
    data = xp.moveaxis(xp.where(by_entry > 0, data, 0).astype(float), axis, 0)
    return Rows(owner, data, xp.moveaxis(frequencies, axis, 0), xp, axis, fixed), placement


def _compare_labels(
    owner: str, cls: Any, operands: Mapping[str, Operand], fixed: Mapping[str, Any], axis: int
) -> None:
    (data, weights), rank = operands.values(), cls._event_rank
    leading: Tail = [(a,) for a in range(rank + 1 - data.array.ndim, 0)]
    leading.insert(axis, ("observation",))
    is_along = weights.array.shape == (data.array.shape[axis],)
    entries = [
        Entry.of("x", data, leading + plain(rank)),
        Entry.of("weights", weights, [leading[axis]] if is_along else leading),
    ]
    for key, value in fixed.items():
        name, rank = f"fixed[{key!r}]", cls._params[key].rank if key in cls._params else 0
        tail = cls._axes_of({}, key, rank)
        if isinstance(value, Parametrized):
            entries.append(Entry.of_object(f"{name}.", value, tail))
        elif hasattr(value, "axes") or hasattr(value, "dims"):
            entries.append(Entry.of(name, as_operand(value, f"{owner}: {name}"), tail))
    agreed(owner, entries)
