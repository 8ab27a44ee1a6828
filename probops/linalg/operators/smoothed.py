"""The covariance of a vector once some of its entries have been measured with independent noise."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

from probops import linalg
from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.matrices import sum_to, symmetric_part
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.choice import blocks_of
from probops.linalg.conditioning.masks import mask_of
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.gradients.cotangents import Cotangent, weigh
from probops.linalg.gradients.pullbacks import Gradients, Keys, logdet_gradient, pull_part
from probops.linalg.operators.block import BlockRow
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.conditional import Indices, marginal, selection
from probops.linalg.operators.diagonal import Diag, Identity
from probops.linalg.operators.sum import Sum
from probops.objects import attachments
from probops.objects.parameters import Param
from probops.objects.trees import under, within
from probops.runtime.caching import cached
from probops.runtime.publishing import PickledCall, public


class Smoothed(LinearOperator):
    """It works from the prior's `operator` plus the noise, which has the prior's structure."""

    operator: LinearOperator
    measured: Indices
    noise = Param(rank=1)

    def __init__(
        self, operator: LinearOperator, measured: Indices, noise: Array, *, validate: bool = True
    ) -> None:
        super().__init__(operator=operator, measured=measured, noise=noise, validate=validate)
        self._set_shape(operator._rows, operator._rows)

    def _recipe(self) -> Callable[[], Any]:
        prior = PickledCall(
            partial(public(attachments.normal), validate=self._validate), 0, self.operator
        )
        values, noise = [0] * len(self.measured.array), self._derive(Diag, diag=self.noise)
        observe = methodcaller("observe", self._choice, values, noise)
        return partial(attrgetter("cov"), PickledCall(observe, prior))

    @cached
    def _choice(self) -> LinearOperator:
        return selection(self.operator, self.measured.array)

    def _spread_out(self, measured: Array) -> Array:
        return linalg.traced.methods.product(self._choice.T, measured)

    @cached
    def _noisy(self) -> LinearOperator:
        noise = self._derive(Diag, diag=self._spread_out(self.noise))
        return self._derive(Sum, operators=(self.operator, noise))

    @cached
    def _marginal(self) -> LinearOperator:
        """The covariance of the measurements."""
        return marginal(self._noisy, self.measured.array)

    @cached
    def _is_measured(self) -> Array:
        return mask_of(self._xp.asarray(self.measured.array), self.operator)

    def _matvec(self, v: Array) -> Array:
        """The measured entries' share is no difference, so a small noise loses nothing."""
        op, v = self._precise, cast(v, FLOAT64)
        prior, choice, others = op.operator, op._choice, op._xp.where(op._is_measured, 0, v)
        surprises = op.noise * choice._matvec(v) - choice._matvec(prior._matvec(others))
        solution = op._spread_out(op._marginal._factor.solve(surprises))
        return cast(prior._matvec(others + solution), self.dtype)

    def _transpose(self) -> LinearOperator:
        return self

    def _dense(self) -> Array:
        return symmetric_part(super()._dense())

    def _diagonal(self) -> Array:
        op = self._precise
        regression, noise = blocks_of(op._noisy).masked(op._is_measured), op._spread_out(op.noise)
        shares = op._xp.maximum(1 - noise * regression.observed._inverted().diagonal(), 0)
        variances = noise * shares
        if len(op.measured.array) < op._rows:
            variances = op._xp.where(op._is_measured, variances, regression.stddevs() ** 2)
        return cast(variances, self.dtype)

    def _factorise(self) -> Factor:
        prior, weights = self.operator._factor, self._spread_out(1 / self.noise)
        logdet = prior.logdet.times(LogDet.of_pivots(self.noise)).times(self._marginal._logdet, -1)
        return FunctionFactor(lambda: logdet, lambda v: prior.solve(v) + weights * v)

    def _symmetry(self, eps: float) -> bool:
        return True

    def _is_semidefinite(self) -> bool:
        return self.operator._is_semidefinite()

    def _known_definiteness(self, eps: float) -> Array | None:
        return self.operator._known_definiteness(eps)

    @cached
    def _gain(self) -> LinearOperator:
        return self._derive(
            Composition, operators=(self.operator, self._choice.T, self._marginal._inverse())
        )

    @cached
    def _residual(self) -> LinearOperator:
        fitted = self._derive(Composition, operators=(self._gain, self._choice * -1))
        return self._derive(Sum, operators=(self._derive(Identity, n=self._rows), fitted))

    def _root(self, eps: float) -> LinearOperator:
        return self._root_from(self.operator._root(eps))

    def _root_from(self, root: LinearOperator) -> LinearOperator:
        """Matheron's rule: a draw of the prior, less the estimate from its own measurements."""
        pairs = (self._residual, root), (self._gain, self._derive(Diag, diag=self.noise**0.5))
        return self._derive(
            BlockRow, operators=tuple(self._derive(Composition, operators=pair) for pair in pairs)
        )

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        # The gain is the one of least variance, so its own change has no effect.
        inner = g.between(self._residual.T, self._residual)
        gradients = pull_part("operator", self.operator, inner, keys)
        if "noise" in keys:
            gradients["noise"] = g.between(self._gain.T, self._gain).diagonal()
        return gradients

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        inner = within("operator", keys)
        wanted = [*under("operator.operators.0", dict.fromkeys(inner)), "operator.operators.1.diag"]
        noisy = logdet_gradient(self._marginal, -weights, wanted)
        prior = logdet_gradient(self.operator, weights, inner)
        by_prior = {key: prior[key] + noisy[path] for key, path in zip(inner, wanted, strict=False)}
        by_noise = noisy[wanted[-1]][..., self._xp.asarray(self.measured.array)]
        by_noise = by_noise + sum_to(weigh(weights, 1 / self.noise, 1), self.noise.shape)
        return under("operator", by_prior) | {"noise": by_noise}
