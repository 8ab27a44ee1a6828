"""The small picture in a distribution's HTML."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

from probops.distributions.base import Distribution
from probops.plotting.canvas import matplotlib
from probops.plotting.distributions import plot_dimensions, plot_distribution
from probops.plotting.markup import faint, tag
from probops.plotting.memory import is_stored

_MOST_MEMBERS = 4
# Of the values that describe one member, such as the weights of a mixture.
_MOST_VALUES = 2000
_GREY = "#808080"  # Legible on white and on black.


def thumbnail(dist: Distribution) -> str:
    """Empty where there is none to be had quickly."""
    try:
        return _drawn(dist) if _is_cheap(dist) else ""
    except Exception:  # No Matplotlib, invalid values, a user's formula: the table still shows.
        return ""


def _is_cheap(dist: Distribution) -> bool:
    if dist._is_abstract or not plot_dimensions(dist):
        return False
    for holder, name in dist._holders().values():
        array, rank = vars(holder)[name], holder._params[name].rank
        if not is_stored(array) or math.prod(array.shape[array.ndim - rank :]) > _MOST_VALUES:
            return False
    return True


def _drawn(dist: Distribution) -> str:
    # A figure that pyplot never sees is neither shown twice nor kept alive.
    figure = matplotlib("figure").Figure(figsize=(2.8, 1.3), layout="none")
    ax = figure.add_axes((0.15, 0.24, 0.81, 0.65))
    try:
        plot_distribution(dist, "density", ax, _MOST_MEMBERS)
    except NotImplementedError:
        plot_distribution(dist, "cdf", ax, _MOST_MEMBERS)
    caption = "density" if plot_dimensions(dist) == 2 else ax.get_ylabel()
    caption = "mass" if caption == "density" and dist._is_discrete() else caption
    keys = []
    if dist.batch_shape:
        ax.get_legend().remove()
        for line in ax.lines:
            colour = matplotlib("colors").to_hex(line.get_color())
            swatch = tag("span", "\N{BLACK SQUARE} ", style=f"color:{colour}")
            keys.append(tag("div", swatch, line.get_label().replace(r"\$", "$")))
        if dist.batch_shape.size > len(keys):
            caption += f" of the first {len(keys)} of {dist.batch_shape.size:,}"

    _restyle(ax)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=160, transparent=True, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    picture = tag("img", src=source, alt=caption, width="280", style="background:none;margin:0")
    panels = tag("div", tag("div", faint(caption)), picture), tag("div", *keys)
    layout = "display:flex;flex-wrap:wrap;align-items:center;font-size:12px"
    return tag("div", *panels, style=layout)


def _restyle(ax: Any) -> None:
    """Small and bare, whatever the user's own style is."""
    ax.set(xlabel="", ylabel="")
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(_GREY)
    ax.tick_params(which="both", colors=_GREY, labelsize=8, length=2)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "linear":
            axis.get_major_formatter().set_powerlimits((-2, 4))
        axis.get_offset_text().set(color=_GREY, fontsize=8)
