"""Sliding windows by their definition, one element at a time, as a reference."""

import numpy as np


def per_axis(value, ndim):
    return np.broadcast_to(value, ndim)


def windows(x, ksize, stride, pad, dilate=1, cover_all=False, fill=0.0):
    """Return (batch, channels, *output positions, *taps)."""
    size = np.array(x.shape[2:])
    ksize, stride, pad, dilate = (per_axis(v, len(size)) for v in (ksize, stride, pad, dilate))
    places = (size + 2 * pad - dilate * (ksize - 1) - 1) / stride
    out_size = (np.ceil(places) if cover_all else np.floor(places)).astype(int) + 1
    result = np.full((*x.shape[:2], *out_size, *ksize), fill)
    for position in np.ndindex(*out_size):
        for tap in np.ndindex(*ksize):
            at = stride * position + dilate * tap - pad
            if (at >= 0).all() and (at < size).all():
                result[(..., *position, *tap)] = x[(..., *at)]
    return result


def flat_windows(x, *arguments, **options):
    """Like `windows`, with the taps as one axis."""
    seen = windows(x, *arguments, **options)
    return seen.reshape(*seen.shape[: x.ndim], int(np.prod(seen.shape[x.ndim :])))


def convolution(x, W, b=None, stride=1, pad=0, cover_all=False, dilate=1, groups=1):
    seen = np.split(flat_windows(x, W.shape[2:], stride, pad, dilate, cover_all), groups, axis=1)
    filters = np.split(W.reshape(*W.shape[:2], -1), groups)
    parts = [np.einsum("nc...t,kct->nk...", s, f) for s, f in zip(seen, filters, strict=True)]
    y = np.concatenate(parts, axis=1)
    return y if b is None else y + b.reshape(-1, *[1] * (x.ndim - 2))


def overlaid(patches, size, stride, pad, dilate=1):
    """Add patches, (batch, channels, *positions, *taps), into zeros of spatial size `size`."""
    ndim = len(size)
    stride, pad, dilate = (per_axis(v, ndim) for v in (stride, pad, dilate))
    result = np.zeros((*patches.shape[:2], *size))
    for index in np.ndindex(*patches.shape[2:]):
        at = stride * index[:ndim] + dilate * index[ndim:] - pad
        if (at >= 0).all() and (at < size).all():
            result[(..., *at)] += patches[(..., *index)]
    return result


def deconvolution(x, W, b=None, *, size, stride=1, pad=0, dilate=1, groups=1):
    pairs = zip(np.split(x, groups, axis=1), np.split(W, groups), strict=True)
    parts = [np.moveaxis(np.tensordot(xs, Ws, (1, 0)), x.ndim - 1, 1) for xs, Ws in pairs]
    y = overlaid(np.concatenate(parts, axis=1), size, stride, pad, dilate)
    return y if b is None else y + b.reshape(-1, *[1] * (x.ndim - 2))
