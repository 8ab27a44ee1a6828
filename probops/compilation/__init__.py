"""Whole functions, compiled with their gradients."""

from probops.compilation.frameworks import to_jax, to_torch
from probops.compilation.functions import jit, value_and_grad
from probops.compilation.scan import scan

__all__ = ["jit", "scan", "to_jax", "to_torch", "value_and_grad"]
