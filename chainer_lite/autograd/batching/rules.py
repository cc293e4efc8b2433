"""Common `batch` rules, and the pieces that others are made of.

A rule gets Variables with the examples along axis 0 where `axes` has 0, and shared ones where it
has None. All of its outputs have the examples along axis 0.
"""

from __future__ import annotations

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Inputs, Op
from chainer_lite.autograd.ops.shaping import Reshape, Transpose, all_batched, batch_size
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape

__all__ = [
    "all_batched",
    "along_shifted_axes",
    "as_a_larger_batch",
    "as_a_stack",
    "batch_size",
    "folded",
    "folded_into",
    "moved",
    "shifted",
    "unfolded",
    "unfolded_from",
]


def shifted(axes: Shape) -> Shape:
    """Where an example's axes lie once the batch axis is in front of them."""
    return tuple([axis + 1 for axis in axes])


def moved(x: Variable, source: int, destination: int) -> Variable:
    """`np.moveaxis` for one axis."""
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x if order == sorted(order) else Transpose(tuple(order)).apply((x,))[0]


def folded(x: Variable) -> Variable:
    """(examples, n, ...) as (examples * n, ...)."""
    return Reshape((x.shape[0] * x.shape[1], *x.shape[2:])).apply((x,))[0]


def unfolded(y: Variable, leading: Shape) -> Variable:
    """Split axis 0 into `leading`, which is (examples, n)."""
    return Reshape((*leading, *y.shape[1:])).apply((y,))[0]


def folded_into(x: Variable, axis: int, groups: int = 1) -> Variable:
    """Join the batch axis to an example's `axis`, which then runs over (groups, examples, rest)."""
    size, *shape = x.shape
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if groups > 1:
        x = Reshape((size, *before, groups, length // groups, *after)).of(x)
    return Reshape((*before, size * length, *after)).of(moved(x, 0, axis + (groups > 1)))


def unfolded_from(y: Variable, shape: Shape, axis: int, groups: int = 1) -> Variable:
    """Undo `folded_into`. The result has `shape`, which starts with the number of examples."""
    size, *example = shape
    parts = (*example[:axis], groups, size, example[axis] // groups, *example[axis + 1 :])
    return Reshape(shape).of(moved(Reshape(parts).of(y), axis + 1, 0))


def as_a_stack(op: Op, inputs: Inputs, axes: BatchAxes) -> RuleResult:
    """The rule of an op that treats any leading axes as a stack, and whose inputs have the same."""
    return op.fresh().apply(all_batched(inputs, axes))


def along_shifted_axes(op: Op, inputs: Inputs, axes: BatchAxes) -> RuleResult:
    """The rule of an op whose parameter `axis` or `axes`, counted from the front, says it all."""
    name = "axis" if "axis" in op._parameters else "axes"
    own = getattr(op, name)
    changed = op.fresh(**{name: shifted(own) if type(own) is tuple else own + 1})
    return changed.apply(all_batched(inputs, axes))


def as_a_larger_batch(op: Op, inputs: Inputs, axes: BatchAxes) -> RuleResult:
    """The rule of an op that treats the rows along axis 0 of all its inputs and outputs alike."""
    inputs = all_batched(inputs, axes)
    outputs = op.fresh().apply(map(folded, inputs))
    return [unfolded(y, inputs[0].shape[:2]) for y in outputs]
