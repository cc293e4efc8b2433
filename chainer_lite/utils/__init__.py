"""Helpers for writing ops, sparse matrices and a sampler."""

from chainer_lite.autograd import type_check
from chainer_lite.backends.arrays import force_array
from chainer_lite.functions.linalg.coo_matrix import CooMatrix, to_coo
from chainer_lite.kernels.common.windows import get_conv_outsize, get_deconv_outsize
from chainer_lite.kernels.random.walker_alias import WalkerAlias
from chainer_lite.utils import conv, conv_nd
from chainer_lite.utils.array import force_type, sum_to
from chainer_lite.utils.experimental_features import experimental

__all__ = [
    "CooMatrix",
    "WalkerAlias",
    "conv",
    "conv_nd",
    "experimental",
    "force_array",
    "force_type",
    "get_conv_outsize",
    "get_deconv_outsize",
    "sum_to",
    "to_coo",
    "type_check",
]
