"""All the free coordinates of a model, end to end."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from probops.arrays.devices import Array
from probops.fitting.coordinates import Coordinates


class FreeVector:
    """It has a block of coordinates for each key."""

    def __init__(self, blocks: Mapping[str, Coordinates]) -> None:
        self.blocks = blocks
        edges = itertools.accumulate((len(block.start) for block in blocks.values()), initial=0)
        slices = itertools.starmap(slice, itertools.pairwise(edges))
        self.cuts = dict(zip(blocks, slices, strict=True))
        self.start = np.concatenate([[], *(block.start for block in blocks.values())])

    def values(self, u: Array) -> dict[str, Array]:
        return {key: self.blocks[key].value(u[..., cut]) for key, cut in self.cuts.items()}

    def log_jacobian(self, u: Array) -> Array:
        pairs = ((self.blocks[key], u[cut]) for key, cut in self.cuts.items())
        return sum(block.log_jacobian(block.members(own)).sum() for block, own in pairs)

    def flags(self, name: str) -> Array:
        """An attribute of the blocks, for each coordinate."""
        flags = (
            np.resize(getattr(block, name), block.start.size) for block in self.blocks.values()
        )
        return np.concatenate([[], *flags]) > 0

    def key_at(self, position: int) -> str:
        return next(key for key, cut in self.cuts.items() if position < cut.stop)

    def changed(self, u: Array, key: str, part: Array) -> Array:
        """`u`, with other coordinates for that key."""
        new = u.copy()
        new[self.cuts[key]] = part
        return new
