"""The careful way to run a node: for users' ops, hooks, debug mode and a change of device.

Built-in ops on the CPU or the current GPU skip all of this while no hook or debug mode is on.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.autograd import debug, type_check
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.hooks import FunctionHook
from chainer_lite.autograd.variable import Variable, as_array, as_variable, gradient_mismatch
from chainer_lite.backends.arrays import Array, as_plain, is_array, is_gpu_array
from chainer_lite.backends.devices import CPU, are_on_current_gpu, get_device_from_array
from chainer_lite.configuration import config
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.cuda.layouts import has_channels_outermost
from chainer_lite.kernels.registry import active_tracers
from chainer_lite.tracing.hooks import active_tracer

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
    """Copies for the rest, since a user's `RawKernel` would misread them without a sign."""
    return tuple([_in_c_order(x) if is_gpu_array(as_array(x)) else x for x in values])


def _in_c_order(x: Any) -> Any:
    from chainer_lite.autograd.ops.shaping import (
        Copy,  # a FunctionNode, whose module imports this one
    )

    return Copy().of(x) if has_channels_outermost(as_array(x)) else x


def _has_moved_channels(array: Array) -> bool:
    if array is None or array.ndim < 3 or array.flags.c_contiguous:
        return False
    if not isinstance(array, np.ndarray) and has_channels_outermost(array):
        return True
    return bool(array.transpose(0, *range(2, array.ndim), 1).flags.c_contiguous)


def device_context(
    label: str, arrays: Iterable[Array]
) -> contextlib.AbstractContextManager[object]:
    """Make the arrays' device the current one. They must all be on the same."""
    arrays = [array for array in arrays if array is not None]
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


def _hooks(node: FunctionNode) -> list[FunctionHook]:
    return list({**config._function_hooks, **(node._local_hooks or {})}.values())


def forward(node: FunctionNode, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    if active_tracers and not node._is_built_in:
        outputs: tuple[Array, ...] = active_tracer().users_forward(_forward, node, inputs)
        return outputs
    is_watched = config.debug or config._function_hooks
    if node._is_built_in and not is_watched and are_on_current_gpu(inputs):
        return node.forward(inputs)
    return _forward(node, inputs)


def _forward(node: FunctionNode, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
    if node._is_built_in and any(array is None for array in inputs):
        raise InvalidType(f"{node.label}: an input is None, or a Variable that has no array yet.")
    hooks = _hooks(node)
    with device_context(node.label, inputs):
        if config.type_check and not node._is_built_in:
            type_check.run_check(node.label, node.check_type_forward, inputs)
        for hook in hooks:
            hook.forward_preprocess(node, inputs)
        outputs = node.forward(inputs)
        if not node._is_built_in:
            outputs = _checked_outputs(node, len(inputs), outputs)
        for hook in hooks:
            hook.forward_postprocess(node, inputs)
        if config.debug:
            debug.after_forward(node, inputs, outputs)
    return outputs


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


def backward(
    node: FunctionNode,
    indexes: tuple[int, ...],
    grad_outputs: tuple[Variable | None, ...],
    grad_inputs: tuple[Variable | None, ...] | None,
) -> list[Variable | None]:
    """Call `backward`, or `backward_accumulate` if there are `grad_inputs`."""
    if node._is_built_in:
        return _backward(node, indexes, grad_outputs, grad_inputs)
    restore_c_order(grad_outputs)
    return list(active_tracer().users_backward(_backward, node, indexes, grad_outputs, grad_inputs))


def _backward(
    node: FunctionNode,
    indexes: tuple[int, ...],
    grad_outputs: tuple[Variable | None, ...],
    grad_inputs: tuple[Variable | None, ...] | None,
) -> list[Variable | None]:
    hooks = _hooks(node)
    in_data = tuple([x._data for x in node.inputs])
    out_grad = tuple(map(as_array, grad_outputs))
    if config.debug:
        debug.before_backward(node)
    for hook in hooks:
        hook.backward_preprocess(node, in_data, out_grad)
    try:
        if grad_inputs is None:
            results = node.backward(indexes, grad_outputs)
        else:
            results = node.backward_accumulate(indexes, grad_outputs, grad_inputs)
    except (IndexError, ValueError) as error:  # as from taking an empty tuple apart
        if not (node._is_built_in or node._retained_inputs or node._retained_outputs):
            error.add_note(f"{node.label} retained no inputs or outputs in its forward.")
        raise
    gradients = checked_gradients(node, indexes, results)
    if config._differentiates_backward and not node._is_built_in:
        _check_graph_is_whole(node, grad_outputs, gradients)
    for hook in hooks:
        hook.backward_postprocess(node, in_data, out_grad)
    if config.debug:
        debug.after_backward(node, indexes, list(map(as_array, gradients)))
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
        if not pending and as_array(gradient).any():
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
        elif as_array(gradient) is None or x.shape is None:
            gradient, problem = None, ""
        else:
            problem = gradient_mismatch(as_array(gradient), x.shape, x.dtype, None)
        if problem:
            name = f" ({x.name})" if x.name else ""
            raise InvalidType(
                f"{node.label}: the gradient that backward returned for input {index}{name} "
                f"{problem}.{debug.origin(node)}"
            )
        gradients.append(gradient)
    return gradients
