"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from probops.arrays.devices import Array, Placement
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import diagonal_of
from probops.distributions.divergence import register_kl
from probops.distributions.multivariate import traced
from probops.distributions.multivariate.elliptical import ROOT, SQUARE, Elliptical, Missing
from probops.distributions.starts import Estimate, Rows
from probops.formula import real
from probops.formula.gamma_function import LOG_2PI
from probops.graph.nodes import current
from probops.kernels.layout import Sizes
from probops.linalg import LinearOperator
from probops.linalg.conditioning.choice import trace_of_quotient
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.objects.parameters import Param


class MultivariateNormal(Elliptical):
    """The density ``exp(-d @ inv(cov) @ d / 2) / sqrt(det(2 * pi * cov))`` at ``d = x - loc``.

    Every method costs what the operator's structure allows: a diagonal plus a low-rank matrix is
    never formed. SciPy: ``multivariate_normal(loc, cov)``. R: ``mvtnorm::dmvnorm(x, loc, cov)``.

    Parameters
    ----------
    loc
        The mean, of shape ``(..., n)``; a scalar serves for every entry.
    cov, scale, precision
        Exactly one, an operator or a matrix: the covariance, any ``scale`` with
        ``cov = scale @ scale.T``, or the covariance's inverse. A singular covariance can be
        sampled, but has no density.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> cov = linalg.LowRankUpdate(linalg.Diag(np.ones((10, 64))), np.ones((10, 64, 8)))
    >>> po.MultivariateNormal(0, cov).log_prob(np.zeros((500, 1, 64))).shape
    (500, 10)
    """

    loc = Param(real, rank=1, may_be_scalar=True)
    cov = Param(rank=2, axes=SQUARE)
    scale = Param(rank=2, axes=ROOT, instead_of="cov")
    precision = Param(rank=2, axes=SQUARE, instead_of="cov")
    _event_rank = 1

    def __init__(
        self,
        loc: ArrayLike,
        cov: LinearOperator | ArrayLike | None = None,
        *,
        scale: LinearOperator | ArrayLike | None = None,
        precision: LinearOperator | ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(loc=loc, cov=cov, scale=scale, precision=precision, validate=validate)

    def _values(self, method: str, x: Array, missing: Missing = "propagate") -> Array:
        values = super()._values(method, x, missing)
        if self._is_traced:
            current().totals[values.key] = partial(traced.normal_total, self, x)
        return values

    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement, **options: Any
    ) -> Array:
        is_whole = self._is_traced and len(data) == 1 and len(axes) == len(shape)
        total = traced.normal_total(self._at(placement), data[0]) if is_whole else None
        return super()._total(data, shape, axes, placement, **options) if total is None else total

    def _radial(self, distance: Array, size: Array) -> Array:
        return -0.5 * (distance + size * LOG_2PI)

    def _radial_slopes(
        self, distance: Array, unit: Array, size: Array, *shapes: Array
    ) -> Sequence[Array]:
        return self._radial(distance * unit**2, size), -0.5 * unit**2

    def _radial_entropy(self) -> float:
        return self._size * (LOG_2PI + 1) / 2

    def _like(self, loc: Array, matrix: LinearOperator) -> Self:
        return self._derive(type(self), loc=self._narrowed(loc), cov=matrix._at(self._placement))

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        (mean, cov), xp = rows.moments("cov"), rows.xp
        count, size = xp.asarray(rows.weights.sum(axis=0))[..., None], mean.shape[-1]
        units = xp.sqrt(diagonal_of(cov))
        scales = units[..., None] * units[..., None, :]
        errors = {
            "loc": units / xp.sqrt(count),
            "cov": scales * xp.sqrt((1 + (cov / scales) ** 2) / count[..., None]),
        }
        return Estimate({"loc": mean, "cov": cov}, errors, size * (size + 3) // 2)


@register_kl(MultivariateNormal, MultivariateNormal)
def _divergence(p: MultivariateNormal, q: MultivariateNormal) -> Array:
    if p._is_traced or q._is_traced:
        return traced.divergence(p, q)
    invalid = p._invalid(SEMIDEFINITE) + q._invalid(DEFINITE)
    top, bottom = p._matrix._precise, q._matrix._precise
    distance = bottom._factor.distance(p._centre, q._centre)
    logdet = bottom._logdet.logabsdet - top._logdet.logabsdet
    spread = p._placement.xp.maximum(trace_of_quotient(top, bottom) - p._size + logdet, 0)
    return (spread + distance) / 2 + invalid
