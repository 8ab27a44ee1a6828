"""The map from the real line onto a parameter's domain."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.formula.domains import Domain


class Link(NamedTuple):
    """The identity, the logarithm or the logit, by which ends are finite."""

    low: float
    high: float
    includes_low: bool
    includes_high: bool

    @classmethod
    def of(cls, domain: Domain) -> Link:
        """An end that is another parameter is left to the likelihood, which is NaN beyond it."""
        has_low, has_high = not isinstance(domain.low, str), not isinstance(domain.high, str)
        return cls(
            float(domain.low) if has_low else -math.inf,
            float(domain.high) if has_high else math.inf,
            has_low and domain.includes_low,
            has_high and domain.includes_high,
        )

    @property
    def is_identity(self) -> bool:
        return math.isinf(self.low) and math.isinf(self.high)

    @property
    def is_natural(self) -> bool:
        """Whether a step of 1 is large whatever the data's units: true of logs and of log odds."""
        return not self.is_identity or self.includes_low or self.includes_high

    def free(self, value: Array) -> Array:
        """From the domain to the real line."""
        if self.is_identity:
            return value
        above = 0 if math.isinf(self.low) else np.log(value - self.low)
        return above - (0 if math.isinf(self.high) else np.log(self.high - value))

    def bound(self, u: Array) -> Array:
        """From the real line to the domain."""
        if self.is_identity:
            return u
        if math.isinf(self.low) or math.isinf(self.high):
            return self.high - np.exp(-u) if math.isinf(self.low) else self.low + np.exp(u)
        return self.low + (self.high - self.low) / (1 + np.exp(-u))

    def slope(self, value: Array) -> Array:
        """The derivative of `bound`, where it has that value."""
        above = 1 if math.isinf(self.low) else value - self.low
        below = 1 if math.isinf(self.high) else self.high - value
        width = self.high - self.low if math.isfinite(self.high - self.low) else 1
        return np.ones(np.shape(value)) if self.is_identity else above * below / width

    def log_slope(self, u: Array) -> Array:
        """The logarithm of that derivative, at `u`."""
        if math.isfinite(width := self.high - self.low):
            return math.log(width) - np.logaddexp(0, u) - np.logaddexp(0, -u)
        return (math.isinf(self.high) - math.isinf(self.low)) * u

    def bend(self, value: Array) -> Array:
        """The second derivative of `bound` over the first."""
        if math.isfinite(self.high - self.low):
            return 1 - 2 * (value - self.low) / (self.high - self.low)
        return np.full(np.shape(value), math.isinf(self.high) - math.isinf(self.low), float)

    def end(self, is_upper: Array) -> Array:
        """That end, or NaN if the domain leaves it out."""
        low = self.low if self.includes_low else math.nan
        return np.where(is_upper, self.high if self.includes_high else math.nan, low)


IDENTITY, LOG = Link(-math.inf, math.inf, False, False), Link(0, math.inf, True, False)


def by_column(method: Callable[[Link, Array], Array], links: Sequence[Link], rows: Array) -> Array:
    """A method of each link, on its own column."""
    return np.stack([method(link, rows[:, i]) for i, link in enumerate(links)], axis=-1)
