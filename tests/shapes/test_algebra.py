import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probops as po
from probops import Shape, Spec

partial_shapes = st.none() | st.lists(st.sampled_from([None, "n", 1, 2]), max_size=2)
known_shapes = st.lists(st.sampled_from([0, 1, 2, 3]), max_size=3).map(tuple)


@settings(max_examples=300)
@given(partial_shapes, partial_shapes)
def test_merging_and_relaxing_bound_both_shapes(a, b):
    a, b = Shape(a), Shape(b)
    loose = a.most_specific_compatible_shape(b)
    assert loose == b.most_specific_compatible_shape(a)
    assert (loose.merge_with(a), loose.merge_with(b)) == (a, b)
    if a.is_compatible_with(b):
        merged = a.merge_with(b)
        assert merged == b.merge_with(a)
        assert merged.most_specific_compatible_shape(a) == a
    else:
        with pytest.raises(po.ShapeError, match="not compatible"):
            a.merge_with(b)


def test_nothing_but_broadcasting_broadcasts():
    assert not Shape([1]).is_compatible_with([3])
    assert not Shape(["n"]).is_compatible_with([3])
    assert not Shape([3]).is_compatible_with([1, 3])
    assert Shape([2, None]).concatenate(["n"]) == Shape([2, None, "n"])
    assert Shape([2]).concatenate(None).rank is None


def test_ranks():
    assert Shape(None).with_rank(2) == Shape([None, None])
    assert Shape(None).with_rank_at_least(2) == Shape(None).with_rank_at_most(2) == Shape(None)
    assert Shape([2, 3]).with_rank_at_least(2).with_rank_at_most(2).with_rank(2) == (2, 3)
    for method, rank in (("with_rank", 1), ("with_rank_at_least", 3), ("with_rank_at_most", 1)):
        with pytest.raises(po.ShapeError, match=r"\(2, 3\) has rank 2"):
            getattr(Shape([2, 3]), method)(rank)


def test_bind_and_squeeze():
    assert Shape(["n", "self", None, "k"]).bind(n=3, self=1, other=2) == Shape([3, 1, None, "k"])
    assert Shape([1, "n", None]).squeeze((0, -1)) == Shape(["n"])
    assert Shape([1, 2, 1]).squeeze() == (2,)
    assert Shape([1, None]).squeeze().rank is None
    for call in (
        lambda s: s.squeeze(0),
        lambda s: s.squeeze(1),
        lambda s: s.squeeze(2),
        lambda s: s.bind(n=-1),
    ):
        with pytest.raises(po.ShapeError):
            call(Shape(["n", 2]))


@settings(max_examples=300)
@given(known_shapes, st.lists(st.sampled_from([-1, 0, 1, 2, 3, 6]), max_size=3))
def test_known_shapes_reshape_as_in_numpy(shape, target):
    try:
        expected = np.zeros(shape).reshape(target).shape
    except ValueError:
        with pytest.raises(po.ShapeError):
            Shape(shape).reshape(target)
    else:
        assert Shape(shape).reshape(target) == expected


@pytest.mark.parametrize(
    ("shape", "target", "expected"),
    [
        (["n", 8], ["n", -1, 4], ["n", 2, 4]),
        (["n", 4], [-1, 4], ["n", 4]),
        (["n", 8], [-1, 4], [None, 4]),
        (["n", "m"], ["m", -1], ["m", "n"]),
        (["n", 6], [2, "n", 3], [2, "n", 3]),
        ([None, 3], [-1, 2], [None, 2]),
        (None, [2, -1], [2, None]),
        (["n", 6], ["n", -1, 4], None),
        (["n", 6], ["m", 6], None),
        (["n", 6], [6], None),
        ([None, 3], [2, 2], None),
        ([None, 3], [2, 3], [2, 3]),
        ([6], ["n", -1], None),
    ],
)
def test_free_sizes_cancel(shape, target, expected):
    if expected is None:
        with pytest.raises(po.ShapeError, match="cannot reshape"):
            Shape(shape).reshape(target)
    else:
        assert Shape(shape).reshape(target) == Shape(expected)


entries = st.sampled_from(
    [
        0,
        -1,
        2,
        None,
        ...,
        slice(None),
        slice(1, None),
        slice(None, None, -1),
        [0, 0],
        [[0], [1]],
        True,
    ]
    + [np.array([True, False]), np.ones((2, 2), bool), []]
)


@settings(max_examples=600)
@given(known_shapes, st.lists(entries, max_size=4).map(tuple))
def test_a_spec_is_indexed_as_an_array(shape, index):
    try:
        expected = np.shape(np.zeros(shape)[index])
    except (IndexError, DeprecationWarning):
        return
    assert Spec(shape)[index] == Spec(expected)
    named = Spec([f"n{axis}" for axis in range(len(shape))])[index].shape
    assert named.bind(**{f"n{axis}": n for axis, n in enumerate(shape)}).is_compatible_with(
        expected
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.exp(x) * 2 - k,
        lambda x, k: (x > 0) & (k == 1),
        lambda x, k: x @ x.T @ np.ones(3, "f4"),
        lambda x, k: x[0] @ k,
        lambda x, k: np.where(x > 0, k, 1.5),
        lambda x, k: np.concatenate([x, x[:1] + k]),
        lambda x, k: np.stack([k, k], axis=-1),
        lambda x, k: np.sum(x, axis=0, keepdims=True) + k.mean() + (k > 0).sum(),
        lambda x, k: abs(x).max(-1).reshape(-1, 1).astype(int),
    ],
)
def test_a_spec_goes_through_array_code(function):
    expected = function(np.ones((3, 2), "f4"), np.ones(2, "i2"))
    assert function(Spec([3, 2], "f4"), Spec([2], "i2")) == Spec(expected.shape, expected.dtype)


@pytest.mark.parametrize("function", [bool, float, list, np.asarray, np.sort, np.linalg.norm])
def test_a_spec_has_no_values(function):
    with pytest.raises(TypeError, match="no values"):
        function(Spec([3]))
