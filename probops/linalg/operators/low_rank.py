"""Low-rank matrices, and low-rank updates of other operators."""

from __future__ import annotations

import inspect
from abc import ABC
from typing import Any

import numpy as np

from probops import linalg
from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import (
    by_columns,
    concatenate,
    decompose,
    dot,
    largest,
    matvec,
    symmetric_part,
    transposed,
)
from probops.arrays.sparse import is_sparse
from probops.interop.labels import factor_axes, plain
from probops.kernels.products import is_long
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor
from probops.linalg.factors.definiteness import ASYMMETRIC, DEFINITE, EPS, SEMIDEFINITE, strict
from probops.linalg.factors.dense import Stored
from probops.linalg.factors.long_update import LongUpdate
from probops.linalg.factors.reduction import Reduction
from probops.linalg.factors.scaling import in_range, is_extreme
from probops.linalg.factors.small_updates import score_each
from probops.linalg.factors.update import Update
from probops.linalg.factors.woodbury import Capacitance, Woodbury
from probops.linalg.gradients.cotangents import Cotangent, Total
from probops.linalg.gradients.low_rank import inverted_update, update_gradient
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.block import BlockRow
from probops.linalg.operators.dense import Dense, as_operator, read_matrix
from probops.linalg.operators.diagonal import Diag, Diagonal, Identity
from probops.linalg.operators.low_rank_cholesky import LowRankCholesky
from probops.linalg.operators.views import Inverse
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Axis, Size, same_size
from probops.shapes.sizes import size_sum

# From this rank on, an inverse that serves as a base keeps its rank by Woodbury's identity. Below
# it, the more accurate form is cheap even at several times the rank.
_LEAST_KEPT_RANK = 8
_LEFT, _RIGHT = factor_axes("v")


class Factors(LinearOperator):
    """The arguments of ``base + u @ C @ v.T``, where there may be no base."""

    u = Param(rank=2, axes=_LEFT)
    diag_update = Param(rank=1, axes=[("inner",)], optional=True)
    v = Param(rank=2, axes=_RIGHT, optional=True)
    core = Param(rank=2, axes=[("inner",)] * 2, optional=True)

    def __init__(self, validate: bool, **arguments: Any) -> None:
        owner = type(self).__name__
        if arguments["diag_update"] is not None and arguments["core"] is not None:
            raise ValueError(f"{owner} takes diag_update or core, not both")
        super().__init__(validate=validate, **arguments)
        shapes = {name: vars(self)[name].shape for name in self._given}

        def shared(*axes: tuple[str, int]) -> Size:
            return same_size(owner, *(Axis(n, shapes[n], axis) for n, axis in axes if n in shapes))

        shared(("u", -1), ("diag_update", -1), ("v", -1), ("core", -2), ("core", -1))
        rows = shared(("u", -2), ("base", -2))
        columns = shared(("u" if self.v is None else "v", -2), ("base", -1))
        self._set_shape(rows, columns)

    @cached
    def _base(self) -> LinearOperator | None:
        return as_operator(self, vars(self)["base"]) if "base" in self._given else None

    def _like(self, base: LinearOperator | None, **factors: Any) -> LinearOperator:
        """A `LowRankUpdate`, or with no base a `LowRank`."""
        raise NotImplementedError

    def _on(self, base: LinearOperator | None) -> LinearOperator:
        """The same update of another base."""
        return self._like(base, u=self.u, diag_update=self.diag_update, v=self.v, core=self.core)


