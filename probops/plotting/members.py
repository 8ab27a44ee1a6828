"""Picking the members of a batch that are drawn, and naming them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from probops.objects.base import Parametrized

Index = tuple[int, ...]

_LONGEST_LABEL = 48


def leading_indices(shape: Sequence[int], count: int) -> list[Index]:
    """The first few indices of a shape, which may have more elements than an int64 can count."""

    def index(flat: int) -> Index:
        return tuple(flat // math.prod(shape[a + 1 :]) % size for a, size in enumerate(shape))

    return [index(flat) for flat in range(min(count, math.prod(shape)))]


def drawable_indices(owner: str, obj: Parametrized, count: int) -> list[Index]:
    if obj._is_abstract:
        raise TypeError(f"{owner} needs values, not a Spec or a lazy array")
    if not obj.batch_shape.size:
        raise ValueError(f"{owner}: a batch of shape {obj.batch_shape} has nothing to draw")
    return leading_indices(tuple(obj.batch_shape), count)


def labels_of(members: Sequence[Parametrized], indices: Sequence[Index]) -> list[str]:
    """By the scalar parameters in which they differ, or else by their indices."""
    arrays = [member._arrays() for member in members]
    keys = [
        key
        for key, first in arrays[0].items()
        if any(not np.array_equal(first, other[key]) for other in arrays[1:])
    ]
    if keys and all(arrays[0][key].size == 1 for key in keys):
        labels = [", ".join(f"{key}={own[key].item():.4g}" for key in keys) for own in arrays]
        if len(set(labels)) == len(labels) and max(map(len, labels)) <= _LONGEST_LABEL:
            return labels
    return [str(list(index)) for index in indices]
