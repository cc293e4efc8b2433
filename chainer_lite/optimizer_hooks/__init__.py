"""Hooks that change gradients before an update. Give one to `optimizer.add_hook`."""

__provides__ = "optimizer hooks"

from chainer_lite.optimizer_hooks.clipping import (
    GradientClipping,
    GradientHardClipping,
    GradientLARS,
)
from chainer_lite.optimizer_hooks.noise import GradientNoise
from chainer_lite.optimizer_hooks.penalties import Lasso, WeightDecay

__all__ = [
    "GradientClipping",
    "GradientHardClipping",
    "GradientLARS",
    "GradientNoise",
    "Lasso",
    "WeightDecay",
]