class Updated(Factors):
    """With factors and a core that are arrays."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        """An operator or a sparse matrix calls for the class of this name in `effects`."""
        if cls is LowRank or cls is LowRankUpdate:
            names = (
                ("u", "diag_update", "v") if cls is LowRank else ("base", "u", "diag_update", "v")
            )
            given = dict(zip(names, arguments, strict=False)) | options
            if any(_is_structured(given.get(name)) for name in ("u", "v", "core")):
                inspect.signature(cls.__init__).bind(None, *arguments, **options)
                return getattr(linalg.operators.effects, cls.__name__)(**given)
        return super().__new__(cls)

    def __init__(self, validate: bool, **arguments: Any) -> None:
        for name in ("u", "v", "core"):
            if _is_structured(arguments[name]):
                raise TypeError(
                    f"{type(self).__name__}: {name} must be an array in `replace` and in a "
                    "subclass. For an operator or a sparse matrix, build a new operator."
                )
        super().__init__(validate, **arguments)

    @property
    def _holds_matrix(self) -> bool:
        return isinstance(self._base, Dense) and self._base.shape == self.shape

    @property
    def _right(self) -> Array:
        return self.u if self.v is None else self.v

    def _weighted(self, u: Array) -> Array:
        """``u @ C``."""
        if self.core is not None:
            return u @ self.core
        return u if self.diag_update is None else u * self.diag_update[..., None, :]

    def _like(self, base: LinearOperator | None, **factors: Any) -> LinearOperator:
        if base is None:
            return self._derive(LowRank, **factors)
        return self._derive(LowRankUpdate, base=base, **factors)

    def _from_update(self, base: LinearOperator | None, update: Update) -> LinearOperator:
        return self._like(base, u=update.left, diag_update=update.signs, v=update.right)

    def _own_update(self, eps: float = EPS) -> Update:
        """The update without the base's. Only a core has a symmetry that depends on `eps`."""
        key = "update", None if self.core is None else eps
        return self._remember(key, lambda: self._read_update(eps))

    def _read_update(self, eps: float) -> Update:
        xp, u, v = self._xp, self.u, self.v
        if v is not None and not (v.shape == u.shape and (v == u).all()):
            return Update(self._weighted(u), None, v)
        if self.diag_update is not None:
            lengths = xp.sqrt(abs(self.diag_update))[..., None, :]
            return Update.signed(u * lengths, xp.where(self.diag_update < 0, -1.0, 1.0))
        if self.core is None:
            return Update(u, None, None)
        core = Stored(cast(self.core, FLOAT64))
        if not core.is_symmetric(strict(eps)).all():
            return Update(self._weighted(u), None, u)
        root, signs = core.signed_root(eps)
        return Update.signed(u @ cast(root, self.dtype), signs)

    def _split(self, eps: float = EPS) -> tuple[LinearOperator | None, Update]:
        """The innermost base, and all the updates of it as one."""
        base = self._base and _simplest_base(self._base)
        if not isinstance(base, Updated):
            return base, self._own_update(eps)
        innermost, earlier = base._split(eps)
        return innermost, earlier.joined(self._own_update(eps))

    def _over_diagonal(self, eps: float = EPS) -> tuple[Array, Update] | None:
        base, update = self._split(eps)
        if base is None:
            return self._xp.zeros(self._rows, self.dtype), update
        return (base._diagonal(), update) if isinstance(base, Diagonal) else None

    def _reduction(self, eps: float = EPS) -> Reduction:
        parts = self._over_diagonal(eps)
        assert parts is not None
        return self._remember(("reduction", eps), lambda: Reduction(*parts))

    def _matvec(self, v: Array) -> Array:
        inner = matvec(transposed(self._right), v)
        if self.core is not None:
            inner = matvec(self.core, inner)
        product = matvec(self.u, inner if self.diag_update is None else inner * self.diag_update)
        return product if self._base is None else product + self._base._matvec(v)

    def _transpose(self) -> LinearOperator:
        return self._like(
            self._base and self._base.T,
            u=self._right,
            diag_update=self.diag_update,
            v=None if self.v is None else self.u,
            core=None if self.core is None else transposed(self.core),
        )

    def _entries(self, rows: Array, columns: Array) -> Array:
        product = self._weighted(self.u[..., rows, :]) @ transposed(self._right[..., columns, :])
        return product if self._base is None else product + self._base._entries(rows, columns)

    def _diagonal(self) -> Array:
        size = min(self._rows, self._columns)
        product = dot(self._weighted(self.u[..., :size, :]), self._right[..., :size, :])
        return product if self._base is None else product + self._base._diagonal()

    def _scaled(self, multiplier: Array) -> LinearOperator:
        base = self._base and self._base._scaled(multiplier)
        if self.core is not None:
            core = multiplier[..., None, None] * self.core
            return self._like(base, u=self.u, v=self.v, core=core)
        ones = self._xp.ones(self.u.shape[-1], self.dtype)
        weights = ones if self.diag_update is None else self.diag_update
        return self._like(base, u=self.u, v=self.v, diag_update=multiplier[..., None] * weights)

    def _magnitude(self) -> Array | None:
        """Over a diagonal, the factorisations give each row a unit of its own."""
        base, update = self._split()
        size = None if base is None else base._magnitude()
        if size is None or not is_extreme(size).any():
            return None
        left, right = (largest(side, (-2, -1)) for side in update.sides())
        return self._xp.maximum(size, left * right)

    def _factorise(self) -> Factor:
        if parts := self._over_diagonal():
            return Woodbury.attempt(*parts, self._reduction) or self._reduction()
        if not (capacitance := self._capacitance):
            return super()._factorise()
        if structured := capacitance.factor(self._matvec):
            return structured
        whole = super()._factorise()
        if not capacitance.is_singular.any():
            return whole
        return FunctionFactor(lambda: whole.logdet.zero_where(capacitance.is_singular), whole.solve)

    @cached
    def _capacitance(self) -> Capacitance | None:
        """If there is a regular base, and solving through it spares forming the matrix."""
        base, update = self._split()
        if base is None or type(base) is Dense or base._is_singular.any():
            return None
        return Capacitance(base, update)

    def _quick_score(self, x: Array, centre: Array) -> tuple[Array, Array] | None:
        if type(self._base) is Diag and self._given.keys() == {"base", "u"}:
            d, w = self._base.diag, self.u  # As they are, in either dtype.
        elif (parts := self._precise._over_diagonal()) and parts[1].is_semidefinite:
            d, w = parts[0], parts[1].left
        else:
            return None
        if is_long(w) and x.shape == centre.shape == d.shape == w.shape[:1]:
            return self._remember("long", lambda: LongUpdate(d, w)).score(x, centre)
        return score_each(d, w, x, centre)

    def _is_semidefinite(self) -> bool:
        base, update = self._split(self._eps)
        return base is not None and update.is_semidefinite and base._is_semidefinite()

    def _inverse_diagonal(self) -> Array | None:
        base = self._split()[0]
        if base and base._structure and isinstance(inverse := self._inverted(), Total):
            return inverse.diagonal()
        return super()._inverse_diagonal()

    def _explicit_inverse(self) -> LinearOperator | None:
        if self._over_diagonal() is None:
            return None
        diagonal, u, core = self._precise._reduction().inverse()
        return self._like(self._derive(Diag, diag=diagonal), u=u, core=core)

    @cached
    def _inverse_as_update(self) -> LinearOperator | None:
        """Of the same rank, by Woodbury's identity, unless the base is near singular."""
        capacitance = self._capacitance
        if not capacitance or not capacitance.can_invert():
            return None
        base, update = capacitance.base, self._split()[1]
        # Orthogonal columns cannot cancel each other in the next step, as the identity's own do.
        u, left = _orthogonal(capacitance.solved, base)
        core = -left @ capacitance.inverse
        if update.right is None and base._symmetry(strict(self._eps)):
            core = (core * update.all_signs()[..., None, :]) @ transposed(left)
            values, vectors = decompose("eigh", symmetric_part(core))
            return self._like(base._inverse(), u=u @ vectors, diag_update=values)
        batch = tuple(base.batch_shape)
        v, right = _orthogonal(by_columns(base.T._factor.solve, batch, capacitance.right), base)
        left, values, right = decompose("svd", core @ transposed(right))
        return self._like(base._inverse(), u=u @ left, diag_update=values, v=v @ transposed(right))

    def _symmetry(self, eps: float) -> bool | None:
        base, update = self._split(eps)
        symmetry = True if base is None else base._symmetry(eps)
        if update.right is None:
            return symmetry
        if not symmetry:
            return None
        return bool(update.is_symmetric(eps).all())

    def _symmetric_split(self, eps: float) -> tuple[LinearOperator, Update] | None:
        """`_split`, with zeros for no base and an update of one factor, if that is symmetric."""
        base, update = self._split(eps)
        if update.right is not None:
            if not update.is_symmetric(eps).all():
                return None
            update = update.symmetrised()
        return base or self._derive(Diag, diag=self._xp.zeros(self._rows)), update

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array | None:
        parts = self._symmetric_split(eps)
        if parts is None:
            return self._mixed_definiteness(eps)
        base, update = parts
        levels = base._known_definiteness(eps)
        is_definite = levels is not None and (levels == DEFINITE).all()
        if is_definite and update.signs is None:
            return levels
        if isinstance(base, Diagonal):
            return self._symmetric_reduction(base, update, eps).definiteness(eps)
        if is_definite:
            levels = _whitened(base, update, eps)._known_definiteness(eps)
            is_singular = self._capacitance.is_singular if self._capacitance else False
            return self._xp.minimum(levels, DEFINITE - is_singular)
        return self._stored.definiteness(eps) if isinstance(base, Dense) else None

    def _mixed_definiteness(self, eps: float) -> Array | None:
        """Where the update is asymmetric in some members. The others have levels of their own."""
        base, update = self._split(eps)
        if base is not None and not base._symmetry(eps):
            return None
        is_symmetric = update.is_symmetric(eps)
        if not is_symmetric.any():
            return self._xp.asarray(ASYMMETRIC)
        levels = self._from_update(base, update.symmetrised())._known_definiteness(eps)
        return None if levels is None else self._xp.where(is_symmetric, levels, ASYMMETRIC)

    def _symmetric_reduction(self, base: LinearOperator, update: Update, eps: float) -> Reduction:
        if self._split(eps)[1].right is None:
            return self._reduction(eps)
        return Reduction(base._diagonal(), update)

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        parts = self._symmetric_split(eps)
        levels = parts and parts[0]._known_definiteness(eps)
        if parts is None or levels is None:
            return super()._root(eps)
        base, update = parts
        if update.signs is None and (levels >= SEMIDEFINITE).all():
            factor = self._derive(Dense, matrix=update.left)
            if self._base is None:
                return factor
            return self._derive(BlockRow, operators=(base._root(eps), factor))
        if isinstance(base, Diagonal):
            diagonal, u, v, rest = self._symmetric_reduction(base, update, eps).root(eps)
            square = self._like(self._derive(Diag, diag=diagonal), u=u, v=v)
            return self._derive(BlockRow, operators=(square, self._derive(Dense, matrix=rest)))
        if (levels == DEFINITE).all():
            return base._root(eps) @ _whitened(base, update, eps)._root(eps)
        return super()._root(eps)

    def _root_columns(self) -> Size:
        if any(factor is not None for factor in (self.diag_update, self.v, self.core)):
            return None
        if self._base is None or isinstance(self._base, Diagonal | Dense):
            return size_sum([self._rows if self._base else 0, self.u.shape[-1]])
        return None

    def _cholesky(self, eps: float) -> LinearOperator:
        parts = self._symmetric_split(eps)
        if parts is None or not isinstance(parts[0], Diagonal):
            return super()._cholesky(eps)
        return self._derive(LowRankCholesky, operator=self, lower=True)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return update_gradient(self, g, keys)

    def _inverted(self) -> Cotangent:
        return inverted_update(self)

    def _gram(self) -> LinearOperator | None:
        # (B + L R') (B + L R')' is B B' + [B R, L] [[0, I], [I, R' R]] [B R, L]'.
        xp, left, right = self._xp, self._weighted(self.u), self._right
        inner = transposed(right) @ right
        if self._base is None:
            return self._like(None, u=left, core=inner)
        base = self._base._gram()
        if base is None:
            return None
        identity = xp.eye(left.shape[-1], dtype=self.dtype)
        upper, lower = concatenate([0 * identity, identity], 2), concatenate([identity, inner], 2)
        core = concatenate([transposed(upper), transposed(lower)], 2)
        return self._like(base, u=concatenate([self._base @ right, left], 2), core=core)


