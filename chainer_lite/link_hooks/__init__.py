"""Ready-made hooks for links."""

from chainer_lite.link_hooks.spectral_normalization import SpectralNormalization

__all__ = ["SpectralNormalization"]
