"""HTML in which all text is escaped, and whose colours are those of the page."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

_RULE = "1px solid rgba(128,128,128,.4)"


class Html(str):
    """Markup that `tag` made. Every other string is text."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    """Styles are inline, since a style sheet would leak into the notebook or be stripped."""
    opening = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items() if value)
    inner = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<img{opening}/>" if name == "img" else f"<{name}{opening}>{inner}</{name}>")


def faint(text: str) -> Html:
    return tag("span", text, style="opacity:.7")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], alignments: Sequence[str]) -> Html:
    def row(name: str, cells: Sequence[str], style: str) -> Html:
        styles = (f"text-align:{side};padding:2px 8px;{style}" for side in alignments)
        found = (tag(name, cell, style=own) for cell, own in zip(cells, styles, strict=True))
        return tag("tr", *found, style="background:none")

    return tag(
        "table",
        row("th", header, f"border-bottom:{_RULE}"),
        *(row("td", cells, "white-space:pre") for cells in rows),
        style="border-collapse:collapse;margin:0;color:inherit;font-size:13px;table-layout:auto",
    )


def card(title: str, notes: Sequence[str], *panels: str) -> str:
    """A frame around a title, lines of notes, and panels side by side."""
    lines = (tag("div", faint(note), style="font-size:13px") for note in notes)
    boxes = (tag("div", panel) for panel in panels if panel)
    row = tag("div", *boxes, style="display:flex;flex-wrap:wrap;gap:6px 20px;margin-top:4px")
    frame = (
        f"display:inline-block;border:{_RULE};border-radius:6px;padding:8px 12px;"
        "max-width:100%;box-sizing:border-box;overflow-x:auto"
    )
    return str(tag("div", tag("b", title), *lines, row, style=frame))
