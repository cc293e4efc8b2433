"""Shapes for which the obvious method would waste much time or memory."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from chainer_lite.kernels.convolution import convolution_on_numpy
from chainer_lite.kernels.cpu import jit
from tests.helpers import assert_close
from tests.ops.memory import peak_memory


@pytest.mark.skipif(not jit.is_installed(), reason="needs the extra `fast`")
@pytest.mark.parametrize(
    ("y_size", "ksize", "stride", "pad", "expected"),
    [
        ((56, 1), (5, 300), 1, 0, "on_numpy"),
        ((1, 1), (7, 7), 1, 0, "on_numpy"),
        ((1, 1), (4, 4), 1, 0, "on_numpy"),
        ((8, 8), (3, 3), 1, 1, "on_numba"),
        ((8, 8), (5, 5), 1, 0, "on_numba"),
        ((4, 4), (4, 4), 2, 1, "on_numba"),
    ],
)
def test_deconvolution_that_is_mostly_padding_runs_on_numpy(
    y_size, ksize, stride, pad, expected, monkeypatch
):
    used, on_numpy = [], convolution_on_numpy.deconvolve
    monkeypatch.setattr(
        convolution_on_numpy, "deconvolve", lambda *xs: used.append(xs) or on_numpy(*xs)
    )
    monkeypatch.setattr(jit, "MIN_ELEMENTS", 0)
    y, W = np.ones((1, 1, *y_size), "f"), np.ones((1, 1, *ksize), "f")
    with chainer_lite.using_config("use_numba", "auto"):
        x = Variable(F.deconvolution_2d(y, W, stride=stride, pad=pad).array)
        chainer_lite.backward([F.convolution_2d(x, W, stride=stride, pad=pad)], [y])
    assert len(used) == (2 if expected == "on_numpy" else 0)


@pytest.mark.parametrize(
    "shapes",
    [
        ((64, 2, 256), (256, 256)),
        ((256, 256), (64, 256, 2)),
        ((64, 2, 256), (1, 256, 256)),
        ((32, 2, 2, 256), (2, 256, 256)),
    ],
)
def test_matmul_builds_no_gradient_for_each_example(shapes):
    def backprop():
        F.sum(F.matmul(*[Variable(np.ones(shape, "f")) for shape in shapes])).backward()

    # The matrices are large beside the scratch space of each thread that happens to take part.
    assert peak_memory(backprop) < 64 * (256 * 256 * 4) / 2


@pytest.mark.parametrize("transa", [False, True])
@pytest.mark.parametrize("transb", [False, True])
@pytest.mark.parametrize(
    "stacks", [((3,), ()), ((), (2, 3)), ((2, 1), (3,)), ((1, 3), (2, 3)), ((0,), ()), ((1,), ())]
)
def test_matmul_gradients_sum_over_broadcast_axes(stacks, transa, transb, xp):
    a, b = np.random.randn(*stacks[0], 2, 4), np.random.randn(*stacks[1], 4, 5)
    gy = np.random.randn(*(a @ b).shape)

    def swapped(x, is_swapped=True):
        return x.swapaxes(-1, -2).copy() if is_swapped else x

    inputs = Variable(xp.asarray(swapped(a, transa))), Variable(xp.asarray(swapped(b, transb)))
    chainer_lite.backward([F.matmul(*inputs, transa, transb)], [xp.asarray(gy)])
    assert_close(inputs[0].grad, swapped(F.sum_to(gy @ swapped(b), a.shape).array, transa))
    assert_close(inputs[1].grad, swapped(F.sum_to(swapped(a) @ gy, b.shape).array, transb))
