"""A model: a function of named parameters, each with a start and a domain."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from types import MappingProxyType
from typing import Any

import numpy as np

from probops import domains
from probops.arrays.devices import Array, Placement, first_index, join, move, quiet
from probops.arrays.inputs import ArrayLike, Labelled, as_operand, as_written
from probops.compilation.functions import value_and_grad
from probops.distributions.base import Distribution
from probops.distributions.weights import SUM_TOLERANCE
from probops.domains import Constraint, Domain
from probops.fitting import coordinates
from probops.fitting.checks import require_keys
from probops.fitting.links import Link
from probops.fitting.vector import FreeVector
from probops.objects.base import Parametrized
from probops.runtime.caching import cached
from probops.shapes import ShapeError, Spec
from probops.shapes.spec import is_traced

# The coordinates for a fit, which can reach a boundary, and those for a sampler.
_COORDINATES: dict[Constraint, tuple[type[coordinates.Coordinates], ...]] = {
    domains.simplex: (coordinates.Simplex, coordinates.LogRatios),
    domains.ordered: (coordinates.Ordered, coordinates.Ordered),
    domains.positive_definite: (coordinates.Covariances, coordinates.LogCholesky),
    domains.correlation: (coordinates.Correlations, coordinates.Correlations),
}


@dataclass(frozen=True, eq=False)
class Parameter:
    """A parameter of a `Model`.

    Parameters
    ----------
    start
        Where a fit or a sampler starts. It gives the parameter its shape.
    domain
        One of `probops.domains`.

    Examples
    --------
    >>> po.Parameter([0.5, 0.5], po.domains.simplex)
    Parameter(start=[0.5, 0.5], domain=simplex)
    """

    start: ArrayLike
    domain: Domain | Constraint = domains.real


class Model:
    """A function of named parameters, for `fit`, `mcmc` and other samplers.

    Parameters
    ----------
    function
        Takes the parameters by name. It returns the distribution of the data, or else a log
        density, whose entries are summed. It is compiled, so it must be one that `jit` takes.
    parameters
        For each name its start, or a `Parameter` if it has a domain.

    Examples
    --------
    >>> dose, rate = np.array([1, 2, 4, 8, 16]), [3.4, 4.9, 6.8, 7.9, 8.9]
    >>> def uptake(top, half, noise):
    ...     return po.Normal(top * dose / (half + dose), noise)
    >>> size = po.Parameter(1.0, po.domains.positive)
    >>> model = po.Model(uptake, {"top": 5.0, "half": size, "noise": size})
    >>> po.fit(model, rate).parameters["half"].round(2)
    np.float64(1.98)
    """

    def __init__(
        self, function: Callable[..., Any], parameters: Mapping[str, ArrayLike | Parameter]
    ) -> None:
        if not callable(function):
            raise TypeError(f"Model: function must be callable, not {function!r}")
        if not isinstance(parameters, Mapping) or not all(type(k) is str for k in parameters):
            raise TypeError(f"Model: parameters must map names to starts, not {parameters!r}")
        if not parameters:
            raise ValueError("Model: parameters is empty")
        _check_names(function, parameters)
        given = {k: v if isinstance(v, Parameter) else Parameter(v) for k, v in parameters.items()}
        self._function, self._parameters, placements = function, {}, {}
        for name, own in given.items():
            _check_domain(name, own.domain)
            array, placements[name] = read_value("Model", name, own.start, own.domain)
            self._parameters[name] = Parameter(array, own.domain)
        self._placement = join("Model", placements)
        self._labelled = {k: own.start for k, own in given.items() if _has_labels(own.start)}

    @property
    def function(self) -> Callable[..., Any]:
        """As it was passed."""
        return self._function

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """Each with its start, as a read-only array on the host, and its domain."""
        return MappingProxyType(self._parameters)

    @property
    def size(self) -> int:
        """The length of the free vector."""
        return len(self._vector.start)

    @quiet
    def unconstrain(self, values: Mapping[str, ArrayLike] | None = None) -> Array:
        """The free vector that has these values, and the starts of the other parameters.

        A value at an end of its domain is moved a little inside.
        """
        u, values = self._vector.start.copy(), {} if values is None else values
        if not isinstance(values, Mapping):
            raise TypeError(f"Model.unconstrain: values must map names to arrays, not {values!r}")
        require_keys("Model.unconstrain", "values", values, self._parameters)
        for name, value in values.items():
            own, block = self._parameters[name], self._vector.blocks[name]
            array = read_value("Model.unconstrain", name, value, own.domain)[0]
            if array.shape != block.shape:
                raise ShapeError(
                    f"Model.unconstrain: {name} must have shape {block.shape}, not {array.shape}"
                )
            u[self._vector.cuts[name]] = block.inside(array.astype(float)).ravel()
        return u

    @quiet
    def constrain(self, vector: ArrayLike) -> dict[str, Array]:
        """The parameters at a free vector, or at each of many along the last axis."""
        u = self._checked("constrain", as_operand(vector, "Model.constrain: vector").array)
        u = u if is_traced(u) else np.array(move(u, "cpu"), float)
        return {name: value[()] for name, value in self._vector.values(u).items()}

    def value_and_grad(self, vector: ArrayLike, x: Any = None) -> tuple[Array, Array]:
        """The log density of the free vector, with the log-Jacobian, and its gradient.

        It is ``-inf`` where the function is NaN. `x` is the data, if the function returns a
        distribution.

        Examples
        --------
        >>> size = po.Parameter(1, po.domains.positive)
        >>> prior = po.Model(lambda a: po.Gamma(3, 1).log_prob(a), {"a": size})
        >>> prior.value_and_grad(prior.unconstrain({"a": 3}))[1].round(9) + 0
        array([0.])
        """
        return self._compiled(vector) if x is None else self._compiled(vector, x)

    @cached
    def _compiled(self) -> Callable[..., Any]:
        return value_and_grad(self._log_density)

    def _log_density(self, u: Array, x: Any = None) -> Array:
        u = self._checked("value_and_grad", u, rank=1)
        result = self._result("Model.value_and_grad", self._vector.values(u), x is not None)
        level = result.sum() if x is None else result.log_likelihood(x)
        level = level + self._vector.log_jacobian(u)
        return np.where(np.isnan(level), -math.inf, level)

    def _checked(self, method: str, u: Array, rank: int | None = None) -> Array:
        if u.shape[-1:] != (self.size,) or rank not in (None, u.ndim):
            raise ShapeError(
                f"Model.{method}: vector must have {self.size} entries, not shape {u.shape}"
            )
        return u

    @cached
    def _vector(self) -> FreeVector:
        return FreeVector({name: self._coordinates(name, True) for name in self._parameters})

    @quiet
    def _coordinates(self, name: str, is_sampled: bool) -> coordinates.Coordinates:
        own = self._parameters[name]
        if isinstance(own.domain, Constraint):
            return _COORDINATES[own.domain][is_sampled](np.array(own.start, float))
        return coordinates.Elementwise(np.array(own.start, float), Link.of(own.domain))

    def _result(self, owner: str, values: Mapping[str, Array], has_data: bool | None) -> Any:
        """The function's distribution if there is data, and else its log density."""
        result = self._function(**values)
        if isinstance(result, Distribution):
            if has_data is False:
                raise TypeError(
                    f"{owner}: the function returns a distribution, so pass the data, x"
                )
            return result
        if isinstance(result, bool | Parametrized) or not (
            isinstance(result, Real) or hasattr(result, "dtype")
        ):
            raise TypeError(
                f"{owner}: the function of {', '.join(values)} must return a distribution or a log "
                f"density, not {type(result).__name__}"
            )
        if has_data:
            raise TypeError(
                f"{owner}: the function returns a log density, which has no use for x. Leave x "
                "out, or return the distribution of x."
            )
        return as_operand(result, f"{owner}: the function's result").array

    def _describe_start(self) -> str:
        shown = (f"{k}={v.start}" if v.start.size < 5 else k for k, v in self._parameters.items())
        return ", ".join(shown)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._parameters)

    def __repr__(self) -> str:
        return f"Model({getattr(self._function, '__name__', 'function')}, {self._describe_start()})"


