"""`im2col` and `col2im` of plain arrays."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.utils import conv, conv_nd, get_conv_outsize
from tests.compat import patch_calls
from tests.helpers import BFLOAT16, host


def by_loops(img, ksize, stride, pad, dilate, outsize, pval=0):
    """The patches, and the image that adding them back gives."""
    col, total = np.full((*img.shape[:2], *ksize, *outsize), pval, img.dtype), np.zeros_like(img)
    for index in np.ndindex(*ksize, *outsize):
        tap, output = np.reshape(index, (2, -1))
        place = output * stride + tap * dilate - pad
        if (place >= 0).all() and (place < img.shape[2:]).all():
            col[:, :, *index] = img[:, :, *place]
            total[:, :, *place] += img[:, :, *place]
    return col, total


def assert_same(actual, expected, xp):
    assert isinstance(actual, xp.ndarray)
    assert actual.flags.c_contiguous
    np.testing.assert_array_equal(host(actual), expected, strict=True)


@pytest.mark.parametrize("seed", patch_calls.SEEDS[:9])
def test_any_geometry(seed, xp):
    img, ksize, stride, pad, cover_all, dilate = patch_calls.geometry(seed)
    img, size = img.astype("float32"), img.shape[2:]
    outsize = list(map(get_conv_outsize, size, ksize, stride, pad, [cover_all] * 3, dilate))
    col, total = by_loops(img, ksize, stride, pad, dilate, outsize)
    for suffix in ("", "_cpu" if xp is np else "_gpu"):
        im2col, col2im = (getattr(conv_nd, f"{name}_nd{suffix}") for name in ("im2col", "col2im"))
        actual = im2col(xp.asarray(img), ksize, stride, pad, cover_all=cover_all, dilate=dilate)
        assert_same(actual, col, xp)
        assert_same(col2im(actual, stride, pad, size, dilate), total, xp)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float64", "int32", "int64", "bool"])
def test_images_of_any_dtype_and_a_given_output_size(dtype, xp):
    img = np.random.randint(0, 5, (2, 6, 5, 3)).astype(dtype).transpose(0, 3, 1, 2)
    col, total = by_loops(img, (2, 3), (2, 1), (1, 0), (1, 2), (2, 4))
    for suffix in ("", "_cpu" if xp is np else "_gpu"):
        im2col, col2im = getattr(conv, f"im2col{suffix}"), getattr(conv, f"col2im{suffix}")
        actual = im2col(xp.asarray(img), 2, 3, 2, 1, 1, 0, dx=2, out_h=2, out_w=4)
        assert_same(actual, col, xp)
        assert_same(col2im(actual, 2, 1, 1, 0, 6, 5, dx=2), total, xp)


def test_the_padding_and_the_overhang_hold_pval():
    img = np.random.rand(1, 2, 4, 5)
    col, _ = by_loops(img, (2, 2), (2, 2), (1, 0), (1, 1), (3, 3), -np.inf)
    assert_same(conv.im2col_cpu(img, 2, 2, 2, 2, 1, 0, -np.inf, True), col, np)
    assert_same(conv_nd.im2col_nd_cpu(img, 2, 2, (1, 0), -np.inf, True), col, np)


@pytest.mark.parametrize("batch", [0, 1])
def test_results_are_new_arrays(batch, xp):
    img = xp.ones((batch, 1, 3, 3), "float32")
    col = conv.im2col(img, 1, 1, 1, 1, 0, 0)
    back = conv.col2im(col, 1, 1, 0, 0, 3, 3)
    col += 1
    assert col.shape == (batch, 1, 1, 1, 3, 3)
    for array in (img, back):
        assert_same(array, np.ones(img.shape, "float32"), xp)


IMG = np.ones((1, 1, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conv.im2col(chainer_lite.Variable(IMG), 1, 1, 1, 1, 0, 0), "would be lost"),
        (lambda: conv.im2col_gpu(IMG, 1, 1, 1, 1, 0, 0), "must be a CuPy array. im2col takes"),
        (lambda: conv.im2col(IMG[0], 1, 1, 1, 1, 0, 0), r"\(batch, channels, height, width\)"),
        (lambda: conv.im2col(IMG, 4, 1, 1, 1, 0, 0), "larger than the padded input"),
        (lambda: conv.im2col(IMG, 1, 1, 0, 1, 0, 0), "stride must be"),
        (lambda: conv.im2col(IMG, 1, 1, 1, 1, 0, 0, out_w=0), "the output's size"),
        (lambda: conv.col2im(IMG, 1, 1, 0, 0, 3, 3), "col must have shape"),
        (lambda: conv_nd.im2col_nd(IMG, (1, 1, 1), 1, 0), "ksize must be 1 or 2 integers"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(InvalidType, match=message):
        call()


@pytest.mark.chainer
def test_signatures_and_results_are_chainers(from_chainer):
    assert patch_calls.results(chainer_lite.utils) == from_chainer("-m", patch_calls.__name__)
