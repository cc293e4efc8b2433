"""The function under test, seen as one number that depends on a list of arrays."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, force_array, is_array, to_host
from chainer_lite.backends.devices import copyto, get_device_from_array
from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.configuration import force_backprop_mode
from chainer_lite.core.backprop import ancestors, backward
from chainer_lite.core.hooks import LinkCall, LinkHook
from chainer_lite.core.link import Link
from chainer_lite.core.op import Identity
from chainer_lite.core.variable import Variable, as_array
from chainer_lite.gradient_check.numerical import as_tuple


class Argument(NamedTuple):
    name: str
    array: Array
    is_checked: bool


def in_float64(array: Array) -> Array:
    return to_host(array).astype(np.float64)


def output_arrays(results: Any) -> list[Array]:
    outputs = as_tuple(results)
    for number, y in enumerate(outputs):
        if not isinstance(y, Variable | None):
            raise TypeError(f"Output {number} of func is a {type(y).__name__}, not a Variable.")
    return list(map(as_array, outputs))


class _Sandbox(LinkHook):
    """Lends Variables other arrays, and undoes that and whatever else a call does to links."""

    def __init__(self, dtype: DType | None, undo: contextlib.ExitStack) -> None:
        self.name = f"gradient_check {id(self)}"
        self._dtype = dtype
        self._undo = undo
        self._seen: set[int] = set()

    def convert(self, array: Array) -> Array:
        converts = self._dtype is not None and is_array(array) and is_float(array.dtype)
        return array.astype(self._dtype) if converts else array

    def protect(self, array: Array) -> None:
        """Undo what an op writes into the caller's array. A copy would have other strides."""
        if array is not None and getattr(array.flags, "writeable", True):
            self._undo.callback(copyto, array, array.copy())

    def _is_new(self, thing: object) -> bool:
        is_new = id(thing) not in self._seen
        self._seen.add(id(thing))
        return is_new

    def borrow(self, variable: Variable, array: Array = None) -> None:
        """Clear a Variable's gradient, and give it `array` or else its own in the new dtype."""
        if variable.array is None or not self._is_new(variable):
            return
        for name in ("_loss_scale", "_grad", "array"):
            self._undo.callback(setattr, variable, name, getattr(variable, name))
        variable.cleargrad()
        variable.array = self.convert(variable.array) if array is None else array

    def forward_preprocess(self, args: LinkCall) -> None:
        self.borrow_link(args.link)

    def borrow_link(self, root: Link) -> None:
        for param in root.params():
            self.borrow(param)
        for link in filter(self._is_new, root.links()):
            for name in link._persistent:
                value = getattr(link, name)
                if value is not None:
                    self._undo.callback(setattr, link, name, value)
                    setattr(link, name, self.convert(copy.copy(value)))


def _links_named_by(func: Callable[..., Any]) -> list[Link]:
    """Link hooks miss a call of `forward`, and a link that defines `__call__`. So look for them."""
    named = [func, getattr(func, "__self__", None)]
    if inspect.isfunction(func):
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            variables = inspect.getclosurevars(func)
            named += [*variables.nonlocals.values(), *variables.globals.values()]
    return [thing for thing in named if isinstance(thing, Link)]


class Subject:
    """`sum(func(*inputs)[k] * weights[k])`, as a function of the inputs and then the parameters."""

    def __init__(
        self,
        func: Callable[..., Any],
        inputs: Sequence[Argument],
        params: Sequence[Variable],
        weights: Sequence[Array],
    ) -> None:
        self._func = func
        self._links = _links_named_by(func)
        self._input_count = len(inputs)
        self._params = params
        self.weights = weights
        self.arguments = list(inputs)
        for number, param in enumerate(params):
            name = f"params[{number}]" + (f" ({param.name})" if param.name else "")
            self.arguments.append(Argument(name, param.array, True))

    @contextlib.contextmanager
    def _call(
        self, dtype: DType | None, changes: Mapping[int, Array]
    ) -> Iterator[tuple[_Sandbox, list[Variable], tuple[Any, ...]]]:
        """Run func in `dtype`, or in the arguments' own, with new values for some of them."""
        with contextlib.ExitStack() as undo:
            sandbox = undo.enter_context(_Sandbox(dtype, undo))
            undo.enter_context(force_backprop_mode())
            variables = []
            for number, (_, array, is_checked) in enumerate(self.arguments):
                device = get_device_from_array(array)
                with device.create_context():
                    array = sandbox.convert(array)
                if number in changes:
                    array = device.send(np.array(changes[number], array.dtype))
                if array is self.arguments[number].array:
                    sandbox.protect(array)
                if number < self._input_count:
                    variables.append(Variable(array, requires_grad=is_checked))
                else:
                    variables.append(self._params[number - self._input_count])
                    sandbox.borrow(variables[-1], array)
            for link in self._links:
                sandbox.borrow_link(link)
            inputs = [None if x.array is None else x for x in variables[: self._input_count]]
            yield sandbox, variables, as_tuple(self._func(*inputs))

    def outputs(self, dtype: DType | None, changes: Mapping[int, Array]) -> list[Array]:
        """The outputs that have a weight, on the host."""
        with np.errstate(all="ignore"), self._call(dtype, changes) as (_, _, results):
            pairs = zip(output_arrays(results), self.weights, strict=True)
            return [np.array(to_host(y)) for y, weight in pairs if weight is not None]

    def gradients(
        self, dtype: DType | None, changes: Mapping[int, Array], factor: float = 1
    ) -> list[Array]:
        """What backprop gives for each argument, or None. The weights are scaled by `factor`."""
        with np.errstate(all="ignore"), self._call(dtype, changes) as (sandbox, variables, results):
            used = [(y, w) for y, w in zip(results, self.weights, strict=True) if w is not None]
            if used:
                # New nodes, because an output may be an input or may come twice.
                outputs = Identity().apply(tuple(y for y, _ in used))
                for function in ancestors(y.node for y in outputs):
                    for node in function.inputs:
                        leaf = node.get_variable_or_none()
                        if leaf is not None and node.creator_node is None:
                            sandbox.borrow(leaf)
                seeds = [weight.astype(y.dtype, copy=False) for y, weight in used]
                if factor != 1:
                    seeds = [force_array(seed * seed.dtype.type(factor)) for seed in seeds]
                for seed in seeds:
                    sandbox.protect(seed)
                backward(outputs, seeds)
            return [None if x.grad is None else in_float64(x.grad) / factor for x in variables]


def first_outputs(func: Callable[..., Any], inputs: Sequence[Argument]) -> list[Array]:
    """Run func once as it is, which also initializes lazy parameters."""
    with (
        np.errstate(all="ignore"),
        Subject(func, inputs, (), ())._call(None, {}) as (_, _, results),
    ):
        return [None if y is None else y.copy() for y in output_arrays(results)]
