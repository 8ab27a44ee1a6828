"""The gradients of a distribution's methods, by reverse mode over its own array code."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from probops.arrays.blocks import cut, slices_of
from probops.arrays.devices import Array
from probops.compilation.arguments import Leaves, refilled
from probops.distributions.staging import is_staged, stated
from probops.distributions.terms import gradient_weights
from probops.graph import operations as op
from probops.graph.compiler import Runner, runnable
from probops.graph.nodes import Graph, Trace, parameter
from probops.graph.reverse import gradients
from probops.objects.trees import parts_of
from probops.runtime.settings import settings


def score(
    dist: Any, x: Array, weights: Array, keys: Sequence[str], of: str, **options: Any
) -> tuple[Array, dict[str, Array]]:
    """As the hook `_score`. Large data goes a block at a time, since every term is stored."""
    function = partial(_recorded, tuple(keys), of, tuple(options.items()))
    if is_staged(dist, x, weights):
        return function(dist, x, weights)

    def run(x: Array, weights: Array) -> tuple[Array, dict[str, Array]]:
        leaves = Leaves(call := (dist, x, weights), "value_and_grad")
        kept = _kept(leaves.key, function.args, dist._validate, _editions(dist), settings.jit)
        if not kept:
            kept.append(runnable(Trace(math.inf).run(_graph, function, call, leaves), dist.device))
        values, *found = kept[0](leaves.arrays)
        if rank and xp.isnan(values).any():  # A matrix that is checked when first used may raise.
            dist._values(of, x)
        return values, dict(zip(keys, found, strict=True))

    xp, batch, rank = dist._placement.xp, tuple(dist.batch_shape), len(dist.event_shape)
    shape = np.broadcast_shapes(x.shape[: x.ndim - rank], batch)
    cost = math.prod(dist.event_shape) * dist._components()
    if len(blocks := list(slices_of(x, shape, batch, cost))) == 1:
        return run(x, weights)
    values, arrays = xp.empty(shape), {**dist._arrays(), "x": x}
    totals = {key: xp.zeros(arrays[key].shape) for key in keys}
    for block in blocks:
        values[block], found = run(cut(x, block, rank), cut(weights, block))
        for key, total in totals.items():
            total = cut(total, block, rank) if key == "x" else total
            total += found[key]
    return values, totals


@lru_cache(maxsize=64)
def _kept(*key: Hashable) -> list[Runner]:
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

    arrays = {**dist._arrays(), "x": x}
    shape = np.broadcast_shapes(x.shape[: x.ndim - len(dist.event_shape)], tuple(dist.batch_shape))
    value, found = gradients(values, [op.lift(arrays[key]) for key in keys], [True] * len(keys))
    return value, dict(zip(keys, found, strict=True))


def _weighed(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> list[Array]:
    return [gradient_weights(inputs[1], inputs[0])]
