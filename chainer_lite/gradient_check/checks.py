"""Checking first and second derivatives against finite differences."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, array_module, as_plain, is_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.gradient_check.audit import Undecided
from chainer_lite.gradient_check.claim import UPSTREAM_FACTOR, require_proportional
from chainer_lite.gradient_check.numerical import as_tuple
from chainer_lite.gradient_check.settings import Settings
from chainer_lite.gradient_check.subject import (
    Argument,
    Subject,
    first_outputs,
    flat,
    forbidding_writes,
    in_float64,
)
from chainer_lite.gradient_check.verdict import Verdict, require_finite


class NothingToCheck(AssertionError):
    """The function has no input or no output that a gradient could belong to."""


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Assert that backprop through `func` agrees with finite differences.

    `func` takes a Variable for each array of `x_data`, and returns Variables whose gradients are
    `y_grad` (None for a loss). Every element of the gradients of the inputs and of `params` must
    be within `atol + rtol * abs(true value)`, plus the measured noise. `no_grads` says which inputs
    to leave out; integer inputs always are. `backward` must be linear in its upstream gradient,
    and leave it unchanged. A check that could not have failed does not pass.

    By default the verdict does not depend on units: the steps follow the inputs and the function,
    and `atol` is 1e-5 of the gradient's typical size. An `atol` that is given is absolute, and an
    `eps` is the step that is tried first.

    Backprop runs in the inputs' dtype. The differences are taken in `dtype`, by default float64. If
    `func` refuses float64, its own dtype is used, with a warning. At a kink,
    `detect_nondifferentiable` raises NondifferentiableError instead. Parameters, their gradients
    and links' persistent values are left as they were.
    """
    settings = Settings(eps, atol, rtol, 1e-5, detect_nondifferentiable)
    inputs, params = _arguments("x_data", x_data, no_grads), _as_params(params)
    with _on_their_device(inputs, params), np.errstate(all="ignore"):
        subject, _ = _subject(func, inputs, params, y_grad, "y_grad", settings)
        remarks = Verdict(subject, _as_dtype(dtype), settings).reach()
    _tell(remarks)


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Assert that the gradients of `func` can be differentiated correctly in turn.

    This is `check_backward` on the map from `x_data`, `y_grad` and `params` to the gradients. Those
    of the checked inputs are weighted by `x_grad_grad`, and those of `params` by
    `params_grad_grad`. `no_grads` may go on to cover the entries of `y_grad`. By default `atol` is
    1e-4 of the second derivative's typical size.
    """
    settings = Settings(eps, atol, rtol, 1e-4, detect_nondifferentiable)
    count, params = len(as_tuple(x_data)), _as_params(params)
    inputs = _arguments("x_data", x_data, None if no_grads is None else no_grads[:count])
    y_grad = _weights(first_outputs(func, inputs), y_grad, "y_grad")
    seeds = _arguments("y_grad", y_grad, (None if no_grads is None else no_grads[count:]) or None)

    checked = [number for number, argument in enumerate(inputs) if argument.is_checked]
    floats = [n for n, x in enumerate(inputs) if x.array is not None and is_float(x.array.dtype)]
    x_grad_grad = as_tuple(x_grad_grad)
    for owners in (range(count), floats):
        if len(x_grad_grad) == len(owners):
            x_grad_grad = tuple(x_grad_grad[owners.index(number)] for number in checked)
            break

    def gradients(*variables: Any) -> list[Variable]:
        outputs = as_tuple(func(*variables[:count]))
        used = [(y, gy) for y, gy in zip(outputs, variables[count:], strict=True) if gy is not None]
        sources = [*(variables[number] for number in checked), *params]
        # A function may keep its output's dtype although its inputs were widened.
        seeds = [cast(gy, y.dtype) for y, gy in used]
        with forbidding_writes([seed.array for seed in seeds] if is_first_call else []):
            found = grad([y for y, _ in used], sources, seeds, enable_double_backprop=True)
        return [
            as_variable(x.xp.zeros_like(x.array)) if gx is None else gx
            for x, gx in zip(sources, found, strict=True)
        ]

    weights = (*x_grad_grad, *as_tuple(params_grad_grad))
    try:
        with _on_their_device(inputs, params), np.errstate(all="ignore"):
            name, is_first_call = "x_grad_grad and params_grad_grad", True
            subject, first = _subject(gradients, inputs + seeds, params, weights, name, settings)
            is_first_call = False
            if first.any():
                _require_linear_backward(subject, first, range(count, count + len(seeds)))
            else:  # a backward that gives nothing has nothing to get wrong the second time
                plain, _ = _subject(func, inputs, params, y_grad, "y_grad", settings)
                with contextlib.suppress(Undecided):
                    Verdict(plain, _as_dtype(dtype), settings).reach()
            remarks = Verdict(subject, _as_dtype(dtype), settings).reach()
    except AssertionError as error:
        raise type(error)(f"In the second derivative: {error}") from None
    _tell(remarks)


def _require_linear_backward(subject: Subject, terms: Array, upstream: Sequence[int]) -> None:
    """The subject's `terms` are first derivatives, and its arguments `upstream` their seeds."""
    seeds = {number: subject.arguments[number].array for number in upstream}
    changes = {n: in_float64(gy) * UPSTREAM_FACTOR for n, gy in seeds.items() if gy is not None}
    scaled = subject.terms(subject.outputs(None, changes)) / UPSTREAM_FACTOR
    if not np.array_equal(terms, scaled):
        again = subject.terms(subject.outputs(None, {}))
        require_proportional("an input", terms, scaled, again)


