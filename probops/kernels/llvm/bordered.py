"""For many small members: the sums of ``v v' / d`` over the rows of ``v = (w, x - centre)``.

A vector holds some rows of one column, so every sum stays in a register, and each array is read
once, in its own dtype. The product of `d` is kept as a mantissa and an exponent, and takes no log.
"""

import itertools
import sys
from collections.abc import Iterable

from probops.kernels.llvm.codegen import ATTRIBUTES
from probops.kernels.llvm.snippets import advance, double, splat

MOST_ROWS = 1000
"""The product of so many mantissas is in range."""
OPERANDS = "w", "d", "x", "centre"


def bordered_source(lanes: int, k: int, element: str) -> str:
    """``void sums(w, d, x, centre, out, members, n, out.row, each operand's stride by member)``.

    `out` has a row for the mantissas, the exponents, and each entry of the lower triangle. The sums
    are NaN unless `d` is positive and finite. `n` must be at least `lanes`.
    """
    real, ints, mask = (f"<{lanes} x {kind}>" for kind in ("double", "i64", "i1"))
    pairs = [(i, j) for i in range(k + 1) for j in range(i + 1)]
    widen = "fpext" if element == "float" else "bitcast"

    def lines(template: str, items: Iterable[tuple[object, ...]]) -> str:
        return "\n".join(itertools.starmap(template.format, items))

    def numbers(kind: str, start: int, step: int) -> str:
        return ", ".join(f"{kind} {start + step * lane}" for lane in range(lanes))

    def filled(value: float) -> str:
        return f"splat ({double(value)})"

    members = lines(
        f"""%{{0}}.offset = mul i64 %m, %{{0}}.member
%{{0}}.m = getelementptr {element}, ptr %{{0}}, i64 %{{0}}.offset""",
        zip(OPERANDS),
    )
    vectors = lines(
        f"""%{{0}}.at = getelementptr {element}, ptr %{{0}}.m, i64 %first
%{{0}}.read = load <{lanes} x {element}>, ptr %{{0}}.at, align 1
%{{0}}.rows = {widen} <{lanes} x {element}> %{{0}}.read to {real}""",
        zip(OPERANDS[1:]),
    )
    block = f"<{lanes * k} x {element}>"
    columns = lines(
        f"""%column{{0}} = shufflevector {block} %block, {block} poison, <{lanes} x i32> <{{1}}>
%v{{0}} = {widen} <{lanes} x {element}> %column{{0}} to {real}""",
        ((j, numbers("i32", j, k)) for j in range(k)),
    )
    results = ["%product.all", "%exponent.real", *itertools.starmap("%total{}.{}".format, pairs)]
    entries, reduce = (
        [(f"{i}.{j}", i, j) for i, j in pairs],
        "call reassoc double @llvm.vector.reduce",
    )
    fma = f"call {real} @llvm.fmuladd.v{lanes}f64"
    sums = lines(f"%sum{{0}} = phi {real} [zeroinitializer, %member], [%next{{0}}, %rows]", entries)
    products = lines(
        f"%next{{0}} = {fma}({real} %weighted{{1}}, {real} %v{{2}}, {real} %sum{{0}})", entries
    )
    totals = lines(
        f"%total{{0}} = {reduce}.fadd.v{lanes}f64(double -0.0, {real} %next{{0}})", entries
    )
    stores = lines(
        """%row{0} = mul i64 %out.row, {0}
%at{0} = getelementptr double, ptr %out.m, i64 %row{0}
store double {1}, ptr %at{0}""",
        enumerate(results),
    )
    counts = ", ".join(f"i64 %{name}.member" for name in OPERANDS)
    return f"""
define void @sums(ptr %w, ptr %d, ptr %x, ptr %centre, ptr %out, i64 %members, i64 %n, i64 %out.row,
                  {counts}) #0 {{
entry:
%last = sub i64 %n, {lanes}
br label %member
member:
%m = phi i64 [0, %entry], [%m.next, %member.end]
{members}
br label %rows
rows:
%r = phi i64 [0, %member], [%r.next, %rows]
%product = phi {real} [{filled(1)}, %member], [%product.next, %rows]
%exponent = phi {ints} [zeroinitializer, %member], [%exponent.next, %rows]
{sums}
; The last vector overlaps the one before it, and the rows that they share count once.
%first = call i64 @llvm.umin.i64(i64 %r, i64 %last)
%seen = sub i64 %r, %first
{splat("%seen", "i64", lanes)}
%is.new = icmp sge {ints} <{numbers("i64", 0, 1)}>, %seen.all
{vectors}
%w.first = mul i64 %first, {k}
%w.at = getelementptr {element}, ptr %w.m, i64 %w.first
%block = load {block}, ptr %w.at, align 1
{columns}
%v{k} = fsub {real} %x.rows, %centre.rows
%is.normal = fcmp oge {real} %d.rows, {filled(sys.float_info.min)}
%is.finite = fcmp ole {real} %d.rows, {filled(sys.float_info.max)}
%is.valid = and {mask} %is.normal, %is.finite
%inverse = fdiv {real} {filled(1)}, %d.rows
%checked = select {mask} %is.valid, {real} %inverse, {real} {filled(float("nan"))}
%weight = select {mask} %is.new, {real} %checked, {real} zeroinitializer
%factor = select {mask} %is.new, {real} %d.rows, {real} {filled(1)}
%bits = bitcast {real} %factor to {ints}
%biased = lshr {ints} %bits, splat (i64 52)
%power = sub {ints} %biased, splat (i64 1023)
%exponent.next = add {ints} %exponent, %power
%shift = shl {ints} %power, splat (i64 52)
%mantissa.bits = sub {ints} %bits, %shift
%mantissa = bitcast {ints} %mantissa.bits to {real}
%product.next = fmul {real} %product, %mantissa
{lines(f"%weighted{{0}} = fmul {real} %v{{0}}, %weight", zip(range(k + 1)))}
{products}
{advance("r", lanes, "%n", "rows", "member.end")}
%product.all = {reduce}.fmul.v{lanes}f64(double 1.0, {real} %product.next)
%exponent.all = call i64 @llvm.vector.reduce.add.v{lanes}i64({ints} %exponent.next)
%exponent.real = sitofp i64 %exponent.all to double
{totals}
%out.m = getelementptr double, ptr %out, i64 %m
{stores}
{advance("m", 1, "%members", "member", "done")}
ret void
}}
{ATTRIBUTES}"""
