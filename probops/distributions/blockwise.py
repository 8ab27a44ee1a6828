"""Sums and draws of a distribution, block by block as Dask arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probops.arrays.devices import Array
from probops.interop.dask.blockwise import grid_of, on_block
from probops.interop.dask.grid import Grid, event_ranks
from probops.kernels.positions import placed_at
from probops.objects.base import Parametrized
from probops.objects.calls import Call
from probops.objects.trees import parts_of
from probops.runtime.optional import require
from probops.shapes import Shape, ShapeError, Spec


def lazy_sum(call: Call[Any], checked: Any) -> Any:
    """`log_likelihood` or `value_and_grad`. A block's value and gradients come from one pass."""
    dist, grid, axis = call.obj, grid_of(call), (call.options or {})["axis"]
    spec, specs = (checked, {}) if isinstance(checked, Spec) else checked
    rank = len(grid.chunks)
    axes = tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)
    results = grid.map(partial(_block_sums, on_block(call, axis=axes), axes), call.method)
    value = grid.gathered(results, spec.dtype, 0, summed=axes)
    if isinstance(checked, Spec):
        return value

    ranks, gradients = {**event_ranks(dist), "x": len(dist.event_shape)}, {}
    for part, (key, own) in enumerate(specs.items(), 1):
        cut = len(own.shape) - ranks[key]
        leading = [1] * (rank - cut) + list(own.shape[:cut])
        shared = [a for a, size in enumerate(leading) if size == 1]
        total = grid.gathered(results, own.dtype, part, tail=tuple(own.shape[cut:]), summed=shared)
        index = tuple(None if size == 1 else slice(None) for size in own.shape[:cut])
        gradients[key] = total[index] if None in index else total
    return value, gradients


def _block_sums(call: Callable[..., Any], axes: tuple[int, ...], *blocks: Any) -> list[Array]:
    result = call(*blocks)
    value, gradients = result if isinstance(result, tuple) else (result, {})
    return [np.expand_dims(value, axes), *gradients.values()]


def lazy_draws(call: Call[Any], sizes: Shape, key: Sequence[Array], chunks: Any) -> Array:
    """The draws that the key gives in memory. `sizes` ends in the batch."""
    owner, dist = call.owner, call.obj
    da = require("dask.array", "dask", f"{owner} with chunks=")
    if dist.device == "gpu":
        raise TypeError(f"{owner}: chunks= needs a distribution on the CPU; use .to('cpu')")
    _require_positional(owner, dist)
    own = grid_of(call).chunks
    if not sizes.is_fully_defined:
        raise ShapeError(
            f"{owner}: draws need known chunk sizes; call .compute_chunk_sizes() on the parameters"
        )
    shape, event, dtype = tuple(sizes), tuple(dist.event_shape), dist._draw_dtype()
    if math.prod(shape + event) > 2**48:  # Positions, a few for each entry, pass through float64.
        raise ValueError(f"{owner}: {shape + event} has more than 2**48 entries")
    if chunks is None:
        chunks = ("auto",) * (len(shape) - len(own)) + own + event
    elif isinstance(chunks, str | int | np.integer):
        chunks = (chunks,) * len(shape) + event
    try:
        chunks = da.core.normalize_chunks(chunks, shape + event, dtype=dtype)
    except (ValueError, ZeroDivisionError) as error:
        raise ValueError(f"{owner}: chunks {chunks} do not cut {shape + event}: {error}") from None

    operands: dict[str, Any] = {"self": (dist, 0)}
    for axis, size in enumerate(shape):
        steps = da.arange(size, chunks=(chunks[axis],), dtype=np.int64)
        operands[str(axis)] = steps[(..., *[None] * (len(shape) - 1 - axis))], 0
    blocks = tuple((1,) if n == 1 else own for n, own in zip(shape, chunks, strict=False))
    grid = Grid(owner, operands, blocks)
    results = grid.map(partial(_block_draws, shape, key), "sample")
    draws = grid.gathered(results, dtype, tail=event)
    return draws if draws.chunks == chunks else draws.rechunk(chunks)


def _block_draws(whole: Sequence[int], key: Sequence[Array], dist: Any, *indices: Array) -> Array:
    positions = np.zeros((), np.int64)
    for size, index in zip(whole, indices, strict=True):
        positions = positions * size + index
    with placed_at(positions):
        return dist._draw(positions.shape, key)


def _require_positional(owner: str, obj: Parametrized) -> None:
    """A block can be drawn alone only if each draw follows from its position."""
    if getattr(obj, "_draws_in_turn", False):
        raise NotImplementedError(
            f"{owner}: a mixture has lazy draws only if its components are one batched family of "
            "scalars; sample it in memory, without chunks= or Dask parameters"
        )
    for _, part in parts_of(obj._given):
        _require_positional(owner, part)
