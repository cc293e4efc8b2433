"""The normalizations at large sizes and extreme values, and their running statistics."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host
from tests.ops.samples.normalization import group_normalized, whitening_statistics


def gradients(function, arrays, gy, **options):
    inputs = list(map(Variable, arrays))
    return chainer_lite.grad([function(*inputs)], inputs, [Variable(gy)], **options)


@pytest.mark.parametrize(("shape", "groups"), [((35, 2101), 1), ((3, 6, 61, 67), 2), ((3, 600), 2)])
def test_groups_that_take_many_threads(shape, groups, device, host_gpu):
    def normalized(x, gamma, beta):
        return F.group_normalization(x, groups, gamma, beta)

    x, gy = np.random.randn(2, *shape)
    arrays = (x, *np.random.randn(2, shape[1]))
    rows = x.reshape(len(x), groups, -1)
    standard = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    expected = np.moveaxis(
        np.moveaxis(standard.reshape(shape), 1, -1) * arrays[1] + arrays[2], -1, 1
    )
    decomposition = gradients(normalized, arrays, gy, enable_double_backprop=True)
    for reverse in (False, True) if host_gpu else (False,):
        if host_gpu:
            host_gpu.reverse_threads = reverse
        assert_close(normalized(*device.send(arrays)), expected, atol=1e-11, rtol=0)
        fused = gradients(normalized, device.send(arrays), device.send(gy))
        for actual, wanted in zip(fused, decomposition, strict=True):
            assert_close(actual, wanted, atol=1e-10, rtol=0)


def test_layer_statistics_survive_a_large_mean(device):
    x = (10000.1 + np.random.randn(2, 777) * [[1], [0]]).astype("f")
    gamma, beta = np.ones(777, "f"), np.zeros(777, "f")
    y = F.layer_normalization(*device.send((x, gamma, beta)))
    assert_close(y, group_normalized(x.astype("d"), 1, gamma, beta, 1e-5), atol=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_have_float32_statistics(dtype, device):
    dtype = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else np.float16
    signs = np.resize([1, -1], (2, 4096))
    x = device.send((signs * 512).astype(dtype))
    gamma, beta = device.send((np.ones(4096, "f"), np.zeros(4096, "f")))
    results = [
        (F.layer_normalization(x, gamma, beta), signs),
        (F.normalize(x), signs / 64),
        (F.local_response_normalization(x, 1, 0, 1, 0.5), signs),
        (F.batch_l2_norm_squared(device.send((signs / 2**13).astype(dtype))), [2**-14] * 2),
    ]
    for y, expected in results:
        assert y.dtype == dtype
        assert_close(y, expected)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f", 1e30), ("f", 1e-30), ("d", 1e200), ("d", 1e-200)]
)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("double", [False, True])
def test_squares_may_overflow_and_underflow(dtype, scale, axis, double, device):
    def oriented(rows):
        return np.moveaxis(np.array(rows, dtype), 1, axis)

    def normalized(x):
        return F.normalize(x, 0, axis)

    x = device.send(oriented([[3 * scale, -4 * scale], [0, 2]]))
    assert_close(normalized(x), oriented([[0.6, -0.8], [0, 1]]))
    gy = device.send(oriented([[1, 0], [1, 0]]))
    (gx,) = gradients(normalized, [x], gy, enable_double_backprop=double)
    assert_close(gx, oriented([[0.128 / scale, 0.096 / scale], [0.5, 0]]))


def test_normalize_at_a_zero_vector(device):
    zeros = device.send(f32([0, 0]))
    assert_close(F.normalize(zeros), [[0, 0]])
    assert_close(gradient_of(F.normalize, zeros), [[1e5, 1e5]])
    x = Variable(zeros)
    (gx,) = chainer_lite.grad([F.sum(F.normalize(x))], [x], enable_double_backprop=True)
    assert_close(gx, [[1e5, 1e5]])
    assert_close(chainer_lite.grad([F.sum(gx)], [x])[0], [[0, 0]])


@pytest.mark.parametrize("update", [False, True])
def test_renormalization_updates_only_when_told(update, device):
    x, mean, var = device.send((f32([1], [3], [8]), f32(2), f32(4)))
    ones = device.send(f32(1))
    y = F.batch_renormalization(x, ones, ones, 9, 9, 0, mean, var, 0.75, update)
    assert_close(y, [[0.5], [1.5], [4]])  # by the statistics from before the update
    assert_close(mean, [2.5 if update else 2])
    assert_close(var, [6.25 if update else 4])


@pytest.mark.parametrize("double", [False, True])
def test_corrections_pass_no_gradient(double, device):
    def renormalized(x):
        gamma, beta, mean, var = device.send((f32(1), f32(0), f32(2), f32(4)))
        return F.batch_renormalization(x, gamma, beta, 9, 9, 0, mean, var, update_statistics=True)

    x, gy = device.send((f32([-1], [0], [1]), f32([0], [3], [0])))
    (gx,) = gradients(renormalized, [x], gy, enable_double_backprop=double)
    assert_close(gx, [[-0.5], [1], [-0.5]])  # gy less its mean, over the running deviation


def test_running_statistics_of_decorrelation(device):
    x = np.random.randn(5, 4, 2)
    mean, projection = running = device.send((np.ones((2, 2)), np.ones((2, 2, 2))))
    options = {"running_mean": mean, "running_projection": projection, "decay": 0.75, "groups": 2}
    for batch in (x, x[:0]):
        F.decorrelated_batch_normalization(device.send(batch), **options)
    batch_mean, batch_projection = whitening_statistics(x, 2, 2e-5)
    for actual, value in zip(running, (batch_mean, batch_projection * 10 / 9), strict=True):
        assert_close(actual, 0.75 + 0.25 * value)


def test_decorrelating_copies_of_one_channel_stays_finite(device):
    x = device.send((np.random.randn(50, 1) * 100 * np.arange(1, 7)).astype("f"))
    gx = gradient_of(lambda x: F.decorrelated_batch_normalization(x, groups=1) ** 3, x)
    assert np.isfinite(host(gx)).all()


def test_nan_stays_in_its_own_group(device):
    x = np.random.randn(5, 6)
    x[0, 0] = np.nan
    y = F.decorrelated_batch_normalization(device.send(x), groups=2)
    assert np.isnan(host(y)).tolist() == [[True] * 3 + [False] * 3] * 5


def test_an_infinity_leaves_the_rest_of_its_rms_row_zero(xp):
    with np.errstate(invalid="ignore"):
        y = F.rms_normalization(xp.array([[1, np.inf, 2]]), xp.ones(3))
    np.testing.assert_array_equal(chainer_lite.cuda.to_cpu(y.array), [[0, np.nan, 0]])
