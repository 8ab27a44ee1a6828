"""Lining up the data, weights and fixed values of a batch of fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from probops.backend.devices import Array, Placement, join, move, namespace
from probops.backend.inputs import as_operand
from probops.distributions.censored_data import CensoredData
from probops.fitting.checks import require_frequencies
from probops.fitting.sample import Sample
from probops.shapes import ShapeError, Spec, broadcast_named


def read_sample(
    owner: str, x: Any, fixed: Mapping[str, Any], weights: Any, axis: int
) -> tuple[Sample, Placement]:
    given = (
        {"x": x._given["low"], "high": x._given["high"]}
        if isinstance(x, CensoredData)
        else {"x": x}
    )
    given |= {} if weights is None else {"weights": weights}
    given |= {f"fixed[{name!r}]": value for name, value in fixed.items()}
    operands = {name: as_operand(value, f"{owner}: {name}") for name, value in given.items()}
    if any(isinstance(operand.array, Spec) for operand in operands.values()):
        raise TypeError(f"{owner} needs values, not a Spec")
    placement = join(owner, {name: operand.placement for name, operand in operands.items()})
    arrays = {name: move(operand.array, placement.device) for name, operand in operands.items()}
    data = np.broadcast_shapes(arrays["x"].shape, arrays.get("high", arrays["x"]).shape)
    if not data:
        raise ValueError(f"{owner}: x must have an axis of observations, but is a scalar")
    axis = normalize_axis_index(axis, len(data), f"{owner}: axis")
    batch = data[:axis] + data[axis + 1 :]

    def lined_up(name: str, array: Array) -> Array:
        """A vector of weights runs along the observations, a fixed value along the batch."""
        is_data = name in ("x", "high", "weights")
        fits_batch = not is_data and array.shape[-1:] == batch[-1:]
        if name not in ("x", "high") and array.shape == (data[axis],) and not fits_batch:
            return array.reshape([-1 if a == axis else 1 for a in range(len(data))])
        if not is_data and array.ndim < len(data):
            shape = (1,) * (len(batch) - array.ndim) + array.shape
            return array.reshape(shape[:axis] + (1,) + shape[axis:])
        return array.reshape((1,) * (len(data) - array.ndim) + array.shape)

    arrays = {name: lined_up(name, array) for name, array in arrays.items()}
    shape = tuple(broadcast_named(owner, {name: array.shape for name, array in arrays.items()}))
    if len(shape) > len(data) or shape[axis] != data[axis]:
        raise ShapeError(f"{owner}: x {data} is stretched to {shape} by weights or fixed")
    require_frequencies(owner, arrays.get("weights"))
    own = {name: arrays[f"fixed[{name!r}]"] for name in fixed}
    device = placement.device or "cpu"
    return Sample(
        arrays["x"], arrays.get("high"), arrays.get("weights"), own, shape, axis, device
    ), placement


def fixed_values(sample: Sample, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The fixed values over the batch. One for each observation has that axis first."""

    def shaped(name: str, array: Array) -> Any:
        if array.size == 1:
            operand = as_operand(fixed[name], name)
            return operand._replace(array=operand.array.reshape(()))
        first = namespace(array).moveaxis(array, sample.axis, 0)
        return first[0] if len(first) == 1 else first

    return {name: shaped(name, array) for name, array in sample.fixed.items()}
