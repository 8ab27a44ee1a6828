"""What a fit returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from probops.arrays.devices import Array, Placement, as_result, cast, move, on_host, quiet
from probops.arrays.inputs import ArrayLike, as_operand, is_dask
from probops.distributions.base import Distribution
from probops.fitting import uncertainty
from probops.fitting.checks import require_keys
from probops.fitting.model import Model
from probops.fitting.models.prediction import predicted
from probops.fitting.models.problem import Problem
from probops.fitting.models.solution import Solution
from probops.fitting.operands import member_data
from probops.objects import attachments
from probops.runtime.caching import cached

_MOST_ROWS = 40


class _Errors(Mapping[str, Array]):
    """Standard errors that are computed when they are first read. A pickle leaves them out."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.known = fit, dict[str, Array]()

    @quiet
    def __getitem__(self, key: str) -> Array:
        fit, placement = self.fit, self.fit._placement
        if key in fit.fixed:
            return placement.xp.zeros_like(fit.parameters[key], dtype=placement.dtype)[()]
        if key not in self.known:
            errors, solution = np.full(fit.parameters[key].shape, np.nan), fit._solution
            if key in solution.vector.blocks:
                with solution.watched("Fit.stderr"):
                    errors = solution.errors(key)
            self.known[key] = placed(errors, placement)
        return self.known[key]

    def __contains__(self, key: object) -> bool:
        return key in self.fit.parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self.fit.parameters)

    def __len__(self) -> int:
        return len(self.fit.parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __repr__(self) -> str:
        return f"<standard errors of {', '.join(self)}, each computed when it is read>"


class _Text(str):
    """Shows as it prints, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """A maximum-likelihood fit, or a batch of them, from `Distribution.fit` or `fit`.

    Attributes
    ----------
    distribution
        The fitted distribution, or ``None`` if the model is a log density.
    parameters
        The estimates, keyed as the model's `parameters`. The entry of a parameter that has
        covariates is its coefficients.
    stderr
        Their standard errors, from the observed information: 0 for what was fixed, and NaN for
        what the data does not identify or what sits on a boundary. Past 2,500 free values,
        those of a key are computed when it is first read.
    log_likelihood
        At the estimates.
    converged
        Whether they are a maximum.
    df
        The number of directions in the free parameters that the data identifies. Past 2,500 free
        values, it counts them all.
    nobs
        The number of observations, or the sum of their weights. One series counts its entries, as
        does an array of log densities.
    fixed
        The keys that were not fitted.
    labels
        For covariates that came with column names, those names.
    data, weights, axis, model, covariates, offsets, missing, reml
        What was fitted and how, not copied. `model` is ``None`` unless it was a `Model`.
    correlation
        Of the free estimates, where a family of scalars fitted itself; see `covariance`.
    """

    distribution: Any
    parameters: Mapping[str, Array]
    stderr: Any
    log_likelihood: Array
    converged: Any
    df: Any
    nobs: Array
    fixed: Sequence[str] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    data: Any = None
    weights: Any = None
    axis: int = 0
    model: Model | None = None
    covariates: Mapping[str, Any] | None = None
    offsets: Mapping[str, Any] | None = None
    missing: str = "raise"
    reml: bool = False
    correlation: Array | None = None

    def __post_init__(self) -> None:
        if self.stderr is None:
            vars(self)["stderr"] = _Errors(self)

    @property
    def aic(self) -> Array:
        """Akaike's criterion, ``2 df - 2 log_likelihood``."""
        return self._penalised(2)

    @property
    @quiet
    def bic(self) -> Array:
        """Schwarz's criterion, ``df log(nobs) - 2 log_likelihood``."""
        return self._penalised(self._placement.xp.log(self.nobs))

    def _penalised(self, price: Array) -> Array:
        return (self.df * price - 2 * self.log_likelihood).astype(self.log_likelihood.dtype)

    @quiet
    def covariance(self, keys: Sequence[str] | None = None) -> Array:
        """Of the estimates, flattened in the order of `keys`: by default, those not fixed.

        A batch of fits gives a matrix for each member.

        Examples
        --------
        >>> po.Normal.fit([1, 3]).covariance().round(6) + 0
        array([[0.5 , 0.  ],
               [0.  , 0.25]])
        """
        with self._working("covariance"):
            matrix = uncertainty.covariance(self, self._keys("covariance", keys, self._free))
        return placed(matrix, self._placement)

    @quiet
    def confint(
        self,
        level: float = 0.95,
        *,
        method: Literal["wald", "profile"] = "wald",
        keys: Sequence[str] | None = None,
    ) -> dict[str, tuple[Array, Array]]:
        """For each key, the low and the high ends of its entries' confidence intervals.

        Parameters
        ----------
        level
            Between 0 and 1.
        method
            ``"wald"`` takes a multiple of the standard error on the link's scale, so it stays in
            the domain. ``"profile"`` follows the likelihood, at the cost of some ten fits for each
            entry. It is better where that is skewed, and also serves an estimate on a boundary.
        keys
            By default, all. The interval of a fixed one is its value.

        Examples
        --------
        >>> np.round(po.Poisson.fit([0, 2, 1]).confint(method="profile")["rate"], 3)
        array([0.249, 2.593])
        """
        from scipy.special import ndtri

        if not isinstance(level, Real) or not 0 < level < 1:
            raise ValueError(f"Fit.confint: level must lie between 0 and 1, not {level!r}")
        if method not in ("wald", "profile"):
            raise ValueError(f"Fit.confint: method must be 'wald' or 'profile', not {method!r}")
        keys, z = self._keys("confint", keys, list(self.parameters)), -ndtri((1 - level) / 2)
        find, free = uncertainty.wald_intervals, [key for key in keys if key not in self.fixed]
        if method == "profile":
            self._require_covariates("confint")
            find = uncertainty.profile_intervals
        intervals = {key: (self.parameters[key], self.parameters[key]) for key in keys}
        for key, (low, high) in zip(free, find(self, free, z), strict=True):
            intervals[key] = placed(low, self._placement), placed(high, self._placement)
        return intervals

    def derived(self, function: Callable[[dict[str, Array]], ArrayLike]) -> tuple[Array, Array]:
        """The value of ``function(parameters)``, and its standard error by the delta method.

        The function may be any code that gives a number or an array. It is called twice for each
        free value. An estimate on a boundary counts as known.

        Examples
        --------
        >>> waits = po.Exponential.fit([1, 2, 3, 10])
        >>> np.round(waits.derived(lambda p: po.Exponential(**p).mean()), 6)
        array([4., 2.])
        """
        if not callable(function):
            raise TypeError(f"Fit.derived: function must be callable, not {function!r}")
        with self._working("derived"), np.errstate(all="ignore"):
            value, error = uncertainty.derived(self, function)
        return placed(value, self._placement), placed(error, self._placement)

    @quiet
    def predict(
        self,
        covariates: Mapping[str, ArrayLike] | None = None,
        *,
        offsets: Mapping[str, ArrayLike] | None = None,
        fixed: Mapping[str, ArrayLike] | None = None,
    ) -> Distribution:
        """The distribution at new rows, with the estimates taken as known.

        Parameters
        ----------
        covariates
            For every key that had them. Named columns are matched by name. By default, the fit's.
        offsets
            For those rows. New rows have none unless they are given.
        fixed
            Other values for keys that were fixed, such as the number of trials in each row.

        Examples
        --------
        >>> design = [[1, 0], [1, 1], [1, 2]]
        >>> line = po.fit(po.Normal(0, 1), [1, 3.5, 5], covariates={"loc": design})
        >>> line.predict({"loc": [[1, 10]]}).mean().round(3)
        array([21.167])
        """
        return predicted(self, covariates, offsets, fixed)

    def summary(self) -> str:
        """A table of the estimates and their standard errors, as text."""
        rows = [("", "estimate", "stderr"), *self._rows()]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        table = [
            f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:>{widths[2]}}".rstrip() for a, b, c in rows
        ]
        figures = ", ".join(f"{name} {text}" for name, text in self._figures().items())
        return _Text("\n".join([self._title(), figures, *table]))

    def plot(self, index: int | tuple[int, ...] | None = None) -> Any:
        """Draw the data against the fitted density, and a Q-Q plot; return the two axes.

        Censored data is drawn as survival against Kaplan-Meier's or Turnbull's estimate. Where the
        distribution differs between observations, residuals stand in for the data, and for vectors
        their distances or log densities do. It needs the extra ``plot``.

        Parameters
        ----------
        index
            Which of a batch of fits to draw; by default the first.
        """
        return attachments.plot_fit(self, index)

    def _repr_html_(self) -> str:
        return attachments.fit_html(self)

    @property
    def _placement(self) -> Placement:
        return as_operand(self.log_likelihood, "log_likelihood").placement

    @property
    def _free(self) -> list[str]:
        return [key for key in self.parameters if key not in self.fixed]

    def _keys(self, method: str, keys: Any, default: list[str]) -> list[str]:
        keys = default if keys is None else [keys] if isinstance(keys, str) else list(keys)
        if not keys:
            raise ValueError(f"Fit.{method}: keys is empty")
        require_keys(f"Fit.{method}", "keys", keys, self.parameters)
        return keys

    def _lacks_covariates(self, key: str) -> bool:
        """Whether the key had covariates, which a pickle of the first release does not hold."""
        if self.model or self.covariates:
            return False
        own = self.distribution.parameters[key]
        return key in self.labels or own.shape != self.parameters[key].shape

    def _require_covariates(self, method: str) -> None:
        if any(map(self._lacks_covariates, self._free)):
            raise ValueError(f"Fit.{method}: this fit was stored without its covariates; fit again")

    @cached
    def _solution(self) -> Solution:
        """`fit` sets it. After a pickle, or a family's own fit, it is found again."""
        fixed = {key: self.parameters[key] for key in self.fixed} if self.model else self.fixed
        options = {k: getattr(self, k) for k in ("covariates", "offsets", "weights", "missing")}
        model = self.model or self.distribution
        solution = Solution(
            partial(Problem, "fit", model, self.data, fixed=fixed, **options), self.reml
        )
        if self.converged:
            solution.require_level(float(self.log_likelihood))
        solution.release()
        return solution

    def _working(self, method: str) -> AbstractContextManager[Any]:
        self._require_covariates(method)
        solution = vars(self).get("_solution")
        return solution.watched(f"Fit.{method}") if solution else nullcontext()

    def _members(self) -> Iterator[Fit]:
        """Of a batch of fits."""
        rank = len(self.distribution.event_shape)
        for index in np.ndindex(self.log_likelihood.shape):
            dist = self.distribution[(..., *index)]
            data, weights = member_data(self.data, self.weights, rank, self.axis, index)
            figures = {k: getattr(self, k)[index] for k in ("log_likelihood", "converged", "nobs")}
            own: Any = {
                "parameters": estimates_of(dist),
                "stderr": {},
                "df": 0,
                "fixed": self.fixed,
            }
            yield Fit(distribution=dist, data=data, weights=weights, **own, **figures)

    def _title(self) -> str:
        converged = on_host(self.converged)
        name = type(self.distribution).__name__
        name = getattr(self.model.function, "__name__", "Model") if self.model else name
        name += " by REML" * self.reml
        if converged.ndim:
            return f"{converged.size} fits of {name}, {converged.sum()} converged"
        return f"Fit of {name}, {'converged' if converged else 'NOT converged'}"

    def _figures(self) -> dict[str, str]:
        """Of a batch of fits, the totals."""
        figures = {
            "observations": self.nobs,
            "log-likelihood": self.log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        totals = {k: np.nansum(v) if v.ndim else v for k, v in figures.items()}
        shown = {k: float(v) for k, v in totals.items() if k == "log-likelihood" or v == v}
        return {name: f"{value:.10g}" for name, value in shown.items()}

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        """A name, an estimate and a standard error; each parameter has its share of the rows."""
        share = max(_MOST_ROWS // max(len(self.parameters), 1), 4)
        for key, values in self.parameters.items():
            if is_dask(values):
                yield key, "not computed", "fixed"
                continue
            errors = getattr(self.stderr, "known", self.stderr).get(key)
            names = self.labels.get(key)
            shown = values.size if names else min(values.size, 1 if key in self.fixed else share)
            for flat in range(shown):
                index = tuple(map(int, np.unravel_index(flat, values.shape)))
                parts = [names[index[0]], *index[1:]] if names else index
                name = f"{key}[{', '.join(map(str, parts))}]" if index else key
                error = "not computed" if errors is None else f"{float(errors[index]):.4g}"
                error = "fixed" if key in self.fixed else error
                yield name, f"{float(values[index]):.6g}", error
            if values.size > shown:
                yield f"({values.size - shown} more of {key})", "", ""

    def __repr__(self) -> str:
        return f"<{self._title()}: log-likelihood {self._figures()['log-likelihood']}>"


def placed(value: Array, placement: Placement, is_float: bool = True) -> Array:
    """A result that was computed on either device, where the caller's data is."""
    array = on_host(value)
    return as_result(move(cast(array, placement.dtype) if is_float else array, placement.device))


def estimates_of(distribution: Distribution) -> dict[str, Array]:
    return {key: array[()] for key, array in distribution.parameters.items()}


def no_errors(distribution: Distribution, placement: Placement) -> dict[str, Array]:
    """The standard errors of parameters that are fixed: zeros, which are lazy where they are."""
    zeros_like = partial(placement.xp.zeros_like, dtype=placement.dtype)
    return {key: zeros_like(array)[()] for key, array in distribution.parameters.items()}
