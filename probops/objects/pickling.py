"""Calling a constructor again, with the arguments that an object has stored."""

import inspect
from functools import lru_cache
from typing import Any

from probops.arrays.inputs import ArrayLike, Labelled, Operand
from probops.interop.dask.deferred import source_of
from probops.interop.tables import with_labels
from probops.shapes import Spec


def is_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "probops"


def builder_of(cls: type) -> Any:
    """The class whose constructor takes an object's stored arguments.

    A user's subclass may have renamed or converted them on their way to the library's.
    """
    base = next(filter(is_library, cls.__mro__))
    return cls if vars(base).get("_is_open") else base


def validate_option(cls: type, validate: bool) -> dict[str, bool]:
    """The keyword that turns a constructor's checks off, if that is wanted and it has one."""
    return {} if validate or not _takes_validate(cls) else {"validate": False}


@lru_cache(maxsize=256)
def _takes_validate(cls: type) -> bool:
    return "validate" in inspect.signature(cls).parameters


def plain(operand: Operand) -> ArrayLike:
    """An ordinary value that reads as this operand again."""
    array, (precision, device) = operand
    if isinstance(array, Spec):
        return source_of(array)
    if device is None and array.size:
        return array[()] if precision else array.tolist()
    if precision is None and array.size == 0:
        array = array.astype("int64")
    return with_labels(array, operand.labels) if isinstance(operand, Labelled) else array
