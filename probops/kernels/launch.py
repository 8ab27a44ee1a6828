"""Planning a formula over arrays: what to hoist, which target runs it, and where results go."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from probops.backend.devices import FLOAT64, Array, Device, DType, Placement, cast, on_gpu
from probops.formula.graph import Block
from probops.formula.hoisting import hoist
from probops.formula.rewrite import compile_ready
from probops.kernels import cuda_target, llvm_target, numpy_target
from probops.kernels.layout import Layout, Sizes, Sum, summed_shape
from probops.kernels.llvm.machine import is_enabled
from probops.kernels.positions import repositioned, window
from probops.shapes import broadcast_named

# Past this many elements, terms that few elements share cost more to store than to recompute.
_LARGE_TERM = 1 << 16
_LEAST_SHARING = 8


class Target(Protocol):
    def prepare_map(
        self, formula: Block, shape: Sizes, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]
    ) -> Callable[[tuple[Array, ...]], None]:
        """A function that takes the inputs, then the outputs, and fills the outputs."""

    def total(
        self, formula: Block, shape: Sizes, inputs: Sequence[Array], sums: Sequence[Sum]
    ) -> list[Array]:
        """Each result, added up to its own shape."""


def target_for(device: Device | None) -> Target:
    if device == "gpu":
        return cuda_target
    return llvm_target if is_enabled() else numpy_target


class Launch(NamedTuple):
    """A map that is ready for any data of the layout that it was prepared for."""

    run: Callable[[tuple[Array, ...]], None]
    """Takes the data, then `constants`, then the outputs."""
    constants: tuple[Array, ...]


class Kernel(NamedTuple):
    """A formula of some data followed by some parameters, and the parameters' arrays."""

    formula: Block
    parameters: tuple[Array, ...]
    device: Device | None

    def prepare(self, data: Sequence[Array], shape: Sizes, outputs: tuple[Layout, ...]) -> Launch:
        if 0 in shape:
            return Launch(lambda arrays: None, ())
        formula, constants = self._hoisted(len(data), shape)
        if (outer := window.get()) is not None:
            formula, positions = repositioned(formula, shape, outer)
            constants += positions
        inputs = tuple(map(Layout.of, (*data, *constants)))
        return Launch(
            target_for(self.device).prepare_map(formula, shape, inputs, outputs), constants
        )

    def map(self, data: Sequence[Array], shape: Sizes, dtype: DType) -> list[Array]:
        """Each result of the formula at every element of `shape`."""
        xp = Placement(None, self.device).xp
        outputs = [xp.empty(shape, dtype) for _ in self.formula.results]
        run, constants = self.prepare(data, shape, tuple(map(Layout.of, outputs)))
        run((*data, *constants, *outputs))
        return outputs

    def map_into(self, data: Sequence[Array], out: Array) -> None:
        """The formula's one result, into an array that may overlap the operands in any way."""
        if any(_is_unsafe(out, operand) for operand in (*data, *self.parameters)):
            out[...] = self.map(data, out.shape, out.dtype)[0]
        else:
            run, constants = self.prepare(data, out.shape, (Layout.of(out),))
            run((*data, *constants, out))

    def total(self, data: Sequence[Array], shape: Sizes, axes: Sizes) -> list[Array]:
        """Each result summed over `axes` in float64, with no array of terms."""
        kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
        sums = self.totals(data, shape, [summed_shape(shape, axes)] * len(self.formula.results))
        return [total.reshape(kept) for total in sums]

    def totals(
        self, data: Sequence[Array], shape: Sizes, shapes: Sequence[Sizes], dtype: DType = FLOAT64
    ) -> list[Array]:
        """Each result summed down to its own shape, which broadcasts to `shape`, in one pass."""
        if 0 in shape:
            return [Placement(None, self.device).xp.zeros(own, dtype) for own in shapes]
        padded = [(1,) * (len(shape) - len(own)) + own for own in shapes]
        sums = [Sum(own, dtype if own == shape else FLOAT64) for own in padded]
        formula, constants = self._hoisted(len(data), shape)
        results = target_for(self.device).total(formula, shape, (*data, *constants), sums)
        return [cast(r.reshape(own), dtype) for r, own in zip(results, shapes, strict=True)]

    def _hoisted(self, offset: int, shape: Sizes) -> tuple[Block, tuple[Array, ...]]:
        """The formula that is left after hoisting, and its operands after the data."""
        chosen, own_shape = _small(tuple(p.shape for p in self.parameters), shape, offset > 0)
        if not chosen:
            return self.formula, self.parameters
        stages = hoist(self.formula, offset, tuple(offset + i for i in chosen))
        if not stages.terms.results:
            return self.formula, self.parameters
        small = Kernel(stages.terms, tuple(self.parameters[i] for i in chosen), self.device)
        terms = small.map((), own_shape, FLOAT64)
        return stages.rest, (*(self.parameters[i - offset] for i in stages.reads), *terms)


@lru_cache(maxsize=1024)
def _small(shapes: tuple[Sizes, ...], shape: Sizes, has_data: bool) -> tuple[Sizes, Sizes]:
    """Which parameters are worth computing with at their own size, and their joint shape."""
    size = math.prod(shape)
    chosen: list[int] = []
    joint: Sizes = ()
    for position in sorted(range(len(shapes)), key=lambda i: math.prod(shapes[i])):
        wider = broadcast_named("kernel", {"joint": joint, "parameter": shapes[position]})
        sharing = size // wider.size
        # Scalars always count as small beside data, so that one value runs the kernel of many.
        is_scalar = wider.size == 1 and has_data
        if is_scalar or sharing >= (_LEAST_SHARING if wider.size > _LARGE_TERM else 2):
            chosen.append(position)
            joint = tuple(wider)
    return tuple(sorted(chosen)), joint


def _is_unsafe(out: Array, operand: Array) -> bool:
    """Whether writing to `out` could change an element of the operand before it is read."""
    if on_gpu(out):
        return out.data.mem is operand.data.mem and not _is_same(out, operand, lambda a: a.data.ptr)
    return np.may_share_memory(out, operand) and not _is_same(out, operand, lambda a: a.ctypes.data)


def _is_same(a: Array, b: Array, address: Callable[[Array], int]) -> bool:
    return Layout.of(a) == Layout.of(b) and address(a) == address(b)


formula_of = lru_cache(maxsize=256)(compile_ready)


def _bound(function: Callable[..., Any], arrays: tuple[Array, ...]) -> tuple[Kernel, Sizes]:
    shape = broadcast_named(function.__name__, {str(i): a.shape for i, a in enumerate(arrays)})
    device: Device = "gpu" if on_gpu(arrays[0]) else "cpu"
    return Kernel(formula_of(function, len(arrays)), arrays, device), tuple(shape)


def evaluate(function: Callable[..., Any], *arrays: Array, dtype: DType = FLOAT64) -> list[Array]:
    """Map a module-level function, which returns a tuple of scalars, over broadcast arrays."""
    kernel, shape = _bound(function, arrays)
    return kernel.map((), shape, dtype)


def row_sums(function: Callable[..., Any], *arrays: Array) -> list[Array]:
    """Such a function's results, each summed along the last axis."""
    kernel, shape = _bound(function, arrays)
    return kernel.total((), shape, (len(shape) - 1,))
