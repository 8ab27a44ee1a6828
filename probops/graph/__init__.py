"""The array graph: NumPy code as it is traced, differentiated, fused and run."""

# Importing these fills the table of functions.
from probops.graph import loops, ordering, products, reductions  # noqa: F401
