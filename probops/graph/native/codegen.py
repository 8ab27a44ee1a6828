"""Steps as LLVM IR.

``i64 run(work, constants)`` runs a program until it ends, which gives 0, or until a step needs
Python, which gives that step's number. The next call resumes it: at a pause the workspace holds all
the state, that number and the loops' counters included.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from probops.graph.native.nests import write_nest
from probops.graph.native.steps import Buffer, Fill, Loop, Repeat, Request, Routine, Shared, Step
from probops.graph.native.writer import FILL, Writer
from probops.kernels.llvm.codegen import ATTRIBUTES, Module
from probops.kernels.llvm.machine import Machine

# From this length on a row takes two vectors in each turn, and each hides the other's latency.
_LONG_ROW = 256
_ARGUMENTS = "ptr %work, ptr %constants"


class Source:
    """The module of a program."""

    def __init__(self, steps: Sequence[Step], machine: Machine) -> None:
        self.scalars, self.vectors = Module(machine, 1, width=1), Module(machine, 1)
        self.pairs = Module(machine, 2)
        self.pauses: list[Request | Shared | None] = []
        """What Python is asked for at each number from 1 on; ``None`` only lets it see signals."""
        self.numbers = itertools.count()
        main = Writer(self.scalars, self.vectors)
        main.enter("%start")
        self._write(main, steps, is_repeated=False)
        cases = " ".join(f"i64 {i}, label %resume{i}" for i in range(1, len(self.pauses) + 1))
        main.lines[1:1] = [
            "%resume = load i64, ptr %work",
            "store i64 0, ptr %work",
            f"switch i64 %resume, label %start [{cases}]",
        ]
        main.finish(f"i64 @run({_ARGUMENTS})", "ret i64 0")
        definitions = [
            text for own in (self.scalars, self.vectors, self.pairs) for text in own.definitions
        ]
        self.text = "\n".join([*definitions, FILL, ATTRIBUTES])

    def _write(self, main: Writer, steps: Sequence[Step], is_repeated: bool) -> None:
        for step in steps:
            if isinstance(step, Loop):
                # In a scan a call would cost as much as the work; elsewhere it compiles sooner.
                if step.axis is None and (is_repeated or len(step.formula.steps) < 8):
                    write_nest(main, step)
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
        is_long = loop.axis is not None and loop.shape[loop.axis] >= _LONG_ROW
        own = Writer(self.scalars if loop.axis is None else self.pairs if is_long else self.vectors)
        write_nest(own, loop, shared)
        own.finish(signature, "ret void")

    def _pause(self, main: Writer, step: Request | Shared | None) -> None:
        self.pauses.append(step)
        main.lines += [f"store i64 {len(self.pauses)}, ptr %work", f"ret i64 {len(self.pauses)}"]
        main.enter(f"%resume{len(self.pauses)}")

    def _repeat(self, main: Writer, step: Repeat) -> None:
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

    def _recur(self, main: Writer, step: Repeat) -> None:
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
        write_nest(main, loop)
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
