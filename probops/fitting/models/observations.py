"""The data of a model's fit: read once, checked, and summed over."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement, first_index, join, move
from probops.arrays.inputs import Labelled, labelled
from probops.distributions.base import Distribution
from probops.distributions.composite.censored.data import CensoredData
from probops.distributions.composite.independent import Independent
from probops.fitting.checks import (
    as_array,
    censored_end,
    refuse_where,
    require_frequencies,
    unit_weight,
)
from probops.fitting.models.regression import fits_in
from probops.fitting.operands import observed, read_operands, same_rows
from probops.interop.dask.deferred import source_of
from probops.kernels.rows import weighted
from probops.objects.calls import compare_labels
from probops.shapes import ShapeError, Spec, broadcast_named

Arrays = Mapping[str, Array]


def log_likelihood(options: Mapping[str, Any], model: Any, arrays: Arrays) -> Array:
    """Of a distribution and the data among these arrays, or of a model's own log density."""
    if isinstance(model, Distribution):
        return model.log_likelihood(observed(arrays), weights=arrays.get("weights"), **options)
    return (weighted(arrays["weights"], model) if "weights" in arrays else model).sum()


class Observations:
    """There are no values if the model is a log density. `meet` and `check` finish the reading."""

    rank = 0
    options: Mapping[str, Any] = {}
    count = math.nan
    """The sum of the weights, or for one series its length."""
    unit_weight = 1.0

    def __init__(
        self,
        owner: str,
        form: Any,
        x: Any,
        weights: Any,
        missing: str,
        covariates: Mapping[str, Any],
        offsets: Mapping[str, Any],
    ) -> None:
        if missing not in ("raise", "marginalize"):
            raise ValueError(f"{owner}: missing must be 'raise' or 'marginalize', not {missing!r}")
        self.owner, self.missing, self.is_censored = owner, missing, isinstance(x, CensoredData)
        named = {f"covariates[{key!r}]": own for key, own in covariates.items()}
        named |= {f"offsets[{key!r}]": own for key, own in offsets.items()}
        read = read_operands(owner, x, weights, named)
        asked = {name: operand.placement for name, operand in read.items()}
        self.placement = join(
            f"{form.title}.{owner}", {f"the {form.title}": form.placement, **asked}
        )
        self.designs = {key: read.pop(f"covariates[{key!r}]") for key in covariates}
        self.offsets = {key: read.pop(f"offsets[{key!r}]") for key in offsets}
        self._operands = read
        self.arrays = {name: self.array_of(operand) for name, operand in read.items()}
        require_frequencies(owner, self.weights)

    def array_of(self, operand: Any) -> Array:
        return move(source_of(operand.array), self.placement.device)

    @property
    def values(self) -> Array:
        return self.arrays.get("x")

    @property
    def weights(self) -> Array:
        return self.arrays.get("weights")

    def meet(self, model: Distribution) -> None:
        """Take on its device, and give no weight to observations that are missing altogether."""
        own = {"the data": self.placement, "the model": Placement(None, model._placement.device)}
        self.placement, self.rank = join(self.owner, own), len(model.event_shape)
        self.arrays = {name: move(a, self.placement.device) for name, a in self.arrays.items()}
        xp = self.placement.xp
        is_blank = xp.isnan(self.values) | xp.isnan(self.arrays.get("high", self.values))
        self.is_missing = is_blank = as_array(is_blank)
        if self.missing == "raise":
            return
        if self.rank:
            if "missing" not in inspect.signature(model.value_and_grad).parameters:
                raise ValueError(
                    f"fit: a {type(model).__name__} cannot marginalize missing entries"
                )
            self.options = {"missing": self.missing}
            is_blank = is_blank.all(axis=-1) if is_blank.ndim else is_blank
        if is_blank.any():
            weights = xp.ones(()) if self.weights is None else self.weights
            broadcast_named("fit", {"x": is_blank.shape, "weights": weights.shape})
            self.arrays["weights"] = as_array(~is_blank * weights)

    def check_labels(self, model: Distribution, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """The rows of covariates are the axis that they become in a parameter of these shapes."""
        changes, note = {}, ""
        for key, shape in shapes.items():
            design, name = self.designs[key], f"covariates[{key!r}]"
            labels = design.labels if isinstance(design, Labelled) else {}
            is_wide = len(shape) >= max(design.array.ndim, 2)
            rows = {-1 - is_wide: labels[min(labels)]} if labels else {}
            changes[key] = labelled(Spec(shape), design.placement, rows)
            note += f" The labels of {key} are the rows of {name}." * bool(rows)
        try:
            own = model.replace(changes) if changes else model
            compare_labels(self.owner, own, self._operands, {"weights": []})
        except ValueError as error:
            raise type(error)(f"{error}{note}") from None
        for key, offset in self.offsets.items():
            pair = {f"covariates[{key!r}]": self.designs[key], f"offsets[{key!r}]": offset}
            same_rows(self.owner, pair)

    def check_rows(self, fixed: Mapping[str, Any]) -> None:
        """In a `Model`, whatever is as long as the data is taken to run along it."""
        given = {f"covariates[{key!r}]": own for key, own in self.designs.items()}
        given |= {f"offsets[{key!r}]": own for key, own in self.offsets.items()}
        same_rows(self.owner, {**self._operands, **given, **fixed})

    def ends_of_support(self, model: Distribution, keys: Sequence[str]) -> dict[str, Array]:
        """For free parameters that are finite ends of the support, the data's extremes.

        The likelihood grows as the support closes in on the data.
        """
        inner, path = model, ""
        while isinstance(inner, Independent):
            inner, path = inner.distribution, f"{path}distribution."
        declared, ends = getattr(inner, "_support", None), {}
        names = (declared.low, declared.high) if declared else ("low", "high")
        for name, sign in zip((f"{path}{name}" for name in names), (1, -1), strict=True):
            if name not in keys or not (abs(end := model._arrays()[name]) < math.inf).any():
                continue
            if self.is_censored:
                raise censored_end("fit", name)
            if self.values.size:
                extreme = sign * self.least(sign * self.values.astype(float), end.shape)
                end = move(end, self.placement.device)
                ends[name] = self.placement.xp.where(abs(end) < math.inf, extreme, end)
        return ends

    def least(self, values: Array, shape: tuple[int, ...]) -> Array:
        """For each entry of a parameter of that shape, among the observations that it meets."""
        xp = self.placement.xp
        counts = ~self.is_missing
        if self.weights is not None:
            counts = counts & as_array(self.weights > 0)[(..., *[None] * self.rank)]
        values = xp.where(counts, values, math.inf)
        full = np.broadcast_shapes(values.shape, shape)
        padded = (1,) * (len(full) - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        return xp.asarray(xp.broadcast_to(values, full).min(axis=axes)).reshape(shape)

    def check(self, start: Any, where: str) -> None:
        """Raise unless every observation has a finite density at the start, which `where` names."""
        xp, owner = self.placement.xp, self.owner
        try:
            # Shapes that stretch each other are refused before they are formed.
            log_likelihood(self.options, start, self.arrays)
        except ShapeError as error:
            message = re.sub(r"^\w+\.log_likelihood| If that is meant.*", "", str(error))
            notes = "".join(f"\nThe batch has the rows of covariates[{k!r}]." for k in self.designs)
            raise ShapeError(f"{owner}{message}{notes}") from None
        is_density = self.values is None
        terms = as_array(
            start if is_density else start.log_prob(observed(self.arrays), **self.options)
        )
        weights = xp.ones(()) if self.weights is None else as_array(self.weights)
        if is_density and not fits_in(weights.shape, terms.shape):
            raise ShapeError(f"fit: weights {weights.shape} stretch the log density {terms.shape}")
        self._weights = weights = xp.broadcast_arrays(weights, terms)[0]
        self.rows, total = int((weights > 0).sum()), float(weights.sum(dtype=float))
        if not self.rows:
            raise ValueError(f"{owner}: too few observations: none has any weight")

        def lightest() -> float:
            return float(xp.where(weights > 0, weights, math.inf).min())

        self.unit_weight = float(unit_weight(total / self.rows, lightest))
        if is_density:
            self.count = total if terms.ndim else math.nan
            fault = f"but must be finite at the start{where}"
            return refuse_where(
                owner, "the log density", terms, ~xp.isfinite(terms), fault, weights
            )
        self.is_series = self.rank == 1 and weights.size == 1
        self.count = total * (int((~self.is_missing).sum()) if self.is_series else 1)

        if not self.options:
            fault = "not a number; missing='marginalize' integrates such entries out"
            fault = fault if owner == "fit" else "not a number"
            if self.is_censored:
                fault += ". For an open end of CensoredData, write -np.inf or np.inf instead"
            by_entry = weights[(..., *[None] * self.rank)]
            refuse_where(owner, "x", self.values, self.is_missing, fault, by_entry)
        origin = f"the model that the {owner} starts from{where}"
        fault = f"outside the support of {origin}, or too far out in it"
        refuse_where(owner, "x", self.values, terms == -math.inf, fault, weights, self.rank)
        fault = f"where the density of {origin} is not finite"
        refuse_where(owner, "x", self.values, ~xp.isfinite(terms), fault, weights, self.rank)

    def require_enough(self, start: Distribution, free: int, needs_spread: bool) -> None:
        """Raise unless a model with so many free values can be fitted."""
        xp, weights = self.placement.xp, self._weights
        size = max(self.rows, float(weights.sum(dtype=float)))
        if size * start.event_shape.size < free:
            raise ValueError(
                f"fit: too few observations: {int(size)} of any weight, for {free} free values"
            )
        if needs_spread and not (self.is_censored or self.options or start._is_discrete()):
            full = xp.broadcast_to(self.values, weights.shape + tuple(start.event_shape))
            first = full[first_index(weights > 0)]
            is_blank = weights[(..., *[None] * self.rank)] == 0
            if ((self.values == (first[0] if self.is_series else first)) | is_blank).all():
                raise ValueError("fit: the observations are constant, and leave no spread to fit")
