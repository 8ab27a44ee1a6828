"""`Distribution.fit` for the families that have a vector or a matrix for a parameter."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, Placement, first_index, join, move, quiet
from probops.arrays.inputs import as_operand
from probops.arrays.matrices import diagonal_of, transposed
from probops.distributions.base import Distribution
from probops.fitting.checks import read_axis, refuse_where, require_frequencies, require_keys
from probops.fitting.models import fit_model
from probops.fitting.result import Fit, estimates_of, no_errors, placed
from probops.fitting.vector_labels import check_vector_labels
from probops.linalg.factors.definiteness import member
from probops.linalg.factors.dense import Stored
from probops.shapes import ShapeError, Spec, broadcast_named

# In median distances from the median.
_OUTLYING = 100


class Rows(NamedTuple):
    """Observations along the first axis, then a batch, then the event."""

    owner: str
    x: Array
    """In float64, with zeros where the weight is 0."""
    weights: Array
    xp: Any
    axis: int
    """Where the observations were."""
    fixed: Collection[str] = ()

    def mean(self, terms: Array) -> Array:
        weights = self.weights[(..., *[None] * (terms.ndim - self.weights.ndim))]
        return (weights * terms).sum(axis=0) / weights.sum(axis=0)


class Estimate(NamedTuple):
    parameters: dict[str, Array]
    stderr: dict[str, Array] | None = None
    """Given if the parameters are the maximum, and not just a start."""
    df: int = 0


def _moments(rows: Rows) -> tuple[Array, Array]:
    xp, mean = rows.xp, rows.mean(rows.x)
    if "cov" in rows.fixed or "dispersion" in rows.fixed:  # Then one observation is enough.
        return mean, xp.ones(mean.shape)[..., None] * xp.eye(mean.shape[-1])
    shares = rows.weights / rows.weights.sum(axis=0)
    scaled = xp.moveaxis((rows.x - mean) * xp.sqrt(shares)[..., None], 0, -1)
    cov = Stored(scaled @ transposed(scaled))
    is_singular = xp.asarray(~cov.has_pivots)
    # The rounding of a constant's mean would pass for its spread.
    if (xp.sqrt(diagonal_of(cov.symmetric_part)) < 1e-15 * len(rows.x) * abs(mean)).any():
        counts = rows.weights[..., None] > 0
        is_least = rows.x == xp.where(counts, rows.x, math.inf).min(axis=0)
        is_singular = is_singular | (is_least | ~counts).all(axis=0).any(axis=-1)
    if "loc" in rows.fixed:  # About that they may have a spread, and this is only a start.
        unit = xp.eye(mean.shape[-1])
        return mean, xp.where(is_singular[..., None, None], unit, cov.symmetric_part)
    if (index := first_index(is_singular)) is not None:
        raise ValueError(
            f"{rows.owner}: the observations{member(index)} are too few, constant or collinear, so "
            "their covariance is singular"
        )
    return mean, cov.symmetric_part


def _normal(rows: Rows) -> Estimate:
    (mean, cov), xp = _moments(rows), rows.xp
    count, size = xp.asarray(rows.weights.sum(axis=0))[..., None], mean.shape[-1]
    units = xp.sqrt(diagonal_of(cov))
    scales = units[..., None] * units[..., None, :]
    errors = {
        "loc": units / xp.sqrt(count),
        "cov": scales * xp.sqrt((1 + (cov / scales) ** 2) / count[..., None]),
    }
    return Estimate({"loc": mean, "cov": cov}, errors, size * (size + 3) // 2)


def _student_t(rows: Rows) -> Estimate:
    # A far outlier would leave the other rows' spread below the rounding of the covariance.
    xp, middle = rows.xp, len(rows.x) // 2
    distances = abs(rows.x - xp.sort(rows.x, axis=0)[middle])
    usual = xp.sort(distances, axis=0)[middle]
    excess = xp.where(usual > 0, distances / usual / _OUTLYING, 0).max(axis=-1)
    mean, cov = _moments(rows._replace(weights=rows.weights / xp.maximum(excess, 1) ** 2))
    return Estimate({"df": 5 * rows.xp.ones(mean.shape[:-1]), "loc": mean, "dispersion": 0.6 * cov})


def _dirichlet(rows: Rows) -> Estimate:
    mean = rows.mean(rows.x)
    size = (mean * (1 - mean)).sum(axis=-1) / rows.mean((rows.x - mean) ** 2).sum(axis=-1) - 1
    size = rows.xp.where(rows.xp.isfinite(size) & (size > 0), size, 1)
    return Estimate({"concentration": rows.xp.maximum(mean * size[..., None], 1e-3)})


def _wishart(rows: Rows) -> Estimate:
    mean = rows.mean(rows.x)
    ratio = rows.mean((diagonal_of(rows.x) / diagonal_of(mean) - 1) ** 2).mean(axis=-1)
    df = rows.xp.clip(rows.xp.asarray(2 / ratio), mean.shape[-1], 1e9)
    return Estimate({"df": df, "dispersion": mean / df[..., None, None]})


def _shares(rows: Rows, counts: Array) -> Estimate:
    total = counts.sum(axis=-1, keepdims=True)
    if not (total > 0).all():
        raise ValueError(f"{rows.owner}: too few observations: every count is 0")
    probs = counts / total
    is_inside = (probs > 0) & (probs < 1)
    errors = rows.xp.where(is_inside, rows.xp.sqrt(probs * (1 - probs) / total), np.nan)
    return Estimate({"probs": probs}, {"probs": errors}, counts.shape[-1] - 1)


def _categorical(rows: Rows) -> Estimate:
    size, batch = int(rows.x.max()) + 1, rows.x.shape[1:]
    members = math.prod(batch)
    if size * members > max(2**24, rows.x.size):
        raise ValueError(f"{rows.owner}: x holds {size - 1}; number the categories 0, 1, 2, ...")
    slots = move(rows.x, "cpu").astype(int) + size * np.arange(members).reshape(batch)
    counts = np.bincount(slots.ravel(), move(rows.weights, "cpu").ravel(), size * members)
    return _shares(rows, rows.xp.asarray(counts.reshape(*batch, size)))


def _multinomial(rows: Rows) -> Estimate:
    totals = rows.x.sum(axis=-1)
    estimate = _shares(rows, (rows.x * rows.weights[..., None]).sum(axis=0))
    most = totals.max(axis=0)
    counts = (most if ((totals == most) | (rows.weights == 0)).all() else totals).astype(np.int64)
    return estimate._replace(parameters={"total_count": counts, **estimate.parameters})


RULES: Mapping[str, tuple[int, Callable[[Rows], Estimate]]] = {
    "Categorical": (0, _categorical),
    "Dirichlet": (1, _dirichlet),
    "Multinomial": (1, _multinomial),
    "MultivariateNormal": (1, _normal),
    "MultivariateStudentT": (1, _student_t),
    "Wishart": (2, _wishart),
}
"""By the family's public name: the rank of its events, and its rule."""


