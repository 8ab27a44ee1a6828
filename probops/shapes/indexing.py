"""The shape that a NumPy index selects, for a shape that need not be known or fit in memory."""

from typing import Any

import numpy as np

from probops.shapes.shape import Shape
from probops.shapes.sizes import Size


def indexed(shape: Shape, index: Any) -> Shape:
    """NumPy decides, on a small stand-in whose sliced axes are told apart by their sizes."""
    if shape.rank is None:
        return shape
    entries = [_read(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_axes_taken, entries))
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices or ellipses for shape {shape}")
    # The ellipsis stays, since even an empty one keeps two index arrays apart.
    at = ellipses[0] if ellipses else len(entries)
    entries[at:at] = [slice(None)] * spare

    sizes, sliced = iter(shape), []
    extents: list[int] = []
    for position, entry in enumerate(entries):
        if isinstance(entry, slice):
            sliced.append((len(extents), _sliced_size(next(sizes), entry)))
            entries[position] = slice(None)
            extents.append(1)
            continue
        for axis in range(_axes_taken(entry)):
            size = next(sizes)
            enough = entry.shape[axis] if entry.dtype == bool else abs(entry).max(initial=0) + 1
            extents.append(size if isinstance(size, int) else enough)

    def probe() -> tuple[int, ...]:
        return np.shape(np.broadcast_to(False, extents)[tuple(entries)])

    plain = probe()
    result: list[Size] = list(plain)
    for axis, size in sliced:
        extents[axis] = 0
        result[[a != b for a, b in zip(plain, probe(), strict=True)].index(True)] = size
        extents[axis] = 1
    return Shape(result)


def _read(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    array = np.asarray(entry)
    if array.size and array.dtype.kind not in "iub":
        raise IndexError(f"an index holds integers or a mask, not {entry!r}")
    return array if array.dtype == bool else array.astype(np.intp)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, np.ndarray):
        return entry.ndim if entry.dtype == bool else 1
    return int(isinstance(entry, slice))


def _sliced_size(size: Size, cut: slice) -> Size:
    if isinstance(size, int):
        return len(range(size)[cut])
    range(0)[cut]  # Refuses what is no slice of integers.
    is_whole = cut.stop is None and (cut.start, cut.step or 1) in ((None, 1), (0, 1), (None, -1))
    return size if is_whole else None
