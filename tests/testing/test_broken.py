"""Each check catches a class that is broken on purpose, and passes it once it is mended."""

import numpy as np
import pytest

import probops as po
from probops import bijectors, linalg
from probops.testing import check_bijector, check_distribution, check_operator

pytestmark = pytest.mark.cpu_only

N = 3


def spherical(fault=None):
    class Spherical(po.Distribution):
        """A unit normal about `loc`."""

        _ranks = {"loc": 1}
        support = po.formula.real

        def __init__(self, loc):
            super().__init__(loc=loc)
            self._set(_batch_shape=self._joint_batch(), _event_shape=po.Shape([N]))
            if fault == "no batch":
                self._set(_batch_shape=po.Shape([]))

        def _log_density(self, x):
            squares = (x - self.loc) ** 2
            if fault == "dropped axis" and self.loc.ndim > 1 and self.loc.size:
                squares = (x - self.loc[0]) ** 2
            if fault == "wrong axis" and squares.shape[-2:] == (N, N):
                squares = squares.mT
            return -squares.sum(axis=-1) / 2 - N * np.log(2 * np.pi) / 2

        def _draw(self, shape, key):
            rng = np.random.default_rng(int(key[0]))
            if fault == "shared draws":
                rank = len(self.batch_shape)
                shape = shape[: len(shape) - rank] + (1,) * rank
            noise = rng.normal(size=(*shape, N))
            if fault == "mixed-up draws" and self.loc.ndim > 1:
                return (noise + self.loc[::-1]).astype(self.dtype)
            return (noise + self.loc).astype(float if fault == "dtype" else self.dtype)

    return lambda v: Spherical(v(-3, 3, N))


def stretch(fault=None):
    class Stretch(bijectors.Bijector):
        _ranks = {"scale": 1}
        _event = po.Shape([N])

        def __init__(self, scale):
            super().__init__(scale=scale)

        def _on_vectors(self, x, is_inverse, is_jacobian):
            scale = self.scale
            if fault == "dropped axis" and scale.ndim > 1 and scale.size:
                scale = scale[0]
            scale = 1 / scale if is_inverse and fault != "no inverse" else scale
            if not is_jacobian:
                return x * scale
            axis = 0 if fault == "wrong axis" and scale.shape == (N, N) else -1
            return np.log(scale).sum(axis) * (2 if fault == "jacobian" else 1)

    return lambda v: Stretch(v(1, 2, N))


def shifted_outer(fault=None):
    class ShiftedOuter(linalg.LinearOperator):
        """``shift * I + u u'``."""

        _ranks = {"shift": 0, "u": 1}

        def __init__(self, shift, u):
            super().__init__(shift=shift, u=u)
            self._set_shape(N, N)

        def _matvec(self, v):
            shift, terms = self.shift, self.u * v
            if fault == "dropped axis" and shift.size:
                shift = shift.flat[0]
            if fault == "wrong axis" and terms.shape[-2:] == (N, N):
                terms = terms.mT
            return shift[..., None] * v + self.u * terms.sum(axis=-1, keepdims=True)

        def _diagonal(self):
            return self.shift[..., None] + self.u ** (1 if fault == "diagonal" else 2)

    return lambda v: ShiftedOuter(v(1, 2), v(-1, 1, N))


@pytest.mark.parametrize(
    ("check", "factory", "fault", "message"),
    [
        (check_distribution, spherical, "no batch", r"batch_shape is \(\), not \(2,\)"),
        (check_distribution, spherical, "dropped axis", r"log_prob .* member \(1,\) differs"),
        (check_distribution, spherical, "wrong axis", r"log_prob .*\[\(3,\)\]: member"),
        (check_distribution, spherical, "shared draws", "not independent"),
        (check_distribution, spherical, "mixed-up draws", "draws otherwise alone"),
        (check_distribution, spherical, "dtype", "float32 .* draws have dtype float64"),
        (check_bijector, stretch, "dropped axis", r"forward .* member \(1,\) differs"),
        (check_bijector, stretch, "wrong axis", "forward_log_det_jacobian .* member"),
        (check_bijector, stretch, "no inverse", "does not undo"),
        (check_bijector, stretch, "jacobian", "not that of forward"),
        (check_operator, shifted_outer, "dropped axis", r"to_dense .* member \(1,\) differs"),
        (check_operator, shifted_outer, "wrong axis", "to_dense|matvec"),
        (check_operator, shifted_outer, "diagonal", "diagonal .* not the matrix's"),
    ],
)
def test_a_fault_is_caught(check, factory, fault, message):
    with pytest.raises(AssertionError, match=message):
        check(factory(fault))


def test_the_mended_classes_pass():
    check_distribution(spherical())
    check_bijector(stretch())
    check_operator(shifted_outer())


def test_a_mismatch_that_is_let_through_is_caught():
    def forgiving(v):
        loc, scale = v(-1, 1), v(1, 2)
        return po.Normal(loc, 1 if (loc.shape, scale.shape) == ((2,), (3,)) else scale)

    with pytest.raises(AssertionError, match="must raise ShapeError"), po.config(jit=False):
        check_distribution(forgiving)


def test_a_factory_of_another_kind_is_refused():
    with pytest.raises(TypeError, match="must return a LinearOperator"):
        check_operator(spherical())
