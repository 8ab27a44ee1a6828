"""The native loop that feeds a kernel from arrays of any layout, and the plans that steer it.

The loop is ``drive.ll``. It cuts a range of elements into tiles that fit the first-level cache.
Packed floats are used where they lie; any other operand passes through a buffer, by one of the
movers that ``mover.ll`` is the template for. A buffer holds float32, or else float64.
"""

import ctypes
import itertools
import math
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import FLOAT32, Array, DType
from probops.formula.graph import Block
from probops.kernels.layout import Layout, Layouts, Sizes, coalesce
from probops.kernels.llvm.codegen import ATTRIBUTES
from probops.kernels.llvm.kernel import WIDEST, kernel_source
from probops.kernels.llvm.machine import Machine, Native

# The most elements in the tiles of all operands together, and in one tile. A tile is a multiple of
# the widest vector, and each buffer has that much room to spare.
_CACHE, _LONGEST_TILE = 4096, 512
# A long run that passes through no buffer needs no room in the cache, and gains from longer tiles.
_LONG_RUN, _UNBUFFERED_TILE = 1 << 18, 2048

# The loop reads each array's address from the tuple of arrays itself, which saves a microsecond
# an operand. NumPy's ABI puts that address right after the object's header.
_OFFSETS = {"tuple_items": tuple.__basicsize__, "array_data": object.__basicsize__}
_Drive = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
_STACK = 5000
"""The most scratch, in float64, that a brief call takes from the stack."""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_GIVE_BACK = ctypes.cast(ctypes.pythonapi.PyBool_FromLong, ctypes.c_void_p).value or 0
# Never freed: a built-in function reads its definition even as it is deallocated.
_entries: dict[Machine, tuple[Any, Native]] = {}


