import contextlib

import dask
import dask.array as da
import numpy as np


def _refuse(*args, **options):
    raise AssertionError("a Dask array was computed")


@contextlib.contextmanager
def nothing_computed():
    with dask.config.set(scheduler=_refuse):
        yield


def chunked(array, chunks=2):
    return da.from_array(np.asarray(array), chunks)


def assert_same(lazy, expected, rtol=1e-11):
    """A Dask array, or a tuple or dict of them, declares and gives the in-memory result."""
    arrays, wanted = _flat(lazy), _flat(expected)
    assert list(arrays) == list(wanted)
    for key, value in dask.compute(arrays)[0].items():
        assert isinstance(arrays[key], da.Array)
        assert arrays[key].dtype == value.dtype == wanted[key].dtype
        assert value.shape == wanted[key].shape
        assert np.isnan(arrays[key].size) or arrays[key].shape == value.shape
        np.testing.assert_allclose(value, wanted[key], rtol=rtol, atol=rtol, err_msg=key)


def _flat(result):
    return {"": result[0], **result[1]} if isinstance(result, tuple) else {"": result}


def assert_same_fit(found, expected):
    assert np.all(found.converged)
    assert found.df == expected.df
    np.testing.assert_array_equal(found.nobs, expected.nobs)
    np.testing.assert_allclose(found.log_likelihood, expected.log_likelihood, rtol=1e-10)
    for key, value in expected.parameters.items():
        assert found.parameters[key].dtype == value.dtype
        np.testing.assert_allclose(found.parameters[key], value, rtol=1e-6)
        np.testing.assert_allclose(found.stderr[key], expected.stderr[key], rtol=1e-5)
