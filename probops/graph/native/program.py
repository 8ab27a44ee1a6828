"""A graph that is compiled for this CPU, and the workspaces that it runs in."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from operator import call

import numpy as np

from probops.arrays.devices import FLOAT64, Array, DType, cast
from probops.graph.native.codegen import Source
from probops.graph.native.lowering import Lowering
from probops.graph.native.steps import Buffer, Request, Shared
from probops.graph.nodes import Graph
from probops.kernels.llvm import machine
from probops.runtime.settings import settings
from probops.runtime.threads import run_tasks

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_Slab = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
# Between calls, a program keeps so many workspaces, and more than one only within so many bytes.
_MOST_IDLE, _IDLE_BYTES = 16, 2**28
_LARGEST_KEPT = 2**30


class Program:
    """Its inputs are copied in and its results out, so no call sees another's arrays."""

    def __init__(self, graph: Graph, dtypes: Sequence[DType]) -> None:
        lowering = Lowering()
        self.inputs = [lowering.new(param.shape) for param in graph.params]
        self.outputs = [lowering.buffer(y) for y in lowering.run(graph, self.inputs)]
        self.dtypes = dtypes
        self.size, self.constants = lowering.size, _aligned(lowering.pool_size)
        for buffer, values in lowering.pool:
            _view(self.constants, buffer, buffer.offset)[...] = values

        source = Source(lowering.steps, machine.current())
        self.pauses = source.pauses
        shared = [number for number, own in enumerate(self.pauses, 1) if isinstance(own, Shared)]
        self.native = machine.current().load(source.text, "run", *(f"slab{n}" for n in shared))
        self.entry = _Entry(self.native.address)
        self.slabs = dict(zip(shared, map(_Slab, self.native.others), strict=True))
        self.idle: list[Workspace] = []
        is_kept = 8 * self.size <= _LARGEST_KEPT
        self.most_idle = max(is_kept, min(_MOST_IDLE, _IDLE_BYTES // (8 * self.size + 1)))

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(self)
        if len(arrays) == 1:  # One argument, a value and a gradient: loops would double the time.
            workspace.inputs[0][...] = arrays[0]
        else:
            for place, array in zip(workspace.inputs, arrays, strict=True):
                place[...] = array
        while number := workspace.proceed():
            self._answer(number, workspace)
        readers = workspace.readers
        results = [readers[0](), readers[1]()] if len(readers) == 2 else [*map(call, readers)]
        if len(self.idle) < self.most_idle:
            self.idle.append(workspace)
        return results

    def _answer(self, number: int, workspace: Workspace) -> None:
        pause = self.pauses[number - 1]
        if isinstance(pause, Request):
            pause.handle(workspace)
        elif pause is not None:
            # A worker that a second interrupt leaves running holds the code and the memory.
            def run(slab: int, held: object = (self.native, workspace)) -> None:
                self.slabs[number](*workspace.addresses, slab)

            run_tasks([[partial(run, slab)] for slab in range(pause.slabs)], settings.threads)


class Workspace:
    """The memory of one call at a time."""

    def __init__(self, program: Program) -> None:
        self.memory, self.constants = _aligned(program.size), program.constants
        self.addresses = [ctypes.c_void_p(a.ctypes.data) for a in (self.memory, self.constants)]
        self.memory[0] = 0
        self.proceed = partial(program.entry, *self.addresses)
        self.inputs = list(map(self.view, program.inputs))
        self.readers = list(map(_reader, map(self.view, program.outputs), program.dtypes))

    def view(self, buffer: Buffer) -> Array:
        turns = self.memory.view(np.int64)
        offset = buffer.offset + sum(int(turns[place]) * step for place, step in buffer.moves)
        return _view(self.constants if buffer.is_constant else self.memory, buffer, offset)


def _reader(view: Array, dtype: DType) -> Callable[[], Array]:
    """What gives a result: a new array, or a scalar if it has no axes."""
    if dtype == FLOAT64:
        return view.copy if view.ndim else partial(view.__getitem__, ())
    return lambda: np.array(cast(view, dtype), order="C", copy=None)[()]


def _aligned(size: int) -> Array:
    """On a cache line. Pages that no step writes to are never given memory."""
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data // 8 % 8 :]


def _view(memory: Array, buffer: Buffer, offset: int) -> Array:
    if not buffer.size:
        return np.empty(buffer.shape)
    return np.ndarray(buffer.shape, FLOAT64, memory, 8 * offset, [8 * n for n in buffer.strides])
