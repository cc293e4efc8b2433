"""Windows, regions and interpolation: at edges, ties, infinities and the limits of float16."""

import gc
import weakref

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32
from tests.ops import sampling, windows

INF = np.inf
ROI_FUNCTIONS = [
    F.roi_max_pooling_2d,
    F.roi_average_pooling_2d,
    F.roi_max_align_2d,
    F.roi_average_align_2d,
]


def row(*values, dtype=np.float32):
    """An image one pixel high."""
    return np.array(values, dtype).reshape(1, 1, 1, -1)


@pytest.mark.parametrize("device", ["numpy", "numba"], indirect=True)
def test_deconvolution_for_random_geometries(device):
    rng = np.random.RandomState(0)
    for _ in range(60):
        size, ksize, stride, dilate, groups = *rng.randint(1, 4, (4, 2)), rng.randint(1, 3)
        unpadded = stride * (size - 1) + dilate * (ksize - 1) + 1
        pad = rng.randint(0, (unpadded + 1) // 2)
        outsize = np.maximum(unpadded - 2 * pad + rng.randint(1 - stride, stride), 1)
        x, W = rng.randn(2, 2 * groups, *size), rng.randn(2 * groups, 3, *ksize)
        options = {"stride": stride, "pad": pad, "dilate": dilate, "groups": groups}
        expected = windows.deconvolution(x, W, size=outsize, **options)
        assert_close(F.deconvolution_2d(x, W, outsize=outsize, **options), expected, atol=1e-12)


def test_upsampling_puts_maxima_back(device):
    x = device.send(f32([1, 5, 2], [3, 0, 4]).reshape(1, 1, 2, 3))
    y, indexes = F.max_pooling_2d(x, 2, return_indices=True)
    restored = F.upsampling_2d(y, indexes, 2, outsize=x.shape[2:])
    assert_close(restored[0, 0], [[0, 5, 0], [0, 0, 4]])


@pytest.mark.gpu
@pytest.mark.parametrize("index", [-1, 2, 2**32])
def test_a_bad_index_gives_nan_on_a_gpu(index):
    x, indexes = chainer_lite.cuda.to_gpu((row(1, 2), row(index, 1, dtype=np.int64)))

    def upsampled(x):
        return F.upsampling_2d(x, indexes, (1, 2), cover_all=False)

    np.testing.assert_array_equal(host(upsampled(x)), row(np.nan, np.nan, 0, 2))
    np.testing.assert_array_equal(host(gradient_of(upsampled, x)), row(np.nan, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("pool", ROI_FUNCTIONS)
def test_a_bad_region_gives_nan_on_a_gpu(pool):
    boxes = f32(*[[0, 0, 1, 1]] * 4, [0, np.nan, 1, 1], [0, 0, INF, 1])
    x, boxes, images = chainer_lite.cuda.to_gpu((row(3), boxes, np.array([0, -1, 1, 2**32, 0, 0])))
    y = pool(x, boxes, images, 1, 1)
    np.testing.assert_array_equal(host(y).ravel(), [3] + [np.nan] * 5)
    assert_close(gradient_of(lambda x: pool(x, boxes, images, 1, 1), x), row(1))


@pytest.mark.parametrize("pool", [F.roi_max_pooling_2d, F.roi_max_align_2d])
def test_a_bin_outside_the_image_has_no_maximum_and_no_gradient(pool, xp):
    x, boxes, images = map(xp.asarray, (row(-3, -3), f32([0, 0, 1, 8], [0, 9, 1, 12]), i32(0, 0)))
    y = pool(x, boxes, images, (1, 2), 1)
    assert_close(y[:, 0, 0], [[-3, -INF], [-INF, -INF]])
    assert host(gradient_of(lambda x: pool(x, boxes, images, (1, 2), 1), x)).sum() == 1
    assert_close(gradient_of(lambda x: pool(x, boxes[1:], images[1:], 2, 1), x), row(0, 0))


def test_the_first_maximum_of_a_bin_wins_unless_there_is_nan(xp):
    def pooled(x):
        return F.roi_max_pooling_2d(x, xp.asarray(f32([0, 0, 1, 9])), xp.zeros(1, "i"), (1, 3), 1)

    x = xp.asarray(row(1, 2, 2, 5, np.nan, 7, -INF, -INF, -INF))
    np.testing.assert_array_equal(host(pooled(x)), row(2, np.nan, -INF))
    assert_close(gradient_of(pooled, x), row(0, 1, 0, 0, 1, 0, 1, 0, 0))


def test_a_huge_region_costs_no_more_than_the_image(xp):
    x, boxes, images = map(xp.asarray, (row(1, 5, 5), f32([-1e9, -1e9, 1e9, 1e9]), i32(0)))
    # Of the 4e18 aligned samples, those at v = -0.5, 0.5 and u = -0.5, 0.5, 1.5, 2.5 are inside.
    expected = [5, 11 / 3, 5, 2 * (1 + 3 + 5 + 5) / 4e18]
    assert_close([pool(x, boxes, images, 1, 1).item() for pool in ROI_FUNCTIONS], expected)


def test_aligned_samples_count_up_to_a_pixel_beyond_the_image(xp):
    x, boxes, images = map(xp.asarray, (row(2, 4), f32([0, -2.5, 1, 3.5]), i32(0)))
    assert_close(F.roi_average_align_2d(x, boxes, images, (1, 6), 1), row(0, 2, 2, 4, 4, 0))


def test_many_regions_in_several_blocks():
    rng = np.random.RandomState(0)
    x, images = rng.randn(2, 600, 12, 12), rng.randint(2, size=30)
    boxes = np.tile(rng.randint(5, size=(30, 2)), 2) + f32(0, 0, 8, 8)
    expected = sampling.pooled_regions(x, boxes, images, (2, 2), np.max, -INF)
    assert_close(F.roi_max_pooling_2d(x, boxes, images, 2, 1), expected)


def test_a_pyramid_is_full_and_finite_for_every_size():
    for height in range(1, 26):
        x = np.random.rand(1, 1, height, 13)
        y = F.spatial_pyramid_pooling_2d(x, 4, "max").array
        assert y.shape == (1, 85, 1, 1)
        assert np.isin(y, x).all()
        assert y[0, 21:].max() == x.max()


def test_a_pixel_of_no_weight_stays_out(xp):
    x = xp.asarray(row(INF, 1, np.nan))
    np.testing.assert_array_equal(host(F.resize_images(x, (1, 3))), host(x))
    doubled = F.resize_images(x, (1, 6), mode="nearest")
    np.testing.assert_array_equal(host(doubled), host(x).repeat(2, 3))


def test_far_points_read_zeros_and_nan_passes_through(xp):
    x = xp.full((1, 1, 2, 2), INF, "f")
    grid = xp.asarray(np.concatenate([row(-INF, 1e30, -3.5, np.nan), row(0, 0, 0, 0)], axis=1))
    y = F.spatial_transformer_sampler(x, grid)
    np.testing.assert_array_equal(host(y), row(0, 0, 0, np.nan))
    slopes = gradient_of(lambda grid: F.spatial_transformer_sampler(x, grid), grid)
    np.testing.assert_array_equal(host(slopes)[0, :, 0], [[0, 0, 0, np.nan]] * 2)


def test_zero_offsets_give_a_convolution_with_slopes_to_the_right_and_down(xp):
    x, W = np.random.rand(1, 2, 4, 4).astype("f"), np.random.rand(1, 2, 3, 3).astype("f")
    offset = Variable(xp.zeros((1, 18, 4, 4), "f"))
    y = F.deformable_convolution_2d_sampler(xp.asarray(x), offset, xp.asarray(W), pad=1)
    assert_close(y, windows.convolution(x, W, pad=1))
    F.sum(y).backward()
    framed = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 2)])
    for axis, slopes in zip((3, 2), np.split(host(offset.grad), 2, axis=1), strict=True):
        seen = windows.windows(np.diff(framed, axis=axis), 3, 1, 0)[:, :, :4, :4]
        expected = np.einsum("ncijkl,ockl->nklij", seen, W).reshape(1, 9, 4, 4)
        assert_close(slopes, expected, atol=1e-5)


