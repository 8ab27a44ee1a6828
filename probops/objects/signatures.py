"""What follows from an object's class and the layouts of its arguments, whatever their values.

A model that is built anew for each call finds all this, and its prepared launches, by one look-up.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from probops.arrays.devices import Placement, join, move, on_gpu
from probops.arrays.inputs import Operand, refuse_dask
from probops.graph.nodes import current
from probops.interop.dask.deferred import Deferred
from probops.objects.trees import map_parts, parts_of
from probops.shapes import Shape, Spec
from probops.shapes.spec import is_traced

MAX_NESTING = 32
# A part counts at each use, so a few levels of repeats could otherwise stand for billions.
MAX_PARTS = 100_000


class Signature:
    """Shared by the objects that differ only in their values."""

    state: dict[str, Any] | None = None
    """The attributes that all of them have."""
    is_plain: bool
    """Whether there are only arrays, which need no conversion."""
    batch: Shape | None = None
    """That of plain objects, once one has worked it out."""

    joins_gpu = False
    """Whether traced arrays meet arrays on a GPU. Those must be `hosted`, and there is no state."""

    structure: Any = None
    has_users_code: bool | None = None

    def __init__(self) -> None:
        self.shared: dict[Any, Any] = {}
        """The launches that plain objects have prepared."""

    def work_out(self, obj: Any, given: Mapping[str, Any]) -> None:
        """Check the first object's arguments against each other, and set `state`."""
        owner, parts = type(obj).__name__, dict(parts_of(given))
        operands = {name: value for name, value in given.items() if isinstance(value, Operand)}
        depth = 1 + max((part._depth for part in parts.values()), default=0)
        count = sum(part._part_count + 1 for part in parts.values())
        if depth > MAX_NESTING:
            raise ValueError(f"{owner}: objects cannot be nested more than {MAX_NESTING} deep")
        if count > MAX_PARTS:
            raise ValueError(f"{owner}: an object cannot have more than {MAX_PARTS:,} parts in all")
        lazy = {name: o.array for name, o in operands.items() if type(o.array) is Deferred}
        for name, array in lazy.items() if parts or not obj._takes_dask else ():
            refuse_dask(array.source, f"{owner}: {name}")

        has_traced = any(map(holds_traced, given.values()))
        self.joins_gpu = has_traced and any(map(_is_on_gpu, given.values()))
        if self.joins_gpu:
            return
        asked = {name: operand.placement for name, operand in operands.items()}
        precision, device = join(owner, asked | {k: part._placement for k, part in parts.items()})
        pinned = Placement(
            None if precision else obj._pinned.precision, None if device else obj._pinned.device
        )
        placement = Placement(precision or pinned.precision, device or pinned.device)
        has_specs = any(isinstance(operand.array, Spec) for operand in operands.values())
        is_there = all(
            array.dtype == placement.dtype and on_gpu(array) == (placement.device == "gpu")
            for array, _ in operands.values()
        )
        self.is_plain = is_there and 0 < len(operands) == len(given) and not has_specs
        self.state = {
            "_placement": placement,
            "_pinned": pinned,
            "_depth": depth,
            "_part_count": count,
            "_is_abstract": has_specs or any(part._is_abstract for part in parts.values()),
            "_is_traced": has_traced,
            "_is_lazy": bool(lazy) or any(part._is_lazy for part in parts.values()),
        }


def holds_traced(value: Any) -> bool:
    """Of an argument of a constructor or a method."""
    if isinstance(value, Operand):
        return is_traced(value.array)
    return any(part._is_traced for _, part in parts_of({"": value}))


def _is_on_gpu(value: Any) -> bool:
    if isinstance(value, Operand):
        return value.placement.device == "gpu"
    return any(part._placement.device == "gpu" for _, part in parts_of({"": value}))


def hosted(value: Any) -> Any:
    """A graph keeps its constants on the host, and runs on the GPU if any came from there."""
    if not _is_on_gpu(value):
        return value
    current().device = "gpu"
    if isinstance(value, Operand):
        return Operand(move(value.array, "cpu"), value.placement._replace(device="cpu"))
    return map_parts(value, lambda part: part._moved(Placement(None, "cpu"), validate=False))


@lru_cache(maxsize=1024)
def signature_of(*key: Any) -> Signature:
    return Signature()


def key_of(value: Any) -> Any:
    """What a signature knows of an argument. Plain settings are no part of it."""
    if isinstance(value, Operand):
        array, placement = value
        strides = type(array) if isinstance(array, Spec) else array.strides
        return placement, array.shape, strides, array.dtype
    parts = [(part._signature, part._is_abstract) for _, part in parts_of({"": value})]
    return type(value), *parts