def _has_labels(value: Any) -> bool:
    return isinstance(as_operand(value, "start"), Labelled)


def _check_names(function: Callable[..., Any], parameters: Mapping[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(**parameters)  # A misspelt name is shown before the missing one.
        signature.bind(**parameters)
    except TypeError as error:
        raise TypeError(
            f"Model: the function takes {signature}, and parameters has {list(parameters)}: {error}"
        ) from None


def _check_domain(name: str, domain: Any) -> None:
    if not isinstance(domain, Domain | Constraint):
        raise TypeError(f"Model: the domain of {name} must be one of po.domains, not {domain!r}")
    if isinstance(domain, Domain):
        if not (isinstance(domain.low, Real) and isinstance(domain.high, Real)):
            raise TypeError(f"Model: the ends of the domain of {name} must be numbers")
        if domain.integer:
            raise ValueError(f"Model: {name} is a whole number, and has no gradient; close over it")


def read_value(
    owner: str, name: str, value: Any, domain: Domain | Constraint
) -> tuple[Array, Placement]:
    """A read-only copy on the host, once it is known to lie in the domain."""
    array, placement = as_operand(value, f"{owner}: {name}")
    if isinstance(array, Spec):
        raise TypeError(f"{owner}: {name} needs values, not a Spec")
    array = np.array(move(as_written(value, array), "cpu"))
    array.flags.writeable = False
    if isinstance(domain, Domain):
        domain._check(owner, name, {name: array})
        return array, placement
    core = array.shape[-domain.rank :]
    if len(core) < domain.rank or len(set(core)) > 1 or 0 in core:
        raise ShapeError(f"{owner}: {name} must be {domain.meaning}, not of shape {array.shape}")
    if (index := first_index(~_holds(domain, array.astype(float)))) is not None:
        place = list(index) if index else ""
        raise ValueError(f"{owner}: {name}{place} must be {domain.meaning}, not {array[index]}")
    return array, placement


@quiet
def _holds(domain: Constraint, x: Array) -> Array:
    if domain is domains.simplex:
        return (x >= 0).all(axis=-1) & (abs(x.sum(axis=-1) - 1) <= SUM_TOLERANCE)
    if domain is domains.ordered:
        return np.isfinite(x).all(axis=-1) & (np.diff(x) > 0).all(axis=-1)
    units = np.sqrt(x.diagonal(0, -2, -1))[..., None]
    scaled = np.nan_to_num(x / units / units.mT, nan=-1)
    holds = (abs(scaled - scaled.mT) <= SUM_TOLERANCE).all(axis=(-2, -1))
    holds &= (domain is not domains.correlation) | (abs(units - 1) <= SUM_TOLERANCE).all((-2, -1))
    return holds & (np.linalg.eigvalsh(np.clip(scaled, -2, 2))[..., 0] > 1e-15 * x.shape[-1])
