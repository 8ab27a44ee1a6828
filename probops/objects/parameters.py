"""The declaration of a parameter: all that the library needs to know about it, in one place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from probops.arrays.devices import Array
from probops.formula.domains import Domain
from probops.interop.labels import Tail


@dataclass(eq=False)
class Param:
    """An array argument of a constructor, and the attribute that then holds it.

    Attributes
    ----------
    domain
        The values that its entries may take.
    rank
        How many of its last axes are not batch axes. At 2, an operator may stand for the matrix.
    instead_of
        The parameter that this is another form of. Exactly one of the forms is passed.
    optional
        Whether it may be ``None``, and so be left out.
    may_be_scalar
        Whether one number may stand for all the entries along those last axes.
    axes
        What each of those axes runs over, for the comparison of labels; or a function that tells
        from the constructor's arguments. By default the object's class decides.
    is_count
        Whether float32 must not round it. It then has no gradient. A domain of integers implies it.
    is_design
        Whether it says where the data was taken, so that a fit leaves it as it is.
    geometry
        For fits: the likelihood has a ``"kink"`` in it at each observation, it lies on the
        ``"simplex"`` or the ``"sphere"``, its entries are ``"ordered"``, it holds ``"logits"``,
        which a common shift does not change, or it is a count at an ``"end"`` of the data.
    """

    domain: Domain | None = None
    _: KW_ONLY
    rank: int = 0
    instead_of: str | None = None
    optional: bool = False
    may_be_scalar: bool = False
    axes: Tail | Callable[[Mapping[str, Any]], Tail] | None = None
    is_count: bool = False
    is_design: bool = False
    geometry: Literal["kink", "simplex", "sphere", "ordered", "logits", "end"] | None = None
    name: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        self.is_count |= isinstance(self.domain, Domain) and self.domain.integer

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, obj: Any, owner: type | None = None) -> Array:
        """Python comes here only for a parameter that was not passed."""
        return self if obj is None else obj._unpassed(self.name)


def declared_by(cls: type) -> dict[str, Param]:
    """Those of a class and its bases. A user's class may state ``domains`` or ``_ranks``."""
    params: dict[str, Param] = {}
    for own in map(vars, reversed(cls.__mro__)):
        params |= {name: value for name, value in own.items() if isinstance(value, Param)}
        if not isinstance(domains := own.get("domains", {}), Mapping):
            raise TypeError(f"{cls.__name__}.domains must be a dict from names to Domains")
        for name, domain in domains.items():
            if name not in params or params[name].domain is not domain:
                params[name] = replace(params.get(name, Param()), domain=domain, is_count=False)
        for name, rank in own.get("_ranks", {}).items():
            params[name] = replace(params.get(name, Param()), rank=rank)
    return params


def alternatives(params: Mapping[str, Param]) -> dict[str, list[str]]:
    """For each parameter that has other forms, all of them, the usual one first."""
    groups: dict[str, list[str]] = {}
    for name, param in params.items():
        if first := param.instead_of:
            groups[name] = groups.setdefault(first, [first])
            groups[name].append(name)
    return groups
