"""Joining arrays along an axis, and cutting them apart again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal, overload

from chainer_lite.autograd.checks import any_input, as_axis, as_integers, dtype_mismatch
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.joining import (
    Concat,
    Separate,
    Split,
    Stack,
)
from chainer_lite.autograd.ops.shaping import Reshape
from chainer_lite.autograd.variable import Operand, Variable, as_array
from chainer_lite.backends.arrays import Shape, ShapeLike, is_array, to_host
from chainer_lite.backends.promotion import autocast_joins
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.operands import at


def inputs_to_join(op: str, xs: Iterable[Operand]) -> tuple[Variable, ...]:
    """One or more Variables of one dtype."""
    inputs: list[Variable] = []
    for x in xs:
        if type(x) is not Variable or x._array is None:
            x = any_input(op, "an input", x)
        inputs.append(x)
        if x._array.dtype != inputs[0]._array.dtype and not autocast_joins(
            x.dtype, inputs[0].dtype
        ):
            raise dtype_mismatch(op, f"xs[{len(inputs) - 1}]", x.dtype, "xs[0]", inputs[0].dtype)
    if not inputs:
        raise InvalidType(f"{op}: there are no inputs.")
    return tuple(inputs)


def _beside(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def joining_axis(op: str, inputs: tuple[Variable, ...], axis: int) -> int:
    """`axis` counted from the front. The inputs' other axes must agree."""
    shape = inputs[0]._array.shape
    if type(axis) is not int or not 0 <= axis < len(shape):
        axis = as_axis(op, axis, len(shape))
    for x in inputs:
        own = x._array.shape
        if own != shape and (len(own), *_beside(own, axis)) != (len(shape), *_beside(shape, axis)):
            index = [each.shape for each in inputs].index(own)
            raise InvalidType(
                f"{op}: the shapes may differ only along axis {axis} "
                f"(xs[0]: {shape}, xs[{index}]: {own})."
            )
    return axis


def concat(xs: Iterable[Operand], axis: int = 1) -> Variable:
    """Join arrays along an existing axis. Their other axes must agree.

    ```python
    y = F.concat([np.zeros((2, 3), np.float32), np.ones((2, 4), np.float32)])
    assert y.shape == (2, 7)
    ```
    """
    inputs = inputs_to_join("concat", xs)
    return Concat(joining_axis("concat", inputs, axis)).apply(inputs)[0]


def stack(xs: Iterable[Operand], axis: int = 0) -> Variable:
    """Join arrays of one shape along a new axis, which becomes `axis` of the result."""
    inputs = inputs_to_join("stack", xs)
    shape = inputs[0].shape
    for index, x in enumerate(inputs):
        if x.shape != shape:
            raise InvalidType(
                f"stack: the shapes must be equal (xs[0]: {shape}, xs[{index}]: {x.shape})."
            )
    return Stack(as_axis("stack", axis, len(shape) + 1)).apply(inputs)[0]


def _concat_raised(
    op: str, xs: Iterable[Operand], axis: int, raised: Callable[[Shape], Shape]
) -> Variable:
    """Join the inputs, after giving new shapes to those that have too few axes."""
    inputs = tuple(
        x if (shape := raised(x.shape)) == x.shape else Reshape(shape).of(x)
        for x in inputs_to_join(op, xs)
    )
    return Concat(joining_axis(op, inputs, min(axis, inputs[0].ndim - 1))).apply(inputs)[0]


def vstack(xs: Iterable[Operand]) -> Variable:
    """Join arrays along axis 0. A vector counts as one row."""
    return _concat_raised("vstack", xs, 0, lambda shape: (1,) * (2 - len(shape)) + shape)


def hstack(xs: Iterable[Operand]) -> Variable:
    """Join arrays along axis 1, or vectors and numbers end to end."""
    return _concat_raised("hstack", xs, 1, lambda shape: shape or (1,))


def dstack(xs: Iterable[Operand]) -> Variable:
    """Join arrays along axis 2. Shape (m, n) counts as (m, n, 1), and (n,) as (1, n, 1)."""
    return _concat_raised(
        "dstack", xs, 2, lambda shape: shape if len(shape) > 2 else (1, 1, *shape, 1)[-3:]
    )


def separate(x: Operand, axis: int = 0) -> tuple[Variable, ...]:
    """The inverse of `stack`: a view for each position along `axis`, without that axis."""
    x = any_input("separate", "x", x)
    return Separate(as_axis("separate", axis, x.ndim)).apply((x,))


def _split_bounds(indices_or_sections: Any, length: int) -> Shape:
    active_tracer().concretize(indices_or_sections, "`split_axis`")
    given = as_array(indices_or_sections)
    given = to_host(given).tolist() if is_array(given) else given
    numbers = as_integers("split_axis", "indices_or_sections", given)
    if isinstance(given, Iterable):
        if any(abs(index) > length for index in numbers):
            raise InvalidType(
                f"split_axis: the indices {numbers} do not fit an axis of length {length}."
            )
        return (0, *[index + length if index < 0 else index for index in numbers], length)
    (sections,) = numbers
    if sections < 1 or length % sections:
        raise InvalidType(
            f"split_axis: an axis of length {length} has no {sections} equal sections."
        )
    return tuple([length // sections * section for section in range(sections + 1)])


@overload
def split_axis(
    x: Operand,
    indices_or_sections: ShapeLike | Operand,
    axis: int,
    force_tuple: Literal[True] = ...,
) -> tuple[Variable, ...]: ...
@overload
def split_axis(
    x: Operand, indices_or_sections: ShapeLike | Operand, axis: int, force_tuple: bool
) -> Variable | tuple[Variable, ...]: ...
def split_axis(
    x: Operand, indices_or_sections: ShapeLike | Operand, axis: int, force_tuple: bool = True
) -> Variable | tuple[Variable, ...]:
    """Cut `axis` into a number of equal sections, or at a sequence of indices, like `np.split`.

    Returns a tuple of views. Without `force_tuple`, a single piece is returned bare.
    """
    x = any_input("split_axis", "x", x)
    axis = as_axis("split_axis", axis, x.ndim)
    bounds = _split_bounds(indices_or_sections, x.shape[axis])
    if list(bounds) == sorted(bounds):
        pieces = Split(bounds, axis).apply((x,))
    else:  # the pieces overlap, so their gradients must be added and not joined
        pieces = tuple(at(x, axis, slice(*pair)) for pair in itertools.pairwise(bounds))
    return pieces if force_tuple or len(pieces) > 1 else pieces[0]
