"""Formulas compiled to vector code for this CPU, and run on threads.

A compiled kernel sees only packed tiles of floats. `probops.kernels.llvm.runtime` feeds it from
arrays of any layout and dtype, so a new shape or stride needs no new kernel.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from probops.arrays.devices import Array
from probops.formula.graph import Block
from probops.formula.rewrite import cost
from probops.kernels.layout import Arrays, Layout, Sizes, Sum, layouts_of
from probops.kernels.llvm import machine
from probops.kernels.llvm.kernel import WIDEST
from probops.kernels.llvm.runtime import Plan
from probops.runtime.settings import settings
from probops.runtime.threads import run_tasks

# Work is counted in additions. Waking a thread takes about as long as this many.
_WORK_PER_THREAD = 1 << 21
_MEMORY_COST = 24
# The most elements, and the most work, between two chances to see an interrupt.
_LONGEST_STEP, _WORK_PER_STEP = 1 << 20, 1 << 30
# A loop's bound may be far above its need, so that alone never makes a step shorter than this.
_SHORT_STEP = 512
# A sum is cut into slabs by its shape alone, so that threads never change its rounding.
# Their number and their length both grow with the root of the size, since each has a fixed cost.
_MOST_SLABS = 64
_SLAB_UNIT = 1 << 16

_plan = lru_cache(maxsize=256)(Plan)


def prepare_map(
    formula: Block, shape: Sizes, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]
) -> Callable[[Arrays], None]:
    plan = _plan(machine.current(), formula, shape, inputs + outputs, (False,) * len(outputs))
    size = math.prod(shape)
    most_threads = _most_threads(formula, size)
    step = _step_length(plan, formula)
    if _is_brief(formula, size):
        return plan.brief()
    if most_threads == 1 and size <= step:
        return plan.run

    def run(arrays: Arrays) -> None:
        threads = min(settings.threads, most_threads)
        length = plan.whole_tiles(min(size // (4 * threads), _LONGEST_STEP))
        shares = (range(start, min(start + length, size), step) for start in range(0, size, length))
        run_tasks([_steps(plan, arrays, share) for share in shares], threads)

    return run


def prepare_total(
    formula: Block, shape: Sizes, inputs: tuple[Layout, ...], sums: tuple[Sum, ...]
) -> Callable[[Arrays], list[Array]]:
    size = math.prod(shape)
    if _slabs(shape, tuple(own.shape for own in sums))[1] > 1 or not _is_brief(formula, size):
        return partial(_total, formula, shape, sums)
    added = tuple(own.shape != shape for own in sums)
    layouts = inputs + tuple(Layout.packed(*own) for own in sums)
    fill = _plan(machine.current(), formula, shape, layouts, added).brief()

    def run(arrays: Arrays) -> list[Array]:
        outputs = [np.zeros(own, dtype) for own, dtype in sums]
        fill((*arrays, *outputs))
        return outputs

    return run


def _total(formula: Block, shape: Sizes, sums: Sequence[Sum], inputs: Arrays) -> list[Array]:
    axis, slabs = _slabs(shape, tuple([own.shape for own in sums]))
    added = tuple([own.shape != shape for own in sums])

    def task(own: Sizes, arrays: Arrays) -> Iterator[Callable[[], None]]:
        plan = _plan(machine.current(), formula, own, layouts_of(arrays), added)
        return _steps(plan, arrays, range(0, plan.size, _step_length(plan, formula)))

    def output(own: Sum, *copies: int) -> Array:
        return (np.empty if own.shape == shape else np.zeros)((*copies, *own.shape), own.dtype)

    if slabs == 1:
        outputs = list(map(output, sums))
        run_tasks([task(shape, (*inputs, *outputs))], 1)
        return outputs

    def slab(index: int) -> Iterator[Callable[[], None]]:
        start, stop = (shape[axis] * end // slabs for end in (index, index + 1))
        arrays = (*inputs, *(copies[index % len(copies)] for copies in outputs))
        own = (*shape[:axis], stop - start, *shape[axis + 1 :])
        return task(own, tuple(_cut(array, axis - len(shape), start, stop) for array in arrays))

    outputs = [output(own, slabs if own.shape[axis] == 1 else 1) for own in sums]
    threads = min(settings.threads, _most_threads(formula, math.prod(shape)))
    run_tasks(list(map(slab, range(slabs))), threads)
    with np.errstate(all="ignore"):
        return [copies.sum(axis=0) if len(copies) > 1 else copies[0] for copies in outputs]


def _is_brief(formula: Block, size: int) -> bool:
    """Whether it is over so soon that other threads need not be given the GIL."""
    return size * (cost(formula, True) + _MEMORY_COST) <= _WORK_PER_THREAD


def _most_threads(formula: Block, size: int) -> int:
    return max(1, size * (cost(formula) + _MEMORY_COST) // _WORK_PER_THREAD)


def _step_length(plan: Plan, formula: Block) -> int:
    """Whole tiles, or whole vectors if even one tile would keep an interrupt waiting."""
    length = max(
        min(_WORK_PER_STEP // (cost(formula, True) + _MEMORY_COST), _LONGEST_STEP),
        min(_WORK_PER_THREAD // (cost(formula) + _MEMORY_COST), _SHORT_STEP),
    )
    return min(plan.whole_tiles(length), (length // WIDEST + 1) * WIDEST)


def _steps(plan: Plan, arrays: Arrays, starts: range) -> Iterator[Callable[[], None]]:
    for start in starts:
        yield partial(plan.run_range, arrays, start, min(start + starts.step, starts.stop))


@lru_cache(maxsize=256)
def _slabs(shape: Sizes, sums: tuple[Sizes, ...]) -> tuple[int, int]:
    """The axis to cut, as far out as may be, and the number of slabs.

    Each slab needs its own copy of the sums that run along that axis, so those must be small.
    """
    size = math.prod(shape)
    wanted = min(_MOST_SLABS, 2 * math.isqrt(size // _SLAB_UNIT))
    if wanted < 2:
        return -1, 1

    def slabs(axis: int) -> int:
        copied = max((math.prod(own) for own in sums if own[axis] == 1), default=0)
        return max(1, min(wanted, shape[axis], size // _MOST_SLABS // copied if copied else wanted))

    axis = max(range(len(shape)), key=slabs)
    return axis, slabs(axis)


def _cut(array: Array, axis: int, start: int, stop: int) -> Array:
    """A slab along a negative axis, of an array that may be broadcast along it."""
    if array.ndim < -axis or array.shape[axis] == 1:
        return array
    return array[(..., slice(start, stop), *(slice(None),) * (-axis - 1))]
