"""Sums and products of a distribution with numbers."""

from probops.arrays.inputs import ArrayLike
from probops.bijectors import Invert, Scale, Shift
from probops.bijectors.base import Bijector
from probops.distributions.base import Distribution
from probops.distributions.composite.transformed.distribution import TransformedDistribution
from probops.objects.base import Parametrized


def affine_image(dist: Distribution, symbol: str, operand: ArrayLike) -> Distribution:
    return TransformedDistribution(dist, affine_map(dist, symbol, operand))


def affine_map(dist: Distribution, symbol: str, operand: ArrayLike) -> Bijector:
    """The map that takes ``x`` to ``x + operand``, and likewise for ``-``, ``*`` and ``/``."""
    if isinstance(operand, Parametrized):
        raise TypeError(
            f"{type(dist).__name__} {symbol} {type(operand).__name__}: a distribution can only be "
            "shifted or scaled by numbers"
        )
    bijector = Shift(operand) if symbol in "+-" else Scale(operand)
    return Invert(bijector) if symbol in "-/" else bijector
