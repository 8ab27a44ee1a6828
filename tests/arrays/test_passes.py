import numpy as np
import pytest

import probops as po

pytestmark = pytest.mark.cpu_only

SHAPE = 3, 400_001


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("order", "CF")
def test_a_large_parameter_is_copied_whole(dtype, order):
    loc = np.arange(np.prod(SHAPE), dtype=dtype).reshape(SHAPE, order=order)
    expected = loc.copy()
    with po.config(threads=3):
        normal = po.Normal(loc, 1)
    loc[...] = -1
    np.testing.assert_array_equal(normal.loc, expected, strict=True)


@pytest.mark.parametrize("bad", [0, np.inf, np.nan])
@pytest.mark.parametrize("index", [(0, 0), (0, 65_535), (1, 124_287), (2, 400_000)])
def test_one_bad_value_among_many_is_found(bad, index):
    scale = np.ones(SHAPE)
    scale[index] = bad
    with po.config(threads=3), pytest.raises(ValueError, match=rf"\[{index[0]}, {index[1]}\]"):
        po.Normal(0, scale)


@pytest.mark.parametrize("index", [(0, 0), (1, 124_287), (2, 400_000)])
def test_large_counts_and_bounds_are_checked_entry_by_entry(index):
    good, bad, place = np.full(SHAPE, 3.0), np.full(SHAPE, 3.0), rf"\[{index[0]}, {index[1]}\]"
    bad[index] = 1.5
    with po.config(threads=3):
        assert po.Binomial(good, 0.5).batch_shape == po.Uniform(good - 1, good).batch_shape
        with pytest.raises(ValueError, match=place):
            po.Binomial(bad, 0.5)
        with pytest.raises(ValueError, match=place):
            po.Uniform(np.asfortranarray(good - 1), bad)


def test_a_large_parameter_is_converted_whole_and_without_warnings():
    loc = np.arange(np.prod(SHAPE), dtype="f4").reshape(SHAPE) / 7
    with po.config(threads=3):
        wide = po.Normal(loc, 1).to(dtype="f8")
        narrow = po.Normal(np.full(SHAPE, 1e300), 1, validate=False).to(dtype="f4")
    np.testing.assert_array_equal(wide.loc, loc.astype("f8"), strict=True)
    assert np.isinf(narrow.loc).all()
