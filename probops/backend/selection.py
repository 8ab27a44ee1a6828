"""Indexing a batch whose parameters are stored unbroadcast."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from probops.backend.devices import Array, move, namespace, on_gpu


@dataclass(frozen=True)
class Selection:
    """A NumPy index into `batch`, for anything whose own batch broadcasts to it.

    `trailing` counts axes after the batch that a part sees as batch but its owner as event.
    """

    batch: tuple[int, ...]
    index: tuple[Any, ...]
    trailing: int = 0

    @classmethod
    def of(cls, batch: tuple[int, ...], index: Any) -> Selection:
        entries = index if isinstance(index, tuple) else (index,)
        entries = tuple(move(entry, "cpu") for entry in entries)
        try:
            np.broadcast_to(False, batch)[entries]
        except IndexError as error:
            raise IndexError(f"cannot index a batch of shape {batch}: {error}") from None
        return cls(batch, entries if any(entry is ... for entry in entries) else (*entries, ...))

    def deeper(self, axes: int) -> Selection:
        return Selection(self.batch, self.index, self.trailing + axes)

    def take(self, array: Array, event_rank: int) -> Array:
        """The selected part of a parameter. Axes that a slice shares stay shared."""
        kept = event_rank + self.trailing
        if self.batch and array.ndim <= kept:
            return array
        array = array.reshape((1,) * (kept - array.ndim) + array.shape)
        own, event = array.shape[: array.ndim - kept], array.shape[array.ndim - kept :]
        index = self.index
        if on_gpu(array):
            index = tuple(move(e, "gpu") if isinstance(e, np.ndarray) else e for e in index)
        spread = namespace(array).broadcast_to(array, self.batch + event)
        taken = spread[index + (slice(None),) * kept]
        # A stand-in's strides tell which axes only the broadcast made; a user's array may lie.
        strides = np.broadcast_to(np.empty(own, bool), self.batch)[self.index].strides
        return taken[(*(slice(None) if stride else slice(1) for stride in strides), ...)]

    def take_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """What becomes of a batch shape that no array carries."""
        return self.take(np.empty(shape, bool), 0).shape
