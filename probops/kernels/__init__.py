"""Running a formula over arrays: `launch` plans, and each target has a module of its own."""

from probops.kernels.launch import Kernel, Launch, evaluate

__all__ = ["Kernel", "Launch", "evaluate"]
