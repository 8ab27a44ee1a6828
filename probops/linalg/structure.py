"""What stands behind a series or a sparse operator, however that was put together."""

from __future__ import annotations

from probops.arrays.devices import Array
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks
from probops.linalg.gradients.cotangents import Cotangent, Outer


class Structure(LinearOperator):
    """A float64 operator that factorises for another one, and that users never hold.

    Its root is square. Its cotangents answer for the parts of the operator that it stands for.
    """

    @property
    def _is_root_triangular(self) -> bool:
        return False

    def _blocks(self, owner: LinearOperator) -> Blocks:
        """The marginals and conditionals of `owner`, the operator that it stands for."""
        raise NotImplementedError

    def _own_blocks(self) -> Blocks:
        return self._blocks(self)

    def _has_root(self, eps: float) -> bool:
        raise NotImplementedError

    def _root_times(self, v: Array, transposed: bool) -> Array:
        raise NotImplementedError

    def _through_root(self, g: Outer) -> Cotangent:
        """From the cotangent of the root to that of the matrix."""
        raise NotImplementedError
