"""The operators, one structure to a file."""
