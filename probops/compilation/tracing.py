"""One trace of a function, compiled: from the leaves of its arguments to its result."""

from __future__ import annotations

import inspect
import itertools
import math
import pickle
from collections.abc import Callable, Sequence
from operator import itemgetter
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.devices import Array, Placement, join
from probops.compilation.arguments import Leaves, refilled
from probops.graph import operations as op
from probops.graph.compiler import compiled, runnable
from probops.graph.control import key_words
from probops.graph.nodes import Graph, Trace, Traced, parameter

if TYPE_CHECKING:
    from numpy.random import Generator

_drawing_calls = itertools.count()
"""Advances around each call's draws, so that a trace can tell if another thread may have drawn."""


class Executable:
    """It serves every call whose arguments have the key of those that it was traced with."""

    def __init__(
        self, function: Callable[..., Any], call: Any, leaves: Leaves, is_bounded: bool
    ) -> None:
        asked = {
            f"array {i + 1}": Placement(None, own.device) for i, own in enumerate(leaves.forms)
        }
        device = join(leaves.name, asked).device
        first = _Recording(function, call, leaves, is_bounded)
        self.sources: list[Any] = [first.position_of(source) for source, _ in first.trace.draws]
        self.shapes = [key.shape for _, key in first.trace.draws]
        self.words: list[Array | None] = [None] * len(self.sources)
        if any(source is not None and type(source) is not int for source in self.sources):
            self._fix_seeded(_Recording(function, call, leaves, is_bounded))
        self.result, self.call = first.result, first.call
        device = "gpu" if "gpu" in (device, first.trace.device) else "cpu"
        self.run = (
            compiled(first.graph, device) if is_bounded else runnable(first.graph, device, True)
        )
        self.pack: Callable[[list[Array]], Any] = self.packed
        if isinstance(self.result, Traced):
            self.pack = itemgetter(0)
        elif type(self.result) is tuple and all(isinstance(y, Traced) for y in self.result):
            self.pack = self.packed if first.checks else tuple

    def _fix_seeded(self, second: _Recording) -> None:
        """A generator that the function makes is new in each trace. If seeded, its keys stay."""
        others = [source for source, _ in second.trace.draws]
        is_seeded = [
            type(own) is not int and own is not other and _state(own) == _state(other)
            for own, other in zip(self.sources, others, strict=True)
        ]
        for i in np.flatnonzero(is_seeded):
            self.words[i] = key_words(self.sources[i], self.shapes[i])

    def __call__(self, leaves: Leaves) -> Any:
        next(_drawing_calls)
        keys = [
            key_words(leaves.generators[source] if type(source) is int else source, shape)
            if words is None
            else words
            for source, shape, words in zip(self.sources, self.shapes, self.words, strict=True)
        ]
        next(_drawing_calls)
        return self.packed(self.run([*leaves.arrays, *keys]), leaves.generators)

    def packed(self, arrays: Sequence[Array], generators: Sequence[Generator] = ()) -> Any:
        def generator(own: Generator) -> Generator:
            stand_ins = Leaves(self.call, "").generators
            return generators[stand_ins.index(own)] if own in stand_ins else own

        return refilled(self.result, iter(arrays).__next__, generator)


class _Recording:
    """The function's graph. Its parameters are the arrays, then the key of each draw."""

    def __init__(
        self, function: Callable[..., Any], call: Any, leaves: Leaves, is_bounded: bool
    ) -> None:
        self.stand_ins = [np.random.default_rng(0) for _ in leaves.generators]
        watched = [*self.stand_ins, *_generators_read_by(function)]
        states, calls = [own.bit_generator.state for own in watched], next(_drawing_calls)
        self.trace = Trace() if is_bounded else Trace(math.inf)
        self.trace.run(self._record, function, call, leaves)
        is_alone = next(_drawing_calls) == calls + 1  # Or another thread may have drawn.
        for own, state in zip(watched, states, strict=True):
            if _state(own) != pickle.dumps(state) and (is_alone or own in self.stand_ins):
                own.bit_generator.state = state
                raise TypeError(
                    "a Generator's own methods run only while tracing, so every call would get the "
                    "same numbers. Write po.Normal(0, 1).sample(shape, rng) for rng.normal(...), "
                    "or pass the draws as an argument."
                )

    def _record(self, function: Callable[..., Any], call: Any, leaves: Leaves) -> None:
        params = [parameter(own.type) for own in leaves.forms]
        self.call = args, options = refilled(
            call, iter(params).__next__, lambda own: self.stand_ins[leaves.generators.index(own)]
        )
        self.result = function(*args, **options)
        results = lifted(Leaves(self.result, "the result of a compiled function"))
        self.checks = [
            op.exactness(x) for x in params if x.dtype.kind in "iu" and x.dtype.itemsize == 8
        ]
        self.graph = Graph([*params, *(key for _, key in self.trace.draws)], results + self.checks)

    def position_of(self, source: Any) -> Any:
        """Among the generators that are passed, or else the source itself."""
        return self.stand_ins.index(source) if source in self.stand_ins else source


def lifted(leaves: Leaves) -> list[Traced]:
    pairs = zip(leaves.arrays, leaves.forms, strict=True)
    return [op.weakened(op.lift(array), own.type.is_weak) for array, own in pairs]


def _state(source: Any) -> bytes:
    return pickle.dumps(np.random.default_rng(source).bit_generator.state)


def _generators_read_by(function: Callable[..., Any]) -> list[Generator]:
    """Those among the globals and the closure of the function itself."""
    if not inspect.isfunction(own := inspect.unwrap(function)):
        return []
    values = [own.__globals__.get(name) for name in own.__code__.co_names]
    values += [cell.cell_contents for cell in own.__closure__ or () if cell != _EMPTY]
    return [value for value in values if isinstance(value, np.random.Generator)]


_EMPTY = CellType()
