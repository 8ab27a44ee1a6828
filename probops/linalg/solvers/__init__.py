"""Iterative solvers, which run only where a caller passes one."""
