"""The Dirichlet distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, first_index, may_hold, quiet
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import dot, sum_to
from probops.distributions.divergence import register_kl
from probops.distributions.multivariate.proportions import covariance_of
from probops.distributions.staging import stated
from probops.distributions.starts import Estimate, Rows
from probops.distributions.supports import simplex
from probops.distributions.terms import gradient_weights
from probops.distributions.vector import VectorDistribution
from probops.distributions.weights import SUM_TOLERANCE
from probops.formula import Expr, cond, exp, isnan, log, maximum, positive, where
from probops.formula.gamma_function import LOG_2PI, stirling_error
from probops.formula.operations import clip, limit_product
from probops.kernels import Kernel, formula_of
from probops.kernels.layout import Sizes
from probops.kernels.rows import highest, mapped, others, summed
from probops.linalg import LinearOperator
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape, ShapeError
from probops.shapes.spec import is_traced
from probops.special.deviance import Mean, deviance, product_excess
from probops.special.divergences import between_gammas, shape_divergence
from probops.special.gamma_function import digamma_gap, digamma_rise
from probops.special.philox import Stream
from probops.special.units import Wide, log_ratio
from probops.special.variates import moving_with_shape, standard_gamma


class Dirichlet(VectorDistribution):
    """The density ``gamma(sum(a)) * prod(x**(a - 1) / gamma(a))``, ``a`` the concentration.

    The support is the vectors of nonnegative entries that add up to 1, to within 2e-6. The gradient
    by ``x`` is ``(a - 1) / x``, of which only directions within the support have a meaning.
    SciPy: ``dirichlet(concentration)``. R: ``extraDistr::ddirichlet(x, concentration)``.

    Parameters
    ----------
    concentration
        Positive, along a last axis.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Dirichlet([1, 1, 2]).prob([[0.25, 0.25, 0.5], [0.5, 0.5, 0.5]]).round(12)
    array([3., 0.])
    """

    concentration = Param(positive, rank=1)
    support = simplex
    _is_constrained = True
    _event_rank = 1

    def __init__(self, concentration: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(concentration=concentration, validate=validate)
        shape = self.concentration.shape
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape([shape[-1]]))
        self._set(support=replace(simplex, event=self.event_shape))
        if shape[-1] == 0:
            raise ShapeError(f"Dirichlet: concentration of shape {shape} has no entry to add up")
        self._check_domains(self.domains)
        if self._checks() and (index := first_index(self._sum != self._sum)) is not None:
            raise ValueError(
                f"Dirichlet: concentration{list(index[:-1]) or ''} must have a finite sum in "
                "float64"
            )

    def _covariance(self) -> LinearOperator:
        """``(diag(mean) - outer(mean, mean)) / (sum(a) + 1)``, as an update of a diagonal."""
        return covariance_of(self, self.concentration / self._sum, 1 / (self._sum + 1))

    @cached
    @quiet
    def _sum(self) -> Array:
        """With the last axis kept, and NaN for an invalid member."""
        xp, a = self._placement.xp, self.concentration
        total = xp.where(a > 0, a, math.nan).sum(axis=-1, keepdims=True, dtype=float)
        return total + 0 * total

    @cached
    def _log_width(self) -> Array:
        """Minus the log density at the mean."""
        return mapped(_width, *summed(_width_terms, self.concentration, self._sum), self._sum)[0]

    def _values(self, method: str, x: Array) -> Array:
        sums = summed(_density_terms, x, self.concentration, self._sum)
        values = mapped(_density, *sums, self._log_width)[0][..., 0]
        return stated(values, [x, self.concentration], _slopes)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """Gamma draws over their sum, relative to the largest where all of them could underflow."""
        operands, full = (self.concentration, self._sum), (*shape, *self.event_shape)
        is_plain = not may_hold(~(highest(self.concentration) >= 1))
        variate = _moving_gamma if self._is_traced else _plain_gamma if is_plain else _wide_gamma
        kernel = Kernel(formula_of(variate, 4), operands, self._placement.device)
        draws, *exponents = kernel.map(key, full, FLOAT64)
        if exponents:
            (draws,) = mapped(_rescaled, draws, exponents[0], highest(exponents[0]))
        xp, info = self._placement.xp, np.finfo(self.dtype)
        ends = float(info.smallest_subnormal), 1 - float(info.epsneg) * (full[-1] > 1)
        total = xp.asarray(dot(draws, xp.ones(full[-1])))[..., None]
        kernel = Kernel(formula_of(_proportion, 4), tuple(map(xp.asarray, ends)), self.device)
        if self.dtype != FLOAT64 or is_traced(draws):
            return kernel.map([draws, total], full, self.dtype)[0]
        kernel.map_into([draws, total], draws)
        return draws

    def _statistic(self, name: str) -> Array:
        xp, a, total = self._placement.xp, cast(self.concentration, FLOAT64), self._sum
        if name == "entropy":
            terms = summed(_entropy_terms, a, total)[0]
            return self._full((self._log_width + terms)[..., 0])
        if name == "mean":
            value = a / total
        elif name == "mode":
            # Below 1 the density is infinite on a whole face, which is one point only of a segment.
            rises, size = xp.maximum(a - 1, 0), a.shape[-1]
            below = (a < 1).sum(axis=-1, keepdims=True)
            if size <= 2:
                rises = xp.where(below == size - 1, a >= 1, rises) + (size == 1)
            value = rises / rises.sum(axis=-1, keepdims=True)
            value = xp.where((below > 0) & (size > 2), math.nan, value) + 0 * total
        else:
            shares = a / total, others(a) / total, 1 / (total + 1)
            value = math.prod(shares if name == "variance" else map(xp.sqrt, shares))
        return self._full(value, self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        mean = rows.mean(rows.x)
        size = (mean * (1 - mean)).sum(axis=-1) / rows.mean((rows.x - mean) ** 2).sum(axis=-1) - 1
        size = rows.xp.where(rows.xp.isfinite(size) & (size > 0), size, 1)
        return Estimate({"concentration": rows.xp.maximum(mean * size[..., None], 1e-3)})


def _width_terms(a: Expr, total: Expr) -> tuple[Expr]:
    return ((log_ratio(a, total) - log(total) + LOG_2PI) / 2 + stirling_error(a),)


def _width(terms: Expr, total: Expr) -> tuple[Expr]:
    return (terms + (log(total) - LOG_2PI) / 2 - stirling_error(total),)


def _density_terms(x: Expr, a: Expr, total: Expr) -> tuple[Expr, Expr]:
    """In the saddle-point form of Loader (2000), which ignores to first order how `x` adds up."""
    mean = Mean(total * x, product_excess(total, x, a), lambda: log(total) + log(x))
    return deviance(a, mean, jacobian=True), where(x < 0, math.inf, x)


def _density(exponent: Expr, size: Expr, log_width: Expr) -> tuple[Expr]:
    # The exponent is NaN where one entry has a pole and another no density, which outweighs it.
    is_inside = (abs(size - 1) <= SUM_TOLERANCE) & ~isnan(exponent)
    value = where(is_inside, -exponent - log_width, -math.inf)
    return (where(isnan(size) | isnan(log_width), math.nan, value),)


def _slopes(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> list[Array]:
    """Of the textbook density. Off the simplex, the saddle-point form has another slope in `x`."""
    (x, a), weights = inputs, gradient_weights(cotangents[0], outputs[0])[..., None]
    by_concentration = mapped(_by_concentration, weights, x, a, others(a))[0]
    return [sum_to(mapped(_by_point, weights, x, a)[0], x.shape), sum_to(by_concentration, a.shape)]


def _by_concentration(weight: Expr, x: Expr, a: Expr, rest: Expr) -> tuple[Expr]:
    return (where(weight == 0, 0, weight * (log(x) + digamma_rise(a, rest))),)


def _by_point(weight: Expr, x: Expr, a: Expr) -> tuple[Expr]:
    return (where(weight == 0, 0, weight * limit_product(a - 1, 1 / x)),)


def _entropy_terms(a: Expr, total: Expr) -> tuple[Expr]:
    return ((a - 1) * (digamma_gap(a) - digamma_gap(total)),)


def _wide_gamma(first_key: Expr, second_key: Expr, a: Expr, total: Expr) -> tuple[Expr, Expr]:
    # Such a draw is a corner, chosen by the ratios alone; this keeps the exponents finite.
    shape = where(total < 1e-250, a * 1e200, a) + 0 * total
    return standard_gamma(Stream(first_key, second_key), shape)


def _plain_gamma(first_key: Expr, second_key: Expr, a: Expr, total: Expr) -> tuple[Expr]:
    value, exponent = _wide_gamma(first_key, second_key, a, total)
    return (cond(exponent == 0, lambda: value, lambda: value * exp(exponent)),)


def _moving_gamma(first_key: Expr, second_key: Expr, a: Expr, total: Expr) -> tuple[Expr, Expr]:
    draw = _wide_gamma(first_key, second_key, a, total)
    return moving_with_shape(Wide(*draw), a)


def _rescaled(value: Expr, exponent: Expr, peak: Expr) -> tuple[Expr]:
    return (value * exp(exponent - peak),)


def _proportion(draw: Expr, total: Expr, low: Expr, high: Expr) -> tuple[Expr]:
    return (clip(draw / total, low, high),)


@register_kl(Dirichlet, Dirichlet)
def _divergence(p: Dirichlet, q: Dirichlet) -> Array:
    """Independent gammas are their proportions and, independently of those, their sum."""
    terms = summed(_divergence_terms, p.concentration, q.concentration, p._sum, q._sum)
    return mapped(_less_the_totals, *terms, p._sum, q._sum)[0][..., 0]


def _divergence_terms(a: Expr, other: Expr, total: Expr, other_total: Expr) -> tuple[Expr]:
    return (between_gammas(a, other, -log_ratio(total, other_total)),)


def _less_the_totals(terms: Expr, total: Expr, other_total: Expr) -> tuple[Expr]:
    value = where(terms == math.inf, terms, terms - shape_divergence(total, other_total))
    return (maximum(value, 0) + 0 * total + 0 * other_total,)
