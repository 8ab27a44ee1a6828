"""A function of LLVM IR whose formulas read and write buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from probops.formula.graph import Block, Expr, apply, captured
from probops.formula.rewrite import compile_ready
from probops.graph.native.steps import SLAB, Buffer
from probops.kernels.llvm.codegen import EACH, Function, Module
from probops.kernels.llvm.snippets import double

FILL = """define internal void @fill(ptr %start, i64 %count, double %value) #0 {
entry:
%one = insertelement <4 x double> poison, double %value, i64 0
%all = shufflevector <4 x double> %one, <4 x double> poison, <4 x i32> zeroinitializer
%last = sub i64 %count, 4
br label %again
again:
%i = phi i64 [0, %entry], [%next, %again]
%at = call i64 @llvm.umin.i64(i64 %i, i64 %last)
%place = getelementptr double, ptr %start, i64 %at
store <4 x double> %all, ptr %place, align 8
%next = add i64 %i, 4
%more = icmp slt i64 %next, %count
br i1 %more, label %again, label %done
done:
ret void
}"""


_PACKED = {op: compile_ready(lambda x, op=op: [apply(op, x)], 1) for op in ("exp", "log", "log1p")}


class Writer(Function):
    """With the subroutines of `vectors`, scalar code computes several values at once."""

    def __init__(self, module: Module, vectors: Module | None = None) -> None:
        super().__init__(module)
        self.width, self.vectors = module.width, vectors
        self.uniform: dict[Expr, str] = {}
        self.held: dict[Buffer, str] = {}
        """The scalars that are in registers for now, and not in their places."""

    def once(self, instruction: str) -> str:
        """For each register, if its operands differ between them."""
        return self.emit(instruction, EACH if EACH in instruction else "")

    def formula(self, block: Block, mask: str) -> list[str]:
        """In a recurrence, exponentials or logarithms that are ready together share a vector."""
        if not (self.vectors and self.held):
            return self.block(block, (), mask)
        levels: dict[Expr, int] = {}
        stages: dict[tuple[int, str], list[Expr]] = defaultdict(list)
        for step in block.steps:
            reads = [*step.args, *(value for inner in step.blocks for value in captured(inner))]
            levels[step] = max((levels.get(v, 0) for v in reads), default=0) + (step.op in _PACKED)
            stages[levels[step], step.op if step.op in _PACKED else "~"].append(step)
        for (_, op), steps in sorted(stages.items(), key=itemgetter(0)):
            if op not in _PACKED or len(steps) == 1:
                self.block(Block(steps=steps), (), mask)
                continue
            for first in range(0, len(steps), self.vectors.width):
                self._packed(self.vectors, op, steps[first : first + self.vectors.width])
        return [self.read(result) for result in block.results]

    def _packed(self, module: Module, op: str, steps: Sequence[Expr]) -> None:
        real, vector = f"<{module.width} x double>", f"<{', '.join(['double 1.0'] * module.width)}>"
        for lane, step in enumerate(steps):
            vector = self.once(
                f"insertelement {real} {vector}, double {self.read(step.args[0])}, i64 {lane}"
            )
        function = module.subroutine(_PACKED[op])
        record = self.once(
            f"call fastcc {{{real}}} {function}(<{module.width} x i1> poison, {real} {vector})"
        )
        vector = self.once(f"extractvalue {{{real}}} {record}, 0")
        for lane, step in enumerate(steps):
            self.values[step] = self.once(f"extractelement {real} {vector}, i64 {lane}")

    def pointer(self, buffer: Buffer) -> str:
        base = "%constants" if buffer.is_constant else "%work"
        place = self.shifted(base, str(buffer.offset), 1)
        for counter, stride in buffer.moves:
            turn = "%slab" if counter == SLAB else self.held.get(Buffer(False, counter, (), ()))
            if turn is None:
                turn = self.once(f"load i64, ptr {self.shifted('%work', str(counter), 1)}")
            place = self.shifted(place, turn, stride)
        return place

    def shifted(self, place: str, count: str, stride: int) -> str:
        if not stride or count == "0":
            return place
        count = count if stride == 1 else self.once(f"mul i64 {count}, {stride}")
        return self.once(f"getelementptr double, ptr {place}, i64 {count}")

    def holds(self, flag: Buffer) -> str:
        return self.once(
            f"fcmp une double {self.once(f'load double, ptr {self.pointer(flag)}')}, 0.0"
        )

    @contextmanager
    def only_if(self, test: str | None) -> Iterator[None]:
        inside, after = self.name(), self.name()
        self.branch(test or "true", inside, after)
        self.enter(inside)
        yield
        self.lines.append(f"br label {after}")
        self.enter(after)

    def fill(self, buffer: Buffer, value: float) -> None:
        start = self.pointer(buffer)
        if buffer.size > 8:
            self.lines.append(f"call void @fill(ptr {start}, i64 {buffer.size}, {double(value)})")
            return
        for i in range(buffer.size):
            self.lines.append(f"store {double(value)}, ptr {self.shifted(start, str(i), 1)}")

    def read(self, value: Expr) -> str:
        if value in self.uniform:  # Loading at each use spares a register.
            return self.splat(self.once(f"load double, ptr {self.uniform[value]}"), "double")
        return super().read(value)

    def splat(self, scalar: str, element: str) -> str:
        if self.width == 1:
            return scalar
        vector = f"<{self.width} x {element}>"
        one = self.once(f"insertelement {vector} poison, {element} {scalar}, i64 0")
        return self.once(
            f"shufflevector {vector} {one}, {vector} poison, <{self.width} x i32> zeroinitializer"
        )

    def lanes(self, stride: int) -> str:
        entries = ", ".join(f"i64 {lane * stride}" for lane in range(self.width))
        return "0" if self.width == 1 else f"<{entries}>"
