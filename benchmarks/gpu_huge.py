"""Checks on arrays of over 2**31 elements, which only 64-bit indexes get right.

Only the last rows of the input are written, and only those of the result are read. So the host GPU
can run these too, if it is told to run just the last blocks of each launch.
"""

import numpy as np

from chainer_lite import cuda
from chainer_lite import functions as F
from chainer_lite.kernels import convolution
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.kernels.common.windows import Window

ROWS, WIDTH = 2**21 + 8, 1024
_EACH_ELEMENT = Window((1,), (1,), (0,), (1,), (WIDTH,), (WIDTH,))


def _ones(x):
    return x.xp.ones(WIDTH, np.float32)


def _sequence(x):
    return x.reshape(-1, 1, WIDTH)


def _divided_jointly(x):
    return multi_tensor.divided((x.array,), 2.0, (x.dtype,))[0]


CHECKS = {
    "formula": F.tanh,
    "strided formula": lambda x: F.tanh(x[:, 1:]),
    "sums": lambda x: F.sum(x, 1),
    "softmax": F.softmax,
    "normalization": lambda x: F.layer_normalization(x, _ones(x), _ones(x)),
    "dropout": lambda x: F.dropout(x, 1e-12),
    "pooling": lambda x: F.average_pooling_1d(_sequence(x), 2),
    "depthwise convolution": lambda x: F.convolution_1d(
        x.reshape(2, -1, WIDTH).transpose(1, 0, 2), x.xp.ones((2, 1, 3), x.dtype), groups=2
    )[:, 1],
    "cross-entropy": lambda x: F.softmax_cross_entropy(x, x.xp.zeros(len(x), "i"), reduce="no"),
    "im2col": lambda x: F.im2col(x.reshape(-1, 1, 32, 32), (2, 1))[:, 1],
    "col2im": lambda x: convolution.col2im(x.array.reshape(-1, 1, WIDTH), _EACH_ELEMENT),
    "joint update": _divided_jointly,
}


def check(function):
    rows = np.random.default_rng(0).normal(size=(2, WIDTH)).astype(np.float16)
    x = cuda.cupy.empty((ROWS, WIDTH), rows.dtype)
    x[-2:] = cuda.to_gpu(rows)
    actual, expected = [F.identity(function(F.identity(one))).array[-1] for one in (x, rows)]
    np.testing.assert_allclose(cuda.to_cpu(actual), expected, rtol=4e-3, atol=4e-3)
