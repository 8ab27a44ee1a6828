"""One loop for arrays, Specs and formulas."""

from collections.abc import Callable, Sequence
from typing import Any

from probops.arrays.arguments import as_size
from probops.arrays.loops import loop_over_arrays
from probops.formula import control
from probops.formula.graph import Expr, _scopes
from probops.shapes import ShapeError, ShapeLike, read_shape


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    *,
    maximum_iterations: int | None = None,
    shape_invariants: Sequence[ShapeLike] | None = None,
    watch: bool = False,
) -> tuple[Any, ...]:
    """Replace the variables by ``body(*variables)`` while ``cond(*variables)`` holds.

    On Specs it checks one turn and returns Specs. Inside a formula it compiles into the kernel.

    Parameters
    ----------
    cond
        Returns one boolean, or one for each member of a batch along the variables' leading axes.
        A member that has finished keeps its values. A variable with no axes, such as a counter, is
        shared by the batch.
    body
        Returns the new variables.
    loop_vars
        A tuple of numbers, arrays, Specs or traced values. They are not written to.
    maximum_iterations
        After so many turns the loop ends, with the values reached. A formula needs it.
    shape_invariants
        For each variable, a shape that its values must be at least as specific as; by default its
        first. ``None`` lets a size change. A name keeps the size that it starts with.
    watch
        Also return each variable's values, the initial one first: stacked on a new first axis, or
        in a list if their shape changes.

    Returns
    -------
    The final variables, or with `watch` the pair ``(final, history)``.

    Examples
    --------
    >>> po.while_loop(lambda x, n: x < 100, lambda x, n: (2 * x, n + 1), ([1, 30], [0, 0]))
    (array([128, 120]), array([7, 2]))
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise TypeError("while_loop: loop_vars must be a tuple or list of at least one variable")
    most = maximum_iterations
    most = None if most is None else as_size(most, "while_loop: maximum_iterations")
    invariants = None
    if shape_invariants is not None:
        if len(shape_invariants) != len(loop_vars):
            raise ValueError("while_loop: shape_invariants must hold one shape for each variable")
        invariants = [
            read_shape(shape, f"while_loop: shape_invariants[{i}]", may_be_partial=True)
            for i, shape in enumerate(shape_invariants)
        ]

    if not _scopes.get() and not any(isinstance(variable, Expr) for variable in loop_vars):
        final, history = loop_over_arrays(cond, body, loop_vars, invariants, most, watch)
        return (final, history) if watch else final
    if most is None:
        raise ValueError("while_loop: inside a formula, a loop needs maximum_iterations")
    if watch:
        raise ValueError("while_loop: a loop inside a formula keeps no history to watch")
    if any(shape.rank for shape in invariants or ()):
        raise ShapeError("while_loop: inside a formula every variable has the shape ()")
    return control.while_loop(cond, body, loop_vars, maximum_iterations=most)
