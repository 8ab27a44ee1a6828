"""Formulas compiled by CuPy and launched on its current device and stream."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from probops.arrays.cuda import THREADS, RawKernel, current_gpu, most_arguments, raw_kernel
from probops.arrays.devices import FLOAT64, Array, cupy_module
from probops.formula.graph import Block, too_long
from probops.formula.rewrite import cost, with_results
from probops.kernels.cuda_source import Access, map_source, sum_source
from probops.kernels.layout import Arrays, Layout, Sizes, Sum, coalesce, layouts_of

# A formula this cheap waits on memory, so each thread keeps several loads in flight.
_CHEAP, _UNROLL = 400, 4
# Enough threads to fill a large GPU. It is fixed, so that a sum rounds alike on all of them.
_SUMMING_THREADS = 1 << 18


@lru_cache(maxsize=256)
def prepare_map(
    formula: Block, shape: Sizes, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]
) -> Callable[[tuple[Array, ...]], None]:
    layouts = inputs + outputs
    operands = tuple(_access(layout, shape) for layout in layouts)
    strides = _strides(layouts, operands, shape)
    axes = _padded(coalesce(shape, strides), len(strides), 2) if strides else []
    unroll = _UNROLL if cost(formula) <= _CHEAP else 1
    kernel = _kernel(map_source, formula, operands, len(axes), unroll)
    size = math.prod(shape)
    blocks, counts = -(-size // (THREADS * unroll)), _counts([size], axes)
    return lambda arrays: kernel(blocks, arrays, counts)


def prepare_total(
    formula: Block, shape: Sizes, inputs: tuple[Layout, ...], sums: tuple[Sum, ...]
) -> Callable[[Arrays], list[Array]]:
    return partial(_totals, formula, shape, sums)


def _totals(formula: Block, shape: Sizes, sums: Sequence[Sum], inputs: Arrays) -> list[Array]:
    """One launch for each shape that is summed to; the first also stores what is not summed."""
    stored = [i for i, own in enumerate(sums) if own.shape == shape]
    outputs = {i: cupy_module().empty(*sums[i]) for i in stored}
    if len(stored) == len(sums):
        layouts = (
            tuple(map(Layout._make, layouts_of(own))) for own in (inputs, [*outputs.values()])
        )
        prepare_map(formula, shape, *layouts)((*inputs, *outputs.values()))
    for kept in dict.fromkeys(own.shape for own in sums if own.shape != shape):
        summed = [i for i, own in enumerate(sums) if own.shape == kept]
        part = with_results(formula, (*stored, *summed))
        totals = _total(part, shape, [*inputs, *(outputs[i] for i in stored)], kept, len(summed))
        outputs.update(zip(summed, totals, strict=True))
        stored = []
    return [outputs[i] for i in range(len(sums))]


def _total(
    formula: Block, shape: Sizes, arrays: Sequence[Array], kept: Sizes, count: int
) -> list[Array]:
    """The last `count` results summed; `arrays` are the inputs, then the others' outputs."""
    layouts = tuple(map(Layout._make, layouts_of(arrays)))
    operands = tuple(
        Access(layout.dtype, "strided" if any(layout.strides_in(shape)) else "scalar")
        for layout in layouts
    )
    strides = _strides(layouts, operands, shape)
    summed = tuple(size // rest for size, rest in zip(shape, kept, strict=True))
    inner, outer = (_padded(coalesce(part, strides), len(strides), 1) for part in (summed, kept))
    rows, terms = math.prod(kept), math.prod(summed)
    parts = max(1, min(terms // 4, _SUMMING_THREADS // rows))
    by_row = kept[max(axis for axis, size in enumerate(shape) if size > 1)] > 1

    size = (parts, rows) if by_row else (rows, parts)
    # In one array, so that one launch finishes all the sums.
    outputs = cupy_module().empty((count, *size), FLOAT64)
    operands += (Access(FLOAT64, "packed"),) * count
    kernel = _kernel(sum_source, formula, operands, len(inner), len(inner + outer))
    counts = _counts([rows, terms, parts, by_row], inner + outer)
    kernel(-(-rows * parts // THREADS), (*arrays, *outputs), counts)
    return list(outputs.sum(axis=1 if by_row else 2).reshape((count, *kept)))


def _access(layout: Layout, shape: Sizes) -> Access:
    steps = [stride for _, (stride,) in coalesce(shape, [layout.strides_in(shape)])]
    if not any(steps):
        return Access(layout.dtype, "scalar")
    return Access(layout.dtype, "packed" if steps == [layout.dtype.itemsize] else "strided")


def _strides(layouts: Sequence[Layout], operands: Sequence[Access], shape: Sizes) -> list[Sizes]:
    pairs = zip(layouts, operands, strict=True)
    return [layout.strides_in(shape) for layout, operand in pairs if operand.mode == "strided"]


def _padded(axes: list[tuple[int, Sizes]], operands: int, least: int) -> list[tuple[int, Sizes]]:
    """Ranks are rounded up to a power of two, so that a new shape seldom needs a new kernel."""
    rank = max(least, 1 << max(len(axes) - 1, 0).bit_length())
    return axes + [(1, (0,) * operands)] * (rank - len(axes))


def _counts(leading: list[int], axes: list[tuple[int, Sizes]]) -> tuple[np.int64, ...]:
    """The integer arguments. A raw kernel converts nothing, so each has its exact type."""
    by_operand = zip(*(steps for _, steps in axes), strict=True)
    strides = [step for steps in by_operand for step in steps]
    return tuple(map(np.int64, [*leading, *(size for size, _ in axes), *strides]))


@lru_cache(maxsize=512)
def _kernel(write: Callable[..., str], *specification: Any) -> RawKernel:
    kernel = raw_kernel(write(*specification))

    def launch(blocks: int, arrays: tuple[Array, ...], counts: tuple[np.int64, ...]) -> None:
        # At each launch, since GPUs of different ages share what has been prepared.
        if (arguments := len(arrays) + len(counts)) > (most := most_arguments(current_gpu())):
            raise too_long(f"it has {arguments:,} arguments, and this GPU takes {most:,}")
        kernel(blocks, arrays, counts)

    return launch
