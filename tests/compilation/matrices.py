"""One comparison for every compiled method: with the plain call, and with its differences."""

import numpy as np

import probops as po
from tests.support import assert_close, get, put


def flat(results):
    results = results if isinstance(results, tuple | list) else [results]
    return np.concatenate([own.reshape(-1) for own in results])


def direction(array, rng):
    """It keeps a symmetric matrix symmetric, and a column that mirrors itself so."""
    array = get(array)
    step = rng.normal(size=array.shape)
    if array.ndim > 1 and array.shape[-1] == array.shape[-2] and np.allclose(array, array.mT):
        return step + step.mT
    # A function of the entry keeps equal entries equal, as in a symmetric sparse matrix.
    return np.sin(97 * array + step.flat[0]) if array.size else step


def check(function, obj, *arrays, tolerance=2e-6):
    """`function` gives one array or several, from an object and arrays."""
    rng, expected = np.random.default_rng(0), flat(function(obj, *arrays))
    weights = put(rng.normal(size=expected.shape))

    def scalar(own, *rest):
        return (flat(function(own, *rest)) * weights).sum()

    def both(*args):
        positions = tuple(range(len(args)))
        return flat(function(*args)), po.value_and_grad(scalar, positions)(*args)[1]

    values, (by_keys, *by_arrays) = po.jit(both)(obj, *map(put, map(get, arrays)))
    assert_close(values, expected, 1e-9, 1e-11)
    given = {**obj.parameters, **dict(enumerate(arrays))}
    for key, gradient in {**by_keys, **dict(enumerate(by_arrays))}.items():
        step = 1e-6 * direction(given[key], rng)

        def moved(change, key=key):
            own = {**given, key: put(get(given[key]) + change)}
            parameters = {name: own.pop(name) for name in by_keys}
            return get(scalar(obj.replace(parameters), *own.values()))

        slope = (get(gradient) * step).sum() / 1e-6
        assert gradient.shape == given[key].shape
        assert_close(slope, (moved(step) - moved(-step)) / 2e-6, tolerance, tolerance)
