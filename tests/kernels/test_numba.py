"""The Numba kernels at sizes that use every thread and every remainder loop."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.kernels import convolution
from chainer_lite.kernels.common.windows import Window, get_conv_outsize
from chainer_lite.kernels.cpu import jit
from tests.helpers import assert_close
from tests.ops import windows

pytestmark = pytest.mark.skipif(not jit.is_installed(), reason="needs the extra `fast`")


def random_window(rng, ndim):
    ksize, stride, dilate = rng.integers(1, 4, (3, ndim)).tolist()
    pad = rng.integers(0, 4, ndim).tolist()
    size = [d * (k - 1) + int(rng.integers(1, 6)) for k, d in zip(ksize, dilate, strict=True)]
    cover_all = bool(rng.integers(2))
    out = [
        get_conv_outsize(*axis, cover_all, d)
        for *axis, d in zip(size, ksize, stride, pad, dilate, strict=True)
    ]
    return Window(*map(tuple, (ksize, stride, pad, dilate, size, out))), cover_all


@pytest.mark.parametrize("seed", range(24))
def test_convolution_and_its_adjoints_on_random_geometry(seed, device):
    rng = np.random.default_rng(seed)
    window, cover_all = random_window(rng, ndim=seed % 3 + 1)
    groups, channels, filters = rng.integers(1, 4), *rng.integers(1, 4 if seed % 3 == 2 else 20, 2)
    x = rng.standard_normal((2, groups * channels, *window.in_size))
    W = rng.standard_normal((groups * filters, channels, *window.ksize))
    expected = windows.convolution(
        x, W, None, window.stride, window.pad, cover_all, window.dilate, groups
    )
    gy = rng.standard_normal(expected.shape)
    x, W, gy, expected = device.send((x, W, gy, expected))
    geometry = (window, int(groups))
    assert_close(convolution.convolve(x, W, None, *geometry), expected, atol=1e-11)
    product = (expected * gy).sum()
    assert_close((convolution.deconvolve(gy, W, None, *geometry) * x).sum(), product, atol=1e-9)
    assert_close((convolution.weight_gradient(x, gy, *geometry) * W).sum(), product, atol=1e-9)


def network_results(seed=0):
    """The outputs and gradients of layers that are large enough for Numba by themselves."""
    rng = np.random.default_rng(seed)
    shapes = [(9, 23, 31, 29), (37, 23, 3, 3), (37,), (37,), (37,), (300, 37 * 8 * 7)]
    inputs = x, W, b, gamma, beta, head = [
        chainer_lite.Variable(rng.standard_normal(s)) for s in shapes
    ]
    h = F.relu(F.batch_normalization(F.convolution_2d(x, W, b, pad=1), gamma, beta))
    h = F.average_pooling_2d(F.max_pooling_2d(h * h + h, 3, 2), 2, pad=(1, 0))
    y = F.linear(h, head)
    stacked = F.matmul(head.reshape(7, 300, -1), head.reshape(7, 300, -1), transb=True)
    (F.mean(F.square(y)) + F.mean(stacked)).backward()
    return [y.array, *(variable.grad for variable in inputs)]


def test_large_layers_agree_with_numpy():
    with chainer_lite.using_config("use_numba", "never"):
        expected = network_results()
    for actual, wanted in zip(network_results(), expected, strict=True):
        assert_close(actual, wanted, rtol=1e-9, atol=1e-7)


def test_kernels_are_safe_under_threads():
    expected = [network_results(seed)[2] for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(network_results, range(4)), expected, strict=True):
            assert_close(results[2], wanted, rtol=0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kernels_are_safe_after_fork():
    expected = network_results()[2]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_close(pool.apply_async(network_results).get(timeout=120)[2], expected, rtol=0)


COMPILATIONS = """
import numpy as np, chainer_lite.functions as F
from numba.core import event
with event.install_recorder("numba:run_pass") as recorder:
    for size in {sizes}:
        F.relu(np.ones((size, 300), "f"))
modules = [event.data["module"] for _, event in recorder.buffer]
print(len(modules), sum(module.startswith("chainer_lite_") for module in modules))
"""


def test_a_kernel_is_compiled_once_for_all_sizes_and_processes(tmp_path):
    def compilations(cache, *sizes):
        command = [sys.executable, "-c", COMPILATIONS.format(sizes=sizes)]
        environment = os.environ | {"XDG_CACHE_HOME": str(cache), "CHAINER_USE_NUMBA": "auto"}
        return tuple(map(int, subprocess.check_output(command, env=environment).split()))

    _, of_formulas = compilations(tmp_path, 300)
    assert of_formulas > 0
    assert compilations(tmp_path, 301, 500) == (0, 0)
    (tmp_path / "file").touch()  # nothing can be written below a file
    assert compilations(tmp_path / "file", 300, 400)[1] == of_formulas
