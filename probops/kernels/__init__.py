"""Running a formula over arrays: `launch` plans, and each target has a module of its own."""

from probops.kernels.launch import Kernel, evaluate, formula_of, row_sums

__all__ = ["Kernel", "evaluate", "formula_of", "row_sums"]
