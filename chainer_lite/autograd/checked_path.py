"""The checked way to run a node: for users' ops, under a mode, and on another device.

Built-in ops on the CPU or the current GPU skip all of this while no mode is active.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.autograd import debug, type_check
from chainer_lite.autograd.batched import Batched, is_batched, underlying_array
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.modes import BackwardCall, Mode, active_modes, through, with_transforms
from chainer_lite.autograd.variable import Variable, as_array, as_variable, gradient_mismatch
from chainer_lite.autograd.variable_node import Contents
from chainer_lite.backends.arrays import Array, as_plain, is_array, is_gpu_array
from chainer_lite.backends.devices import CPU, are_on_current_gpu, get_device_from_array
from chainer_lite.configuration import config, current_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.cuda.layouts import has_channels_outermost

if TYPE_CHECKING:
    from chainer_lite.autograd.function_node import FunctionNode


def as_tuple(node: FunctionNode, inputs: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(inputs, Variable) or is_array(inputs):
        raise TypeError(f"{node.label}: apply takes a tuple of inputs. Write `apply((x,))`.")
    return tuple(inputs)


def as_input(node: FunctionNode, value: Any) -> Variable:
    try:
        return as_variable(value)
    except TypeError as error:
        raise InvalidType(f"{node.label}: {error}") from None


def restore_c_order(values: Iterable[Any]) -> None:
    """Built-in ops move the channels of images in memory, but users' ops expect C order."""
    for x in values:
        if type(x) is Variable and _has_moved_channels(x._array):
            is_users_own = x.creator_node is None and config.enable_backprop
            if not is_users_own:
                x.array = basic.copy(x._array)


