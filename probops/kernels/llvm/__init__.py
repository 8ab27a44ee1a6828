"""The parts of the LLVM target: code generation, the JIT, and the loop that feeds kernels."""
