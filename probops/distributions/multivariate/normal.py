"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from probops.arrays.devices import FLOAT64, Array, Placement, cast
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import diagonal_of
from probops.distributions.composite.independent import Independent
from probops.distributions.continuous.normal import Normal
from probops.distributions.divergence import register_kl
from probops.distributions.multivariate import traced
from probops.distributions.multivariate.elliptical import ROOT, SQUARE, Elliptical, Missing
from probops.distributions.multivariate.posterior import (
    Observation,
    posterior,
    read_noise,
    without_rounding,
)
from probops.distributions.starts import Estimate, Rows
from probops.formula import real
from probops.formula.gamma_function import LOG_2PI
from probops.graph.nodes import current
from probops.kernels.layout import Sizes
from probops.linalg import LinearOperator
from probops.linalg.conditioning.blocks import Regression
from probops.linalg.conditioning.choice import trace_of_quotient
from probops.linalg.factors.definiteness import DEFINITE, INDEFINITE, SEMIDEFINITE
from probops.linalg.operators.dense import to_operator
from probops.linalg.operators.diagonal import Diag
from probops.linalg.traced import methods
from probops.linalg.traced.deferred import deferred
from probops.objects.calls import Call
from probops.objects.parameters import Param
from probops.shapes import Axis, Shape, broadcast_named, same_size
from probops.shapes.spec import is_traced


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
        sampled, but has a density only with `singular`.
    singular
        ``True`` takes a semidefinite matrix, and gives the density on its range with the
        pseudo-determinant, as SciPy's ``allow_singular`` does. A singular precision is flat along
        its null space; its draws and variances are those that have no part in that space.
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
    _advice: ClassVar = {
        SEMIDEFINITE: ". For the density on its range, pass singular=True",
        INDEFINITE: ". If only rounding made it so, pass singular=True",
    }

    def __init__(
        self,
        loc: ArrayLike,
        cov: LinearOperator | ArrayLike | None = None,
        *,
        scale: LinearOperator | ArrayLike | None = None,
        precision: LinearOperator | ArrayLike | None = None,
        singular: bool = False,
        validate: bool = True,
    ) -> None:
        if not isinstance(singular, bool | np.bool_):
            raise TypeError(
                f"{type(self).__name__}: singular must be True or False, not {singular!r}"
            )
        self._set(singular=bool(singular))
        matrices = {"cov": cov, "scale": scale, "precision": precision}
        super().__init__(loc=loc, **matrices, **self._flag, validate=validate)

    @property
    def _flag(self) -> dict[str, Any]:
        return {"singular": True} if self.singular else {}

    def observe(
        self,
        matrix: LinearOperator | ArrayLike,
        values: ArrayLike,
        noise: LinearOperator | ArrayLike,
    ) -> Self:
        """The distribution of ``x``, given ``values = matrix @ x + e`` for normal ``e``.

        Parameters
        ----------
        matrix
            Of shape ``(..., m, n)``: an array, a sparse matrix or an operator.
        values
            Of shape ``(..., m)``. Its leading axes join the batch.
        noise
            The variance of ``e``, its ``m`` variances, or its covariance as an operator.

        Examples
        --------
        >>> prior = po.MultivariateNormal(0, linalg.Identity(2))
        >>> prior.observe([[1, 1]], [3], noise=1).mean()
        array([1., 1.])
        """
        call = Call(self, "observe", {"values": values}, axes={"values": [()]})
        owner = call.owner
        design = to_operator(matrix, f"{owner}: matrix", self._validate)
        errors = read_noise(owner, noise, design._rows, self._validate)
        same_size(owner, design._axis("matrix", -1), Axis("event_shape", self.event_shape, -1))
        same_size(
            owner, design._axis("matrix", -2), errors._axis("noise", -2), errors._axis("noise", -1)
        )
        parts = {"matrix": design, "noise": errors}
        batches = {name: op.batch_shape for name, op in parts.items()}
        batch = broadcast_named(
            owner, {"values": call.line_up(Shape([design._rows]))[0], **batches}
        )
        call.includes(parts)

        def compute() -> MultivariateNormal:
            if self._validate:
                real._check(owner, "values", {"values": call.arrays[0]})
            own, (a, n) = call.placed, (call.place(op)._precise for op in parts.values())
            if self._validate and not n._is_traced:
                n._require_definiteness(SEMIDEFINITE, f"{owner}: noise")
            centre = cast(own._centre, FLOAT64)
            residuals = cast(call.arrays[0], FLOAT64) - methods.product(a, centre)
            return posterior(own, Observation(a, n, residuals), owner)

        return call.answer(compute, lambda: self._of_size(call, batch, self._size))

    def _of_scalars(self, loc: Array, scale: Array) -> Normal:
        return Normal(loc, scale, validate=self._validate)

    def _conditioned(self, centre: Array, regression: Regression, deviations: Array) -> Self:
        return self._like(centre, without_rounding(self, regression.remainder()))

    def _values(self, method: str, x: Array, missing: Missing = "propagate") -> Array:
        values = super()._values(method, x, missing)
        if self._is_traced:
            current().totals[values.key] = partial(traced.normal_total, self, x)
        return values if is_traced(values) else self._inside(values, x)

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str, missing: Missing = "propagate"
    ) -> tuple[Array, dict[str, Array]]:
        values, gradients = super()._score(x, weights, keys, of, missing)
        return self._inside(values, x), gradients

    def _inside(self, values: Array, x: Array) -> Array:
        """The log densities, with ``-inf`` off the range of a singular covariance."""
        if not self._range or self._form == "precision":
            return values
        eps = max(
            self._defining._eps, float(np.finfo(x.dtype if x.dtype.kind == "f" else float).eps)
        )
        is_outside = self._range._is_outside(cast(x, FLOAT64), self._centre, eps)
        return self._placement.xp.where(is_outside, -np.inf, values)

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

    def _radial_entropy(self) -> Array:
        if self._range and self._is_traced:
            return deferred(self, type(self)._radial_entropy, None, tuple(self.batch_shape))
        return self._rank * (LOG_2PI + 1) / 2

    def _like(self, loc: Array, matrix: LinearOperator) -> Self:
        flag = {} if self._form == "precision" else self._flag
        return self._derive(
            type(self), loc=self._narrowed(loc), cov=matrix._at(self._placement), **flag
        )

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
    if any(own._range and (own._is_traced or own._range._nullity.any()) for own in (p, q)):
        raise NotImplementedError("no divergence is known for a normal with a singular matrix")
    if p._is_traced or q._is_traced:
        return traced.divergence(p, q)
    invalid = p._invalid(SEMIDEFINITE) + q._invalid(DEFINITE)
    top, bottom = p._given_matrix._precise, q._given_matrix._precise
    distance = bottom._factor.distance(p._centre, q._centre)
    logdet = bottom._logdet.logabsdet - top._logdet.logabsdet
    spread = p._placement.xp.maximum(trace_of_quotient(top, bottom) - p._size + logdet, 0)
    return (spread + distance) / 2 + invalid


@register_kl(Independent, MultivariateNormal)
@register_kl(MultivariateNormal, Independent)
def _divergence_of_independent(p: Any, q: Any) -> Array:
    """Of independent normals, as the multivariate normal that they are."""
    if not all(
        isinstance(own, MultivariateNormal) or isinstance(own._members, Normal) for own in (p, q)
    ):
        raise NotImplementedError(
            "no divergence is known unless the independent members are Normal"
        )
    return _divergence(
        *(own if isinstance(own, MultivariateNormal) else _joint(own) for own in (p, q))
    )


def _joint(independent: Independent) -> MultivariateNormal:
    members, xp = independent._members, independent._placement.xp
    scale = xp.broadcast_to(members.scale, (*members.scale.shape[:-1], *independent.event_shape))
    return members._derive(
        MultivariateNormal, loc=members.loc, scale=members._derive(Diag, diag=scale)
    )
