"""`LinearOperator.plot`."""

from __future__ import annotations

from typing import Any

import numpy as np

from probops.backend.devices import Array, quiet
from probops.linalg.base import LinearOperator
from probops.plotting.canvas import axes_or_new, check_axes, literal, matplotlib
from probops.plotting.entries import TooCostly, entries
from probops.plotting.members import drawable_indices

_SIDES = 256, 64, 16


@quiet
def plot_operator(op: LinearOperator, ax: Any) -> Any:
    owner = f"{type(op).__name__}.plot"
    check_axes(owner, ax)
    (index,) = drawable_indices(owner, op, 1)
    rows, columns = op._rows, op._columns
    if not 0 < min(rows, columns) <= max(rows, columns) < 2**63:
        raise ValueError(f"{owner}: a matrix of {rows:,} by {columns:,} cannot be drawn")
    shown = _subsample(owner, op[index] if index else op)

    title = f"{type(op).__name__}, {rows:,} by {columns:,}"
    if index:
        title += f"\nmember {list(index)} of a batch of {op.batch_shape.size:,}"
    if shown.shape != (rows, columns):
        title += "\nsubsample of {} by {}, evenly spaced".format(*shown.shape)
    finite = shown[np.isfinite(shown)]
    reach = float(abs(finite).max(initial=0)) or 1.0
    is_signed = (finite < 0).any()
    ax = axes_or_new(ax)
    image = ax.imshow(
        shown,
        cmap=matplotlib("pyplot")
        .get_cmap("RdBu_r" if is_signed else "Reds")
        .with_extremes(bad="k"),
        vmin=-reach if is_signed else 0,
        vmax=reach,
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect="equal" if max(rows, columns) <= 4 * min(rows, columns) else "auto",
        interpolation="nearest" if min(shown.shape) < 100 else "antialiased",
    )
    ax.figure.colorbar(image, ax=ax)
    ax.locator_params(integer=True, nbins=5, min_n_ticks=1)
    ax.set(xlabel="column", ylabel="row")
    ax.set_title(literal(title), fontsize="medium")
    return ax


def _subsample(owner: str, op: LinearOperator) -> Array:
    for side in _SIDES:
        try:
            return entries(op, _spaced(op._rows, side), _spaced(op._columns, side))
        except TooCostly as error:
            reason = error
    raise ValueError(f"{owner}: {reason}, which take too long at this size; plot its parts")


def _spaced(size: int, most: int) -> Array:
    """At one stride: a stride that varied would draw stripes into a banded matrix."""
    return np.arange(0, size, -(-size // most))
