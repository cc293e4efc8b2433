"""Hooks that limit the size of gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.core.variable import Variable
from chainer_lite.kernels.formulas import Term, formula, m
from chainer_lite.kernels.recording import kernel
from chainer_lite.optimizer_hooks.base import ParameterHook
from chainer_lite.optimizers.optimizer import Optimizer


@kernel
def _norm(arrays: tuple[Array, ...]) -> Array:
    """The joint L2 norm in float64, on the first array's device, so that nothing waits for it."""
    device = get_device_from_array(arrays[0])
    squares = [device.send(_sum_of_squares(array)) for array in arrays]
    with device.create_context():
        return device.xp.asarray(device.xp.sqrt(sum(squares)))


def _sum_of_squares(array: Array) -> Array:
    if array.dtype == np.float32 and isinstance(array, np.ndarray):
        flat = array.ravel("K")
        with np.errstate(over="ignore"):
            total = np.einsum("i,i", flat, flat)
        if np.isfinite(total):  # exploding gradients overflow float32
            return np.float64(total)
    with get_device_from_array(array).create_context():
        return array_module(array).square(array.astype(np.float64, copy=False)).sum()


@kernel
def _beside(norm: Array, array: Array) -> Array:
    """The norm on the array's device, in its working dtype."""
    device = get_device_from_array(array)
    with device.create_context():
        return device.send(norm).astype(working_dtype(array.dtype))


@kernel
def _shrinkage(hook: GradientClipping, norm: Array) -> Array:
    xp = array_module(norm)
    with get_device_from_array(norm).create_context():
        is_over = norm > hook.threshold
        return xp.where(is_over, hook.threshold / xp.where(is_over, norm, 1), 1)


@formula
def _scale(grad: Term, factor: Term) -> Term:
    return grad * factor


class GradientClipping:
    """Scales all gradients by one factor, so that their joint L2 norm is at most `threshold`."""

    name = "GradientClipping"
    timing = "pre"

    def __init__(self, threshold: float) -> None:
        if not threshold >= 0:
            raise ValueError(f"GradientClipping: threshold must be at least 0, not {threshold}.")
        self.threshold = threshold

    def __call__(self, opt: Optimizer) -> None:
        params = dict.fromkeys(opt.target.params(include_uninit=False))
        params = {param: param.grad for param in params if param._current_grad() is not None}
        if params:
            factor = _shrinkage(self, _norm(tuple(params.values())))
            for param, gradient in params.items():
                with param.device.create_context():
                    _scale.update((gradient, _beside(factor, gradient)), ())


@formula
def _hard_clipping(grad: Term, *, lower_bound: Term, upper_bound: Term) -> Term:
    return m.minimum(m.maximum(grad, lower_bound), upper_bound)


class GradientHardClipping(ParameterHook):
    """Clips each element of each gradient to the bounds."""

    name = "GradientHardClipping"

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        if not lower_bound <= upper_bound:
            raise ValueError(
                f"GradientHardClipping: the lower bound {lower_bound} is above {upper_bound}."
            )
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound

    def _change(self, rule: Any, param: Variable) -> None:
        self._apply(_hard_clipping, param.grad)


@formula
def _lars(
    grad: Term,
    param: Term,
    grad_norm: Term,
    norm: Term,
    *,
    threshold: Term,
    weight_decay: Term,
    eps: Term,
) -> Term:
    trust = m.where(norm > threshold, norm / (eps + grad_norm + weight_decay * norm), 1)
    return trust * (grad + weight_decay * param)


class GradientLARS(ParameterHook):
    """Layer-wise adaptive rate scaling (You et al. 2017).

    It adds the weight decay, and gives the gradient about the norm of its parameter, if that norm
    is over `threshold`. The optimizer's learning rate includes the paper's trust coefficient.
    """

    name = "GradientLARS"

    def __init__(
        self, threshold: float = 1e-2, weight_decay: float = 0.0, eps: float = 1e-9
    ) -> None:
        self.threshold = threshold
        self.weight_decay = weight_decay
        self.eps = eps

    def _change(self, rule: Any, param: Variable) -> None:
        arrays = (param.grad, param.array)
        self._apply(_lars, *arrays, *(_beside(_norm((array,)), array) for array in arrays))