def _is_structured(value: Any) -> bool:
    return (
        value is not None
        and type(value) is not np.ndarray
        and (isinstance(value, LinearOperator) or is_sparse(value))
    )


def _orthogonal(solved: Array, base: LinearOperator) -> tuple[Array, Array]:
    """The QR factorisation of solutions, in a diagonal base's units so that no row drowns."""
    units = abs(base._values[..., None]) ** 0.5 if isinstance(base, Diagonal) else 1.0
    q, r = decompose("qr", solved * units)
    return q / units, r


def _simplest_base(base: LinearOperator) -> LinearOperator:
    """The most accurate form of an inverse has a multiple of the rank, which nesting compounds."""
    inner = base.operator if isinstance(base, Inverse) and base.dtype == FLOAT64 else None
    if isinstance(inner, Updated) and inner._split()[1].rank >= _LEAST_KEPT_RANK:
        return inner._inverse_as_update or base._simplest()
    return base._simplest()


def _whitened(base: LinearOperator, update: Update, eps: float) -> LinearOperator:
    """``I + T S T'`` such that, with ``R`` the base's root, ``R (I + T S T') R'`` is the whole."""
    root = base._root(eps)
    factor = root.T @ (base._inverse() @ update.left)
    return base._derive(
        LowRankUpdate, base=Identity(root._columns), u=factor, diag_update=update.signs
    )


