"""The function under test, seen as one number that depends on a list of arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.backprop import backward
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, force_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import DType
from chainer_lite.configuration import force_backprop_mode
from chainer_lite.gradient_check.numerical import as_tuple
from chainer_lite.gradient_check.sandbox import Sandbox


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


class Subject:
    """`sum(func(*inputs)[k] * weights[k])`, as a function of the inputs and then the parameters."""

    def __init__(
        self,
        func: Callable[..., Any],
        inputs: Sequence[Argument],
        params: Sequence[Variable],
        weights: Sequence[Array | None],
    ) -> None:
        self._func = func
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
    ) -> Iterator[tuple[Sandbox, list[Variable], tuple[Any, ...]]]:
        """Run func in `dtype`, or in the arguments' own, with new values for some of them."""
        with contextlib.ExitStack() as undo:
            sandbox = undo.enter_context(Sandbox(dtype, undo))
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
            inputs = [None if x.array is None else x for x in variables[: self._input_count]]
            with sandbox.borrowing_links():
                yield sandbox, variables, as_tuple(self._func(*inputs))

    def outputs(self, dtype: DType | None, changes: Mapping[int, Array]) -> list[Array]:
        """The outputs that have a weight, on the host."""
        with np.errstate(all="ignore"), self._call(dtype, changes) as (_, _, results):
            pairs = zip(output_arrays(results), self.weights, strict=True)
            return [np.array(to_host(y)) for y, weight in pairs if weight is not None]

    def gradients(
        self, dtype: DType | None, changes: Mapping[int, Array], factor: float = 1
    ) -> list[Array | None]:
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
