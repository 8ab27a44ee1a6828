"""Reading a family's formulas, and saying what is wrong with how it was declared."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any

from probops.formula.domains import Domain
from probops.objects.parameters import Param

TAILS = "_cdf", "_sf", "_log_cdf", "_log_sf"
_OF_ONE_ARGUMENT = (
    *("_log_prob", *TAILS, "_tail", "_log_hazard"),
    *("_quantile", "_isf", "_guess", "_sample", "_raw_moment"),
)
OF_PARAMETERS = (
    *("_mean", "_variance", "_stddev", "_skewness", "_kurtosis", "_mode", "_entropy"),
    *("_gamma_type", "_support_ends"),
)
FORMULAS = *_OF_ONE_ARGUMENT, *OF_PARAMETERS
# A parameter may hide these methods, since a user's family may be older than they are.
_MAY_BE_HIDDEN = {"median", "interval", "skewness", "kurtosis", "moment", "expect", "log_hazard"}
_DEFINITION = {"domains", "support", "_derived", *FORMULAS, "log_prob", "_values", "_radial"}


class MissingFormula(NotImplementedError):
    def __init__(self, family: type, *names: str) -> None:
        self.wanted = (
            f"the formula {names[0]}"
            if len(names) == 1
            else f"one of the formulas {', '.join(names[:-1])} or {names[-1]}"
        )
        super().__init__(f"{family.__name__} needs {self.wanted} for this")

    def __reduce__(self) -> tuple[Any, ...]:
        return NotImplementedError, self.args


def fitting_hook(cls: type, name: str) -> Any:
    """That hook, or ``None`` if there is none or a subclass has since changed the distribution."""
    for own in map(vars, cls.__mro__):
        if name in own:
            return getattr(cls, name)
        if not _DEFINITION.isdisjoint(own):
            break
    return None


def takes_side(family: Any) -> bool:
    """Whether its formula is ``_quantile(p, upper)``, for either tail."""
    names = list(inspect.signature(family._quantile).parameters)
    return names[1:2] == ["upper"] and "upper" not in family.domains


def wanted_terms(family: Any, formula: str, known: Collection[str]) -> list[str]:
    """Which of the `known` terms a formula takes by name, after its leading arguments."""
    owner = f"{family.__name__}.{formula}"
    parameters = list(inspect.signature(getattr(family, formula)).parameters.values())
    if parameters and parameters[0].name == "self":
        raise TypeError(f"{owner} must be a @staticmethod that takes the parameters by name")
    has_side = formula == "_guess" or (formula == "_quantile" and takes_side(family))
    leading = (formula in _OF_ONE_ARGUMENT) + has_side
    if leading and (not parameters or parameters[0].name in known):
        first = "p" if formula in ("_quantile", "_isf") else "x"
        raise TypeError(f"{owner} must take {first} first, and then the parameters that it needs")
    wanted = []
    for parameter in parameters[leading:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            return list(known)
        if parameter.name in known:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty:
            raise TypeError(
                f"{owner} asks for {parameter.name!r}, but the parameters are {sorted(known)}"
            )
    return wanted


def check_declaration(family: Any, passed: tuple[str, ...], is_discrete: bool) -> None:
    """Raise unless the class is a whole family with these parameters."""
    owner, support = family.__name__, family._support
    if not isinstance(support, Domain):
        raise TypeError(
            f"{owner} must declare its support as a Domain of probops.formula, such as "
            f"support = {'count' if is_discrete else 'real'}"
        )
    if support.integer != is_discrete:
        kind = "whole" if is_discrete else "real"
        raise TypeError(
            f"{owner}: a {'Discrete' if is_discrete else 'Continuous'} family needs a support of "
            f"{kind} numbers, a Domain with integer={is_discrete}"
        )
    for name in passed:
        if not isinstance(family.domains.get(name), Domain):
            raise TypeError(
                f"{owner}: the parameter {name!r} has no domain. Give it a Domain of "
                f"probops.formula, as in domains = {{{name!r}: positive}}"
            )
        if name == "x":
            raise TypeError(f"{owner}: a parameter cannot be named 'x', the key of the data")
        is_taken = hasattr(family, name) and not isinstance(getattr(family, name), Param)
        if is_taken and name not in _MAY_BE_HIDDEN:
            raise TypeError(f"{owner}: a parameter named {name!r} would hide {owner}.{name}")
    domains = {"the support": support} | {f"the domain of {k}": family.domains[k] for k in passed}
    for label, domain in domains.items():
        for end in (domain.low, domain.high):
            if isinstance(end, str) and end not in passed:
                raise TypeError(
                    f"{owner}: {label} ends at {end!r}, but the parameters are {sorted(passed)}"
                )
    # The names of derived terms are known only once a formula is traced.
    if not family._derivations:
        for formula in FORMULAS:
            if hasattr(family, formula):
                wanted_terms(family, formula, passed)
