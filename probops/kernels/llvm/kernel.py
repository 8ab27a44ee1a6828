"""A formula's loop over the vectors of one tile."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from probops.formula.elementary import SINGLE, expansions
from probops.formula.graph import POSITION, Block, Expr
from probops.formula.primitives import BITS, BOOL, REAL, Kind
from probops.formula.rewrite import length_of
from probops.kernels.llvm.codegen import ALL_LANES, ATTRIBUTES, EACH, Function, Module
from probops.kernels.llvm.machine import Machine

# In steps. LLVM would take about half a second over two registers of a formula this long.
_LONG = 4000

Place = tuple[str, bool]
"""An operand's address, and whether it holds float32."""


def kernel_source(formula: Block, machine: Machine, singles: Collection[int] = ()) -> str:
    """A module that defines ``void kernel(void **slots, i64 count, i64 start)``.

    The slots are the inputs, then the outputs, each with room for whole vectors. Those in `singles`
    hold float32, and the others float64. `start` is the position of the first element.
    """
    single = formula.single if machine.has_fma else None
    # One register of float32 has the lanes of two of float64.
    module = Module(machine, 2 if single else _registers(formula, machine))
    code, width = Function(module), machine.width
    slots = [
        code.once(f"load ptr, ptr {code.once(f'getelementptr ptr, ptr %slots, i64 {slot}')}")
        for slot in range(len(formula.params) + len(formula.results))
    ]
    code.lines.append("br label %vector")
    code.enter("%vector")
    head = len(code.lines)
    index = code.emit(f"add i64 %i, {code.emit(f'mul i64 {EACH}, {width}')}")
    places = []
    for j, slot in enumerate(slots):
        element = "float" if j in singles else "double"
        places.append(
            (code.emit(f"getelementptr {element}, ptr {slot}, i64 {index}"), j in singles)
        )
    code.addresses = dict(zip(formula.params, places, strict=False))
    code.values[POSITION] = code.counting_from(code.emit(f"add i64 %start, {index}"))

    def compute() -> None:
        results = code.block(formula, (), ALL_LANES)
        for result, (place, is_single) in zip(results, places[len(formula.params) :], strict=True):
            stored = code.narrowed(result) if is_single else result
            vector = code.single if is_single else code.types[REAL]
            code.lines.append(f"store {vector} {stored}, ptr {place}, align 1")

    if single:
        _SingleFunction(code).attempt(single, places, compute)
    else:
        compute()
    code.lines.insert(head, f"%i = phi i64 [0, %entry], [%next, {code.label}]")
    code.lines.append(f"%next = add i64 %i, {width * module.registers}")
    code.branch(code.once("icmp slt i64 %next, %count"), "%vector", "%done")
    code.enter("%done")
    code.finish("void @kernel(ptr %slots, i64 %count, i64 %start)", "ret void")
    return "\n".join([*module.definitions, ATTRIBUTES])


def _registers(formula: Block, machine: Machine) -> int:
    """With AVX-512 and no loop, one is as fast as two. One also compiles in about half the time."""
    calls = {step.data for step in formula.walk() if step.op == "call"}
    has_loop = bool(calls) or any(step.op == "loop" for step in formula.walk())
    is_long = sum(map(length_of, [formula, *calls])) > _LONG
    return 1 if is_long or (machine.has("avx512f") and not has_loop) else 2


class _SingleFunction(Function):
    """Writes float32 arithmetic into another function, over the lanes of both of its registers."""

    elements = {REAL: "float", BOOL: "i1", BITS: "i32"}
    suffix = "f32"

    def __init__(self, outer: Function) -> None:
        super().__init__(Module(outer.module.machine, 1, 2 * outer.module.width))
        self.outer, self.expansions = outer, expansions(SINGLE)
        self.lines, self.numbers, self.label = outer.lines, outer.numbers, outer.label
        self.wide = f"<{self.module.width} x double>"

    def attempt(self, formula: Block, places: Sequence[Place], exactly: Callable[[], None]) -> None:
        """Store the results of the lanes that hold, and what `exactly` stores in the others."""
        places = [(place.replace(EACH, "0"), is_single) for place, is_single in places]
        self.addresses = dict(zip(formula.params, places, strict=False))
        outputs = places[len(formula.params) :]
        *results, holds = self.block(formula, (), ALL_LANES)
        typed = [
            (self.single, result)
            if is_single
            else (self.wide, self.emit(f"fpext {self.single} {result} to {self.wide}"))
            for result, (_, is_single) in zip(results, outputs, strict=True)
        ]
        quick, slow, done = self.name(), self.name(), self.name()
        self.branch(self.any(self.primitive("not", [holds])), slow, quick)

        # An output may be an input too, so nothing is stored before all is read.
        self.outer.enter(slow)
        exactly()
        for (vector, value), (place, _) in zip(typed, outputs, strict=True):
            exact = self.emit(f"load {vector}, ptr {place}, align 1")
            own = self.emit(
                f"select {self.types[BOOL]} {holds}, {vector} {value}, {vector} {exact}"
            )
            self.lines.append(f"store {vector} {own}, ptr {place}, align 1")
        self.lines.append(f"br label {done}")
        self.enter(quick)
        for (vector, value), (place, _) in zip(typed, outputs, strict=True):
            self.lines.append(f"store {vector} {value}, ptr {place}, align 1")
        self.lines.append(f"br label {done}")
        self.outer.enter(done)

    def emit(self, instruction: str, suffix: str = "") -> str:
        return super().emit(instruction, "")

    def constant(self, value: float, kind: Kind) -> str:
        with np.errstate(all="ignore"):
            rounded = float(np.float32(value)) if kind is REAL else value
        return super().constant(rounded, kind).replace("double", "float")

    def read(self, value: Expr) -> str:
        if value not in self.addresses:
            return super().read(value)
        place, is_single = self.addresses[value]
        loaded = self.emit(f"load {self.single if is_single else self.wide}, ptr {place}, align 1")
        return loaded if is_single else self.emit(f"fptrunc {self.wide} {loaded} to {self.single}")
