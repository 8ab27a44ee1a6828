"""`log_likelihood` and `value_and_grad`, which is reverse mode over a distribution's own code."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

from probops.arrays.blocks import cut, slices_of
from probops.arrays.devices import FLOAT64, Array, Placement, as_result, cast, full
from probops.arrays.matrices import sum_to
from probops.compilation.arguments import Leaves, refilled
from probops.distributions.blockwise import lazy_sum
from probops.distributions.composite.parts import values_shape
from probops.distributions.staging import is_staged, stated
from probops.distributions.terms import (
    Terms,
    gradient_weights,
    read_terms,
    wanted_keys,
    weighted_total,
)
from probops.graph import operations as op
from probops.graph.compiler import Runner, runnable
from probops.graph.nodes import Graph, Trace, parameter
from probops.graph.reverse import gradients
from probops.objects.calls import Call
from probops.objects.trees import parts_of
from probops.runtime.settings import settings


def call_sum(
    dist: Any,
    method: str,
    x: Any,
    weights: Any,
    options: dict[str, Any],
    by_kernel: Callable[[Call[Any], Terms], Any] | None = None,
) -> Any:
    data = {"x": x} if weights is None else {"x": x, "weights": weights}
    if "wrt" in options:
        options = {**options, "wrt": wanted_keys(dist, options["wrt"], options["of"])}
    call = Call(dist, method, data, options, {"weights": []})
    terms = read_terms(call, options["axis"])

    def placeholder() -> Any:
        total = call.placeholder(terms.summed_shape())
        if "wrt" not in options:
            return total
        arrays = {**dist._arrays(), "x": call.arrays[0]}
        return total, {key: call.placeholder(arrays[key].shape) for key in options["wrt"]}

    def compute() -> Any:
        if call.observations:
            return call.observations._answer(call)
        if by_kernel and not call.is_traced:
            return by_kernel(call, terms)
        own = {name: value for name, value in options.items() if name != "axis"}
        if "wrt" in own:
            return _differentiate(call.obj, terms, **own)
        total = call.obj._total(terms.data, tuple(terms.shape), terms.axes, terms.placement, **own)
        return as_result(cast(total, terms.placement.dtype))

    return call.answer(compute, placeholder, lazy_sum)


class NewGradients(dict[str, Array]):
    """Writeable gradients that nothing else holds, which a user can be given without a copy."""


def _differentiate(dist: Any, terms: Terms, wrt: Sequence[str], of: str, **options: Any) -> Any:
    (x, *weights), shape, placement = terms.data, tuple(terms.shape), terms.placement
    xp, dtype, arrays = placement.xp, placement.dtype, {**dist._arrays(), "x": x}
    if dist._draws_counts():  # float32 must not round them.
        placement = Placement("float64", placement.device)
    weight = xp.asarray(weights[0], float) if weights else xp.ones(())
    if (own := values_shape(dist, x)) != shape:
        weight = sum_to(xp.broadcast_to(weight, shape), own)
    # Scalars go to kernels, which see a list or a count unrounded, as they do in `log_prob`.
    points = cast(x, placement.dtype if dist.event_shape else FLOAT64)
    rule = score if is_staged(dist, x, weight) else type(dist)._score
    values, found = rule(dist._at(placement), points, weight, wrt, of, **options)
    total = weighted_total(values, weights, shape, terms.axes, placement)
    shapes, is_new = {key: arrays[key].shape for key in wrt}, isinstance(found, NewGradients)
    return as_result(cast(total, dtype)), {
        key: as_result(full(sum_to(found[key], own), own, dtype, is_new))
        for key, own in shapes.items()
    }


def score(
    dist: Any, x: Array, weights: Array, keys: Sequence[str], of: str, **options: Any
) -> tuple[Array, dict[str, Array]]:
    """As the hook `_score`. Large data goes a block at a time, since every term is stored."""
    function = partial(_recorded, tuple(keys), of, tuple(options.items()))
    if is_staged(dist, x, weights):
        return function(dist, x, weights)

    def run(x: Array, weights: Array, is_common: bool) -> tuple[Array, dict[str, Array]]:
        leaves = Leaves(call := (dist, x, weights), "value_and_grad")
        form = function.args, _editions(dist), settings.jit, is_common
        kept = _program_slot(leaves.key, form)
        if not kept:
            graph = Trace(math.inf).run(_graph, function, call, leaves)
            kept.append(runnable(graph, dist.device, is_common))
        values, *found = kept[0](leaves.arrays)
        if rank and xp.isnan(values).any():  # A matrix that is checked when first used may raise.
            dist._values(of, x)
        return values, dict(zip(keys, found, strict=True))

    xp, batch, rank = dist._placement.xp, tuple(dist.batch_shape), len(dist.event_shape)
    # A mixture has a term for each of its components.
    counts = {id(own): getattr(own, "_count", 0) for own, _ in dist._holders().values()}
    shape, cost = values_shape(dist, x), math.prod(dist.event_shape) * max(sum(counts.values()), 1)
    if len(blocks := list(slices_of(x, shape, batch, cost))) == 1:
        return run(x, weights, False)
    values, arrays = xp.empty(shape), {**dist._arrays(), "x": x}
    totals = {key: xp.zeros(arrays[key].shape) for key in keys}
    for block in blocks:
        is_whole = values[block].shape == values[blocks[0]].shape
        values[block], found = run(cut(x, block, rank), cut(weights, block), is_whole)
        for key, total in totals.items():
            total = cut(total, block, rank) if key == "x" else total
            total += found[key]
    return values, totals


@lru_cache(maxsize=64)
def _program_slot(*key: Hashable) -> list[Runner]:
    """Where the caller keeps the program for this key: empty at first."""
    return []


def _graph(function: Any, call: Any, leaves: Leaves) -> Graph:
    params = [parameter(own.type) for own in leaves.forms]
    values, found = function(*refilled(call, iter(params).__next__))
    return Graph(params, [values, *found.values()])


def _editions(obj: Any) -> Hashable:
    """What the users' formulas in it compute now."""
    if getattr(obj, "_is_formula", False):
        return obj._has_users_code() and obj._remember("edition", obj._edition)
    return tuple(_editions(part) for _, part in parts_of(obj._given))


def _recorded(
    keys: Sequence[str], of: str, options: Any, dist: Any, x: Array, weights: Array
) -> tuple[Array, dict[str, Array]]:
    def values(*wanted: Array) -> Array:
        own = dict(zip(keys, wanted, strict=True))
        points = own.pop("x", x)
        found = op.sum_to(op.lift(dist.replace(own)._values(of, points, **dict(options))), shape)
        return stated(found, [found, weights], _weighed)

    arrays, shape = {**dist._arrays(), "x": x}, values_shape(dist, x)
    value, found = gradients(values, [op.lift(arrays[key]) for key in keys], [True] * len(keys))
    return value, dict(zip(keys, found, strict=True))


def _weighed(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> list[Array]:
    return [gradient_weights(inputs[1], inputs[0])]
