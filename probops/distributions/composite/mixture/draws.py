"""Drawing from a mixture: first the components, then only as many draws of each as are needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.devices import Array, move
from probops.distributions.bisection import drift
from probops.distributions.keys import branch_key
from probops.distributions.staging import in_python, is_staged, moving_as, stated
from probops.kernels.layout import Sizes
from probops.kernels.rows import look_up

if TYPE_CHECKING:
    from probops.distributions.composite.mixture.flat import FlatMixture

# `_in_turn` makes every draw once for each component, and adds nodes for each.
_FEW = 16


def draw(flat: FlatMixture, shape: Sizes, key: Sequence[Array]) -> Array:
    xp, owner = flat.xp, flat.owner
    event, dtype = tuple(owner.event_shape), owner._draw_dtype()
    is_moving = owner._is_traced and not owner._is_discrete()
    if 0 in shape:
        return xp.empty(shape + event, dtype)
    index = flat.weights.draw(shape, branch_key(key, 0))
    chosen = xp.asarray(xp.maximum(index, 0))
    if flat.is_stacked and (dist := flat.parts[0])._is_formula:
        draws = _by_parameters(dist, chosen, branch_key(key, 1), dtype)
    elif is_staged(owner, *key) and (flat.prior.size <= _FEW or (event and is_moving)):
        draws = _in_turn(flat, chosen, key)
    else:
        draws = in_python(_by_component, owner, [chosen, *key], shape + event, dtype)
    if not owner._validate or owner._is_traced:
        is_invalid = (index < 0).reshape(shape + (1,) * len(event))
        draws = xp.where(xp.asarray(is_invalid), -1 if dtype.kind == "i" else math.nan, draws)
    if not is_moving:
        return draws
    if event:
        return stated(draws, [draws, flat.weights.log], _by_components_alone)
    # A scalar moves as the quantile that it is, which lets the weights move it too.
    fixed = stated(draws, [], lambda *_: [])
    return moving_as(draws, lambda: drift(flat.values, fixed))


def _by_components_alone(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    if wanted[1]:
        raise NotImplementedError(
            "the draws of a mixture of vectors have no gradient by its weights; draw from every "
            "component, and weigh the results"
        )
    return cotangents


def _in_turn(flat: FlatMixture, chosen: Array, key: Sequence[Array]) -> Array:
    """The draws of `_by_component`, from arrays whose sizes do not depend on the choices."""
    event, batch = tuple(flat.owner.event_shape), tuple(flat.owner.batch_shape)
    choices = chosen.reshape((-1, *batch, *[1] * len(event)))
    draws: Array = 0
    for component in range(flat.prior.size):
        is_chosen = choices == component
        stock = flat.member(component)._draw((len(choices), *batch), branch_key(key, component + 1))
        own = look_up(np.moveaxis(stock, 0, -1), np.maximum(np.cumsum(is_chosen, axis=0) - 1, 0))
        draws = np.where(is_chosen, own, draws)
    return np.reshape(draws, chosen.shape + event).astype(flat.owner._draw_dtype())


def _by_parameters(dist: Any, chosen: Array, key: Sequence[Array], dtype: Any) -> Array:
    """One kernel, on the chosen components' parameters."""
    kernel = dist._kernel("_traced_sample", 2, dist._placement)
    own = tuple(
        look_up(p, chosen) if p.ndim and p.shape[-1] > 1 else p.reshape(p.shape[:-1])
        for p in kernel.parameters
    )
    return kernel._replace(parameters=own).map(key, chosen.shape, dtype)[0]


def _by_component(owner: Any, chosen: Array, *key: Array) -> Array:
    """Each component draws for the whole batch, as often as any one member has chosen it."""
    xp, flat, shape = owner._placement.xp, owner._flat, chosen.shape
    event, batch = tuple(owner.event_shape), tuple(owner.batch_shape)
    size, members = chosen.size, math.prod(batch)
    # Sorted by component, then member, then position; no two keys are equal, on any device.
    groups = (chosen * members + xp.arange(members).reshape(batch)).reshape(-1)
    if flat.prior.size * members * size >= 2**63:
        raise ValueError(f"{type(owner).__name__}.sample: too many draws at once, {shape}")
    order = xp.sort(groups * size + xp.arange(size))
    groups, positions = order // size, order % size
    turns = xp.arange(size) - xp.searchsorted(groups, groups)
    starts = move(xp.searchsorted(groups, xp.arange(flat.prior.size + 1) * members), "cpu")

    draws = xp.empty((size, *event), owner._draw_dtype())
    for component in map(int, np.flatnonzero(np.diff(starts))):
        own = slice(int(starts[component]), int(starts[component + 1]))
        count = int(turns[own].max()) + 1
        stock = flat.member(component)._draw((count, *batch), branch_key(key, component + 1))
        stock = stock.reshape((count, members, *event))
        draws[positions[own]] = stock[turns[own], groups[own] % members]
    return draws.reshape(shape + event)
