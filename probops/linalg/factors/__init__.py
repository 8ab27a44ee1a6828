"""Factorisations: what an operator computes once in order to solve."""
