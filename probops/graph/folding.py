"""Doing work once: terms of constants while compiling, terms of small operands at their size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from probops.formula.graph import Block, Expr, as_expr
from probops.formula.hoisting import hoist, worth_hoisting
from probops.formula.rewrite import compile_ready, inlined, needed
from probops.graph import operations as op
from probops.graph.nodes import Graph, Node, Sizes, Traced, Type, again, constant_of, record
from probops.graph.plain import Plain

# Terms of constants are stored unless they are this large, and far larger than those constants.
_LARGE_TERM = 2**20


def folded(graph: Graph, expand: Callable[[Node, list[Traced]], Sequence[Traced]] = again) -> Graph:
    """Its loops' bodies too. `expand` may record a node in other terms, as a driver needs."""

    def step(node: Node, inputs: list[Traced]) -> Sequence[Traced]:
        if node.kind == "map":
            return _map(node.data.formula, node.data.shape, inputs, node.types)
        if node.kind == "scan":
            data = node.data._replace(body=folded(node.data.body, expand))
            return record("scan", inputs, data, *node.types)
        if inputs and all(constant_of(value) is not None for value in inputs):
            return _evaluated(node, inputs)
        return expand(node, inputs)

    return graph.rewritten(step)


def _evaluated(node: Node, inputs: Sequence[Traced]) -> list[Traced]:
    outputs = Plain("cpu").step(node, [constant_of(value) for value in inputs])
    return [op.constant(y, own.dtype) for y, own in zip(outputs, node.types, strict=True)]


def _map(
    formula: Block, shape: Sizes, inputs: Sequence[Traced], types: Sequence[Type]
) -> list[Traced]:
    if 0 in shape:
        return [op.filled(own.shape, 0, own.dtype) for own in types]
    formula, inputs = _specialised(formula, inputs)
    fixed = tuple(i for i, value in enumerate(inputs) if constant_of(value) is not None)
    if fixed:
        joint = op.joint_shape([inputs[i] for i in fixed])
        if math.prod(joint) <= max(_LARGE_TERM, *(inputs[i].size for i in fixed)):
            formula, inputs = _specialised(
                *_hoisted(formula, inputs, fixed, joint, _constant_terms)
            )
    small, joint = worth_hoisting([value.shape for value in inputs], shape, False)
    if small:
        formula, inputs = _hoisted(formula, inputs, small, joint, _map)

    is_known = all(constant_of(value) is not None for value in inputs)
    outputs = op.map_node(formula, inputs, shape, types)
    if is_known and any(result.op != "const" for result in formula.results):
        return _evaluated(outputs[0].node, inputs)
    operands = dict(zip(formula.params, inputs, strict=True))
    for slot, (result, own) in enumerate(zip(formula.results, types, strict=True)):
        terms = math.prod(shape) // math.prod(own.shape)
        if result.op == "const":
            outputs[slot] = op.filled(own.shape, result.data * terms, own.dtype)
        elif terms == 1 and result in operands and operands[result].type == own:
            outputs[slot] = operands[result]
    return outputs


def _hoisted(
    formula: Block,
    inputs: Sequence[Traced],
    positions: tuple[int, ...],
    joint: Sizes,
    compute: Callable[[Block, Sizes, Sequence[Traced], Sequence[Type]], list[Traced]],
) -> tuple[Block, Sequence[Traced]]:
    """What is left of a map, once its terms in some operands alone are computed at their shape."""
    terms, rest, reads = hoist(formula, 0, positions)
    if not terms.results:
        return formula, inputs
    own = compute(terms, joint, [inputs[i] for i in positions], [Type(joint)] * len(terms.results))
    return rest, [*(inputs[i] for i in reads), *own]


def _constant_terms(
    formula: Block, shape: Sizes, inputs: Sequence[Traced], types: Sequence[Type]
) -> list[Traced]:
    """One that is the same everywhere, as a test of the support mostly is, becomes a number."""
    outputs = _evaluated(op.map_node(formula, inputs, shape, types)[0].node, inputs)
    arrays = [y.node.data for y in outputs]
    return [
        op.filled((), array.flat[0]) if (array == array.flat[0]).all() else y
        for y, array in zip(outputs, arrays, strict=True)
    ]


def _specialised(formula: Block, inputs: Sequence[Traced]) -> tuple[Block, list[Traced]]:
    """With numbers in place of uniform constants, and without the operands that it never reads."""

    def literal(value: Traced) -> str | None:
        array = constant_of(value)
        is_uniform = array is not None and (array.size == 1 or not any(array.strides))
        return float(array.flat[0]).hex() if array is not None and is_uniform else None

    formula, reads = _with_literals(formula, tuple(map(literal, inputs)))
    return formula, [inputs[i] for i in reads]


@lru_cache(maxsize=1024)
def _with_literals(formula: Block, literals: tuple[str | None, ...]) -> tuple[Block, list[int]]:
    """Each operand may be given as a float's ``hex``. Also returns the positions that remain."""
    live = needed(formula, formula.results)
    reads = [i for i, own in enumerate(literals) if own is None and formula.params[i] in live]
    if len(reads) == len(literals):
        return formula, reads

    def run(*operands: Expr) -> list[Expr]:
        given = [as_expr(float.fromhex(own or "nan")) for own in literals]
        for position, operand in zip(reads, operands, strict=True):
            given[position] = operand
        return inlined(formula, given)

    narrower, kept = _with_literals(compile_ready(run, len(reads)), (None,) * len(reads))
    return narrower, [reads[i] for i in kept]
