"""Modes: the one way in which anything steps in between an op and its caller.

Function hooks, debug mode, tracing, `jvp`, `vmap` and autocast are each a mode. The active ones
form a stack, and a call passes from the innermost to the outermost before it reaches the op. While
the stack is empty, which `apply` tests once, built-in ops run directly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from chainer_lite.autograd import debug
from chainer_lite.autograd.autocasting import converted
from chainer_lite.autograd.batched import Batched, is_batched, underlying_array
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer, is_tracing
from chainer_lite.configuration import current_settings
from chainer_lite.configuration.scopes import Scope, using_settings

if TYPE_CHECKING:
    from chainer_lite.autograd.function_node import FunctionNode
    from chainer_lite.autograd.hooks import FunctionHook

Variables = tuple[Variable, ...]
Arrays = tuple[Array, ...]


class BackwardCall(NamedTuple):
    """The arguments of a node's `backward`, or with `grad_inputs` of its `backward_accumulate`."""

    wanted: tuple[int, ...]
    grad_outputs: tuple[Variable | None, ...]
    grad_inputs: tuple[Variable | None, ...] | None = None


Apply = Callable[["FunctionNode", Variables], Variables]
Forward = Callable[["FunctionNode", Arrays], Arrays]
Backward = Callable[["FunctionNode", BackwardCall], Sequence[Variable | None]]


class Mode:
    """Wraps three moments in a node's life. Each method gets the rest of the stack as `proceed`."""

    batches = False  # True if values may have no array, so that backprop must run on Variables
    watches_all = False  # True if `backward` must be called for every node

    def apply(self, proceed: Apply, node: FunctionNode, inputs: Variables) -> Variables:
        """Apply a node to Variables. `proceed` hands it to the next mode."""
        return proceed(node, inputs)

    def forward(self, proceed: Forward, node: FunctionNode, inputs: Arrays) -> Arrays:
        """A node computes its outputs' arrays."""
        return proceed(node, inputs)

    def backward(
        self, proceed: Backward, node: FunctionNode, call: BackwardCall
    ) -> Sequence[Variable | None]:
        """A node computes its inputs' gradients. Built-in ops come here only if `watches` asks."""
        return proceed(node, call)

    def decides(self, function: Callable[..., Any], result: Any) -> None:
        """A function with no derivative, such as a comparison, has read a value that has one."""

    def watches(self, node: FunctionNode) -> bool:
        """Tell whether `backward` must be called for this built-in op."""
        return self.watches_all

    def needs_graph(self, node: FunctionNode) -> bool:
        """Tell whether a node that has just been applied must stay, though `jvp` keeps no graph."""
        return False

    def has_tangent(self, node: VariableNode) -> bool:
        """Tell whether this mode has a tangent for a value."""
        return False

    def check_may_be_unchained(self, node: VariableNode) -> None:
        """Raise if cutting the graph at this Variable would not have its usual effect."""


def active_modes(node: FunctionNode | None = None) -> tuple[Mode, ...]:
    """The stack, outermost first. A node's own hooks count for that node."""
    settings, stack = current_settings(), []
    if settings._function_hooks or (node is not None and node._local_hooks):
        stack.append(_HOOKS)
    if settings.debug:
        stack.append(_DEBUG)
    if is_tracing():
        stack.append(_TRACING)
    stack += settings._transforms
    if settings.autocast:
        stack.append(_AUTOCAST)
    return tuple(stack)


def with_transforms(transforms: tuple[Mode, ...], **changes: Any) -> Scope:
    """A scope with another stack of transforms, such as those outside the one that is at work."""
    settings = current_settings()
    has_modes = transforms or settings.debug or settings._function_hooks or settings._is_traced
    has_modes = has_modes or settings.autocast
    return using_settings(_transforms=transforms, _has_modes=bool(has_modes), **changes)


def keeping_graph() -> Scope:
    """A scope in which ops build a graph, whatever the caller has asked for."""
    return using_settings(enable_backprop=True, _dropped_graph=None)


