"""Formulas evaluated with plain NumPy calls, a block at a time. The other targets' reference."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.formula.graph import POSITION, Block, Expr, captured
from probops.formula.primitives import PRIMITIVES
from probops.kernels.layout import Arrays, Layout, Sizes, Sum

_BLOCK = 1 << 13

_captured = lru_cache(maxsize=4096)(captured)


def prepare_map(
    formula: Block, shape: Sizes, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]
) -> Callable[[tuple[Array, ...]], None]:
    def run(arrays: tuple[Array, ...]) -> None:
        with np.errstate(all="ignore"):
            for box, results in _results(formula, shape, arrays[: len(inputs)]):
                for out, values in zip(arrays[len(inputs) :], results, strict=True):
                    out[box] = values

    return run


def prepare_total(
    formula: Block, shape: Sizes, inputs: tuple[Layout, ...], sums: tuple[Sum, ...]
) -> Callable[[Arrays], list[Array]]:
    def run(arrays: Arrays) -> list[Array]:
        outputs = [np.zeros(*own) for own in sums]
        with np.errstate(all="ignore"):
            for box, results in _results(formula, shape, arrays):
                for out, values in zip(outputs, results, strict=True):
                    axes = tuple(axis for axis, size in enumerate(out.shape) if size == 1)
                    place = tuple(slice(None) if a in axes else cut for a, cut in enumerate(box))
                    out[place] += values.sum(axes, keepdims=True)
        return outputs

    return run


def _boxes(shape: Sizes) -> Iterator[tuple[slice, ...]]:
    """Slices of at most `_BLOCK` elements that cover the shape in C order."""
    if not shape:
        yield ()
    elif (inner := math.prod(shape[1:])) > _BLOCK:
        for row in range(shape[0]):
            yield from ((slice(row, row + 1), *box) for box in _boxes(shape[1:]))
    else:
        for row in range(0, shape[0], _BLOCK // inner):
            yield (slice(row, row + _BLOCK // inner), *(slice(None) for _ in shape[1:]))


def _results(
    formula: Block, shape: Sizes, inputs: Sequence[Array]
) -> Iterator[tuple[tuple[slice, ...], list[Array]]]:
    spread = [np.broadcast_to(array, shape) for array in inputs]
    start = 0
    for box in _boxes(shape):
        own = np.broadcast_to(False, shape)[box].shape
        size = math.prod(own)
        args = [np.array(array[box], np.float64).ravel() for array in spread]
        position = {POSITION: np.arange(start, start + size, dtype=np.uint64)}
        yield box, [values.reshape(own) for values in _run(formula, args, position, size)]
        start += size


def _run(block: Block, args: Sequence[Array], outer: dict[Expr, Any], size: int) -> list[Array]:
    values = {**outer, **dict(zip(block.params, args, strict=True))}

    def read(value: Expr) -> Any:
        return value.data if value.op == "const" else values[value]

    def lanes(value: Expr) -> Array:
        return np.full(size, value.data) if value.op == "const" else values[value]

    def run_where(inner: Block, taken: Array, operands: Sequence[Array]) -> list[Array]:
        visible = {value: values[value][taken] for value in _captured(inner)}
        return _run(inner, [operand[taken] for operand in operands], visible, len(taken))

    for step in block.steps:
        if step.op in PRIMITIVES:
            values[step] = PRIMITIVES[step.op].evaluate(*map(read, step.args))
        elif step.op == "item":
            values[step] = values[step.args[0]][step.data]
        elif step.op == "call":
            values[step] = _run(step.data, list(map(lanes, step.args)), {}, size)
        elif step.op == "cond":
            test = lanes(step.args[0])
            values[step] = [np.empty(size, r.kind.value) for r in step.blocks[0].results]
            for branch, taken in zip(step.blocks, map(np.flatnonzero, (test, ~test)), strict=True):
                if len(taken):
                    _scatter(values[step], taken, run_where(branch, taken, ()))
        else:
            going, *variables = state = [lanes(arg).copy() for arg in step.args]
            for _ in range(step.data):
                if not len(taken := np.flatnonzero(going)):
                    break
                _scatter(state, taken, run_where(step.blocks[0], taken, variables))
            values[step] = variables
    return list(map(lanes, block.results))


def _scatter(arrays: Sequence[Array], taken: Array, parts: Sequence[Array]) -> None:
    for array, part in zip(arrays, parts, strict=True):
        array[taken] = part
