"""Packages that only some features need."""

import sys
from collections.abc import Callable
from importlib import import_module
from pkgutil import resolve_name
from typing import Any


def loaded(module: str, name: str) -> Any:
    """A member of a module, or ``None`` if no thread has got that far with importing it."""
    return getattr(sys.modules.get(module), name, None)


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module, or raise an `ImportError` that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}: install the extra probops[{extra}]", name=package
        ) from error


def on_first_call(path: str) -> Callable[..., Any]:
    """The function ``"module:name"``, whose module is not imported until then."""
    return lambda *arguments, **options: resolve_name(path)(*arguments, **options)