def through(modes: Sequence[Mode], moment: str, innermost: Callable[..., Any]) -> Any:
    """`innermost`, wrapped by the method `moment` of each mode."""
    for mode in modes:
        innermost = functools.partial(getattr(mode, moment), innermost)
    return innermost


def _has_arrays(node: FunctionNode, call: BackwardCall) -> bool:
    """False for a batched call. The ops that it applies to the whole batch are seen instead."""
    has_batched_input = any(type(x._data) is Batched for x in node.inputs)
    return not (node._level or has_batched_input or any(map(is_batched, call.grad_outputs)))


class _Hooks(Mode):
    """Calls the function hooks."""

    watches_all = True

    def _hooks(self, node: FunctionNode) -> list[FunctionHook]:
        return list({**current_settings()._function_hooks, **(node._local_hooks or {})}.values())

    def forward(self, proceed: Forward, node: FunctionNode, inputs: Arrays) -> Arrays:
        hooks = self._hooks(node)
        for hook in hooks:
            hook.forward_preprocess(node, inputs)
        outputs = proceed(node, inputs)
        for hook in hooks:
            hook.forward_postprocess(node, inputs)
        return outputs

    def backward(
        self, proceed: Backward, node: FunctionNode, call: BackwardCall
    ) -> Sequence[Variable | None]:
        if not _has_arrays(node, call):
            return proceed(node, call)
        hooks, in_data = self._hooks(node), tuple([x._data for x in node.inputs])
        out_grad = tuple(map(as_array, call.grad_outputs))
        for hook in hooks:
            hook.backward_preprocess(node, in_data, out_grad)
        gradients = proceed(node, call)
        for hook in hooks:
            hook.backward_postprocess(node, in_data, out_grad)
        return gradients


class _Debug(Mode):
    """Raises for NaN, and for a retained array that has changed."""

    watches_all = True

    def forward(self, proceed: Forward, node: FunctionNode, inputs: Arrays) -> Arrays:
        outputs = proceed(node, inputs)
        debug.after_forward(node, inputs, outputs)
        return outputs

    def backward(
        self, proceed: Backward, node: FunctionNode, call: BackwardCall
    ) -> Sequence[Variable | None]:
        debug.before_backward(node)
        gradients = proceed(node, call)
        debug.after_backward(node, call.wanted, list(map(underlying_array, gradients)))
        return gradients


class _Tracing(Mode):
    """Tells this thread's tracer of each op. A user's op becomes one opaque instruction."""

    def apply(self, proceed: Apply, node: FunctionNode, inputs: Variables) -> Variables:
        active_tracer().applies(node, inputs)
        return proceed(node, inputs)

    def forward(self, proceed: Forward, node: FunctionNode, inputs: Arrays) -> Arrays:
        if node._is_built_in:
            return proceed(node, inputs)
        outputs: Arrays = active_tracer().users_forward(proceed, node, inputs)
        return outputs

    def backward(
        self, proceed: Backward, node: FunctionNode, call: BackwardCall
    ) -> Sequence[Variable | None]:
        if node._is_built_in:
            return proceed(node, call)
        if not _has_arrays(node, call):
            active_tracer().graph_break(f"gives {node.label}, a user's op, batched gradients")
            return proceed(node, call)

        def run(node: FunctionNode, *arguments: Any) -> Sequence[Variable | None]:
            return proceed(node, BackwardCall(*arguments))

        return list(active_tracer().users_backward(run, node, *call))


class _Autocast(Mode):
    """Converts an op's inputs as its class declares. It is the innermost mode.

    The op, its rules and the other modes then run with autocast off, as the backward pass does.
    """

    def apply(self, proceed: Apply, node: FunctionNode, inputs: Variables) -> Variables:
        skips = node._autocast_skips if node._is_built_in else ()
        inputs = converted(node._autocast, inputs, skips)
        with using_settings(autocast=None):
            return proceed(node, inputs)


_AUTOCAST: Mode = _Autocast()
_HOOKS: Mode = _Hooks()
_DEBUG: Mode = _Debug()
_TRACING: Mode = _Tracing()
