"""One comparison for every compiled method: with the plain call, and with its differences."""

import numpy as np

import probops as po
from probops.shapes.spec import is_traced
from tests.support import assert_close, get, put


def flat(results):
    results = results if isinstance(results, tuple | list) else [results]
    return np.concatenate([(own if is_traced(own) else get(own)).reshape(-1) for own in results])


def check(function, obj, *arrays, tolerance=2e-6):
    """`function` gives one array or several, from an object and arrays."""
    rng, expected = np.random.default_rng(0), flat(function(obj, *arrays))
    weights = rng.normal(size=expected.shape)

    def scalar(own, *rest):
        return (flat(function(own, *rest)) * weights).sum()

    def both(*args):
        positions = tuple(range(len(args)))
        return flat(function(*args)), po.value_and_grad(scalar, positions)(*args)[1]

    values, (by_keys, *by_arrays) = po.jit(both)(obj, *map(put, map(get, arrays)))
    assert_close(values, expected, 1e-9, 1e-11)
    given = {**obj.parameters, **dict(enumerate(arrays))}
    gradients = {**by_keys, **dict(enumerate(by_arrays))}
    assert all(gradients[key].shape == own.shape for key, own in given.items())
    for phase in 0.3, 1.9:
        # A function of the entry keeps equal entries equal, and so symmetric matrices symmetric.
        steps = {key: np.sin(97 * get(own) + phase) for key, own in given.items()}

        def moved(size, steps=steps):
            own = {key: put(get(given[key]) + size * step) for key, step in steps.items()}
            parameters = {name: own.pop(name) for name in by_keys}
            return get(scalar(obj.replace(parameters), *own.values()))

        slope = sum((get(gradients[key]) * step).sum() for key, step in steps.items())
        assert_close(slope, (moved(1e-6) - moved(-1e-6)) / 2e-6, tolerance, tolerance)
