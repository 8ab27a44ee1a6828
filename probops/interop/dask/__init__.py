"""Dask's collections, and running in-memory code on their blocks."""
