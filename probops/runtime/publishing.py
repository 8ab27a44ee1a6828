"""Pickles name a class by its public path, so that they outlive any move of its module."""

import copyreg
import dataclasses
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

_paths: dict[Any, str] = {}


class PickledCall:
    """Pickles as the result of a call, leaving no trace of itself, and can be called as that."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.call[0](*self.call[1])(*arguments, **options)


def public(cls: Any) -> Callable[..., Any]:
    """What a pickle should hold in place of a class."""
    return PickledCall(resolve_name, _paths[cls]) if cls in _paths else cls


def publish(namespace: dict[str, Any], package: str = "") -> None:
    """Make a package, by default its own, the public home of the classes that a module exports."""
    package = package or namespace["__name__"]
    for name in namespace["__all__"]:
        if not isinstance(cls := namespace.get(name), type):
            continue
        if issubclass(cls, BaseException):
            cls.__module__ = package  # As tracebacks should show it.
        elif dataclasses.is_dataclass(cls) or "__reduce__" in vars(cls):
            copyreg.pickle(cls, _reduced)
        _paths[cls] = f"{package}:{name}"


def _reduced(obj: Any) -> tuple[Any, ...]:
    if dataclasses.is_dataclass(obj):
        fields = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj)}
        return partial(public(type(obj)), **fields), ()
    build, *rest = obj.__reduce__()
    return public(build), *rest
