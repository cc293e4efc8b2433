"""Gradients by finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, force_array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import epsilon, is_float
from chainer_lite.gradient_check.allclose import format_index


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

    gradients = []
    with get_device_from_array(*inputs).create_context():
        if detect_nondifferentiable:
            center = (0.0, outputs_of(f() if center_outputs is None else center_outputs))
        for number, x in enumerate(inputs):
            gradient = get_device_from_array(x).xp.zeros(x.shape, np.float64)
            for position, index in enumerate(np.ndindex(x.shape)):
                low, high = sample(x, index, -eps), sample(x, index, eps)
                if not detect_nondifferentiable:
                    gradient[index] = slope(low, high)
                    continue
                inner = sample(x, index, -eps / 2), sample(x, index, eps / 2)
                place = f"inputs[{number}]{format_index(position, x.shape)}"
                check_smooth([low, inner[0], center, inner[1], high], diff_atol, diff_rtol, place)
                gradient[index] = (4 * slope(*inner) - slope(low, high)) / 3
            gradients.append(gradient.astype(x.dtype))
    return gradients


def _check_arguments(inputs: Sequence[Array], grad_outputs: Sequence[Any], eps: float) -> None:
    if not eps > 0:
        raise ValueError(f"eps must be positive, but is {eps}.")
    for number, x in enumerate(inputs):
        if not (is_array(x) and is_float(x.dtype)):
            given = x.dtype if is_array(x) else f"a {type(x).__name__}"
            raise RuntimeError(f"inputs[{number}] is {given}, but must be an array of floats.")
    if len({is_gpu_array(array) for array in (*inputs, *grad_outputs) if is_array(array)}) > 1:
        raise RuntimeError("The inputs and grad_outputs mix CPU and GPU arrays.")


def _weighted_rise(low: Array, high: Array, weight: Any) -> Any:
    """`sum((high - low) * weight)`, in float64."""
    if np.broadcast_shapes(low.shape, np.shape(weight)) != low.shape:
        raise ValueError(f"An output has shape {low.shape}, but its gradient {np.shape(weight)}.")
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
        values = np.array([to_host(y).ravel() for y in series]).astype(np.float64)
        is_finite = np.isfinite(values)
        is_wrong, problem = is_finite.any(0) & ~is_finite.all(0), "is finite at only some points"
        if not is_wrong.any():
            values = np.where(is_finite, values, 0)
            dtype = series[0].dtype
            rounding = 4 * epsilon(dtype) * abs(values).max(0) if is_float(dtype) else 0
            rises = values - values[0]
            misfit = np.linalg.norm(rises - basis @ np.linalg.pinv(basis) @ rises, axis=0)
            is_wrong = misfit > atol + rtol * np.ptp(values, axis=0) + rounding
            problem = "has a kink or a jump"
        if is_wrong.any():
            worst = int(is_wrong.argmax())
            raise NondifferentiableError(
                f"Output {number}{format_index(worst, series[0].shape)} {problem} as {place} "
                f"moves by {offsets}: it is {values[:, worst]}."
            )
