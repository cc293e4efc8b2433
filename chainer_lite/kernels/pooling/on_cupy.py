"""Pooling on a GPU, with a thread for each element of the result."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.windows import Window
from chainer_lite.kernels.windows_cuda import launch


def _empty(like: Array, size: Shape) -> Array:
    return array_module(like).empty(like.shape[:2] + size, like.dtype)


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    y = _empty(x, window.out_size)
    taps = array_module(x).empty(y.shape, np.int32)
    body = """
        W best = -1.0f / 0.0f;
        best_tap = 0;
        for (int tap = 0; tap < TAPS; ++tap) {
            const long long at = source(i % out_count, tap, sizes);
            if (at < 0) continue;
            const W value = W(x[i / out_count * in_count + at]);
            if (!(value <= best) && best == best) {
                best = value;
                best_tap = tap;
            }
        }
        y = T(best);
    """
    launch("max_pool", "raw T x", "T y, int32 best_tap", body, window, (x,), (y, taps))
    return y, taps


def pick(x: Array, taps: Array, window: Window) -> Array:
    y = _empty(x, window.out_size)
    body = """
        const long long at = source(i % out_count, tap, sizes);
        if (tap < 0 || tap >= TAPS) y = T(0.0f / 0.0f);
        else y = at < 0 ? T(0.0f) : x[i / out_count * in_count + at];
    """
    launch("pick", "raw T x, int32 tap", "T y", body, window, (x, taps), (y,))
    return y


def place(y: Array, taps: Array, window: Window) -> Array:
    x = _empty(y, window.in_size)
    body = """
        const long long first = i / in_count * out_count;
        W total = 0;
        for (int tap = 0; tap < TAPS; ++tap) {
            const long long at = reader(i % in_count, tap, sizes);
            if (at < 0) continue;
            const int chosen = taps[first + at];
            if (chosen == tap) total += W(y[first + at]);
            else if (chosen < 0 || chosen >= TAPS) total = 0.0f / 0.0f;
        }
        x = T(total);
    """
    launch("place", "raw T y, raw int32 taps", "T x", body, window, (y, taps), (x,))
    return x


def _sum_over_taps(values: Array, window: Window, scale: float, adjoint: bool) -> Array:
    find, own, other = ("reader", "in", "out") if adjoint else ("source", "out", "in")
    result = _empty(values, window.in_size if adjoint else window.out_size)
    body = f"""
        W total = 0;
        for (int tap = 0; tap < TAPS; ++tap) {{
            const long long at = {find}(i % {own}_count, tap, sizes);
            if (at >= 0) total += W(values[i / {own}_count * {other}_count + at]);
        }}
        result = T(total * scale);
    """
    inputs = f"raw T values, {working_dtype(values.dtype)} scale"
    launch("sum_over_taps", inputs, "T result", body, window, (values, scale), (result,))
    return result


def sum_pool(x: Array, window: Window, scale: float) -> Array:
    return _sum_over_taps(x, window, scale, adjoint=False)


def spread(y: Array, window: Window, scale: float) -> Array:
    return _sum_over_taps(y, window, scale, adjoint=True)
