"""The ways to start backpropagation, and where its results go."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from chainer_lite.autograd.accumulation import add_across_passes, add_gradients, rounds_when_added
from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.engine import BackwardPass
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.gradient_forms import Gradient, RowSparse, densified
from chainer_lite.autograd.graph import ancestors, between
from chainer_lite.autograd.idle_penalties import constant_gradients, warn_of_idle_penalty
from chainer_lite.autograd.ops.arithmetic import Mul, MulConstant
from chainer_lite.autograd.ops.shaping import Copy
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, as_plain, is_array, is_gpu_array
from chainer_lite.backends.devices import CPU
from chainer_lite.backends.tracers import active_tracer, active_tracers, effect
from chainer_lite.configuration import current_settings, force_backprop_mode, using_config
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import array_call
from chainer_lite.tracing.proxy import without_proxies

_ON_ARRAYS = contextlib.nullcontext()  # sums of arrays build no graph in any mode


def backward(
    outputs: Sequence[Variable],
    grad_outputs: Sequence[Operand | None] | None = None,
    *,
    enable_double_backprop: bool = False,
) -> None:
    """Backpropagate from several outputs at once, into the `grad` of each leaf.

    The outputs' gradients are `grad_outputs`, or else their own `grad`; there is no default of 1.
    An output without one is left out, and a repeated output counts once, both with a warning.
    The outputs' own gradients are cleared afterwards.
    """
    _check_variables("backward", "outputs", outputs)
    _check_graph_is_kept("backward", outputs)
    if outputs and all(y._node._has_lost_its_graph for y in outputs):
        raise _no_graph("the outputs have")
    gives_gradients = grad_outputs is not None
    if grad_outputs is None:
        grad_outputs = [y._current_grad() for y in outputs]
    else:
        _check_gradients("backward", "grad_outputs", grad_outputs, "outputs", outputs)

    seeds: dict[VariableNode, Gradient] = {}
    for index, (y, gradient) in enumerate(zip(outputs, grad_outputs, strict=True)):
        if gradient is None or y._node in seeds:
            problem = "has no gradient" if gradient is None else "repeats an earlier one"
            message = f"backward: output {index} {problem}, so it is left out."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        else:
            seeds[y._node] = as_plain(without_proxies(gradient))
    if not gives_gradients:  # a leaf already holds its own
        seeds = {node: gradient for node, gradient in seeds.items() if node._creator is not None}
    _propagate(seeds, False, enable_double_backprop, None)
    for y in outputs:
        if y._node._creator is not None:
            y.cleargrad()


def backward_from(
    y: Variable, retain_grad: bool, enable_double_backprop: bool, loss_scale: float | Array | None
) -> None:
    """`Variable.backward`."""
    if y._node._creator is None:
        _check_graph_is_kept("backward", [y])
    if y._node._creator is None and y._node._has_lost_its_graph:
        raise _no_graph("this Variable has")
    gradient = y._current_grad()
    if gradient is None and y.size == 1:
        gradient = _ones_like(y, loss_scale)
    if y._node._creator is None:
        if active_tracers and active_tracer().is_captured(y):
            active_tracer().graph_break("calls `backward` on a leaf from outside the call")
        y._grad = gradient if gradient is not None else y._grad
        return
    if gradient is None:
        raise InvalidType(
            f"backward: the Variable has shape {y.shape}, so it has no default gradient. "
            "Reduce it to one number, or set its `grad` first."
        )
    _propagate({y._node: gradient}, retain_grad, enable_double_backprop, loss_scale)
    if not retain_grad:
        y._grad = None


def _no_graph(subject: str) -> RuntimeError:
    return RuntimeError(
        f"backward: {subject} no graph, so no parameter would get a gradient. Run the forward pass "
        "outside `no_backprop_mode`, and call `unchain` or `unchain_backward` only afterwards. For "
        "the gradient of such a value itself, set its `requires_grad` to True."
    )


def _check_graph_is_kept(caller: str, outputs: Sequence[Variable]) -> None:
    dropped = current_settings()._dropped_graph
    if dropped is not None and any(y._node in dropped for y in outputs):
        raise RuntimeError(
            f"{caller}: jvp keeps no graph of its function. Inside it, take gradients with "
            "`grad(f)` or `value_and_grad(f)`. Or give jvp Variables, for which it keeps one."
        )


def _check_is_unbatched(gradient: Gradient) -> None:
    if is_batched(gradient):
        raise RuntimeError(
            "A gradient that vmap has batched cannot be stored in `grad`, which holds one array. "
            "Return `chainer_lite.grad([loss], params)` from the mapped function, or call "
            "`backward` on what vmap returns."
        )


def _propagate(
    seeds: dict[VariableNode, Gradient],
    retain_grad: bool,
    builds_graph: bool,
    loss_scale: float | Array | None,
) -> None:
    if active_tracers:
        active_tracer().differentiates(ancestors(seeds), accumulates=True)
    if constant_gradients:
        warn_of_idle_penalty(seeds)
    walk = BackwardPass(builds_graph, observe=_store if retain_grad else None)
    for node, gradient in seeds.items():
        walk.seed(node, gradient)
    walk.run()
    if not retain_grad and _are_all_dead_ends(walk.gradients):
        raise _no_graph("all that the loss was computed from has")
    if current_settings()._transforms:
        for node, gradient in walk.gradients.items():
            _check_is_unbatched(gradient)
            _check_is_unbatched(node._variable())
            walk.gradients[node] = gradient if builds_graph else as_array(gradient)
    # Only now are the leaves touched, so a pass that raises leaves them as they were.
    with force_backprop_mode() if builds_graph else _ON_ARRAYS:
        while walk.gradients:
            node, gradient = walk.gradients.popitem()
            if (leaf := node._variable()) is not None:
                add_to_leaf(leaf, gradient, node in walk.owned, loss_scale)


def _are_all_dead_ends(leaves: Collection[VariableNode]) -> bool:
    for node in leaves:
        # A Variable that the user has unchained keeps its rank, and is a leaf on purpose.
        if node.rank or not node._has_lost_its_graph:
            return False
    return bool(leaves)


@effect(kind="writes_grad")
def add_to_leaf(
    leaf: Variable, gradient: Gradient, is_own: bool, loss_scale: float | Array | None
) -> None:
    """Add to a stored gradient, such that the result shares memory with nothing."""
    if leaf._grad is not None and (previous := leaf._current_grad()) is not None:
        if not isinstance(gradient, Variable):
            previous = as_array(previous)
        with leaf.device.create_context():
            if leaf._loss_scale is not loss_scale:
                previous = _rescaled(previous, leaf, loss_scale)
            if leaf.dtype.itemsize == 2 and rounds_when_added(previous, gradient):
                gradient = add_across_passes(densified(previous), densified(gradient))
            else:
                gradient = add_gradients(gradient, previous, is_own)
    elif not (is_own or isinstance(gradient, RowSparse)):
        gradient = Copy().of(gradient)
    leaf._grad, leaf._loss_scale = gradient, loss_scale


def _rescaled(gradient: Gradient, leaf: Variable, loss_scale: Any) -> Gradient:
    """Bring the leaf's gradient to another scale, without waiting for one that is on a GPU."""
    scales: list[Any] = [1 if scale is None else scale for scale in (loss_scale, leaf._loss_scale)]
    if leaf.device == CPU or not any(map(is_gpu_array, scales)):
        for scale in filter(is_array, scales):
            active_tracer().concretize(
                active_tracer().proxy(scale), "adding gradients of two loss scales"
            )
        ratio = float(scales[0]) / float(scales[1])
        return gradient if ratio == 1 else MulConstant(ratio).of(densified(gradient))
    new, old = [basic.send(scale, leaf.device) for scale in scales]
    ratio = array_call(operator.truediv, (new, old), ())
    return Mul().of(densified(gradient), basic.cast(ratio, leaf.dtype))


