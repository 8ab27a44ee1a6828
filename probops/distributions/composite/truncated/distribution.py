"""A scalar distribution, given that it lies between two bounds."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probops.arrays.devices import Array, anywhere, as_result, first_index, quiet
from probops.arrays.inputs import ArrayLike
from probops.arrays.storage import narrowed_if_exact
from probops.distributions.base import Distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.composite.parts import values_of
from probops.distributions.composite.truncated.formulas import WIDE, TruncatedFormulas
from probops.distributions.composite.wrapper import require_scalar_events
from probops.distributions.staging import raise_if
from probops.formula.domains import Domain, extended_real
from probops.kernels.layout import Sizes
from probops.objects.parameters import Param
from probops.runtime.caching import cached

# Log densities are rounded to 1e-16 of their size, so past this their differences are noise.
_LEAST_LOG_MASS = -1e12


class Truncated(TruncatedFormulas):
    """The density or mass of `distribution` from `low` to `high`, divided by what it has there.

    Both bounds belong to the support. Masses are kept in logarithms, so the interval may be narrow
    or far out in a tail, and draws are by inversion. Moments and entropy come from quadrature or
    summation, and raise `NotImplementedError` if that cannot reach full accuracy.
    SciPy: ``truncate(distribution, low, high)``. R: ``truncdist::dtrunc(x, spec, low, high)``.

    Parameters
    ----------
    distribution
        Of scalars, continuous or discrete, with a cdf.
    low, high
        They may be infinite, and must have some mass between them. Those of a discrete
        distribution count as counts, which have no gradient.
    validate
        ``False`` neither checks nor copies the bounds. An interval of no mass then gives NaN.

    Examples
    --------
    >>> po.Truncated(po.Poisson(2), low=1).prob([0, 1]).round(4)
    array([0.   , 0.313])
    >>> po.Truncated(po.Gamma(3, 1), 5000).mean().round(4)
    np.float64(5001.0004)
    """

    low = Param(extended_real)
    high = Param(Domain("low", includes_low=True, includes_high=True))
    _is_wide = False
    """Whether the check of the masses has found every one to be at least `WIDE`."""

    def __init__(
        self,
        distribution: Distribution,
        low: ArrayLike = -math.inf,
        high: ArrayLike = math.inf,
        *,
        validate: bool = True,
    ) -> None:
        require_scalar_events("Truncated", distribution)
        if not (distribution._is_formula or hasattr(type(distribution), "_flat")):
            raise TypeError(f"Truncated: {type(distribution).__name__} has no cdf")
        if distribution._is_discrete():
            self._set(_params={k: replace(p, is_count=True) for k, p in self._params.items()})
        super().__init__(distribution=distribution, low=low, high=high, validate=validate)
        self._set(_batch_shape=self._joint_batch())
        self._check_domains(self.domains)
        if self._checks():
            self._check_mass()

    def _place(self, name: str, value: Any) -> Any:
        """A bound that is no whole number, such as infinity, has the dtype if that is exact."""
        placed = super()._place(name, value)
        is_bound = name in self._params and self._params[name].is_count
        return narrowed_if_exact(placed, self.dtype) if is_bound else placed

    @quiet
    def _check_mass(self) -> None:
        xp = self._placement.xp
        log_mass = values_of(self, "log_mass", xp.zeros(()))
        if (log_mass >= math.log(WIDE)).all():
            self._set(_is_wide=True)
            return
        if (index := first_index(xp.asarray(log_mass < _LEAST_LOG_MASS))) is None:
            return
        low, high = (xp.broadcast_to(end, log_mass.shape)[index] for end in (self.low, self.high))
        amount = (
            "no mass"
            if log_mass[index] == -math.inf
            else f"a mass of exp({log_mass[index]:.3g}), too little for float64 to resolve,"
        )
        raise ValueError(
            f"Truncated: the {type(self.distribution).__name__} has {amount} from low {low} to "
            f"high {high}{f' at index {index}' if index else ''}"
        )

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The smallest interval that holds every draw."""
        return self._support_from(self._bounds)

    def _bounds(self) -> Domain:
        if not self._is_formula:
            return self._flat.support()
        exact = self._precise if self._draws_counts() else self
        (low, high), own = exact._constant("_ends", exact._placement), self.distribution.support
        return Domain(
            as_result(low),
            as_result(high),
            own.includes_low | anywhere(low > own.low),
            own.includes_high | anywhere(high < own.high),
            own.integer,
        )

    @cached
    def _kept(self) -> FlatMixture:
        """The truncated components, still under the weights that they had."""
        return self._around_components(Truncated, low=self.low, high=self.high)

    @cached
    def _flat(self) -> FlatMixture:
        return replace(self._kept, cuts=(*self._kept.cuts, self._kept.parts))

    def _values(self, method: str, x: Array) -> Array:
        is_of_mixture = method == "log_mass" and not self._is_formula
        return (self._kept.values if is_of_mixture else super()._values)(method, x)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        if not (self._is_wide and self._is_formula):
            return super()._draw(shape, key)
        kernel = self._kernel("_traced_wide_sample", 2, self._placement)
        return kernel.map(key, shape, self._draw_dtype())[0]

    def _statistic(self, name: str) -> Array:
        if name == "mode" and self._is_formula:
            return self._full(_mode(self._precise))
        return super()._statistic(name)

    def _quantile_noise(self) -> Array:
        """That of the log tails behind them."""
        rounding = 16 * sys.float_info.epsilon * abs(values_of(self, "log_mass", 0.0))
        return rounding + self.distribution._quantile_noise()


def _mode(dist: Any) -> Array:
    """The parent's, or else the end of higher density, unless a grid of points shows a better."""
    xp, own = dist._placement.xp, dist.distribution._statistic("mode")
    low, high = (values_of(dist, "quantile", p) for p in (0.0, 1.0))
    at_low, at_high = (values_of(dist, "log_prob", end) for end in (low, high))
    end = xp.where(at_low > at_high, low, high)
    is_flat = (at_low == at_high) & (low < high) & (not dist._is_discrete())
    is_inside = xp.asarray((own >= low) & (own <= high))
    grid = xp.arange(1, 64).reshape((-1,) + (1,) * len(dist.batch_shape)) / 64
    best = values_of(dist, "log_prob", values_of(dist, "quantile", grid)).max(axis=0)
    peak = xp.maximum(at_low, at_high)
    is_lesser = ~is_inside & (best > peak + 1e-9 * (1 + abs(values_of(dist, "log_mass", 0.0))))
    unless = raise_if(is_lesser, "Truncated.mode: the interval holds a lesser peak of the density")
    return xp.where(is_inside, own, xp.where(is_flat & xp.isnan(own), math.nan, end)) + unless
