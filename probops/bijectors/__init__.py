"""Invertible maps with the logarithms of their Jacobians."""

from probops.bijectors.affine import Scale, ScaleMatvec, Shift
from probops.bijectors.base import Bijector
from probops.bijectors.composite import Chain, Invert
from probops.bijectors.nonlinear import Exp, Log, Power, Sigmoid, Softplus, Tanh
from probops.runtime.publishing import publish

__all__ = [
    "Bijector",
    "Chain",
    "Exp",
    "Invert",
    "Log",
    "Power",
    "Scale",
    "ScaleMatvec",
    "Shift",
    "Sigmoid",
    "Softplus",
    "Tanh",
]
publish(globals())
