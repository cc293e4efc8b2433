"""The discrete cosine and sine transforms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.fft

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel

TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
# The inputs that count half as much as the rest, unless the transform is orthogonalized.
_HALVED = {("dct", 1): (0, -1), ("dct", 3): (0,), ("dst", 3): (-1,)}


class CosineOrSine(NamedTuple):
    name: str  # "dct" or "dst"
    type: int
    axis: int  # counted from the end
    norm: str
    orthogonalize: bool
    workers: int | None


def _run(x: Array, t: CosineOrSine) -> Array:
    return getattr(scipy.fft, t.name)(
        x, t.type, axis=t.axis, norm=t.norm, workers=t.workers, orthogonalize=t.orthogonalize
    )


def _scale_ends(x: Array, t: CosineOrSine, factor: float) -> Array:
    for end in () if t.orthogonalize else _HALVED.get((t.name, t.type), ()):
        np.moveaxis(x, t.axis, 0)[end] *= factor
    return x


@kernel(PURE, "numpy")
def transform(x: Array, t: CosineOrSine, transposed: bool) -> Array:
    if not transposed:
        return _run(x, t)
    partner = t._replace(type=TRANSPOSED_TYPE[t.type])
    return _scale_ends(_run(_scale_ends(x.copy(), partner, 2), partner), t, 0.5)
