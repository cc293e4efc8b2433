"""Gradient noise (Neelakantan et al. 2015)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.backends.arrays import Array, ArrayModule, Shape, array_module
from chainer_lite.core.variable import Variable
from chainer_lite.kernels.recording import kernel
from chainer_lite.optimizer_hooks.base import ParameterHook


def exponential_decay_noise(
    xp: ArrayModule, shape: Shape, dtype: Any, hook: GradientNoise, opt: Any
) -> Array:
    """Normal noise of variance `hook.eta / (1 + opt.t) ** 0.55`."""
    deviation = (hook.eta / (1 + opt.t) ** 0.55) ** 0.5
    return xp.random.normal(0, deviation, shape).astype(dtype)


@kernel
def _add_noise(hook: GradientNoise, rule: Any, gradient: Array) -> None:
    gradient += hook.noise_func(array_module(gradient), gradient.shape, gradient.dtype, hook, rule)


class GradientNoise(ParameterHook):
    """Adds `noise_func(xp, shape, dtype, hook, rule)` to each gradient."""

    name = "GradientNoise"

    def __init__(
        self, eta: float, noise_func: Callable[..., Array] = exponential_decay_noise
    ) -> None:
        self.eta = eta
        self.noise_func = noise_func

    def _change(self, rule: Any, param: Variable) -> None:
        _add_noise(self, rule, param.grad)
