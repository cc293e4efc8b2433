"""Making a subject of what a caller passes to a check, or saying what is wrong with that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, array_module, as_plain, is_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import DType, is_complex, is_inexact, real_dtype
from chainer_lite.gradient_check.numerical import as_tuple
from chainer_lite.gradient_check.parts import flat_values, in_double
from chainer_lite.gradient_check.settings import Settings
from chainer_lite.gradient_check.subject import (
    Argument,
    Subject,
    first_outputs,
)
from chainer_lite.gradient_check.verdict import require_finite


class NothingToCheck(AssertionError):
    """The function has no input or no output that a gradient could belong to."""


def as_dtype(dtype: Any) -> DType | None:
    """The float dtype of the differences. A complex one stands for that of its parts."""
    if dtype is not None and not is_inexact(np.dtype(dtype)):
        raise ValueError(f"dtype must be a float type or a complex one, but is {np.dtype(dtype)}.")
    return None if dtype is None else real_dtype(np.dtype(dtype))


def as_params(params: Any) -> tuple[Any, ...]:
    return tuple(params) if isinstance(params, Iterator) else as_tuple(params)


def as_arguments(name: str, data: Any, no_grads: Sequence[bool] | None) -> list[Argument]:
    arrays = [np.asarray(x) if isinstance(x, np.generic) else as_plain(x) for x in as_tuple(data)]
    if no_grads is not None and len(no_grads) != len(arrays):
        raise ValueError(f"no_grads has {len(no_grads)} entries for the {len(arrays)} of {name}.")
    arguments = []
    for number, array in enumerate(arrays):
        if not (array is None or is_array(array)):
            raise TypeError(f"{name}[{number}] is a {type(array).__name__}, not an array.")
        is_skipped = (
            array is None or not is_inexact(array.dtype) or bool(no_grads and no_grads[number])
        )
        arguments.append(Argument(f"{name}[{number}]", array, not is_skipped))
    return arguments


def as_weights(outputs: Sequence[Array], given: Any, name: str) -> list[Array | None]:
    """A gradient for each output, or None where the output is to be left out."""
    if given is None:
        shapes = [None if y is None else y.shape for y in outputs]
        if len(outputs) != 1 or outputs[0] is None or outputs[0].size != 1:
            raise ValueError(
                f"{name} may be None only for a loss, but the outputs have shapes {shapes}."
            )
        return [array_module(outputs[0]).ones_like(outputs[0])]
    weights: list[Array | None] = [argument.array for argument in as_arguments(name, given, None)]
    if len(weights) != len(outputs):
        raise ValueError(f"There must be {len(outputs)} arrays in {name}, not {len(weights)}.")
    for number, (y, weight) in enumerate(zip(outputs, weights, strict=True)):
        if y is None or weight is None or not is_inexact(y.dtype):
            weights[number] = None
        elif weight.shape != y.shape:
            raise ValueError(
                f"Entry {number} of {name} must have shape {y.shape}, not {weight.shape}."
            )
        elif is_complex(weight.dtype) and not is_complex(y.dtype):
            raise ValueError(
                f"Entry {number} of {name} is {weight.dtype}, but must be real: it is the gradient "
                f"of a {y.dtype} array."
            )
        else:
            weights[number] = weight.astype(y.dtype, copy=False)
    return weights


def on_their_device(inputs: list[Argument], params: Sequence[Variable]) -> Any:
    return get_device_from_array(*[x.array for x in inputs], *params).create_context()


def as_subject(
    func: Callable[..., Any],
    inputs: list[Argument],
    params: Sequence[Variable],
    given_weights: Any,
    weights_name: str,
    settings: Settings,
) -> tuple[Subject, Array]:
    """Run `func` once, and return it as a subject that has something to check, and its terms."""
    outputs = first_outputs(func, inputs)
    for number, param in enumerate(params):
        if not isinstance(param, Variable) or param.array is None:
            raise TypeError(f"params[{number}] must be a Variable that has an array.")
    params = list(dict.fromkeys(params))  # a tied one has one gradient
    subject = Subject(func, inputs, params, as_weights(outputs, given_weights, weights_name))
    if not subject.points or not any(y is not None and is_inexact(y.dtype) for y in outputs):
        raise NothingToCheck(
            "There is nothing to check: that needs a float output, and a parameter or a float "
            "input that is not in no_grads."
        )
    weights = {n: weight for n, weight in enumerate(subject.weights) if weight is not None}
    weighted = {number: to_host(outputs[number]) for number in weights}
    if not weights or (subject.flat_weights.size and not subject.flat_weights.any()):
        raise AssertionError(f"There is nothing to check: all of {weights_name} is 0 or None.")
    values = flat_values(list(subject.points.values()))
    if values.size and not np.isfinite(values).any():
        raise AssertionError("There is nothing to check: no input is finite.")
    terms = subject.terms(list(weighted.values()))
    if not np.isfinite(terms).all():
        for number, y in weighted.items():
            weight = in_double(to_host(weights[number]))
            require_finite(weight, f"Entry {number} of {weights_name}", settings)
            require_finite(np.where(weight == 0, 0, in_double(y)), f"Output {number}", settings)
    return subject, terms
