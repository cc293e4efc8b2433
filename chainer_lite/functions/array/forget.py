"""Saving memory by computing a part of the graph again in the backward pass."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import Device, get_device_from_array
from chainer_lite.configuration import config, using_config
from chainer_lite.core.backprop import grad
from chainer_lite.core.checks import any_input, kind_of
from chainer_lite.core.function_node import FunctionNode
from chainer_lite.core.hooks import FunctionHook, LinkCall, LinkHook
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Operand, Variable, as_array
from chainer_lite.core.variable_node import VariableNode
from chainer_lite.functions.array.persistent_values import PersistentValues
from chainer_lite.kernels import random_state


class _NotesOps(FunctionHook):
    def __init__(self) -> None:
        self.name = f"forget-{id(self)}"
        self.applied: set[FunctionNode] = set()
        self.devices: set[Device] = set()

    def forward_preprocess(self, function: FunctionNode, in_data: tuple[Array, ...]) -> None:
        self.applied.add(function)
        self.devices.add(get_device_from_array(*in_data))


class _NotesInitialization(LinkHook):
    def __init__(self) -> None:
        self.name = f"forget-{id(self)}"
        self.empty_params: list[Parameter] = []

    def forward_preprocess(self, args: LinkCall) -> None:
        self.empty_params += [param for _, param in args.link._own_params() if param.array is None]


class _Run(NamedTuple):
    outputs: tuple[Variable, ...]
    sources: list[VariableNode]  # what the outputs depend on that no op of this run has made
    devices: set[Device]
    initialized_params: bool


def _call(func: Callable[..., Any], xs: Sequence[Variable]) -> tuple[Variable, ...]:
    result = func(*xs)
    outputs = result if isinstance(result, tuple) else (result,)
    for y in outputs:
        if not isinstance(y, Variable):
            raise RuntimeError(
                "forget: func must return a Variable or a tuple of them, "
                f"but returned {kind_of(y)}."
            )
    return outputs


def _watched_call(func: Callable[..., Any], xs: Sequence[Variable]) -> _Run:
    with _NotesOps() as ops, _NotesInitialization() as links:
        outputs = _call(func, xs)
    sources: dict[VariableNode, None] = {}
    pending, visited = [y._node for y in outputs], set()
    while pending:
        node = pending.pop()
        creator = node._creator
        if creator is None or creator not in ops.applied:
            sources[node] = None
        elif creator not in visited:
            visited.add(creator)
            pending += creator.inputs
    devices = ops.devices | {y.device for y in outputs}
    initialized_params = any(param.array is not None for param in links.empty_params)
    return _Run(outputs, list(sources), devices, initialized_params)


def _model_settings() -> dict[str, Any]:
    """The settings, such as `train`, that may decide what a function computes."""
    names = {*vars(type(config)), *vars(config)} - {"debug", "enable_backprop", "in_recomputing"}
    return {name: getattr(config, name) for name in names if not name.startswith("_")}


@contextlib.contextmanager
def _as_leaves(nodes: Sequence[VariableNode]) -> Iterator[None]:
    """Stop backprop at these nodes, even where one of them was computed from another."""
    creators = [node._creator for node in nodes]
    for node in nodes:
        node._creator = None
    try:
        yield
    finally:
        for node, creator in zip(nodes, creators, strict=True):
            node._creator = creator


class Forget(Op):
    """Stands for a call of `func`. Its inputs are all the Variables that the call has read."""

    def __init__(self, func: Callable[..., Any], xs: Sequence[Variable], device: Device) -> None:
        self.func = func
        self.xs = xs
        self.device = device
        self.settings = _model_settings()
        self.randomness = random_state.bookmark(device)
        self.persistent_values = PersistentValues()

    def run(self) -> tuple[Variable, ...]:
        """Call `func`, and put this node in place of the graph that it builds."""
        with self.persistent_values:
            run = _watched_call(self.func, self.xs)
        found = {node: node.get_variable_or_none() for node in run.sources}
        # A leaf that is gone was a constant made within the call.
        self.sources = [x for x in found.values() if x is not None and x.array is not None]
        used_up_state = any(x is None and node._creator is not None for node, x in found.items())
        is_elsewhere = run.devices != {self.device}
        if run.initialized_params or used_up_state or is_elsewhere or not self.sources:
            return run.outputs
        self.retain_inputs(range(len(self.sources)))  # so that debug mode notices a change
        self.types = [(y.shape, y.dtype) for y in run.outputs]
        self.results = tuple([y.array for y in run.outputs])
        return self.apply(self.sources)

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        results, self.results = self.results, ()
        return results

    def _run_again(self) -> tuple[Variable, ...]:
        settings = {**self.settings, "enable_backprop": True, "in_recomputing": True}
        with contextlib.ExitStack() as stack:
            for name, value in settings.items():
                stack.enter_context(using_config(name, value))
            stack.callback(random_state.return_to, random_state.bookmark(self.device), self.device)
            random_state.return_to(self.randomness, self.device)
            stack.enter_context(self.persistent_values.lent())
            run = _watched_call(self.func, self.xs)
        lasting = {x._node for x in self.sources if isinstance(x, Parameter) or x.creator_node}
        if [(y.shape, y.dtype) for y in run.outputs] != self.types or lasting - set(run.sources):
            raise RuntimeError(
                "forget: func computed something else when it was called again for the backward "
                "pass. It must not depend on what has changed since, such as a loop variable: "
                "write `lambda x, layer=layer: layer(x)`."
            )
        return run.outputs

    def gradients(self, wanted: Wanted, *operands: Operand) -> Gradients:
        used = [
            pair for pair in zip(self._run_again(), operands, strict=False) if pair[1] is not None
        ]
        outputs, gys = zip(*used, strict=True)
        with _as_leaves(self.inputs):
            results = grad(
                outputs,
                [self.sources[index] for index in wanted],
                gys,
                enable_double_backprop=config.enable_backprop,
            )
        found = dict(zip(wanted, results, strict=True))
        gradients = [found.get(index) for index in range(len(self.inputs))]
        return gradients if isinstance(gys[0], Variable) else list(map(as_array, gradients))


def forget(func: Callable[..., Any], *xs: Operand) -> Any:
    """Return `func(*xs)`, but keep none of its intermediate results: backprop calls it again.

    `func` returns a Variable or a tuple of them. It may use links and other Variables, and they
    get gradients as usual. The second call has the settings of the first, but with
    `config.in_recomputing` set, which keeps running statistics as they are. It draws the same
    numbers from `numpy.random` and `cupy.random`, provided that no other thread draws meanwhile.

    Each link that is called, as `link(x)`, sees the persistent values that it had the first time,
    so copies of them are kept. Other arrays that `func` reads must not change before backprop.

    A call that could not be repeated keeps its graph: one that initializes a link, replaces a
    recurrent state, or works on another device than that of `xs`.
    """
    if not callable(func):
        raise TypeError(f"forget: func must be callable, but is {kind_of(func)}.")
    inputs = [any_input("forget", "an input", x) for x in xs]
    if config.enable_backprop:
        outputs = Forget(func, inputs, get_device_from_array(*inputs)).run()
    else:
        outputs = _call(func, inputs)
    return outputs[0] if len(outputs) == 1 else outputs
