"""Steps as LLVM IR.

``i64 run(work, constants)`` runs a program until it ends, which gives 0, or until a step needs
Python, which gives that step's number. The next call resumes it: at a pause the workspace holds all
the state, that number and the loops' counters included.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from probops.formula.graph import POSITION, Expr
from probops.formula.primitives import BITS, BOOL, REAL
from probops.graph.folding import reads_position
from probops.graph.native.steps import (
    SLAB,
    Buffer,
    Fill,
    Indexed,
    Loop,
    Repeat,
    Request,
    Routine,
    Shared,
    Step,
)
from probops.kernels.llvm.codegen import ALL_LANES, ATTRIBUTES, Function, Module
from probops.kernels.llvm.machine import Machine
from probops.kernels.llvm.snippets import double

_ARGUMENTS = "ptr %work, ptr %constants"
_IDENTITY = {"sum": -0.0, "prod": 1.0, "max": -math.inf}
_FILL = """define internal void @fill(ptr %start, i64 %count, double %value) #0 {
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


class Source:
    """The module of a program."""

    def __init__(self, steps: Sequence[Step], machine: Machine) -> None:
        self.vectors, self.scalars = Module(machine, 1), Module(machine, 1, width=1)
        self.pauses: list[Request | Shared | None] = []
        """What Python is asked for at each number from 1 on; ``None`` only lets it see signals."""
        self.numbers = itertools.count()
        main = _Writer(self.scalars)
        main.enter("%start")
        self._write(main, steps, is_repeated=False)
        cases = " ".join(f"i64 {i}, label %resume{i}" for i in range(1, len(self.pauses) + 1))
        main.lines[1:1] = [
            "%resume = load i64, ptr %work",
            "store i64 0, ptr %work",
            f"switch i64 %resume, label %start [{cases}]",
        ]
        main.finish(f"i64 @run({_ARGUMENTS})", "ret i64 0")
        definitions = [*self.vectors.definitions, *self.scalars.definitions]
        self.text = "\n".join([*definitions, _FILL, ATTRIBUTES])

    def _write(self, main: _Writer, steps: Sequence[Step], is_repeated: bool) -> None:
        for step in steps:
            if isinstance(step, Loop):
                # In a scan a call would cost as much as the work; elsewhere it compiles sooner.
                if step.axis is None and (is_repeated or len(step.formula.steps) < 8):
                    main.loop_nest(step)
                else:
                    name = f"loop{next(self.numbers)}"
                    self._define(f"internal void @{name}({_ARGUMENTS})", step)
                    main.lines.append(f"call void @{name}({_ARGUMENTS})")
            elif isinstance(step, Fill):
                main.fill(*step)
            elif isinstance(step, Routine):
                routine, *arguments = map(main.pointer, step.arguments)
                listed = ", ".join(f"ptr {argument}" for argument in arguments)
                main.lines.append(f"call void {main.once(f'load ptr, ptr {routine}')}({listed})")
            elif isinstance(step, Repeat):
                (self._recur if step.held else self._repeat)(main, step)
            elif isinstance(step, Shared):
                name = f"slab{len(self.pauses) + 1}"
                self._define(f"void @{name}({_ARGUMENTS}, i64 %slab)", step.loop, step)
                self._pause(main, step)
            else:
                with main.only_if(step.flag and main.holds(step.flag)):
                    self._pause(main, step)

    def _define(self, signature: str, loop: Loop, shared: Shared | None = None) -> None:
        own = _Writer(self.scalars if loop.axis is None else self.vectors)
        own.loop_nest(loop, shared)
        own.finish(signature, "ret void")

    def _pause(self, main: _Writer, step: Request | Shared | None) -> None:
        self.pauses.append(step)
        main.lines += [f"store i64 {len(self.pauses)}, ptr %work", f"ret i64 {len(self.pauses)}"]
        main.enter(f"%resume{len(self.pauses)}")

    def _repeat(self, main: _Writer, step: Repeat) -> None:
        def place() -> str:
            return main.once(f"getelementptr double, ptr %work, i64 {step.counter}")

        head, body, after = main.name(), main.name(), main.name()
        main.lines.append(f"store i64 {step.length - 1 if step.is_reversed else 0}, ptr {place()}")
        main.lines.append(f"br label {head}")
        main.enter(head)
        going = main.once(f"icmp ult i64 {main.once(f'load i64, ptr {place()}')}, {step.length}")
        if step.flag:
            going = main.once(f"and i1 {going}, {main.holds(step.flag)}")
        main.branch(going, body, after)
        main.enter(body)
        self._write(main, step.steps, is_repeated=True)
        turn = main.once(f"load i64, ptr {place()}")
        turn = main.once(f"add i64 {turn}, {-1 if step.is_reversed else 1}")
        main.lines.append(f"store i64 {turn}, ptr {place()}")
        if step.period:
            phase = main.once(f"and i64 {turn}, {step.period - 1}")
            with main.only_if(main.once(f"icmp eq i64 {phase}, 0")):
                self._pause(main, None)
        main.lines.append(f"br label {head}")
        main.enter(after)

    def _recur(self, main: _Writer, step: Repeat) -> None:
        """Runs of turns with the counter and the carry in registers, and a pause after each run."""
        (loop,), counter = step.steps, Buffer(False, step.counter, (), ())
        assert isinstance(loop, Loop)
        head, again, body, done, after = (main.name() for _ in range(5))
        first = step.length - 1 if step.is_reversed else 0
        main.lines += [f"store i64 {first}, ptr {main.pointer(counter)}", f"br label {head}"]
        main.enter(head)
        state = [("i64", counter), *(("double", own) for own in step.held)]
        starts = [main.once(f"load {kind}, ptr {main.pointer(own)}") for kind, own in state]
        main.lines.append(f"br label {again}")
        main.enter(again)
        phis, (turn, *values) = len(main.lines), (names := [main.name() for _ in state])
        main.held = dict(zip([counter, *step.held], names, strict=True))
        going = main.once(f"icmp ult i64 {turn}, {step.length}")
        if step.flag:
            going = main.once(f"and i1 {going}, {main.once(f'fcmp une double {values[0]}, 0.0')}")
        main.branch(going, body, after)
        main.enter(body)
        main.loop_nest(loop)
        updates = [main.once(f"add i64 {turn}, {-1 if step.is_reversed else 1}")]
        updates += [main.held[own] for own in step.held]
        main.held = {}
        main.lines[phis:phis] = [
            f"{name} = phi {kind} [{start}, {head}], [{update}, {main.label}]"
            for name, (kind, _), start, update in zip(names, state, starts, updates, strict=True)
        ]
        phase = main.once(f"and i64 {updates[0]}, {step.period - 1}")
        main.branch(main.once(f"icmp ne i64 {phase}, 0") if step.period else "true", again, done)

        def save(scalars: list[str]) -> None:
            for (kind, own), scalar in zip(state, scalars, strict=True):
                main.lines.append(f"store {kind} {scalar}, ptr {main.pointer(own)}")

        main.enter(done)
        save(updates)
        self._pause(main, None)
        main.lines.append(f"br label {head}")
        main.enter(after)
        save(names)


