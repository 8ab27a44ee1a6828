"""Lining up the data, weights and fixed values of a batch of fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement, join, move, namespace
from probops.arrays.inputs import Operand, is_dask
from probops.fitting.checks import read_axis, require_frequencies
from probops.fitting.families.chunked_sample import ChunkedSample
from probops.fitting.families.sample import Sample
from probops.fitting.operands import read_operands
from probops.interop.dask.deferred import as_lazy_operand, computed, source_of
from probops.interop.dask.grid import Grid
from probops.interop.labels import Entry, agreed
from probops.shapes import ShapeError, Spec, broadcast_named


def read_sample(
    owner: str, x: Any, fixed: Mapping[str, Any], weights: Any, axis: int
) -> tuple[Sample, Placement]:
    if x is None:
        raise TypeError(f"{owner}: x must be the data, not None")
    named = {f"fixed[{name!r}]": value for name, value in fixed.items()}
    operands = read_operands(owner, x, weights, named)
    placement = join(owner, {name: operand.placement for name, operand in operands.items()})
    arrays = {name: move(source_of(o.array), placement.device) for name, o in operands.items()}
    data = np.broadcast_shapes(arrays["x"].shape, arrays.get("high", arrays["x"]).shape)
    if not data:
        raise ValueError(f"{owner}: x must have an axis of observations, but is a scalar")
    axis = read_axis(owner, axis, len(data))
    batch = data[:axis] + data[axis + 1 :]

    def axes_of(name: str, array: Array) -> list[int]:
        """A vector of weights runs along the observations, a fixed value along the batch."""
        is_data = name in ("x", "high", "weights")
        fits_batch = not is_data and array.shape[-1:] == batch[-1:]
        if name not in ("x", "high") and array.shape == (data[axis],) and not fits_batch:
            return [axis - len(data)]
        if not is_data and array.ndim < len(data):
            return [a - len(data) for a in range(len(data)) if a != axis][len(batch) - array.ndim :]
        return list(range(-array.ndim, 0))

    axes = {name: axes_of(name, array) for name, array in arrays.items()}
    agreed(owner, [Entry.of(k, o, [(a,) for a in axes[k]]) for k, o in operands.items()])
    for name, array in arrays.items():
        full = range(-max(len(data), array.ndim), 0)
        arrays[name] = array[(*(slice(None) if a in axes[name] else None for a in full), ...)]
    shape = tuple(broadcast_named(owner, {name: array.shape for name, array in arrays.items()}))
    if len(shape) > len(data) or shape[axis] != data[axis]:
        raise ShapeError(f"{owner}: x {data} is stretched to {shape} by weights or fixed")
    require_frequencies(owner, arrays.get("weights"))
    # A fixed value that the observations share is no larger than a result.
    arrays |= computed({key: arrays[key] for key in named if arrays[key].shape[axis] == 1})[0]
    if is_lazy := any(map(is_dask, arrays.values())):
        grid = Grid(owner, {name: (array, 0) for name, array in arrays.items()})
        arrays |= {name: grid.aligned(a) for name, a in arrays.items() if name not in named}
    kind = ChunkedSample if is_lazy else Sample
    observed = arrays["x"], arrays.get("high"), arrays.get("weights")
    held = {name: arrays[label] for name, label in zip(fixed, named, strict=True)}
    return kind(*observed, held, shape, axis, placement.device or "cpu"), placement


def fixed_values(sample: Sample, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The fixed values over the batch. One for each observation has that axis first."""

    def shaped(name: str, array: Array) -> Any:
        if array.size == 1:
            operand = as_lazy_operand(fixed[name], name)
            own = array if isinstance(operand.array, Spec) else operand.array
            return Operand(own.reshape(()), operand.placement)
        first = namespace(array).moveaxis(array, sample.axis, 0)
        return first[0] if len(first) == 1 else first

    return {name: shaped(name, array) for name, array in sample.fixed.items()}
