"""A formula as explicit vector LLVM IR.

Every value is a vector of lanes. A mask says which lanes a branch or loop is running for; the
others compute along and their results are discarded.
"""

import itertools
import struct
from collections.abc import Collection, Sequence
from functools import cache

from probops.formula.elementary import EXPANSIONS
from probops.formula.graph import POSITION, Block, Expr
from probops.formula.primitives import BITS, BOOL, NEGLIGIBLE, PRIMITIVES, REAL, Kind
from probops.formula.rewrite import compile_ready
from probops.kernels.llvm.machine import Machine

ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'

_ELEMENTS = {REAL: "double", BOOL: "i1", BITS: "i64"}
_INSTRUCTIONS = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "neg": "fneg",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "bits_add": "add",
    "bits_sub": "sub",
    "bits_mul": "mul",
    "bits_and": "and",
    "bits_or": "or",
    "bits_xor": "xor",
    "bits_shl": "shl",
    "bits_shr": "lshr",
}
# fmuladd fuses where the processor can, and never calls a library where it cannot.
_INTRINSICS = {
    "abs": "fabs",
    "copysign": "copysign",
    "floor": "floor",
    "sqrt": "sqrt",
    "fma": "fmuladd",
}


def kernel_source(formula: Block, machine: Machine, singles: Collection[int] = ()) -> str:
    """A module that defines ``void kernel(void **slots, i64 count, i64 start)``.

    The slots are the inputs, then the outputs, each with room for whole vectors. Those in `singles`
    hold float32, and the others float64. `start` is the position of the first element.
    """
    module = _Module(machine)
    _Function(module).define_kernel(formula, singles)
    return "\n".join([*module.definitions, *sorted(module.declarations), ATTRIBUTES])


@cache
def _expansion(op: str) -> Block:
    return compile_ready(lambda *args: [EXPANSIONS[op](*args)], len(PRIMITIVES[op].operands))


class _Module:
    def __init__(self, machine: Machine) -> None:
        self.lanes = machine.lanes
        native = {"floor": machine.has_floor, "product_error": machine.has_fma}
        self.expanded = {op for op in EXPANSIONS if not native.get(op)}
        self.definitions: list[str] = []
        self.declarations: set[str] = set()
        self.subroutines: dict[Block, str] = {}

    def subroutine(self, block: Block) -> str:
        if block not in self.subroutines:
            self.subroutines[block] = f"@subroutine{len(self.subroutines)}"
            _Function(self).define_subroutine(self.subroutines[block], block)
        return self.subroutines[block]


