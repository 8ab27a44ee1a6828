; The loop of `Cholesky.adjoint`, for the columns from %high - 1 down to %low.
;
; A column's rows are among those of each column that they name. Where they lie there is found by
; walking both, and is counted from the column's end, which makes it the same all through a
; supernode. %y, which is 0 between columns, and %back have room for the longest column.

define void @takahashi(i64 %high, i64 %low, ptr %starts, ptr %rows, ptr %l, ptr %z,
                       ptr %diagonal, ptr noalias %y, ptr noalias %back) nounwind {
entry:
  br label %columns

columns:
  %after = phi i64 [%high, %entry], [%j, %finish]
  %more = icmp sgt i64 %after, %low
  br i1 %more, label %column, label %done

column:
  %j = sub i64 %after, 1
  %first.at = getelementptr i64, ptr %starts, i64 %j
  %first = load i64, ptr %first.at
  %last.at = getelementptr i64, ptr %starts, i64 %after
  %last = load i64, ptr %last.at
  %count = sub i64 %last, %first
  %own.rows = getelementptr i32, ptr %rows, i64 %first
  %own.l = getelementptr double, ptr %l, i64 %first
  %own.z = getelementptr double, ptr %z, i64 %first
  br label %entries

entries:
  %a = phi i64 [0, %column], [%a.next, %store]
  %earlier = phi i64 [-2, %column], [%k, %store]
  %earlier.size = phi i64 [0, %column], [%size, %store]
  %total = phi double [0.0, %column], [%total.next, %store]
  %has.entry = icmp slt i64 %a, %count
  br i1 %has.entry, label %named, label %finish

named:
  %a.next = add i64 %a, 1
  %k.at = getelementptr i32, ptr %own.rows, i64 %a
  %k.short = load i32, ptr %k.at
  %k = sext i32 %k.short to i64
  %begin.at = getelementptr i64, ptr %starts, i64 %k
  %begin = load i64, ptr %begin.at
  %end.at = getelementptr i64, ptr %begin.at, i64 1
  %end = load i64, ptr %end.at
  %size = sub i64 %end, %begin
  %la.at = getelementptr double, ptr %own.l, i64 %a
  %la = load double, ptr %la.at
  %z.end = getelementptr double, ptr %z, i64 %end
  %step = sub i64 %k, %earlier
  %shrink = sub i64 %earlier.size, %size
  %is.next = icmp eq i64 %step, 1
  %is.shorter = icmp eq i64 %shrink, 1
  %is.nested = and i1 %is.next, %is.shorter
  br i1 %is.nested, label %start, label %walk

walk:
  %c = phi i64 [%a.next, %named], [%c.next, %compare]
  %p = phi i64 [%begin, %named], [%p.next, %compare]
  %is.walking = icmp slt i64 %c, %count
  %is.inside = icmp slt i64 %p, %end
  %goes.on = and i1 %is.walking, %is.inside
  br i1 %goes.on, label %compare, label %start

compare:
  %wanted.at = getelementptr i32, ptr %own.rows, i64 %c
  %wanted = load i32, ptr %wanted.at
  %found.at = getelementptr i32, ptr %rows, i64 %p
  %found = load i32, ptr %found.at
  %offset = sub i64 %p, %end
  %back.at = getelementptr i64, ptr %back, i64 %c
  store i64 %offset, ptr %back.at
  %is.match = icmp eq i32 %wanted, %found
  %advance = zext i1 %is.match to i64
  %c.next = add i64 %c, %advance
  %p.next = add i64 %p, 1
  br label %walk

start:
  %zkk.at = getelementptr double, ptr %diagonal, i64 %k
  %zkk = load double, ptr %zkk.at
  %sum.first = fmul double %zkk, %la
  br label %pairs

pairs:
  %b = phi i64 [%a.next, %start], [%b.next, %pair]
  %sum = phi double [%sum.first, %start], [%sum.next, %pair]
  %has.pair = icmp slt i64 %b, %count
  br i1 %has.pair, label %pair, label %store

pair:
  %place.at = getelementptr i64, ptr %back, i64 %b
  %place = load i64, ptr %place.at
  %zbk.at = getelementptr double, ptr %z.end, i64 %place
  %zbk = load double, ptr %zbk.at
  %lb.at = getelementptr double, ptr %own.l, i64 %b
  %lb = load double, ptr %lb.at
  %yb.at = getelementptr double, ptr %y, i64 %b
  %yb = load double, ptr %yb.at
  %below = fmul double %zbk, %la
  %yb.next = fadd double %yb, %below
  store double %yb.next, ptr %yb.at
  %beside = fmul double %zbk, %lb
  %sum.next = fadd double %sum, %beside
  %b.next = add i64 %b, 1
  br label %pairs

store:
  %ya.at = getelementptr double, ptr %y, i64 %a
  %ya = load double, ptr %ya.at
  store double 0.0, ptr %ya.at
  %product = fadd double %ya, %sum
  %za.at = getelementptr double, ptr %own.z, i64 %a
  %seed = load double, ptr %za.at
  %za = fsub double %seed, %product
  store double %za, ptr %za.at
  %term = fmul double %za, %la
  %total.next = fadd double %total, %term
  br label %entries

finish:
  %zjj.at = getelementptr double, ptr %diagonal, i64 %j
  %zjj.seed = load double, ptr %zjj.at
  %zjj = fsub double %zjj.seed, %total
  store double %zjj, ptr %zjj.at
  br label %columns

done:
  ret void
}
