import matplotlib
import pytest
from matplotlib import pyplot

import probops as po

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _no_compiling_and_no_figures_left():
    with po.config(jit=False):
        yield
    pyplot.close("all")
