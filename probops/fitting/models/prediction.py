"""The fitted distribution at other covariates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from probops.arrays.devices import Array, Placement, move, on_host
from probops.arrays.inputs import Labelled
from probops.distributions.base import Distribution
from probops.fitting.checks import require_keys
from probops.fitting.models.forms import form_of, on_device
from probops.fitting.models.regression import Slot, checked_design, checked_offset
from probops.fitting.operands import read_array, same_rows
from probops.interop.dask.deferred import as_lazy_operand
from probops.interop.tables import dimensions_of
from probops.shapes import ShapeError

if TYPE_CHECKING:
    from probops.fitting.result import Fit

_OWNER = "Fit.predict"


def predicted(fit: Fit, covariates: Any, offsets: Any, fixed: Any) -> Distribution:
    for name, own in {"covariates": covariates, "offsets": offsets, "fixed": fixed}.items():
        if not isinstance(own, Mapping | None):
            raise TypeError(f"{_OWNER}: {name} must map keys of the parameters to arrays")
    if fit.distribution is None:
        raise TypeError(f"{_OWNER}: the model's function returns a log density, not a distribution")
    if not (covariates or offsets or fixed):
        return fit.distribution
    fit._require_covariates("predict")
    if not covariates:
        covariates, offsets = fit.covariates or {}, {**(fit.offsets or {}), **(offsets or {})}
    keys, offsets, fixed = list(fit.covariates or ()), offsets or {}, fixed or {}
    require_keys(_OWNER, "covariates", covariates, keys)
    require_keys(_OWNER, "offsets", offsets, keys)
    require_keys(_OWNER, "fixed", fixed, fit.fixed)
    if lacking := [key for key in keys if key not in covariates]:
        raise ValueError(f"{_OWNER}: covariates needs the new rows of {lacking[0]!r} too")

    form, placement = form_of(_OWNER, fit.model or fit.distribution, {}), fit._placement
    values = {key: on_device(value, placement) for key, value in fit.parameters.items()}
    for key in keys:
        label, beta = f"{_OWNER}: covariates[{key!r}]", on_host(values[key], float)
        design = _read(label, covariates[key], placement)
        names = column_names(covariates[key])
        if design.shape == beta.shape[:1] != (1,):  # One row, whose own labels name the columns.
            design, names = design[None], _row_labels(covariates[key])
        design = _in_order(label, checked_design(label, design), names, fit.labels.get(key))
        if design.shape[-1] != len(beta):
            raise ShapeError(f"{label} has {design.shape[-1]} columns, but the fit had {len(beta)}")
        slot, offset = Slot(form.link(key), *beta.shape[1:]), None
        if key in offsets:
            name = f"{_OWNER}: offsets[{key!r}]"
            same_rows(_OWNER, {label: covariates[key], name: offsets[key]})
            offset = checked_offset(name, _read(name, offsets[key], placement), slot.shape(design))
        own = slot.predicted(design, beta.reshape(len(beta), -1), offset)
        values[key] = own.astype(placement.dtype)
    values = values if fit.model else {key: values[key] for key in keys}
    values |= {key: _read(key, own, placement) if fit.model else own for key, own in fixed.items()}
    try:
        return form.at(values)
    except ShapeError as error:
        error.add_note("A fixed value with an entry for each row needs new ones, in fixed=.")
        raise


def _read(label: str, value: Any, placement: Placement) -> Array:
    return move(read_array(value, label), placement.device)


def _in_order(label: str, design: Array, own: Any, names: Any) -> Array:
    """Where the columns have names both times, they are matched by those."""
    if names is None or own is None or own == names or len(set(names)) < len(names):
        return design
    if lacking := [name for name in names if name not in own]:
        raise ValueError(f"{label} has no column {lacking[0]!r}; it has {list(own)}")
    return design[..., [own.index(name) for name in names]]


def column_names(design: Any) -> tuple[str, ...] | None:
    """Those of a table or a DataArray, or a vector's name. That of a Dask array is a task's."""
    if len(dimensions := dimensions_of(design)) > 1:
        names = dimensions[-1].values
    elif hasattr(design, "columns") and len(design.shape) == 2:
        names = design.columns
    else:
        name = None if hasattr(design, "numblocks") else getattr(design, "name", None)
        names = None if name is None or name == "" or len(design.shape) != 1 else [name]
    return None if names is None else tuple(map(str, names))


def _row_labels(row: Any) -> tuple[str, ...] | None:
    own = as_lazy_operand(row, "covariates")
    names = own.labels[-1].values if isinstance(own, Labelled) else None
    return None if names is None else tuple(map(str, names))
