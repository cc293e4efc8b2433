"""Running a function once, and writing down all that a replay must do again."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.devices import current_gpu
from chainer_lite.configuration import config
from chainer_lite.core.function import FunctionAdapter
from chainer_lite.core.link import Link
from chainer_lite.core.listening import Listener
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Variable, as_array
from chainer_lite.core.watched import Watched, unwatched
from chainer_lite.kernels import basic
from chainer_lite.kernels.recording import is_recording, paused, recording_with
from chainer_lite.transforms.compiling import lines, users_ops
from chainer_lite.transforms.compiling.graphs import GraphWriter
from chainer_lite.transforms.compiling.knowledge import GRADIENT_EFFECTS, written_by
from chainer_lite.transforms.compiling.templates import Constant, Slot, Step, Template, arrays_in
from chainer_lite.transforms.compiling.values import Identities, Values, checksum

MISSING = object()
_KERNEL_SETTINGS = {"_gpu", "debug", "use_numba", "use_tf32", "warn_nondeterministic"}
_NODE_OF_FUNCTION = ("_unapplied_node", "_node_reference")
DRAWS = "draws random numbers of its own"


def array_of(param: Parameter) -> Array:
    return param._array


def store(attributes: dict[str, Any], name: str, value: Any) -> None:
    if value is MISSING:
        attributes.pop(name, None)
    else:
        attributes[name] = value


def _random_state() -> tuple[Any, ...]:
    state: Any = np.random.get_state(legacy=False)
    parts = [part.tobytes() if is_array(part) else part for part in state["state"].values()]
    return (*parts, state["has_gauss"], random.getstate())


def _settings() -> dict[str, Any]:
    kept = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    return kept | {"_in_backward": config._in_backward, "_gpu": current_gpu()}


class Trace(Listener):
    """One call. After `run` it has the steps and the result, or a `refusal` with its line."""

    def __init__(self, earlier: Trace | None) -> None:
        self.steps: list[Step] = []
        self.inputs: list[Slot] = []
        self.result: Template = None
        self.refusal: tuple[str, str] | None = None
        self.values = Values()
        self.variables: dict[Variable, None] = {}  # the inputs of ops that outlive the call
        self.links: dict[int, tuple[Link, dict[str, Any]]] = {}  # with their attributes at first
        self.assumptions: list[tuple[str, Callable[[], Any], Any]] = []
        self.assigned: dict[tuple[int, str], bool] = {}  # true once a step has done it too

        self._is_own: Identities[bool] = Identities()  # of Variables
        self._applied: Identities[int] = Identities()  # with the backward passes before each
        self._requires_grad: tuple[bool, ...] = ()  # of the latest op's inputs
        self._backward_passes = 0
        self._loads: dict[Parameter, Slot | None] = {}
        self._are_loaded: set[Parameter] = set()  # since the latest effect, which may rebind them
        self._finds_draws = bool(earlier and earlier.refusal and earlier.refusal[0] == DRAWS)
        self._checksums: dict[int, tuple[Array, int, str]] = {}  # with the line of the last use
        if earlier is not None:
            self._checksums |= earlier._checksums
            self._take_checksums(self._checksums)

    def run(self, call: Callable[[], Any], arguments: list[Any]) -> Any:
        """The arguments are the arrays and the Variables of the user's that `call` passes on."""
        self.inputs = list(map(self.values.new_slot, arguments))
        for x in arguments:
            if isinstance(x, Variable):
                self._is_own.put(x, False)
        self._boundary = sys._getframe()
        self._first_settings, self._random_state = _settings(), _random_state()
        try:
            with contextlib.ExitStack() as scope:
                scope.enter_context(recording_with(self))
                if self._finds_draws:
                    scope.enter_context(lines.after_each_line(self._check_draws))
                result = unwatched(call())
            self._finish(result)
        finally:
            del self._boundary
            for number, name in self.assigned:
                attributes = vars(self.links[number][0])
                store(attributes, name, unwatched(attributes.get(name, MISSING)))
        return result

    def _finish(self, result: Any) -> None:
        self._check_draws(self.steps[-1].line if self.steps else self._line(), is_over=True)
        self._check_constants(self._checksums)
        if self.refusal:
            return
        kept = [vars(self.links[number][0]).get(name) for number, name in self.assigned]
        writer = GraphWriter(self.values, self._applied, self._add_last, self.refuses)
        writer.write([result, kept], self._backward_passes)
        self.assigned = dict.fromkeys(self.assigned, False)
        self._write_assignments()
        self.result = self.values.describe(result)
        self.values.finish_step()

    def _line(self) -> str:
        return lines.current_line(self._boundary)

    def _add_last(self, step: Step) -> None:
        step.line = self.steps[-1].line if self.steps else self._line()
        self.steps.append(step)

    # Steps

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = unwatched(arguments)
        return self._step(function, arguments, True, lambda: function(*arguments))

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = unwatched(arguments)
        run, first = functools.partial(function, *arguments), arguments[0]
        if isinstance(first, Variable) and self._is_inside(first):
            return run()
        if isinstance(first, Variable) and not self.values.slots.get(first):
            arguments = Constant(first), *arguments[1:]
        if function in GRADIENT_EFFECTS:
            if any(isinstance(x, Variable) and x.creator_node for x in arguments[1:]):
                self.refuses("gives a parameter a gradient that has a graph")
            return self._step(function, arguments, False, run)
        self._write_assignments()
        self._check_constants(self._checksums)
        result = self._step(function, arguments, False, run)
        self._take_checksums(self._checksums)
        self._are_loaded.clear()
        return result

    def _step(self, function: Any, arguments: tuple[Any, ...], is_kernel: bool, run: Any) -> Any:
        """Note `function(*arguments)`, which `run` stands for in this call."""
        line = self._line()
        self._check_draws(line)
        with paused():
            if self.refusal:
                return run()
            if function not in (users_ops.forward, users_ops.backward) and (
                changed := self._changed_settings(_KERNEL_SETTINGS)
            ):
                function, arguments = users_ops.with_settings, (changed, function, *arguments)
            step = Step(function, self.values.arguments(arguments), None, is_kernel, line)
            written = self._before(step)
            result = run()
            step.result = self.values.result(result, function is array_of or not is_kernel)
            self.values.finish_step()
            self._take_checksums(written)
        self.steps.append(step)
        self._random_state = _random_state()
        return result

    def _before(self, step: Step) -> list[int]:
        """Look at the step's constant arrays, and return the ids of those that it may write to."""
        constants = [leaf for leaf in arrays_in(step.arguments) if type(leaf) is Constant]
        self._check_constants([id(leaf.value) for leaf in constants], step.line)
        for leaf in constants:
            self._checksums[id(leaf.value)] = leaf.value, checksum(leaf.value), step.line
        written = [owner for owner in written_by(step) if type(owner) is Constant]
        for owner in written:
            if owner.first_value is None:
                owner.first_value = basic.copy(owner.value)
        return [id(owner.value) for owner in written]

    def _changed_settings(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        first, now = self._first_settings, _settings()
        chosen = now if names is None else now.keys() & names
        return {name: now[name] for name in sorted(chosen) if first.get(name, MISSING) != now[name]}

    def _write_assignments(self) -> None:
        for (number, name), is_written in self.assigned.items():
            if not is_written:
                attributes = vars(self.links[number][0])
                value = self.values.describe(attributes.get(name, MISSING))
                arguments = Constant(attributes), Constant(name), value
                self._add_last(Step(store, arguments, Constant(None), False))
                self.assigned[number, name] = True

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Array, ...]) -> Any:
        op = node.function if isinstance(node, FunctionAdapter) else node
        vars(op).update(unwatched(vars(op)))
        state = {name: value for name, value in vars(op).items() if name not in _NODE_OF_FUNCTION}
        self._write_assignments()
        template = self.values.instance(op, state, may_last=True)
        arguments = template, self._changed_settings(), self._requires_grad, inputs
        _, outputs = self._step(
            users_ops.forward, arguments, False, lambda: (node, run(node, inputs))
        )
        return outputs

    def users_backward(self, run: Callable[..., Any], node: Any, *arguments: Any) -> Any:
        indexes, grad_outputs, grad_inputs = arguments
        if config.enable_backprop:
            self.refuses(f"takes a higher derivative of {node.label}, which is not a built-in op")
        arrays = [xs and tuple(map(as_array, xs)) for xs in (grad_outputs, grad_inputs)]
        gradients = []

        def run_on_arrays() -> tuple[Array, ...]:
            gradients.extend(run(node, *arguments))
            return tuple(map(as_array, gradients))

        described = node, self._changed_settings(), indexes, *arrays
        self._step(users_ops.backward, described, False, run_on_arrays)
        return gradients

    # What outlives the call

    def _is_inside(self, variable: Variable) -> bool:
        is_own = self._is_own.get(variable)
        if is_own is None:
            return not isinstance(variable, Parameter) and self._is_traced(variable._array)
        return is_own

    def _is_traced(self, array: Array) -> bool:
        return array is not None and self.values.slots.get(array) is not None

    def _use(self, variable: Variable) -> None:
        if variable._array is None or self._is_inside(variable) or self.values.slots.get(variable):
            return
        self.variables[variable] = None
        if not isinstance(variable, Parameter) or variable in self._are_loaded:
            return
        if self.values.slots.get(variable._array) in (None, self._loads.get(variable)):
            self._step(array_of, (variable,), True, lambda: variable._array)
            self._are_loaded.add(variable)
            self._loads[variable] = self.steps[-1].result if self.steps else None
            self.values.made.put(variable._array, False)

    def assumes(self, subject: str, test: Callable[[], Any]) -> None:
        self.assumptions.append((subject, test, test()))

    def outlives(self, variable: Variable) -> bool:
        return not self._is_inside(variable)

    def makes(self, variable: Variable) -> None:
        self._is_own.put(variable, True)

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        self._applied.put(node, self._backward_passes)
        self._requires_grad = tuple([isinstance(x, Variable) and x.requires_grad for x in inputs])
        for x in inputs:
            if isinstance(x, Variable):
                self._use(x)

    def meets(self, link: Link) -> None:
        if id(link) not in self.links:
            self.links[id(link)] = link, dict(vars(link))

    def sets(self, link: Link, name: str) -> None:
        self.meets(link)
        self.assigned[id(link), name] = False

    def hands_out(self, value: Any, owner: Any = None) -> Any:
        if owner is not None:
            self._use(owner)
        if not lines.is_asked_by_user(sys._getframe(1)):
            return value
        return self._watched(value, owner is not None and not self._is_inside(owner))

    def proxy(self, array: Array, is_scalar: bool = False) -> Any:
        return Watched(array, is_scalar)

    def _watched(self, value: Any, is_live: bool) -> Any:
        if type(value) in (tuple, list):
            return type(value)([self._watched(item, is_live) for item in value])
        return Watched(value) if is_array(value) and (is_live or self._is_traced(value)) else value

    # What no replay can do

    def refuses(self, reason: str, line: str = "") -> None:
        self.refusal = self.refusal or (reason, line or self._line())

    def reads(self, value: Any, how: str) -> None:
        is_lasting = isinstance(value, Variable) and not self._is_inside(value)
        if is_lasting or type(value) is Watched or self._is_traced(getattr(value, "_array", None)):
            self.refuses(f"reads a traced value in Python, by {how}")

    def differentiates(self, functions: Iterable[Any], accumulates: bool) -> None:
        self._backward_passes += accumulates
        if None in map(self._applied.get, functions):
            self.refuses("differentiates a graph that was built before the call")

    def _check_draws(self, line: str, is_over: bool = False) -> None:
        if (
            not self.refusal
            and (is_over or is_recording())
            and _random_state() != self._random_state
        ):
            self.refuses(DRAWS, line)

    def _check_constants(self, ids: Iterable[int], line: str = "") -> None:
        for array, known, used_at in filter(None, map(self._checksums.get, ids)):
            if checksum(array) != known:
                self.refuses("writes to an array in Python, and uses it", line or used_at)

    def _take_checksums(self, ids: Iterable[int]) -> None:
        for key in self._checksums.keys() & ids:
            array, _, line = self._checksums[key]
            self._checksums[key] = array, checksum(array), line
