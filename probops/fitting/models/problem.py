"""A model and its data, posed as one compiled function of a free vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement, move
from probops.arrays.inputs import is_dask
from probops.compilation.functions import CompiledFunction
from probops.distributions.base import Distribution
from probops.distributions.family import Family
from probops.fitting.checks import require_keys
from probops.fitting.model import Model
from probops.fitting.models import blockwise
from probops.fitting.models.forms import DistributionForm, ModelForm, form_of, on_device
from probops.fitting.models.observations import Arrays, Observations, log_likelihood
from probops.fitting.models.regression import (
    Regression,
    checked_design,
    checked_offset,
    fits_in,
    regression_on,
)
from probops.fitting.operands import observed
from probops.fitting.vector import FreeVector
from probops.interop.dask.deferred import computed
from probops.interop.dask.grid import event_ranks
from probops.objects.pickling import is_library
from probops.objects.trees import parts_of
from probops.runtime.caching import cached
from probops.shapes import ShapeError

Measure = Callable[[Any, Arrays], Array]
"""A number from the model at some parameters, and the data."""


class Problem:
    """Called, it gives the log-likelihood over the unit of weight, and its gradient.

    `arrays` has all that runs along the observations: the data, and each regression's basis and
    offset. Where Dask holds any of it, the same compiled function runs on each block.
    """

    report: Callable[[float], None] = staticmethod(lambda level: None)
    _latest: tuple[bytes | None, Any] = None, None

    def __init__(
        self,
        owner: str,
        model: Distribution | Model,
        x: Any,
        *,
        fixed: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        weights: Any = None,
        missing: str = "raise",
    ) -> None:
        self.keys = list(model.parameters if isinstance(model, Model) else model._holders())
        fixed, covariates, offsets = _checked_keys(self.keys, fixed, covariates, offsets)
        self.form = form = form_of(owner, model, fixed if isinstance(fixed, Mapping) else {})
        self.data = data = Observations(owner, form, x, weights, missing, covariates, offsets)
        self.free = [key for key in self.keys if key not in fixed and key not in form.never_free]
        if not self.free:
            raise ValueError("fit: every parameter is fixed or a count, so there is nothing to fit")
        self.ends = form.meet(data, self.free)
        self._rows: dict[str, Array] = {}
        self.regressions = {key: self._regression(key) for key in covariates}
        rest = [key for key in self.free if key not in {*covariates, *self.ends}]
        self.vector = FreeVector(self.regressions | {key: form.coordinates(key) for key in rest})
        self._check_start()
        self.measure: Measure = partial(log_likelihood, data.options)

    def _regression(self, key: str) -> Regression:
        form, data, label = self.form, self.data, f"fit: covariates[{key!r}]"
        design = checked_design(label, data.array_of(data.designs[key]))
        slot, first = form.slot(label, key, design), form.first(key)
        if not fits_in(first.shape, shape := slot.shape(design)):
            raise ShapeError(
                f"{label} gives {key} the shape {shape}, but its start has {first.shape}"
            )
        if key in data.offsets:
            offset = data.array_of(data.offsets[key])
            self._rows[f"offset.{key}"] = checked_offset(f"fit: offsets[{key!r}]", offset, shape)
        shares, is_scale_fixed = None, "scale" in self.keys and "scale" not in self.free
        if isinstance(form.model, Family) and key == "loc" and is_scale_fixed:
            # Rows of known errors count as they would in least squares.
            scales, weights = move(form.held("scale"), data.placement.device), data.weights
            if weights is not None and weights.shape == scales.shape:
                scales = data.placement.xp.where(weights > 0, scales, scales.max())
            shares = scales.min() / scales if scales.shape == shape else None
        regression, self._rows[f"basis.{key}"] = regression_on(
            slot, design, self._rows.get(f"offset.{key}", 0), first, shares
        )
        return regression

    def _predicted_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the parameters that have covariates."""
        return {k: own.slot.shape(self._rows[f"basis.{k}"]) for k, own in self.regressions.items()}

    def _check_start(self) -> None:
        form, data, where = self.form, self.data, ""
        if isinstance(form, DistributionForm):
            data.check_labels(form.given, self._predicted_shapes())
            self.start = self.model_at(self.vector.start)
        else:
            where = f" ({form.model._describe_start()})"
            try:
                self.start = self.model_at(self.vector.start)
            except ValueError as error:
                raise type(error)(f"{data.owner}: at the start{where}, {error}") from error
            is_lazy = is_dask(self.start) or getattr(self.start, "_is_lazy", False)
            if is_lazy and not any(map(is_dask, [*self._rows.values(), *form.values.values()])):
                raise TypeError(
                    f"{data.owner}: the function cannot close over a Dask array. Make that a "
                    "parameter, and pass its value in fixed=."
                )
            if isinstance(self.start, Distribution):
                data.meet(self.start)
                data.check_labels(self.start, {})
            data.check_rows({k: v for k, v in form.labelled.items() if k not in self.free})
        data.check(self.start, where)
        if isinstance(self.start, Distribution):
            holders = self.start._holders().items()
            kinks = {key for key, (own, name) in holders if own._params[name].geometry == "kink"}
            for key, block in self.vector.blocks.items() if kinks else ():
                block.is_kinked = bool(kinks & self.moved_by(key))

    @property
    def arrays(self) -> dict[str, Array]:
        return self.data.arrays | self._rows

    @property
    def is_lazy(self) -> bool:
        return any(map(is_dask, [*self.arrays.values(), *map(self.form.held, self.keys)]))

    def model_at(self, u: Array) -> Any:
        """The distribution, or else the log density."""
        return _model(self.form, self.vector, self.data.placement, u, self.arrays)

    def moved_by(self, key: str) -> set[str]:
        """The keys of the distribution's own parameters that depend on a key."""
        if isinstance(self.form, DistributionForm):
            return {key}
        u, own = self.vector.start, self.vector.blocks[key].start
        step = 1e-6 * np.random.default_rng(0).uniform(1, 2, own.size) * np.where(own, abs(own), 1)
        before = self.start.parameters
        after = self.model_at(self.vector.changed(u, key, own + step)).parameters
        return {k for k, a in after.items() if k not in before or bool((a != before[k]).any())}

    def compiled(self, measure: Measure) -> Callable[[Array], tuple[Array, Array]]:
        """The value and gradient of a measure that is a sum over the observations."""
        form, arrays, is_bounded = self.form, self.arrays, isinstance(self.form, ModelForm)
        if not self.is_lazy:
            term = partial(_term, form, self.vector, self.data.placement, measure, arrays=arrays)
            return CompiledFunction(term, 0, is_bounded)
        operands = self._operands()
        firsts = {
            name: np.array(a[(slice(1),) * (a.ndim - k)]) for name, (a, k) in operands.items()
        }
        form = form.holding(_prefixed("fixed", firsts))
        # An axis that the model spans even so, with arrays of its own, is needed whole.
        own = _model(form, self.vector, self.data.placement, self.vector.start, firsts)
        shape = tuple(own.batch_shape if isinstance(own, Distribution) else own.shape)
        grid = blockwise.grid_over(operands, [a for a in range(-len(shape), 0) if shape[a] > 1])
        term = partial(_term, form, self.vector, self.data.placement, measure)
        return blockwise.summed(grid, CompiledFunction(term, 0, is_bounded))

    def _operands(self) -> dict[str, tuple[Array, int]]:
        """The arrays to cut into blocks, each with the number of last axes that stay whole."""
        data = self.data
        held = {k: self.form.held(k) for k in self.keys if k not in self.vector.blocks}
        if data.values is None:
            raise TypeError("fit: with Dask arrays, the function must return a distribution of x")
        if isinstance(self.form, DistributionForm):
            ranks = event_ranks(self.start)
        else:
            held = {key: array for key, array in held.items() if is_dask(array)}
            shapes = self._predicted_shapes() | {key: array.shape for key, array in held.items()}
            leading = data.values.shape[: data.values.ndim - data.rank]
            ranks = {
                key: len(shape) - len(leading) * (shape[: len(leading)] == leading)
                for key, shape in shapes.items()
            }
        operands = {name: (a, data.rank * (name != "weights")) for name, a in data.arrays.items()}
        operands |= {
            f"fixed.{k}": (a, ranks[k]) for k, a in held.items() if a.ndim > ranks[k] or is_dask(a)
        }
        for name, array in self._rows.items():
            kind, _, key = name.partition(".")
            is_narrow = kind == "basis" and self.regressions[key].slot.width is None
            operands[name] = array, min(ranks[key] + is_narrow, array.ndim)
        return operands

    @cached
    def evaluate(self) -> Callable[[Array], tuple[Array, Array]]:
        compiled = self.compiled(self.measure)
        if isinstance(self.form, ModelForm) or not _has_users_parts(self.form.model):
            return compiled
        try:
            compiled(self.vector.start)
        except TypeError:  # A user's class may read its arrays as it is built.
            if self.measure.func is not log_likelihood:  # type: ignore[attr-defined]
                raise
            return self._uncompiled()
        return compiled

    def _uncompiled(self) -> Callable[[Array], tuple[Array, Array]]:
        """The distribution's own gradient, and only the chain rule back from its keys compiled."""
        keys, arrays = list(self.vector.blocks), self.arrays

        def weighed(u: Array, gradients: Arrays) -> Array:
            values = _values(self.vector, self.data.placement, u, arrays)
            return sum((values[key] * gradients[key]).sum() for key in keys)

        def evaluate(u: Array) -> tuple[Array, Array]:
            options = {"wrt": keys, "weights": self.data.weights, **self.data.options}
            level, found = computed(*self.model_at(u).value_and_grad(observed(arrays), **options))
            return level, pulled(u, found)[1]

        pulled = CompiledFunction(weighed, 0)
        return evaluate

    def __call__(self, u: Array) -> tuple[float, Array]:
        if (latest := self._latest)[0] != u.tobytes():
            latest = self._latest = u.tobytes(), self.guarded(self.evaluate, u)
        return latest[1]

    def guarded(self, function: Callable[..., Any], u: Array) -> tuple[float, Array]:
        """Over the unit of weight, and ``-inf`` where the value or its gradient is not finite."""
        try:
            level, gradient = function(u)
        except ValueError:  # A matrix that is not definite.
            return -math.inf, np.zeros(len(u))
        self.report(level := float(level))
        gradient = np.where(np.isinf(u), 0, move(gradient, "cpu")) / self.data.unit_weight
        if not (math.isfinite(level) and np.isfinite(gradient).all()):
            return -math.inf, np.zeros(len(u))
        return level / self.data.unit_weight, gradient

    def level(self, u: Array) -> float:
        """The same value, also on a boundary where the gradient is not finite."""
        try:
            return float(self.evaluate(u)[0]) / self.data.unit_weight
        except ValueError:
            return -math.inf


