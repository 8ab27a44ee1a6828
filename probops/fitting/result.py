"""What a fit returns."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Placement, as_result, cast, move
from probops.arrays.inputs import is_dask
from probops.distributions.base import Distribution
from probops.objects import attachments

_MOST_ROWS = 40


class ConvergenceWarning(RuntimeWarning):
    """A fit did not reach a maximum of the likelihood."""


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
        The fitted distribution.
    parameters
        The estimates, keyed as the distribution's `parameters`. The entry of a parameter that has
        covariates is its coefficients.
    stderr
        Their standard errors, from the observed information: 0 for what was fixed, and NaN for
        what the data does not identify or what sits on a boundary.
    log_likelihood
        At the estimates.
    converged
        Whether they are a maximum.
    df
        The number of directions in the free parameters that the data identifies.
    nobs
        The number of observations, or the sum of their weights.
    fixed
        The keys that were not fitted.
    labels
        For covariates that came with column names, those names.
    data, weights, axis
        What was fitted, not copied, for `plot`.
    """

    distribution: Distribution
    parameters: Mapping[str, Array]
    stderr: Mapping[str, Array]
    log_likelihood: Array
    converged: Any
    df: Any
    nobs: Array
    fixed: Sequence[str] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    data: Any = None
    weights: Any = None
    axis: int = 0

    @property
    def aic(self) -> Array:
        """Akaike's criterion, ``2 df - 2 log_likelihood``."""
        return self._penalised(2)

    @property
    def bic(self) -> Array:
        """Schwarz's criterion, ``df log(nobs) - 2 log_likelihood``."""
        return self._penalised(self.distribution._placement.xp.log(self.nobs))

    def _penalised(self, price: Array) -> Array:
        return (self.df * price - 2 * self.log_likelihood).astype(self.log_likelihood.dtype)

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

    def _title(self) -> str:
        converged = np.asarray(move(self.converged, "cpu"))
        name = type(self.distribution).__name__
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
        return {name: f"{float(value.sum()):.10g}" for name, value in figures.items()}

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        """A name, an estimate and a standard error; each parameter has its share of the rows."""
        share = max(_MOST_ROWS // max(len(self.parameters), 1), 4)
        for key, values in self.parameters.items():
            if is_dask(values):
                yield key, "not computed", "fixed"
                continue
            errors, names = self.stderr[key], self.labels.get(key)
            shown = values.size if names else min(values.size, 1 if key in self.fixed else share)
            for flat in range(shown):
                index = tuple(map(int, np.unravel_index(flat, values.shape)))
                parts = [names[index[0]], *index[1:]] if names else index
                name = f"{key}[{', '.join(map(str, parts))}]" if index else key
                error = "fixed" if key in self.fixed else f"{float(errors[index]):.4g}"
                yield name, f"{float(values[index]):.6g}", error
            if values.size > shown:
                yield f"({values.size - shown} more of {key})", "", ""

    def __repr__(self) -> str:
        return f"<{self._title()}: log-likelihood {self._figures()['log-likelihood']}>"


def placed(value: Array, placement: Placement, is_float: bool = True) -> Array:
    """A result that was computed on either device, where the caller's data is."""
    array = np.asarray(move(value, "cpu"))
    return as_result(move(cast(array, placement.dtype) if is_float else array, placement.device))


def estimates_of(distribution: Distribution) -> dict[str, Array]:
    return {key: array[()] for key, array in distribution.parameters.items()}


def no_errors(distribution: Distribution, placement: Placement) -> dict[str, Array]:
    """The standard errors of parameters that are fixed: zeros, which are lazy where they are."""
    zeros_like = partial(placement.xp.zeros_like, dtype=placement.dtype)
    return {key: zeros_like(array)[()] for key, array in distribution.parameters.items()}


def warn_unconverged(owner: str, reason: str, depth: int = 3) -> None:
    """At the caller of the public function that calls this."""
    warnings.warn(f"{owner} did not converge: {reason}", ConvergenceWarning, stacklevel=depth)
