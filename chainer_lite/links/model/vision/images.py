"""Turning pictures into the input of a network that was trained in Caffe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.configuration import get_dtype
from chainer_lite.support.extras import import_extra

Size: TypeAlias = "Sequence[int] | None"  # (width, height), as in Pillow


def _pixels(image: Array) -> Array:
    """An array as Pillow takes it: bytes, with the channels last unless there is only one."""
    shape = image.shape
    if len(shape) == 3 and (shape[0] in (1, 3) or shape[0] <= 4 < shape[2]):
        image = image.transpose(1, 2, 0)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[:, :, 0]
    if not image.size or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4)):
        raise ValueError(
            "An image must have shape (height, width), (height, width, channels) or (channels, "
            f"height, width), with up to four channels, but has shape {shape}."
        )
    low, high = float(image.min()), float(image.max())
    if not -1 < low <= high < 256:  # fractions are cut off
        raise ValueError(f"An image's values must be from 0 to 255, but are from {low} to {high}.")
    pixels = image.astype(np.uint8)
    if high < 2 and not np.array_equal(pixels, image):
        raise ValueError(
            f"An image's values must be from 0 to 255, but these are fractions up to {high:.3g}, "
            "which would give a black picture. Multiply them by 255, or if the picture really is "
            "so dark, convert it to uint8."
        )
    return pixels


def _as_bytes(image: Any) -> Array:
    """The pixels of a grey image of more than 8 bits, which Pillow's `convert` would clip."""
    pixels = np.asarray(image)
    is_16_bit = image.mode.startswith("I;16")
    return _pixels(pixels >> 8 if is_16_bit else pixels)  # as Pillow reads 16-bit colours


def prepare_image(image: Any, size: Size, bgr_mean: Sequence[float]) -> Array:
    """The image as (3, height, width), in BGR order, less the mean."""
    pillow = import_extra("PIL.Image", "Preparing an image")
    if is_array(image):
        image = pillow.fromarray(_pixels(to_host(image)))
    elif isinstance(image, pillow.Image):
        image = import_extra("PIL.ImageOps", "Preparing an image").exif_transpose(image)
        if image.mode.startswith(("I", "F")):
            image = pillow.fromarray(_as_bytes(image))
    else:
        raise TypeError(f"An image must be an array or a PIL image, not a {type(image).__name__}.")
    image = image.convert("RGB")
    if size is not None:
        image = image.resize(tuple(size), pillow.Resampling.BICUBIC)
    wide = working_dtype(get_dtype())
    centered: Array = np.asarray(image, wide)[:, :, ::-1] - np.array(bgr_mean, wide)
    return centered.transpose(2, 0, 1).astype(get_dtype())


def crops(images: Array, side: int, oversample: bool) -> Array:
    """The center of each square image, or ten crops: its corners and center, then their mirrors."""
    spare = images.shape[-1] - side
    corners = [(0, 0), (0, spare), (spare, 0), (spare, spare)] if oversample else []
    places = [*corners, (spare // 2, spare // 2)]
    views = [images[..., top : top + side, left : left + side] for top, left in places]
    if oversample:
        views += [view[..., ::-1] for view in views]
    return np.stack(views, 1).reshape(-1, *views[0].shape[1:])
