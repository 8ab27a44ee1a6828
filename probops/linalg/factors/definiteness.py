"""How definite each member of a batch of matrices is. A higher level implies the smaller ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from probops.arrays.devices import Array, first_index, namespace
from probops.arrays.matrices import largest

ASYMMETRIC, INDEFINITE, SEMIDEFINITE, DEFINITE = range(4)

EPS = float(np.finfo(np.float64).eps)

_FAULTS = {
    ASYMMETRIC: "is not symmetric",
    INDEFINITE: "is not positive definite",
    SEMIDEFINITE: "is singular, so not positive definite",
}


def last_bits(eps: float) -> float:
    """The relative difference that a few roundings can make between equal numbers."""
    return 64 * eps


def strict(eps: float) -> float:
    """Symmetry is judged by the root of the rounding. With this one, only last bits may differ."""
    return last_bits(eps) ** 2


def definiteness_of_spectrum(eigenvalues: Array, noise: Array | float = 0.0) -> Array:
    """Of symmetric matrices whose eigenvalues are known to within `noise`."""
    is_definite = (eigenvalues > noise).all(axis=-1)
    is_semidefinite = (eigenvalues >= -noise).all(axis=-1)
    return namespace(eigenvalues).where(is_definite, DEFINITE, INDEFINITE + is_semidefinite)


def spectral_noise(eigenvalues: Array, eps: float) -> Array:
    """How far rounding can move the eigenvalues, if the entries have a relative error `eps`."""
    return 4 * eps * eigenvalues.shape[-1] ** 0.5 * largest(eigenvalues)[..., None]


class Eigenvalues(NamedTuple):
    """Of symmetric matrices whose entries were rounded to `eps`."""

    values: Array
    noise: Array
    """How far rounding to float64 can have moved them."""

    def is_singular(self) -> Array:
        return (abs(self.values) <= self.noise).any(axis=-1)

    def definiteness(self, eps: float) -> Array:
        """Coarser rounding excuses a negative value, and never counts against a positive one."""
        levels = (
            definiteness_of_spectrum(self.values.real, e / EPS * self.noise) for e in (EPS, eps)
        )
        return namespace(self.values).maximum(*levels)

    def roots(self, eps: float) -> Array:
        """NaN for a value that is clearly negative."""
        xp, values = namespace(self.values), self.values.real
        is_zero = (values >= -eps / EPS * self.noise) & (values <= self.noise)
        return xp.sqrt(xp.where(is_zero, 0, values))


def require_definiteness(
    levels: Array, least: int, subject: str, advice: Mapping[int, str] = {}
) -> None:
    index = first_index(levels < least)
    if index is not None:
        level = int(levels[index])
        raise np.linalg.LinAlgError(
            f"{subject}{member(index)} {_FAULTS[level]}{advice.get(level, '')}"
        )


def member(index: tuple[int, ...]) -> str:
    """The words that name a member of a batch in an error."""
    return f" at batch index {index}" if index else ""