class _Function:
    """Writes one function. Values are the names of their registers."""

    def __init__(self, module: _Module) -> None:
        self.module = module
        self.types = {kind: f"<{module.lanes} x {element}>" for kind, element in _ELEMENTS.items()}
        self.lines = ["entry:"]
        self.label = "%entry"
        self.numbers = itertools.count()
        self.values: dict[Expr, str] = {}
        self.items: dict[Expr, list[str]] = {}
        self.addresses: dict[Expr, tuple[str, bool]] = {}
        self.single = f"<{module.lanes} x float>"

    def define_kernel(self, formula: Block, singles: Collection[int]) -> None:
        lanes, real, bits = self.module.lanes, self.types[REAL], self.types[BITS]
        slots = [
            self.emit(f"load ptr, ptr {self.emit(f'getelementptr ptr, ptr %slots, i64 {slot}')}")
            for slot in range(len(formula.params) + len(formula.results))
        ]
        self.lines.append("br label %vector")
        self.enter("%vector")
        head = len(self.lines)
        places = [
            (
                self.emit(
                    f"getelementptr {'float' if j in singles else 'double'}, ptr {slot}, i64 %i"
                ),
                j in singles,
            )
            for j, slot in enumerate(slots)
        ]
        self.addresses = dict(zip(formula.params, places, strict=False))
        first = self.emit(
            f"insertelement {bits} poison, i64 {self.emit('add i64 %start, %i')}, i64 0"
        )
        spread = self.emit(
            f"shufflevector {bits} {first}, {bits} poison, <{lanes} x i32> zeroinitializer"
        )
        offsets = ", ".join(f"i64 {lane}" for lane in range(lanes))
        self.values[POSITION] = self.emit(f"add {bits} {spread}, <{offsets}>")

        results = self.block(formula, (), "splat (i1 true)")
        for result, (place, is_single) in zip(results, places[len(formula.params) :], strict=True):
            stored = f"{self.single} {self.narrowed(result)}" if is_single else f"{real} {result}"
            self.lines.append(f"store {stored}, ptr {place}, align 1")
        self.lines.insert(head, f"%i = phi i64 [0, %entry], [%next, {self.label}]")
        self.lines.append(f"%next = add i64 %i, {lanes}")
        self.branch(self.emit("icmp slt i64 %next, %count"), "%vector", "%done")
        self.enter("%done")
        self.finish("void @kernel(ptr %slots, i64 %count, i64 %start)", "ret void")

    def define_subroutine(self, name: str, block: Block) -> None:
        args = [self.name() for _ in block.params]
        record, result = self.record_type(block), "poison"
        values = self.block(block, args, "%mask")
        for slot, value in enumerate(self.typed(block.results, values)):
            result = self.emit(f"insertvalue {record} {result}, {value}, {slot}")
        params = ", ".join([f"{self.types[BOOL]} %mask", *self.typed(block.params, args)])
        self.finish(f"internal fastcc {record} {name}({params})", f"ret {record} {result}")

    def finish(self, signature: str, last: str) -> None:
        self.module.definitions += [f"define {signature} #0 {{", *self.lines, last, "}"]

    def name(self) -> str:
        return f"%v{next(self.numbers)}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def enter(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label[1:]}:")

    def branch(self, test: str, if_true: str, if_false: str) -> None:
        self.lines.append(f"br i1 {test}, label {if_true}, label {if_false}")

    def typed(self, values: Sequence[Expr], names: Sequence[str]) -> list[str]:
        return [f"{self.types[v.kind]} {name}" for v, name in zip(values, names, strict=True)]

    def record_type(self, block: Block) -> str:
        return "{" + ", ".join(self.types[result.kind] for result in block.results) + "}"

    def read(self, value: Expr) -> str:
        if value.op == "const":
            return _constant(value.data, value.kind)
        if value in self.addresses:
            # Loading at each use keeps the operands of rare branches out of the main path.
            place, is_single = self.addresses[value]
            loaded = self.emit(
                f"load {self.single if is_single else self.types[REAL]}, ptr {place}, align 1"
            )
            return self.widened(loaded) if is_single else loaded
        return self.values[value]

    def narrowed(self, value: str) -> str:
        return self.emit(f"fptrunc {self.types[REAL]} {value} to {self.single}")

    def widened(self, value: str) -> str:
        return self.emit(f"fpext {self.single} {value} to {self.types[REAL]}")

    def block(self, block: Block, args: Sequence[str], mask: str) -> list[str]:
        self.values.update(zip(block.params, args, strict=False))
        for step in block.steps:
            if step.op == "item":
                self.values[step] = self.items[step.args[0]][step.data]
                continue
            operands = [self.read(arg) for arg in step.args]
            if step.op in self.module.expanded:
                (self.values[step],) = self.block(_expansion(step.op), operands, mask)
            elif step.op in PRIMITIVES:
                self.values[step] = self.primitive(step.op, operands)
            else:
                control = {"cond": self.cond, "loop": self.loop, "call": self.call}[step.op]
                self.items[step] = control(step, operands, mask)
        return [self.read(result) for result in block.results]

    def primitive(self, op: str, args: Sequence[str]) -> str:
        real, source = self.types[REAL], self.types[PRIMITIVES[op].operands[0]]
        if op in _INSTRUCTIONS:
            return self.emit(f"{_INSTRUCTIONS[op]} {source} {', '.join(args)}")
        if op in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[op], args)
        match op:
            case "where":
                return self.select(REAL, *args)
            case "not":
                return self.primitive("xor", [*args, _constant(True, BOOL)])
            case "to_bits" | "from_bits":
                return self.emit(
                    f"bitcast {source} {args[0]} to {self.types[PRIMITIVES[op].result]}"
                )
            case "round32":
                return self.widened(self.narrowed(args[0]))
            case "product_error":
                product = self.primitive("neg", [self.primitive("mul", args)])
                return self.intrinsic("fma", [*args, product])
            case "negligible":
                term, total = (self.intrinsic("fabs", [arg]) for arg in args)
                bound = self.primitive("mul", [total, _constant(NEGLIGIBLE, REAL)])
                return self.emit(f"fcmp ule {real} {term}, {bound}")
        raise NotImplementedError(op)

    def intrinsic(self, name: str, args: Sequence[str]) -> str:
        real = self.types[REAL]
        function = f"{real} @llvm.{name}.v{self.module.lanes}f64"
        self.module.declarations.add(f"declare {function}({', '.join([real] * len(args))})")
        return self.emit(f"call {function}({', '.join(f'{real} {arg}' for arg in args)})")

    def select(self, kind: Kind, test: str, if_true: str, if_false: str) -> str:
        vector = self.types[kind]
        return self.emit(
            f"select {self.types[BOOL]} {test}, {vector} {if_true}, {vector} {if_false}"
        )

    def any(self, mask: str) -> str:
        word = f"i{self.module.lanes}"
        packed = self.emit(f"bitcast {self.types[BOOL]} {mask} to {word}")
        return self.emit(f"icmp ne {word} {packed}, 0")

    def cond(self, step: Expr, operands: Sequence[str], mask: str) -> list[str]:
        tests = operands[0], self.primitive("not", operands)
        sides = [
            self.guarded(block, self.primitive("and", [mask, test]))
            for block, test in zip(step.blocks, tests, strict=True)
        ]
        pairs = zip(step.blocks[0].results, *sides, strict=True)
        return [self.select(result.kind, tests[0], a, b) for result, a, b in pairs]

    def guarded(self, block: Block, mask: str) -> list[str]:
        """A block's results, or zeros if no lane wants them."""
        if not block.steps:
            return self.block(block, (), mask)
        before, inside, after = self.label, self.name(), self.name()
        self.branch(self.any(mask), inside, after)
        self.enter(inside)
        values = self.block(block, (), mask)
        last = self.label
        self.lines.append(f"br label {after}")
        self.enter(after)
        return [
            self.emit(f"phi {self.types[r.kind]} [{value}, {last}], [zeroinitializer, {before}]")
            for r, value in zip(block.results, values, strict=True)
        ]

    def loop(self, step: Expr, operands: Sequence[str], mask: str) -> list[str]:
        (block,) = step.blocks
        starts = ["0", self.primitive("and", [mask, operands[0]]), *operands[1:]]
        turn, going, *variables = state = [self.name() for _ in starts]
        before, head, body, after = self.label, self.name(), self.name(), self.name()
        self.lines.append(f"br label {head}")
        self.enter(head)
        phis = len(self.lines)
        in_bound = self.emit(f"icmp slt i32 {turn}, {step.data}")
        self.branch(self.emit(f"and i1 {self.any(going)}, {in_bound}"), body, after)

        self.enter(body)
        again, *results = self.block(block, variables, going)
        updates = [self.emit(f"add i32 {turn}, 1"), self.primitive("and", [going, again])]
        for param, new, old in zip(block.params, results, variables, strict=True):
            updates.append(self.select(param.kind, going, new, old))
        self.lines.append(f"br label {head}")
        types = ["i32", *(self.types[result.kind] for result in block.results)]
        self.lines[phis:phis] = [
            f"{name} = phi {kind} [{start}, {before}], [{update}, {self.label}]"
            for name, kind, start, update in zip(state, types, starts, updates, strict=True)
        ]
        self.enter(after)
        return variables

    def call(self, step: Expr, operands: Sequence[str], mask: str) -> list[str]:
        record = self.record_type(step.data)
        args = ", ".join([f"{self.types[BOOL]} {mask}", *self.typed(step.args, operands)])
        result = self.emit(f"call fastcc {record} {self.module.subroutine(step.data)}({args})")
        return [
            self.emit(f"extractvalue {record} {result}, {i}") for i in range(len(step.data.results))
        ]


def _constant(value: float, kind: Kind) -> str:
    if kind is REAL:
        return f"splat (double 0x{struct.pack('>d', value).hex()})"
    return f"splat ({_ELEMENTS[kind]} {int(value)})"
