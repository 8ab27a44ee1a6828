"""Giving public classes their public names."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make a package the home of what it exports, so that pickles name no inner module."""
    for name in namespace["__all__"]:
        if isinstance(namespace[name], type):
            namespace[name].__module__ = namespace["__name__"]