class Plan:
    """A kernel over inputs, then outputs. `added` says of each output whether it is added to."""

    def __init__(
        self,
        machine: Machine,
        formula: Block,
        shape: Sizes,
        layouts: Layouts,
        added: tuple[bool, ...],
    ) -> None:
        self.size = math.prod(shape)
        inputs = len(layouts) - len(added)
        float32s = tuple(j for j, (_, _, dtype) in enumerate(layouts) if dtype == FLOAT32)
        # Only float32 arithmetic gains by knowing them: it rounds each once, ahead of its loop.
        # The data is left out, so that one value runs the kernel of many.
        inputs_of_single = layouts[:inputs] if formula.single else ()
        scalars = tuple(
            j for j, (own, _, _) in enumerate(inputs_of_single) if j and math.prod(own) == 1
        )
        kernel, drive = _kernel(machine, formula, float32s, scalars), _drive(machine)
        self._drive = _Drive(drive.address)
        roles = ["read"] * inputs + ["add" if is_added else "write" for is_added in added]
        operands = list(zip(map(Layout._make, layouts), roles, strict=True))
        movers = [_mover(machine, role, layout.dtype) for layout, role in operands]
        # A cache may drop any of these, as when two threads compile one at the same time.
        self._in_use = kernel, drive, movers
        self._entry = _entries.setdefault(machine, _entry(drive))
        records = [
            _record(shape, *pair, mover) for pair, mover in zip(operands, movers, strict=True)
        ]
        periods = [r.period for r in records[:inputs] if r.period < self.size]
        rows = [r.axes[0][0] for r in records if r.axes[0][0] < self.size]
        self._tile = _tile(self.size, len(records), sorted(periods) + sorted(rows))
        if self.size > _LONG_RUN and all(r.in_place or j in scalars for j, r in enumerate(records)):
            self._tile = _UNBUFFERED_TILE

        header = [kernel.address, inputs, len(records), self._tile, self.size, _GIVE_BACK]
        fields = [[*r[:-1], len(r.axes), *itertools.chain(*r.axes)] for r in records]
        starts = np.cumsum([len(header) + len(records), *map(len, fields[:-1])])
        self._table = np.concatenate([header, starts, *fields], dtype=np.int64)
        # A slot and a phase for each operand, room to align, then the buffers.
        self._scratch = len(records) * (2 + self._tile + WIDEST) + 8

    def whole_tiles(self, length: int) -> int:
        return max(1, length // self._tile) * self._tile

    def brief(self) -> Callable[[tuple[Array, ...]], None]:
        """`run` as a built-in function, which keeps the GIL and spares the cost of ctypes."""
        if self._scratch > _STACK:
            return self.run
        return _new_function(ctypes.addressof(self._entry[0]), (self._table, self), None)

    def run(self, arrays: tuple[Array, ...]) -> None:
        self._drive((self._table, np.empty(self._scratch)), arrays, 0, self.size)

    def run_range(self, arrays: tuple[Array, ...], start: int, stop: int) -> None:
        self._drive((self._table, np.empty(self._scratch)), arrays, start, stop)


class _Record(NamedTuple):
    """One operand's entry in the table; ``drive.ll`` describes it."""

    mover: int
    in_place: bool
    period: int
    width: int
    axes: list[tuple[int, int]]


def _record(shape: Sizes, layout: Layout, role: str, mover: Native) -> _Record:
    axes = [(size, stride) for size, (stride,) in coalesce(shape, [layout.strides_in(shape)])]
    width = 4 if layout.dtype == FLOAT32 else 8
    in_place = layout.dtype.kind == "f" and role != "add" and [step for _, step in axes] == [width]
    period = math.prod(size for size, _ in (axes[:-1] if axes and not axes[-1][1] else axes))
    axes += [(1, 0)] * (2 - len(axes))
    return _Record(mover.address, in_place, period, width, axes)


def _tile(size: int, operands: int, periods: list[int]) -> int:
    """A multiple of as many periods as fit, the first ones first.

    If every tile starts an operand's period afresh, its buffer is filled only once. If it holds
    whole rows, they move in one patch.
    """
    longest = max(WIDEST, min(_CACHE // operands, _LONGEST_TILE, size + WIDEST - 1))
    unit = WIDEST
    for period in periods:
        if math.lcm(unit, period) <= longest:
            unit = math.lcm(unit, period)
    return longest // unit * unit


@lru_cache(maxsize=512)
def _kernel(machine: Machine, formula: Block, float32s: Sizes, scalars: Sizes) -> Native:
    return machine.load(kernel_source(formula, machine, float32s, scalars), "kernel")


def _source(name: str, **fields: object) -> str:
    return Template(files(__package__).joinpath(name).read_text()).substitute(fields) + ATTRIBUTES


def drive_source() -> str:
    return _source("drive.ll", widest=WIDEST, stack=_STACK, **_OFFSETS)


@cache
def _drive(machine: Machine) -> Native:
    return machine.load(drive_source(), "drive", "enter")


def _entry(drive: Native) -> tuple[Any, Native]:
    """CPython's `PyMethodDef` for ``enter``: a name, the function, ``METH_O`` and no docstring."""
    return _MethodDef(b"kernel", drive.others[0], 8, None), drive


def mover_source(role: str, dtype: DType) -> str:
    """The template, with the role's way to move eight elements and to move one."""
    element = {"f4": "float", "f8": "double"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")
    slot = "float" if dtype == FLOAT32 else "double"
    widen = {"f": "bitcast", "i": "sitofp"}.get(dtype.kind, "uitofp")
    narrow = "bitcast" if dtype.kind == "f" else "fptosi"

    def move(tag: str, stored: str, real: str) -> str:
        memory, buffer = f"ptr %{tag}.memory, align 1", f"ptr %{tag}.buffer, align 1"
        old, new = f"%{tag}.old", f"%{tag}.new"
        if role == "read":
            lines = f"{old} = load {stored}, {memory}", f"{new} = {widen} {stored} {old} to {real}"
            return "\n".join([*lines, f"store {real} {new}, {buffer}"])
        if role == "write":
            change = f"{new} = {narrow} {real} {old} to {stored}"
        else:
            change = f"%{tag}.sum = load {real}, {memory}\n{new} = fadd {real} %{tag}.sum, {old}"
        return "\n".join(
            [f"{old} = load {real}, {buffer}", change, f"store {stored} {new}, {memory}"]
        )

    return _source(
        "mover.ll",
        element=element,
        slot=slot,
        itemsize=dtype.itemsize,
        widen=widen,
        move_eight=move("packed", f"<8 x {element}>", f"<8 x {slot}>"),
        move_one=move("one", element, slot),
        still={"read": "spread", "add": "gather", "write": "rest"}[role],
    )


@cache
def _mover(machine: Machine, role: str, dtype: DType) -> Native:
    return machine.load(mover_source(role, dtype), "move")
