"""Gradients by finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, force_array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import epsilon, is_complex, is_inexact
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.parts import in_double


class NondifferentiableError(Exception):
    """The function has a kink, a jump or a pole where its gradient was to be measured."""


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def numerical_grad(
    f: Callable[[], Any],
    inputs: Sequence[Array],
    grad_outputs: Sequence[Any],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = 0,
    diff_rtol: float = 1e-2,
    center_outputs: Sequence[Array] | None = None,
) -> list[Array]:
    """Return the gradient of `sum(f()[k] * grad_outputs[k])` for each input, element by element.

    `f` takes no arguments and reads the float arrays `inputs`, each element of which is moved by
    `eps` to either side and then put back. Outputs and their gradients may be None, and a gradient
    may be a number. Differences are summed in float64.

    With complex arrays, the function is the real part L of that sum. Each part of an input is moved
    in turn, and the gradient of `x + iy` is `dL/dx - i dL/dy`, as backprop gives it.

    `detect_nondifferentiable` samples five points, which also makes the result more accurate. It
    raises NondifferentiableError where an output is finite at only some of them, or is further
    from a parabola than `diff_atol + diff_rtol * its range`. `center_outputs`, the result of `f()`
    if it is at hand, then saves one call.
    """
    inputs, grad_outputs = as_tuple(inputs), tuple(map(as_array, as_tuple(grad_outputs)))
    _check_arguments(inputs, grad_outputs, eps)

    def outputs_of(results: Any) -> list[Array]:
        # Copies, because an output may be a view of an input.
        outputs = [
            None if y is None else force_array(y).copy() for y in map(as_array, as_tuple(results))
        ]
        if len(outputs) != len(grad_outputs):
            raise ValueError(
                f"f has {len(outputs)} outputs, but there are {len(grad_outputs)} grad_outputs."
            )
        return outputs

    def sample(x: Array, index: tuple[int, ...], offset: float) -> tuple[float, list[Array]]:
        """The outputs with one element moved, and how far it really moved after rounding."""
        original = x[index].copy()
        try:
            x[index] = float(original) + offset
            moved = float(x[index]) - float(original)
            if moved == 0:
                raise ValueError(
                    f"eps={eps} is too small to change the {x.dtype} value {original}."
                )
            return moved, outputs_of(f())
        finally:
            x[index] = original

    def slope(low: tuple[float, list[Array]], high: tuple[float, list[Array]]) -> Any:
        terms = zip(low[1], high[1], grad_outputs, strict=True)
        rise = sum(_weighted_rise(*term) for term in terms if all(a is not None for a in term))
        return rise / (high[0] - low[0])

    def slopes(x: Array, name: str) -> Array:
        """The slope along each element of a real array."""
        result: Array = get_device_from_array(x).xp.zeros(x.shape, np.float64)
        for position, index in enumerate(np.ndindex(x.shape)):
            low, high = sample(x, index, -eps), sample(x, index, eps)
            if not detect_nondifferentiable:
                result[index] = slope(low, high)
                continue
            inner = sample(x, index, -eps / 2), sample(x, index, eps / 2)
            place = name + format_index(position, x.shape)
            check_smooth([low, inner[0], center, inner[1], high], diff_atol, diff_rtol, place)
            result[index] = (4 * slope(*inner) - slope(low, high)) / 3
        return result

    gradients = []
    with get_device_from_array(*inputs).create_context():
        if detect_nondifferentiable:
            center = (0.0, outputs_of(f() if center_outputs is None else center_outputs))
        for number, x in enumerate(inputs):
            if is_complex(x.dtype):
                gradient = slopes(x.real, f"inputs[{number}].real").astype(x.dtype)
                gradient.imag = -slopes(x.imag, f"inputs[{number}].imag")
            else:
                gradient = slopes(x, f"inputs[{number}]").astype(x.dtype)
            gradients.append(gradient)
    return gradients


def _check_arguments(inputs: Sequence[Array], grad_outputs: Sequence[Any], eps: float) -> None:
    if not eps > 0:
        raise ValueError(f"eps must be positive, but is {eps}.")
    for number, x in enumerate(inputs):
        if not (is_array(x) and is_inexact(x.dtype)):
            given = x.dtype if is_array(x) else f"a {type(x).__name__}"
            raise RuntimeError(
                f"inputs[{number}] is {given}, but must be an array of floats or complex numbers."
            )
    if len({is_gpu_array(array) for array in (*inputs, *grad_outputs) if is_array(array)}) > 1:
        raise RuntimeError("The inputs and grad_outputs mix CPU and GPU arrays.")


def _weighted_rise(low: Array, high: Array, weight: Any) -> Any:
    """The real part of `sum((high - low) * weight)`, in float64."""
    if np.broadcast_shapes(low.shape, np.shape(weight)) != low.shape:
        raise ValueError(f"An output has shape {low.shape}, but its gradient {np.shape(weight)}.")
    if is_complex(low.dtype) or is_complex(high.dtype):
        return ((in_double(high) - in_double(low)) * weight).real.sum()
    if np.iscomplexobj(weight):
        raise ValueError(f"An output is {low.dtype}, so its gradient must be real, not complex.")
    if not is_gpu_array(low):
        return np.sum((high.astype(np.float64) - low.astype(np.float64)) * weight)
    return cuda.reduce(
        "T low, T high, float64 weight",
        "float64 rise",
        "(double(high) - double(low)) * weight",
        "a + b",
        "rise = a",
        "0",
        "weighted_rise",
    )(low, high, weight.astype(np.float64) if is_gpu_array(weight) else float(weight))


def check_smooth(
    samples: Sequence[tuple[float, Sequence[Array]]], atol: float, rtol: float, place: str
) -> None:
    """Raise NondifferentiableError unless each output is nearly a parabola in the offset."""
    offsets = np.array([offset for offset, _ in samples])
    basis = np.vander(offsets / offsets.max(), 3)
    for number, series in enumerate(zip(*(outputs for _, outputs in samples), strict=True)):
        if series[0] is None:
            continue
        values = in_double(np.array([to_host(y).ravel() for y in series]))
        is_finite = np.isfinite(values)
        is_wrong, problem = is_finite.any(0) & ~is_finite.all(0), "is finite at only some points"
        if not is_wrong.any():
            values = np.where(is_finite, values, 0)
            dtype = series[0].dtype
            rounding = 4 * epsilon(dtype) * abs(values).max(0) if is_inexact(dtype) else 0
            rises = values - values[0]
            misfit = np.linalg.norm(rises - basis @ np.linalg.pinv(basis) @ rises, axis=0)
            ranges = np.hypot(np.ptp(values.real, axis=0), np.ptp(values.imag, axis=0))
            is_wrong = misfit > atol + rtol * ranges + rounding
            problem = "has a kink or a jump"
        if is_wrong.any():
            worst = int(is_wrong.argmax())
            raise NondifferentiableError(
                f"Output {number}{format_index(worst, series[0].shape)} {problem} as {place} "
                f"moves by {offsets}: it is {values[:, worst]}."
            )
