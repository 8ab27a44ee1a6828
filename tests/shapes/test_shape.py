import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probops as po

known_shapes = st.lists(st.sampled_from([0, 1, 1, 2, 3]), max_size=4).map(tuple)


def test_a_known_shape_stands_in_for_its_tuple():
    shape = po.Shape([2, np.int64(3)])
    assert shape == (2, 3)
    assert {(2, 3): "found"}[shape] == "found"
    assert (5,) + shape + (4,) == (5, 2, 3, 4)
    assert np.zeros(shape).shape == (2, 3)
    assert (shape.rank, shape.size, shape[-1], shape[:1]) == (2, 6, 3, (2,))
    assert pickle.loads(pickle.dumps(shape)) == shape


@pytest.mark.parametrize("dims", [None, [None], [2, "n"]])
def test_a_partly_known_shape_has_no_size(dims):
    shape = po.Shape(dims)
    assert shape == po.Shape(dims)
    assert not shape.is_fully_defined
    assert shape.rank == (dims and len(dims))
    with pytest.raises(po.ShapeError, match="not known"):
        _ = shape.size


@pytest.mark.parametrize(
    ("dims", "error"),
    [([-1], po.ShapeError), ([1.5], TypeError), ([True], TypeError), ("n", TypeError)],
)
def test_bad_sizes_are_refused(dims, error):
    with pytest.raises(error):
        po.Shape(dims)


@given(st.lists(known_shapes, max_size=4))
def test_known_sizes_broadcast_as_in_numpy(shapes):
    try:
        expected = np.broadcast_shapes(*shapes)
    except ValueError:
        with pytest.raises(po.ShapeError):
            po.broadcast_static_shape(*shapes)
    else:
        assert po.broadcast_static_shape(*shapes) == expected


@pytest.mark.parametrize(
    ("size", "results"),
    [(None, [None, 0, 3, None, "n", "m"]), ("n", ["n", ..., ..., "n", "n", ...])],
)
def test_unknown_and_named_sizes(size, results):
    for other, result in zip([1, 0, 3, None, "n", "m"], results, strict=True):
        for pair in (([size], [other]), ([other], [size])):
            if result is ...:
                with pytest.raises(po.ShapeError):
                    po.broadcast_static_shape(*pair)
            else:
                assert po.broadcast_static_shape(*pair) == po.Shape([result])


def test_an_unknown_rank_spreads_but_hides_no_clash():
    assert po.broadcast_static_shape([2], None).rank is None
    with pytest.raises(po.ShapeError):
        po.broadcast_static_shape([2], None, [3])


def test_a_clash_is_lined_up_and_marked():
    with pytest.raises(po.ShapeError) as caught:
        po.Normal(np.zeros((5, 2, 4)), np.ones((3, 4)))
    assert str(caught.value).splitlines() == [
        "Normal: cannot broadcast loc (5, 2, 4), scale (3, 4)",
        "  loc    5  2  4",
        "  scale     3  4",
        "            ^ axis -2",
    ]
