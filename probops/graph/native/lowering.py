"""From a fused graph to steps over buffers: where each array lies, and which loops fill it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from probops.arrays.devices import Array
from probops.formula.graph import Block
from probops.formula.rewrite import compile_ready, cost, reads_position
from probops.graph.native import lapack
from probops.graph.native.steps import (
    IDENTITY,
    SLAB,
    Buffer,
    Fill,
    Indexed,
    Loop,
    Repeat,
    Request,
    Routine,
    Shared,
    Step,
    vector_axis,
)
from probops.graph.native.unrolling import in_one_pass, unrolled
from probops.graph.nodes import Graph, Node, Sizes
from probops.graph.plain import call_opaque

Value: TypeAlias = Any
"""A `Buffer`; an `Indexed` one, which nothing has gathered yet; or a constant's NumPy array."""

COPY = compile_ready(lambda x: [x], 1)
# Each array starts on a cache line. Scalars need not, and a scan has many.
_LINE = 8
# The most elements that a loop takes in one turn.
_TURN = 16
# Each sum into one entry waits for the last, so this many runs of equal indices take turns.
_RUNS = 8
# Work is counted in additions, with this many for the memory of each element.
_MEMORY_COST = 4
# Waking a thread takes as long as a slab's work. Python looks for interrupts after a period's.
_SLAB_WORK, _MOST_SLABS, _PERIOD_WORK = 2**22, 256, 2**27


