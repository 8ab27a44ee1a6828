"""What `fit` takes, a distribution or a `Model`, as a function of its keys."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement, move
from probops.arrays.inputs import is_dask, refuse_dask
from probops.distributions.base import Distribution
from probops.distributions.family import Family
from probops.domains import Constraint, ordered
from probops.fitting import coordinates as kinds
from probops.fitting.coordinates import Coordinates
from probops.fitting.links import Link
from probops.fitting.model import Model, read_value
from probops.fitting.models.observations import Observations
from probops.fitting.models.regression import Slot
from probops.fitting.operands import read_array
from probops.formula.domains import real
from probops.interop.dask.deferred import source_of
from probops.interop.dask.grid import with_known_sizes
from probops.linalg import Composition, Dense, LinearOperator, Triangular
from probops.shapes import Spec

_BY_GEOMETRY = {"simplex": kinds.Simplex, "ordered": kinds.Ordered, "sphere": kinds.Sphere}


def form_of(owner: str, model: Any, fixed: Mapping[str, Any]) -> DistributionForm | ModelForm:
    if isinstance(model, Model):
        return ModelForm(owner, model, fixed)
    return DistributionForm(model.replace(fixed) if fixed else model)


class DistributionForm:
    """Its keys are those of its parameters, and its start the values that they have."""

    def __init__(self, model: Distribution) -> None:
        if any(type(array) is Spec for array in model._arrays().values()):
            raise TypeError("fit needs values, not a Spec")
        self.model, self.title, self.placement = model, type(model).__name__, model._placement
        params = {key: holder._params[name] for key, (holder, name) in model._holders().items()}
        self.never_free = {key for key, own in params.items() if own.is_count or own.is_design}

    def meet(self, data: Observations, free: list[str]) -> list[str]:
        """Free ends of the support go to the data's extremes. Returns their keys."""
        model = self.model
        if data.values is None:
            raise TypeError(f"fit: pass the data, x, that the {self.title} is to be fitted to")
        data.meet(model)
        if model._is_lazy:
            for key in free:
                refuse_dask(model.parameters[key], f"fit: the start of {key}")
            model = model.replace(
                {k: with_known_sizes(v) for k, v in model._given_operands().items()}
            )
        ends = data.ends_of_support(model, [key for key in free if key not in data.designs])
        self.given, self.model = model, model.to(data.placement.device, "float64").replace(ends)
        is_bound = [key for key in free if key.rpartition(".")[2] in ("low", "high")]
        return [*ends, *(key for key in is_bound if np.isinf(self.first(key)).all())]

    def at(self, values: Mapping[str, Array]) -> Distribution:
        return self.model.replace(values)

    def held(self, key: str) -> Array:
        return source_of(self.model._arrays()[key])

    def holding(self, values: Mapping[str, Array]) -> DistributionForm:
        return DistributionForm(self.at(values))

    def first(self, key: str) -> Array:
        first = np.array(move(self.held(key), "cpu"), float)
        return np.nan_to_num(first, posinf=math.inf, neginf=-math.inf)

    def coordinates(self, key: str) -> Coordinates:
        """From the parameter's domain. In a covariance, what starts semidefinite stays so."""
        holder, name = self.model._holders()[key]
        first, geometry = self.first(key), holder._params[name].geometry
        if geometry in _BY_GEOMETRY:
            return _BY_GEOMETRY[geometry](first)
        if geometry == "logits":
            return kinds.Logits(first, _link_of(holder, name))
        if _is_in_covariance(self.model, key):
            if name in ("diag", "multiplier", "diag_update") and (first >= 0).all():
                return kinds.Variances(first)
            is_matrix = isinstance(holder, Distribution) or type(holder) is Dense
            is_matrix |= name in ("core", "base")
            if is_matrix and first.shape[-1] == first.shape[-2] and _is_semidefinite(first):
                return kinds.Covariances(first)
        if type(holder) is Triangular:
            roots = kinds.Elementwise(first, self.link(key))
            roots.is_spread = np.eye(first.shape[-1], dtype=bool).ravel()
            return roots
        kind = kinds.Bounds if name in ("low", "high") else kinds.Elementwise
        return kind(first, _link_of(holder, name))

    def link(self, key: str) -> Link:
        return _link_of(*self.model._holders()[key])

    def slot(self, label: str, key: str, design: Array) -> Slot:
        holder, name = self.model._holders()[key]
        param, link = holder._params[name], _link_of(holder, name)
        if param.is_count or param.geometry == "simplex" or isinstance(holder, LinearOperator):
            raise ValueError(
                f"{label}: a count, a vector of probs or a part of an operator takes no covariates"
            )
        if param.geometry == "ordered":
            raise ValueError(f"{label}: {ordered.meaning} takes no covariates")
        if not isinstance(holder, Family):
            refuse_dask(design, f"{label}, of a {type(holder).__name__},")
        if not param.rank:
            return Slot(link)
        is_shift_free = param.geometry == "logits"
        size = self.held(key).shape[-1] if is_shift_free else holder._core_shape()[-1]
        # One row for each entry of the vector gives one beta; else each entry gets its own.
        if design.shape[-2] == size and not (is_shift_free and design.ndim == 2):
            return Slot(link)
        return Slot(link, size, int(is_shift_free))


