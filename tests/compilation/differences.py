"""A compiled function of an object against the plain one, and against its differences."""

import numpy as np

import probops as po
from tests.support import assert_close, get, put


def beside(array, values):
    """Constants for arithmetic with an array. The GPU's stand-in refuses a traced operand."""
    return put(values) if hasattr(array, "get") else np.asarray(values)


def mixed(*arrays):
    """One number in which every entry counts differently."""
    return sum(
        (y.reshape(-1) * beside(y, np.cos(np.arange(y.size) + i))).sum()
        for i, y in enumerate(arrays)
    )


def step_from(start, is_simplex):
    """It keeps a matrix symmetric, and a vector of probabilities adding up to 1."""
    step = 1e-6 * start * np.cos(3 * start)
    return step - start * step.sum(-1, keepdims=True) if is_simplex else step


def check(function, obj, *data, by_data=False, rtol=2e-6):
    """`function` takes the object and the data, and gives a list of arrays."""

    def scalar(*arguments):
        return mixed(*function(*arguments))

    def plain(*arguments):
        with po.config(jit=False):
            return float(get(scalar(*arguments)))

    value, gradients = po.value_and_grad(scalar, (0, 1) if by_data else (0,))(obj, *data)
    assert_close(value, expected := plain(obj, *data), 1e-10, 1e-12)
    assert np.isfinite(expected)
    noise = 1e-14 * (10 + abs(expected))
    for key, (holder, name) in obj._holders().items():
        if (param := holder._params[name]).is_count:
            continue
        start = get(obj.parameters[key])
        step = step_from(np.where(np.isfinite(start), start, 0), param.geometry == "simplex")
        ahead, behind = (plain(obj.replace({key: put(start + h)}), *data) for h in (step, -step))
        assert_close((get(gradients[0][key]) * step).sum(), (ahead - behind) / 2, rtol, noise)
    if by_data:
        start = get(data[0])
        step = step_from(start, start.ndim and np.allclose(start.sum(-1), 1))
        ahead, behind = (plain(obj, put(start + h), *data[1:]) for h in (step, -step))
        assert_close((get(gradients[1]) * step).sum(), (ahead - behind) / 2, rtol, noise)