class LowRank(Updated, ABC):
    """``u @ C @ v.T``; the arguments are those of `LowRankUpdate`.

    Examples
    --------
    >>> linalg.LowRank([[1], [2]], diag_update=[3]).to_dense()
    array([[ 3.,  6.],
           [ 6., 12.]])
    """

    def __init__(
        self,
        u: ArrayLike,
        diag_update: ArrayLike | None = None,
        v: ArrayLike | None = None,
        *,
        core: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(validate, u=u, diag_update=diag_update, v=v, core=core)


class LowRankUpdate(Updated, ABC):
    """``base + u @ C @ v.T``.

    Over a diagonal base, solves, determinants and roots take ``O(n k^2)`` time, and are as accurate
    as the whole matrix allows, even where the base alone is singular.

    Parameters
    ----------
    base
        An operator or a matrix, of shape ``(..., m, n)``.
    u
        Of shape ``(..., m, k)``; ``k`` may be 0 or exceed ``m``. It may be an operator or a sparse
        matrix, such as the indicators of a mixed model's groups, and so may `v` and `core`.
    diag_update
        The diagonal of ``C``, of shape ``(..., k)`` and of any signs. By default ``C`` is the
        identity.
    v
        Of shape ``(..., n, k)``; by default `u`.
    core
        The whole of ``C``, of shape ``(..., k, k)``, in place of `diag_update`.
    validate
        ``False`` neither checks nor copies the arrays, and a singular solve gives NaN.

    Examples
    --------
    >>> op = linalg.LowRankUpdate(linalg.Diag([0, 1]), [[1], [1]])
    >>> op.solve([1, 3]).round(12)
    array([-1.,  2.])
    """

    base = Param(rank=2, axes=plain(2))

    def __init__(
        self,
        base: LinearOperator | ArrayLike,
        u: ArrayLike,
        diag_update: ArrayLike | None = None,
        v: ArrayLike | None = None,
        *,
        core: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        base = read_matrix(base, validate)
        super().__init__(validate, base=base, u=u, diag_update=diag_update, v=v, core=core)
