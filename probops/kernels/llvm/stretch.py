"""For a stretch of one long factor: ``w.T @ ((x - centre) / d)`` and ``w.T @ diag(1 / d) @ w``.

Some rows at a time are widened to float64 and weighted, into aligned buffers in the first-level
cache. So memory is read once, in its own dtype, and the tiles do nothing but multiply and add.
"""

from probops.kernels.llvm.codegen import ATTRIBUTES
from probops.kernels.llvm.snippets import advance, splat

_BUFFER = 1536
# With the vectors that they read, so many sums for each row of a tile fill the registers.
_VECTORS = 3


def padded(k: int) -> int:
    """The length of a row of the result, which has one row more."""
    return -(-k // 8) * 8


def stretch_source(lanes: int, k: int, element: str, has_gram: bool) -> str:
    """``void sums(w, d, x, centre, out, rows)``, which adds to `out`. `rows` may not be 0.

    The last row of `out` is the projection. The others hold the lower triangle of the Gram matrix.
    """
    size, height = padded(k), 8 if lanes == 8 else 4
    chunk, row, given = _BUFFER // size, f"<{size} x double>", f"<{k} x {element}>"
    widen = "fpext" if element == "float" else "bitcast"
    entries = "\n".join(
        f"""%{name}.at = getelementptr {element}, ptr %{name}, i64 %r
%{name}.read = load {element}, ptr %{name}.at, align 1
%{name}.r = {widen} {element} %{name}.read to double"""
        for name in ("d", "x", "centre")
    )
    prefetch = "\n".join(
        f"""%line{j} = getelementptr {element}, ptr %w.at, i64 {chunk * k + j}
call void @llvm.prefetch.p0(ptr %line{j}, i32 0, i32 2, i32 1)"""
        for j in range(0, k, 16 if element == "float" else 8)
    )
    padding = ", ".join(f"i32 {min(j, k)}" for j in range(size))
    bands = [range(i, min(i + height, k)) for i in range(0, k if has_gram else 0, height)]
    tiled = "\n".join(
        _tile(band, range(j, band.stop, lanes)[:_VECTORS], size)
        for band in bands
        for j in range(0, band.stop, _VECTORS * lanes)
    )
    return f"""
define void @sums(ptr %w, ptr %d, ptr %x, ptr %centre, ptr %out, i64 %rows) #0 {{
entry:
%plain = alloca [{_BUFFER} x double], align 64
%weighted = alloca [{_BUFFER} x double], align 64
br label %chunk
chunk:
%c = phi i64 [0, %entry], [%c.next, %chunk.end]
%left = sub i64 %rows, %c
%count = call i64 @llvm.umin.i64(i64 %left, i64 {chunk})
br label %stage
stage:
%s = phi i64 [0, %chunk], [%s.next, %stage]
%projection = phi {row} [zeroinitializer, %chunk], [%projection.next, %stage]
%r = add i64 %c, %s
{entries}
%w.at = getelementptr [{k} x {element}], ptr %w, i64 %r
{prefetch}
%w.read = load {given}, ptr %w.at, align 1
%w.padded = shufflevector {given} %w.read, {given} zeroinitializer, <{size} x i32> <{padding}>
%w.r = {widen} <{size} x {element}> %w.padded to {row}
%weight = fdiv double 1.0, %d.r
%residual = fsub double %x.r, %centre.r
{splat("%weight", "double", size)}
{splat("%residual", "double", size)}
%scaled = fmul {row} %w.r, %weight.all
%projection.next = {_fma(size, "%scaled", "%residual.all", "%projection")}
%plain.at = getelementptr [{size} x double], ptr %plain, i64 %s
%weighted.at = getelementptr [{size} x double], ptr %weighted, i64 %s
store {row} %w.r, ptr %plain.at, align 64
store {row} %scaled, ptr %weighted.at, align 64
{advance("s", 1, "%count", "stage", "staged")}
{_added("%projection.next", size, size * size)}
{tiled}
br label %chunk.end
chunk.end:
{advance("c", chunk, "%rows", "chunk", "done")}
ret void
}}
{ATTRIBUTES}"""


def _tile(band: range, columns: range, size: int) -> str:
    """A loop over the buffers, for a band of the result's rows, and a vector at each column."""
    name, lanes = f"t{band.start}.{columns.start}", columns.step
    real, at = f"<{lanes} x double>", f"getelementptr [{size} x double]"
    sums = [(f"%{name}.{i}.{j}", i, j) for i in band for j in columns]
    lines = [
        f"br label %{name}.start\n{name}.start:\nbr label %{name}.row\n{name}.row:",
        f"%{name} = phi i64 [0, %{name}.start], [%{name}.next, %{name}.row]",
    ]
    for own, _, _ in sums:
        sources = f"[zeroinitializer, %{name}.start], [{own}, %{name}.row]"
        lines.append(f"{own}.so.far = phi {real} {sources}")
    for j in columns:
        b = f"%{name}.b{j}"
        lines.append(f"{b}.at = {at}, ptr %weighted, i64 %{name}, i64 {j}")
        lines.append(f"{b} = load {real}, ptr {b}.at")
    for own, i, j in sums:
        a = f"%{name}.a{i}"
        if j == columns.start:
            lines.append(f"{a}.at = {at}, ptr %plain, i64 %{name}, i64 {i}")
            lines += f"{a} = load double, ptr {a}.at", splat(a, "double", lanes)
        lines.append(f"{own} = " + _fma(lanes, f"{a}.all", f"%{name}.b{j}", f"{own}.so.far"))
    lines.append(advance(name, 1, "%count", f"{name}.row", f"{name}.end"))
    return "\n".join([*lines, *(_added(own, lanes, i * size + j) for own, i, j in sums)])


def _fma(width: int, *operands: str) -> str:
    real = f"<{width} x double>"
    return f"call {real} @llvm.fmuladd.v{width}f64({', '.join(f'{real} {x}' for x in operands)})"


def _added(value: str, width: int, place: int) -> str:
    real = f"<{width} x double>"
    return f"""{value}.at = getelementptr double, ptr %out, i64 {place}
{value}.old = load {real}, ptr {value}.at, align 8
{value}.total = fadd {real} {value}.old, {value}
store {real} {value}.total, ptr {value}.at, align 8"""
