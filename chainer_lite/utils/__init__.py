"""Helpers for writing ops."""

from chainer_lite.backends.arrays import force_array, force_type
from chainer_lite.core import type_check
from chainer_lite.kernels.reduction import sum_to
from chainer_lite.kernels.windows import get_conv_outsize, get_deconv_outsize

__all__ = [
    "force_array",
    "force_type",
    "get_conv_outsize",
    "get_deconv_outsize",
    "sum_to",
    "type_check",
]
