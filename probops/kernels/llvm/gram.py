"""``a.T @ diag(1 / d) @ b`` for tall and thin matrices, as LLVM IR.

BLAS needs the weighted copy first, uses one thread on so small a result, and pays a call for each
member of a batch. This loop does none of that.
"""

from probops.kernels.llvm.codegen import ATTRIBUTES
from probops.kernels.llvm.machine import Machine
from probops.kernels.llvm.snippets import advance, splat

# Rows are taken this many at a time, so that every tile finds them in the cache, while the next
# ones are fetched. Those of a wide b would not stay there.
_CHUNK = 128

# Strides count elements. The rows of b and of the result are packed.
_ARGUMENTS = (
    *("members", "rows", "a.columns", "b.columns", "lower", "adds"),
    *("a.member", "a.row", "a.column", "d.member", "d.row", "b.member", "b.row"),
)


def tile_shape(machine: Machine, p: int, k: int, is_symmetric: bool) -> tuple[int, int]:
    """The rows and columns of the result that stay in registers while the data streams by."""
    native, registers = machine.width, machine.accumulators
    # A narrow tile wastes less of a symmetric result above the diagonal.
    vectors = 1 if k <= native else 2 if is_symmetric or k <= 2 * native else 4
    height = min(1 if p == 1 else 4 if p <= 4 else 8, registers // vectors)
    return height, min(vectors * native, 4) if k <= 4 else vectors * native


def gram_source(height: int, lanes: int) -> str:
    """``void gram(a, d, b, out, _ARGUMENTS...)``. No count may be 0.

    With `lower`, tiles that lie wholly above the diagonal are skipped. Unless it `adds` to `out`,
    it writes before it reads, so `out` need not be cleared.
    """
    real, mask, ints = (f"<{lanes} x {element}>" for element in ("double", "i1", "i64"))
    load, store = (f"@llvm.masked.{op}.v{lanes}f64.p0" for op in ("load", "store"))
    fma = f"@llvm.fmuladd.v{lanes}f64"

    counts = ", ".join(f"i64 %{name}" for name in _ARGUMENTS)

    def each(template: str) -> str:
        return "\n".join(template.replace("#", str(h)) for h in range(height))

    def place(name: str, base: str, index: str, stride: str) -> str:
        return f"""{name}.offset = mul i64 {index}, {stride}
{name} = getelementptr double, ptr {base}, i64 {name}.offset"""

    # A tile that hangs over the last column of a reads that column again, and stores nothing.
    choose_columns = each("""%i# = add i64 %i, #
%has# = icmp slt i64 %i#, %a.columns
%clamped# = select i1 %has#, i64 %i#, i64 %i
%column# = mul i64 %clamped#, %a.column""")
    prefetch = "\n".join(
        f"""%line{lane} = getelementptr double, ptr %ahead, i64 {lane}
call void @llvm.prefetch.p0(ptr %line{lane}, i32 0, i32 2, i32 1)"""
        for lane in range(0, lanes, 8)
    )
    sums = each(f"%sum# = phi {real} [zeroinitializer, %tile], [%next#, %row]")
    multiply = each(f"""%a#.at = getelementptr double, ptr %a.r, i64 %column#
%a# = load double, ptr %a#.at, align 1
{splat("%a#", "double", lanes)}
%next# = call {real} {fma}({real} %a#.all, {real} %weighted, {real} %sum#)""")
    add = each(f"""{place("%out#", "%out.j", "%clamped#", "%b.columns")}
%mask# = select i1 %has#, {mask} %mask, {mask} zeroinitializer
%kept# = select i1 %keeps, {mask} %mask#, {mask} zeroinitializer
%old# = call {real} {load}(ptr %out#, i32 1, {mask} %kept#, {real} zeroinitializer)
%new# = fadd {real} %old#, %next#
call void {store}({real} %new#, ptr %out#, i32 1, {mask} %mask#)""")

    return f"""
define void @gram(ptr %a, ptr %d, ptr %b, ptr %out, {counts}) #0 {{
entry:
%area = mul i64 %a.columns, %b.columns
%is.wide = icmp sgt i64 %b.row, {_CHUNK}
%reach = select i1 %is.wide, i64 0, i64 {_CHUNK}
%chunk.size = mul i64 %b.row, %reach
%is.lower = icmp ne i64 %lower, 0
br label %member
member:
%m = phi i64 [0, %entry], [%m.next, %member.end]
{place("%a.m", "%a", "%m", "%a.member")}
{place("%d.m", "%d", "%m", "%d.member")}
{place("%b.m", "%b", "%m", "%b.member")}
{place("%out.m", "%out", "%m", "%area")}
br label %chunk
chunk:
%c = phi i64 [0, %member], [%c.next, %chunk.end]
%before = or i64 %adds, %c
%keeps = icmp ne i64 %before, 0
%c.full = add i64 %c, {_CHUNK}
%c.stop = call i64 @llvm.umin.i64(i64 %c.full, i64 %rows)
br label %band
band:
%i = phi i64 [0, %chunk], [%i.next, %band.end]
{choose_columns}
%i.full = add i64 %i, {height}
%j.lower = call i64 @llvm.umin.i64(i64 %i.full, i64 %b.columns)
%j.stop = select i1 %is.lower, i64 %j.lower, i64 %b.columns
br label %tile
tile:
%j = phi i64 [0, %band], [%j.next, %tile.end]
%room = sub i64 %b.columns, %j
{splat("%room", "i64", lanes)}
%mask = icmp slt {ints} <{", ".join(f"i64 {lane}" for lane in range(lanes))}>, %room.all
%b.j = getelementptr double, ptr %b.m, i64 %j
%out.j = getelementptr double, ptr %out.m, i64 %j
br label %row
row:
%r = phi i64 [%c, %tile], [%r.next, %row]
{sums}
{place("%a.r", "%a.m", "%r", "%a.row")}
{place("%d.r", "%d.m", "%r", "%d.row")}
{place("%b.r", "%b.j", "%r", "%b.row")}
%divisor = load double, ptr %d.r, align 1
%weight = fdiv double 1.0, %divisor
{splat("%weight", "double", lanes)}
%entries = call {real} {load}(ptr %b.r, i32 1, {mask} %mask, {real} zeroinitializer)
%ahead = getelementptr double, ptr %b.r, i64 %chunk.size
{prefetch}
%weighted = fmul {real} %entries, %weight.all
{multiply}
{advance("r", 1, "%c.stop", "row", "tile.end")}
{add}
{advance("j", lanes, "%j.stop", "tile", "band.end")}
{advance("i", height, "%a.columns", "band", "chunk.end")}
{advance("c", _CHUNK, "%rows", "chunk", "member.end")}
{advance("m", 1, "%members", "member", "done")}
ret void
}}
{ATTRIBUTES}"""
