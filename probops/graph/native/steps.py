"""What a native program is made of. Every size and place is fixed when it is compiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from operator import mul
from typing import Any, NamedTuple, TypeAlias

from probops.formula.graph import Block
from probops.graph.nodes import Sizes

IDENTITY = {"sum": 0.0, "max": -math.inf}
"""For each way in which a loop combines its terms."""
# From this length on, the last axis fills the vectors well enough to spare a transposed layout.
_FULL_ROW = 24


class Buffer(NamedTuple):
    """An array of float64 in the workspace or among the constants. Places count elements."""

    is_constant: bool
    offset: int
    shape: Sizes
    strides: Sizes
    moves: tuple[tuple[int, int], ...] = ()
    """The place of each loop's counter in the workspace, and how far a turn moves this array."""
    is_whole: bool = False
    """Whether it holds int64 instead: indices, with valid ones past the end for a last vector."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def spread(self, shape: Sizes) -> Buffer:
        """Broadcast to that shape."""
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + (*own,))

    def sliced(self, ranges: Sequence[range]) -> Buffer:
        pairs = list(zip(ranges, self.strides, strict=True))
        return self._replace(
            offset=self.offset + sum(own.start * stride for own, stride in pairs if own),
            shape=tuple(map(len, ranges)),
            strides=tuple(own.step * stride for own, stride in pairs),
        )

    def transposed(self, axes: Sequence[int]) -> Buffer:
        shape, strides = (tuple(own[axis] for axis in axes) for own in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def entries(self) -> list[Buffer]:
        """Each as an array of no axes."""
        steps = (sum(map(mul, at, self.strides)) for at in product(*map(range, self.shape)))
        return [self._replace(offset=self.offset + step, shape=(), strides=()) for step in steps]

    def at(self, counter: int) -> Buffer:
        """Its slice along the first axis, at the turn that a loop has reached."""
        moves = (*self.moves, (counter, self.strides[0])) if self.strides[0] else self.moves
        return self._replace(shape=self.shape[1:], strides=self.strides[1:], moves=moves)


class Indexed(NamedTuple):
    """Each element lies as far past its place in `base` as its indices times their strides."""

    base: Buffer
    indices: tuple[tuple[Buffer, int], ...] = ()

    def viewed(self, view: Callable[[Buffer], Buffer]) -> Indexed:
        """With the same view of the base and of each index."""
        return Indexed(view(self.base), tuple((view(own), stride) for own, stride in self.indices))

    def sliced(self, ranges: Sequence[range]) -> Indexed:
        return self.viewed(lambda own: own.sliced(ranges))

    def spread(self, shape: Sizes) -> Indexed:
        return self.viewed(lambda own: own.spread(shape))


class Loop(NamedTuple):
    """A formula at every element of a shape, to which all the arrays are broadcast."""

    formula: Block
    shape: Sizes
    inputs: list[Indexed]
    outputs: list[tuple[Indexed, bool]]
    """Each with whether the results are combined with what it holds, or else replace that."""
    axis: int | None
    """That which runs across the lanes of a vector, if any does."""
    combine: str = "sum"


class Fill(NamedTuple):
    """Of an array that has no gaps."""

    buffer: Buffer
    value: float


class Routine(NamedTuple):
    """A call of BLAS or LAPACK. The first array holds its address; the rest go by pointer."""

    arguments: list[Buffer]


class Repeat(NamedTuple):
    counter: int
    length: int
    steps: list[Step]
    is_reversed: bool = False
    flag: Buffer | None = None
    """If there is one, the loop ends once it is 0."""
    period: int = 0
    """After so many turns, a power of two, Python gets a chance to see an interrupt."""
    held: Sequence[Buffer] = ()
    """Scalars that stay in registers. The one step is then a `Loop` that reads and writes them."""


class Request(NamedTuple):
    """Python's turn. The native function returns, and is then resumed."""

    handle: Callable[[Any], None]
    """Takes the `Workspace`."""
    flag: Buffer | None = None
    """If there is one, it is skipped where that is 0."""


class Shared(NamedTuple):
    """A loop that is cut into slabs of `step` along `axis`, which threads take in any order."""

    loop: Loop
    axis: int
    step: int
    slabs: int


Step: TypeAlias = Loop | Fill | Routine | Repeat | Request | Shared

SLAB = -1
"""The counter that stands for the number of a slab."""


def vector_axis(shape: Sizes) -> int | None:
    """The axis that a loop over this shape runs across the lanes of a vector."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    if not long:
        return None
    return long[-1] if shape[long[-1]] >= _FULL_ROW else max(reversed(long), key=shape.__getitem__)
