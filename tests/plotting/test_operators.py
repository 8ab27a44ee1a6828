import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.catalog.operators import OPERATORS
from tests.catalog.values import Values
from tests.plotting.support import axes, with_peak_bytes
from tests.support import assert_close, assert_near, few_on_the_stand_in, get, put


def shown(ax):
    return np.asarray(ax.images[0].get_array())


@few_on_the_stand_in("name", OPERATORS, keep=["LowRankUpdate", "Triangular", "Kronecker"])
def test_every_operator_shows_its_entries(name):
    op = OPERATORS[name](Values((2,)))
    ax = op.plot(axes())
    assert_near(shown(ax), get(op.to_dense())[(0,) * len(op.batch_shape)])
    assert ("member [0] of a batch of 2" in ax.get_title()) == bool(op.batch_shape)
    assert "subsample" not in ax.get_title()


def test_a_subsample_is_of_the_matrix_and_says_so():
    rng = np.random.default_rng(0)
    a, b, c = (put(rng.normal(size=shape)) for shape in [(20, 9), (30, 40), (50, 7)])
    op = linalg.BlockDiag([linalg.Kronecker([a, b]), c])
    ax = op.plot()
    assert_close(shown(ax), get(op.to_dense())[::3, ::2])
    assert "650 by 367\nsubsample of 217 by 184" in ax.get_title()


def test_a_huge_matrix_is_never_formed():
    factor = linalg.Toeplitz(put(0.5 ** np.arange(10**4)))
    op = linalg.Kronecker([factor] * 3) + linalg.Identity(10**12)
    ax, peak = with_peak_bytes(lambda: op.plot(axes()))
    assert peak < 10**7
    assert_close(np.diag(shown(ax)), np.full(256, 2.0))


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (linalg.Diag(po.Spec([3])), TypeError, "needs values"),
        (linalg.Identity(0), ValueError, "0 by 0"),
        (linalg.Identity(2, (0,)), ValueError, "nothing to draw"),
        (linalg.Composition([linalg.Identity(10**10)] * 2), ValueError, "plot its parts"),
    ],
)
def test_errors(op, error, message):
    with pytest.raises(error, match=message):
        op.plot()
