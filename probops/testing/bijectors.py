"""The checks of a bijector."""

import numpy as np

from probops.arrays.devices import Array, Device, on_host
from probops.bijectors import Bijector
from probops.testing.case import Case, Factory, named, require, require_refusal
from probops.testing.grid import cases

_STEP = 1e-5


def check_bijector(
    factory: Factory, *, inputs: tuple[float, float] = (0.1, 0.9), device: Device = "cpu"
) -> None:
    """Check a bijector's shapes, dtypes, Specs and batching, its inverse and its Jacobians.

    Each method runs on a grid of batch and input shapes, and must agree with a loop over members
    that are built one by one. The Jacobian is compared with central differences.

    Parameters
    ----------
    factory
        Builds the bijector from a `Values`.
    inputs
        An interval inside the domain of `forward`.
    device
        Where the parameters and inputs are put.

    Examples
    --------
    >>> from probops.testing import check_bijector
    >>> check_bijector(lambda v: bijectors.Scale(v(1, 2)))
    """
    for case in cases(factory, Bijector, device):
        bijector, event = case.obj, tuple(case.obj._event)
        x = case.random(*inputs, event)
        case.check(named("forward", event, x))
        case.check(named("forward_log_det_jacobian", (), x))
        with case.reporting():
            y = on_host(bijector.forward(case.put(x)))
            require(np.isfinite(y).all(), f"forward is not finite on inputs={inputs}")
        case.check(named("inverse", event, y))
        case.check(named("inverse_log_det_jacobian", (), y))

        with case.reporting():
            case.require_close(bijector.inverse(case.put(y)), x, "inverse does not undo forward")
            stretch = on_host(bijector.forward_log_det_jacobian(case.put(x)))
            back = bijector.inverse_log_det_jacobian(case.put(y))
            case.require_close(back, -stretch, "the two Jacobians are not each other's inverse")
            if case.dtype == "float64":
                is_right = np.allclose(stretch, _differenced(case, x), 1e-5, 1e-5)
                require(is_right, "forward_log_det_jacobian is not that of forward")
            if event:
                misfit = case.put(np.ones(event[0] + 1))
                require_refusal("a vector of another size", bijector.forward, misfit)


def _differenced(case: Case, x: Array) -> Array:
    def slope(step: Array) -> Array:
        ahead, behind = (on_host(case.obj.forward(case.put(x + side * step))) for side in (1, -1))
        return (ahead - behind) / (2 * _STEP)

    if not case.obj.event_ndims:
        return np.log(abs(slope(_STEP)))
    return np.linalg.slogdet(np.stack([slope(s) for s in _STEP * np.eye(x.shape[-1])], -1))[1]