def _prefixed(prefix: str, arrays: Arrays) -> dict[str, Array]:
    return {k.partition(".")[2]: a for k, a in arrays.items() if k.startswith(f"{prefix}.")}


def _model(form: Any, vector: FreeVector, placement: Placement, u: Array, arrays: Arrays) -> Any:
    return form.at(_values(vector, placement, u, arrays))


def _values(vector: FreeVector, placement: Placement, u: Array, arrays: Arrays) -> dict[str, Array]:
    values = _prefixed("fixed", arrays)
    for key, block in vector.blocks.items():
        own = u[vector.cuts[key]]
        if isinstance(block, Regression):
            rows = arrays[f"basis.{key}"], block.columns(own), arrays.get(f"offset.{key}")
            values[key] = block.slot.predicted(*rows)
        else:
            values[key] = on_device(block.value(own), placement)
    return values


def _has_users_parts(obj: Any) -> bool:
    parts = (part for _, part in parts_of(obj._given))
    return not is_library(type(obj)) or any(map(_has_users_parts, parts))


def _term(
    form: Any, vector: FreeVector, placement: Placement, measure: Measure, u: Array, arrays: Arrays
) -> Array:
    return measure(_model(form, vector, placement, u, arrays), arrays)


def _checked_keys(keys: list[str], fixed: Any, covariates: Any, offsets: Any) -> tuple[Any, ...]:
    if not isinstance(fixed, Mapping):
        fixed = [] if fixed is None else [fixed] if isinstance(fixed, str) else list(fixed)
    covariates, offsets = ({} if own is None else own for own in (covariates, offsets))
    for name, own in (("covariates", covariates), ("offsets", offsets)):
        if not isinstance(own, Mapping):
            raise TypeError(f"fit: {name} must map keys of the model's parameters to arrays")
    require_keys("fit", "fixed", fixed, keys)
    require_keys("fit", "covariates", covariates, [key for key in keys if key not in fixed])
    require_keys("fit", "offsets", offsets, keys)
    for key in offsets.keys() - covariates.keys():
        raise ValueError(
            f"fit: offsets[{key!r}] needs covariates[{key!r}], such as a column of ones"
        )
    return fixed, covariates, offsets
