"""Convolution in any number of dimensions, and its two adjoints."""

from chainer_lite.kernels.convolution.dispatch import convolve, correlate, deconvolve

__all__ = ["convolve", "correlate", "deconvolve"]
