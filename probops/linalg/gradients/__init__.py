"""Derivatives by an operator's entries, and from those by its parameters."""
