"""The data of one fit, on the host and lined up with its distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, on_host
from probops.arrays.inputs import is_dask
from probops.distributions.base import Distribution
from probops.distributions.composite.censored.data import CensoredData
from probops.fitting import Fit
from probops.fitting.operands import member_data, read_array
from probops.plotting.members import Index

_MOST_VALUES = 2_000_000


class Observed(NamedTuple):
    distribution: Distribution
    x: Array
    high: Array | None
    """The upper bounds of censored data, whose lower bounds are `x`."""
    weights: Array
    stride: int = 1
    """One in this many of the observations is here."""


def observed_in(fit: Fit, index: Index) -> Observed:
    """Of the member at `index`, if it is a batch of fits."""
    data, weights, dist = fit.data, fit.weights, _with_lazy_parameters(fit.distribution, _read)
    if index:
        data, weights = member_data(data, weights, len(dist.event_shape), fit.axis, index)
        dist = dist[(..., *index)]
    given = [data._given["low"], data._given["high"]] if isinstance(data, CensoredData) else [data]
    return _thinned(dist, [_read(own) for own in (1.0 if weights is None else weights, *given)])


def _read(value: Any) -> Array:
    """A Dask array stays lazy until it has been thinned."""
    return read_array(value, "Fit.plot: data")


def _with_lazy_parameters(dist: Distribution, change: Callable[[Array], Array]) -> Distribution:
    """Lazy covariates or fixed values leave those in the fitted distribution."""
    if not dist._is_lazy:
        return dist
    return dist.replace({key: change(a) for key, a in dist.parameters.items() if is_dask(a)})


def _thinned(dist: Distribution, arrays: list[Array]) -> Observed:
    """From the weights, the data and any upper bounds."""
    ranks = [0, len(dist.event_shape), 0]
    leading = [a.shape[: a.ndim - rank] for a, rank in zip(arrays, ranks, strict=False)]
    shape = np.broadcast_shapes(*leading, tuple(dist.batch_shape))
    stride = math.ceil(math.prod(shape) * dist.event_shape.size / _MOST_VALUES) if shape else 1
    if (stride := min([stride, *shape[:1]])) > 1:
        arrays = [
            a[::stride] if len(own) == len(shape) else a
            for a, own in zip(arrays, leading, strict=True)
        ]
        dist = dist[::stride] if len(dist.batch_shape) == len(shape) else dist
    dist = _with_lazy_parameters(dist, np.asarray)
    weights, x, *high = (on_host(array, float) for array in arrays)
    return Observed(dist.to("cpu", "float64"), x, high[0] if high else None, weights, stride)
