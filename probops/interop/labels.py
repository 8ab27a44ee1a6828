"""The labels of pandas and xarray objects: axes that are paired must have equal ones.

Subscripts say which axes are paired, as `einsum`'s do. A negative one is an axis of the object's
batch. A positive one counts the axes of its event or matrix, from the last. A text is an axis that
only the arguments share.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from probops.arrays.inputs import Labelled, Labels, Operand
from probops.arrays.selection import Selection
from probops.shapes import Shape

Subscript: TypeAlias = int | str
Tail: TypeAlias = list[tuple[Subscript, ...]]
"""For each axis that follows the batch, the subscripts that it answers to."""

ROWS, COLUMNS, EVENT = 2, 1, 1
LEFT_FACTOR: Tail = [(), ("inner",)]
RIGHT_FACTOR: Tail = [("inner",), ()]

# xarray calls unnamed dimensions dim_0, dim_1, ..., which pair by position while in that order.
_UNNAMED = object()


def plain(rank: int) -> Tail:
    """The object's own axes, in their order."""
    return [(axis,) for axis in range(rank, 0, -1)]


class Mark(NamedTuple):
    """The labels of an axis, and the operand that brought them."""

    operand: str
    labels: Labels
    names: frozenset[Hashable]
    """The names of dimensions that it may be paired with; empty if with any."""


Marks: TypeAlias = Mapping[int, Mark]
"""Of an `Entry`, by negative axis; of an object, by subscript."""


class Entry(NamedTuple):
    """An operand, as it lines up with others."""

    shape: Any
    marks: Marks
    tail: Tail

    @classmethod
    def of(cls, name: str, operand: Operand, tail: Tail) -> Entry:
        labels = operand.labels if isinstance(operand, Labelled) else {}
        marks = {}
        for axis, own in labels.items():
            is_unnamed = own.dimension == f"dim_{axis + (operand.array.ndim or 0)}"
            names = frozenset([own.dimension, *[_UNNAMED] * is_unnamed]) - {None}
            marks[axis] = Mark(name, own, names)
        return cls(operand.array.shape, marks, tail)

    @classmethod
    def of_object(cls, prefix: str, obj: Any, tail: Tail | None = None) -> Entry:
        """Without a `tail`, in the object's own subscripts."""
        core = obj._core_shape()
        marks = {
            key - len(core) if key < 0 else -key: mark._replace(operand=prefix + mark.operand)
            for key, mark in obj._marks.items()
        }
        return cls(obj.batch_shape + core, marks, plain(len(core)) if tail is None else tail)

    def subscripts(self, axis: int) -> tuple[Subscript, ...]:
        return self.tail[axis] if -axis <= len(self.tail) else (axis + len(self.tail),)


def agreed(owner: str, entries: Iterable[Entry]) -> dict[int, Mark]:
    """The labels of each batch and event axis. Unequal sizes are left to the shape checks."""
    found: dict[Subscript, list[tuple[Mark, bool]]] = {}
    stretched: set[Subscript] = set()
    for entry in entries:
        for axis in range(-(Shape(entry.shape).rank or 0), 0):
            for subscript in entry.subscripts(axis):
                if entry.shape[axis] != 1:
                    stretched.add(subscript)
                if axis in entry.marks:
                    pair = entry.marks[axis], entry.shape[axis] == 1
                    found.setdefault(subscript, []).append(pair)
    paired = {
        subscript: [mark for mark, is_single in pairs if not (is_single and subscript in stretched)]
        for subscript, pairs in found.items()
    }
    result = {}
    for subscript, marks in paired.items():
        # One axis may stand for several, as a diagonal's does for both rows and columns.
        tied = [own for own in paired.values() if _origins(own) & _origins(marks)]
        names = _shared_names(owner, itertools.chain(*tied))
        indexed = [mark for mark in marks if mark.labels.values is not None]
        for other in indexed[1:]:
            _compare(owner, indexed[0], other)
        if marks and isinstance(subscript, int):
            result[subscript] = (indexed or marks)[0]._replace(names=names)
    return result


def _origins(marks: Iterable[Mark]) -> set[tuple[str, Hashable]]:
    return {(mark.operand, mark.labels.dimension) for mark in marks if mark.names}


def _shared_names(owner: str, marks: Iterable[Mark]) -> frozenset[Hashable]:
    """xarray needs two names for a covariance's axes, so either of an operand's names will do."""
    offered: dict[str, frozenset[Hashable]] = {}
    for operand, _, names in marks:
        if names:
            offered[operand] = offered.get(operand, names) | names
    for (first, a), (second, b) in itertools.combinations(offered.items(), 2):
        if a.isdisjoint(b):
            own, other = (" or ".join(sorted(map(repr, names - {_UNNAMED}))) for names in (a, b))
            raise ValueError(
                f"{owner}: the dimensions of {first} and {second} disagree: {own} would be paired "
                f"with {other}. Align them with xarray.broadcast, .transpose or .rename, or pair "
                "by position with .to_numpy()."
            )
    return frozenset().union(*offered.values())


def _compare(owner: str, first: Mark, second: Mark) -> None:
    a, b = first.labels.values, second.labels.values
    if len(a) != len(b) or a.equals(b):
        return
    a, b = a.astype(object), b.astype(object)  # Equal labels may differ in dtype or categories.
    if a.equals(b):
        return
    low, high = 0, len(a)
    while high - low > 1:  # Bisecting leaves NaN, categories and levels to pandas.
        middle = (low + high) // 2
        low, high = (middle, high) if a[low:middle].equals(b[low:middle]) else (low, middle)
    (own,), (other,) = (labels[low:high].tolist() for labels in (a, b))
    names = f"{first.operand} and {second.operand}"
    names = f"the rows and columns of {first.operand}" if first.operand == second.operand else names
    raise ValueError(
        f"{owner}: the labels of {names} disagree: at position {low} they are {own!r} and "
        f"{other!r}. Align them, or pair by position with .to_numpy()."
    )


def selected_labels(value: Labelled, selection: Selection, rank: int) -> dict[int, Labels]:
    """Those of the selected part of a parameter, where they still run along one axis."""
    result, shape = {}, value.array.shape
    for axis, labels in value.labels.items():
        along = [size if a == axis else 1 for a, size in enumerate(shape, -len(shape))]
        positions = selection.take(np.arange(shape[axis]).reshape(along), rank)
        long = [a for a in range(-positions.ndim, 0) if positions.shape[a] > 1]
        if len(long) == 1 and shape[axis] > 1:
            values = None if labels.values is None else labels.values.take(positions.ravel())
            result[long[0]] = labels._replace(values=values)
    return result


def factor_axes(right: str) -> tuple[Callable[[Mapping[str, Any]], Tail], Tail]:
    """Of a matrix with a row for each row of an operator, and of `right`, with one for each column.

    Where `right` is not among the constructor's arguments, the first serves for both.
    """

    def left(given: Mapping[str, Any]) -> Tail:
        return [(ROWS,) if right in given else (ROWS, COLUMNS), ("inner",)]

    return left, [(COLUMNS,), ("inner",)]
