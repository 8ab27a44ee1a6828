"""`LinearOperator.plot`."""

from typing import Any

from probops.backend.devices import move
from probops.linalg.base import LinearOperator
from probops.plotting.canvas import axes_or_new


def plot_operator(op: LinearOperator, ax: Any) -> Any:
    if op.batch_shape:
        raise NotImplementedError("plot takes one matrix")
    ax = axes_or_new(ax, "plot")
    ax.imshow(move(op._fallback("a plot"), "cpu"))
    return ax
