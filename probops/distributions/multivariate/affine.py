"""Affine images of a multivariate normal or t, which stay in the family and keep its structure."""

from typing import Any

from probops.arrays.devices import namespace
from probops.arrays.inputs import ArrayLike, as_operand
from probops.arrays.sparse import is_sparse
from probops.distributions.base import Distribution
from probops.distributions.composite.arithmetic import affine_map
from probops.linalg import Diag, LinearOperator
from probops.linalg.operators.dense import to_operator
from probops.shapes import Axis, same_size


def entrywise(dist: Any, symbol: str, operand: ArrayLike) -> Any:
    """``X + operand``, and likewise for ``-``, ``*`` and ``/``."""
    bijector = affine_map(dist, symbol, operand)
    bijector._batch_over(dist.event_shape, f"{type(dist).__name__} {symbol} operand")
    loc = bijector.forward(dist.loc)
    if symbol in "+-":
        return dist._rebuild({"loc": loc})
    factor = bijector.forward(namespace(loc).ones((), dist.dtype))
    op, form = dist._operator, dist._form
    factor = 1 / factor if form == "precision" else factor
    if factor.ndim and factor.shape[-1] != 1:
        return dist._rebuild({"loc": loc, form: _congruent(Diag(factor), op, form)})
    factor = factor[..., 0] if factor.ndim else factor
    return dist._rebuild({"loc": loc, form: op * (factor if form == "scale" else factor * factor)})


def image(dist: Any, matrix: LinearOperator | ArrayLike) -> Distribution:
    """``matrix @ X``."""
    owner = f"matrix @ {type(dist).__name__}"
    dist._require_proper(owner)
    if not (isinstance(matrix, LinearOperator) or is_sparse(matrix)):
        weights = as_operand(matrix, f"{owner}: matrix").array
        if weights.ndim == 1:
            line = image(dist, weights[None])
            variance = line._given_matrix.diagonal()[..., 0]  # type: ignore[attr-defined]
            return dist._of_scalars(line.mode()[..., 0], variance**0.5)
    op = to_operator(matrix, f"{owner}: matrix", dist._validate)
    same_size(owner, op._axis("matrix", -1), Axis("event_shape", dist.event_shape, -1))
    changes, form = {"loc": op.matvec(dist.mode())}, dist._form
    if form == "precision":
        changes |= {form: None, "cov": _congruent(op, dist._operator.inverse(), "cov")}
    else:
        changes[form] = _congruent(op, dist._operator, form)
    return dist._rebuild(changes)


def _congruent(left: LinearOperator, op: LinearOperator, form: str) -> LinearOperator:
    return left @ op if form == "scale" else left @ op @ left.T