class Lowering:
    """Each kind of node is a method, which adds steps and returns the node's outputs."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        # The workspace starts with the number of the step to resume at.
        self.size, self.pool_size, self.depth = 1, 0, 0
        self.pool: list[tuple[Buffer, Array]] = []
        self._whole: dict[bytes, Buffer] = {}
        self._placed: dict[tuple[int, int], tuple[Buffer, Array]] = {}

    def run(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        def step(node: Node, inputs: list[Value]) -> list[Value]:
            rule = lapack.RULES.get(node.kind) or getattr(Lowering, f"_{node.kind}")
            outputs = rule(self, node, *inputs)
            return outputs if type(outputs) is list else [outputs]

        return graph.replay(arguments, step)

    # Memory.

    def new(self, shape: Sizes, last: int = -1) -> Buffer:
        """In the workspace, with that axis innermost and the others in their order."""
        size = math.prod(shape)
        offset = self.size if size == 1 else -(-self.size // _LINE) * _LINE
        self.size = offset + size
        return Buffer(False, offset, shape, _packed(shape, last))

    def buffer(self, value: Value, last: int = -1) -> Buffer:
        """The value in memory. If it is not there yet, `last` becomes its innermost axis."""
        if isinstance(value, Buffer):
            return value
        if isinstance(value, Indexed):
            return self.copied(value, self.new(value.base.shape, last))
        last = last if sum(n > 1 for n in value.shape) > 1 and last >= -value.ndim else -1
        if (key := (id(value), last)) not in self._placed:
            stored = value[(*(slice(None) if step else slice(1) for step in value.strides), ...)]
            offset = self.pool_size if stored.size == 1 else -(-self.pool_size // _LINE) * _LINE
            self.pool_size = offset + stored.size
            own = Buffer(True, offset, stored.shape, _packed(stored.shape, last))
            self.pool.append((own, stored))
            self._placed[key] = own.spread(value.shape), value
        return self._placed[key][0]

    def copied(self, value: Value, target: Buffer, adds: bool = False) -> Buffer:
        self.loop(COPY, target.shape, [value], [(Indexed(target), adds)])
        return target

    # Loops.

    def loop(
        self,
        formula: Block,
        shape: Sizes,
        inputs: Sequence[Value],
        outputs: Sequence[tuple[Indexed, bool]],
        combine: str = "sum",
    ) -> None:
        if 0 in shape:
            return
        axis = vector_axis(shape)
        last = -1 if axis is None else axis - len(shape)
        own = [v if isinstance(v, Indexed) else Indexed(self.buffer(v, last)) for v in inputs]
        reads = [value.spread(shape) for value in own]
        writes = [(target.spread(shape), adds) for target, adds in outputs]
        is_cheap = math.prod(shape) * cost(formula) < 16 and math.prod(shape) <= 4
        if is_cheap or any(target.indices for target, _ in writes):
            axis = None  # Equal indices in the lanes of one vector would lose a term.
        loop = in_one_pass(Loop(formula, shape, reads, writes, axis, combine))
        if self.depth or not self._share(loop):
            self.steps.append(loop)

    def _share(self, loop: Loop) -> bool:
        """Cut a large loop into slabs, by its shape alone, so that threads change no result."""
        size, axis = math.prod(loop.shape), int(np.argmax(loop.shape or (1,)))
        summed = [
            i for i, (y, _) in enumerate(loop.outputs) if loop.shape and not y.base.strides[axis]
        ]
        kept = [
            tuple(
                n if step else 1
                for n, step in zip(loop.shape, loop.outputs[i][0].base.strides, strict=True)
            )
            for i in summed
        ]
        # Each slab needs its own copy of the sums that run along that axis.
        slabs = min(
            work_of([loop]) // _SLAB_WORK,
            _MOST_SLABS,
            *(size // (8 * math.prod(own)) for own in kept),
        )
        if slabs < 2 or any(y.indices for y, _ in loop.outputs) or reads_position(loop.formula):
            return False
        length = loop.shape[axis]
        step = -(-length // slabs)
        step = -(-step // _TURN) * _TURN if axis == loop.axis else step
        slabs = -(-length // step)

        def cut(buffer: Buffer) -> Buffer:
            return buffer._replace(moves=(*buffer.moves, (SLAB, step * buffer.strides[axis])))

        copies = {i: self.new((slabs, *own)) for i, own in zip(summed, kept, strict=True)}
        self.steps += [Fill(own, IDENTITY[loop.combine]) for own in copies.values()]
        outputs = [
            (Indexed(copies[i].at(SLAB).spread(loop.shape)), True)
            if i in copies
            else (y.viewed(cut), adds)
            for i, (y, adds) in enumerate(loop.outputs)
        ]
        whole = loop._replace(inputs=[x.viewed(cut) for x in loop.inputs], outputs=outputs)
        self.steps.append(Shared(whole, axis, step, slabs))
        for i, own in copies.items():
            target = loop.outputs[i][0].base._replace(shape=own.shape[1:])
            self.loop(COPY, own.shape, [own], [(Indexed(target), True)], loop.combine)
        return True

    def _results(
        self, formula: Block, shape: Sizes, inputs: Sequence[Value], node: Node, combine: str
    ) -> list[Buffer]:
        axis, outputs = vector_axis(shape), []
        for own in node.types:
            last = -1 if axis is None or len(shape) - axis > len(own.shape) else axis - len(shape)
            target = self.new(own.shape, last)
            if is_summed := target.size != math.prod(shape):
                self.steps.append(Fill(target, IDENTITY[combine]))
            outputs.append((Indexed(target), is_summed))
        self.loop(formula, shape, inputs, outputs, combine)
        return [target.base for target, _ in outputs]

    @contextmanager
    def repeating(
        self,
        length: int,
        is_reversed: bool = False,
        flag: Buffer | None = None,
        held: Sequence[Buffer] = (),
    ) -> Iterator[int]:
        """The steps that are added within are repeated. Gives the place of their counter."""
        counter, outer, self.steps = self.new(()).offset, self.steps, []
        self.depth += 1
        yield counter
        self.depth -= 1
        turns = _PERIOD_WORK // (work_of(self.steps) + 1)
        period = 2 ** int(math.log2(turns or 1)) if turns < length else 0
        outer.append(Repeat(counter, length, self.steps, is_reversed, flag, period, held))
        self.steps = outer

    # The kinds of node.

    def _constant(self, node: Node) -> Value:
        return node.data

    def _map(self, node: Node, *inputs: Value) -> list[Buffer]:
        return self._results(node.data.formula, node.data.shape, inputs, node, "sum")

    def _max(self, node: Node, x: Value) -> list[Buffer]:
        return self._results(COPY, node.inputs[0].shape, [x], node, "max")

    def _slice(self, node: Node, x: Value) -> Buffer:
        return self.buffer(x).sliced(node.data)

    def _transpose(self, node: Node, x: Value) -> Value:
        if isinstance(x, Indexed):
            return x.viewed(lambda own: own.transposed(node.data))
        return self.buffer(x).transposed(node.data)

    def _reshape(self, node: Node, x: Value) -> Buffer:
        x, shape = self.buffer(x), node.types[0].shape
        long = [(n, stride) for n, stride in zip(x.shape, x.strides, strict=True) if n != 1]
        if [n for n, _ in long] == [n for n in shape if n != 1]:
            strides = iter(stride for _, stride in long)
            return x._replace(
                shape=shape, strides=tuple(0 if n == 1 else next(strides) for n in shape)
            )
        if [stride for _, stride in long] != list(_packed(tuple(n for n, _ in long), -1)):
            x = self.copied(x, self.new(x.shape))
        return x._replace(shape=shape, strides=_packed(shape, -1))

    def _assemble(self, node: Node, *pieces: Value) -> Buffer:
        target = self.new(node.types[0].shape)
        adds = not _tile(node.data, target.shape)
        if adds:
            self.steps.append(Fill(target, 0))
        for ranges, piece in zip(node.data, pieces, strict=True):
            self.copied(piece, target.sliced(ranges), adds)
        return target

    def _indexed(self, x: Buffer, indices: Sequence[Value], shape: Sizes) -> Indexed:
        """``x[indices]``, which has that shape."""
        rest = x.strides[len(indices) :]
        base = x._replace(shape=shape, strides=(0,) * (len(shape) - len(rest)) + rest)
        pairs = list(zip(indices, x.strides, strict=False))
        if all(isinstance(index, np.ndarray) for index in indices):
            pairs = [(self._offsets(sum(index * stride for index, stride in pairs)), 1)]
        own = [(self.buffer(index), stride) for index, stride in pairs]
        pad = (0,) * len(rest)
        return Indexed(
            base, tuple((i._replace(shape=shape, strides=i.strides + pad), s) for i, s in own)
        )

    def _offsets(self, values: Array) -> Buffer:
        strides = _packed(values.shape, -1)
        room = np.zeros(_TURN * max(strides, default=0), np.int64)
        whole = np.concatenate([values.astype(np.int64).reshape(-1), room])
        if (key := whole.tobytes()) not in self._whole:
            self._whole[key] = self.buffer(whole.view(np.float64))
        return self._whole[key]._replace(shape=values.shape, strides=strides, is_whole=True)

    def _take(self, node: Node, x: Value, *indices: Value) -> Indexed:
        return self._indexed(self.buffer(x), indices, node.types[0].shape)

    def _scatter_add(self, node: Node, values: Value, *indices: Value) -> Buffer:
        target, shape = self.new(node.types[0].shape), node.inputs[0].shape
        self.steps.append(Fill(target, 0))
        places, is_sorted = indices[0], False
        if len(shape) == len(indices) == 1 and isinstance(places, np.ndarray) and places.ndim == 1:
            is_sorted = (places[1:] == places[:-1]).sum() > max(len(places) / 2, _TURN)
        if not is_sorted:
            self.loop(COPY, shape, [values], [(self._indexed(target, indices, shape), True)])
            return target
        terms, length = self.buffer(values), len(places) // _RUNS
        (step,), end = terms.strides, length * _RUNS
        runs = terms._replace(shape=(length, _RUNS), strides=(step, step * length))
        rest = terms.sliced([range(end, len(places))])
        for own, index in (runs, places[:end].reshape(_RUNS, length).T), (rest, places[end:]):
            self.loop(COPY, own.shape, [own], [(self._indexed(target, [index], own.shape), True)])
        return target

    def _scan(self, node: Node, *inputs: Value) -> list[Buffer]:
        body, carries, slices, length, is_reversed, is_while = node.data
        first = self.size
        carry = [self.new(own.shape) for own in node.types[:carries]]
        held = range(first, self.size)
        for value, target in zip(inputs, carry, strict=False):
            self.copied(value, target)
        # The maps that read a stack of small arrays run along its first axis.
        ys = [self.new(y.shape, vector_axis(y.shape) or 0) for y in node.types[carries:]]
        xs = [self.buffer(x) for x in inputs[carries : carries + slices]]
        read = [self.buffer(v) if isinstance(v, Indexed) else v for v in inputs[carries + slices :]]
        flag = carry[0] if is_while else None
        if formula := unrolled(body):
            with self.repeating(length, is_reversed, flag, _entries(carry)) as counter:
                reads = _entries([*carry, *(x.at(counter) for x in xs), *map(self.buffer, read)])
                writes = _entries([*carry, *(y.at(counter) for y in ys)])
                self.loop(formula, (), reads, [(Indexed(y), False) for y in writes])
            return [*carry, *ys]
        with self.repeating(length, is_reversed, flag) as counter:
            results = self.run(body, [*carry, *(x.at(counter) for x in xs), *read])
            for value, stack in zip(results[carries:], ys, strict=True):
                self.copied(value, stack.at(counter))
            moves = []
            for value, target in zip(results, carry, strict=False):
                if (own := self.buffer(value)) != target:
                    # What lies in the carry must be saved before any of that is overwritten.
                    is_held = not own.is_constant and own.offset in held
                    moves.append(
                        (self.copied(own, self.new(own.shape)) if is_held else own, target)
                    )
            for own, target in moves:
                self.copied(own, target)
        return [*carry, *ys]

    def _opaque(self, node: Node, *inputs: Value) -> list[Buffer]:
        arrays = [self.buffer(value) for value in inputs]
        outputs = [self.new(own.shape) for own in node.types]
        flag = arrays[-1] if node.data.is_guarded else None
        self.steps += [Fill(own, 0) for own in outputs if flag]
        self.steps.append(Request(partial(_answer, node, arrays, outputs), flag))
        return outputs


def _entries(arrays: Sequence[Buffer]) -> list[Buffer]:
    return [entry for array in arrays for entry in array.entries()]


def _answer(node: Node, inputs: list[Buffer], outputs: list[Buffer], workspace: Any) -> None:
    results = call_opaque(node, [workspace.view(own) for own in inputs])
    for own, result in zip(outputs, results, strict=True):
        workspace.view(own)[...] = result


def work_of(steps: Sequence[Step]) -> int:
    total = 0
    for step in steps:
        if isinstance(step, Loop):
            memory = _MEMORY_COST * (len(step.inputs) + len(step.outputs))
            total += (
                math.prod(step.shape)
                * (cost(step.formula) + memory)
                * (1 if step.axis is not None else 4)
            )
        elif isinstance(step, Repeat):
            total += step.length * work_of(step.steps)
        elif isinstance(step, Routine):
            total += int(max(own.size for own in step.arguments) ** 1.5)
    return total


def _packed(shape: Sizes, last: int) -> Sizes:
    strides, step = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda a: (a == last % len(shape), a), reverse=True):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def _tile(places: Sequence[Sequence[range]], shape: Sizes) -> bool:
    """Whether these slices cover the shape side by side, along one axis."""
    cut = {axis for own in places for axis, r in enumerate(own) if r != range(shape[axis])} or {0}
    if len(cut) > 1 or not shape:
        return False
    (axis,), end = cut, 0
    for own in sorted((own[axis] for own in places if own[axis]), key=lambda r: r.start):
        if own != range(end, end := end + len(own)):
            return False
    return end == shape[axis]
