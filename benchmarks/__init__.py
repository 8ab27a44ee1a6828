"""Benchmarks of probops beside its peers: ``python -m benchmarks``."""