def _store(node: VariableNode, gradient: Gradient) -> None:
    _check_is_unbatched(gradient)
    if (variable := node._variable()) is not None:
        keep_gradient(variable, gradient)


@effect(kind="writes_grad")
def keep_gradient(variable: Variable, gradient: Gradient) -> None:
    variable._grad = gradient


def grad(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    grad_outputs: Sequence[Operand | None] | None = None,
    grad_inputs: Sequence[Operand | None] | None = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
    loss_scale: float | None = None,
) -> list[Variable | None]:
    """Return the gradient of the outputs for each input. The root's `grad` documents this."""
    _check_variables("grad", "outputs", outputs)
    _check_variables("grad", "inputs", inputs)
    _check_graph_is_kept("grad", outputs)
    grad_outputs = [None] * len(outputs) if grad_outputs is None else grad_outputs
    grad_inputs = [None] * len(inputs) if grad_inputs is None else grad_inputs
    _check_gradients("grad", "grad_outputs", grad_outputs, "outputs", outputs)
    _check_gradients("grad", "grad_inputs", grad_inputs, "inputs", inputs)

    if active_tracers:
        grad_outputs, grad_inputs = without_proxies((grad_outputs, grad_inputs))

    targets = {x._node for x in inputs}
    found: dict[VariableNode, Gradient] = {}

    def observe(node: VariableNode, gradient: Gradient) -> None:
        if node in targets:
            found[node] = gradient
        if retain_grad:
            _store(node, gradient)

    sinks = [y._node for y in outputs]
    functions, needed = between(targets, sinks)
    if active_tracers:
        on_arrays = [function for function in functions if function._level is None]
        active_tracer().differentiates(on_arrays, accumulates=False)
    walk = BackwardPass(enable_double_backprop, needed, observe)
    for y, gradient in zip(outputs, grad_outputs, strict=True):
        walk.seed(y._node, _ones_like(y, loss_scale) if gradient is None else as_plain(gradient))
    extras = list(grad_inputs)
    if inner := [i for i, x in enumerate(inputs) if extras[i] is not None and x.creator_node]:
        on_the_way = {*sinks, *(node for function in ancestors(sinks) for node in function.inputs)}
        for index in inner:
            if inputs[index]._node in on_the_way:
                walk.seed(inputs[index]._node, extras[index])
                extras[index] = None
    walk.run()
    found.update(walk.gradients)

    results: list[Variable | None] = []
    with using_config("enable_backprop", enable_double_backprop):
        for x, extra in zip(inputs, extras, strict=True):
            parts = [
                as_variable(densified(g)) for g in (found.get(x._node), extra) if g is not None
            ]
            result = sum(parts[1:], parts[0]) if parts else None
            if result is not None and walk.on_variables and not enable_double_backprop:
                result = as_variable(stop_gradient(result))
            if set_grad:
                _check_is_unbatched(result)
                x.cleargrad()
                if result is not None and (x.requires_grad or not x._can_be_frozen):
                    add_to_leaf(x, result, False, loss_scale)
            if result is not None and not enable_double_backprop:
                constant_gradients[id(result._node)] = result._node
            results.append(result)
    return results


