"""Standardizing each group of channels of each example. A layer's normalization has one group."""

from chainer_lite.kernels.group_normalization.dispatch import gradients, normalize

__all__ = ["gradients", "normalize"]
