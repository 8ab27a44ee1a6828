"""A formula as CUDA C++: one scalar function, and the map or sum that calls it.

No thread talks to another, so the same source also runs on a host, one thread after the next.
"""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from probops.arrays.cuda import CONVERSIONS, THREADS
from probops.arrays.devices import FLOAT32, DType
from probops.formula.graph import POSITION, Block, Expr
from probops.formula.primitives import BITS, BOOL, NEGLIGIBLE, PRIMITIVES, REAL

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
}
_SPECIAL = {
    "neg": "-{0}",
    "not": "!{0}",
    "abs": "fabs({0})",
    "where": "{0} ? {1} : {2}",
    "product_error": "fma({0}, {1}, -({0} * {1}))",
    "round32": "widen(narrow({0}))",
    "pow": "pow({0} < 0 ? __longlong_as_double(0x7ff8000000000000LL) : fabs({0}), {1})",
    "negligible": f"!(fabs({{0}}) > {NEGLIGIBLE!r} * fabs({{1}}))",
    "to_bits": "(unsigned long long)__double_as_longlong({0})",
    "from_bits": "__longlong_as_double((long long){0})",
}


class Access(NamedTuple):
    """How a kernel reaches an operand. Only a strided one needs the element's indices."""

    dtype: DType
    mode: Literal["packed", "scalar", "strided"]


def map_source(formula: Block, operands: Sequence[Access], rank: int, unroll: int) -> str:
    """``kernel(pointers..., size, sizes..., strides...)``; a thread takes `unroll` elements.

    Sizes list the innermost axis first, and each strided operand has `rank` strides in bytes.
    A thread reads all its elements before it writes any, so that the loads overlap.
    """
    inputs = len(formula.params)
    each = f"""#pragma unroll
for (int u = 0; u < {unroll}; ++u) {{
const long long i = (blockIdx.x * {unroll}LL + u) * {THREADS} + threadIdx.x;
if (i >= size) break;
{_indices("i", range(rank))}"""
    loads = [f"x[u][{j}] = {_load(j, operands[j], rank)};" for j in range(inputs)]
    stores = [
        _store(j, operands[j], rank, f"y[{j - inputs}]") for j in range(inputs, len(operands))
    ]
    lines = [
        f"double x[{unroll}][{max(inputs, 1)}], y[{len(formula.results)}];",
        *(each, *loads, "}"),
        *(each, "scalar(i, x[u], y);", *stores, "}"),
    ]
    return _module(formula, operands, rank, ["size"], lines)


def sum_source(formula: Block, operands: Sequence[Access], summed: int, rank: int) -> str:
    """``kernel(pointers..., rows, terms, parts, by_row, sizes..., strides...)``.

    The first `summed` axes make up the terms of a row, the others the rows. Each thread adds every
    `parts`-th term of one row into its own element of each output. `by_row` puts neighbouring
    threads on neighbouring rows; otherwise they take neighbouring terms. An output that is not
    packed takes every term instead.
    """
    inputs, results = len(formula.params), len(formula.results)
    added = [j for j in range(results) if operands[inputs + j].mode == "packed"]
    stored = [inputs + j for j in range(results) if j not in added]
    lines = [
        f"const long long i = blockIdx.x * {THREADS}LL + threadIdx.x;",
        "if (i >= rows * parts) return;",
        "const long long row = by_row ? i % rows : i / parts;",
        _indices("row", range(summed, rank)),
        f"double x[{max(inputs, 1)}], y[{results}], sums[{results}] = {{}};",
        "for (long long term = by_row ? i / rows : i % parts; term < terms; term += parts) {",
        _indices("term", range(summed)),
        *(f"x[{j}] = {_load(j, operands[j], rank)};" for j in range(inputs)),
        "scalar(0, x, y);",
        *(f"sums[{j}] += y[{j}];" for j in added),
        *(_store(j, operands[j], rank, f"y[{j - inputs}]") for j in stored),
        "}",
        *(f"a{inputs + j}[i] = sums[{j}];" for j in added),
    ]
    return _module(formula, operands, rank, ["rows", "terms", "parts", "by_row"], lines)


