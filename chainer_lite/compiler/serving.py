"""`compile(f, fold_parameters=True)`: a function whose parameters and statistics are constants.

No call may see the live ones, so none runs eagerly. A traced call runs its kernels on the copies.
"""

from __future__ import annotations

import itertools
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.compiler import explaining, graphs
from chainer_lite.compiler.capture.access import member_of
from chainer_lite.compiler.capture.holders import Source
from chainer_lite.compiler.capture.kinds import is_a
from chainer_lite.compiler.capture.reads import Memory
from chainer_lite.compiler.frozen import Frozen, refusal
from chainer_lite.compiler.function import CompiledFunction, Entry
from chainer_lite.compiler.ir import Constant
from chainer_lite.compiler.signature import MAX_KEYED_ITEMS, Signature
from chainer_lite.compiler.tracer import TracedCall, Tracer
from chainer_lite.kernels.registry import declaration_of
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.optimizers.update_rule import UpdateRule
from chainer_lite.support.pytree import leaves
from chainer_lite.tracing import lines
from chainer_lite.tracing.proxy import without_proxies

_NO_GRAPH = (
    "This came from a function that was compiled with fold_parameters=True, so it has no graph."
)


def _training(what: str) -> RuntimeError:
    return refusal(f"must not train, but this one {what}")


def _named_by(function: types.FunctionType) -> list[Any]:
    """What a function's cells, defaults and global names hold, and the items of those."""
    cells = [member_of(cell, "cell_contents") for cell in function.__closure__ or ()]
    in_module = map(function.__globals__.get, function.__code__.co_names)
    named: list[Any] = [*cells, *(function.__defaults__ or ()), *in_module]
    groups = [x.values() if type(x) is dict else x for x in named if type(x) in (dict, list, tuple)]
    return named + [item for group in groups for item in itertools.islice(group, MAX_KEYED_ITEMS)]


