"""Gradient noise (Neelakantan et al. 2015)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, ArrayModule, Shape, array_module, is_gpu_array
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.registry import OPAQUE, kernel
from chainer_lite.optimizer_hooks.base import ParameterHook
from chainer_lite.optimizers.update_rule import UpdateRule


def exponential_decay_noise(
    xp: ArrayModule, shape: Shape, dtype: DType, hook: GradientNoise, opt: UpdateRule
) -> Array:
    """Normal noise of variance `hook.eta / (1 + opt.t) ** 0.55`."""
    deviation = (hook.eta / (1 + opt.t) ** 0.55) ** 0.5
    noise: Array = xp.random.normal(0, deviation, shape).astype(dtype)
    return noise


class _WithGenerator:
    """An array module whose `random` is a generator of its own."""

    def __init__(self, xp: ArrayModule, seed: int) -> None:
        self._xp, self.random = xp, xp.random.RandomState(seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)


class SeededNoise:
    """Private generators, one for each device, which draw alike wherever the seed is the same."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._modules: dict[int, Any] = {}

    def module_for(self, array: Array) -> Any:
        if (device := array.device.id if is_gpu_array(array) else -1) not in self._modules:
            seed = self._seed + len(self._modules)
            self._modules[device] = _WithGenerator(array_module(array), seed)
        return self._modules[device]


@kernel(OPAQUE, "numpy cupy", sized_by_data="never")
def _add_noise(hook: GradientNoise, rule: UpdateRule, gradient: Array) -> None:
    xp = array_module(gradient) if hook._seeded is None else hook._seeded.module_for(gradient)
    gradient += hook.noise_func(xp, gradient.shape, gradient.dtype, hook, rule)


class GradientNoise(ParameterHook):
    """Adds `noise_func(xp, shape, dtype, hook, rule)` to each gradient.

    Under a multi-node optimizer, `xp.random` is a `RandomState` that draws alike on all ranks.
    """

    name = "GradientNoise"
    _seeded: SeededNoise | None = None  # during a multi-node optimizer's update

    def __init__(
        self, eta: float, noise_func: Callable[..., Array] = exponential_decay_noise
    ) -> None:
        self.eta = eta
        self.noise_func = noise_func

    def _change(self, rule: UpdateRule, param: Variable) -> None:
        if (gradient := param.grad) is not None:
            _add_noise(self, rule, gradient)