@quiet
def fit_vectors(cls: Any, x: Any, fixed: Any, weights: Any, axis: int) -> tuple[Fit, str | None]:
    """In closed form, or else each member of the batch as a model."""
    owner, (rank, rule) = f"{cls.__name__}.fit", RULES[cls.__name__]
    check_vector_labels(cls, rank, x, fixed, weights, axis)
    is_count = cls.__name__ in ("Categorical", "Multinomial")
    rows, placement = _read(owner, x, weights, axis, rank, is_count)
    estimate, batch = rule(rows._replace(fixed=fixed)), rows.weights.shape[1:]
    require_keys(owner, "fixed", fixed, estimate.parameters)
    model: Distribution = cls(**{**estimate.parameters, **fixed})
    counts = {name for name, param in cls._params.items() if param.is_count}
    held = [key for key in model._arrays() if key.partition(".")[0] in {*fixed, *counts}]
    fault, figures = None, {"converged": np.ones(batch, bool), "df": np.full(batch, estimate.df)}
    errors = estimate.stderr
    if errors is None or set(held) - counts:
        fits, fault = _fit_each(model, rows, held)

        def stacked(found: list[Mapping[str, Array]]) -> dict[str, Array]:
            return {
                key: rows.xp.stack([rows.xp.asarray(own[key]) for own in found]).reshape(
                    start.shape
                )
                for key, start in estimate.parameters.items()
                if key not in fixed and key not in held
            }

        model = model.replace(stacked([fit.parameters for fit in fits]))
        errors = stacked([fit.stderr for fit in fits])
        figures = {k: np.reshape([getattr(fit, k) for fit in fits], batch) for k in figures}

    level = rows.xp.asarray(model.log_likelihood(rows.x, weights=rows.weights, axis=0))
    if not rows.xp.isfinite(level).all():
        raise ValueError(f"{owner}: x has observations outside the support that fixed leaves")
    model = model.to(dtype=placement.dtype)

    def result(array: Array) -> Array:
        return placed(move(array, "cpu"), placement)

    return Fit(
        distribution=model,
        parameters=estimates_of(model),
        stderr=no_errors(model, placement) | {key: result(e) for key, e in errors.items()},
        log_likelihood=result(level),
        **{k: placed(v, placement, False) if batch else v.item() for k, v in figures.items()},
        nobs=result(rows.weights.sum(axis=0)),
        fixed=tuple(held),
        data=x,
        weights=weights,
        axis=rows.axis,
    ), fault


def _fit_each(model: Distribution, rows: Rows, held: list[str]) -> tuple[list[Fit], str | None]:
    """The fit of each member of the batch, and the fault of the first that has one."""
    fits, first = [], None
    for index in np.ndindex(rows.weights.shape[1:]):
        x, weights = rows.x[:, *index], rows.weights[:, *index]
        fit, fault = fit_model(model[index], x, held, {}, weights, "raise")
        fits.append(fit)
        if fault and not first:
            first = fault + member(index)
    return fits, first


def _read(
    owner: str, x: Any, weights: Any, axis: int, rank: int, is_count: bool
) -> tuple[Rows, Placement]:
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
    if not (frequencies.sum(axis=axis) > 0).all():
        raise ValueError(f"{owner}: too few observations: every weight is 0")
    data = xp.where(by_entry > 0, data, 0).astype(float)
    rows = Rows(owner, xp.moveaxis(data, axis, 0), xp.moveaxis(frequencies, axis, 0), xp, axis)
    return rows, placement
