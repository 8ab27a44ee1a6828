import dask
import pytest

import probops as po


@pytest.fixture(autouse=True)
def _quickly():
    """Blocks call the public methods, so neither compiling nor threads add to most tests."""
    with po.config(jit=False), dask.config.set(scheduler="synchronous"):
        yield