def test_resizing_does_not_keep_its_input():
    h = Variable(np.ones((1, 1, 2, 2), "f")) + 1
    array, y = weakref.ref(h.array), F.resize_images(h, (3, 3))
    del h
    gc.collect()
    assert array() is None
    assert y.creator is not None


def test_float16_positions_and_sums_use_float32(xp):
    wide = xp.asarray(row(*np.arange(4099) % 2, dtype="e"))
    assert_close(F.resize_images(wide, (1, 2050)), np.zeros((1, 1, 1, 2050)))
    one = xp.ones((1, 1, 1, 1), "e")
    assert_close(gradient_of(lambda x: F.resize_images(x, (50, 100)), one), row(5000))
    large = xp.full((1, 1, 2, 2), 60000, "e")
    box, image = xp.asarray(f32([0, 0, 2, 2])), xp.zeros(1, "i")
    assert_close(F.roi_average_pooling_2d(large, box, image, 1, 1), row(60000))
    assert_close(F.average_pooling_nd(large, (3, 2), (2, 1), 1, None), row(60000, 60000, 60000))


@pytest.mark.gpu
def test_atomic_adds_warn_on_request():
    x, box, image = chainer_lite.cuda.to_gpu((row(1, 2), f32([0, 0, 1, 2]), i32(0)))
    for function in (
        lambda x: F.resize_images(x, 2),
        lambda x: F.roi_max_pooling_2d(x, box, image, 1, 1),
    ):
        with (
            chainer_lite.using_config("warn_nondeterministic", True),
            pytest.warns(UserWarning, match="no fixed order"),
        ):
            gradient_of(function, x)
