"""How coarsely a matrix's entries were rounded, which excuses as much asymmetry or negativity."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from probops.arrays.devices import Placement
from probops.arrays.inputs import Operand
from probops.linalg.factors.definiteness import EPS
from probops.objects.base import Parametrized
from probops.runtime.caching import cached

SINGLE_EPS = float(np.finfo(np.float32).eps)


class Rounded(Parametrized):
    """An operator, or an object that holds a matrix. Meeting float64 makes no entry more exact."""

    @cached
    def _eps(self) -> float:
        """The coarsest rounding that the entries of any of its matrices have been through."""
        if self._placement.precision == "float32":
            return SINGLE_EPS
        return max(map(_eps_of, self._matrix_arguments()), default=EPS)

    def _matrix_arguments(self) -> Iterable[object]:
        return self._given.values()

    def _trace_key(self) -> tuple[object, ...]:
        return *super()._trace_key(), self._eps

    def _moved(self, target: Placement, validate: bool) -> Self:
        moved = super()._moved(target, validate)
        if not validate:  # A conversion that the caller asks for is checked as a new object.
            moved._set(_eps=max(self._eps, moved._eps))
        return moved


def _eps_of(argument: object) -> float:
    if isinstance(argument, Operand):
        return SINGLE_EPS if argument.placement.precision == "float32" else EPS
    if isinstance(argument, tuple):
        return max(map(_eps_of, argument), default=EPS)
    return argument._eps if isinstance(argument, Rounded) else EPS
