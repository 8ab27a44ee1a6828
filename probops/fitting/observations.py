"""The data of a model's fit: read once, checked, and summed over."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import Array, first_index, join, move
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
from probops.fitting.reading import read_operands
from probops.fitting.regression import Regression
from probops.interop.dask.deferred import source_of
from probops.objects.calls import compare_labels
from probops.shapes import ShapeError, Spec, broadcast_named

_FAR = math.log(1e-6)


class ModelData:
    """`check` sets `count` and `unit_weight`, since the model says how far the data broadcasts."""

    count: float
    """The sum of the weights."""
    unit_weight: float

    def __init__(
        self, model: Distribution, x: Any, weights: Any, missing: str, covariates: Mapping[str, Any]
    ) -> None:
        if missing not in ("raise", "marginalize"):
            raise ValueError(f"fit: missing must be 'raise' or 'marginalize', not {missing!r}")
        self.is_censored = isinstance(x, CensoredData)
        names = {key: f"covariates[{key!r}]" for key in covariates}
        read = read_operands("fit", x, weights, {names[key]: covariates[key] for key in names})
        if any(type(array) is Spec for array in model._arrays().values()):
            raise TypeError("fit needs values, not a Spec")
        title, asked = type(model).__name__, {name: o.placement for name, o in read.items()}
        self.placement = join(f"{title}.fit", {f"the {title}": model._placement, **asked})
        self.designs = {key: read.pop(name) for key, name in names.items()}
        self._operands, xp, device = read, self.placement.xp, self.placement.device
        arrays = {name: move(source_of(o.array), device) for name, o in read.items()}
        self.values, self.weights = arrays["x"], arrays.get("weights")
        self.x = self.values
        if self.is_censored:
            self.x = CensoredData(read["x"], read["high"], validate=False).to(device)
        self.rank = len(model.event_shape)
        self.options: dict[str, Any] = {}
        require_frequencies("fit", self.weights)

        self.high = arrays.get("high", self.values)
        self.is_missing = as_array(xp.isnan(self.values) | xp.isnan(self.high))
        if missing == "raise":
            return
        is_blank = self.is_missing
        if self.rank:
            if "missing" not in inspect.signature(model.value_and_grad).parameters:
                raise ValueError(f"fit: a {title} cannot marginalize missing entries")
            self.options = {"missing": missing}
            is_blank = is_blank.all(axis=-1) if is_blank.ndim else is_blank
        if is_blank.any():
            weights = xp.ones(()) if self.weights is None else self.weights
            broadcast_named("fit", {"x": is_blank.shape, "weights": weights.shape})
            self.weights = ~is_blank * weights

    def check_labels(self, model: Distribution, regressions: Mapping[str, Regression]) -> None:
        """The rows of covariates are the axis of their parameter that they become."""
        changes, note = {}, ""
        for key, regression in regressions.items():
            design, is_wide = self.designs[key], regression.width is not None
            labels = design.labels if isinstance(design, Labelled) else {}
            rows = {-1 - is_wide: labels[min(labels)]} if labels else {}
            changes[key] = labelled(Spec(regression.shape), design.placement, rows)
            note += f" The labels of {key} are the rows of covariates[{key!r}]." * bool(rows)
        try:
            own = model.replace(changes) if changes else model
            compare_labels("fit", own, self._operands, {"weights": []})
        except ValueError as error:
            raise type(error)(f"{error}{note}") from None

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
                extreme = sign * self._least(sign * self.values.astype(float), end.shape)
                end = move(end, self.placement.device)
                ends[name] = self.placement.xp.where(abs(end) < math.inf, extreme, end)
        return ends

    def _least(self, values: Array, shape: tuple[int, ...]) -> Array:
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

    def check(self, start: Distribution, free: int, needs_spread: bool) -> None:
        """Raise unless a model with so many free values can be fitted from that start."""
        xp = self.placement.xp
        try:
            self.level(start)  # Shapes that stretch each other are refused before they are formed.
        except ShapeError as error:
            message = re.sub(r"^\w+\.log_likelihood| If that is meant.*", "", str(error))
            notes = "".join(
                f"\nThe batch has the rows of covariates[{key!r}]." for key in self.designs
            )
            raise ShapeError(f"fit{message}{notes}") from None
        terms = as_array(start.log_prob(self.x, **self.options))
        weights = xp.ones(()) if self.weights is None else as_array(self.weights)
        weights = xp.broadcast_arrays(weights, terms)[0]
        rows, self.count = int((weights > 0).sum()), float(weights.sum(dtype=float))
        if (size := max(rows, self.count)) * start.event_shape.size < max(free, 1):
            raise ValueError(
                f"fit: too few observations: {int(size)} of any weight, for {free} free values"
            )

        def lightest() -> float:
            return float(xp.where(weights > 0, weights, math.inf).min())

        self.unit_weight = float(unit_weight(self.count / rows, lightest))

        by_entry = weights[(..., *[None] * self.rank)]
        if not self.options:
            fault = "not a number; missing='marginalize' integrates such entries out"
            refuse_where("fit", "x", self.values, self.is_missing, fault, by_entry)
        fault = "outside the support of the model that the fit starts from, or too far out in it"
        refuse_where("fit", "x", self.values, terms == -math.inf, fault, weights, self.rank)
        fault = "where the density of the model that the fit starts from is not finite"
        refuse_where("fit", "x", self.values, ~xp.isfinite(terms), fault, weights, self.rank)
        if needs_spread and not (self.is_censored or self.options or start._is_discrete()):
            full = xp.broadcast_to(self.values, weights.shape + tuple(start.event_shape))
            if ((self.values == full[first_index(weights > 0)]) | (by_entry == 0)).all():
                raise ValueError("fit: the observations are constant, and leave no spread to fit")

    def level(self, model: Distribution) -> float:
        return float(model.log_likelihood(self.x, weights=self.weights, **self.options))

    def value_and_grad(
        self, model: Distribution, keys: Sequence[str]
    ) -> tuple[Array, dict[str, Array]]:
        """Lazy if the data is."""
        level, gradients = model.value_and_grad(
            self.x, wrt=keys, weights=self.weights, **self.options
        )
        return level, {key: as_array(gradient) for key, gradient in gradients.items()}

    def far_tails(
        self, model: Distribution, keys: Sequence[str]
    ) -> Iterator[tuple[Array, dict[str, Array]]]:
        """The log chances below and above the intervals, summed where they are all but 0."""
        if not self.is_censored:
            return
        for of, bound in (("log_cdf", self.values), ("log_sf", self.high)):
            tails = getattr(model, of)(bound)
            is_far = (self.values < self.high) & (tails > -math.inf) & (tails < _FAR)
            weights = as_array(is_far if self.weights is None else is_far & (self.weights > 0))
            if weights.any():
                total, gradients = model.value_and_grad(bound, wrt=keys, of=of, weights=weights)
                yield total, {key: as_array(gradient) for key, gradient in gradients.items()}
