"""The function under test, seen as one number that depends on a list of arrays."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.backprop import backward
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, force_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import FLOAT64, DType, epsilon, is_inexact
from chainer_lite.configuration import force_backprop_mode
from chainer_lite.gradient_check.numerical import as_tuple
from chainer_lite.gradient_check.parts import (
    flat_gradients,
    flat_size,
    flat_values,
    from_flat_values,
    in_precision,
)
from chainer_lite.gradient_check.sandbox import LinkWatch, Sandbox
from chainer_lite.gradient_check.upstream import forbidding_writes


class Argument(NamedTuple):
    name: str
    array: Array
    is_checked: bool


class Backprop(NamedTuple):
    """The outputs that have a weight, and the flat gradient of each argument, on the host."""

    outputs: list[Array]
    gradients: list[Array]


def coarsest_epsilon(arrays: Sequence[Array | None]) -> float:
    dtypes = [array.dtype for array in arrays if array is not None and is_inexact(array.dtype)]
    return max(map(epsilon, dtypes), default=epsilon(FLOAT64))


def output_arrays(outputs: tuple[Any, ...]) -> list[Array]:
    for number, y in enumerate(outputs):
        if y is not None and not isinstance(y, Variable):
            raise TypeError(f"Output {number} of func is a {type(y).__name__}, not a Variable.")
    return list(map(as_array, outputs))


@contextlib.contextmanager
def checking() -> Iterator[None]:
    """The context in which a subject is run."""
    with force_backprop_mode(), LinkWatch(None), np.errstate(all="ignore"):
        yield


class Subject:
    """`sum(func(*inputs)[k] * weights[k])`, as a function of the inputs and then the parameters.

    It is the real part of that sum. A complex number is two elements of each flat array.
    """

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
        self.has_complex_outputs = any(w is not None and w.dtype.kind == "c" for w in weights)
        self.arguments = list(inputs)
        for number, param in enumerate(params):
            name = f"params[{number}]" + (f" ({param.name})" if param.name else "")
            self.arguments.append(Argument(name, param.array, True))

    def reweighted(self, weights: Sequence[Array | None]) -> Subject:
        return Subject(self._func, self.arguments[: self._input_count], self._params, weights)

    @functools.cached_property
    def flat_weights(self) -> Array:
        return flat_gradients([to_host(weight) for weight in self.weights if weight is not None])

    @functools.cached_property
    def points(self) -> dict[int, Array]:
        """The flat value of each argument that is checked, by its number."""
        arguments = enumerate(self.arguments)
        return {number: flat_values([to_host(x.array)]) for number, x in arguments if x.is_checked}

    def terms(self, outputs: Sequence[Array]) -> Array:
        """The products that the subject is the sum of. An output with weight 0 may be anything."""
        terms: Array = flat_values(outputs) * self.flat_weights
        terms[self._unweighted] = 0
        return terms

    @functools.cached_property
    def _unweighted(self) -> Array:
        if not self.has_complex_outputs:
            return np.flatnonzero(self.flat_weights == 0)
        weights = [to_host(weight) for weight in self.weights if weight is not None]
        zeros = [np.repeat(w == 0, 2 if w.dtype.kind == "c" else 1) for w in weights]
        return np.flatnonzero(np.concatenate(zeros))

    def precision(self, run: Backprop) -> float:
        """The coarsest epsilon among the arguments, and the outputs of a run in their dtypes."""
        return coarsest_epsilon([*run.outputs, *(x.array for x in self.arguments)])

    def jittered(self, precision: float, rng: np.random.Generator) -> dict[int, Array]:
        """Values for the checked arguments that differ from theirs in the last digits."""
        return {
            number: point * (1 + precision * rng.uniform(-2, 2, point.size))
            for number, point in self.points.items()
        }

    @contextlib.contextmanager
    def _call(
        self, dtype: DType | None, changes: Mapping[int, Array]
    ) -> Iterator[tuple[Sandbox, list[Variable], tuple[Any, ...]]]:
        """Run func in `dtype`, or in the arguments' own, with new flat values for some of them."""
        with contextlib.ExitStack() as undo:
            sandbox, variables = Sandbox(dtype, undo), []
            for number, (_, array, is_checked) in enumerate(self.arguments):
                if number in changes:
                    stored_as = array.dtype if dtype is None else in_precision(array.dtype, dtype)
                    moved = from_flat_values(changes[number], array.shape, stored_as)
                    array = get_device_from_array(array).send(moved)
                elif dtype is not None:
                    with get_device_from_array(array).create_context():
                        array = sandbox.convert(array)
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

    def _weighted_outputs(self, results: tuple[Any, ...]) -> list[Array]:
        pairs = zip(output_arrays(results), self.weights, strict=True)
        return [np.array(to_host(y)) for y, weight in pairs if weight is not None]

    def outputs(self, dtype: DType | None, changes: Mapping[int, Array]) -> list[Array]:
        """The outputs that have a weight, on the host."""
        with self._call(dtype, changes) as (_, _, results):
            return self._weighted_outputs(results)

    def backprop(
        self, dtype: DType | None, changes: Mapping[int, Array], factor: float = 1
    ) -> Backprop:
        """Run backprop on `factor` times the weights, and divide the gradients by it again."""
        with self._call(dtype, changes) as (sandbox, variables, results):
            values = self._weighted_outputs(results)
            used = [(y, w) for y, w in zip(results, self.weights, strict=True) if w is not None]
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
            else:
                for seed in seeds:
                    sandbox.protect(seed)
            with forbidding_writes(seeds):
                backward(outputs, seeds)
            return Backprop(values, [_flat_gradient(x) / factor for x in variables])


def _flat_gradient(x: Variable) -> Array:
    if (gradient := x.grad) is None:
        return np.zeros(0 if x.array is None else flat_size(x.array))
    return flat_gradients([to_host(gradient)])


def first_outputs(func: Callable[..., Any], inputs: Sequence[Argument]) -> list[Array]:
    """Run func once as it is, which also initializes lazy parameters."""
    with Subject(func, inputs, (), ())._call(None, {}) as (_, _, results):
        return [None if y is None else y.copy() for y in output_arrays(results)]
