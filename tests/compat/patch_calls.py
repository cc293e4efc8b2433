"""Calls of `utils.conv` and `utils.conv_nd` on random geometry. Real Chainer can run this too."""

import inspect
import json

import numpy as np

SEEDS = range(18)


def geometry(seed):
    """An image of small whole numbers, whose sums are exact in any dtype, and a window over it."""
    rng, ndim = np.random.RandomState(seed), seed % 3 + 1
    ksize, stride, dilate = map(tuple, rng.randint(1, 4, (3, ndim)).tolist())
    pad = tuple(rng.randint(0, 3, ndim).tolist())
    size = np.multiply(dilate, np.subtract(ksize, 1)) + rng.randint(1, 5, ndim)
    return rng.randint(-4, 5, (2, 3, *size)), ksize, stride, pad, bool(seed % 2), dilate


def results(utils):
    found = {}
    for seed in SEEDS:
        img, ksize, stride, pad, cover_all, dilate = geometry(seed)
        img = img.astype("float32")
        col = utils.conv_nd.im2col_nd(img, ksize, stride, pad, cover_all, dilate)
        arrays = [
            col,
            utils.conv_nd.im2col_nd_cpu(img, ksize, stride, pad, -9, cover_all, dilate),
            utils.conv_nd.col2im_nd(col, stride, pad, img.shape[2:], dilate),
        ]
        if len(ksize) == 2:
            arrays += [
                utils.conv.im2col(img, *ksize, *stride, *pad, cover_all, *dilate),
                utils.conv.im2col_cpu(img, *ksize, *stride, *pad, -9, cover_all, *dilate, 1),
                utils.conv.col2im(col, *stride, *pad, *img.shape[2:], *dilate),
            ]
        found[f"seed {seed}"] = [[x.dtype.name, x.tolist()] for x in arrays]
    for name, function in [*vars(utils.conv).items(), *vars(utils.conv_nd).items()]:
        if name.startswith(("im2col", "col2im")):
            parameters = inspect.signature(function).parameters.values()
            found[name] = [f"{each.name}={each.default}" for each in parameters]
    return found


if __name__ == "__main__":
    import chainer

    print(json.dumps(results(chainer.utils)))
