"""The ops behind the key-value caches. `caches` keeps their state."""

from __future__ import annotations

import weakref
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Inputs, Op, exempt
from chainer_lite.autograd.ops.joining import Concat
from chainer_lite.autograd.ops.shaping import Copy
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.backends.promotion import Autocast
from chainer_lite.backends.tracers import is_tracing
from chainer_lite.configuration import current_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.attention import Settings
from chainer_lite.kernels.attention import caches as kernels


class Append(Concat):
    """Concatenation that copies its first input only when there is no room behind that."""

    def compute(self, *xs: Array) -> Array:
        return kernels.append(*xs)

    def _compute_all(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        return (kernels.append(*inputs),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Concat(self.axis).batch(inputs, axes)


def append(past: Operand | None, new: Variable) -> Variable:
    """Join keys or values along their positions. The first are copied too: they may be a buffer."""
    if past is None:
        return Copy().of(new)
    op = Concat if is_tracing() else Append  # a tracer must know which arrays share memory
    return op(axis=2).apply((past, new))[0]


class FromStaticCache(Op):
    """Its first input, which was computed from the others with no graph."""

    _autocast = Autocast.NOTHING
    batch = exempt("a static cache refuses batched values")

    def compute(self, y: Array, *sources: Array) -> Array:
        return y

    def vjp(self, *_: Any) -> NoReturn:
        raise LostDerivative(
            "A StaticCache keeps no graph, so attention that uses one has no derivative. To "
            "differentiate, give it a dict as its cache, or none."
        )

    jvp = vjp


def new_buffer(x: Variable, capacity: int) -> Variable:
    """Room for so many positions of keys or values like x."""
    return as_variable(basic.full((*x.shape[:2], capacity, x.shape[3]), 0, x.dtype, x.device))


def store_and_attend(
    buffers: tuple[Variable, Variable], length: Variable, inputs: Inputs, settings: Settings
) -> tuple[Variable, Variable]:
    """The result for q, k, v and perhaps a mask, and the new length. It writes to the buffers."""
    q, k, v, *masks = [x.array for x in inputs]
    with device_context("StaticCache", (*buffers, *inputs)):
        y, new_length = kernels.store_and_attend(
            (buffers[0].array, buffers[1].array),
            length.array,
            (q, k, v, masks[0] if masks else None),
            settings,
        )
    if current_settings().enable_backprop or current_settings()._transforms:
        return FromStaticCache().apply((y, *inputs))[0], as_variable(new_length)
    return as_variable(y), as_variable(new_length)


# The weights that have projected cached keys, by their ids, and that id for the node of such keys.
_weights: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
_owners: weakref.WeakKeyDictionary[VariableNode, int] = weakref.WeakKeyDictionary()


def as_owner(W: Variable) -> int:
    """A number that stands for a layer's weight, and does not keep it alive."""
    _weights[id(W)] = W
    return id(W)


def note_owner(keys: Operand, owner: int) -> None:
    if isinstance(keys, Variable):
        _owners[keys._node] = owner


def owner_of(keys: Operand) -> int:
    return _owners.get(keys._node, 0) if isinstance(keys, Variable) else 0


def is_another_layer(owner: int, W: Variable) -> bool:
    """Tell whether an owner is known to have other weights. A copy's are the same."""
    if (own := _weights.get(owner)) is None or own is W:
        return False
    return not np.array_equal(to_host(underlying_array(own)), to_host(underlying_array(W)))