class _FoldingTracer(Tracer):
    no_graph = _NO_GRAPH

    def __init__(self, trace: TracedCall, memory: Memory, frozen: Frozen) -> None:
        trace.may_assume = False  # a replay that assumed wrongly would start again eagerly
        super().__init__(trace, memory)
        self._frozen = frozen
        self._arrays.on_read = frozen.check_unchanged
        self._values.on_constant = self._on_constant

    def run(self, function: Any, args: Any, kwargs: Any, signature: Signature) -> Any:
        frozen, trace = self._frozen, self._trace
        self._given = given = set(map(id, signature.inputs))
        frozen.start_call()
        try:
            result = super().run(function, args, kwargs, signature)
            if trace.problem:  # since then, nothing has watched what it reads
                frozen.check_unchanged()
            arrays = [y._array if isinstance(y, Variable) else y for y in leaves(result)]
            if any(is_array(x) and id(x) not in given and frozen.covers(x) for x in arrays):
                raise refusal("returns a live parameter or statistic. Return `x * 1` for an x.")
        finally:
            frozen.end_call()
        frozen.is_sealed = True
        for y in leaves(result):
            if isinstance(y, Variable) and y.creator_node:
                graphs.spend(y, _NO_GRAPH)
        return result

    def _on_constant(self, constant: Constant) -> None:
        constant.is_frozen = self._frozen.is_copy(constant.value)
        self._arrays.note(constant)

    def _on_capture(self, source: Source) -> None:
        super()._on_capture(source)
        self._freeze(thing := source.thing)
        if (
            type(thing) is types.FunctionType
            and lines.role_of(thing.__globals__) is lines.Role.USER
        ):
            # A later call may reach these by another branch.
            for named in () if self._frozen.is_sealed else _named_by(thing):
                self._freeze(named)
        elif is_a(thing, Variable) and getattr(thing._array, "base", None) is not None:
            with self._unwatched():  # it may be a view of a parameter, such as `W.T`
                inputs = [x._variable() for node in ancestors([thing._node]) for x in node.inputs]
            for x in inputs:
                self._freeze(x)

    def _freeze(self, thing: Any) -> None:
        is_state = is_a(thing, (Link, Parameter)) and id(thing) not in self._given
        if is_state and id(thing) not in self._state.made_parameters:
            with self._unwatched():
                self._frozen.add(thing)

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        super().applies(node, inputs)
        for x in inputs:
            self._freeze(x)

    def normalizes_with(self, statistics: Iterable[Variable]) -> None:
        for x in statistics:
            is_outside = self._state.is_captured(x) or self._arrays.is_captured(x._array)
            if is_outside and x._array is not None and id(x._array) not in self._given:
                with self._unwatched():
                    self._frozen.add_statistic(x._array)

    def _substituted(self, value: Any) -> Any:
        if type(value) is list or isinstance(value, tuple):
            items = list(map(self._substituted, value))
            is_same = all(map(lambda a, b: a is b, items, value))
            return value if is_same else getattr(value, "_make", type(value))(items)
        if not is_array(value) or id(value) in self._given:
            return value
        if (copy := self._frozen.substitute(value)) is not value:
            self._arrays.note(Constant(value))  # or its numbers would be guarded
        return copy

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments, declaration = without_proxies(arguments), declaration_of(function)
        with self._unwatched():
            written = leaves(declaration.written(arguments)) if declaration.writes else ()
            if any(self._is_state(x) for x in written if is_array(x)):
                raise _training("updates statistics. Call it under `using_config('train', False)`.")
            arguments = self._substituted(arguments)
        return super().kernel(function, arguments)

    def _is_state(self, array: Array) -> bool:
        return self._frozen.covers(array) or self._arrays.is_captured(array)

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = without_proxies(arguments)
        with self._unwatched():
            first = arguments[0]
            if is_a(first, (Link, Optimizer, UpdateRule)) or (
                is_a(first, Parameter) and self._frozen.covers(first._array)
            ):
                name = f"{type(first).__name__}.{function.__name__.strip('_')}"
                raise _training(f"changes the model through `{name}`.")
            if is_array(first) and self._frozen.covers(first):
                raise _training("writes to a parameter or a statistic.")
            arguments = first, *self._substituted(arguments[1:])
        return super().effect(function, arguments)

    def differentiates(self, functions: Iterable[Any], accumulates: bool) -> None:
        if accumulates:
            raise _training("calls `backward`. For the gradient of an input, use `grad`.")
        super().differentiates(functions, accumulates)

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Array, ...]) -> Any:
        with self._unwatched():
            inputs = self._substituted(inputs)
        return super().users_forward(run, node, inputs)

    def users_backward(self, run: Callable[..., Any], node: Any, *arguments: Any) -> Any:
        with self._unwatched():
            self._frozen.check_unchanged()  # the node may have retained the originals
        return super().users_backward(run, node, *arguments)


class FoldedFunction(CompiledFunction):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, "raise")
        self._frozen, self._turns = Frozen(), threading.RLock()
        _all_folded.add(self)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if isinstance(name := super().__reduce__(), str):
            return name
        if self._entries:
            raise TypeError(
                "A function with fold_parameters=True cannot be copied once it has run."
            )
        return type(self), (self._function,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._turns:
            return super().__call__(*args, **kwargs)

    def _new_tracer(self, trace: TracedCall) -> Tracer:
        return _FoldingTracer(trace, self._memory, self._frozen)

    def _call_of_new_kind(self, key: Any, signature: Signature, args: Any, kwargs: Any) -> Any:
        entry = self._new_entry(key, explaining.describe_arguments(args, kwargs))
        return self._trace(entry, None, signature, args, kwargs)

    def _note_error(self, entry: Entry, error: Exception) -> None:
        """Bad requests must not stop good ones from being traced."""

    def _run_eagerly(self, args: Any, kwargs: Any) -> Any:
        raise refusal(
            "cannot run eagerly, as it would have to in debug mode, under a hook, while "
            "`np.errstate` traps errors, inside a transform or a compiled function, or to handle "
            "an error. Call the function itself there."
        )


_all_folded: weakref.WeakSet[FoldedFunction] = weakref.WeakSet()


def _unlock_all() -> None:
    """The thread that held a lock is not in a forked child."""
    for function in _all_folded:
        if function._turns.acquire(blocking=False):
            function._turns.release()
        else:
            function._turns, function._lock = threading.RLock(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
