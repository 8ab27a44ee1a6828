"""Cholesky's factorisation and the inverse from it, for matrices that fit in a core's cache.

At this size OpenBLAS spends longer on packing, and on waking its threads, than on arithmetic. Here
a matrix is ``U.T @ U``, stored by rows and padded with an identity to whole tiles. Each step sums
``left[k, rows] * right[k, columns]`` over ``k``, for a tile that stays in registers.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from probops.kernels.llvm.codegen import ATTRIBUTES
from probops.kernels.llvm.machine import Machine, Native

# Past these, LAPACK has enough work for its threads.
SIZES = range(32, 385)
# With two registers to a row, eight sums hide the latency of two multipliers.
_HEIGHT = 4
_NAN = "0x7FF8000000000000"


class Padding(NamedTuple):
    rows: int
    columns: int
    stride: int


def padding(n: int, machine: Machine) -> Padding:
    """Rows that lie a large power of two apart would compete for the same lines of the cache."""
    width = 2 * machine.width
    columns = -(-n // width) * width
    return Padding(-(-n // _HEIGHT) * _HEIGHT, columns, columns + 8 * (columns % 32 == 0))


@cache
def routines(machine: Machine) -> Native:
    """``factor(u)``, in place, and then ``invert(u, scratch, inverse)``.

    The three sizes of the padding go ahead of the matrices, and all by pointer.
    """
    width = 2 * machine.width
    text = "\n".join([_factor(_Function(width)), _invert(_Function(width)), ATTRIBUTES])
    return machine.load(text, "factor", "invert")


def _factor(f: _Function) -> str:
    """A matrix that is not positive definite becomes NaN throughout."""
    with f.loop(0, "%rows", _HEIGHT, [("i1", "true")]) as (i, sound):
        rows = f.band(i)
        with f.loop(f.new(f"and i64 {i}, {-f.width}"), "%columns", f.width) as (j, _):
            tile = f.sums("%u", "%u", i, j, 0, i)
            for row, total in zip(rows, tile, strict=True):
                f.store(f.vectors("fsub", f.load("%u", row, j), total), "%u", row, j)
        corner: dict[tuple[int, int], str] = {}
        reciprocals = []
        for r in range(_HEIGHT):
            for c in range(r, _HEIGHT):
                rest = f.entry("%u", rows[r], rows[c])
                for s in range(r):
                    term = f.new(f"fmul double {corner[s, r]}, {corner[s, c]}")
                    rest = f.new(f"fsub double {rest}, {term}")
                if c == r:
                    sound[0] = f.new(f"and i1 {sound[0]}, {f.new(f'fcmp ogt double {rest}, 0.0')}")
                    corner[r, r] = f.new(f"call double @llvm.sqrt.f64(double {rest})")
                    reciprocals.append(f.new(f"fdiv double 1.0, {corner[r, r]}"))
                else:
                    corner[r, c] = f.new(f"fmul double {rest}, {reciprocals[r]}")
        with f.loop(0, "%columns", f.width) as (j, _):
            tile = f.substituted([f.load("%u", row, j) for row in rows], corner, reciprocals)
            for row, values in zip(rows, tile, strict=True):
                f.store(f.where("sgt", j, row, values), "%u", row, j)
        for r, row in enumerate(rows):
            f.lines.append(f"store double {corner[r, r]}, ptr {f.place('%u', row, row)}")
    with (
        f.loop(0, f.new(f"select i1 {sound[0]}, i64 0, i64 %rows"), 1) as (i, _),
        f.loop(0, "%columns", f.width) as (j, _),
    ):
        f.store(f.splat(_NAN), "%u", i, j)
    return f.defined("factor", "%u")


def _invert(f: _Function) -> str:
    """``X = inverse(U.T)`` by substitution, and then ``X.T @ X``."""
    with f.loop(0, "%rows", _HEIGHT) as (i, _):
        rows = f.band(i)
        pairs = itertools.combinations_with_replacement(range(_HEIGHT), 2)
        corner = {(r, c): f.entry("%u", rows[r], rows[c]) for r, c in pairs}
        reciprocals = [f.new(f"fdiv double 1.0, {corner[r, r]}") for r in range(_HEIGHT)]
        with f.loop(0, rows[1], f.width) as (j, _):
            units = [f.where("eq", j, row, f.splat("1.0")) for row in rows]
            terms = zip(units, f.sums("%u", "%x", i, j, j, i), strict=True)
            tile = f.substituted([f.vectors("fsub", *own) for own in terms], corner, reciprocals)
            for row, values in zip(rows, tile, strict=True):
                f.store(values, "%x", row, j)
    with f.loop(0, "%rows", _HEIGHT) as (i, _):
        middle = f.new(f"and i64 {i}, {-f.width}")
        with f.loop(0, middle, f.width) as (j, _):
            tile = f.sums("%x", "%x", i, j, i, "%rows")
            for row, values in zip(f.band(i), tile, strict=True):
                f.store(values, "%y", row, j)
            f.store_mirrored(tile, "%y", i, j)
        for row, values in zip(f.band(i), f.sums("%x", "%x", i, middle, i, "%rows"), strict=True):
            f.store(values, "%y", row, middle)
    return f.defined("invert", "%u", "%x", "%y")


class _Function:
    """Lines of LLVM's language. A method that computes a value returns its name."""

    def __init__(self, width: int) -> None:
        self.width, self.vector = width, f"<{width} x double>"
        self.lines = [f"%{name} = load i64, ptr %{name}.at" for name in Padding._fields]
        self.numbers, self.block = itertools.count(), "entry"

    def defined(self, name: str, *matrices: str) -> str:
        arguments = [*(f"%{own}.at" for own in Padding._fields), *matrices]
        head = f"define void @{name}({', '.join(f'ptr {own}' for own in arguments)}) #0 {{"
        return "\n".join([head, "entry:", *self.lines, "ret void", "}"])

    def new(self, instruction: str) -> str:
        self.lines.append(f"{(name := f'%v{next(self.numbers)}')} = {instruction}")
        return name

    @contextmanager
    def loop(
        self, start: int | str, stop: str, step: int, carried: Sequence[tuple[str, str]] = ()
    ) -> Iterator[tuple[str, list[str]]]:
        """Gives the counter, and a list of the carried values that the body updates in place."""
        label, before = f"loop{next(self.numbers)}", self.block
        first = [("i64", str(start)), *carried]
        counter, *values = names = [f"%{label}.{n}" for n in range(len(first))]
        self.lines += [f"br label %{label}", f"{label}:"]
        head = len(self.lines)
        test = self.new(f"icmp slt i64 {counter}, {stop}")
        self.lines += [f"br i1 {test}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        self.block = f"{label}.body"
        yield counter, values
        later = [self.new(f"add i64 {counter}, {step}"), *values]
        self.lines[head:head] = [
            f"{name} = phi {kind} [{value}, %{before}], [{own}, %{self.block}]"
            for name, (kind, value), own in zip(names, first, later, strict=True)
        ]
        self.lines += [f"br label %{label}", f"{label}.end:"]
        self.block, values[:] = f"{label}.end", names[1:]

    def band(self, first: str) -> list[str]:
        return [self.new(f"add i64 {first}, {r}") for r in range(_HEIGHT)]

    def place(self, matrix: str, row: str, column: str) -> str:
        offset = self.new(f"add i64 {self.new(f'mul i64 {row}, %stride')}, {column}")
        return self.new(f"getelementptr double, ptr {matrix}, i64 {offset}")

    def entry(self, *at: str) -> str:
        return self.new(f"load double, ptr {self.place(*at)}")

    def load(self, *at: str) -> str:
        return self.new(f"load {self.vector}, ptr {self.place(*at)}, align 8")

    def store(self, value: str, *at: str) -> None:
        self.lines.append(f"store {self.vector} {value}, ptr {self.place(*at)}, align 8")

    def store_mirrored(self, tile: list[str], matrix: str, i: str, j: str) -> None:
        """Each column of a tile, in the row of that number."""
        for lane in range(self.width):
            row = self.new(f"add i64 {j}, {lane}")
            for column, values in zip(self.band(i), tile, strict=True):
                entry = self.new(f"extractelement {self.vector} {values}, i32 {lane}")
                self.lines.append(f"store double {entry}, ptr {self.place(matrix, row, column)}")

    def splat(self, value: str, kind: str = "double") -> str:
        own, lanes = f"<{self.width} x {kind}>", f"<{self.width} x i32> zeroinitializer"
        first = self.new(f"insertelement {own} poison, {kind} {value}, i32 0")
        return self.new(f"shufflevector {own} {first}, {own} poison, {lanes}")

    def vectors(self, operation: str, a: str, b: str) -> str:
        return self.new(f"{operation} {self.vector} {a}, {b}")

    def fma(self, scalar: str, vector: str, total: str) -> str:
        operands = ", ".join(f"{self.vector} {v}" for v in (self.splat(scalar), vector, total))
        return self.new(f"call {self.vector} @llvm.fmuladd.v{self.width}f64({operands})")

    def where(self, test: str, column: str, row: str, values: str) -> str:
        """The values in the lanes whose columns compare so with the row, and otherwise 0."""
        lanes = ", ".join(f"i64 {lane}" for lane in range(self.width))
        gap = self.splat(self.new(f"sub i64 {row}, {column}"), "i64")
        mask = self.new(f"icmp {test} <{self.width} x i64> <{lanes}>, {gap}")
        choices = f"{self.vector} {values}, {self.vector} zeroinitializer"
        return self.new(f"select <{self.width} x i1> {mask}, {choices}")

    def sums(self, left: str, right: str, i: str, j: str, start: int | str, stop: str) -> list[str]:
        with self.loop(start, stop, 1, [(self.vector, "zeroinitializer")] * _HEIGHT) as (k, tile):
            row = self.load(right, k, j)
            for r, column in enumerate(self.band(i)):
                tile[r] = self.fma(self.entry(left, k, column), row, tile[r])
        return tile

    def substituted(
        self, tile: list[str], corner: dict[tuple[int, int], str], reciprocals: list[str]
    ) -> list[str]:
        """The solution for a tile, by the transpose of the triangle in its rows' corner."""
        solved: list[str] = []
        for r, rest in enumerate(tile):
            for s, earlier in enumerate(solved):
                rest = self.fma(self.new(f"fneg double {corner[s, r]}"), earlier, rest)
            solved.append(self.vectors("fmul", rest, self.splat(reciprocals[r])))
        return solved
