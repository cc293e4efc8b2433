"""Ready-made hooks for links."""

from chainer_lite.link_hooks.spectral_normalization import SpectralNormalization
from chainer_lite.link_hooks.timer import TimerHook
from chainer_lite.link_hooks.weight_standardization import WeightStandardization

__all__ = ["SpectralNormalization", "TimerHook", "WeightStandardization"]
