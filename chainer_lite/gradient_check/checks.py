"""Checking first and second derivatives against finite differences."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, array_module, as_plain, is_array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import FLOAT64, DType, epsilon, is_float
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.audit import Audit, Settings
from chainer_lite.gradient_check.numerical import NondifferentiableError, as_tuple
from chainer_lite.gradient_check.probe import Probe, coarsest_epsilon
from chainer_lite.gradient_check.subject import Argument, Subject, first_outputs, in_float64


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Assert that backprop through `func` agrees with finite differences.

    `func` takes a Variable for each array of `x_data`, and returns Variables whose gradients are
    `y_grad` (None for a loss). Every element of the gradients of the inputs and of `params` must
    be within `atol + rtol * abs(true value)`, plus its measured rounding error. `no_grads` says
    which inputs to leave out; integer inputs always are.

    Backprop runs in the inputs' dtype. The differences are taken in `dtype`, by default float64,
    with steps that start at `eps`. If `func` refuses float64, its own dtype is used, with a
    warning. At a kink, `detect_nondifferentiable` raises NondifferentiableError instead.
    Parameters, their gradients and links' persistent values are left as they were.
    """
    inputs = _arguments("x_data", x_data, no_grads)
    settings = Settings(eps, atol, rtol, detect_nondifferentiable)
    params = _as_params(params)
    with _on_their_device(inputs, params):
        _check(func, inputs, params, y_grad, "y_grad", dtype, settings)


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Assert that the gradients of `func` can be differentiated correctly in turn.

    This is `check_backward` on the map from `x_data`, `y_grad` and `params` to the gradients. Those
    of the checked inputs are weighted by `x_grad_grad`, and those of `params` by
    `params_grad_grad`. `no_grads` may go on to cover the entries of `y_grad`.
    """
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
        found = grad([y for y, _ in used], sources, seeds, enable_double_backprop=True)
        return [
            as_variable(x.xp.zeros_like(x.array)) if gx is None else gx
            for x, gx in zip(sources, found, strict=True)
        ]

    weights = (*x_grad_grad, *as_tuple(params_grad_grad))
    settings = Settings(eps, atol, rtol, detect_nondifferentiable)
    name = "x_grad_grad and params_grad_grad"
    try:
        with _on_their_device(inputs, params):
            _check(gradients, inputs + seeds, params, weights, name, dtype, settings)
    except AssertionError as error:
        raise AssertionError(f"In the second derivative: {error}") from None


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


def _check(
    func: Callable[..., Any],
    inputs: list[Argument],
    params: Sequence[Variable],
    given_weights: Any,
    weights_name: str,
    dtype: Any,
    settings: Settings,
) -> None:
    if not settings.eps > 0:
        raise ValueError(f"eps must be positive, but is {settings.eps}.")
    if dtype is not None and not is_float(np.dtype(dtype)):
        raise ValueError(f"dtype must be a float type, but is {np.dtype(dtype)}.")
    outputs = first_outputs(func, inputs)
    for number, param in enumerate(params):
        if not isinstance(param, Variable) or param.array is None:
            raise TypeError(f"params[{number}] must be a Variable that has an array.")
    params = list(dict.fromkeys(params))  # a tied one has one gradient
    subject = Subject(func, inputs, params, _weights(outputs, given_weights, weights_name))
    if not any(x.is_checked for x in subject.arguments) or all(w is None for w in subject.weights):
        warnings.warn(
            "The gradient check checked nothing: it needs a float input that is not in no_grads, "
            "or a parameter, and a float output with a gradient.",
            stacklevel=3,
        )
        return
    for number, (y, weight) in enumerate(zip(outputs, subject.weights, strict=True)):
        if weight is not None:
            counted = np.where(in_float64(weight) == 0, 0, in_float64(y))
            _require_finite(counted, f"Output {number}", settings.detect_nondifferentiable)
    outputs = [y for y, weight in zip(outputs, subject.weights, strict=True) if weight is not None]

    claimed: list[Gradient] = subject.gradients(None, {})
    dtype, precision, caveat = _choose_dtype(subject, outputs, dtype)
    rounding = functools.cache(
        lambda number: _rounding_error(subject, number, claimed[number], dtype)
    )
    noise = 0.0
    for number, argument in enumerate(subject.arguments):
        if not (argument.is_checked and argument.array.size):
            continue
        if claimed[number] is None:
            claimed[number] = np.zeros(argument.array.shape)
        name = f"The gradient of {argument.name}"
        _require_finite(claimed[number], name, settings.detect_nondifferentiable)
        probe = Probe(subject, number, dtype, precision)
        audit = Audit(
            argument, claimed[number], functools.partial(rounding, number), probe, settings
        )
        try:
            audit.run()
        except AssertionError as error:
            raise AssertionError(f"{error}\n{caveat}".rstrip()) from None
        noise = max(noise, audit.largest_noise)
        if not audit.is_conclusive:
            warnings.warn(
                f"No error was found in the gradient of {argument.name}, but so many elements lie "
                "next to kinks that one could hide. Move the input away from them.",
                stacklevel=3,
            )
    if caveat or (noise and dtype == FLOAT64):
        allowed = f" Rounding noise of up to {noise:.1g} was allowed for." if noise else ""
        warnings.warn(f"The gradient check passed. {caveat}{allowed}", stacklevel=3)


def _require_finite(values: Array, name: str, detect_nondifferentiable: bool) -> None:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        index = int(is_finite.argmin())
        error = NondifferentiableError if detect_nondifferentiable else AssertionError
        raise error(
            f"{name}{format_index(index, values.shape)} is {values.flat[index]}, so the check "
            "cannot pass. Keep the inputs inside the function's domain."
        )


def _roughly_equal(arrays: Sequence[Array], others: Sequence[Array], precision: float) -> bool:
    for a, b in zip(map(in_float64, arrays), map(in_float64, others), strict=True):
        margin = precision ** (1 / 3) * abs(a[np.isfinite(a)]).max(initial=1)
        if a.shape != b.shape or not np.allclose(a, b, 0, margin, equal_nan=True):
            return False
    return True


def _choose_dtype(
    subject: Subject, outputs: Sequence[Array], asked: Any
) -> tuple[DType | None, float, str]:
    """The dtype for differences (None for the inputs' own), its precision, and any caveat."""
    own_precision = coarsest_epsilon([*outputs, *(x.array for x in subject.arguments)])
    dtype = FLOAT64 if asked is None else np.dtype(asked)
    noisy = "The check allows for the measured rounding noise, and so is less strict."
    try:
        widened = subject.outputs(dtype, {})
    except Exception as error:
        if asked is not None:
            raise
        reason = f"The function refuses float64 ({' '.join(str(error).split())})."
    else:
        precision = max(epsilon(dtype), coarsest_epsilon(widened))
        if _roughly_equal(outputs, widened, max(precision, own_precision)):
            narrows = precision > epsilon(dtype)
            return dtype, precision, f"The function does not keep {dtype}. {noisy}" * narrows
        reason = f"The function gives other results in {dtype}."
    if not _roughly_equal(outputs, subject.outputs(None, {}), own_precision):
        raise AssertionError(
            "The function gives different results for the same inputs, so it has no gradient to "
            "check. Fix its random numbers, such as dropout's mask, and reset any state it keeps."
        )
    return None, own_precision, f"{reason} {noisy}"


def _rounding_error(subject: Subject, number: int, claimed: Array, dtype: DType | None) -> Array:
    """How far backprop's result moves with the arguments' last digits, or in a wider dtype."""
    rng = np.random.default_rng(0)
    precision = coarsest_epsilon([*subject.weights, *(x.array for x in subject.arguments)])
    checked = {n: in_float64(x.array) for n, x in enumerate(subject.arguments) if x.is_checked}
    shifts = []
    for _ in range(4):
        changes = {n: x * (1 + precision * rng.uniform(-2, 2, x.shape)) for n, x in checked.items()}
        factor = 1 - rng.integers(1, 16) / 32  # exact in every dtype
        other = subject.gradients(None, changes, factor)[number]
        shifts.append(np.nan_to_num(abs(claimed - (0 if other is None else other)), posinf=0))
    weights = [in_float64(weight) for weight in subject.weights if weight is not None]
    largest = max(abs(array).max(initial=0) for array in (claimed, *weights))
    # With a wider dtype, cancellation is measured below. Without one it must be assumed.
    error: Array = 4 * np.max(shifts, axis=0) + 2 * precision * (
        largest if dtype is None else abs(claimed)
    )
    wide = None if dtype is None else subject.gradients(dtype, {})[number]
    if wide is None:
        return error
    # Rounding may cost half the digits. More than that is a fault in the narrow dtype's code.
    lost = abs(claimed - wide)
    total: Array = error + np.where(lost <= precision**0.5 * abs(claimed).max(), lost, 0)
    return total
