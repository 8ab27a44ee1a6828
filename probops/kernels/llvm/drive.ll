; Runs a kernel over the elements from start to stop (never empty), in C order, tile by tile.
; runtime.py writes the table, whose entries are all 64 bits wide.

; The kernel, the number of inputs, the number of operands, the tile's length, the number of
; elements, PyBool_FromLong, and for each operand the index at which its record begins.
%Table = type { ptr, i64, i64, i64, i64, ptr, [0 x i64] }

; The mover, whether the kernel can use the array in place, after how many elements the values
; repeat, the bytes of an element as the kernel sees it, the number of axes (at least 2), and each
; axis's size and stride, the innermost first.
%Record = type { ptr, i64, i64, i64, i64, [0 x { i64, i64 }] }
%Head = type { ptr, i64, i64, i64, i64, i64, i64, i64, i64 }

; The address of the elements of tuple[index].
define internal ptr @elements(ptr %tuple, i64 %index) #0 {
  %items = getelementptr i8, ptr %tuple, i64 $tuple_items
  %item = getelementptr ptr, ptr %items, i64 %index
  %array = load ptr, ptr %item
  %field = getelementptr i8, ptr %array, i64 $array_data
  %data = load ptr, ptr %field
  ret ptr %data
}

; Moves count elements from start on, in patches: part of a row, or whole rows of the second axis.
define internal void @transfer(ptr %record, ptr %data, ptr %buffer, i64 %start, i64 %count) #0 {
entry:
  %head = load %Head, ptr %record
  %mover = extractvalue %Head %head, 0
  %item = extractvalue %Head %head, 3
  %rank = extractvalue %Head %head, 4
  %width = extractvalue %Head %head, 5
  %stride = extractvalue %Head %head, 6
  %height = extractvalue %Head %head, 7
  %row.stride = extractvalue %Head %head, 8
  br label %patch

patch:
  %moved = phi i64 [0, %entry], [%moved.next, %move]
  %position = add i64 %start, %moved
  br label %locate
locate:
  %axis = phi i64 [0, %patch], [%axis.next, %locate]
  %outer = phi i64 [%position, %patch], [%outer.next, %locate]
  %offset = phi i64 [0, %patch], [%offset.next, %locate]
  %axis.field = getelementptr %Record, ptr %record, i64 0, i32 5, i64 %axis
  %pair = load { i64, i64 }, ptr %axis.field
  %size = extractvalue { i64, i64 } %pair, 0
  %step = extractvalue { i64, i64 } %pair, 1
  %index = urem i64 %outer, %size
  %outer.next = udiv i64 %outer, %size
  %bytes = mul i64 %index, %step
  %offset.next = add i64 %offset, %bytes
  %axis.next = add i64 %axis, 1
  %axes.more = icmp slt i64 %axis.next, %rank
  br i1 %axes.more, label %locate, label %measure

measure:
  %left = sub i64 %count, %moved
  %column = urem i64 %position, %width
  %room = sub i64 %width, %column
  %columns = call i64 @llvm.umin.i64(i64 %room, i64 %left)
  %is.whole = icmp eq i64 %columns, %width
  br i1 %is.whole, label %stack, label %move
stack:
  %rows.before = udiv i64 %position, %width
  %row = urem i64 %rows.before, %height
  %rows.room = sub i64 %height, %row
  %rows.left = udiv i64 %left, %width
  %rows.stacked = call i64 @llvm.umin.i64(i64 %rows.room, i64 %rows.left)
  br label %move
move:
  %rows = phi i64 [1, %measure], [%rows.stacked, %stack]
  %memory = getelementptr i8, ptr %data, i64 %offset.next
  %moved.bytes = mul i64 %moved, %item
  %place = getelementptr i8, ptr %buffer, i64 %moved.bytes
  call void %mover(ptr %memory, ptr %place, i64 %rows, i64 %columns, i64 %row.stride, i64 %stride)
  %area = mul i64 %rows, %columns
  %moved.next = add i64 %moved, %area
  %more = icmp slt i64 %moved.next, %count
  br i1 %more, label %patch, label %done
done:
  ret void
}

; work is the tuple (table, scratch), arrays the tuple of inputs and outputs.
define void @drive(ptr %work, ptr %arrays, i64 %start, i64 %stop) #0 {
  %table = call ptr @elements(ptr %work, i64 0)
  %slots = call ptr @elements(ptr %work, i64 1)
  call void @run(ptr %table, ptr %slots, ptr %arrays, i64 %start, i64 %stop)
  ret void
}

; All the elements, as a built-in function of Python's that is bound to a tuple with the table.
define ptr @enter(ptr %self, ptr %arrays) #0 {
  %slots = alloca [$stack x double]
  %table = call ptr @elements(ptr %self, i64 0)
  %head = load { ptr, i64, i64, i64, i64, ptr }, ptr %table
  %size = extractvalue { ptr, i64, i64, i64, i64, ptr } %head, 4
  %give.back = extractvalue { ptr, i64, i64, i64, i64, ptr } %head, 5
  call void @run(ptr %table, ptr %slots, ptr %arrays, i64 0, i64 %size)
  %false = call ptr %give.back(i64 0)
  ret ptr %false
}

