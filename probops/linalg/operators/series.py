"""Covariances of processes in time that have a Markov state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, first_index, move, on_gpu
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import concatenate, sum_to, symmetric_part, transposed
from probops.formula.domains import Domain, nonnegative, positive
from probops.interop.labels import COLUMNS, ROWS
from probops.linalg.base import LinearOperator
from probops.linalg.factors.definiteness import DEFINITE, EPS, SEMIDEFINITE, member
from probops.linalg.gradients.cotangents import Cotangent, Entries
from probops.linalg.gradients.pullbacks import Gradients, Keys, pull_part
from probops.linalg.operators.dense import as_operator, read_matrix
from probops.linalg.operators.diagonal import read_size
from probops.linalg.series import dynamics
from probops.linalg.series.recursion import Lane
from probops.linalg.series.structure import Series, series_of
from probops.objects.parameters import Param
from probops.objects.pickling import builder_of
from probops.runtime.caching import cached
from probops.shapes import Axis, Size, Spec, same_size
from probops.shapes.spec import is_traced

Reorder = Callable[[Array], Array]


class Markov(LinearOperator):
    """A subclass gives the lanes that its dynamics read, and takes their gradients back."""

    _dynamics: Callable[..., dynamics.Motion]
    _states: int
    domains: ClassVar[Mapping[str, Domain]]
    _amplitudes: ClassVar[tuple[str, ...]] = ("variance",)
    """The parameters that the matrix is proportional to."""

    def _lanes(self, in_order: Reorder) -> list[Lane]:
        """On the host, and NaN for a member that is not valid."""
        raise NotImplementedError

    def _from_lanes(self, by_lane: list[Array], in_order: Reorder, back: Reorder) -> Gradients:
        raise NotImplementedError

    @property
    def _clock(self) -> Array:
        return np.arange(self._rows)

    @property
    def _is_sorted(self) -> bool:
        return True

    @cached
    def _is_valid(self) -> Array:
        """Each member, as ``validate=False`` or a trace may have let it through."""
        raise NotImplementedError

    def _host(self, name: str) -> Array:
        return move(vars(self)[name], "cpu")

    def _unless_invalid(self, array: Array, rank: int) -> Array:
        is_valid = self._is_valid[(..., *(None,) * rank)]
        return array if is_valid.all() else np.where(is_valid, array, math.nan)

    @cached
    def _structure(self) -> Series | None:
        return self._apart(series_of)

    def _matvec(self, v: Array) -> Array:
        series = self._precise._structure
        product = series._matvec(cast(v, FLOAT64)) if series else self._full(0.0, self._rows) * v
        return cast(product, self.dtype)

    def _transpose(self) -> LinearOperator:
        return self

    def _dense(self) -> Array:
        return symmetric_part(super()._dense())

    def _diagonal(self) -> Array:
        series = self._precise._structure
        return cast(series._variances(), self.dtype) if series else self._full(0.0, self._rows)

    def _symmetry(self, eps: float) -> bool:
        return True

    def _known_definiteness(self, eps: float) -> Array | None:
        return super()._known_definiteness(eps) if self.shape.size else self._xp.asarray(DEFINITE)

    def _root_columns(self) -> Size:
        return self._rows

    def _scaled(self, multiplier: Array) -> LinearOperator:
        if not is_traced(multiplier) and (multiplier < 0).any():
            return super()._scaled(multiplier)
        arguments = {name: vars(self)[name] for name in self._given}
        for name in self._amplitudes:
            own = arguments[name]
            if isinstance(own, LinearOperator):
                arguments[name] = own._scaled(multiplier)
            else:
                arguments[name] = own * multiplier[(..., *(None,) * self._params[name].rank)]
        return self._derive(builder_of(type(self)), **arguments)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return g.of_process(self, self._xp.ones(()))


class Stationary(Markov):
    """In continuous time. Its dynamics read the gaps between times, then `_rates` and variance."""

    times = Param(rank=1, axes=[(ROWS, COLUMNS)], is_design=True)
    variance = Param(nonnegative)
    _rates: ClassVar[tuple[str, ...]]

    def __init__(self, validate: bool, **arguments: Any) -> None:
        if validate and _has_long_integers(arguments["times"]):
            raise ValueError(
                f"{type(self).__name__}: times has integers past 2^53, which float64 would round; "
                "subtract the first time from all"
            )
        super().__init__(validate=validate, **arguments)
        self._set_shape(self.times.shape[-1], self.times.shape[-1])
        self._check_domains(self.domains)

    @property
    def _clock(self) -> Array:
        return self._host("times")

    @cached
    def _is_sorted(self) -> bool:
        return bool((self._clock[..., 1:] >= self._clock[..., :-1]).all())

    @cached
    def _is_valid(self) -> Array:
        is_valid = np.isfinite(self._clock).all(axis=-1) & (self._host("variance") >= 0)
        for name in self._rates:
            is_valid = is_valid & (self._host(name) > 0)
        return np.asarray(is_valid)

    def _lanes(self, in_order: Reorder) -> list[Lane]:
        times = in_order(self._clock)
        gaps = np.zeros(times.shape)
        np.subtract(times[..., 1:], times[..., :-1], out=gaps[..., 1:])
        constants = *map(self._host, self._rates), self._unless_invalid(self._host("variance"), 0)
        return [Lane(gaps), *(Lane(own[..., None]) for own in constants)]

    def _from_lanes(self, by_lane: list[Array], in_order: Reorder, back: Reorder) -> Gradients:
        by_gap, *by_constant = by_lane
        pairs = zip((*self._rates, "variance"), by_constant, strict=True)
        by_gap[..., 0] = 0
        by_gap[..., :-1] -= by_gap[..., 1:]
        return {"times": back(by_gap), **{key: self._xp.asarray(own[..., 0]) for key, own in pairs}}

    def _diagonal(self) -> Array:
        variance = self._xp.asarray(self._unless_invalid(self._host("variance"), 0), self.dtype)
        return self._xp.broadcast_to(variance[..., None], (*variance.shape, self._rows))

    def _restricted(self, indices: Array) -> LinearOperator:
        arguments = {name: vars(self)[name] for name in self._given}
        arguments["times"] = self.times[..., indices]
        return self._derive(builder_of(type(self)), **arguments)


def _has_long_integers(times: Any) -> bool:
    """As a time stamp in nanoseconds is."""
    is_on_host = not (on_gpu(times) or isinstance(times, Spec))
    array = np.asarray(times if is_on_host and hasattr(times, "dtype") else ())
    return array.dtype.kind in "iu" and abs(array).max(initial=0) > 2**53


class Matern(Stationary):
    """The Matérn covariance of a process at these times, in ``O(n)`` time and memory.

    It is scikit-learn's ``variance * Matern(length_scale=length, nu=order)``.

    Parameters
    ----------
    times
        Of shape ``(..., n)``, in any order. Without noise, a repeated time makes it singular.
    order
        0.5, 1.5 or 2.5: the process has no, one or two derivatives.
    length, variance
        Each is a number, or one for each member of a batch.

    Examples
    --------
    >>> linalg.Matern([0, 1, 3], 0.5, length=2).to_dense()[0].round(4)
    array([1.    , 0.6065, 0.2231])
    """

    length = Param(positive)
    order: float
    _rates = ("length",)
    # One function for each order, since compiled recursions are kept under its identity.
    _orders: ClassVar = {states - 0.5: partial(dynamics.matern, states) for states in (1, 2, 3)}

    def __init__(
        self,
        times: ArrayLike,
        order: float,
        length: ArrayLike,
        variance: ArrayLike = 1,
        *,
        validate: bool = True,
    ) -> None:
        if is_traced(order):
            raise TypeError("Matern: order cannot be traced; close over it")
        if np.ndim(order) or order not in tuple(self._orders):
            raise ValueError(f"Matern: order must be 0.5, 1.5 or 2.5, not {order!r}")
        super().__init__(
            validate, times=times, order=float(order), length=length, variance=variance
        )
        self._set(_dynamics=self._orders[self.order], _states=round(self.order + 0.5))


class Oscillator(Stationary):
    """The covariance of a damped harmonic oscillator that noise drives, in ``O(n)``.

    It is celerite2's ``SHOTerm(w0=frequency, Q=quality, sigma=sqrt(variance))``.

    Parameters
    ----------
    times
        Of shape ``(..., n)``, in any order. Without noise, a repeated time makes it singular.
    frequency
        The undamped angular frequency, in radians per unit of time.
    quality
        Above 1/2 the process oscillates, for about ``quality / pi`` periods.
    variance
        That of the process.

    Examples
    --------
    >>> linalg.Oscillator([0, np.pi], frequency=1, quality=10).to_dense()[0].round(4)
    array([ 1.    , -0.8545])
    """

    frequency = Param(positive)
    quality = Param(positive)
    _rates = "frequency", "quality"
    _dynamics = staticmethod(dynamics.oscillator)
    _states = 2

    def __init__(
        self,
        times: ArrayLike,
        frequency: ArrayLike,
        quality: ArrayLike,
        variance: ArrayLike = 1,
        *,
        validate: bool = True,
    ) -> None:
        super().__init__(
            validate, times=times, frequency=frequency, quality=quality, variance=variance
        )


class ARMA(Markov):
    """The covariance of `n` steps of ``y[t] = sum(ar * past y) + e[t] + sum(ma * past e)``.

    It is stationary, and the signs are those of statsmodels' ``SARIMAX`` and R's ``arima``.

    Parameters
    ----------
    ar, ma
        The coefficients along the last axis, from lag 1 on.
    variance
        That of ``e``.

    Examples
    --------
    >>> linalg.ARMA(3, ar=[0.5], variance=3).to_dense()[0]
    array([4., 2., 1.])
    """

    ar = Param(rank=1, axes=[()])
    ma = Param(rank=1, axes=[()])
    variance = Param(nonnegative)
    _dynamics = staticmethod(dynamics.Motion)  # The lanes are the motion itself.

    def __init__(
        self,
        n: Size,
        ar: ArrayLike = (),
        ma: ArrayLike = (),
        variance: ArrayLike = 1,
        *,
        validate: bool = True,
    ) -> None:
        n = read_size(n, "ARMA: n")
        super().__init__(n=n, ar=ar, ma=ma, variance=variance, validate=validate)
        self._set_shape(n, n)
        self._check_domains(self.domains)
        index = first_index(~_is_stationary(self._host("ar"))) if self._checks("ar") else None
        if index is not None:
            raise ValueError(
                f"ARMA: ar{member(index)} is not stationary: 1 - ar[0] z - ar[1] z^2 - ... has a "
                "root on or inside the unit circle. Difference the series, or use StateSpace."
            )

    # The state is the latest values of the process without `ma`, which then weighs them.

    @property
    def _states(self) -> int:  # type: ignore[override]
        return max(self.ar.shape[-1], self.ma.shape[-1] + 1)

    @cached
    def _is_valid(self) -> Array:
        return np.asarray(_is_stationary(self._host("ar")) & (self._host("variance") >= 0))

    @cached
    def _yule_walker(self) -> tuple[Array, Array]:
        """The equations of the autocovariances for a variance of 1, and their solution."""
        ar, size = self._host("ar"), self._states + 1
        ar = np.where(_is_stationary(ar)[..., None], ar, 0)
        rows, equations = np.arange(size), np.tile(np.eye(size), (*ar.shape[:-1], 1, 1))
        for lag in range(ar.shape[-1]):
            equations[..., rows, abs(rows - lag - 1)] -= ar[..., lag, None]
        return equations, np.linalg.solve(equations, np.eye(size, 1))[..., 0]

    @property
    def _lags(self) -> Array:
        return abs(np.arange(self._states)[:, None] - np.arange(self._states))

    def _lanes(self, in_order: Reorder) -> list[Lane]:
        ar, ma, size = self._host("ar"), self._host("ma"), self._states
        variance = self._unless_invalid(self._host("variance"), 0)[..., None, None]
        transition = np.tile(np.eye(size, k=-1), (*ar.shape[:-1], 1, 1))
        transition[..., 0, : ar.shape[-1]] = ar
        noise = variance * np.eye(size, 1) * np.eye(1, size)
        initial = variance * self._yule_walker[1][..., self._lags]
        weights = concatenate([np.ones(1), ma, np.zeros(size - 1 - ma.shape[-1])])
        return _constant_lanes(transition, noise, initial, weights)

    def _from_lanes(self, by_lane: list[Array], in_order: Reorder, back: Reorder) -> Gradients:
        by_transition, by_noise, by_initial = (own[..., 0, :, :] for own in by_lane[:3])
        equations, moments = self._yule_walker
        p, rows = self.ar.shape[-1], np.arange(self._states + 1)
        by_moment = np.stack([by_initial[..., self._lags == lag].sum(axis=-1) for lag in rows], -1)
        through_initial = sum_to((by_moment * moments).sum(axis=-1), by_noise.shape[:-2])
        by_moment = sum_to(by_moment * self._host("variance")[..., None], moments.shape)
        adjoint = np.linalg.solve(transposed(equations), by_moment[..., None])
        shifted = moments[..., abs(rows[:, None] - np.arange(1, p + 1))]
        gradients = {
            "ar": by_transition[..., 0, :p] + (adjoint * shifted).sum(axis=-2),
            "ma": by_lane[3][..., 0, 1 : 1 + self.ma.shape[-1]],
            "variance": by_noise[..., 0, 0] + through_initial,
        }
        return {key: self._xp.asarray(own) for key, own in gradients.items()}


def _is_stationary(ar: Array) -> Array:
    """Whether Levinson's recursion, run backwards, finds all partial autocorrelations below 1."""
    ar, is_stationary = cast(ar, FLOAT64), np.ones(ar.shape[:-1], bool)
    rounding = np.full(ar.shape[:-1], EPS / 4)
    while ar.shape[-1]:
        last, ar = ar[..., -1:], ar[..., :-1]
        is_stationary &= abs(last[..., 0]) < 1 - rounding
        kept = np.where(is_stationary[..., None], (1 - last) * (1 + last), math.inf)
        ar = (ar + last * ar[..., ::-1]) / kept
        rounding = np.maximum(rounding, EPS * (1 + abs(ar).sum(axis=-1)) / kept[..., 0])
    return is_stationary


