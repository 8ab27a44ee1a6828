"""`LowRank` and `LowRankUpdate` where a factor or the core is a sparse matrix or an operator.

The public constructors return these classes, which share none of the rules for dense factors.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probops import linalg
from probops.arrays.devices import Array, move
from probops.arrays.matrices import sum_to
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor
from probops.linalg.factors.definiteness import SEMIDEFINITE
from probops.linalg.gradients.cotangents import Cotangent, Entries, OnDiagonal, Outer
from probops.linalg.gradients.pullbacks import Gradients, Keys, added, of_part, pull, pull_part
from probops.linalg.operators import low_rank
from probops.linalg.operators.block import BlockRow
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.dense import as_operator, read_matrix
from probops.linalg.operators.diagonal import Diag, Identity
from probops.linalg.operators.views import Inverse, Scaled
from probops.linalg.sparse.matrices import (
    each,
    has_sparse_form,
    is_sparse_kind,
    matrices_of,
    mirrored,
    times,
)
from probops.linalg.sparse.mixed import CORE, LEFT, MULTIPLIER, RIGHT, mixed_of
from probops.linalg.structure import Structure
from probops.runtime.caching import cached
from probops.runtime.publishing import public


class Effects(low_rank.Factors):
    def __init__(self, *, validate: bool = True, **arguments: Any) -> None:
        unset = dict.fromkeys(("diag_update", "v", "core"))
        super().__init__(
            validate, **{k: read_matrix(own, validate) for k, own in (unset | arguments).items()}
        )

    def _recipe(self) -> Callable[[], Any]:
        build: Any = super()._recipe()
        return partial(public(getattr(low_rank, type(self).__name__)), **build.keywords)

    def _like(self, base: LinearOperator | None, **factors: Any) -> LinearOperator:
        if base is None:
            return self._derive(LowRank, **factors)
        return self._derive(LowRankUpdate, base=base, **factors)

    @cached
    def _effect(self) -> tuple[LinearOperator, LinearOperator, LinearOperator]:
        """The left factor, the core and the right factor."""
        u = as_operator(self, self.u)
        if self.core is not None:
            core = as_operator(self, self.core)
        elif self.diag_update is not None:
            core = self._derive(Diag, diag=self.diag_update)
        else:
            core = self._derive(Identity, n=u._columns)
        return u, core, u if self.v is None else as_operator(self, self.v)

    @property
    def _is_mirrored(self) -> bool:
        return self.v is None or self._effect[0]._equals(self._effect[2])

    @cached
    def _product(self) -> LinearOperator:
        u, core, v = self._effect
        return self._derive(Composition, operators=(u, core, v.T))

    def _with_base(self, update: Array, of_base: Callable[[LinearOperator], Array]) -> Array:
        return update if self._base is None else update + of_base(self._base)

    def _matvec(self, v: Array) -> Array:
        return self._with_base(self._product._matvec(v), lambda base: base._matvec(v))

    def _transpose(self) -> LinearOperator:
        u, v = (self.u, None) if self.v is None else (self.v, self.u)
        core = None if self.core is None else self._effect[1].T
        return self._like(
            self._base and self._base.T, u=u, diag_update=self.diag_update, v=v, core=core
        )

    def _diagonal(self) -> Array:
        u, core, _ = self._effect
        if not (has_sparse_form(u) and self._is_mirrored and u.shape.size):
            return self._formed._diagonal()
        index, columns = np.arange(self._rows), matrices_of(u.T)
        entries = times(mirrored(times(partial(_entries_at, core._precise), columns)), columns)
        update = self._xp.asarray(entries(index, index), self.dtype)
        return self._with_base(update, lambda base: base._diagonal())

    def _scaled(self, multiplier: Array) -> LinearOperator:
        base, core = self._base and self._base._scaled(multiplier), self._effect[1]
        if self.core is not None:
            return self._like(base, u=self.u, v=self.v, core=core._scaled(multiplier))
        weights = multiplier[..., None] * core._diagonal()
        return self._like(base, u=self.u, v=self.v, diag_update=weights)

    @cached
    def _formed(self) -> LinearOperator:
        """With dense factors, for the cases that the sparse system does not cover."""
        u, core, v = self._effect
        factors = {"u": u._fallback("a dense factor"), "diag_update": self.diag_update}
        factors["v"] = None if self.v is None else v._fallback("a dense factor")
        factors["core"] = None if self.core is None else core._fallback("a dense core")
        return low_rank.Updated._like(self, self._base, **factors)  # type: ignore[arg-type]

    @cached
    def _structure(self) -> Structure | None:
        return self._apart(mixed_of) if has_sparse_form(self._effect[0]) else None

    @property
    def _solver(self) -> LinearOperator:
        return self._structure or self._formed

    def _simplest(self) -> LinearOperator:
        u, core, _ = self._effect
        is_small = max(u.shape.size, core.shape.size) <= linalg.base.DENSE_LIMIT
        return self._formed if is_small and not has_sparse_form(u) else self

    def _factorise(self) -> Factor:
        return self._solver._factor

    def _inverse_diagonal(self) -> Array | None:
        return self._solver._inverse_diagonal()

    def _inverted(self) -> Cotangent:
        return self._solver._inverted()

    def _symmetry(self, eps: float) -> bool | None:
        parts = self._effect[1], *([self._base] if self._base else [])
        return (self._is_mirrored and all(own._symmetry(eps) for own in parts)) or None

    def _known_definiteness(self, eps: float) -> Array | None:
        return self._solver._known_definiteness(eps)

    def _has_semidefinite_parts(self, eps: float) -> bool:
        parts = self._effect[1], *([self._base] if self._base else [])
        return self._is_mirrored and all(
            own._is_semidefinite() or (own._definiteness(eps) >= SEMIDEFINITE).all()
            for own in parts
        )

    def _is_semidefinite(self) -> bool:
        return self._has_semidefinite_parts(self._eps)

    def _root(self, eps: float) -> LinearOperator:
        if not self._has_semidefinite_parts(eps):
            return self._formed._root(eps)
        return self._root_from(lambda part: part._root(eps))

    def _root_from(self, root: Callable[[LinearOperator], LinearOperator]) -> LinearOperator:
        u, core, _ = self._effect
        half = self._derive(Composition, operators=(u, root(core)))
        return self._derive(BlockRow, operators=(root(self._base), half)) if self._base else half

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        u, core, v = self._effect
        terms = [pull_part("base", self._base, g, keys)] if self._base else []
        for path, part, position in ("u", u, LEFT), ("u" if self.v is None else "v", v, RIGHT):
            terms.append(of_part(path, keys, partial(self._pull, part, g, position)))
        if "diag_update" in keys:
            terms.append({"diag_update": g.factor(self, CORE).diagonal()})
        return added([*terms, of_part("core", keys, partial(self._pull, core, g, CORE))])

    def _pull(self, part: LinearOperator, g: Cotangent, position: int, keys: Keys) -> Gradients:
        if position != CORE or not self._precision:
            return pull(part, g.factor(self, position), keys)
        if isinstance(part, Inverse):
            return pull_part("operator", part.operator, g.factor(self, CORE), keys)
        gradients = of_part("operator", keys, partial(self._pull, vars(part)["operator"], g, CORE))
        if "multiplier" in keys:
            by_entry = g.factor(self, MULTIPLIER).diagonal()
            gradients["multiplier"] = by_entry.sum(axis=-1)
        return {key: sum_to(gradients[key], part._arrays()[key].shape) for key in keys}

    @property
    def _precision(self) -> tuple[LinearOperator, Array] | None:
        """A sparse precision and a multiplier, if the core is that multiple of its inverse.

        Then the cotangent that counts as the core's is the precision's.
        """
        core = self._effect[1]
        inverse = core.operator if isinstance(core, Scaled) else core
        if not (isinstance(inverse, Inverse) and is_sparse_kind(inverse.operator)):
            return None
        return inverse.operator, core.multiplier if isinstance(core, Scaled) else self._xp.ones(())

    def _contracted(self, g: Cotangent, position: int) -> Cotangent:
        """The cotangent of one of the three parts."""
        u, _, v = self._effect
        is_core = position in (CORE, MULTIPLIER)
        if isinstance(g, Outer | OnDiagonal):
            found = g.between(u.T, v) if is_core else g.T.after(u) if position else g.after(v)
            return self._finished(found, position)
        left, right = (own._fallback("a gradient") for own in (u, v))
        if is_core:
            found = Entries(g.form(left, right), g.is_symmetric and self.v is None)
        else:
            found = Entries(g.T.times(left) if position else g.times(right))
        return self._finished(found, position)

    def _finished(self, g: Cotangent, position: int) -> Cotangent:
        """From the product of a cotangent with the other factors."""
        core = self._effect[1]
        if position in (LEFT, RIGHT):
            return g.after(core if position == RIGHT else core.T)
        if not self._precision:
            return g
        inverse, multiplier = self._precision[0]._inverse().T, self._precision[1]
        if position == MULTIPLIER:
            return g.after(inverse)
        return g.between(inverse, inverse).scaled(-multiplier)

    def _part_shape(self, position: int) -> tuple[int, int]:
        part = self._effect[CORE if position == MULTIPLIER else position]
        return part._rows, part._columns


def _entries_at(core: LinearOperator, rows: Array, columns: Array) -> Array:
    if isinstance(core, Scaled):
        entries = move(_entries_at(core.operator, rows, columns), "cpu")
        return move(core.multiplier, "cpu")[..., None] * entries
    if isinstance(core, Inverse):
        return core.operator._inverted().at(*map(core._xp.asarray, (columns, rows)))
    members = each(
        lambda own: np.ravel(own[rows, columns]) if len(rows) else np.zeros(0), matrices_of(core)
    )
    return np.reshape(list(members.flat), (*members.shape, len(rows)))


@low_rank.LowRank.register
class LowRank(Effects):
    pass


@low_rank.LowRankUpdate.register
class LowRankUpdate(Effects):
    base = low_rank.LowRankUpdate._params["base"]
