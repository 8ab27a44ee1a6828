"""Which axes of an object's arguments run over the same things, as `einsum`'s subscripts say it.

A negative subscript is an axis of the object's batch. A positive one counts the axes of its event
or matrix, from the last. A text is an axis that only the arguments share.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Subscript: TypeAlias = int | str
Tail: TypeAlias = list[tuple[Subscript, ...]]
"""For each axis that follows the batch, the subscripts that it answers to."""
Rule: TypeAlias = Callable[[Mapping[str, Any], str, int], Tail]
"""From a constructor's arguments, the path of one of them, and its rank past its own batch."""

ROWS, COLUMNS, EVENT = 2, 1, 1


def plain(rank: int) -> Tail:
    """The object's own axes, in their order."""
    return [(axis,) for axis in range(rank, 0, -1)]


def tail_of_argument(cls: type, given: Mapping[str, Any], path: str, rank: int) -> Tail:
    """Of a constructor's argument, which has so many axes after a batch of its own."""
    rule = next(_RULES[base.__name__] for base in cls.__mro__ if base.__name__ in _RULES)
    return rule(given, path, rank)


def tail_of_operand(method: str, name: str, ndim: int, rank: int) -> Tail:
    """Of a method's argument, for an object with so many axes after its batch."""
    if name == "weights":
        return []
    if method in ("matvec", "matmul", "solvevec", "solve", "inv_quad"):
        inner: Tail = [(COLUMNS if method.startswith("mat") else ROWS,)]
        return [*inner, ()] if method in ("matmul", "solve") and ndim > 1 else inner
    # These take other entries than the event's: a part of them, or those of a preimage.
    return [()] * rank if method == "condition" or method.startswith("forward") else plain(rank)


def _aligned(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    return plain(rank)


def _apart(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    return [()] * rank


def _swapped(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    return plain(rank)[::-1]


def _elliptical(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    return [(EVENT,), ()] if path == "scale" else [(EVENT,)] * rank


def _symmetric(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    return [(ROWS, COLUMNS)] * rank


def _weighted(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    if path in ("probs", "logits"):
        return [("component",)]
    return [("component",), *plain(rank)] if path == "components" else plain(rank)


def _transformed(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    event, mixed = given["distribution"].event_shape, given["bijector"].event_ndims
    tail = plain(max(len(given.get("event_shape", event)), mixed))
    if path == "bijector":
        return tail
    if "event_shape" in given:
        return []
    return [*tail[:-1], ()] if mixed else tail


def _chained(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    """Each map of vectors gives the entries new meanings."""
    mixes = [member.event_ndims for member in given["bijectors"]]
    later = sum(mixes[: int(path.rpartition(".")[2])])
    return [(f"stage {later}" if later else EVENT,)] if any(mixes) else []


def _product(given: Mapping[str, Any], path: str, rank: int) -> Tail:
    position, last = int(path.rpartition(".")[2]), len(given["operators"]) - 1
    return [
        (f"inner {position}" if position else ROWS,),
        (f"inner {position + 1}" if position < last else COLUMNS,),
    ]


def _factors(left: str, right: str) -> Rule:
    """Where one argument has a row for each row, and an optional one a row for each column."""

    def rule(given: Mapping[str, Any], path: str, rank: int) -> Tail:
        if path == left:
            return [(ROWS,) if right in given else (ROWS, COLUMNS), ("inner",)]
        if path == right:
            return [(COLUMNS,), ("inner",)]
        return plain(rank) if path == "base" else [("inner",)] * rank

    return rule


_RULES: Mapping[str, Rule] = {
    "Parametrized": _apart,
    "Distribution": _aligned,
    "Elliptical": _elliptical,
    "Wishart": _symmetric,
    "Categorical": _weighted,
    "Mixture": _weighted,
    "Independent": lambda given, path, rank: plain(rank + given["ndims"]),
    "TransformedDistribution": _transformed,
    "Chain": _chained,
    "ScaleMatvec": lambda given, path, rank: [(EVENT,), ()],
    "Dense": _aligned,
    "Sum": _aligned,
    "Scaled": _aligned,
    "Transpose": _swapped,
    "Inverse": _swapped,
    "Diag": _symmetric,
    "Composition": _product,
    "Updated": _factors("u", "v"),
    "KernelMatrix": _factors("points", "other"),
}
"""By the name of the nearest class."""
