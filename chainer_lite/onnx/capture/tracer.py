"""Recording one run. Ops, and the kernels and NumPy calls between them, go on a tape."""

from __future__ import annotations

import contextlib
import dis
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.function import FunctionAdapter
from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES, FunctionNode
from chainer_lite.autograd.modes import Arrays, Forward, Mode
from chainer_lite.autograd.numpy_dispatch import name_of
from chainer_lite.autograd.op import as_outputs
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.tracers import TraceHooks, paused
from chainer_lite.functions.pooling.average_pooling import AveragePooling
from chainer_lite.kernels.arrays.numpy_call import Scalar, Slice, array_call, array_fill
from chainer_lite.model.parameter import Parameter
from chainer_lite.onnx.capture.tape import (
    Call,
    Constants,
    Number,
    Place,
    Stack,
    Tape,
    Value,
    frames_inside,
    is_asked_by_user,
    is_users,
    place_inside,
)
from chainer_lite.onnx.errors import ExportError, refusal
from chainer_lite.onnx.registry import Overridden, decomposition_of
from chainer_lite.support.identities import Identities
from chainer_lite.tracing.lines import is_asked_by_watched_code
from chainer_lite.tracing.numpy_calls import leaves
from chainer_lite.tracing.proxy import ArrayProxy, with_items, without_proxies

_PRINTING = ("`repr`", "`str`", "`format`", "printing it")
_KEEP_IT_TRACED = (
    "Compute with its operators and NumPy's functions, such as np.minimum, np.where and np.arange. "
    "To slice a table by it, make that a link's attribute or wrap it in `as_variable`"
)


class TookTheBranch(BaseException):
    """A run with a flipped test has gone on to compute. No handler of the model's must stop it."""


