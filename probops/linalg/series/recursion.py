"""Compiled recursions along a batch of series, and their gradients.

The series go through in chunks of a fixed length, with short ones laid end to end. So a few
compilations serve every length and batch, and what a step needs only for itself stays in the cache.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from probops.arrays.devices import Array
from probops.compilation.functions import jit, value_and_grad
from probops.graph.nodes import untraced
from probops.kernels.llvm.machine import is_enabled

_SHORTEST, _LONGEST = 256, 8192
# A chunk holds no more entries than this of each matrix that changes from step to step.
_MOST_ENTRIES = 2**20


class Lane(NamedTuple):
    """An input: a batch, then an axis of the steps or of 1, then `rank` axes of one step's own."""

    array: Array
    rank: int = 0

    @property
    def batch(self) -> tuple[int, ...]:
        return self.array.shape[: -self.rank - 1]


class Program(Hashable, Protocol):
    """A recursion over one chunk. Equal programs share their compiled code."""

    @property
    def is_reversed(self) -> bool: ...

    @property
    def carry(self) -> tuple[tuple[int, ...], ...]:
        """The shapes of what one step hands to the next."""

    def __call__(self, carry: Any, begins: Array, *lanes: Array) -> tuple[Any, Sequence[Array]]:
        """The last carry and each step's outputs. Where a series `begins`, it ignores the carry."""


