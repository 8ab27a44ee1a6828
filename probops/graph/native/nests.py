"""A `Loop` as LLVM IR: plain loops around a row, which runs across the lanes."""

from __future__ import annotations

import math
from contextlib import ExitStack
from functools import reduce

from probops.formula.graph import POSITION
from probops.formula.primitives import BITS, BOOL, REAL
from probops.formula.rewrite import reads_position
from probops.graph.native.steps import IDENTITY, Buffer, Indexed, Loop, Shared
from probops.graph.native.writer import Writer
from probops.kernels.llvm.codegen import ALL_LANES, EACH
from probops.kernels.llvm.snippets import double


def write_nest(out: Writer, loop: Loop, shared: Shared | None = None) -> None:
    """The other axes in their order, and innermost the one that runs across the lanes."""
    lengths: list[int | str] = list(loop.shape)
    if shared:
        left = out.once(
            f"sub i64 {loop.shape[shared.axis]}, {out.once(f'mul i64 %slab, {shared.step}')}"
        )
        lengths[shared.axis] = out.once(f"call i64 @llvm.smin.i64(i64 {left}, i64 {shared.step})")
    values = [*loop.inputs, *(target for target, _ in loop.outputs)]
    buffers = [own for value in values for own in (value.base, *(i for i, _ in value.indices))]
    places = {own: out.pointer(own) for own in buffers}
    long = [axis for axis, size in enumerate(loop.shape) if size > 1]
    inner = loop.axis if loop.axis is not None else long[-1] if long else None
    position, steps = "0", [math.prod(loop.shape[axis + 1 :]) for axis in range(len(lengths))]
    with ExitStack() as nest:
        for axis in (axis for axis in long if axis != inner):
            index = nest.enter_context(out.counting(lengths[axis], 1, []))
            places = {b: out.shifted(at, index, b.strides[axis]) for b, at in places.items()}
            position = out.once(
                f"add i64 {position}, {out.once(f'mul i64 {index}, {steps[axis]}')}"
            )
        length, step = (1, 0) if inner is None else (lengths[inner], steps[inner])
        _Row(out, loop, inner, places).write(length, position, step)


class _Row:
    """The innermost loop of a nest."""

    def __init__(
        self, writer: Writer, loop: Loop, axis: int | None, places: dict[Buffer, str]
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
        sums = [f"splat ({double(IDENTITY[loop.combine])})"] * len(gathered)
        span = self.width * out.module.registers
        with out.counting(length, span, sums) as start:
            fresh = self.start_turn(start, length, span)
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
            results = out.formula(loop.formula, self.mask)
            for i, ((target, adds), result) in enumerate(zip(loop.outputs, results, strict=True)):
                if target.base in out.held:
                    out.held[target.base] = result
                elif adds:
                    old = sums[gathered.index(i)] if i in gathered else self.load(target)
                    new = self.combined(old, result, self.real)
                    new = new if fresh is ALL_LANES else out.select(REAL, fresh, new, old)
                    if i in gathered:
                        sums[gathered.index(i)] = new
                    else:
                        self.store(target, new)
                else:
                    self.store(target, result)
        self.index = "0"
        for i, total in zip(gathered, sums, strict=True):
            place = self.address(loop.outputs[i][0])[0]
            old = out.once(f"load double, ptr {place}")
            out.lines.append(
                f"store double {self.combined(old, self.across(total), 'double')}, ptr {place}"
            )

    def start_turn(self, start: str, length: int | str, span: int) -> str:
        """Set `index` and `mask`. Returns the lanes that hold an element for the first time."""
        out = self.out
        is_even = self.axis is None or self.loop.shape[self.axis] % span == 0
        # A last turn that overlaps the one before it needs no masks for its loads and stores.
        overlaps = not is_even and isinstance(length, int) and length > span
        self.index = (
            out.once(f"call i64 @llvm.smin.i64(i64 {start}, i64 {int(length) - span})")
            if overlaps
            else start
        )
        if span > self.width:
            self.index = out.once(
                f"add i64 {self.index}, {out.once(f'mul i64 {EACH}, {self.width}')}"
            )
        if is_even:
            return ALL_LANES
        bound = out.splat(out.once(f"sub i64 {start if overlaps else length}, {self.index}"), "i64")
        fresh = out.once(f"icmp {'sge' if overlaps else 'slt'} {self.bits} {out.lanes(1)}, {bound}")
        self.mask = ALL_LANES if overlaps else fresh
        return fresh

    def combined(self, a: str, b: str, kind: str) -> str:
        out = self.out
        if self.loop.combine == "sum":
            return out.once(f"fadd {kind} {a}, {b}")
        test = kind.replace("double", "i1")
        is_more = out.once(f"fcmp ogt {kind} {b}, {a}")
        is_nan = out.once(f"fcmp uno {kind} {b}, {b}")
        wins = out.once(f"or {test} {is_more}, {is_nan}")
        return out.once(f"select {test} {wins}, {kind} {b}, {kind} {a}")

    def across(self, vector: str) -> str:
        """The lanes, combined by halves."""
        out, width = self.out, self.width
        vector = reduce(lambda a, b: self.combined(a, b, self.real), out.each([vector]))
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
        if (
            self.width > 1
            and value.indices
            and value.indices[0][0].is_whole
            and not self.stride(value.base)
        ):
            # Lane by lane is quicker than the processors' own gathers.
            out, vector = self.out, "poison"
            for lane in range(self.width):
                place = out.shifted(
                    self.places[value.base], self.number(value.indices[0][0], lane), 1
                )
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