class Tracer(TraceHooks, Mode):
    """Fills a tape. The test of a size at `flip` gets the opposite outcome, if that is given."""

    def __init__(
        self,
        tape: Tape,
        constants: Constants,
        opset: int,
        boundary: FrameType,
        flip: Stack | None = None,
    ) -> None:
        self.tape, self.boundary = tape, boundary
        self.error: ExportError | None = None  # the first, even if the model has caught it
        self.size_tests: dict[Stack, str] = {}  # the model's own, each with its line
        self._flipped: Value | None = None  # the outcome of that test
        self._constants, self._opset, self._flip = constants, opset, flip
        self._values: Identities[Value] = Identities()
        self._numbers: list[Number] = []  # which the library was given at `_numbers_site`
        self._numbers_site: object = None
        self._is_inside_op = False

    def value_of(self, thing: Any) -> Value | None:
        """The Value of an array, a proxy or a Variable, if that depends on the inputs."""
        is_wrapped = type(thing) is ArrayProxy or issubclass(type(thing), Variable)
        array = thing._array if is_wrapped else thing
        return self._values.get(array) if is_array(array) else None

    def follow(self, array: Array, has_data: bool = True) -> Array:
        """Return a view of the array, which stands for a new Value."""
        view = array.view()
        self._values.put(view, Value(view.shape, view.dtype, has_data))
        return view

    def described(self, thing: Any) -> Any:
        """An argument with a Value or a Constant for each array."""
        if issubclass(type(thing), Parameter):
            self._constants.add_parameter(thing)
        if type(thing) is ArrayProxy or issubclass(type(thing), Variable):
            thing = thing._array
        if is_array(thing):
            return self._values.get(thing) or self._constants.of(thing)
        if type(thing) is Scalar:
            value = self._values.get(thing.array)
            if value is None or value.has_data:
                return value or thing.array[()]
            return Number(value, self._as_number(thing))
        if type(thing) in (slice, Slice):
            return slice(*map(self.described, (thing.start, thing.stop, thing.step)))
        if isinstance(thing, tuple | list | dict):
            items = with_items(self.described, thing)
            return items if isinstance(items, tuple) else items.copy()
        return thing

    def refuse(self, reason: str, remedy: str = "") -> NoReturn:
        self.error = self.error or refusal(reason, self.place().line, remedy)
        raise self.error

    def place(self) -> Place:
        return place_inside(self.boundary)

    # Recording

    def _values_in(self, thing: Any) -> list[Value]:
        parts = leaves(list(thing.values()) if isinstance(thing, dict) else thing)
        found = [self._values_in(x) if isinstance(x, dict) else [self.value_of(x)] for x in parts]
        return [value for values in found for value in values if value is not None]

    def _users_site(self) -> tuple[CodeType, int]:
        frame = next(filter(is_users, frames_inside(self.boundary)), self.boundary)
        return frame.f_code, frame.f_lasti

    def _given_numbers(self) -> list[Number]:
        """The sizes that the user has passed to the library's function that is running."""
        if self._numbers and self._numbers_site != self._users_site():
            self._numbers = []
        return self._numbers

    def record(
        self,
        key: Any,
        label: str,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        run: Callable[[], Any],
        has_data: bool | None = None,
    ) -> Any:
        """Put a call on the tape, and return its result, whose arrays are followed from now on."""
        if has_data is None:
            has_data = any(x.has_data for x in self._values_in((arguments, keywords)))
        if has_data and self._flipped:
            raise TookTheBranch
        described = self.described(arguments), self.described(keywords)
        with self._unseen():
            result = self._followed(run(), has_data)
        values = [self.value_of(x) for x in leaves(result) if is_array(x) or x is None]
        numbers = tuple(self._given_numbers())
        self.tape.calls.append(Call(key, label, *described, tuple(values), self.place(), numbers))
        return result

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        self._is_inside_op = True
        try:
            with paused():
                yield
        finally:
            self._is_inside_op = False

    def _followed(self, result: Any, has_data: bool) -> Any:
        if isinstance(result, tuple | list):
            return with_items(lambda part: self._followed(part, has_data), result)
        return self.follow(result, has_data) if is_array(result) else result

    # Ops

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        for param in inputs:
            if isinstance(param, Parameter):
                self._constants.add_parameter(param)

    def forward(self, proceed: Forward, node: FunctionNode, inputs: Arrays) -> Arrays:
        if self._is_inside_op:
            return proceed(node, inputs)
        op = node.function if isinstance(node, FunctionAdapter) else node
        attributes = {name: x for name, x in vars(op).items() if name not in _LINKS}
        may_count_taps = isinstance(op, AveragePooling)  # of ones in a shape that varies
        if not (self._values_in((inputs, attributes)) or self._given_numbers() or may_count_taps):
            return proceed(node, inputs)
        if decomposition := decomposition_of(node, inputs, self._opset):
            outputs = as_outputs(decomposition(node, *map(as_variable, inputs)))
            return tuple([y._array for y in outputs])
        key = Overridden(type(op)) if Overridden.applies_to(node) else type(op)
        run = functools.partial(proceed, node, inputs)
        return tuple(self.record(key, node.label, (attributes, *inputs), {}, run))

    # Array work outside of ops

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = without_proxies(arguments)
        if not self._values_in(arguments):
            with paused():
                return function(*arguments)
        if function is array_call.__wrapped__:  # type: ignore[attr-defined]
            return self._numpy_call(*arguments)
        label = f"the kernel `{function.__name__}`"
        return self.record(function, label, arguments, {}, lambda: function(*arguments))

    def _as_number(self, scalar: Scalar) -> Any:
        value = self._values.get(scalar.array)
        return scalar.array.item() if value and value.is_python_number else scalar.array[()]

    def _with_numbers(self, thing: Any) -> Any:
        if type(thing) is Scalar:
            return self._as_number(thing)
        return with_items(self._with_numbers, thing) if isinstance(thing, tuple | list) else thing

    def _numpy_call(self, routine: Any, args: tuple[Any, ...], keywords: Any) -> Any:
        given = self._with_numbers((args, keywords))
        gives_number = getattr(routine, "__module__", "") == operator.add.__module__ and all(
            type(x) in (bool, int, float) for x in given[0]
        )

        def run() -> Any:
            result = array_call(routine, *given)
            return Scalar(np.asarray(result)) if gives_number else result

        label = f"`.{routine}`" if isinstance(routine, str) else f"`{name_of(routine)}`"
        result = self.record(_as_numpys(routine), label, args, dict(keywords), run)
        call, array = self.tape.calls[-1], result.array if type(result) is Scalar else result
        if gives_number:
            call.results[0].is_python_number = True
        if is_array(array) and not call.results[0].has_data and _has_fixed_shape(call):
            call.results[0].numbers = to_host(array)
        return result

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = without_proxies(arguments)
        if is_array(arguments[0]) and self._values_in(arguments):
            self.refuse(
                "writes to an array in place", "Make a new one, with `a = a + b` or np.where"
            )
        with paused():
            result = function(*arguments)
        return arguments[0] if function is array_fill else result

    # Arrays in users' hands

    def follows(self, array: Any) -> bool:
        return self.value_of(array) is not None

    def proxy(self, array: Any, is_scalar: bool = False) -> Any:
        if not self.follows(array):
            return super().proxy(array, is_scalar)
        return ArrayProxy(array, is_scalar)

    def class_of(self, scalar: Any) -> type | None:
        value = self.value_of(scalar)
        is_number = value and value.is_python_number and is_asked_by_user(sys._getframe())
        return type(scalar._array.item()) if is_number else None

    def expose(self, value: Any, owner: Any = None) -> Any:
        return self._with_proxies(value) if is_asked_by_watched_code(sys._getframe(1)) else value

    def _with_proxies(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._with_proxies, value))
        return self.proxy(value) if is_array(value) else value

    def concretize(self, value: Any, how: str) -> None:
        if (traced := self.value_of(value)) is None or how in _PRINTING:
            return
        if traced.has_data:
            self.refuse(
                f"reads numbers that come from its inputs in Python, by {how}",
                "Compute on them with `functions` or NumPy's functions, and choose with np.where",
            )
        if not is_asked_by_user(sys._getframe()):
            self._note_number(traced, value._array)
        elif self._flipped:
            is_message = how != "`bool`" and _is_about_to_raise(*self._users_site())
            if traced is not self._flipped and not is_message:
                raise TookTheBranch
        elif how == "`bool`":
            self._note_test(value._array)
        else:
            self.refuse(f"reads a size that varies as a plain number, by {how}", _KEEP_IT_TRACED)

    def _note_number(self, value: Value, array: Array) -> None:
        if array.dtype != bool:  # which is a check of an argument
            if array.ndim:
                self.refuse("gives an array of sizes as a setting", "Give a tuple of numbers")
            self._numbers = [*self._given_numbers(), Number(value, array.item())]
            self._numbers_site = self._users_site()

    def _note_test(self, outcome: Array) -> None:
        stack, line = self.place()
        stack = (*stack, self._users_site())  # a line may have several
        self.size_tests.setdefault(stack, line)
        if stack == self._flip:
            outcome[...], self._flipped = not outcome, self.value_of(outcome)


