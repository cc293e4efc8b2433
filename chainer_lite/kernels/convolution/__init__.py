"""Convolution in any number of dimensions and its two adjoints, and copying out its patches."""

from chainer_lite.kernels.convolution.convolution import (
    col2im,
    convolve,
    deconvolve,
    im2col,
    weight_gradient,
)

__all__ = ["col2im", "convolve", "deconvolve", "im2col", "weight_gradient"]
