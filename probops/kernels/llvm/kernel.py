"""A formula's loop over the vectors of one tile."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from probops.formula.elementary import SINGLE, expansions
from probops.formula.graph import POSITION, Block, Expr
from probops.formula.primitives import BITS, BOOL, REAL, Kind
from probops.formula.rewrite import length_of, reads_position
from probops.kernels.llvm.codegen import ALL_LANES, ATTRIBUTES, EACH, Function, Module
from probops.kernels.llvm.machine import Machine

# In steps. LLVM would take about half a second over two registers of a formula this long.
_LONG = 4000
WIDEST = 16
"""The most lanes in all the registers of a value."""

Place = tuple[str, bool]
"""An operand's address, and whether it holds float32."""


def kernel_source(
    formula: Block, machine: Machine, float32s: Collection[int] = (), scalars: Collection[int] = ()
) -> str:
    """A module that defines ``void kernel(void **slots, i64 count, i64 start)``.

    The slots are the inputs, then the outputs, each with room for whole vectors. Those in
    `float32s` hold float32, and the others float64. Those in `scalars` repeat one value. `start` is
    the position of the first element.
    """
    single = formula.single if machine.has_fma else None
    # Beside float32, float64 is rare, and one register compiles fastest.
    module = Module(machine, 1 if single else _registers(formula, machine))
    code, slots = Function(module), []
    for j in range(len(formula.params) + len(formula.results)):
        slot = code.once(f"load ptr, ptr {code.once(f'getelementptr ptr, ptr %slots, i64 {j}')}")
        slots.append((slot, j in float32s))

    def compute(first: str) -> None:
        index, places = _places(code, slots, scalars, first)
        code.addresses = dict(zip(formula.params, places, strict=False))
        code.values[POSITION] = code.counting_from(code.emit(f"add i64 %start, {index}"))
        results = code.block(formula, (), ALL_LANES)
        for result, (place, is_float32) in zip(results, places[len(formula.params) :], strict=True):
            stored = code.narrowed(result) if is_float32 else result
            vector = code.floats if is_float32 else code.types[REAL]
            code.lines.append(f"store {vector} {stored}, ptr {place}, align 1")

    if single:
        _SingleFunction(code, single, slots, scalars).loop_over_tile(compute)
    else:
        with code.counting("%count", module.width * module.registers, []) as first:
            compute(first)
    code.finish("void @kernel(ptr %slots, i64 %count, i64 %start)", "ret void")
    return "\n".join([*module.definitions, ATTRIBUTES])


def _places(
    code: Function, slots: Sequence[Place], scalars: Collection[int], first: str
) -> tuple[str, list[Place]]:
    """The index of each register's first element, and where to find that in each slot."""
    index = code.emit(f"add i64 {first}, {code.emit(f'mul i64 {EACH}, {code.module.width}')}")

    def moved(slot: str, is_float32: bool) -> Place:
        element = "float" if is_float32 else "double"
        return code.emit(f"getelementptr {element}, ptr {slot}, i64 {index}"), is_float32

    return index, [slot if j in scalars else moved(*slot) for j, slot in enumerate(slots)]


def _registers(formula: Block, machine: Machine) -> int:
    """With AVX-512 and no loop, one is as fast as two. One also compiles in about half the time."""
    calls = {step.data for step in formula.walk() if step.op == "call"}
    if sum(map(length_of, [formula, *calls])) > _LONG:
        return 1
    if calls or any(step.op == "loop" for step in formula.walk()):
        return 2
    if reads_position(formula):  # Philox is one long chain of steps.
        return min(4, WIDEST // machine.width)
    return 1 if machine.has("avx512f") else 2


class _SingleFunction(Function):
    """Writes float32 arithmetic into a function of float64, with twice the lanes in a register."""

    elements = {REAL: "float", BOOL: "i1", BITS: "i32"}
    suffix = "f32"

    def __init__(
        self, outer: Function, formula: Block, slots: list[Place], scalars: Collection[int]
    ) -> None:
        machine = outer.module.machine
        super().__init__(Module(machine, _registers(formula, machine), 2 * machine.width))
        self.outer, self.formula, self.slots, self.scalars = outer, formula, slots, scalars
        self.expansions, self.lines, self.numbers = expansions(SINGLE), [], outer.numbers
        self.inputs = len(formula.params) // 2
        self.lanes = self.module.width * self.module.registers

    def loop_over_tile(self, exactly: Callable[[str], None]) -> None:
        """`exactly` stores one vector of results in float64 arithmetic."""
        self.locate(self.slots)
        own = [self.formula.params[j + shift] for j in self.scalars for shift in (0, self.inputs)]
        self.values = {param: self.read(param) for param in own}
        self.hand_over()
        with self.outer.counting("%count", self.lanes, []) as first:
            self.attempt(exactly, first)

    def attempt(self, exactly: Callable[[str], None], first: str) -> None:
        self.label, (_, places) = self.outer.label, _places(self, self.slots, self.scalars, first)
        self.locate(places)
        *results, holds = self.block(self.formula, (), ALL_LANES)
        outputs = [
            (self.floats, value, place)
            if is_float32
            else (self.doubles, self.widened(value), place)
            for value, (place, is_float32) in zip(results, places[-len(results) :], strict=True)
        ]
        quick, slow, done = self.name(), self.name(), self.name()
        self.branch(self.any(self.primitive("not", [holds])), slow, quick)
        self.enter(quick)
        self.store(outputs, done)

        # An output may be an input too, so nothing is stored before all is read.
        self.outer.enter(slow)
        with self.outer.counting(self.lanes, self.outer.module.width, []) as lane:
            exactly(self.outer.once(f"add i64 {first}, {lane}"))
        for i, (vector, value, place) in enumerate(outputs):
            exact = self.emit(f"load {vector}, ptr {place}, align 1")
            choice = f"select {self.types[BOOL]} {holds}, {vector} {value}, {vector} {exact}"
            outputs[i] = vector, self.emit(choice), place
        self.store(outputs, done)
        self.outer.enter(done)

    def locate(self, places: list[Place]) -> None:
        self.addresses = dict(zip(self.formula.params, 2 * places[: self.inputs], strict=True))

    def store(self, outputs: Sequence[tuple[str, str, str]], onward: str) -> None:
        self.lines += [
            f"store {kind} {value}, ptr {place}, align 1" for kind, value, place in outputs
        ]
        self.lines.append(f"br label {onward}")
        self.hand_over()

    def hand_over(self) -> None:
        self.outer.lines += self.written_out()
        self.lines = []

    def constant(self, value: float, kind: Kind) -> str:
        with np.errstate(all="ignore"):
            rounded = float(np.float32(value)) if kind is REAL else value
        return super().constant(rounded, kind).replace("double", "float")

    def read(self, value: Expr) -> str:
        if value in self.values or value not in self.addresses:
            return self.values.get(value) or super().read(value)
        place, is_float32 = self.addresses[value]
        if is_float32:  # No formula asks what such an operand lost.
            return self.emit(f"load {self.floats}, ptr {place}, align 1")
        wide = self.emit(f"load {self.doubles}, ptr {place}, align 1")
        if value not in set(self.formula.params[: self.inputs]):
            wide = self.emit(f"fsub {self.doubles} {wide}, {self.widened(self.narrowed(wide))}")
        return self.narrowed(wide)
