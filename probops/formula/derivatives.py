"""Derivatives of a formula, in forward mode, through its branches, loops and calls.

A value carries a tangent only in the directions that reach it, and only if a result needs that.
Tangents are selected with their values, so a branch that is not taken cannot spoil them. At a kink
or a branch's edge, the derivative is that of the side that the value comes from.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import add
from typing import Any, TypeAlias

from probops.formula.graph import Block, Expr, Value, apply, as_expr, record, trace
from probops.formula.operations import copysign, fma, from_bits, log, scaled, to_bits, where
from probops.formula.primitives import BOOL, PRIMITIVES, REAL
from probops.formula.rewrite import needed, pruned

Directions: TypeAlias = tuple[int, ...]
Tangent: TypeAlias = Expr | None
"""``None`` is a tangent that is known to be 0."""


def frozen(x: Value) -> Expr:
    """`x`, as a constant to every derivative."""
    return from_bits(to_bits(x))


def frozen_slope(x: Value) -> Expr:
    """`frozen`, for a factor of a first derivative, which then has no right derivative itself."""
    return from_bits(to_bits(x) ^ 0)


def has_frozen_slope(formula: Block) -> bool:
    marks = (step.args for step in formula.walk() if step.op == "bits_xor")
    return any(a.op == "to_bits" and b.op == "const" and not b.data for a, b in marks)


def with_tangent(value: Value, like: Expr) -> Expr:
    """`value`, with the derivatives of `like`, which must be finite."""
    return frozen(value) + (like - frozen(like))


def slope(function: Callable[[Expr], Value], x: Expr) -> Expr:
    """The derivative at `x` of a function, which may read other traced values."""
    return gradient(trace(lambda t: [function(t)], [REAL], nested=True), [x], [0])[1]


@lru_cache(maxsize=512)
def with_gradient(formula: Block, positions: tuple[int, ...]) -> Block:
    """For a formula of one result: that, then its derivatives by these operands."""

    def run(*operands: Expr) -> list[Expr]:
        return gradient(formula, operands, positions)

    return pruned(trace(run, [REAL] * len(formula.params)))


def gradient(
    formula: Block, operands: Sequence[Expr], positions: Sequence[int], sizes: Sequence[Expr] = ()
) -> list[Expr]:
    """As steps of the formula that is being traced: the results, then each one's derivatives.

    With `sizes`, each derivative is by its operand in units of that size.
    """
    starts = dict(zip(positions, sizes or [as_expr(1.0)] * len(positions), strict=True))
    seeds = [(i,) if i in positions else () for i in range(len(operands))]
    forward = _Forward(formula, seeds)
    forward.enter(formula.params, [*operands, *(starts[i] for i in sorted(starts))])
    forward.run(formula)
    return forward.flat(formula.results, [tuple(positions)] * len(formula.results))


@lru_cache(maxsize=256)
def _called(block: Block, seeds: tuple[Directions, ...]) -> tuple[Block, list[Directions]]:
    """A subroutine that also takes and returns tangents, and the directions of its results."""
    forward = _Forward(block, seeds)
    directions = [forward.directions(result) for result in block.results]

    def run(*operands: Expr) -> list[Expr]:
        forward.enter(block.params, operands)
        forward.run(block)
        return forward.flat(block.results, directions)

    kinds = [param.kind for param in block.params] + [REAL] * sum(map(len, seeds))
    return pruned(trace(run, kinds)), directions


class _Forward:
    """Traces a formula again. Between blocks, values go first and their tangents follow."""

    def __init__(self, formula: Block, seeds: Sequence[Directions]) -> None:
        self.wanted = _wanted(formula)
        self.active = dict(zip(formula.params, seeds, strict=True))
        self.values: dict[Expr, Expr] = {}
        self.tangents: dict[tuple[Expr, int], Tangent] = {}
        self.outputs: dict[Expr, list[tuple[Expr, dict[int, Expr]]]] = {}
        self._spread(formula)

    def directions(self, *values: Expr) -> Directions:
        return tuple(sorted({d for value in values for d in self.active.get(value, ())}))

    def _spread(self, block: Block) -> None:
        """Find the directions that reach each value."""
        for step in block.steps:
            if step.op == "loop":
                self._spread_loop(step)
            elif step.op == "cond":
                for branch in step.blocks:
                    self._spread(branch)
            elif step.op == "item" and step in self.wanted:
                self._activate(step, self._leaving(step.args[0])[step.data])
            elif step.op in _RULES:
                self._activate(step, self.directions(*step.args))

    def _spread_loop(self, step: Expr) -> None:
        (body,) = step.blocks
        sources, reached = step.args[1:], None
        while True:
            for param, source in zip(body.params, sources, strict=True):
                self._activate(param, self.directions(param, source))
            if reached == (reached := self._leaving(step)):
                return
            self._spread(body)
            sources = body.results[1:]

    def _activate(self, value: Expr, directions: Directions) -> None:
        if value in self.wanted:
            self.active[value] = directions

    def _leaving(self, step: Expr) -> list[Directions]:
        """The directions of each result of a branch, loop or call."""
        if step.op == "call":
            return _called(step.data, tuple(map(self.directions, step.args)))[1]
        if step.op == "loop":
            return list(map(self.directions, step.blocks[0].params))
        return list(map(self.directions, *(block.results for block in step.blocks)))

    def value(self, old: Expr) -> Expr:
        return self.values.get(old, old)

    def tangent(self, old: Expr, direction: int) -> Tangent:
        return self.tangents.get((old, direction))

    def flat(self, olds: Sequence[Expr], directions: Sequence[Directions]) -> list[Expr]:
        pairs = zip(olds, directions, strict=True)
        tangents = [_or_zero(self.tangent(old, d)) for old, own in pairs for d in own]
        return [*map(self.value, olds), *tangents]

    def enter(self, params: Sequence[Expr], flat: Sequence[Expr]) -> None:
        for param, (value, tangents) in zip(
            params, _unflat(flat, list(map(self.directions, params))), strict=True
        ):
            self._bind(param, value, tangents)

    def _bind(self, old: Expr, value: Expr, tangents: dict[int, Any]) -> None:
        self.values[old] = value
        self.tangents.update({(old, d): tangent for d, tangent in tangents.items()})

    def run(self, block: Block) -> None:
        for step in block.steps:
            if step.op == "item":
                value, tangents = self.outputs[step.args[0]][step.data]
                self._bind(step, value, tangents if step in self.wanted else {})
            elif step.op in PRIMITIVES:
                self._primitive(step)
            else:
                self._control(step)

    def _primitive(self, step: Expr) -> None:
        args = list(map(self.value, step.args))
        value, olds, rule = apply(step.op, *args), step.args, _RULES.get(step.op)
        if step.op == "negligible":
            # A series may end, as at a whole shape, while its derivative goes on.
            for d in self.directions(olds[0]):
                term, total = (self.tangent(old, d) for old in olds)
                value &= apply("negligible", _or_zero(term), args[1] if total is None else total)
        if _is_scaled(step):
            product = olds[2].args
            olds = product if product[0] is olds[0].args[0] else product[::-1]
            args, rule = list(map(self.value, olds)), _scaled
        tangents = {}
        for d in self.directions(step):
            given = [self.tangent(old, d) for old in olds]
            if rule and any(tangent is not None for tangent in given):
                tangents[d] = rule(value, *args, *given)
        self._bind(step, value, tangents)

    def _control(self, step: Expr) -> None:
        directions = self._leaving(step)
        if step.op == "call":
            seeds = tuple(map(self.directions, step.args))
            block = _called(step.data, seeds)[0]
            new = record("call", BOOL, tuple(self.flat(step.args, seeds)), block)
            results = block.results
        elif step.op == "cond":
            blocks = tuple(
                trace(partial(self._inside, old, old.results, directions), (), nested=True)
                for old in step.blocks
            )
            new = record("cond", BOOL, (self.value(step.args[0]),), blocks=blocks)
            results = blocks[0].results
        else:
            (old,) = step.blocks
            start = self.flat(step.args, [(), *directions])
            body = partial(self._inside, old, old.results, [(), *directions])
            block = trace(body, [value.kind for value in start[1:]], nested=True, is_loop=True)
            new, results = record("loop", BOOL, tuple(start), step.data, (block,)), block.params
        items = [record("item", result.kind, (new,), i) for i, result in enumerate(results)]
        self.outputs[step] = _unflat(items, directions)

    def _inside(
        self, block: Block, results: Sequence[Expr], directions: Sequence[Directions], *flat: Expr
    ) -> list[Expr]:
        self.enter(block.params, flat)
        self.run(block)
        return self.flat(results, directions)


def _unflat(
    flat: Sequence[Expr], directions: Sequence[Directions]
) -> list[tuple[Expr, dict[int, Expr]]]:
    tangents = iter(flat[len(directions) :])
    return [(v, {d: next(tangents) for d in own}) for v, own in zip(flat, directions, strict=False)]


def _wanted(formula: Block) -> set[Expr]:
    """The real values whose tangents reach a result, or decide when a series has converged."""

    def has_no_tangent(value: Expr) -> bool:
        return value.op == "floor" or (value.kind is not REAL and value.op != "call")

    wanted = needed(formula, formula.results, has_no_tangent)
    tests = [step.args for step in formula.walk() if step.op == "negligible"]
    terms = [term for term, total in tests if total in wanted]
    wanted = needed(formula, [*formula.results, *terms], has_no_tangent)
    return {value for value in wanted if value.kind is REAL}


def _is_scaled(step: Expr) -> bool:
    """Whether the step is `scaled`, whose factor has a derivative even where it is 0."""
    if step.op != "where":
        return False
    test, zero, product = step.args
    if not (
        test.op == "eq" and product.op == "mul" and any(test.args[0] is a for a in product.args)
    ):
        return False
    return all(value.op == "const" and value.data == 0 for value in (zero, test.args[1]))


def _or_zero(tangent: Tangent) -> Expr:
    return as_expr(0.0) if tangent is None else tangent


def _total(*terms: Tangent) -> Expr:
    return reduce(add, [term for term in terms if term is not None])


def _times(tangent: Tangent, factor: Value) -> Tangent:
    return None if tangent is None else tangent * factor


def _steep(tangent: Tangent, slope: Value) -> Tangent:
    """For a slope that may be infinite where the tangent is 0."""
    return None if tangent is None else scaled(tangent, slope)


def _product(a: Expr, b: Expr, da: Tangent, db: Tangent, rest: Tangent = None) -> Tangent:
    for tangent, factor in ((da, b), (db, a)):
        if tangent is not None:
            is_plain = rest is None or tangent.op == "const"
            rest = (
                _total(tangent * factor, rest) if is_plain else fma(tangent, factor, _total(rest))
            )
    return rest


def _scaled(y: Expr, factor: Expr, x: Expr, d_factor: Tangent, dx: Tangent) -> Expr:
    return _total(_steep(d_factor, x), None if dx is None else scaled(factor, dx))


def _sign(x: Expr) -> Expr:
    """That of 0 is 1, as a test ``x < 0`` beside it takes it to be."""
    return where(x < 0, -1, 1)


def _power(y: Expr, a: Expr, b: Expr, da: Tangent, db: Tangent) -> Expr:
    slope = scaled(b, where(a == 0, apply("pow", 0, b - 1), y / a))
    return _total(_steep(da, slope), _steep(db, scaled(y, log(a))))


# Each takes the result, the operands, then the operands' tangents, of which some are not None.
_RULES: dict[str, Callable[..., Tangent]] = {
    "add": lambda y, a, b, da, db: _total(da, db),
    "sub": lambda y, a, b, da, db: da if db is None else -db if da is None else da - db,
    "mul": lambda y, a, b, da, db: _product(a, b, da, db),
    "fma": lambda y, a, b, c, da, db, dc: _product(a, b, da, db, dc),
    "div": lambda y, a, b, da, db: _steep(_total(da, _steep(db, -y)), 1 / b),
    "neg": lambda y, a, da: -da,
    "abs": lambda y, a, da: da * _sign(a),
    "copysign": lambda y, a, b, da, db: _times(da, copysign(1, a) * _sign(b)),
    "round32": lambda y, a, da: da,
    "sqrt": lambda y, a, da: _steep(da, 0.5 / y),
    "exp": lambda y, a, da: where(y == 0, 0, scaled(da, y)),
    "expm1": lambda y, a, da: _steep(da, apply("exp", a)),
    "log": lambda y, a, da: _steep(da, 1 / a),
    "log1p": lambda y, a, da: _steep(da, 1 / (1 + a)),
    "pow": _power,
    "where": lambda y, test, a, b, _, da, db: where(test, _or_zero(da), _or_zero(db)),
}
