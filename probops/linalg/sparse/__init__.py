"""Sparse matrices and mixed models, which are factorised on the host, a member at a time."""