def in_c_order_on_gpu(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Put the GPU arrays in C order, since a user's `RawKernel` would silently misread others."""
    return tuple(
        [_in_c_order(x) if not is_batched(x) and is_gpu_array(as_array(x)) else x for x in values]
    )


def _in_c_order(x: Any) -> Any:
    if not has_channels_outermost(as_array(x)):
        return x
    return x.copy() if isinstance(x, Variable) else basic.copy(x)


def _has_moved_channels(array: Contents) -> bool:
    if array is None or type(array) is Batched or array.ndim < 3 or array.flags.c_contiguous:
        return False
    if not isinstance(array, np.ndarray) and has_channels_outermost(array):
        return True
    return bool(array.transpose(0, *range(2, array.ndim), 1).flags.c_contiguous)


def device_context(
    label: str, operands: Iterable[Any]
) -> contextlib.AbstractContextManager[object]:
    """Make the device of some arrays or Variables the current one. All must be on the same."""
    arrays = [array for array in map(underlying_array, operands) if array is not None]
    if are_on_current_gpu(arrays):
        return contextlib.nullcontext()
    devices = [CPU if type(x) is np.ndarray else get_device_from_array(x) for x in arrays]
    first = devices[0] if devices else CPU
    if devices.count(first) < len(devices):
        raise InvalidType(
            f"{label}: the arrays are on different devices ({', '.join(map(str, devices))}). "
            "Move a link with `link.to_device(device)`, and an array with `device.send(array)`."
        )
    return first.create_context()


def apply(node: FunctionNode, operands: tuple[Any, ...]) -> tuple[Variable, ...]:
    """`FunctionNode.apply`, through the stack of modes."""
    if not node._is_built_in:
        restore_c_order(operands)
        operands = in_c_order_on_gpu(operands)
    inputs = tuple([x if type(x) is Variable else as_input(node, x) for x in operands])
    modes = active_modes(node)

    def run(node: FunctionNode, inputs: tuple[Variable, ...]) -> tuple[Variable, ...]:
        return node._record(inputs, forward(node, tuple([x._array for x in inputs]), modes))

    outputs: tuple[Variable, ...] = through(modes, "apply", run)(node, inputs)
    if (dropped := current_settings()._dropped_graph) is not None and outputs:
        creator = outputs[0]._node._creator  # under vmap, another node may stand for this one
        if creator is node or (creator is not None and creator._level is not None):
            dropped.drop(creator, outputs, modes)
    return outputs


def forward(
    node: FunctionNode, inputs: tuple[Contents, ...], modes: Sequence[Mode] = ()
) -> tuple[Array, ...]:
    """Compute a node's outputs with its inputs' device as the current one."""
    run = through(modes, "forward", _forward) if modes else _forward
    outputs: tuple[Array, ...]
    if are_on_current_gpu(inputs):
        outputs = run(node, inputs)
        return outputs
    for array in inputs:
        if array is None and node._is_built_in:
            raise InvalidType(
                f"{node.label}: an input is None, or a Variable that has no array yet."
            )
        if type(array) is Batched:
            raise RuntimeError(
                f"{node.label}: an input was batched by a vmap that has returned, or that runs in "
                "another thread. Return such a value from the mapped function, in place of storing "
                "it. A link that keeps a state needs `reset_state` after a vmap."
            )
    with device_context(node.label, inputs):
        outputs = run(node, inputs)
    return outputs


def _forward(node: FunctionNode, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    if node._is_built_in:
        return node._compute_all(inputs)
    if config.type_check:
        type_check.run_check(node.label, node.check_type_forward, inputs)
    if not current_settings()._transforms:
        return _checked_outputs(node, len(inputs), node.forward(inputs))
    with with_transforms((), _dropped_graph=None):  # it may build a graph of its own, on arrays
        return _checked_outputs(node, len(inputs), node.forward(inputs))


def _checked_outputs(node: FunctionNode, input_count: int, outputs: object) -> tuple[Array, ...]:
    if not isinstance(outputs, tuple | list):
        raise TypeError(
            f"{node.label}: forward must return a tuple of arrays, not a {type(outputs).__name__}. "
            "For one array, write `return (y,)`."
        )
    arrays = tuple([np.asarray(y) if isinstance(y, np.generic) else as_plain(y) for y in outputs])
    for index, array in enumerate(arrays):
        if not (array is None or is_array(array)):
            raise TypeError(
                f"{node.label}: output {index} of forward is a {type(array).__name__}, "
                "but must be a NumPy or CuPy array."
            )
    for noun, indexes, count in (
        ("input", node._retained_inputs, input_count),
        ("output", node._retained_outputs, len(arrays)),
    ):
        for index in indexes:
            if not -count <= index < count:
                raise IndexError(f"{node.label} retains {noun} {index}, but has only {count}.")
            if index < 0:  # the rest of the core counts from the front
                setattr(node, f"_retained_{noun}s", tuple([i % count for i in indexes]))
    return arrays


def accumulates(node: FunctionNode) -> bool:
    """Tell whether the node defines `backward_accumulate`, which is then called for `backward`."""
    return node.backward_accumulate != node._default_accumulate


def backward(node: FunctionNode, call: BackwardCall) -> Sequence[Variable | None]:
    """Return a gradient for each wanted input, through the stack of modes."""
    if not node._is_built_in:
        restore_c_order(call.grad_outputs)
    gradients: Sequence[Variable | None] = through(active_modes(node), "backward", run_backward)(
        node, call
    )
    return gradients


def run_backward(node: FunctionNode, call: BackwardCall) -> list[Variable | None]:
    """Call the node's `backward` or `backward_accumulate`, and check what it returns."""
    wanted, grad_outputs, grad_inputs = call
    try:
        if grad_inputs is None:
            results = node.backward(wanted, grad_outputs)
        else:
            results = node.backward_accumulate(wanted, grad_outputs, grad_inputs)
    except (IndexError, ValueError) as error:  # as from taking an empty tuple apart
        if not (node._is_built_in or node._retained_inputs or node._retained_outputs):
            error.add_note(f"{node.label} retained no inputs or outputs in its forward.")
        raise
    gradients = checked_gradients(node, wanted, results)
    if config._differentiates_backward and not node._is_built_in:
        _check_graph_is_whole(node, grad_outputs, gradients)
    return gradients


def _check_graph_is_whole(
    node: FunctionNode,
    grad_outputs: Sequence[Variable | None],
    gradients: Sequence[Variable | None],
) -> None:
    """A gradient that is not zero must have been computed from the outputs' gradients."""
    sources = {gy._node for gy in grad_outputs if gy is not None}
    floor = min(source.rank for source in sources)
    for gradient in filter(lambda gradient: gradient is not None, gradients):
        pending, seen = [as_variable(gradient)._node], set()
        while pending and pending[-1] not in sources:
            creator = pending.pop()._creator
            if creator is not None and creator.rank >= floor and creator not in seen:
                seen.add(creator)
                pending += creator.inputs
        if not pending and underlying_array(gradient).any():
            raise RuntimeError(
                f"{node.label}: this transform differentiates `backward`, which must compute on "
                "Variables, not on their arrays."
            )


def checked_gradients(
    node: FunctionNode, indexes: tuple[int, ...], results: Sequence[Any]
) -> list[Variable | None]:
    """Validate what a `backward` returned, and give one gradient for each index."""
    if not isinstance(results, tuple | list):
        raise InvalidType(
            f"{node.label}: backward must return a tuple of gradients, "
            f"not a {type(results).__name__}. For one, write `return (gx,)`."
        )
    if len(results) != len(indexes):
        if len(results) != len(node.inputs):
            raise InvalidType(
                f"{node.label}: backward returned {len(results)} gradients, but must return one "
                f"for each of its {len(node.inputs)} inputs, or for each of the inputs {indexes}."
            )
        results = [results[index] for index in indexes]

    gradients: list[Variable | None] = []
    for index, gradient in zip(indexes, results, strict=True):
        x = node.inputs[index]
        if not isinstance(gradient, Variable | None):
            problem = f"is a {type(gradient).__name__}, but should be a Variable or None"
        elif gradient is None or gradient._array is None or x.shape is None:
            gradient, problem = None, ""
        else:
            problem = gradient_mismatch(gradient._array, x.shape, x.dtype, None)
        if problem:
            name = f" ({x.name})" if x.name else ""
            raise InvalidType(
                f"{node.label}: the gradient that backward returned for input {index}{name} "
                f"{problem}.{debug.origin(node)}"
            )
        gradients.append(gradient)
    return gradients
