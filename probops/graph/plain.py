"""The plain driver: a graph node by node on NumPy or CuPy. It is the native driver's reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from probops.arrays import matrices
from probops.arrays.devices import FLOAT64, Array, Device, Placement, cast, move
from probops.graph.nodes import Graph, Node, Sizes
from probops.graph.operations import as_slices
from probops.kernels import Kernel, numpy_target
from probops.kernels.layout import Sum

# Below this many elements, NumPy is done before a kernel would be compiled.
_WORTH_COMPILING = 2**17


class Plain:
    """Runs graphs on float64 arrays of one device. Each kind of node is a method."""

    def __init__(self, device: Device, least_compiled: int = _WORTH_COMPILING) -> None:
        self.least_compiled = least_compiled
        self.device, self.xp = device, Placement(None, device).xp
        self.constants: dict[tuple[Node, Any], Array] = {}

    def run(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        return graph.replay(arrays, self.step)

    def step(self, node: Node, inputs: list[Array]) -> Sequence[Array]:
        with np.errstate(all="ignore"):
            outputs = getattr(self, node.kind)(node, *inputs)
        return [self.xp.asarray(y) for y in (outputs if type(outputs) is list else [outputs])]

    def constant(self, node: Node) -> Array:
        if self.device == "cpu":
            return node.data
        key = node, self.xp.cuda.runtime.getDevice()
        if key not in self.constants:
            self.constants[key] = move(node.data, self.device)
        return self.constants[key]

    def map(self, node: Node, *operands: Array) -> list[Array]:
        (formula, shape), shapes = node.data, [own.shape for own in node.types]
        if self.device == "gpu" or not 0 < math.prod(shape) < self.least_compiled:
            return Kernel(formula, operands, self.device).totals((), shape, shapes)
        sums = tuple(Sum(_padded(own, len(shape)), FLOAT64) for own in shapes)
        outputs = numpy_target.prepare_total(formula, shape, (), sums)(operands)
        return [output.reshape(own) for output, own in zip(outputs, shapes, strict=True)]

    def max(self, node: Node, x: Array) -> Array:
        axes = tuple(axis for axis, size in enumerate(node.types[0].shape) if size == 1)
        return x.max(axis=axes, keepdims=True)

    def cumsum(self, node: Node, x: Array) -> Array:
        return self.xp.cumsum(x, axis=0)

    def slice(self, node: Node, x: Array) -> Array:
        return x[as_slices(node.data)]

    def transpose(self, node: Node, x: Array) -> Array:
        return x.transpose(node.data)

    def reshape(self, node: Node, x: Array) -> Array:
        return x.reshape(node.types[0].shape)

    def assemble(self, node: Node, *pieces: Array) -> Array:
        result = self.xp.zeros(node.types[0].shape)
        for ranges, piece in zip(node.data, pieces, strict=True):
            result[as_slices(ranges)] += piece
        return result

    def take(self, node: Node, x: Array, *indices: Array) -> Array:
        return x[tuple(index.astype(np.intp) for index in indices)]

    def scatter_add(self, node: Node, values: Array, *indices: Array) -> Array:
        shape, places = node.types[0].shape, self.xp.zeros((), np.intp)
        if not values.size:
            return self.xp.zeros(shape)
        for size, index in zip(shape, indices, strict=False):
            places = places * size + index.astype(np.intp)
        width = math.prod(shape[len(indices) :])
        places = places.reshape(-1, 1) * width + self.xp.arange(width)
        return matrices.sum_by(places.reshape(-1), values.reshape(-1), math.prod(shape)).reshape(
            shape
        )

    def matmul(self, node: Node, a: Array, b: Array) -> Array:
        return a @ b

    def cholesky(self, node: Node, a: Array) -> Array:
        xp = self.xp
        lower = matrices.cholesky(xp.tril(a) + matrices.transposed(xp.tril(a, -1)))
        is_sound = xp.asarray((matrices.diagonal_of(lower) > 0).all(axis=-1))
        return xp.where(is_sound[..., None, None], lower, math.nan)

    def cholesky_inverse(self, node: Node, lower: Array) -> Array:
        solve = partial(matrices.solve_triangular, self.xp.tril(lower), lower=True)
        half = matrices.by_columns(solve, lower.shape[:-2], self.xp.eye(lower.shape[-1]))
        return matrices.transposed(half) @ half

    def solve_triangular(self, node: Node, a: Array, b: Array) -> Array:
        a = self.xp.tril(a) if node.data else self.xp.triu(a)
        return matrices.by_columns(
            lambda vectors: matrices.solve_triangular(a, vectors, node.data), a.shape[:-2], b
        )

    def solve(self, node: Node, a: Array, b: Array) -> list[Array]:
        xp = self.xp
        if not a.size:
            return [b, xp.ones(a.shape[:-2]), xp.zeros(a.shape[:-2])]
        sign, size = map(xp.asarray, xp.linalg.slogdet(a))
        is_regular = xp.asarray(xp.isfinite(size))[..., None, None]
        x = xp.linalg.solve(xp.where(is_regular, a, xp.eye(a.shape[-1])), b) if b.size else b
        return [xp.where(is_regular, x, math.nan), xp.where(xp.isnan(size), math.nan, sign), size]

    def scan(self, node: Node, *inputs: Array) -> list[Array]:
        body, carries, slices, length, is_reversed, is_while = node.data
        carry, xs = inputs[:carries], inputs[carries : carries + slices]
        ys = [self.xp.empty(own.shape) for own in node.types[carries:]]
        for turn in range(length)[:: -1 if is_reversed else 1]:
            if is_while and not carry[0]:
                break
            results = self.run(
                body, [*carry, *(x[turn, ...] for x in xs), *inputs[carries + slices :]]
            )
            carry = tuple(results[:carries])
            for stack, y in zip(ys, results[carries:], strict=True):
                stack[turn, ...] = y
        return [*carry, *ys]

    def opaque(self, node: Node, *inputs: Array) -> list[Array]:
        if node.data.is_guarded and not inputs[-1]:
            return [self.xp.zeros(own.shape) for own in node.types]
        pairs = zip(call_opaque(node, inputs), node.types, strict=True)
        return [
            self.xp.broadcast_to(cast(self.xp.asarray(y), FLOAT64), own.shape) for y, own in pairs
        ]


def call_opaque(node: Node, arrays: Sequence[Array]) -> Sequence[Array]:
    """The node's function, on its inputs in the dtypes that they report."""
    pairs = list(zip(arrays, node.inputs, strict=True))[: -1 if node.data.is_guarded else None]
    with np.errstate(all="ignore"):
        return node.data.function(*(cast(array, value.dtype) for array, value in pairs))


def _padded(shape: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(shape)) + shape
