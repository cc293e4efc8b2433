"""cuBLAS, and the convolution and attention that are built on it."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import cuda
from chainer_lite import functions as F
from chainer_lite.kernels.convolution import convolution_on_cupy as on_cupy
from chainer_lite.kernels.linalg.matmul import product
from tests.gpu.test_kernels import in_some_layout
from tests.helpers import BFLOAT16, assert_close

pytestmark = pytest.mark.gpu


def ones(dtype, *shapes):
    return [chainer_lite.Variable(cuda.to_gpu(np.ones(shape, dtype))) for shape in shapes]


@pytest.mark.parametrize("seed", range(100))
def test_any_layout(seed):
    rng = np.random.default_rng(seed)
    *stack, rows, depth, columns = rng.choice([1, 2, 3, 5], rng.integers(3, 6)).tolist()
    stacks = [[n if rng.random() < 0.7 else 1 for n in stack][rng.integers(2) :] for _ in "ab"]
    a, a_on_gpu = in_some_layout(rng, [*stacks[0], rows, depth])
    b, b_on_gpu = in_some_layout(rng, [*stacks[1], depth, columns])
    assert_close(product(a_on_gpu, b_on_gpu), a @ b, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
@pytest.mark.parametrize("stack", [(), (2, 3)])
@pytest.mark.parametrize("transa", [False, True])
@pytest.mark.parametrize("transb", [False, True])
def test_16_bit_operands_reach_cublas_as_they_lie(dtype, stack, transa, transb, log):
    a, b, gy = ones(dtype, *[(*stack, 4, 4)] * 3)
    chainer_lite.grad([F.matmul(a, b, transa, transb)], [a, b], [gy])
    assert log.launches == ["gemm"] * 3
    assert set(log.products) == {(dtype, dtype, cuda.cupy.cuda.cublas.CUBLAS_COMPUTE_32F)}


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_convolution_and_attention_multiply_in_16_bits(dtype, log):
    x, W = ones(dtype, (2, 3, 4, 4), (3, 3, 3, 3))
    h = F.convolution_2d(x, W, pad=1)
    F.sum(F.scaled_dot_product_attention(h, h, h)).backward()
    assert log.launches.count("gemm") == 3 + 6
    assert {operands for operands, *_ in log.products} == {dtype}


def test_tf32_is_a_setting_for_float32_alone(log):
    cublas = cuda.cupy.cuda.cublas
    F.matmul(*ones("f", (2, 2), (2, 2)))
    with chainer_lite.using_config("use_tf32", True):
        for dtype in "fde":
            F.matmul(*ones(dtype, (2, 2), (2, 2)))
    names = ["32F", "32F_FAST_TF32", "64F", "32F"]
    assert [one[2] for one in log.products] == [
        getattr(cublas, f"CUBLAS_COMPUTE_{n}") for n in names
    ]


def convolved(arrays, **options):
    inputs = list(map(chainer_lite.Variable, arrays))
    y = F.convolution_2d(*inputs, **options)
    return [y, *chainer_lite.grad([F.sum(F.sin(y))], inputs)]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("elements", [1, 9 * 35 * 4, 9 * 35 * 6 * 2])  # down to part of an image
def test_convolution_in_stretches(elements, groups, dtype, monkeypatch):
    monkeypatch.setattr(on_cupy, "WORKSPACE_BYTES", elements * np.dtype(dtype).itemsize)
    rng, options = np.random.default_rng(0), {"stride": (1, 2), "pad": 1, "groups": groups}
    shapes = (5, 6, 7, 9), (3, 6 // groups, 3, 3)
    arrays = [(rng.normal(size=shape) / 3).astype(dtype) for shape in shapes]
    expected = convolved([array.astype(float) for array in arrays], **options)
    for got, want in zip(convolved(cuda.to_gpu(arrays), **options), expected, strict=True):
        assert_close(got, want, 0, abs(want.array).max() * (4e-3 if dtype == "float16" else 1e-12))


@pytest.mark.parametrize("images", [1, 4])
def test_the_workspace_is_bounded(images, monkeypatch):
    class Largest(cuda.cupy.cuda.MemoryHook):
        name, size = "Largest", 0

        def malloc_preprocess(self, size, **_):
            self.size = max(self.size, size)

    monkeypatch.setattr(on_cupy, "WORKSPACE_BYTES", 100_000)
    x, W = ones("f", (images, 8, 24, 24), (2, 8, 5, 5))  # one image's columns take 460,800 bytes
    with Largest() as largest:
        F.sum(F.convolution_2d(x, W, pad=2)).backward()
    assert 50_000 < largest.size <= 100_000


def test_users_ops_get_images_in_c_order():
    class Peek(chainer_lite.Function):
        def forward(self, inputs):
            orders.append(inputs[0].flags.c_contiguous)
            return inputs

        def backward(self, inputs, gradients):
            orders.append(gradients[0].flags.c_contiguous)
            return gradients

    (x, W), orders = ones("f", (2, 3, 4, 4), (3, 3, 3, 3)), []
    h = F.relu(F.convolution_2d(x, W, pad=1))
    assert not h.array.flags.c_contiguous
    for given in (h.array, chainer_lite.Variable(h.array), h):
        F.sum(F.convolution_2d(Peek()(given), W)).backward()
    assert orders == [True] * 5


def test_a_size_beyond_cublas_is_refused():
    long = cuda.cupy.broadcast_to(cuda.cupy.ones(1, "e"), (2**31,))
    with pytest.raises(ValueError, match=r"no length or stride of 2\*\*31"):
        product(long[None], long[:, None])
