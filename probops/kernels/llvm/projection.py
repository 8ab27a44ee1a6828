"""For rows ``x`` and ``r = x - centre``: ``(r / d) @ w`` and ``sum(r * r / d)``, as LLVM IR.

It reads `x` once, in its own dtype, and forms ``r / d`` only a few thousand entries at a time.
"""

from probops.kernels.llvm.codegen import ATTRIBUTES
from probops.kernels.llvm.machine import Machine
from probops.kernels.llvm.snippets import advance, splat

_CHUNK = 256


def band_shape(machine: Machine, rows: int, k: int) -> tuple[int, int]:
    """How many rows of the result, and vectors of each, stay in registers."""
    native, registers = machine.width, machine.accumulators
    height = 1 if rows == 1 else registers // 3
    return height, min(-(-k // native), registers // height, 8)


def projection_source(lanes: int, height: int, vectors: int, element: str) -> str:
    """``void project(x, centre, d, w, out, n, rows, k, x.row)``. No count may be 0.

    It adds to `out`, which has ``k + 1`` packed entries for each row. ``x.row`` counts elements.
    """
    real, mask, ints = (f"<{lanes} x {kind}>" for kind in ("double", "i1", "i64"))
    suffix = {"double": f"v{lanes}f64", "float": f"v{lanes}f32"}
    fma, add_up = f"@llvm.fmuladd.v{lanes}f64", f"@llvm.vector.reduce.fadd.v{lanes}f64"
    store = f"@llvm.masked.store.v{lanes}f64.p0"

    def load(place: str, chosen: str, kind: str = "double", rest: str = "zeroinitializer") -> str:
        vector, function = f"<{lanes} x {kind}>", f"@llvm.masked.load.{suffix[kind]}.p0"
        return f"call {vector} {function}(ptr {place}, i32 1, {mask} {chosen}, {vector} {rest})"

    def first_lanes(name: str, stop: str, start: str) -> str:
        offsets = ", ".join(f"i64 {lane}" for lane in range(lanes))
        return f"""{name}.room = sub i64 {stop}, {start}
{splat(f"{name}.room", "i64", lanes)}
{name} = icmp slt {ints} <{offsets}>, {name}.room.all"""

    def each_row(template: str) -> str:
        return "\n".join(template.replace("#", str(h)) for h in range(height))

    def each_vector(template: str) -> str:
        return "\n".join(template.replace("$", str(v)) for v in range(vectors))

    # A band that hangs over the last row reads its first one again, and adds nothing.
    choose_rows = each_row(f"""%i# = add i64 %i, #
%has# = icmp slt i64 %i#, %rows
%row# = select i1 %has#, i64 %i#, i64 %i
%x#.offset = mul i64 %row#, %x.row
%x# = getelementptr {element}, ptr %x, i64 %x#.offset
%out#.offset = mul i64 %row#, %out.row
%out# = getelementptr double, ptr %out, i64 %out#.offset""")
    weigh = each_row(f"""%x#.at = getelementptr {element}, ptr %x#, i64 %at
%stored# = {load("%x#.at", "%inside", element)}
%value# = {"fpext" if element == "float" else "bitcast"} <{lanes} x {element}> %stored# to {real}
%r# = fsub {real} %value#, %centres
%weighted# = fmul {real} %r#, %weights
%squares#.next = call {real} {fma}({real} %weighted#, {real} %r#, {real} %squares#)
%slot# = getelementptr [{_CHUNK} x double], ptr %buffer, i64 #, i64 %s
store {real} %weighted#, ptr %slot#, align 8""")
    add_squares = each_row(f"""
%sum# = call reassoc double {add_up}(double -0.0, {real} %squares#.next)
%part# = select i1 %has#, double %sum#, double 0.0
%last# = getelementptr double, ptr %out#, i64 %k
%before# = load double, ptr %last#
%after# = fadd double %before#, %part#
store double %after#, ptr %last#""")
    choose_columns = each_vector(f"""%j$.offset = mul i64 $, {lanes}
%j$ = add i64 %j, %j$.offset
{first_lanes("%mask$", "%k", "%j$")}""")
    read_w = each_vector(f"""%w$.at = getelementptr double, ptr %w.t, i64 %j$
%w$ = {load("%w$.at", "%mask$")}""")
    multiply = each_row(f"""%a#.at = getelementptr [{_CHUNK} x double], ptr %buffer, i64 #, i64 %t
%a# = load double, ptr %a#.at
{splat("%a#", "double", lanes)}
{each_vector(f"%next#.$ = call {real} {fma}({real} %a#.all, {real} %w$, {real} %total#.$)")}""")
    add = f"""%out#.$ = getelementptr double, ptr %out#, i64 %j$
%mask#.$ = select i1 %has#, {mask} %mask$, {mask} zeroinitializer
%old#.$ = {load("%out#.$", "%mask#.$")}
%new#.$ = fadd {real} %old#.$, %next#.$
call void {store}({real} %new#.$, ptr %out#.$, i32 1, {mask} %mask#.$)"""

    return f"""
define void @project(ptr %x, ptr %centre, ptr %d, ptr %w, ptr %out,
                     i64 %n, i64 %rows, i64 %k, i64 %x.row) #0 {{
entry:
%buffer = alloca [{height} x [{_CHUNK} x double]], align 64
%out.row = add i64 %k, 1
br label %band
band:
%i = phi i64 [0, %entry], [%i.next, %band.end]
{choose_rows}
br label %chunk
chunk:
%c = phi i64 [0, %band], [%c.next, %chunk.end]
%left = sub i64 %n, %c
%length = call i64 @llvm.umin.i64(i64 %left, i64 {_CHUNK})
%ahead.offset = add i64 %c, {_CHUNK}
%ahead = getelementptr {element}, ptr %x0, i64 %ahead.offset
br label %weigh
weigh:
%s = phi i64 [0, %chunk], [%s.next, %weigh]
{each_row(f"%squares# = phi {real} [zeroinitializer, %chunk], [%squares#.next, %weigh]")}
%at = add i64 %c, %s
{first_lanes("%inside", "%length", "%s")}
%centre.at = getelementptr double, ptr %centre, i64 %at
%centres = {load("%centre.at", "%inside")}
%d.at = getelementptr double, ptr %d, i64 %at
%divisors = {load("%d.at", "%inside", rest="splat (double 1.0)")}
%weights = fdiv {real} splat (double 1.0), %divisors
{weigh}
{advance("s", lanes, "%length", "weigh", "weigh.end")}
{add_squares}
br label %tile
tile:
%j = phi i64 [0, %weigh.end], [%j.next, %tile.end]
{choose_columns}
br label %term
term:
%t = phi i64 [0, %tile], [%t.next, %term]
{each_row(each_vector(f"%total#.$ = phi {real} [zeroinitializer, %tile], [%next#.$, %term]"))}
%w.index = add i64 %c, %t
%w.offset = mul i64 %w.index, %k
%w.t = getelementptr double, ptr %w, i64 %w.offset
; The band's next chunk is fetched a line at a time, while this one is multiplied.
%fetch.row = urem i64 %t, {height}
%fetch.column = sub i64 %t, %fetch.row
%fetch.start = mul i64 %fetch.row, %x.row
%fetch.offset = add i64 %fetch.start, %fetch.column
%fetch = getelementptr {element}, ptr %ahead, i64 %fetch.offset
call void @llvm.prefetch.p0(ptr %fetch, i32 0, i32 2, i32 1)
{read_w}
{multiply}
{advance("t", 1, "%length", "term", "tile.end")}
{each_row(each_vector(add))}
{advance("j", lanes * vectors, "%k", "tile", "chunk.end")}
{advance("c", _CHUNK, "%n", "chunk", "band.end")}
{advance("i", height, "%rows", "band", "done")}
ret void
}}
{ATTRIBUTES}"""
