"""A formula as explicit vector LLVM IR.

Every value is one register of lanes, or two, so that each hides the latency of the other. A line
that holds `EACH` is written out once for each of them. LLVM would split one wide vector too, but
it packs the masks together and apart again at every step.

A mask says which lanes a branch or loop is running for; the others compute along and their results
are discarded.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from probops.formula.elementary import DOUBLE, expansions
from probops.formula.graph import Block, Expr, trace
from probops.formula.primitives import BITS, BOOL, NEGLIGIBLE, PRIMITIVES, REAL, Kind
from probops.formula.rewrite import step_cost
from probops.kernels.llvm import avx512
from probops.kernels.llvm.machine import Machine
from probops.kernels.llvm.snippets import double

ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'

EACH = "^"
# A branch that costs no more than this is run sooner than it is tested for.
_CHEAP = 2
ALL_LANES = "splat (i1 true)"
# Vectors of one lane are written as scalars: LLVM aborts on some masks of that size.
_ONE_LANE = re.compile(r"<1 x (\w+)>|splat \(\w+ (\w+)\)|\bv1(f64)")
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


@cache
def _expansions(machine: Machine, width: int) -> dict[str, Callable[..., Expr]]:
    """The primitives that this machine has no instruction for."""
    native = {"floor": machine.has_floor, "product_error": machine.has_fma}
    functions = expansions(DOUBLE) | (avx512.EXPANSIONS if width == 8 else {})
    return {op: function for op, function in functions.items() if not native.get(op)}


@cache
def _traced(function: Callable[..., Expr], arity: int) -> Block:
    return trace(lambda *args: [function(*args)], [REAL] * arity)


class Module:
    def __init__(self, machine: Machine, registers: int, width: int | None = None) -> None:
        self.machine, self.width, self.registers = machine, width or machine.width, registers
        self.definitions: list[str] = []
        self.subroutines: dict[Block, str] = {}

    def subroutine(self, block: Block) -> str:
        if block not in self.subroutines:
            self.subroutines[block] = (
                f"@subroutine{self.width}.{self.registers}.{len(self.subroutines)}"
            )
            Function(self).define_subroutine(self.subroutines[block], block)
        return self.subroutines[block]


class Function:
    """Writes one function. Values are the names of their registers."""

    elements = {REAL: "double", BOOL: "i1", BITS: "i64"}
    suffix = "f64"

    def __init__(self, module: Module) -> None:
        self.module, self.expansions = module, _expansions(module.machine, module.width)
        self.types = {kind: f"<{module.width} x {own}>" for kind, own in self.elements.items()}
        self.lines = ["entry:"]
        self.label = "%entry"
        self.numbers = itertools.count()
        self.values: dict[Expr, str] = {}
        self.items: dict[Expr, list[str]] = {}
        self.addresses: dict[Expr, tuple[str, bool]] = {}
        self.floats, self.doubles = (f"<{module.width} x {own}>" for own in ("float", "double"))

    def counting_from(self, first: str) -> str:
        width, bits = self.module.width, self.types[BITS]
        one = self.emit(f"insertelement {bits} poison, i64 {first}, i64 0")
        spread = self.emit(
            f"shufflevector {bits} {one}, {bits} poison, <{width} x i32> zeroinitializer"
        )
        return self.emit(f"add {bits} {spread}, <{', '.join(f'i64 {i}' for i in range(width))}>")

    def define_subroutine(self, name: str, block: Block) -> None:
        mask, *args = (self.name() + EACH for _ in range(1 + len(block.params)))
        record, result = self.record_type(block), "poison"
        values = self.block(block, args, mask)
        for slot, value in enumerate(self.each(self.typed(block.results, values))):
            result = self.once(f"insertvalue {record} {result}, {value}, {slot}")
        params = self.arguments(mask, block, args)
        self.finish(f"internal fastcc {record} {name}({params})", f"ret {record} {result}")

    def finish(self, signature: str, last: str) -> None:
        text = "\n".join([f"define {signature} #0 {{", *self.written_out(), last, "}"])
        self.module.definitions.append(
            _ONE_LANE.sub(r"\1\2\3", text) if self.module.width == 1 else text
        )

    def written_out(self) -> list[str]:
        lines = (self.each([line]) if EACH in line else [line] for line in self.lines)
        return list(itertools.chain(*lines))

    def each(self, texts: Iterable[str]) -> list[str]:
        return [text.replace(EACH, str(i)) for text in texts for i in range(self.module.registers)]

    def name(self) -> str:
        return f"%v{next(self.numbers)}."

    def emit(self, instruction: str, suffix: str = EACH) -> str:
        name = self.name() + suffix
        self.lines.append(f"{name} = {instruction}")
        return name

    def once(self, instruction: str) -> str:
        """An instruction that serves all registers."""
        return self.emit(instruction, "")

    def enter(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label[1:]}:")

    def branch(self, test: str, if_true: str, if_false: str) -> None:
        self.lines.append(f"br i1 {test}, label {if_true}, label {if_false}")

    @contextmanager
    def counting(self, length: int | str, step: int, carried: list[str]) -> Iterator[str]:
        """At least one turn. `carried` holds vectors, which what is written within replaces."""
        if isinstance(length, int) and length <= step:
            yield "0"
            return
        before, head, after, index = self.label, self.name(), self.name(), self.name()
        self.lines.append(f"br label {head}")
        self.enter(head)
        starts, names, phis = list(carried), [self.name() + EACH for _ in carried], len(self.lines)
        carried[:] = names
        yield index
        following = self.once(f"add nuw nsw i64 {index}, {step}")
        self.lines[phis:phis] = [
            f"{name} = phi {kind} [{start}, {before}], [{update}, {self.label}]"
            for name, kind, start, update in zip(
                [index, *names],
                ["i64", *[self.types[REAL]] * len(names)],
                ["0", *starts],
                [following, *carried],
                strict=True,
            )
        ]
        self.branch(self.once(f"icmp slt i64 {following}, {length}"), head, after)
        self.enter(after)

    def typed(self, values: Sequence[Expr], names: Sequence[str]) -> list[str]:
        return [f"{self.types[v.kind]} {name}" for v, name in zip(values, names, strict=True)]

    def record_type(self, block: Block) -> str:
        return "{" + ", ".join(self.each(self.types[r.kind] for r in block.results)) + "}"

    def arguments(self, mask: str, block: Block, args: Sequence[str]) -> str:
        return ", ".join(self.each([f"{self.types[BOOL]} {mask}", *self.typed(block.params, args)]))

    def constant(self, value: float, kind: Kind) -> str:
        return f"splat ({double(value) if kind is REAL else f'{self.elements[kind]} {int(value)}'})"

    def read(self, value: Expr) -> str:
        if value.op == "const":
            return self.constant(value.data, value.kind)
        if value in self.addresses:
            # Loading at each use keeps the operands of rare branches out of the main path.
            place, is_float32 = self.addresses[value]
            loaded = self.emit(
                f"load {self.floats if is_float32 else self.types[REAL]}, ptr {place}, align 1"
            )
            return self.widened(loaded) if is_float32 else loaded
        return self.values[value]

    def narrowed(self, value: str) -> str:
        return self.emit(f"fptrunc {self.doubles} {value} to {self.floats}")

    def widened(self, value: str) -> str:
        return self.emit(f"fpext {self.floats} {value} to {self.doubles}")

    def block(self, block: Block, args: Sequence[str], mask: str) -> list[str]:
        self.values.update(zip(block.params, args, strict=False))
        for step in block.steps:
            if step.op == "item":
                self.values[step] = self.items[step.args[0]][step.data]
                continue
            operands = [self.read(arg) for arg in step.args]
            if function := self.expansions.get(step.op):
                (self.values[step],) = self.block(_traced(function, len(operands)), operands, mask)
            elif step.op == avx512.INSTRUCTION:
                self.values[step] = self.emit(step.data.format(*self.typed(step.args, operands)))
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
                return self.primitive("xor", [*args, self.constant(True, BOOL)])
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
                bound = self.primitive("mul", [total, self.constant(NEGLIGIBLE, REAL)])
                return self.emit(f"fcmp ule {real} {term}, {bound}")
        raise NotImplementedError(op)

    def intrinsic(self, name: str, args: Sequence[str]) -> str:
        real = self.types[REAL]
        function = f"{real} @llvm.{name}.v{self.module.width}{self.suffix}"
        return self.emit(f"call {function}({', '.join(f'{real} {arg}' for arg in args)})")

    def select(self, kind: Kind, test: str, if_true: str, if_false: str) -> str:
        vector = self.types[kind]
        return self.emit(
            f"select {self.types[BOOL]} {test}, {vector} {if_true}, {vector} {if_false}"
        )

    def any(self, mask: str) -> str:
        word, (joint, *others) = f"i{self.module.width}", self.each([mask])
        for other in others:
            joint = self.once(f"or {self.types[BOOL]} {joint}, {other}")
        packed = self.once(f"bitcast {self.types[BOOL]} {joint} to {word}")
        return self.once(f"icmp ne {word} {packed}, 0")

    def cond(self, step: Expr, operands: Sequence[str], mask: str) -> list[str]:
        """The shorter side first, so that blending is skipped along with the longer one."""
        sides = zip(step.blocks, (operands[0], self.primitive("not", operands)), strict=True)
        values: list[str] = []
        for block, test in sorted(sides, key=lambda side: len(side[0].steps)):
            values = self.side(block, test, self.primitive("and", [mask, test]), values)
        return values

    def side(self, block: Block, test: str, mask: str, others: Sequence[str]) -> list[str]:
        """A block's results where `test` holds, and any `others` elsewhere."""

        def blended() -> list[str]:
            values = self.block(block, (), mask)
            if not others:
                return values
            triples = zip(block.results, values, others, strict=True)
            return [self.select(result.kind, test, own, other) for result, own, other in triples]

        if sum(map(step_cost, block.steps)) <= _CHEAP:
            return blended()
        before, inside, after = self.label, self.name(), self.name()
        self.branch(self.any(mask), inside, after)
        self.enter(inside)
        values = blended()
        last = self.label
        self.lines.append(f"br label {after}")
        self.enter(after)
        skipped = others or ["zeroinitializer"] * len(values)
        return [
            self.emit(f"phi {self.types[r.kind]} [{value}, {last}], [{other}, {before}]")
            for r, value, other in zip(block.results, values, skipped, strict=True)
        ]

    def loop(self, step: Expr, operands: Sequence[str], mask: str) -> list[str]:
        (block,) = step.blocks
        starts = ["0", self.primitive("and", [mask, operands[0]]), *operands[1:]]
        turn, going, *variables = state = [self.name(), *(self.name() + EACH for _ in operands)]
        before, head, body, after = self.label, self.name(), self.name(), self.name()
        self.lines.append(f"br label {head}")
        self.enter(head)
        phis = len(self.lines)
        in_bound = self.once(f"icmp slt i32 {turn}, {step.data}")
        self.branch(self.once(f"and i1 {self.any(going)}, {in_bound}"), body, after)

        self.enter(body)
        again, *results = self.block(block, variables, going)
        updates = [self.once(f"add i32 {turn}, 1"), self.primitive("and", [going, again])]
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
        name, args = self.module.subroutine(step.data), self.arguments(mask, step.data, operands)
        result = self.once(f"call fastcc {record} {name}({args})")
        values = [self.name() + EACH for _ in step.data.results]
        for slot, value in enumerate(self.each(values)):
            self.lines.append(f"{value} = extractvalue {record} {result}, {slot}")
        return values
