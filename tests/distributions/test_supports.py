"""Supports of whole vectors and matrices, and densities at their edges."""

import pickle

import numpy as np
import pytest
from scipy import stats

import probops as po
from probops import Spec, bijectors, linalg
from tests.support import assert_close, assert_same, get, put

Transformed = po.TransformedDistribution
SHARES = [[0.2, 0.3, 0.5], [0.5, 0.5, 0.5], [1.2, -0.2, 0], [0.2, 0.3, 0.500001], [np.nan, 0, 1]]
COUNTS = [[1, 2, 0], [1, 1, 0], [4, -1, 0], [0, 0, 3], [1.5, 1.5, 0]]
MATRICES = [[[2, -1], [-1, 2]], [[1, 2], [2, 1]], [[2, 1], [0, 2]], np.eye(2), [[1, 1], [1, 1]]]
INSIDE = np.array([True, False, False, True, False])
CASES = {
    "Dirichlet": (lambda: po.Dirichlet(put([[1.0, 2, 3], [2, 2, 2]])), SHARES),
    "Multinomial": (lambda: po.Multinomial(put([3, 3]), put([0.2, 0.3, 0.5])), COUNTS),
    "Wishart": (lambda: po.Wishart(put([5.0, 6]), put(np.eye(2))), MATRICES),
}


@pytest.mark.parametrize("name", CASES)
def test_a_support_judges_whole_events(name):
    make, points = CASES[name]
    pair, x = make(), put(points, float)
    mixtures = po.Mixture(pair, [0.5, 0.5]), po.Mixture(list(pair), [1, 0])
    for dist in (pair[0], *mixtures, po.Independent(pair[0], 0)):
        assert isinstance(dist.support, po.formula.Domain)
        assert_same(pickle.loads(pickle.dumps(dist.support)).contains(x), INSIDE)
        assert_same(dist.log_prob(x) > -np.inf, INSIDE)
        assert dist.support.contains(Spec(x.shape)) == Spec([5], bool)
        assert dist.support.contains(points[0]).shape == ()
    both = x[put([[0, 3], [0, 1], [2, 3]])]
    assert_same(po.Independent(pair, 1).support.contains(both), [True, False, False])

    affine = bijectors.Chain([bijectors.Shift(-0.3), bijectors.Scale(0.1)])
    for bijector in (affine, bijectors.Exp()):
        image = Transformed(pair[0], bijector)
        assert_same(image.support.contains(bijector.forward(x)), INSIDE)
        assert get(image.support.contains(image.sample(20, rng=0))).all()
    with pytest.raises(po.ShapeError):
        pair.support.contains(put(np.ones((4, 4))))


def test_the_support_of_a_mixture_is_that_of_its_components_with_weight():
    mixture = po.Mixture(po.Multinomial(put([1, 2, 3]), [0.5, 0.5]), [0.5, 0, 0.5])
    assert_same(mixture.support.contains(put([[1, 0], [1, 1], [1, 2]])), [True, False, True])
    unknown = po.Mixture(po.Dirichlet(Spec([3, 2])), Spec([3]))
    assert unknown.support.contains(Spec(["n", 2])) == Spec(["n"], bool)


@pytest.mark.parametrize("validate", [True, False])
def test_an_entry_outside_the_support_outweighs_a_pole(validate):
    entries = po.Gamma(put([0.5, 0.5]), 1, validate=validate)
    x = put([[0, -1], [0, 1], [0, np.nan], [1, 2]])
    expected = np.array([-np.inf, np.inf, np.nan, stats.gamma(0.5).logpdf([1, 2]).sum()])
    joint, identity = po.Independent(entries, 1), bijectors.ScaleMatvec(linalg.Diag([1, 1]))
    for dist in (
        joint,
        Transformed(joint, bijectors.Scale(1), validate=validate),
        Transformed(entries[0], bijectors.Scale(1), event_shape=[2], validate=validate),
        Transformed(entries, identity, validate=validate),
        po.Mixture([joint, joint], [0.5, 0.5], validate=validate),
    ):
        assert_close(dist.log_prob(x), expected)
        assert_close(dist.log_likelihood(x, axis=()), expected)
        assert_close(dist.value_and_grad(x, axis=())[0], expected)
        assert get(dist.log_likelihood(x, weights=put([2, 0, 0, 1]))) == -np.inf
    assert get(po.Dirichlet([0.5, 2, 1], validate=validate).log_prob(put([0.0, 0, 1]))) == -np.inf


def test_an_invalid_entry_outweighs_everything():
    entries = po.Gamma(put([[0.5, 0.5, -1], [0.5, 0.5, 1]]), 1, validate=False)
    identity = bijectors.ScaleMatvec(linalg.Diag([1, 1, 1]))
    for dist in (po.Independent(entries, 1), Transformed(entries, identity)):
        assert_same(dist.log_prob(put([0.0, -1, 1])), [np.nan, -np.inf])


def test_a_joint_support_says_what_it_is():
    shares = po.Dirichlet(put(np.ones((2, 3))))
    assert str(shares.support) == "a vector of nonnegative entries that add up to 1"
    assert (
        str(po.Multinomial(3, put([0.5, 0.5])).support) == "a vector of counts that add up to 3.0"
    )
    assert str(po.Wishart(3, put(np.eye(2))).support) == "a symmetric positive definite matrix"
    assert "under a joint constraint" in str(po.Independent(shares, 1).support)
    assert "counts" in str(po.Multinomial(Spec([2]), Spec([3])).support)