def _has_fixed_shape(call: Call) -> bool:
    """Tell whether a call makes a list of sizes, or works on the elements of one."""
    given = list(leaves((call.arguments, tuple(call.keywords.values()))))
    if not call.results[0].shape:
        return True
    if any(isinstance(x, Value) and x.numbers is None for x in given):
        return False
    if call.key is operator.getitem:
        return not any(isinstance(x, Number) for x in given)
    return call.is_elementwise or call.key in (np.array, np.asarray, np.round, "astype", "round")


def _is_about_to_raise(code: CodeType, offset: int) -> bool:
    """Tell whether this instruction is part of making an exception, which is then raised."""
    later = [x.opname for x in dis.get_instructions(code) if x.offset > offset]
    ends = ("JUMP", "STORE", "RETURN", "POP_TOP", "FOR_ITER", "RAISE")
    return next(name for name in later if any(x in name for x in ends)) == "RAISE_VARARGS"


def _as_numpys(routine: Any) -> Any:
    """CuPy's functions share the converters of NumPy's."""
    name = getattr(routine, "__name__", "").removeprefix("cupy_")
    is_cupys = getattr(sys.modules.get("cupy"), name, None) is routine
    return getattr(np, name, routine) if is_cupys else routine


_LINKS = GRAPH_ATTRIBUTES | {"_node_reference", "_unapplied_node"}
