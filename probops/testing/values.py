"""The parameters that a factory is called with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from probops.arrays.devices import Array, Device, move

Sizes = tuple[int, ...]


class Values:
    """Makes a factory's parameters; the check chooses the batch shape of each.

    A factory asks for the same parameters in the same order every time, and is otherwise fixed.

    Its attributes ``dtype`` and ``device`` are the parameters', for any array that the factory
    makes itself.
    """

    dtype: str
    device: Device
    _batches: Sequence[Sizes]
    _member: Sizes | None
    _asked: int

    @classmethod
    def _of(
        cls, batches: Sequence[Sizes], dtype: str, device: Device, member: Sizes | None = None
    ) -> Values:
        """With these batch shapes in turn; or, of the same parameters, that member's alone."""
        values = cls()
        values.dtype, values.device = dtype, device
        values._batches, values._member, values._asked = batches, member, 0
        return values

    def __call__(self, low: float, high: float, *event: int) -> Array:
        """Random numbers from `low` to `high`, with the axes `event` after the batch."""
        return self._placed(self._uniform(low, high, event))

    def counts(self, low: int, high: int, *event: int) -> Array:
        """Random integers from `low` up to but not including `high`."""
        return move(np.asarray(np.floor(self._uniform(low, high, event)), np.int64), self.device)

    def simplex(self, size: int) -> Array:
        """Vectors of so many positive numbers that add up to 1."""
        weights = self._uniform(1, 3, (size,))
        return self._placed(weights / weights.sum(axis=-1, keepdims=True))

    def definite(self, size: int) -> Array:
        """Well-conditioned symmetric positive definite matrices."""
        root = self._uniform(-1, 1, (size, size))
        return self._placed(root @ root.mT + np.eye(size))

    def _uniform(self, low: float, high: float, event: Sizes) -> Array:
        position, self._asked = self._asked, self._asked + 1
        batch = self._batches[position] if position < len(self._batches) else ()
        array = np.random.default_rng(position).uniform(low, high, batch + event)
        if self._member is None:
            return array
        return np.broadcast_to(array, np.broadcast_shapes(*self._batches) + event)[self._member]

    def _placed(self, array: Array) -> Array:
        return move(np.array(array, self.dtype), self.device)
