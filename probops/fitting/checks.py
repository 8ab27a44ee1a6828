"""What is wrong with a fit or its data, and where."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from probops.arrays.devices import Array, first_index, namespace
from probops.arrays.inputs import is_dask
from probops.interop.dask.deferred import computed

# The tolerances have room for a mean weight this large. A smaller share of it is lost in rounding.
_EVEN, _FAINTEST = 10, 1e-9

UNUSABLE = "the observations are too few or constant, so the estimates are NaN"


class ConvergenceWarning(RuntimeWarning):
    """A fit did not reach a maximum of the likelihood, or a sampler diverged."""


def warn_unconverged(owner: str, reason: str, depth: int = 3) -> None:
    """At the caller of the public function that calls this."""
    warnings.warn(f"{owner} did not converge: {reason}", ConvergenceWarning, stacklevel=depth)


def as_array(value: Any) -> Array:
    """A Dask array stays lazy."""
    return value if is_dask(value) else namespace(value).asarray(value)


def refuse_where(
    owner: str,
    name: str,
    values: Array,
    is_bad: Array,
    fault: str,
    weights: Array | None = None,
    event_rank: int = 0,
) -> None:
    """Raise for the first bad value that has any weight."""
    is_bad = as_array(is_bad if weights is None else is_bad & (weights != 0))
    if (index := first_index(is_bad)) is None:
        return
    shape = values.shape[: values.ndim - event_rank]
    own = tuple(
        i if size > 1 else 0
        for i, size in zip(index[len(index) - len(shape) :], shape, strict=True)
    )
    place = list(own) if own else ""
    raise ValueError(f"{owner}: {name}{place} is {computed(values[own])[0]}, {fault}")


def require_frequencies(owner: str, weights: Array | None) -> None:
    if weights is not None:
        is_bad = ~((weights >= 0) & (weights < float("inf")))
        refuse_where(owner, "weights", weights, is_bad, "but must be finite and not negative")


def unit_weight(mean: Array, lightest: Callable[[], Array]) -> Array:
    """The weight that counts as one observation, in which a fit's tolerances are measured.

    It grows with the weights, but in a table of frequencies the rarest rows still count.
    """
    if not np.any(mean > _EVEN):
        return mean
    return np.clip(lightest(), np.maximum(1, mean * _FAINTEST), mean)


def read_axis(owner: str, axis: int, rank: int) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"{owner}: axis must be the one axis of the observations, not {axis!r}")
    return normalize_axis_index(axis, rank, f"{owner}: axis")


def censored_end(owner: str, name: str) -> ValueError:
    return ValueError(f"{owner}: with censored data, the end of the support, {name}, must be fixed")


def require_keys(owner: str, argument: str, keys: Collection[Any], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise ValueError(f"{owner}: {argument} holds {key!r}, but the keys are {list(known)}")
