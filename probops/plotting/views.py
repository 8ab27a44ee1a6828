"""The HTML of distributions, bijectors, operators and fits."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from probops.arrays.devices import Array
from probops.arrays.inputs import Operand
from probops.distributions.base import Distribution
from probops.fitting import Fit
from probops.linalg import LinearOperator
from probops.objects.base import Parametrized
from probops.objects.trees import parts_of
from probops.plotting.markup import card, faint, table, tag
from probops.plotting.members import leading_indices
from probops.plotting.memory import held_bytes, in_units, is_stored
from probops.plotting.thumbnail import thumbnail
from probops.shapes import Spec

_MOST_ROWS, _MOST_PARTS, _MOST_VALUES, _LONGEST_TEXT = 40, 8, 4, 60
_DOT = " \N{MIDDLE DOT} "


def object_html(obj: Parametrized) -> str:
    facts = [f"{name} {shape}" for name, shape in obj._shapes().items()]
    notes = [_DOT.join([*facts, str(obj.dtype), obj.device])]
    if isinstance(obj, LinearOperator):
        notes += _memory(obj)
    rows = list(islice(_rows(obj, ""), _MOST_ROWS + 1))
    if len(rows) > _MOST_ROWS:
        rows[-1] = faint("and more"), "", ""
    panels = [table(["parameter", "shape", "value"], rows, 3 * ["left"]) if rows else ""]
    if isinstance(obj, Distribution):
        panels.append(thumbnail(obj))
    return card(type(obj).__name__, notes, *panels)


def fit_html(fit: Fit) -> str:
    figures = _DOT.join(f"{name} {text}" for name, text in fit._figures().items())
    rows = table(["parameter", "estimate", "stderr"], fit._rows(), ["left", "right", "right"])
    note = f"in total: {figures}" if fit.log_likelihood.ndim else figures
    return card(fit._title(), [note], rows)


def _memory(op: LinearOperator) -> list[str]:
    if (held := held_bytes(op)) is None or not op.shape.is_fully_defined:
        return []
    verb = "would hold" if op._is_abstract else "holds"
    dense = op.shape.size * op.dtype.itemsize
    return [f"{verb} {in_units(held)}, against {in_units(dense)} as a dense matrix"]


def _rows(obj: Parametrized, indent: str) -> Iterator[tuple[str, str, str]]:
    """The tree of arguments, depth first."""
    children: list[tuple[str, Any]] = []
    for name, given in obj._given.items():
        value = vars(obj)[name]
        if parts := list(parts_of({name: value})):
            children += parts[:_MOST_PARTS]
            if len(parts) > _MOST_PARTS:
                children.append((f"and {len(parts) - _MOST_PARTS:,} more", ...))
        elif value is not None:
            is_array = isinstance(given, Operand)
            children.append((name, Operand(value, obj._placement) if is_array else value))

    for position, (name, value) in enumerate(children, 1):
        branch, stem = ("└ ", "  ") if position == len(children) else ("├ ", "│ ")
        lines = faint(f"{indent}{branch}")
        label = tag("span", lines, name, style="font-family:monospace")
        if isinstance(value, Parametrized):
            shapes = list(value._shapes().values())
            has_event = isinstance(value, Distribution) and value.event_shape.rank != 0
            shape = " + ".join(map(str, shapes if has_event else shapes[:1]))
            yield label, shape, tag("b", type(value).__name__)
            yield from _rows(value, f"{indent}{stem}")
        elif isinstance(value, Operand):
            yield label, str(value.array.shape), _preview(value.array)
        else:
            text = "" if value is ... else str(getattr(value, "__name__", value))
            yield label, "", text[:_LONGEST_TEXT]


def _preview(array: Array) -> str:
    if not is_stored(array):
        return faint("Spec" if isinstance(array, Spec) else "not computed")
    values = [float(array[index]) for index in leading_indices(array.shape, _MOST_VALUES)]
    texts = [f"{v:.0f}" if v.is_integer() and abs(v) < 1e9 else f"{v:.4g}" for v in values]
    return ", ".join(texts + ["\N{HORIZONTAL ELLIPSIS}"] * (array.size > len(values)))
