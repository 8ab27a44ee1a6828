"""Where plots are drawn, and how text gets there."""

from typing import Any

from probops.runtime.optional import require


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot", "plotting")


def check_axes(owner: str, ax: Any) -> None:
    """Raise unless Matplotlib is there, and `ax` is its axes or ``None``."""
    if not isinstance(ax, matplotlib("axes").Axes | None):
        raise TypeError(f"{owner}: ax must be Matplotlib axes, not {type(ax).__name__}")


def axes_or_new(ax: Any) -> Any:
    """Call this once the numbers are there, so that an error leaves no empty figure behind."""
    return matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def literal(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")