class _Writer(Function):
    """A function whose formulas read and write buffers."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.width = module.width
        self.uniform: dict[Expr, str] = {}
        self.held: dict[Buffer, str] = {}
        """The scalars that are in registers for now, and not in their places."""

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
        for i in range(buffer.size) if buffer.size <= 8 else ():
            self.lines.append(f"store {double(value)}, ptr {self.shifted(start, str(i), 1)}")

    @contextmanager
    def counting(self, length: int | str, step: int, carried: list[str]) -> Iterator[str]:
        """At least one turn. `carried` holds vectors, which what is written within replaces."""
        if isinstance(length, int) and length <= step:
            yield "0"
            return
        before, head, after, index = self.label, self.name(), self.name(), self.name()
        self.lines.append(f"br label {head}")
        self.enter(head)
        starts, names, phis = list(carried), [self.name() for _ in carried], len(self.lines)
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

    def loop_nest(self, loop: Loop, shared: Shared | None = None) -> None:
        """The other axes in their order, and innermost the one that runs across the lanes."""
        lengths: list[int | str] = list(loop.shape)
        if shared:
            left = self.once(
                f"sub i64 {loop.shape[shared.axis]}, {self.once(f'mul i64 %slab, {shared.step}')}"
            )
            lengths[shared.axis] = self.once(
                f"call i64 @llvm.smin.i64(i64 {left}, i64 {shared.step})"
            )
        values = [*loop.inputs, *(target for target, _ in loop.outputs)]
        buffers = [own for value in values for own in (value.base, *(i for i, _ in value.indices))]
        places = {own: self.pointer(own) for own in buffers}
        long = [axis for axis, size in enumerate(loop.shape) if size > 1]
        inner = loop.axis if loop.axis is not None else long[-1] if long else None
        position, steps = "0", [math.prod(loop.shape[axis + 1 :]) for axis in range(len(lengths))]
        with ExitStack() as nest:
            for axis in (axis for axis in long if axis != inner):
                index = nest.enter_context(self.counting(lengths[axis], 1, []))
                places = {b: self.shifted(at, index, b.strides[axis]) for b, at in places.items()}
                position = self.once(
                    f"add i64 {position}, {self.once(f'mul i64 {index}, {steps[axis]}')}"
                )
            row = _Row(self, loop, inner, places)
            row.write(
                1 if inner is None else lengths[inner],
                position,
                0 if inner is None else steps[inner],
            )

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


class _Row:
    """The innermost loop of a nest."""

    def __init__(
        self, writer: _Writer, loop: Loop, axis: int | None, places: dict[Buffer, str]
    ) -> None:
        self.out, self.loop, self.axis, self.places = writer, loop, axis, places
        self.width, self.real, self.bits = writer.width, writer.types[REAL], writer.types[BITS]
        self.index, self.mask = "0", ALL_LANES

    def stride(self, buffer: Buffer) -> int:
        return 0 if self.axis is None else buffer.strides[self.axis]

    def is_still(self, value: Indexed) -> bool:
        return not any(map(self.stride, (value.base, *(index for index, _ in value.indices))))

    def write(self, length: int | str, position: str, step: int) -> None:
        out, loop = self.out, self.loop
        gathered = [i for i, (y, adds) in enumerate(loop.outputs) if adds and self.is_still(y)]
        sums = [f"splat ({double(_IDENTITY[loop.combine])})"] * len(gathered)
        with out.counting(length, self.width, sums) as self.index:
            if self.axis is not None and loop.shape[self.axis] % self.width:
                left = out.splat(out.once(f"sub i64 {length}, {self.index}"), "i64")
                self.mask = out.once(f"icmp slt {self.bits} {out.lanes(1)}, {left}")
            if reads_position(loop.formula):
                first = out.once(f"add i64 {position}, {out.once(f'mul i64 {self.index}, {step}')}")
                out.values[POSITION] = out.once(
                    f"add {self.bits} {out.splat(first, 'i64')}, {out.lanes(step)}"
                )
            out.uniform = {}
            for param, value in zip(loop.formula.params, loop.inputs, strict=True):
                if value.base in out.held:
                    out.values[param] = out.held[value.base]
                elif self.is_still(value):
                    out.uniform[param] = self.address(value)[0]
                else:
                    out.values[param] = self.load(value)
            results = out.block(loop.formula, (), self.mask)
            for i, ((target, adds), result) in enumerate(zip(loop.outputs, results, strict=True)):
                if target.base in out.held:
                    out.held[target.base] = result
                elif i in gathered:
                    old = sums[gathered.index(i)]
                    sums[gathered.index(i)] = out.select(
                        REAL, self.mask, self.combined(old, result, self.real), old
                    )
                else:
                    self.store(
                        target,
                        self.combined(self.load(target), result, self.real) if adds else result,
                    )
        self.index = "0"
        for i, total in zip(gathered, sums, strict=True):
            place = self.address(loop.outputs[i][0])[0]
            old = out.once(f"load double, ptr {place}")
            out.lines.append(
                f"store double {self.combined(old, self.across(total), 'double')}, ptr {place}"
            )

    def combined(self, a: str, b: str, kind: str) -> str:
        out = self.out
        if self.loop.combine != "max":
            return out.once(f"{'fadd' if self.loop.combine == 'sum' else 'fmul'} {kind} {a}, {b}")
        test = kind.replace("double", "i1")
        is_more, is_nan = (
            out.once(f"fcmp ogt {kind} {b}, {a}"),
            out.once(f"fcmp uno {kind} {b}, {b}"),
        )
        wins = out.once(f"or {test} {is_more}, {is_nan}")
        return out.once(f"select {test} {wins}, {kind} {b}, {kind} {a}")

    def across(self, vector: str) -> str:
        """The lanes, combined by halves."""
        out, width = self.out, self.width
        while width > 1:
            halves = []
            for lanes in (range(width // 2), range(width // 2, width)):
                kind, picks = f"<{width} x double>", ", ".join(f"i32 {i}" for i in lanes)
                if width == 2:
                    halves.append(out.once(f"extractelement {kind} {vector}, {picks}"))
                else:
                    both = f"{kind} {vector}, {kind} poison"
                    halves.append(out.once(f"shufflevector {both}, <{len(lanes)} x i32> <{picks}>"))
            width //= 2
            vector = self.combined(
                halves[0], halves[1], f"<{width} x double>" if width > 1 else "double"
            )
        return vector

    def address(self, value: Indexed) -> tuple[str, str | None]:
        """Of the first lane; and each lane's distance from it, unless they lie side by side."""
        out, stride = self.out, self.stride(value.base)
        place, offsets = out.shifted(self.places[value.base], self.index, stride), []
        for index, step in value.indices:
            if self.width == 1 or not self.stride(index):
                place = out.shifted(place, self.number(index), step)
            else:
                how = "bitcast" if index.is_whole else "fptosi"
                numbers = out.once(f"{how} {self.real} {self.load(Indexed(index))} to {self.bits}")
                offsets.append(out.once(f"mul {self.bits} {numbers}, splat (i64 {step})"))
        if self.width == 1 or (stride in (0, 1) and not offsets):
            return place, None
        total = out.lanes(stride)
        for own in offsets:
            total = out.once(f"add {self.bits} {total}, {own}")
        return place, total

    def number(self, index: Buffer, lane: int = 0) -> str:
        out = self.out
        place = out.shifted(self.address(Indexed(index))[0], str(lane), self.stride(index))
        if index.is_whole:
            return out.once(f"load i64, ptr {place}")
        return out.once(f"fptosi double {out.once(f'load double, ptr {place}')} to i64")

    def load(self, value: Indexed) -> str:
        """Lanes past the end get 0, or some other entry."""
        if self.width > 1 and value.indices and value.indices[0][0].is_whole and not self.stride(value.base):
            # Lane by lane is quicker than the processors' own gathers.
            out, vector = self.out, "poison"
            for lane in range(self.width):
                place = out.shifted(self.places[value.base], self.number(value.indices[0][0], lane), 1)
                entry = out.once(f"load double, ptr {place}")
                vector = out.once(f"insertelement {self.real} {vector}, double {entry}, i64 {lane}")
            return vector
        out, (place, offsets) = self.out, self.address(value)
        if offsets is None and self.mask is ALL_LANES:
            return out.once(f"load {self.real}, ptr {place}, align 8")
        name, places = self.masked("load", "gather", place, offsets)
        return out.once(f"call {self.real} {name}({places}, {self.real} zeroinitializer)")

    def store(self, target: Indexed, vector: str) -> None:
        out, (place, offsets) = self.out, self.address(target)
        if offsets is None and self.mask is ALL_LANES:
            out.lines.append(f"store {self.real} {vector}, ptr {place}, align 8")
        else:
            name, places = self.masked("store", "scatter", place, offsets)
            out.lines.append(f"call void {name}({self.real} {vector}, {places})")

    def masked(
        self, packed: str, scattered: str, place: str, offsets: str | None
    ) -> tuple[str, str]:
        """The name of LLVM's intrinsic, and its arguments for the places and the mask."""
        rest = f"i32 8, {self.out.types[BOOL]} {self.mask}"
        if offsets is None:
            return f"@llvm.masked.{packed}.v{self.width}f64.p0", f"ptr {place}, {rest}"
        places = self.out.once(f"getelementptr double, ptr {place}, {self.bits} {offsets}")
        name = f"@llvm.masked.{scattered}.v{self.width}f64.v{self.width}p0"
        return name, f"<{self.width} x ptr> {places}, {rest}"
