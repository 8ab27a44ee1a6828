"""Drawing one block of a larger array: each element keeps the position that it has in the whole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import numpy as np

from probops.arrays.devices import Array
from probops.formula.graph import POSITION, Block, Expr
from probops.formula.operations import to_bits
from probops.formula.rewrite import Replay, compile_ready, needed, reads_position
from probops.kernels.layout import Sizes

window: ContextVar[Array | None] = ContextVar("window", default=None)


@contextmanager
def placed_at(positions: Array) -> Iterator[None]:
    """Within this, a map over a shape that begins with that of `positions` is such a block."""
    token = window.set(positions)
    try:
        yield
    finally:
        window.reset(token)


def repositioned(formula: Block, shape: Sizes, outer: Array) -> tuple[Block, tuple[Array, ...]]:
    """The formula with its positions as a last operand, and that operand, if it reads them."""
    # A map over no axes derives a key, which all blocks share.
    if not shape or not reads_position(formula):
        return formula, ()
    if shape[: outer.ndim] != outer.shape:
        raise NotImplementedError(f"draws of shape {shape} are no block of {outer.shape}")
    inner = shape[outer.ndim :]
    size = math.prod(inner)
    return _with_position(formula), ((outer[..., None] * size + np.arange(size)).reshape(shape),)


@lru_cache(maxsize=128)
def _with_position(formula: Block) -> Block:
    def run(*operands: Expr) -> list[Expr]:
        replay = _Moved(needed(formula, formula.results))
        replay.position = to_bits(operands[-1] + 2.0**52) & (2**52 - 1)
        return replay.block(formula, operands[:-1], formula.results)

    return compile_ready(run, len(formula.params) + 1)


class _Moved(Replay):
    position: Expr

    def __getitem__(self, value: Expr) -> Expr:
        return self.position if value is POSITION else super().__getitem__(value)
