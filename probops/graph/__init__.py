"""The array graph: NumPy code as it is traced, differentiated, fused and run."""

from probops.graph import functions, loops, products  # noqa: F401 (they fill the table of functions)
from probops.graph.nodes import Traced

__all__ = ["Traced"]
