"""Where plots are drawn."""

from typing import Any

from probops.backend.optional import require


def axes_or_new(ax: Any, purpose: str) -> Any:
    return require("matplotlib.pyplot", "plot", purpose).subplots()[1] if ax is None else ax
