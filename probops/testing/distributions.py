"""The checks of a distribution."""

import contextlib

import numpy as np

from probops.arrays.devices import Array, Device, on_host
from probops.distributions.base import Distribution
from probops.shapes import Spec
from probops.testing.case import Case, Factory, Method, named, require, require_refusal
from probops.testing.grid import cases

_DRAWS = 1000
# In standard deviations. A right class goes past it about once in 10^8 tests.
_SURPRISE = 6


def check_distribution(factory: Factory, *, device: Device = "cpu") -> None:
    """Check a distribution's shapes, dtypes, Specs, batching and draws.

    Each method that the class has runs on a grid of batch, sample and input shapes, and must agree
    with a loop over members that are built one by one. Draws must be independent across the batch,
    and each member's must be distributed as its own.

    Parameters
    ----------
    factory
        Builds the distribution from a `Values`.
    device
        Where the parameters and inputs are put.

    Examples
    --------
    >>> from probops.testing import check_distribution
    >>> check_distribution(lambda v: po.Normal(v(-1, 1), v(0.5, 2)))
    """
    for case in cases(factory, Distribution, device):
        event = tuple(case.obj.event_shape)
        x = None
        with case.reporting("sample"), contextlib.suppress(NotImplementedError):
            x = _check_draws(case)
        if x is None:
            x = _points_of_support(case)
        for name in ("log_prob", "prob", "cdf", "sf", "log_cdf", "log_sf"):
            case.check(named(name, (), x))
        for name in ("quantile", "isf") if not event else ():
            case.check(named(name, (), case.random(0.05, 0.95, ())))
        for name in ("mean", "variance", "stddev", "mode"):
            case.check(named(name, event))
        case.check(named("entropy", ()))
        # A user's parameter may have the name of one of these.
        for name in {"median", "skewness", "log_hazard"} - case.obj.parameters.keys():
            case.check(named(name, (), x if name == "log_hazard" else None))
        if hasattr(case.obj, "covariance") and len(event) == 1:
            case.check(Method("covariance", lambda own: own.covariance().to_dense(), event * 2))

        with case.reporting("log_likelihood"):
            terms = on_host(case.obj.log_prob(case.put(x))).astype(float)
            for axis in (None, 0, -1):
                total = case.obj.log_likelihood(case.put(x), axis=axis)
                case.require_close(total, terms.sum(axis), f"the sum over axis {axis} is wrong")
            if event:
                misfit = case.put(np.ones([size + 1 for size in event]))
                require_refusal("an event of another size", case.obj.log_prob, misfit)


def _points_of_support(case: Case) -> Array:
    support, event = case.obj.support, tuple(case.obj.event_shape)
    low, high = on_host(support.low), on_host(support.high)
    start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 4, -2))
    x = start + case.random(0.05, 0.95, event) * np.minimum(high - start, 4)
    return np.round(x) if support.integer else x


def _check_draws(case: Case) -> Array:
    dist, full = case.obj, case.batch + tuple(case.obj.event_shape)
    for shape in ((), (0,), (2, 1), (5,)):
        draws = dist.sample(shape, rng=0)
        require(draws.shape == shape + full, f"{shape} draws have shape {draws.shape}")
        if dist.parameters:
            require(draws.dtype in (case.dtype, np.int64), f"draws have dtype {draws.dtype}")
            spec = case.placeholder.sample(shape)
            require(spec == Spec(draws.shape, draws.dtype), f"Specs give {spec}")
    draws = on_host(draws)
    require(np.array_equal(draws, on_host(dist.sample(5, 0))), "one seed gives other draws")
    if draws.size:
        _check_independence(case)
    return draws


def _check_independence(case: Case) -> None:
    """By ranks, which need no moments, on the first and the last entry of each event."""
    from scipy.stats import rankdata

    def entries(draws: Array, members: int) -> Array:
        return on_host(draws).reshape(_DRAWS, members, -1)[..., [0, -1]]

    draws = entries(case.obj.sample(_DRAWS, rng=1), len(case.members))
    for position, (index, member) in enumerate(case.members.items()):
        pooled = np.concatenate([draws[:, position], entries(member.sample(_DRAWS, 2), 1)[:, 0]])
        for scores in _scores(rankdata(pooled, axis=0)):
            shift = abs(scores[:_DRAWS].mean(axis=0)).max() * (2 * _DRAWS) ** 0.5
            require(shift < _SURPRISE, f"member {index} draws otherwise alone")

    for scores in _scores(rankdata(draws, axis=0)):
        for entry in np.moveaxis(scores, -1, 0):
            series = np.concatenate([entry[1:], entry[:-1]], axis=1)
            dependence = abs(np.triu(series.T @ series, 1)).max() / _DRAWS**0.5
            require(dependence < _SURPRISE, "draws are not independent across the batch or sample")


def _scores(ranks: Array) -> list[Array]:
    """Of place and of spread, standardised, and bounded so that rare values cannot dominate."""

    def standard(values: Array) -> Array:
        centred = values - values.mean(axis=0)
        return centred / np.maximum(centred.std(axis=0), abs(centred).max(axis=0) / 3 + 1e-9)

    return [standard(ranks), standard(abs(ranks - ranks.mean(axis=0)))]
