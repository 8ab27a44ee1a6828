"""A distribution between two bounds."""
