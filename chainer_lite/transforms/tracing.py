"""One call of a function on Variables, through which gradients can be pulled back."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.checks import kind_of
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Identity
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import force_array, is_array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.configuration import force_backprop_mode, using_config
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves, leaves_like, map_leaves
from chainer_lite.tracing.hooks import active_tracer


def is_nested(*trees: Any) -> bool:
    """Tell whether results must be Variables, because someone may differentiate them in turn."""
    return in_transform() or any(isinstance(leaf, Variable) for leaf in leaves(trees))


def as_result(variable: Variable, nested: bool) -> Any:
    """A plain result is the caller's own: writable, and no view of anything."""
    return variable if nested else active_tracer().proxy(basic.copy(variable.array))


def zeros_like(x: Variable) -> Variable:
    return as_variable(basic.full(x.shape, 0, x.dtype, x.device))


def _leaf(transform: str, what: str, value: Any) -> Variable:
    if not (isinstance(value, Variable | numbers.Number | np.generic) or is_array(value)):
        raise InvalidType(
            f"{transform}: {what} holds {kind_of(value)}, but may hold only arrays and numbers, "
            "in tuples, lists and dicts."
        )
    return as_variable(force_array(value) if isinstance(value, numbers.Number) else value)


def matching(transform: str, what: str, models: Any, tree: Any) -> list[Variable]:
    """A Variable for each of the `models`, a tree of them, with its shape, dtype and device."""
    try:
        values = leaves_like(models, tree)
    except ValueError as error:
        raise InvalidType(f"{transform}: for the {what}, {error}.") from None
    variables = []
    for model, value in zip(leaves(models), values, strict=True):
        variable = _leaf(transform, f"the {what}", value)
        if variable.dtype.kind == "c":
            raise InvalidType(f"{transform}: the {what} must be real, not {variable.dtype}.")
        if variable.shape != model.shape:
            raise InvalidType(
                f"{transform}: the {what} must have shape {model.shape}, not {variable.shape}."
            )
        if not isinstance(value, Variable):
            variable = as_variable(basic.send(variable.array, model.device))
        variables.append(cast(variable, model.dtype))
    return variables


class Trace:
    """Calls `function(*primals)`. `inputs` and `outputs` are the trees of Variables."""

    def __init__(
        self, transform: str, function: Callable[..., Any], primals: Sequence[Any]
    ) -> None:
        self._transform = transform
        with force_backprop_mode(), using_config("_transform_constants", {}):
            self.inputs = map_leaves(self._input, tuple(primals))
            outputs = function(*self.inputs)
        self.outputs = map_leaves(lambda y: _leaf(transform, "the function's result", y), outputs)

    def _input(self, value: Any) -> Variable:
        x = _leaf(self._transform, "an argument", value)
        if not is_float(x.dtype):
            raise InvalidType(
                f"{self._transform}: an argument is {x.dtype}, but only floats have derivatives. "
                "Convert it, or leave it out of those to differentiate by."
            )
        # A node of its own, so that an outer transform's use of the same Variable does not count.
        return Identity().apply((x,))[0] if x.requires_grad else Variable(x.array)

    def pull_back(self, cotangents: Sequence[Variable | None], keeps_graph: bool) -> list[Variable]:
        """The gradient of each input leaf, given one or None for each output leaf."""
        pairs = zip(leaves(self.outputs), cotangents, strict=True)
        used = [(y, gy) for y, gy in pairs if gy is not None and is_float(y.dtype)]
        inputs = leaves(self.inputs)
        ys, gys = [y for y, _ in used], [gy for _, gy in used]
        with using_config("_differentiates_backward", keeps_graph):
            gradients = grad(ys, inputs, gys, enable_double_backprop=keeps_graph)
        return [
            zeros_like(x) if gx is None else gx for x, gx in zip(inputs, gradients, strict=True)
        ]
