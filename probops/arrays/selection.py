"""Indexing a batch whose parameters are stored unbroadcast."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from probops.arrays.devices import Array, move, namespace, on_gpu
from probops.shapes import Shape, Spec
from probops.shapes.indexing import indexed
from probops.shapes.spec import is_traced

# The entries of an index that make NumPy gather, where the others give a view.
_ADVANCED = np.ndarray, list, tuple, bool, np.bool_


@dataclass(frozen=True)
class Selection:
    """A NumPy index into `batch`, for anything whose own batch broadcasts to it.

    `trailing` counts axes after the batch that a part sees as batch but its owner as event.
    """

    batch: Shape
    index: tuple[Any, ...]
    trailing: int = 0

    @classmethod
    def of(cls, batch: Shape, index: Any) -> Selection:
        entries = index if isinstance(index, tuple) else (index,)
        entries = tuple(move(entry, "cpu") for entry in entries)
        try:
            indexed(batch, _stand_ins(entries))
        except IndexError as error:
            raise IndexError(f"cannot index a batch of shape {batch}: {error}") from None
        return cls(batch, entries if any(entry is ... for entry in entries) else (*entries, ...))

    def deeper(self, axes: int) -> Selection:
        return Selection(self.batch, self.index, self.trailing + axes)

    def take(self, array: Array, event_rank: int) -> Array:
        """The selected part of a parameter. Axes that a slice shares stay shared."""
        kept = event_rank + self.trailing
        if self.batch and array.ndim is not None and array.ndim <= kept:
            return array
        if (isinstance(array, Spec) and not is_traced(array)) or not self.batch.is_fully_defined:
            event = (Shape([1] * kept) + array.shape)[-kept:] if kept else Shape(())
            return Spec(self._taken_shape(Shape(array.shape[: -kept or None])) + event, array.dtype)
        array = array.reshape((1,) * (kept - array.ndim) + array.shape)
        own, event = array.shape[: array.ndim - kept], array.shape[array.ndim - kept :]
        index = self.index
        for traced in filter(is_traced, index):
            array = traced._record("lift", array)
        if on_gpu(array):
            index = tuple(move(e, "gpu") if isinstance(e, np.ndarray) else e for e in index)
        spread = namespace(array).broadcast_to(array, (*self.batch, *event))
        taken = spread[index + (slice(None),) * kept]
        # A stand-in's strides tell which axes only the broadcast made; a user's array may lie.
        marks = np.broadcast_to(np.empty(own, bool), tuple(self.batch))[_stand_ins(self.index)]
        varies = (stride or not marks.size for stride in marks.strides)
        return taken[(*(slice(None) if axis else slice(1) for axis in varies), ...)]

    def take_shape(self, shape: Shape) -> Shape:
        """What becomes of a batch shape that no array carries."""
        return Shape(self.take(Spec(shape), 0).shape)

    def _taken_shape(self, own: Shape) -> Shape:
        """As `take` on an array: a sliced axis along which it does not vary stays of size 1."""
        taken = indexed(self.batch, index := _stand_ins(self.index))
        if own.rank is None or taken.rank is None:
            return Shape(None)
        if any(isinstance(entry, _ADVANCED) for entry in index):
            return taken
        padded = [1] * (len(self.batch) - len(own)) + list(own)
        whole = tuple(
            e if e is None or e is ... else slice(None) if isinstance(e, slice) else 0
            for e in self.index
        )
        marks = indexed(Shape(1 if size == 1 else None for size in padded), whole)
        return Shape(
            1 if mark and size != 0 else size for mark, size in zip(marks, taken, strict=True)
        )


def _stand_ins(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """With zeros for each traced array, which select the same shape."""
    return tuple(np.zeros(e.shape, e.dtype) if is_traced(e) else e for e in index)
