"""Probability distributions, one family to a file."""