define internal void @run(ptr %table, ptr %slots, ptr %arrays, i64 %start, i64 %stop) #0 {
entry:
  %head = load { ptr, i64, i64, i64 }, ptr %table
  %kernel = extractvalue { ptr, i64, i64, i64 } %head, 0
  %inputs = extractvalue { ptr, i64, i64, i64 } %head, 1
  %operands = extractvalue { ptr, i64, i64, i64 } %head, 2
  %length = extractvalue { ptr, i64, i64, i64 } %head, 3
  %spacing = add i64 %length, $widest
  %phases = getelementptr ptr, ptr %slots, i64 %operands
  %phases.end = getelementptr i64, ptr %phases, i64 %operands
  %unaligned = getelementptr i8, ptr %phases.end, i64 63
  %buffers = call ptr @llvm.ptrmask.p0.i64(ptr %unaligned, i64 -64)
  br label %tile

tile:
  %t = phi i64 [%start, %entry], [%t.next, %tile.end]
  %is.later = icmp ne i64 %t, %start
  %left = sub i64 %stop, %t
  %count = call i64 @llvm.umin.i64(i64 %left, i64 %length)
  %ragged = urem i64 %count, $widest
  %is.even = icmp eq i64 %ragged, 0
  br label %operand

; Point each slot at the array itself or at its buffer. The kernel works in whole vectors, so a
; ragged tile always takes the buffer.
operand:
  %j = phi i64 [0, %tile], [%j.next, %operand.end]
  %at.field = getelementptr %Table, ptr %table, i64 0, i32 6, i64 %j
  %at = load i64, ptr %at.field
  %record = getelementptr i64, ptr %table, i64 %at
  %slot = getelementptr ptr, ptr %slots, i64 %j
  %buffer.offset = mul i64 %j, %spacing
  %buffer = getelementptr double, ptr %buffers, i64 %buffer.offset
  %fields = load %Head, ptr %record
  %packed = extractvalue %Head %fields, 1
  %period = extractvalue %Head %fields, 2
  %item = extractvalue %Head %fields, 3
  %is.packed = icmp ne i64 %packed, 0
  %is.direct = and i1 %is.packed, %is.even
  br i1 %is.direct, label %direct, label %buffered
direct:
  %direct.data = call ptr @elements(ptr %arrays, i64 %j)
  %t.bytes = mul i64 %t, %item
  %direct.place = getelementptr i8, ptr %direct.data, i64 %t.bytes
  store ptr %direct.place, ptr %slot
  br label %operand.end
buffered:
  store ptr %buffer, ptr %slot
  %is.input = icmp slt i64 %j, %inputs
  br i1 %is.input, label %recall, label %operand.end

; A buffer that was filled at the same phase of its period holds the right values already.
recall:
  %phase = urem i64 %t, %period
  %phase.field = getelementptr i64, ptr %phases, i64 %j
  %phase.last = load i64, ptr %phase.field
  store i64 %phase, ptr %phase.field
  %is.same = icmp eq i64 %phase, %phase.last
  %is.loose = xor i1 %is.packed, true
  %was.filled = and i1 %is.later, %is.loose
  %is.ready = select i1 %was.filled, i1 %is.same, i1 false
  br i1 %is.ready, label %operand.end, label %fill

; Lanes past the end repeat the last element, so they take no branch and prolong no loop. Two
; words make the pattern: a float64's halves, or one float32 twice.
fill:
  %input = call ptr @elements(ptr %arrays, i64 %j)
  call void @transfer(ptr %record, ptr %input, ptr %buffer, i64 %t, i64 %count)
  %count.bytes = mul i64 %count, %item
  %end = getelementptr i8, ptr %buffer, i64 %count.bytes
  %back = sub i64 0, %item
  %first.place = getelementptr i8, ptr %end, i64 %back
  %second.place = getelementptr i8, ptr %end, i64 -4
  %first = load i32, ptr %first.place
  %second = load i32, ptr %second.place
  %half = insertelement <2 x i32> poison, i32 %first, i64 0
  %halves = insertelement <2 x i32> %half, i32 %second, i64 1
  %last = bitcast <2 x i32> %halves to <1 x i64>
  %padding = shufflevector <1 x i64> %last, <1 x i64> poison, <$widest x i32> zeroinitializer
  store <$widest x i64> %padding, ptr %end, align 4
  br label %operand.end
operand.end:
  %j.next = add i64 %j, 1
  %operands.more = icmp slt i64 %j.next, %operands
  br i1 %operands.more, label %operand, label %compute

compute:
  call void %kernel(ptr %slots, i64 %count, i64 %t)
  br label %output

output:
  %k = phi i64 [%inputs, %compute], [%k.next, %output.end]
  %out.slot = getelementptr ptr, ptr %slots, i64 %k
  %out.place = load ptr, ptr %out.slot
  %out.offset = mul i64 %k, %spacing
  %out.buffer = getelementptr double, ptr %buffers, i64 %out.offset
  %is.buffered = icmp eq ptr %out.place, %out.buffer
  br i1 %is.buffered, label %drain, label %output.end
drain:
  %out.field = getelementptr %Table, ptr %table, i64 0, i32 6, i64 %k
  %out.at = load i64, ptr %out.field
  %out.record = getelementptr i64, ptr %table, i64 %out.at
  %out.data = call ptr @elements(ptr %arrays, i64 %k)
  call void @transfer(ptr %out.record, ptr %out.data, ptr %out.buffer, i64 %t, i64 %count)
  br label %output.end
output.end:
  %k.next = add i64 %k, 1
  %outputs.more = icmp slt i64 %k.next, %operands
  br i1 %outputs.more, label %output, label %tile.end

tile.end:
  %t.next = add i64 %t, %length
  %tiles.more = icmp slt i64 %t.next, %stop
  br i1 %tiles.more, label %tile, label %done
done:
  ret void
}
