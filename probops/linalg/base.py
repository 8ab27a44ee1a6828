"""The interface of every linear operator: shape checks, broadcasting and the dense fallback."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from probops import linalg  # Its classes are built on this one, so only calls may look them up.
from probops.arrays.devices import (
    FLOAT64,
    Array,
    as_result,
    first_index,
    full,
    move,
    quiet,
)
from probops.arrays.inputs import ArrayLike, Operand
from probops.arrays.matrices import matvec, transposed
from probops.arrays.sparse import is_sparse
from probops.formula.domains import real
from probops.interop.labels import COLUMNS, ROWS
from probops.linalg.factors.base import Factor, LogDet
from probops.linalg.factors.definiteness import (
    ASYMMETRIC,
    DEFINITE,
    EPS,
    SEMIDEFINITE,
    member,
    require_definiteness,
)
from probops.linalg.factors.dense import Stored
from probops.linalg.factors.scaling import (
    Rescaled,
    in_range,
    is_extreme,
    power_of_two,
    units_of,
    without_overflow,
)
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Inverted, Keys
from probops.linalg.operands import apply, check_solver, matrix_for_pandas
from probops.linalg.rounding import Rounded
from probops.linalg.unit_products import diagonal_by_products, entries_by_products
from probops.objects import attachments
from probops.objects.base import Parametrized
from probops.objects.calls import Call
from probops.runtime.caching import cached
from probops.shapes import Axis, Shape, ShapeError, Size, Spec, square_size
from probops.shapes.sizes import may_equal, smaller_size

if TYPE_CHECKING:
    from probops.linalg import CG, Lanczos
    from probops.linalg.conditioning.blocks import Blocks
    from probops.linalg.factors.update import Update
    from probops.linalg.structure import Structure

Result = TypeVar("Result")

DENSE_LIMIT = 2**26
"""The most entries, over the whole batch, of a matrix that is formed for want of a better rule."""
# 4 GB, which a factorisation needs a few times over.
_STORABLE = 2**29


class TooLarge(ValueError):
    """The dense fallback was refused."""

    def with_solver(self, method: str, solver: str) -> TooLarge:
        return TooLarge(
            f"{self} If it is positive definite, {method} can take solver=linalg.{solver}()."
        )


class LinearOperator(Rounded):
    """A batch of real matrices, known by their structure instead of their entries.

    A subclass passes its arguments to this constructor, calls `_set_shape` and defines `_matvec`.
    Every other hook has a default that works from products, or densely up to `DENSE_LIMIT`.
    Hooks take vectors along the last axis, of the operator's dtype, and may leave batch axes of
    their results unbroadcast. Those that factorise are called on a float64 copy.
    """

    __array_ufunc__ = None
    __pandas_priority__ = 5000

    _is_open = True
    _rows: int
    _columns: int

    def __init__(self, *, validate: bool = True, **arguments: Any) -> None:
        super().__init__(validate=validate, **arguments)
        for name, value in self._given.items():
            if isinstance(value, Operand) and self._checks(name):
                real._check(type(self).__name__, name, {name: self._checked_entries(name)})

    def _checked_entries(self, name: str) -> Array:
        """Those of an array argument that are read, and so must be finite."""
        return vars(self)[name]

    def _set_shape(
        self, rows: Size, columns: Size, batches: Mapping[str, Any] | None = None
    ) -> None:
        """Declare the matrices' size. The batch is that of the arrays, the parts and `batches`."""
        self._set(_rows=rows, _columns=columns, _batch_shape=self._joint_batch(**(batches or {})))
        if not self._is_abstract and not self.shape.is_fully_defined:
            self._set(_is_abstract=True)  # A free size makes a placeholder of any operator.

    def _is_bare(self) -> bool:
        return False  # `_set_shape` can be told of a batch.

    def _core_shape(self) -> Shape:
        return Shape([self._rows, self._columns])

    @property
    def shape(self) -> Shape:
        """``batch_shape + (rows, columns)``."""
        return self._batch_shape + self._core_shape()

    @property
    @quiet
    def is_symmetric(self) -> bool | None:
        """Whether every member is symmetric, or ``None`` if the structure does not tell."""
        if not may_equal(self._rows, self._columns):
            return False
        return None if self._is_abstract else self._precise._symmetry(self._eps)

    @property
    @quiet
    def is_positive_definite(self) -> bool | None:
        """Whether every member is symmetric and positive definite, or ``None`` if not known."""
        if self.is_symmetric is False:
            return False
        try:
            levels = None if self._is_abstract else self._precise._known_definiteness(self._eps)
        except TooLarge:  # Only forming a part could tell.
            return None
        return None if levels is None else bool((levels == DEFINITE).all())

    @property
    def T(self) -> LinearOperator:
        """The transpose."""
        return self._other_transpose or self

    def matvec(self, v: ArrayLike) -> Array:
        """The products with a batch of vectors along the last axis."""
        return apply(self, "matvec", "v", v, "vectors")

    def solvevec(self, v: ArrayLike, *, solver: CG | None = None) -> Array:
        """The solutions for a batch of vectors along the last axis; exact without a `solver`."""
        return apply(self, "solvevec", "v", v, "vectors", solver)

    def solve(self, b: ArrayLike, *, solver: CG | None = None) -> Array:
        """The solution of ``self @ x == b``. As in NumPy, only a 1-D `b` is a vector.

        Examples
        --------
        >>> linalg.Diag([[1, 2], [4, 8]]).solve([4, 4])
        array([[4. , 2. ],
               [1. , 0.5]])
        """
        return apply(self, "solve", "b", b, "columns", solver)

    def inv_quad(self, v: ArrayLike, *, solver: CG | None = None) -> Array:
        """``v @ inverse @ v`` for a batch of vectors along the last axis."""
        return apply(self, "inv_quad", "v", v, "vectors", solver)

    def slogdet(self) -> tuple[Array, Array]:
        """The sign of the determinant and the logarithm of its size, as in NumPy."""
        self._require_square("slogdet")
        shapes = [self.batch_shape] * 2
        return LogDet(*Call(self, "slogdet").results(shapes, self._signed_logdet))

    def logdet(self, *, solver: Lanczos | None = None) -> Array:
        """The log determinant: NaN where the determinant is negative, ``-inf`` where it is 0."""
        self._require_square("logdet")
        if solver is not None:
            check_solver("logdet", solver, linalg.Lanczos)
            return solver.estimate(self).value

        def compute() -> Array:
            try:
                sign, size = self._signed_logdet()
            except TooLarge as refusal:
                raise refusal.with_solver("logdet", "Lanczos") from None
            return self._xp.where(sign < 0, np.nan, 1.0) * size

        return Call(self, "logdet").result(self.batch_shape, compute)

    def diagonal(self) -> Array:
        """The main diagonal of each member."""
        shape = self.batch_shape + [smaller_size(self._rows, self._columns)]
        return Call(self, "diagonal").result(shape, self._main_diagonal)

    def trace(self) -> Array:
        """The sum of the main diagonal."""
        return Call(self, "trace").result(
            self.batch_shape, lambda: self._main_diagonal().sum(axis=-1, dtype=np.float64)
        )

    def to_dense(self) -> Array:
        """The entries, as a new array of shape `shape`."""

        def compute() -> Array:
            return linalg.traced.methods.dense(self._precise) if self._is_traced else self._dense()

        return Call(self, "to_dense").result(self.shape, compute)

    @quiet
    def inverse(self) -> LinearOperator:
        """The inverse, as an operator whose products are this one's solves."""
        self._require_square("inverse")
        if self._lacks_values:
            return linalg.collapse.settled(LinearOperator._inverse(self))
        if self._checks():
            self._precise._require_regular(f"{type(self).__name__}.inverse")
        return linalg.collapse.settled(self._inverse())

    def root(self) -> LinearOperator:
        """An operator, perhaps rectangular, such that ``root @ root.T`` is this one."""
        return self._checked_root("root", SEMIDEFINITE, linalg.traced.roots.root)

    def cholesky(self) -> LinearOperator:
        """The lower triangular root."""
        return self._checked_root("cholesky", DEFINITE, linalg.traced.roots.cholesky)

    def as_scipy(self) -> Any:
        """This operator, which must have no batch, for `scipy.sparse.linalg`."""
        from scipy.sparse.linalg import LinearOperator as SciPyOperator

        if self._is_abstract:
            source = "traced arrays; write op @ x" if self._is_traced else "a Spec"
            raise TypeError(f"as_scipy needs values, but {self!r} is built from {source}")
        if self.batch_shape:
            raise ShapeError(f"as_scipy takes one matrix, not shape {self.shape}; index the batch")

        def on_host(op: LinearOperator) -> Callable[[Array], Array]:
            return lambda x: move(op @ move(x, self.device), "cpu")

        forward, backward = on_host(self), on_host(self.T)
        return SciPyOperator(tuple(self.shape), forward, backward, forward, self.dtype, backward)

    def plot(self, ax: Any = None) -> Any:
        """Draw a heat map with Matplotlib, which the extra ``plot`` installs, and return the axes.

        Of a large matrix only evenly spaced rows and columns are computed, and of a batch the first
        member. The title says so.
        """
        return attachments.plot_operator(self, ax)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, LinearOperator) or is_sparse(other):
            return linalg.algebra.compose(self, other)
        if isinstance(other, Parametrized):  # A normal distribution knows its own image.
            return NotImplemented
        return apply(self, "matmul", "x", other, "columns")

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return linalg.algebra.compose(other, self)
        return apply(self, "matmul", "x", other, "rows")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """An opaque object, so that nothing turns dense unasked, except for pandas' ``dot``.

        That ignores `__pandas_priority__`, and knows no other way to ask for ``frame @ op``.
        """
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        if caller.f_code.co_name == "dot" and module.startswith("pandas."):
            return matrix_for_pandas(self, caller.f_locals["self"])
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def __add__(self, other: Any) -> Any:
        return linalg.add(self, other)

    def __radd__(self, other: Any) -> Any:
        return linalg.add(other, self)

    def __sub__(self, other: Any) -> Any:
        return linalg.add(self, other, alpha=-1)

    def __rsub__(self, other: Any) -> Any:
        return linalg.add(other, self, alpha=-1)

    def __mul__(self, multiplier: ArrayLike) -> LinearOperator:
        return linalg.algebra.scale(self, multiplier)

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> LinearOperator:
        return linalg.algebra.divide(self, divisor)

    def __neg__(self) -> LinearOperator:
        return self * -1

    # The hooks.

    @property
    def _holds_matrix(self) -> bool:
        """Whether a matrix of this size is stored already, so that `DENSE_LIMIT` does not apply."""
        return False

    def _matvec(self, v: Array) -> Array:
        """The products, as a new array."""
        raise NotImplementedError(f"{type(self).__name__} defines no product, _matvec")

    def _transpose(self) -> LinearOperator:
        return self._derive(linalg.operators.views.Transpose, operator=self)

    def _rmatvec(self, v: Array) -> Array:
        """The products with the transpose, for an operator that has no `_transpose`."""
        return matvec(transposed(self._fallback("a transpose")), v)

    def _entries(self, rows: Array, columns: Array) -> Array:
        """The submatrix at two vectors of indices."""
        return entries_by_products(self, rows, columns)

    def _dense(self) -> Array:
        """The matrices, whatever their size. They may be the operator's own array."""
        return self._entries(self._xp.arange(self._rows), self._xp.arange(self._columns))

    def _diagonal(self) -> Array:
        return diagonal_by_products(self)

    def _magnitude(self) -> Array | None:
        """The rough size of each member's entries, if that is cheap to tell and worth removing."""
        return None

    def _factorise(self) -> Factor:
        return self._structure._factor if self._structure else self._stored.factor

    def _inverse(self) -> LinearOperator:
        return self._derive(linalg.operators.views.Inverse, operator=self)

    def _explicit_inverse(self) -> LinearOperator | None:
        """The inverse in a form whose entries need no solves."""
        return None

    def _inverse_diagonal(self) -> Array | None:
        """That of the inverse, if it takes no solve for each entry."""
        if explicit := self._explicit_inverse():
            return explicit._diagonal()
        return self._structure and self._structure._inverse_diagonal()

    def _symmetry(self, eps: float) -> bool | None:
        """Of a square operator whose entries were rounded to `eps`."""
        return None

    def _is_semidefinite(self) -> bool:
        """Whether its parts show that every member is at least that, with nothing factorised."""
        return bool(self._structure and self._structure._is_semidefinite())

    def _known_definiteness(self, eps: float) -> Array | None:
        """Each member's definiteness, if that can be had without forming the matrix."""
        return self._structure and self._structure._known_definiteness(eps)

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        """NaN in a member that has none."""
        if self._structure and self._structure._has_root(eps):
            return self._derive(linalg.operators.root.Root, operator=self, is_transposed=False)
        root, signs = self._stored.signed_root(eps)
        is_asymmetric = ~self._stored.is_symmetric(eps)[..., None, None]
        root = self._xp.where(is_asymmetric | (signs[..., None, :] < 0), np.nan, root)
        return self._derive(linalg.Dense, matrix=root)

    def _root_columns(self) -> Size:
        """Those of `_root` where the parts are semidefinite, or ``None`` if values decide."""
        return None

    @in_range(1 / 2)
    def _cholesky(self, eps: float) -> LinearOperator:
        if (simplest := self._simplest()) is not self:
            return simplest._cholesky(eps)
        if self._structure and self._structure._is_root_triangular:
            return self._root(eps)
        is_symmetric = self._stored.is_symmetric(eps)[..., None, None]
        lower = self._xp.where(is_symmetric, self._stored.lower, np.nan)
        return self._derive(linalg.Triangular, matrix=lower)

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._derive(linalg.operators.views.Scaled, operator=self, multiplier=multiplier)

    def _gram(self) -> LinearOperator | None:
        """``self @ self.T`` in a form with better rules than the product's."""
        return None

    def _quick_score(self, x: Array, centre: Array) -> tuple[Array, Array] | None:
        """``inv_quad(x - centre)`` and `logdet` at once, if that shows every member definite."""
        return None

    @property
    def _structure(self) -> Structure | None:
        """The same matrix as a series or a sparse matrix, to which the default hooks then turn."""
        return None

    def _simplest(self) -> LinearOperator:
        """The same matrix, as a diagonal or a low-rank update of one if it is that."""
        return self

    def _over_diagonal(self, eps: float = EPS) -> tuple[Array, Update] | None:
        """The diagonal and the update, if this is a low-rank update of a diagonal or of nothing."""
        return None

    def _own_blocks(self) -> Blocks | None:
        """Of a symmetric operator whose marginals and conditionals keep its structure."""
        return self._structure._blocks(self) if self._structure else None

    def _restricted(self, indices: Array) -> LinearOperator | None:
        """The square block at these indices, if that is an operator of the same kind."""
        return None

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        """From the derivative by the entries to those by `keys`, which may keep `g`'s batch."""
        raise NotImplementedError(
            f"{type(self).__name__} defines no _gradient, so there is none by {keys[0]!r}; "
            "leave its keys out of wrt"
        )

    def _inverted(self) -> Cotangent:
        """The derivative of the log determinant by the entries."""
        return self._structure._inverted() if self._structure else Inverted(self)

    def _logdet_gradient(self, weights: Array, keys: Keys) -> Gradients:
        """For weights of the batch's shape."""
        return self._gradient(self._inverted().scaled(weights), keys)

    # What the hooks build on.

    @property
    def _xp(self) -> Any:
        self._check_gpu()
        return self._placement.xp

    @property
    def _lacks_values(self) -> bool:
        """Whether no hook can run. Those that only rearrange arrays can on traced ones."""
        return self._is_abstract and not self._is_traced

    def _signed_logdet(self) -> LogDet:
        return linalg.traced.methods.slogdet(self._precise)

    def _main_diagonal(self) -> Array:
        return linalg.traced.methods.diagonal(self._precise if self._is_traced else self)

    def _apart(self, compute: Callable[[Self], Result]) -> Result:
        """`compute` of a detached copy, whose result can be cached here without making a cycle."""
        copy, memo = self._detached(), vars(self)["_memo"]
        result = compute(copy)
        memo.update(vars(copy)["_memo"])
        vars(self).update(vars(copy), _memo=memo)
        return result

    @cached
    def _other_transpose(self) -> LinearOperator | None:
        """The transpose, unless that is this operator itself."""

        def transpose(op: LinearOperator) -> LinearOperator | None:
            result = LinearOperator._transpose(op) if op._lacks_values else op._transpose()
            if op._marks and result is not op:
                swapped = {ROWS: COLUMNS, COLUMNS: ROWS}
                result._set(_marks={swapped.get(k, k): mark for k, mark in op._marks.items()})
            return None if result is op else result

        return self._apart(transpose)

    @cached
    def _factor(self) -> Factor:
        if self._balanced:
            inner, root = self._balanced
            return Rescaled(inner._factor, root, self._rows)
        return self._apart(lambda op: op._factorise())

    @cached
    def _balanced(self) -> tuple[LinearOperator, Array] | None:
        """If the entries are near an end of the range: ``self / root**2``, and ``root``."""
        is_exempt = self.dtype != FLOAT64 or self._is_traced or not (self._rows and self._columns)
        size = None if is_exempt else self._magnitude()
        if size is None or not is_extreme(size := self._xp.asarray(size)).any():
            return None
        root = self._xp.asarray(power_of_two(self._xp.sqrt(units_of(size))))
        inner = self._apart(lambda op: op._scaled(self._xp.asarray(1 / root / root)))
        inner._set(_balanced=None)
        return inner, root

    @cached
    def _logdet(self) -> LogDet:
        return self._factor.logdet

    @property
    def _is_singular(self) -> Array:
        return self._xp.asarray(self._logdet.sign == 0)

    @cached
    def _stored(self) -> Stored:
        return Stored(self._fallback("a factorisation"))

    @in_range(0)
    def _definiteness(self, eps: float) -> Array:
        def compute() -> Array:
            if self._rows != self._columns:
                return self._xp.asarray(ASYMMETRIC)
            known = self._known_definiteness(eps)
            return self._stored.definiteness(eps) if known is None else known

        return self._remember(("definiteness", eps), compute)

    def _spread(self, batch: Shape) -> LinearOperator:
        """The same matrices, over a batch that this one's broadcasts to."""
        if batch == self.batch_shape:
            return self
        return self._scaled(self._xp.broadcast_to(self._xp.ones((), self.dtype), tuple(batch)))

    def _fallback(self, purpose: str) -> Array:
        """`_dense`, for a caller who did not ask for the matrix."""
        self._require_room(self.shape.size, purpose)
        return self._dense()

    def _require_room(self, entries: int, purpose: str) -> None:
        if entries <= DENSE_LIMIT or self._holds_matrix:
            return
        can_store = self.shape.size <= _STORABLE
        remedy = " To store it anyway, use linalg.Dense(op.to_dense())." if can_store else ""
        raise TooLarge(
            f"an operator of shape {self.shape} has no structured rule for {purpose}, and is past "
            f"the dense fallback's {DENSE_LIMIT:,} entries.{remedy}"
        )

    def _full(self, array: Array, *event: int, lead: tuple[int, ...] = ()) -> Array:
        """A new array of this operator's dtype, over its whole batch."""
        shape = (*lead, *self.batch_shape, *event)
        return as_result(full(self._xp.asarray(array), shape, self.dtype))

    def _spec(self, *core: Size) -> Spec:
        return Spec(self.batch_shape + core, self.dtype)

    def _require_square(self, method: str) -> Size:
        if self._rows == self._columns:
            return self._rows
        name, shape, _ = self._axis("the operator", -1)
        return square_size(f"{type(self).__name__}.{method}", name, shape)

    def _require_regular(self, owner: str) -> None:
        def check() -> None:
            index = first_index(self._xp.broadcast_to(self._is_singular, tuple(self.batch_shape)))
            if index is not None:
                raise np.linalg.LinAlgError(f"{owner}: the matrix{member(index)} is singular")

        self._remember("regular", check)

    def _require_definiteness(
        self, least: int, subject: str, advice: Mapping[int, str] = {}
    ) -> None:
        if least == SEMIDEFINITE and self._precise._is_semidefinite():
            return
        levels = self._xp.asarray(self._precise._definiteness(self._eps))
        require_definiteness(
            self._xp.broadcast_to(levels, tuple(self.batch_shape)), least, subject, advice
        )

    @quiet
    def _checked_root(
        self, method: str, least: int, build: Callable[[LinearOperator, float], LinearOperator]
    ) -> LinearOperator:
        size = self._require_square(method)
        if self._lacks_values:
            columns = self._root_columns() if method == "root" else size
            return self._derive(linalg.Dense, matrix=self._spec(size, columns))
        if self._checks():
            self._require_definiteness(least, f"{type(self).__name__}.{method}: the matrix")

        def compute() -> LinearOperator:
            return self._precise._apart(lambda op: build(op, self._eps))._at(self._placement)

        return self._remember(method, compute)

    def _solved(self, owner: str, x: Array, validate: bool, quadratic: bool) -> Array:
        """`solvevec` or `inv_quad`. A singular member raises, or without `validate` gives NaN."""
        result = without_overflow(self._factor, x, quadratic)
        if validate:
            self._require_regular(owner)
            return result
        is_singular = self._is_singular if quadratic else self._is_singular[..., None]
        return self._xp.where(is_singular, np.nan, result)

    def _axis(self, name: str, axis: int) -> Axis:
        """Its rows (-2) or columns (-1), for a check of shapes."""
        return Axis(name, self._core_shape() if self.batch_shape.rank is None else self.shape, axis)

    def _shapes(self) -> dict[str, Any]:
        return {"shape": self.shape}
