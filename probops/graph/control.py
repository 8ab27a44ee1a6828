"""Loops in the graph. A body is recorded once, so compiling does not depend on the length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from probops.graph import operations as op
from probops.graph.nodes import Graph, Sizes, Traced, Type, active_trace, current, parameter, record

Turn: TypeAlias = Callable[[list[Traced], list[Traced]], tuple[list[Traced], list[Traced]]]
"""From the carry and one slice of each input: the next carry, and one slice of each output."""


class Scan(NamedTuple):
    """The inputs are the first carry, the arrays to slice, then what the body reads besides."""

    body: Graph
    carries: int
    slices: int
    length: int
    is_reversed: bool
    is_while: bool
    """Whether it ends as soon as the first carry is 0. Later slices of outputs are then void."""


def repeat(
    step: Turn,
    start: Sequence[Traced],
    xs: Sequence[Traced],
    length: int,
    is_reversed: bool = False,
    is_while: bool = False,
) -> tuple[list[Traced], list[Traced]]:
    """The last carry and the stacked outputs. The step must keep the carry's shapes."""
    trace = current()
    carry = [parameter(value.type) for value in start]
    slices = [parameter(Type(x.shape[1:], x.dtype)) for x in xs]
    outer, trace.draws = trace.draws, []
    try:
        last, ys = step(carry, slices)
    finally:
        draws, trace.draws = trace.draws, outer
    if draws and is_while:
        raise TypeError(
            "a compiled while_loop cannot draw from a Generator, since the number of draws is not "
            "known; draw before the loop, or use po.scan"
        )
    xs, slices = [*xs, *_keys(draws, length)], [*slices, *(key for _, key in draws)]
    body, captured = Graph.closed([*carry, *slices], [*last, *ys], is_while or not length)
    types = [value.type for value in start] + [Type((length, *y.shape), y.dtype) for y in ys]
    data = Scan(body, len(carry), len(xs), length, is_reversed, is_while)
    outputs = record("scan", [*start, *xs, *captured], data, *types)
    return outputs[: len(carry)], outputs[len(carry) :]


def key_from(generator: Any, shape: Sizes = (2,)) -> Traced:
    """Words that each call takes from the generator, after those of the earlier draws."""
    key = parameter(Type(shape))
    current().draws.append((generator, key))
    return key


def is_drawn_later(rng: Any) -> bool:
    """Whether a trace is under way, and this seed would give other draws on the next call."""
    kinds = Traced, np.random.Generator, np.random.BitGenerator, np.random.RandomState
    return active_trace() is not None and (rng is None or isinstance(rng, kinds))


def key_words(source: Any, shape: Sizes = (2,)) -> Any:
    """The words of Philox's keys, from whatever `numpy.random.default_rng` takes."""
    return np.random.default_rng(source).integers(2**32, size=shape).astype(np.float64)


def _keys(draws: Sequence[tuple[Any, Traced]], length: int) -> list[Traced]:
    """For the draws of a body, the keys of every turn, in the order of an uncompiled loop."""
    found = {}
    for generator in {id(generator): generator for generator, _ in draws}.values():
        keys = [key for own, key in draws if own is generator]
        ends = np.cumsum([key.size for key in keys]).tolist()
        words = key_from(generator, (length, ends[-1]))
        for key, end in zip(keys, ends, strict=True):
            found[key.key] = op.reshaped(words[:, end - key.size : end], (length, *key.shape))
    return [found[key.key] for _, key in draws]
