; Moves a patch of rows between an array and a packed buffer of floats. Strides are in bytes.
; runtime.py fills in the dtype and the direction: read, write, or add to the array.

define void @move(ptr %memory, ptr %buffer, i64 %rows, i64 %columns,
                  i64 %row.stride, i64 %stride) #0 {
entry:
  %whole = and i64 %columns, -8
  br label %row

row:
  %r = phi i64 [0, %entry], [%r.next, %row.end]
  %row.memory = phi ptr [%memory, %entry], [%memory.next, %row.end]
  %row.buffer = phi ptr [%buffer, %entry], [%buffer.next, %row.end]
  switch i64 %stride, label %rest [i64 $itemsize, label %packed.start
                                   i64 0, label %$still]

; Neighbours in memory: eight at a time.
packed.start:
  %packed.any = icmp ne i64 %whole, 0
  br i1 %packed.any, label %packed, label %rest
packed:
  %p = phi i64 [0, %packed.start], [%p.next, %packed]
  %packed.memory = getelementptr $element, ptr %row.memory, i64 %p
  %packed.buffer = getelementptr $slot, ptr %row.buffer, i64 %p
$move_eight
  %p.next = add i64 %p, 8
  %packed.more = icmp slt i64 %p.next, %whole
  br i1 %packed.more, label %packed, label %whole.end

; Reading a row that is one value. The last store may run over, into the next row or the spare room.
spread:
  %stored = load $element, ptr %row.memory, align 1
  %value = $widen $element %stored to $slot
  %first = insertelement <8 x $slot> poison, $slot %value, i64 0
  %values = shufflevector <8 x $slot> %first, <8 x $slot> poison, <8 x i32> zeroinitializer
  br label %spread.loop
spread.loop:
  %s = phi i64 [0, %spread], [%s.next, %spread.loop]
  %spread.buffer = getelementptr $slot, ptr %row.buffer, i64 %s
  store <8 x $slot> %values, ptr %spread.buffer, align 1
  %s.next = add i64 %s, 8
  %spread.more = icmp slt i64 %s.next, %columns
  br i1 %spread.more, label %spread.loop, label %row.end

; Adding a row to one value. The accumulators are the same on every processor, so sums agree.
; Four sets of eight take turns, so that no addition waits for the one before.
gather:
  %gather.any = icmp ne i64 %whole, 0
  br i1 %gather.any, label %gather.loop, label %rest
gather.loop:
  %g = phi i64 [0, %gather], [%g.next, %gather.loop]
  %sums = phi <8 x double> [zeroinitializer, %gather], [%sums.1, %gather.loop]
  %sums.1 = phi <8 x double> [zeroinitializer, %gather], [%sums.2, %gather.loop]
  %sums.2 = phi <8 x double> [zeroinitializer, %gather], [%sums.3, %gather.loop]
  %sums.3 = phi <8 x double> [zeroinitializer, %gather], [%sums.next, %gather.loop]
  %gather.buffer = getelementptr double, ptr %row.buffer, i64 %g
  %terms = load <8 x double>, ptr %gather.buffer, align 1
  %sums.next = fadd <8 x double> %sums, %terms
  %g.next = add i64 %g, 8
  %gather.more = icmp slt i64 %g.next, %whole
  br i1 %gather.more, label %gather.loop, label %gather.end
gather.end:
  %older = fadd <8 x double> %sums.1, %sums.2
  %newer = fadd <8 x double> %sums.3, %sums.next
  %all = fadd <8 x double> %older, %newer
  %low = shufflevector <8 x double> %all, <8 x double> poison, <4 x i32> <i32 0, i32 1, i32 2, i32 3>
  %high = shufflevector <8 x double> %all, <8 x double> poison, <4 x i32> <i32 4, i32 5, i32 6, i32 7>
  %halves = fadd <4 x double> %low, %high
  %sum = call double @llvm.vector.reduce.fadd.v4f64(double -0.0, <4 x double> %halves)
  %before = load double, ptr %row.memory, align 1
  %after = fadd double %before, %sum
  store double %after, ptr %row.memory, align 1
  br label %whole.end

; Whatever is left of the row: one at a time.
rest:
  br label %one
whole.end:
  %has.rest = icmp slt i64 %whole, %columns
  br i1 %has.rest, label %one, label %row.end
one:
  %c = phi i64 [0, %rest], [%whole, %whole.end], [%c.next, %one]
  %offset = mul i64 %c, %stride
  %one.memory = getelementptr i8, ptr %row.memory, i64 %offset
  %one.buffer = getelementptr $slot, ptr %row.buffer, i64 %c
$move_one
  %c.next = add i64 %c, 1
  %one.more = icmp slt i64 %c.next, %columns
  br i1 %one.more, label %one, label %row.end

row.end:
  %r.next = add i64 %r, 1
  %memory.next = getelementptr i8, ptr %row.memory, i64 %row.stride
  %buffer.next = getelementptr $slot, ptr %row.buffer, i64 %columns
  %rows.more = icmp slt i64 %r.next, %rows
  br i1 %rows.more, label %row, label %done
done:
  ret void
}
