"""`LinearOperator.plot`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from probops.arrays.devices import Array, move, quiet
from probops.linalg.base import LinearOperator
from probops.objects.trees import parts_of
from probops.plotting.canvas import axes_or_new, check_axes, literal, matplotlib
from probops.plotting.members import drawable_indices

_SIDES = 256, 64, 16
# The most elements of the products with unit vectors, for an operator that has only those.
_MOST_WORK = 2**28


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
    colours = matplotlib("pyplot").get_cmap("RdBu_r" if is_signed else "Reds")
    image = ax.imshow(
        shown,
        cmap=colours.with_extremes(bad="k"),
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
        if not (costly := list(_costly_parts(op, side))):
            rows, columns = (move(_spaced(n, side), op.device) for n in (op._rows, op._columns))
            return move(op._entries(rows, columns), "cpu")
    raise ValueError(
        f"{owner}: a {type(costly[0]).__name__} of shape {costly[0].shape} has entries only by "
        "products, which take too long at this size; plot its parts"
    )


def _costly_parts(op: Any, side: int) -> Iterator[LinearOperator]:
    """Those that would take too long to give so many columns."""
    if type(op)._entries is not LinearOperator._entries:
        for _, part in parts_of(op._given):
            yield from _costly_parts(part, side)
    elif min(side, op._columns) * max(op._rows, op._columns) > _MOST_WORK:
        yield op


def _spaced(size: int, most: int) -> Array:
    """At one stride: a stride that varied would draw stripes into a banded matrix."""
    return np.arange(0, size, -(-size // most))
