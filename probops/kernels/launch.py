"""Planning a formula over arrays: what to hoist, which target runs it, and where results go."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from probops.arrays.devices import (
    FLOAT64,
    Array,
    Device,
    DType,
    Placement,
    as_result,
    cast,
    namespace,
    on_gpu,
)
from probops.formula.graph import Block
from probops.formula.hoisting import hoist, worth_hoisting
from probops.formula.rewrite import compile_ready
from probops.formula.single import guarded, is_plain, with_single
from probops.kernels import cuda_target, llvm_target, numpy_target
from probops.kernels.layout import Arrays, Layout, Layouts, Sizes, Sum, layouts_of, summed_shape
from probops.kernels.llvm.machine import is_enabled
from probops.kernels.positions import repositioned, window
from probops.shapes import broadcast_named
from probops.shapes.spec import is_traced


class Target(Hashable, Protocol):
    def prepare_map(
        self, formula: Block, shape: Sizes, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]
    ) -> Callable[[Arrays], None]:
        """A function that takes the inputs, then the outputs, and fills the outputs."""

    def prepare_total(
        self, formula: Block, shape: Sizes, inputs: tuple[Layout, ...], sums: tuple[Sum, ...]
    ) -> Callable[[Arrays], list[Array]]:
        """A function that takes the inputs, and gives each result added up to its own shape."""


def target_for(device: Device | None) -> Target:
    if device == "gpu":
        return cuda_target
    return llvm_target if is_enabled() else numpy_target


class Launch(NamedTuple):
    """A kernel that is ready for any arrays of the layouts that it was prepared for."""

    run: Callable[[Arrays], Any]
    """Takes the data, then the constants, then any arrays that it is to fill."""
    constants: Callable[[Arrays], Arrays]
    """Takes the parameters, and gives those that `run` reads and the terms hoisted from them."""


Stage = tuple[Block, Layouts, Callable[[Arrays], Arrays]]
"""The formula that is left after hoisting, its constants' layouts, and how to make them."""


class Kernel(NamedTuple):
    """A formula of some data followed by some parameters, and the parameters' arrays."""

    formula: Block
    parameters: Arrays
    device: Device | None
    is_single: bool = False
    """Whether the results are wanted in float32, and the formula is stable in it."""

    def prepare(self, data: Sequence[Array], shape: Sizes, dtype: DType) -> Launch:
        """A launch that returns the formula's one result, as a public method does."""
        run, constants = self._prepare(data, shape, (Layout.packed(shape, dtype),))
        empty = Placement(None, self.device).xp.empty

        def mapped(arrays: Arrays) -> Array:
            run(arrays + (result := empty(shape, dtype),))
            return result if shape else as_result(result)

        return Launch(mapped, constants)

    def _prepare(self, data: Sequence[Array], shape: Sizes, outputs: Layouts) -> Launch:
        layouts = layouts_of(data), layouts_of(self.parameters), outputs
        return _launch(target_for(self.device), self.formula, self.is_single, shape, *layouts)

    def map(self, data: Sequence[Array], shape: Sizes, dtype: DType) -> list[Array]:
        """Each result of the formula at every element of `shape`."""
        if recorded := self._recorded(data, shape, [shape] * len(self.formula.results), dtype):
            return recorded
        kernel, xp = self, Placement(None, self.device).xp
        if (outer := window.get()) is not None and 0 not in shape:
            formula, positions = repositioned(self.formula, shape, outer)
            kernel = Kernel(formula, self.parameters + positions, self.device)
        outputs = [xp.empty(shape, dtype) for _ in self.formula.results]
        kernel._fill(data, shape, outputs)
        return outputs

    def map_into(self, data: Sequence[Array], out: Array) -> None:
        """The formula's one result, into an array that may overlap the operands in any way."""
        if any(_is_unsafe(out, operand) for operand in (*data, *self.parameters)):
            out[...] = self.map(data, out.shape, out.dtype)[0]
        else:
            self._fill(data, out.shape, [out])

    def _fill(self, data: Sequence[Array], shape: Sizes, outputs: Sequence[Array]) -> None:
        run, constants = self._prepare(data, shape, layouts_of(outputs))
        run((*data, *constants(self.parameters), *outputs))

    def total(self, data: Sequence[Array], shape: Sizes, axes: Sizes) -> list[Array]:
        """Each result summed over `axes` in float64, with no array of terms."""
        kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
        sums = self.totals(data, shape, [summed_shape(shape, axes)] * len(self.formula.results))
        return [total.reshape(kept) for total in sums]

    def totals(
        self, data: Sequence[Array], shape: Sizes, shapes: Sequence[Sizes], dtype: DType = FLOAT64
    ) -> list[Array]:
        """Each result summed down to its own shape, which broadcasts to `shape`, in one pass."""
        if recorded := self._recorded(data, shape, shapes, dtype):
            return recorded
        run, constants = self.prepare_totals(data, shape, shapes, dtype)
        return run((*data, *constants(self.parameters)))

    def _recorded(self, data: Sequence[Array], *results: Any) -> list[Array] | None:
        """If any operand is traced, the kernel becomes a node of its graph, and does not run."""
        operands = (*data, *self.parameters)
        for operand in operands:
            if is_traced(operand):
                return operand._record("kernel", self.formula, operands, *results)
        return None

    def prepare_totals(
        self, data: Sequence[Array], shape: Sizes, shapes: Sequence[Sizes], dtype: DType
    ) -> Launch:
        if 0 in shape:
            zeros = Placement(None, self.device).xp.zeros
            return Launch(lambda arrays: [zeros(own, dtype) for own in shapes], lambda arrays: ())
        layouts = layouts_of(data), layouts_of(self.parameters)
        target = target_for(self.device)
        return _totals(target, self.formula, self.is_single, shape, *layouts, tuple(shapes), dtype)