def _module(
    formula: Block, operands: Sequence[Access], rank: int, counts: list[str], lines: list[str]
) -> str:
    counts = counts + [f"n{axis}" for axis in range(rank)]
    for j, operand in enumerate(operands):
        counts += [f"s{j}_{axis}" for axis in range(rank) if operand.mode == "strided"]
    pointers = [f"{_c_type(operand.dtype)}* a{j}" for j, operand in enumerate(operands)]
    params = ", ".join(pointers + [f"long long {name}" for name in counts])
    head = f'extern "C" __global__ void kernel({params}) {{'
    writer = _Writer()
    first = _in_float32(formula.single) if formula.single else []
    writer.define("__forceinline__ void scalar", "unsigned long long position, ", formula, first)
    return "\n".join([CONVERSIONS, *writer.definitions, head, *lines, "}"])


def _in_float32(formula: Block) -> list[str]:
    """Lines that return with the results, if they hold. Subnormals would count as 0."""
    names = [f"f{j}" for j in range(len(formula.params) // 2)]
    lines = ["{", *(f"const float {name} = narrow(x[{j}]);" for j, name in enumerate(names))]
    lost = [f"narrow(x[{j}] - widen({name}))" for j, name in enumerate(names)]
    *results, holds = _SingleWriter().block(formula, names + lost, lines)
    normal = [f"(__float_as_uint({name}) << 1) - 1 >= 0xffffffu" for name in names]
    stores = [f"y[{j}] = widen({result});" for j, result in enumerate(results)]
    return [*lines, f"if ({' && '.join([holds, *normal])}) {{", *stores, "return;", "}", "}"]


def _c_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"


def _indices(flat: str, axes: range) -> str:
    """Split a flat index over these axes, the innermost first."""
    lines = []
    for axis in axes:
        if axis == axes[-1]:
            lines.append(f"const long long i{axis} = {flat};")
        else:
            lines.append(f"const long long q{axis} = {flat} / n{axis};")
            lines.append(f"const long long i{axis} = {flat} - q{axis} * n{axis};")
            flat = f"q{axis}"
    return "\n".join(lines)


def _load(j: int, operand: Access, rank: int) -> str:
    element = _element(j, operand, rank)
    return f"widen({element})" if operand.dtype == FLOAT32 else element


def _store(j: int, operand: Access, rank: int, value: str) -> str:
    stored = f"narrow({value})" if operand.dtype == FLOAT32 else value
    return f"{_element(j, operand, rank)} = {stored};"


def _element(j: int, operand: Access, rank: int) -> str:
    if operand.mode != "strided":
        return f"a{j}[{'i' if operand.mode == 'packed' else 0}]"
    offset = " + ".join(f"i{axis} * s{j}_{axis}" for axis in range(rank))
    return f"*({_c_type(operand.dtype)}*)((char*)a{j} + {offset})"


class _Writer:
    """Writes scalar functions. Those of call nodes pass every kind of value in a double."""

    types = {REAL: "double", BOOL: "bool", BITS: "unsigned long long"}

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.subroutines: dict[Block, str] = {}
        self.numbers = itertools.count()
        self.names: dict[Expr, str] = {POSITION: "position"}
        self.items: dict[Expr, list[str]] = {}

    def define(self, head: str, extra: str, block: Block, first: Sequence[str] = ()) -> None:
        lines = [*first]
        args = [_unboxed(f"x[{j}]", param) for j, param in enumerate(block.params)]
        results = self.block(block, args, lines)
        lines += [
            f"y[{j}] = {_boxed(n, r)};"
            for j, (n, r) in enumerate(zip(results, block.results, strict=True))
        ]
        self.definitions += [
            f"static __device__ {head}({extra}const double* x, double* y) {{",
            *lines,
            "}",
        ]

    def declare(self, like: Expr, value: str, lines: list[str]) -> str:
        name = f"v{next(self.numbers)}"
        lines.append(f"{self.types[like.kind]} {name} = {value};")
        return name

    def read(self, value: Expr) -> str:
        if value.op != "const":
            return self.names[value]
        if value.kind is REAL:
            return self.number(value.data)
        return f"{int(value.data)}ULL" if value.kind is BITS else str(bool(value.data)).lower()

    def number(self, value: np.float64) -> str:
        return f"__longlong_as_double((long long)0x{value.view(np.uint64):016x}ULL)"

    def block(self, block: Block, args: Sequence[str], lines: list[str]) -> list[str]:
        self.names.update(zip(block.params, args, strict=True))
        for step in block.steps:
            if step.op == "item":
                self.names[step] = self.items[step.args[0]][step.data]
                continue
            operands = [self.read(arg) for arg in step.args]
            if step.op in PRIMITIVES:
                self.names[step] = self.declare(step, _primitive(step.op, operands), lines)
            else:
                control = {"cond": self.cond, "loop": self.loop, "call": self.call}[step.op]
                self.items[step] = control(step, operands, lines)
        return [self.read(result) for result in block.results]

    def assign(
        self, names: Sequence[str], block: Block, args: Sequence[str], lines: list[str]
    ) -> None:
        """Run a block into these variables, through copies, since a loop may swap its own."""
        pairs = zip(block.results, self.block(block, args, lines), strict=True)
        copies = [self.declare(result, value, lines) for result, value in pairs]
        lines += [f"{name} = {copy};" for name, copy in zip(names, copies, strict=True)]

    def cond(self, step: Expr, operands: Sequence[str], lines: list[str]) -> list[str]:
        names = [self.declare(result, "0", lines) for result in step.blocks[0].results]
        for opening, block in zip((f"if ({operands[0]}) {{", "} else {"), step.blocks, strict=True):
            lines.append(opening)
            self.assign(names, block, (), lines)
        lines.append("}")
        return names

    def loop(self, step: Expr, operands: Sequence[str], lines: list[str]) -> list[str]:
        state = [
            self.declare(a, value, lines) for a, value in zip(step.args, operands, strict=True)
        ]
        lines += [
            "#pragma unroll 1",
            f"for (int turn = 0; {state[0]} && turn < {step.data}; ++turn) {{",
        ]
        self.assign(state, step.blocks[0], state[1:], lines)
        lines.append("}")
        return state[1:]

    def call(self, step: Expr, operands: Sequence[str], lines: list[str]) -> list[str]:
        block = step.data
        if block not in self.subroutines:
            self.subroutines[block] = f"subroutine{len(self.subroutines)}"
            self.define(f"__noinline__ void {self.subroutines[block]}", "", block)
        x, y = (f"v{next(self.numbers)}" for _ in range(2))
        args = ", ".join(map(_boxed, operands, step.args))
        lines.append(f"double {x}[] = {{{args}}}, {y}[{len(block.results)}];")
        lines.append(f"{self.subroutines[block]}({x}, {y});")
        return [_unboxed(f"{y}[{j}]", result) for j, result in enumerate(block.results)]


class _SingleWriter(_Writer):
    """In float32, to which C++ finds the overloads of the functions."""

    types = {REAL: "float", BOOL: "bool"}

    def number(self, value: np.float64) -> str:
        with np.errstate(all="ignore"):
            return f"__uint_as_float(0x{np.float32(value).view(np.uint32):08x}u)"


def _primitive(op: str, args: Sequence[str]) -> str:
    if op in _SPECIAL:
        return _SPECIAL[op].format(*args)
    if symbol := _OPERATORS.get(op.removeprefix("bits_")):
        return f" {symbol} ".join(args)
    return f"{op}({', '.join(args)})"


def _boxed(name: str, value: Expr) -> str:
    return _primitive("from_bits", [name]) if value.kind is BITS else f"(double){name}"


def _unboxed(name: str, value: Expr) -> str:
    return (
        _primitive("to_bits", [name])
        if value.kind is BITS
        else f"({_Writer.types[value.kind]}){name}"
    )
