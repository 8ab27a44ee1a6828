"""Arguments and results as trees: tuples, lists, dicts and objects, with arrays for leaves."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import FLOAT64, Array, Device, on_gpu
from probops.arrays.inputs import MAX_RANK, Operand, as_operand, as_written, is_dask
from probops.arrays.sparse import is_sparse
from probops.graph.nodes import Type
from probops.graph.operations import check_whole
from probops.objects.base import Parametrized
from probops.shapes import Spec
from probops.shapes.spec import is_traced

_DEEPEST = 4 * MAX_RANK


class Leaf(NamedTuple):
    """All that a trace knows of an array."""

    type: Type
    device: Device | None


@dataclass(frozen=True)
class _ByIdentity:
    address: int
    held: Any = field(compare=False)


class Leaves:
    """The arrays and generators of a tree, in order, and its `key`: all else that is in it."""

    def __init__(self, tree: Any, name: str) -> None:
        self.name = name
        self.arrays: list[Array] = []
        self.forms: list[Leaf] = []
        self.are_counts: list[bool] = []
        self.generators: list[np.random.Generator] = []
        self.key = self._read(tree, 0)

    def _read(self, value: Any, depth: int) -> Hashable:
        if type(value) is np.ndarray and value.dtype is FLOAT64:
            return self._add(value, False, "cpu")
        if depth > _DEEPEST:
            raise ValueError(f"{self.name} is nested more than {_DEEPEST} deep")
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, dict):
            return dict, *((key, self._read(own, depth + 1)) for key, own in value.items())
        if isinstance(value, Operand):
            array, (precision, device) = value
            return self._add(array, precision is None and array.dtype == FLOAT64, device)
        if isinstance(value, tuple) or (isinstance(value, list) and not holds_numbers(value)):
            return type(value), *(self._read(own, depth + 1) for own in value)
        if isinstance(value, Parametrized):
            own = ((k, self._argument(value, k, depth + 1)) for k in value._given)
            return type(value), value.batch_shape, value._trace_key(), *own
        if isinstance(value, np.random.Generator):
            self.generators += [] if value in self.generators else [value]
            return np.random.Generator, self.generators.index(value)
        if not _is_array(value):
            raise TypeError(
                f"{self.name} must be made of arrays, numbers, probops objects, and tuples, lists "
                f"and dicts of them, not of a {type(value).__name__}. Close over anything else, "
                "or bind it with functools.partial; compile a method as po.jit(obj.method)."
            )
        array, (_, device) = as_operand(value, self.name)
        is_number = type(value) in (bool, int, float)
        is_weak = is_number or (is_traced(value) and value.is_weak)
        return type(value) is list, self._add(as_written(value, array), is_weak, device)

    def _argument(self, obj: Parametrized, name: str, depth: int) -> Hashable:
        if not _has_leaves(value := obj._given[name]):
            try:
                return hash(value), value
            except TypeError:
                return _ByIdentity(id(value), value)
        key = self._read(value, depth)
        if isinstance(value, Operand):
            self.are_counts[-1] = obj._params[name].is_count
        return key

    def _add(self, array: Array, is_weak: bool, device: Device | None) -> Leaf:
        if isinstance(array, Spec) and not is_traced(array):
            raise TypeError(f"{self.name} holds a Spec or a lazy (Dask) array, which has no values")
        if not is_traced(array):
            check_whole(array, self.name)
        self.arrays.append(array)
        self.are_counts.append(False)
        self.forms.append(Leaf(Type(array.shape, array.dtype, is_weak), device))
        return self.forms[-1]


def refilled(
    tree: Any,
    next_array: Callable[[], Array],
    generator: Callable[[Any], Any] = lambda own: own,
    *,
    as_gradient: bool = False,
) -> Any:
    """The tree with other arrays. In a gradient, an object is the dict of its parameters."""

    # No closure calls itself, which would keep the arrays until the collector runs.
    refill = partial(refilled, next_array=next_array, generator=generator, as_gradient=as_gradient)
    if tree is None or isinstance(tree, str):
        return None if as_gradient else tree
    if isinstance(tree, dict):
        return {key: refill(own) for key, own in tree.items()}
    if isinstance(tree, Parametrized):
        if as_gradient:
            return {key: next_array() for key in tree._holders()}
        changes = {name: refill(own) for name, own in tree._given.items() if _has_leaves(own)}
        return tree._rebuild(changes, validate=False)
    if isinstance(tree, np.random.Generator):
        return None if as_gradient else generator(tree)
    if isinstance(tree, tuple) and not isinstance(tree, Operand):
        return getattr(tree, "_make", tuple)([refill(own) for own in tree])
    if isinstance(tree, list) and not holds_numbers(tree):
        return [refill(own) for own in tree]
    return next_array()


def holds_numbers(entries: list[Any], depth: int = 0) -> bool:
    """Whether a list is an array written out, and not a container of arrays."""
    if entries and isinstance(first := entries[0], list) and depth < MAX_RANK:
        return all(
            isinstance(own, list) and len(own) == len(first) and holds_numbers(own, depth + 1)
            for own in entries
        )
    kinds = set(map(type, entries)) - {type(None)}
    return bool(kinds) and all(issubclass(kind, Real | np.bool_) for kind in kinds)


def _has_leaves(argument: Any) -> bool:
    is_list = type(argument) is tuple and all(isinstance(own, Parametrized) for own in argument)
    return is_list or isinstance(argument, Operand | Parametrized)


def _is_array(value: Any) -> bool:
    is_convertible = hasattr(value, "__array__") or on_gpu(value) or is_dask(value)
    return isinstance(value, Real | list | range) or (is_convertible and not is_sparse(value))
