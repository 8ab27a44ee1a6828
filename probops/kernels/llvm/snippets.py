"""Lines of IR that the kernels share."""

import struct


def double(value: float) -> str:
    """A typed constant, by its bits."""
    return f"double 0x{struct.pack('>d', value).hex()}"


def splat(name: str, element: str, lanes: int) -> str:
    """Defines ``name.all``, which has the scalar `name` in every lane."""
    vector = f"<{lanes} x {element}>"
    return f"""{name}.one = insertelement {vector} poison, {element} {name}, i64 0
{name}.all = shufflevector {vector} {name}.one, {vector} poison, <{lanes} x i32> zeroinitializer"""


def advance(name: str, step: int, stop: str, again: str, onward: str) -> str:
    """Ends the loop `again` over the counter `name`, and opens the block `onward`."""
    return f"""%{name}.next = add i64 %{name}, {step}
%{name}.more = icmp slt i64 %{name}.next, {stop}
br i1 %{name}.more, label %{again}, label %{onward}
{onward}:"""
