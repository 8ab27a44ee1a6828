"""The keys of Philox's streams, which is all that a draw takes from NumPy's generator."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from probops.arrays.devices import Array, Device, move
from probops.formula import Expr, floor
from probops.graph import control
from probops.graph.nodes import Traced, Type
from probops.graph.operations import opaque
from probops.kernels.rows import mapped
from probops.special.philox import Stream

Seed: TypeAlias = Any
"""Whatever `numpy.random.default_rng` takes."""


def key_from(rng: Seed, device: Device | None) -> list[Array]:
    if isinstance(rng, Traced):
        (words,) = opaque(_seeded, [rng], [Type((2,))])
    else:
        words = control.key_from(rng) if control.is_drawn_later(rng) else control.key_words(rng)
    return [move(words[half, ...], device) for half in range(2)]


def _seeded(seed: Array) -> list[Array]:
    return [control.key_words(seed.tolist())]


def branch_key(key: Sequence[Array], branch: int) -> list[Array]:
    """The key of one of several independent kinds of draws."""
    return mapped(_branch, *key, float(branch))


def _branch(first_key: Expr, second_key: Expr, branch: Expr) -> tuple[Expr, ...]:
    return tuple(floor(u * 2.0**32) for u in Stream(first_key, second_key).uniforms(branch))