class ModelForm:
    """Its keys are the names of the model's parameters."""

    never_free: frozenset[str] = frozenset()

    def __init__(self, owner: str, model: Model, fixed: Mapping[str, Any]) -> None:
        self.owner, self.model, self.placement, self.title = owner, model, model._placement, "Model"
        self.values = {name: own.start for name, own in model.parameters.items()}
        self.has_data: bool | None = None
        self.labelled = model._labelled | dict(fixed)
        for name, value in fixed.items():
            if is_dask(value):
                self.values[name] = read_array(value, f"{owner}: {name}")
            else:
                self.values[name] = read_value(owner, name, value, model.parameters[name].domain)[0]

    def meet(self, data: Observations, free: list[str]) -> list[str]:
        self.has_data, self.placement = data.values is not None, data.placement
        return []

    def at(self, values: Mapping[str, Array]) -> Any:
        held = {k: on_device(v, self.placement) for k, v in self.values.items() if k not in values}
        return self.model._result(self.owner, {**self.values, **held, **values}, self.has_data)

    def held(self, key: str) -> Array:
        return self.values[key]

    def holding(self, values: Mapping[str, Array]) -> ModelForm:
        form = copy.copy(self)
        form.values, form.labelled = self.values | dict(values), {}
        return form

    def first(self, key: str) -> Array:
        return np.array(self.values[key], float)

    def coordinates(self, key: str) -> Coordinates:
        return self.model._coordinates(key, False)

    def link(self, key: str) -> Link:
        return self.coordinates(key).link

    def slot(self, label: str, key: str, design: Array) -> Slot:
        """Each entry of a vector has its own beta, unless there is an entry for each row."""
        own = self.model.parameters[key]
        if isinstance(own.domain, Constraint):
            raise ValueError(f"{label}: {own.domain.meaning} takes no covariates")
        is_wide = own.start.ndim == 1 and len(own.start) not in (1, design.shape[-2])
        return Slot(Link.of(own.domain), len(own.start) if is_wide else None)


def on_device(value: Array, placement: Placement) -> Array:
    """A number stays a scalar, as a user's function expects."""
    if isinstance(value, np.ndarray | np.generic):
        return move(value, placement.device)[()]
    return value


def _link_of(holder: Any, name: str) -> Link:
    return Link.of(getattr(holder, "domains", {}).get(name, real))


def _is_semidefinite(matrices: Array) -> bool:
    is_symmetric = np.allclose(matrices, matrices.mT, 1e-6, 1e-6 * abs(matrices).max(initial=0))
    spectrum = np.linalg.eigvalsh(matrices)
    return is_symmetric and bool((spectrum >= -1e-12 * abs(spectrum).max(initial=0)).all())


def _is_in_covariance(part: Any, key: str) -> bool:
    """Whether it is in a matrix whose axes both run over the event, and in no product there."""
    found = False
    for step in key.split("."):
        if isinstance(part, Composition):
            return False
        if isinstance(part, Distribution) and step in part._params:
            axes = part._params[step].axes
            found |= isinstance(axes, list) and len(axes) == 2 and axes[0] == axes[1]
        part = part[int(step)] if isinstance(part, tuple) else vars(part)[step]
    return found
