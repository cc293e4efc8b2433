"""Interpolation and regions of interest, one point at a time, as a reference."""

import math
from fractions import Fraction

import numpy as np
from scipy import ndimage


def read(image, v, u, outside="grid-constant"):
    """Interpolate each channel of one image at the rows v and columns u."""
    points = np.broadcast_arrays(np.atleast_1d(v), u)
    return np.array(
        [ndimage.map_coordinates(plane, points, order=1, mode=outside) for plane in image]
    )


def pixels_of_bins(low, high, parts, length, inclusive=False):
    """For each bin along one axis, the pixels that it touches."""
    low = round(float(low))
    width = Fraction(max(round(float(high)) - low + inclusive, 1), parts)
    return [
        [pixel for pixel in range(length) if i * width - 1 < pixel - low < (i + 1) * width]
        for i in range(parts)
    ]


def samples_of_bins(low, high, parts, ratio):
    """For each bin along one axis, the centres of its equal pieces."""
    extent = max(high - low, 1)
    count = parts * (ratio or math.ceil(extent / parts))
    return np.linspace(low, low + extent, 2 * count + 1)[1::2].reshape(parts, -1)


def pooled_regions(x, boxes, images, outsize, reduce, empty, inclusive=False):
    y = np.full((len(boxes), x.shape[1], *outsize), float(empty))
    for r, i, j in np.ndindex(len(boxes), *outsize):
        rows = pixels_of_bins(*boxes[r, 0::2], outsize[0], x.shape[2], inclusive)[i]
        columns = pixels_of_bins(*boxes[r, 1::2], outsize[1], x.shape[3], inclusive)[j]
        if rows and columns:
            y[r, :, i, j] = reduce(x[int(images[r])][:, rows][:, :, columns], (1, 2))
    return y


def aligned_regions(x, boxes, images, outsize, ratios, reduce, outside):
    y = np.empty((len(boxes), x.shape[1], *outsize))
    for r, i, j in np.ndindex(len(boxes), *outsize):
        v = samples_of_bins(*boxes[r, 0::2], outsize[0], ratios[0])[i, :, None]
        u = samples_of_bins(*boxes[r, 1::2], outsize[1], ratios[1])[j]
        inside = (v >= -1) & (v <= x.shape[2]) & (u >= -1) & (u <= x.shape[3])
        values = read(x[images[r]], v, u, "nearest")
        y[r, :, i, j] = reduce(np.where(inside, values, outside), (1, 2))
    return y
