"""Operators inside compiled functions: what their methods record in the array graph."""
