"""Blocks of a covariance matrix: what marginals, conditionals and missing data need of it."""