def _ones_like(y: Variable, loss_scale: Any) -> Gradient:
    if y._node.dtype.kind == "c":
        raise InvalidType(
            f"The output is {y.dtype}, so it has no default gradient. Differentiate a real loss, "
            "such as its `.real` or its `abs`, or give it a gradient to start from."
        )
    if loss_scale is not None and is_array(loss_scale):
        return basic.broadcast_to(basic.cast(basic.send(loss_scale, y.device), y.dtype), y.shape)
    return basic.full(y.shape, 1 if loss_scale is None else loss_scale, y.dtype, y.device)


def _check_list(caller: str, name: str, values: object) -> None:
    if not isinstance(values, list | tuple):
        raise TypeError(
            f"{caller}: {name} must be a list or a tuple, not a {type(values).__name__}. "
            "Put a single one in brackets."
        )


def _check_variables(caller: str, name: str, values: Sequence[Variable]) -> None:
    _check_list(caller, name, values)
    for index, value in enumerate(values):
        if not isinstance(value, Variable):
            raise TypeError(
                f"{caller}: {name}[{index}] is a {type(value).__name__}, not a Variable."
            )


def _check_gradients(
    caller: str,
    name: str,
    gradients: Sequence[Operand | None],
    owners_name: str,
    owners: Sequence[Variable],
) -> None:
    _check_list(caller, name, gradients)
    if len(gradients) != len(owners):
        raise ValueError(
            f"{caller}: there are {len(owners)} {owners_name} but {len(gradients)} {name}."
        )
    for owner, gradient in zip(owners, gradients, strict=True):
        owner._check_gradient(as_variable(gradient)._array)