def _tell(remarks: str) -> None:
    if remarks:
        warnings.warn(f"The gradient check passed. {remarks}", stacklevel=3)


def _as_dtype(dtype: Any) -> DType | None:
    if dtype is not None and not is_float(np.dtype(dtype)):
        raise ValueError(f"dtype must be a float type, but is {np.dtype(dtype)}.")
    return None if dtype is None else np.dtype(dtype)


def _as_params(params: Any) -> tuple[Any, ...]:
    return tuple(params) if isinstance(params, Iterator) else as_tuple(params)


def _arguments(name: str, data: Any, no_grads: Sequence[bool] | None) -> list[Argument]:
    arrays = [np.asarray(x) if isinstance(x, np.generic) else as_plain(x) for x in as_tuple(data)]
    if no_grads is not None and len(no_grads) != len(arrays):
        raise ValueError(f"no_grads has {len(no_grads)} entries for the {len(arrays)} of {name}.")
    arguments = []
    for number, array in enumerate(arrays):
        if not (array is None or is_array(array)):
            raise TypeError(f"{name}[{number}] is a {type(array).__name__}, not an array.")
        is_skipped = (
            array is None or not is_float(array.dtype) or bool(no_grads and no_grads[number])
        )
        arguments.append(Argument(f"{name}[{number}]", array, not is_skipped))
    return arguments


def _weights(outputs: Sequence[Array], given: Any, name: str) -> list[Array | None]:
    """A gradient for each output, or None where the output is to be left out."""
    if given is None:
        shapes = [None if y is None else y.shape for y in outputs]
        if len(outputs) != 1 or outputs[0] is None or outputs[0].size != 1:
            raise ValueError(
                f"{name} may be None only for a loss, but the outputs have shapes {shapes}."
            )
        return [array_module(outputs[0]).ones_like(outputs[0])]
    weights: list[Array | None] = [argument.array for argument in _arguments(name, given, None)]
    if len(weights) != len(outputs):
        raise ValueError(f"There must be {len(outputs)} arrays in {name}, not {len(weights)}.")
    for number, (y, weight) in enumerate(zip(outputs, weights, strict=True)):
        if y is None or weight is None or not is_float(y.dtype):
            weights[number] = None
        elif weight.shape != y.shape:
            raise ValueError(
                f"Entry {number} of {name} must have shape {y.shape}, not {weight.shape}."
            )
        else:
            weights[number] = weight.astype(y.dtype, copy=False)
    return weights


def _on_their_device(inputs: list[Argument], params: Sequence[Variable]) -> Any:
    return get_device_from_array(*[x.array for x in inputs], *params).create_context()


def _subject(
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
    subject = Subject(func, inputs, params, _weights(outputs, given_weights, weights_name))
    if not subject.points or not any(y is not None and is_float(y.dtype) for y in outputs):
        raise NothingToCheck(
            "There is nothing to check: that needs a float output, and a parameter or a float "
            "input that is not in no_grads."
        )
    weights = {n: weight for n, weight in enumerate(subject.weights) if weight is not None}
    weighted = {number: to_host(outputs[number]) for number in weights}
    if not weights or (subject.flat_weights.size and not subject.flat_weights.any()):
        raise AssertionError(f"There is nothing to check: all of {weights_name} is 0 or None.")
    values = flat(list(subject.points.values()))
    if values.size and not np.isfinite(values).any():
        raise AssertionError("There is nothing to check: no input is finite.")
    terms = subject.terms(list(weighted.values()))
    if not np.isfinite(terms).all():
        for number, y in weighted.items():
            weight = in_float64(weights[number])
            require_finite(weight, f"Entry {number} of {weights_name}", settings)
            require_finite(np.where(weight == 0, 0, in_float64(y)), f"Output {number}", settings)
    return subject, terms