def _constant_lanes(
    transition: Array, noise: Array, initial: Array, observation: Array
) -> list[Lane]:
    matrices = (Lane(own[..., None, :, :], 2) for own in (transition, noise, initial))
    return [*matrices, Lane(observation[..., None, :], 1)]


class StateSpace(Markov):
    """The covariance of `n` steps of ``y[t] = observation @ s[t]``, for a Markov state ``s``.

    ``s[t]`` is ``transition @ s[t - 1]`` plus a normal shock. It need not be stationary. For noise
    in the observations, add a diagonal operator.

    Parameters
    ----------
    transition
        Of shape ``(..., m, m)``.
    noise, initial
        The covariances of a shock and of ``s[0]``, of shape ``(..., m, m)``. They may be singular.
    observation
        Of shape ``(..., m)``.

    Examples
    --------
    >>> linalg.StateSpace(3, [[1]], noise=[[1]], observation=[1], initial=[[10]]).diagonal()
    array([10., 11., 12.])
    """

    transition = Param(rank=2, axes=[("state",)] * 2)
    noise = Param(rank=2, axes=[("state",)] * 2)
    observation = Param(rank=1, axes=[("state",)])
    initial = Param(rank=2, axes=[("state",)] * 2)
    _dynamics = staticmethod(dynamics.Motion)  # The lanes are the motion itself.
    _matrices = "transition", "noise", "initial"
    _amplitudes = "noise", "initial"

    def __init__(
        self,
        n: Size,
        transition: LinearOperator | ArrayLike,
        noise: LinearOperator | ArrayLike,
        observation: ArrayLike,
        initial: LinearOperator | ArrayLike,
        *,
        validate: bool = True,
    ) -> None:
        n = read_size(n, "StateSpace: n")
        transition, noise, initial = (
            read_matrix(own, validate) for own in (transition, noise, initial)
        )
        super().__init__(
            n=n,
            transition=transition,
            noise=noise,
            observation=observation,
            initial=initial,
            validate=validate,
        )
        states = self.observation.shape[-1]
        for name in self._matrices:
            axes = (Axis(name, vars(self)[name].shape, axis) for axis in (-2, -1))
            states = same_size("StateSpace", *axes, Axis("observation", self.observation.shape, -1))
        if states == 0:
            raise ValueError("StateSpace: transition is empty, but the state needs an entry")
        self._set(_states=states)
        self._set_shape(n, n)
        for name in self._amplitudes if self._checks() else ():
            self._part(name)._require_definiteness(SEMIDEFINITE, f"StateSpace: {name}")

    def _part(self, name: str) -> LinearOperator:
        return self._remember(name, lambda: as_operator(self, vars(self)[name]))

    @cached
    def _is_valid(self) -> Array:
        first, second = (
            self._xp.asarray(self._part(name)._definiteness(self._eps)) for name in self._amplitudes
        )
        return move(self._xp.asarray(self._xp.minimum(first, second) >= SEMIDEFINITE), "cpu")

    def _lanes(self, in_order: Reorder) -> list[Lane]:
        transition, *covariances = (
            move(self._part(name).to_dense(), "cpu") for name in self._matrices
        )
        noise, initial = (self._unless_invalid(symmetric_part(own), 2) for own in covariances)
        return _constant_lanes(transition, noise, initial, self._host("observation"))

    def _from_lanes(self, by_lane: list[Array], in_order: Reorder, back: Reorder) -> Gradients:
        gradients = dict(zip(self._matrices, (own[..., 0, :, :] for own in by_lane), strict=False))
        for name in self._amplitudes:
            gradients[name] = (gradients[name] + transposed(gradients[name])) / 2
        gradients["observation"] = by_lane[3][..., 0, :]
        return {key: self._xp.asarray(own) for key, own in gradients.items()}

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        by_entries = super()._gradient(g, keys)
        gradients = {"observation": by_entries["observation"]}
        for name in self._matrices:
            gradients |= pull_part(name, self._part(name), Entries(by_entries[name]), keys)
        return gradients
