"""Objects as trees: an argument may be another object, a *part*, or a tuple of parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from probops.arrays.devices import Array
from probops.arrays.inputs import Operand
from probops.graph.nodes import Traced
from probops.interop.dask.deferred import Deferred
from probops.shapes import Spec

T = TypeVar("T")


class Tree:
    """An object that holds its constructor's arguments, each also as the attribute of that name."""

    _given: dict[str, Any]
    """The arguments as they were passed, with an `Operand` for each array."""

    def _holders(self) -> dict[str, tuple[Any, str]]:
        """For each array's dotted path, the innermost object that holds it, and its name there."""
        holders: dict[str, tuple[Any, str]] = {}
        for name, given in self._given.items():
            if isinstance(given, Operand):
                holders[name] = self, name
                continue
            for path, part in parts_of({name: vars(self)[name]}):
                holders.update(under(path, part._holders()))
        return holders

    def _given_operands(self) -> dict[str, Operand]:
        return {key: holder._given[name] for key, (holder, name) in self._holders().items()}

    def _arrays(self) -> dict[str, Array]:
        """`parameters` without copies, and with a `Deferred` for each Dask array."""
        arrays = {}
        for key, (holder, name) in self._holders().items():
            given = holder._given[name].array
            arrays[key] = given if type(given) is Deferred else vars(holder)[name]
        return arrays

    def _equals(self, other: Tree) -> bool:
        """Whether the two are built alike from equal values."""
        return type(other) is type(self) and _same(self._placed(), other._placed())

    def _placed(self) -> tuple[Any, ...]:
        return tuple((name, vars(self)[name]) for name in self._given)

    def _detached(self) -> Self:
        """A shallow copy, for a cached helper to hold.

        Holding this object would make a cycle, which keeps its arrays until the collector runs.
        """
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _memo=vars(self)["_memo"].copy())
        return copy

    def _remember(self, key: object, compute: Callable[[], T]) -> T:
        memo = vars(self)["_memo"]
        return memo[key] if key in memo else memo.setdefault(key, compute())


def parts_of(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The objects among a constructor's arguments, each with its dotted path."""
    for name, value in arguments.items():
        if isinstance(value, Tree):
            yield name, value
        elif type(value) is tuple:
            yield from ((f"{name}.{i}", v) for i, v in enumerate(value) if isinstance(v, Tree))


def map_parts(value: Any, function: Callable[[Any], Any]) -> Any:
    if type(value) is tuple:
        return tuple(map_parts(member, function) for member in value)
    return function(value) if isinstance(value, Tree) else value


def under(path: str, entries: Mapping[str, T]) -> dict[str, T]:
    """A part's entries, by its owner's keys."""
    return {f"{path}.{key}": value for key, value in entries.items()}


def within(path: str, keys: Iterable[str]) -> list[str]:
    """Those of an owner's keys that belong to a part, as the part knows them."""
    return [key.removeprefix(f"{path}.") for key in keys if key.startswith(f"{path}.")]


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Tree):
        return a._equals(b)
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Spec):
        # Two placeholders may stand for different values.
        return isinstance(a, Traced) and a.key == b.key
    return a.shape == b.shape and bool((a == b).all()) if hasattr(a, "ndim") else a == b
