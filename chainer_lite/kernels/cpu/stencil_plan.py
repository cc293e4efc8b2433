"""The tables with which a native kernel slides a window over an image, without padding it.

Along each axis, the terms of one position are an arithmetic progression of sources and of taps.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.pool import WORKSPACE_BYTES
from chainer_lite.kernels.cpu.native.stencils import ENTRY, LISTS, Stencil
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.records import Workspace

CURSOR = Workspace(np.dtype(np.int64))

# For each position the first source, the first tap and the count; and the steps of the first two.
_Terms = tuple[Array, Array, Array, int, int]


def channels_last_order(ndim: int) -> Shape:
    return (0, *range(2, ndim), 1)


def new_image(plan: Plan, stack: Shape, size: Shape, dtype: DType) -> MemRef:
    """A channels-last array. `stack` is its batch and its channels."""
    return plan.empty((*stack, *size), dtype, channels_last_order(len(size) + 2))


def _inputs(k: int, s: int, p: int, d: int, n: int, o: int) -> _Terms:
    start = np.arange(o) * s - p
    first, end = np.maximum(-(start // d), 0), np.minimum(-((start - n) // d), k)
    return start + first * d, first, end - first, d, 1


def _outputs(k: int, s: int, p: int, d: int, n: int, o: int) -> _Terms:
    """Tap t of the output `(i + p - t * d) / s` reads the input i, if that is a whole number."""
    reach, common = np.arange(n) + p, math.gcd(s, d)
    period = s // common
    lowest, highest = np.maximum(-(((o - 1) * s - reach) // d), 0), np.minimum(reach // d, k - 1)
    first = lowest + (reach // common * pow(d // common, -1, period) - lowest) % period
    count = np.where(reach % common, 0, (highest - first) // period + 1)
    return (reach - first * d) // s, first, count, -(d // common), period


def stencil_of(window: Window, source: MemRef, is_adjoint: bool) -> Stencil:
    """For an output position the inputs that it reads, or with `is_adjoint` the reverse.

    The source's channels must be adjacent.
    """
    if 8 * (LISTS + 4 * window.taps) > WORKSPACE_BYTES:
        raise Unplannable
    images = np.arange(source.shape[0])
    terms = [(images, images * 0, images * 0 + 1, 0, 0)]
    terms += map(_outputs if is_adjoint else _inputs, *window)
    rows, axes, start, tap_unit = [], [], 0, 1
    for (first, tap, count, step, tap_step), unit, ksize in zip(
        reversed(terms),
        (*source.steps[:1:-1], source.steps[0]),
        (*window.ksize[::-1], 1),
        strict=True,
    ):
        rows.append(np.stack([first * unit, tap * tap_unit, np.maximum(count, 0)], 1))
        axes += [len(first), start, step * unit, tap_step * tap_unit]
        start, tap_unit = start + len(first) * ENTRY, tap_unit * ksize
    table = MemRef.constant(np.concatenate(rows).astype(np.int64))
    return Stencil(table, axes, len(terms), window.taps, source.shape[1])
