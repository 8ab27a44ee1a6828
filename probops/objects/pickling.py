"""Calling a constructor again, with the arguments that an object has stored."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

# These leave it to a subclass's constructor to set the shapes.
_OPEN_BASES = "Bijector", "Distribution", "LinearOperator"


def builder_of(cls: type) -> Any:
    """The class whose constructor takes an object's stored arguments.

    A user's subclass may have renamed or converted them on their way to the library's.
    """
    base = next(base for base in cls.__mro__ if base.__module__.partition(".")[0] == "probops")
    return cls if base.__name__ in _OPEN_BASES else base


def validate_option(cls: type, validate: bool) -> dict[str, bool]:
    """The keyword that turns a constructor's checks off, if that is wanted and it has one."""
    return {} if validate or not _takes_validate(cls) else {"validate": False}


@lru_cache(maxsize=256)
def _takes_validate(cls: type) -> bool:
    return "validate" in inspect.signature(cls).parameters


class PickledCall:
    """Pickles as the result of a call, and leaves no trace of itself."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call, ()
