"""Whole functions, compiled with their gradients."""

from probops.compilation.functions import jit, value_and_grad
from probops.compilation.scan import scan

__all__ = ["jit", "scan", "value_and_grad"]
