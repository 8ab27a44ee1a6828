"""The square root of a series or a sparse matrix. It pickles as the call that makes it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

from probops.arrays.devices import FLOAT64, Array, cast
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys, logdet_gradient, of_part, pull_part


class Root(LinearOperator):
    """The Cholesky factor of the rows and columns in the order that their structure prefers."""

    operator: LinearOperator
    is_transposed: bool

    def __init__(self, operator: LinearOperator, is_transposed: bool) -> None:
        super().__init__(operator=operator, is_transposed=is_transposed)
        self._set_shape(operator._rows, operator._rows)

    def _recipe(self) -> Callable[[], Any]:
        if self.is_transposed:
            return partial(attrgetter("T"), self._transpose())
        return partial(methodcaller("root"), self._given["operator"])

    def _times(self, v: Array, transposed: bool) -> Array:
        structure = self.operator._precise._structure
        if structure is None:  # Only traced values can have left it, and then it is not valid.
            return self._full(self._xp.nan, self._rows) * v
        return structure._root_times(v, transposed)

    def _matvec(self, v: Array) -> Array:
        return cast(self._times(cast(v, FLOAT64), self.is_transposed), self.dtype)

    def _transpose(self) -> LinearOperator:
        return self._derive(Root, operator=self.operator, is_transposed=not self.is_transposed)

    def _factorise(self) -> Factor:
        whole = self.operator._factor

        def solve(v: Array) -> Array:
            if self.is_transposed:
                return whole.solve(self._times(v, False))
            return self._times(whole.solve(v), True)

        return FunctionFactor(lambda: LogDet(whole.logdet.sign, whole.logdet.logabsdet / 2), solve)

    def _gram(self) -> LinearOperator | None:
        return None if self.is_transposed else self.operator

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        structure, outer = self.operator._structure, (g.T if self.is_transposed else g).as_outer()
        if structure:
            inner = structure._through_root(outer)
        else:
            inner = outer.scaled(self._full(self._xp.nan))
        return pull_part("operator", self.operator, inner, keys)

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        return of_part("operator", keys, partial(logdet_gradient, self.operator, weights / 2))
