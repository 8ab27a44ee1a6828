"""The data of a model's fit: read once, checked, and summed over."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probops.backend.devices import Array, move
from probops.distributions.base import Distribution
from probops.distributions.censored_data import CensoredData
from probops.fitting.checks import refuse_where, require_frequencies


class Observations:
    count: float
    """The sum of the weights."""
    mean_weight: float

    def __init__(
        self, model: Distribution, x: Any, weights: Any, missing: str, covariates: Mapping[str, Any]
    ) -> None:
        if missing not in ("raise", "marginalize"):
            raise ValueError(f"fit: missing must be 'raise' or 'marginalize', not {missing!r}")
        self.is_censored = isinstance(x, CensoredData)
        given = {"x": x._given["low"], "high": x._given["high"]} if self.is_censored else {"x": x}
        given |= {} if weights is None else {"weights": weights}
        designs = {f"covariates[{key!r}]": design for key, design in covariates.items()}
        self.placement, read = model._meet("fit", **given, **designs)
        if model._lacks_values(*read):
            raise TypeError("fit needs values, not a Spec")
        xp, arrays = self.placement.xp, dict(zip(given, read, strict=False))
        self.values, self.weights = arrays["x"], arrays.get("weights")
        self.x = x.to(self.placement.device) if self.is_censored else self.values
        self.rank = len(model.event_shape)
        self.options: dict[str, Any] = {}
        require_frequencies("fit", self.weights)

        self.is_missing = xp.asarray(
            xp.isnan(self.values) | xp.isnan(arrays.get("high", self.values))
        )
        if missing == "raise":
            return
        if not self.rank:
            self.weights = ~self.is_missing * (1.0 if self.weights is None else self.weights)
        elif "missing" in inspect.signature(model.value_and_grad).parameters:
            self.options = {"missing": missing}
        else:
            raise ValueError(f"fit: a {type(model).__name__} cannot marginalize missing entries")

    def ends_of_support(self, model: Distribution, keys: Sequence[str]) -> dict[str, Array]:
        """For free parameters that are finite ends of the support, the data's extremes.

        The likelihood grows as the support closes in on the data.
        """
        xp, ends = self.placement.xp, {}
        declared = getattr(model, "_support", None)
        names = (declared.low, declared.high) if declared else ("low", "high")
        for name, sign in zip(names, (1, -1), strict=True):
            if (
                name not in keys
                or not (end := model._arrays()[name]).size
                or not (abs(end) < math.inf).any()
            ):
                continue
            if self.is_censored:
                raise ValueError(
                    f"fit: with censored data, the end of the support, {name}, must be fixed"
                )
            counts = (
                ~self.is_missing if self.weights is None else ~self.is_missing & (self.weights > 0)
            )
            values = xp.where(counts, sign * self.values.astype(float), math.inf)
            shape = np.broadcast_shapes(values.shape, end.shape)
            own = (1,) * (len(shape) - end.ndim) + end.shape
            axes = tuple(axis for axis, size in enumerate(own) if size == 1)
            if values.size:
                ends[name] = xp.asarray(
                    sign * xp.broadcast_to(values, shape).min(axis=axes)
                ).reshape(end.shape)
        return ends

    def check(self, start: Distribution, free: int, needs_spread: bool) -> None:
        """Raise unless a model with so many free values can be fitted from that start."""
        xp = self.placement.xp
        self.level(start)  # Shapes that stretch each other are refused before they are formed.
        terms = xp.asarray(start.log_prob(self.x, **self.options))
        weights = xp.ones(()) if self.weights is None else xp.asarray(self.weights)
        weights = xp.broadcast_to(weights, np.broadcast_shapes(weights.shape, terms.shape))
        size = int((weights > 0).sum())
        if size * start.event_shape.size < max(free, 1):
            raise ValueError(
                f"fit: too few observations: {size} of any weight, for {free} free values"
            )
        self.count = float(weights.sum(dtype=float))
        self.mean_weight = self.count / size

        by_entry = weights[(..., *[None] * self.rank)]
        if not self.options:
            fault = "fit: not a number; missing='marginalize' integrates such entries out"
            refuse_where(self.is_missing, by_entry, "x", self.values, fault)
        fault = "fit: outside the support of the model that the fit starts from"
        refuse_where(terms == -math.inf, weights, "x", self.values, fault, self.rank)
        fault = "fit: where the density of the model that the fit starts from is not finite"
        refuse_where(~xp.isfinite(terms), weights, "x", self.values, fault, self.rank)
        if needs_spread and not (self.is_censored or self.options or start._is_discrete()):
            rows = xp.broadcast_to(self.values, weights.shape + tuple(start.event_shape))[
                weights > 0
            ]
            if (rows == rows[0]).all():
                raise ValueError("fit: the observations are constant, and leave no spread to fit")

    def level(self, model: Distribution) -> float:
        return float(model.log_likelihood(self.x, weights=self.weights, **self.options))

    def value_and_grad(
        self, model: Distribution, keys: Sequence[str]
    ) -> tuple[float, dict[str, Array]]:
        level, gradients = model.value_and_grad(
            self.x, wrt=keys, weights=self.weights, **self.options
        )
        return float(move(level, "cpu")), {
            key: self.placement.xp.asarray(g) for key, g in gradients.items()
        }