class Recursion:
    """A program on lanes of `n` steps, which is not 0."""

    def __init__(self, program: Program, n: int, lanes: Sequence[Lane], *batches: Any) -> None:
        self.program, self.n = program, n
        self.batch = np.broadcast_shapes(*(lane.batch for lane in lanes), *batches)
        self.count = math.prod(self.batch)
        longest = max(1, _MOST_ENTRIES // max(map(math.prod, program.carry), default=1))
        whole = 1 << (self.count * n - 1).bit_length()
        self.length = min(max(_SHORTEST, whole), _LONGEST, longest)
        self.is_long = 2 * n > self.length and (n > _SHORTEST or longest < _SHORTEST)
        self.lanes = lanes
        self.sources = [self._source(lane) for lane in lanes]
        self.checkpoints: dict[tuple[int, int], Any] = {}

    def outputs(self, *, summed: bool = False) -> list[Array]:
        """Each over the batch and the steps, or `summed` along the steps."""
        results: list[Array] = []
        for group, span, outputs in self._forward(np.arange(self.count)):
            results = results or [
                np.zeros((self.count, 1 if summed else self.n, *y.shape[1:])) for y in outputs
            ]
            for result, y in zip(results, outputs, strict=True):
                self._add(result, group, span, y)
        return [y.reshape(self.batch + y.shape[1 + summed :]) for y in results]

    def gradients(self, cotangents: Sequence[Lane], weights: Array | float = 1.0) -> list[Array]:
        """By each lane, of the outputs times their cotangents. A member of weight 0 is skipped.

        Each chunk runs again from the carry that `outputs` left for it, so no history is kept.
        """
        weights = np.broadcast_to(weights, self.batch).ravel()
        members = np.flatnonzero(weights)
        # The checkpoints are those of whole groups, and a short series needs few of them.
        if not self.checkpoints or len(members) < self.count:
            deque(self._forward(members, is_silent=True), maxlen=0)
        size, seeds = len(self.program.carry), [self._source(lane) for lane in cotangents]
        pull = _pullback(self.program, len(self.lanes))
        totals = [np.zeros(array.shape) for array, _ in self.sources]
        for group in self._groups(members):
            adjoint = tuple(map(np.zeros, self.program.carry))
            weight = np.repeat(weights[group], 1 if self.is_long else self.n)
            for span, inputs in self._chunks(group, [*self.sources, *seeds], backwards=True):
                own = np.zeros(len(inputs[0]))
                own[: span.stop - span.start] = weight if self.is_long else weight[span]
                carry = self.checkpoints[group[0], span.start]
                found = untraced(pull, *carry, *inputs, own, *adjoint)[1]
                adjoint = found[:size]
                for total, (_, rows), y in zip(totals, self.sources, found[size:], strict=True):
                    self._add(total, rows[group], span, y)
        return [y.reshape(lane.array.shape) for y, lane in zip(totals, self.lanes, strict=True)]

    def _forward(
        self, members: Array, is_silent: bool = False
    ) -> Iterator[tuple[Array, slice, Any]]:
        """Each chunk's outputs. For the checkpoints alone, a group's last chunk need not run."""
        run = _compiled(self.program)
        for group in self._groups(members):
            carry = tuple(map(np.zeros, self.program.carry))
            for span, inputs in self._chunks(group, self.sources):
                self.checkpoints[group[0], span.start] = carry
                if not is_silent or span.stop < len(group) * self.n:
                    carry, outputs = untraced(run, *carry, *inputs)
                    yield group, span, outputs

    def _source(self, lane: Lane) -> tuple[Array, Array]:
        """Its own members along one axis, and which of them each member of the batch reads."""
        count = math.prod(lane.batch)
        rows = np.broadcast_to(np.arange(count).reshape(lane.batch), self.batch).ravel()
        return lane.array.reshape((count, *lane.array.shape[len(lane.batch) :])), rows

    def _groups(self, members: Array) -> Iterator[Array]:
        size = 1 if self.is_long else max(1, self.length // self.n)
        return (members[i : i + size] for i in range(0, len(members), size))

    def _in_order(self, array: Array, axis: int) -> Array:
        return np.flip(array, axis) if self.program.is_reversed else array

    def _chunks(
        self, group: Array, sources: Sequence[tuple[Array, Array]], backwards: bool = False
    ) -> Iterator[tuple[slice, list[Array]]]:
        """The steps of these members, end to end. What is constant may keep its one row."""
        total = len(group) * self.n
        begins = np.zeros(total, bool)
        begins[:: self.n] = True
        runs = [begins]
        for array, rows in sources:
            if self.is_long or (array.ndim > 2 and array.shape[:2] == (1, 1)):
                runs.append(self._in_order(array[rows[group[0]]], 0))
            else:
                own = np.repeat(self._in_order(array[rows[group]], 1), self.n // array.shape[1], 1)
                runs.append(own.reshape((total, *array.shape[2:])))
        for start in range(0, total, self.length)[:: -1 if backwards else 1]:
            span = slice(start, min(start + self.length, total))
            inputs = [run[span] if len(run) == total else run for run in runs]
            if (lack := start + self.length - total) > 0 and is_enabled():
                # Each step of padding is the last one again, as a series of its own.
                inputs = [
                    np.concatenate([x, np.repeat(x[-1:], lack, 0)]) if len(run) == total else x
                    for x, run in zip(inputs, runs, strict=True)
                ]
                inputs[0][-lack:] = True
            yield span, inputs

    def _add(self, total: Array, rows: Array, span: slice, chunk: Array) -> None:
        """To these rows of a total, which may be over all their steps."""
        chunk, total = chunk[: span.stop - span.start], self._in_order(total, 1)
        if len(rows) > 1 and total.shape[:2] != (1, 1):
            chunk = chunk.reshape((len(rows), self.n, *chunk.shape[1:]))
            np.add.at(total, rows, chunk if total.shape[1] > 1 else chunk.sum(1, keepdims=True))
        elif total.shape[1] > 1:
            total[rows[0], span] += chunk
        else:
            total[rows[0], 0] += chunk.sum(axis=0)


@lru_cache(maxsize=128)
def _compiled(program: Program) -> Callable[..., Any]:
    size = len(program.carry)
    return jit(lambda *arrays: program(arrays[:size], *arrays[size:]))


@lru_cache(maxsize=128)
def _pullback(program: Program, lanes: int) -> Callable[..., Any]:
    size = len(program.carry)
    stop = size + 1 + lanes

    def paired(*arrays: Array) -> Array:
        carry, outputs = program(arrays[:size], *arrays[size:stop])
        *seeds, weights = arrays[stop : len(arrays) - size]
        terms = (weights * seed * y for seed, y in zip(seeds, outputs, strict=False))
        ends = (end * adjoint for end, adjoint in zip(carry, arrays[-size:], strict=True))
        return sum(term.sum() for term in (*terms, *ends))

    return value_and_grad(paired, (*range(size), *range(size + 1, stop)))