@lru_cache(maxsize=512)
def _totals(
    target: Target,
    formula: Block,
    is_single: bool,
    shape: Sizes,
    data: Layouts,
    parameters: Layouts,
    shapes: tuple[Sizes, ...],
    dtype: DType,
) -> Launch:
    padded = [(1,) * (len(shape) - len(own)) + own for own in shapes]
    sums = tuple(Sum(own, dtype if own == shape else FLOAT64) for own in padded)
    rest, layouts, constants = _planned(target, formula, is_single, shape, data, parameters)
    total = target.prepare_total(rest, shape, tuple(map(Layout._make, data + layouts)), sums)

    def run(arrays: Arrays) -> list[Array]:
        return [cast(r.reshape(own), dtype) for r, own in zip(total(arrays), shapes, strict=True)]

    return Launch(run, constants)


@lru_cache(maxsize=512)
def _launch(
    target: Target,
    formula: Block,
    is_single: bool,
    shape: Sizes,
    data: Layouts,
    parameters: Layouts,
    outputs: Layouts,
) -> Launch:
    if 0 in shape:
        return Launch(lambda arrays: None, lambda arrays: ())
    rest, layouts, constants = _planned(target, formula, is_single, shape, data, parameters)
    inputs, outputs = (tuple(map(Layout._make, own)) for own in (data + layouts, outputs))
    return Launch(target.prepare_map(rest, shape, inputs, outputs), constants)


def _planned(
    target: Target,
    formula: Block,
    is_single: bool,
    shape: Sizes,
    data: Layouts,
    parameters: Layouts,
) -> Stage:
    if not (is_single and is_plain(formula) and _fits_float32(shape, data, parameters)):
        return _hoisted(target, formula, shape, len(data), parameters)
    rest, layouts, constants = _hoisted(target, guarded(formula), shape, len(data), parameters)
    operands = enumerate((*data, *layouts))
    wide = tuple(j for j, (_, _, dtype) in operands if dtype == FLOAT64)
    return with_single(rest, wide), layouts, constants


def _fits_float32(shape: Sizes, data: Layouts, parameters: Layouts) -> bool:
    """Hoisted terms are computed, and guarded, in float64. Other operands must lose nothing."""
    small, _ = worth_hoisting([own for own, _, _ in parameters], shape, bool(data))
    large = (*data, *(own for i, own in enumerate(parameters) if i not in small))
    return all(dtype != FLOAT64 for _, _, dtype in large)


@lru_cache(maxsize=512)
def _hoisted(
    target: Target, formula: Block, shape: Sizes, offset: int, parameters: Layouts
) -> Stage:
    chosen, joint = worth_hoisting([own for own, _, _ in parameters], shape, offset > 0)
    stages = hoist(formula, offset, tuple(offset + i for i in chosen)) if chosen else None
    if not stages or not stages.terms.results:
        return formula, parameters, tuple
    layouts = (Layout.packed(joint, FLOAT64),) * len(stages.terms.results)
    own = tuple(parameters[i] for i in chosen)
    first = _launch(target, stages.terms, False, joint, (), own, layouts)
    read = [position - offset for position in stages.reads]

    def constants(arrays: Arrays) -> Arrays:
        small = tuple([arrays[i] for i in chosen])
        empty = namespace(small[0]).empty
        terms = [empty(joint) for _ in layouts]
        first.run((*first.constants(small), *terms))
        return (*[arrays[i] for i in read], *terms)

    return stages.rest, (*(parameters[i] for i in read), *layouts), constants


def _is_unsafe(out: Array, operand: Array) -> bool:
    """Whether writing to `out` could change an element of the operand before it is read."""
    if on_gpu(out):
        return out.data.mem is operand.data.mem and not _is_same(out, operand, lambda a: a.data.ptr)
    return np.may_share_memory(out, operand) and not _is_same(out, operand, lambda a: a.ctypes.data)


def _is_same(a: Array, b: Array, address: Callable[[Array], int]) -> bool:
    return layouts_of([a]) == layouts_of([b]) and address(a) == address(b)


formula_of = lru_cache(maxsize=256)(compile_ready)


def bind(function: Callable[..., Any], *arrays: Array) -> tuple[Kernel, Sizes]:
    """The kernel of a module-level function that returns a tuple, and the arrays' joint shape."""
    # A NumPy scalar has no memory at which a kernel could read it.
    arrays = tuple(np.asarray(a) if isinstance(a, np.generic) else a for a in arrays)
    shape = broadcast_named(function.__name__, {str(i): a.shape for i, a in enumerate(arrays)})
    device: Device = "gpu" if on_gpu(arrays[0]) else "cpu"
    return Kernel(formula_of(function, len(arrays)), arrays, device), tuple(shape)


def evaluate(function: Callable[..., Any], *arrays: Array, dtype: DType = FLOAT64) -> list[Array]:
    """Map such a function over broadcast arrays."""
    kernel, shape = bind(function, *arrays)
    return kernel.map((), shape, dtype)


def row_sums(function: Callable[..., Any], *arrays: Array) -> list[Array]:
    """Such a function's results, each summed along the last axis."""
    kernel, shape = bind(function, *arrays)
    return kernel.total((), shape, (len(shape) - 1,))
