"""Broadcasting, tiling and repeating."""

from __future__ import annotations

from typing import overload

import numpy as np

from chainer_lite.autograd.checks import any_input, as_axis, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import BroadcastTo, Copy, Reshape, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape, ShapeLike
from chainer_lite.functions.operands import at


def broadcast_shape(op: str, *inputs: Variable) -> Shape:
    """The shape to which the inputs broadcast together."""
    shapes = [x.shape for x in inputs]
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(map(str, shapes))
        raise InvalidType(f"{op}: the shapes {listed} do not broadcast together.") from None


@overload
def broadcast(x: Operand, /) -> Variable: ...
@overload
def broadcast(first: Operand, second: Operand, /, *others: Operand) -> tuple[Variable, ...]: ...
def broadcast(*args: Operand) -> Variable | tuple[Variable, ...]:
    """Views of the inputs that all have their common shape: one alone, or several as a tuple."""
    if not args:
        raise InvalidType("broadcast: there are no inputs.")
    inputs = [any_input("broadcast", "an input", x) for x in args]
    shape = broadcast_shape("broadcast", *inputs)
    outputs = tuple([x if x.shape == shape else BroadcastTo(shape).of(x) for x in inputs])
    return outputs[0] if len(outputs) == 1 else outputs


def _counts(op: str, name: str, value: ShapeLike) -> Shape:
    counts = as_integers(op, name, value)
    if min(counts, default=0) < 0:
        raise InvalidType(f"{op}: {name} must not be negative, but is {value}.")
    return counts


def _stretched(x: Variable, spaced: Shape, filled: Shape, merged: Shape) -> Variable:
    """Insert axes of length 1, fill them with copies, and merge them with their neighbours."""
    # Without the copy, the result would at times be a read-only view of x.
    return Reshape(merged).of(Copy().of(BroadcastTo(filled).of(Reshape(spaced).of(x))))


def tile(x: Operand, reps: ShapeLike) -> Variable:
    """Lay `reps[i]` copies of `x` side by side along axis i, like `np.tile`.

    The shorter of `reps` and the shape of `x` is first lengthened at the front with ones.
    """
    x, counts = any_input("tile", "x", x), _counts("tile", "reps", reps)
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, shape, strict=True))
    return _stretched(
        x,
        spaced=tuple(size for length in shape for size in (1, length)),
        filled=tuple(size for pair in pairs for size in pair),
        merged=tuple(count * length for count, length in pairs),
    )


def repeat(x: Operand, repeats: ShapeLike, axis: int | None = None) -> Variable:
    """Repeat each element along `axis`, or of the flattened `x`, like `np.repeat`.

    `repeats` is one count for all, or a count for each position along the axis.
    """
    variable, counts = any_input("repeat", "x", x), _counts("repeat", "repeats", repeats)
    if axis is None or variable.ndim == 0:
        variable = reshape(variable, variable.size)
    axis = as_axis("repeat", 0 if axis is None else axis, variable.ndim)
    before, length, after = variable.shape[:axis], variable.shape[axis], variable.shape[axis + 1 :]
    if len(counts) == 1:
        return _stretched(
            variable,
            spaced=(*before, length, 1, *after),
            filled=(*before, length, counts[0], *after),
            merged=(*before, length * counts[0], *after),
        )
    if len(counts) != length:
        raise InvalidType(
            f"repeat: there are {len(counts)} repeats for an axis of length {length}."
        )
    return at(variable, axis, np.repeat(np.arange(length), counts))
