"""The derivatives of erfcx, which neither SciPy nor CUDA has. They are computed in float64.

Those of successive orders obey `y[k + 1] = 2 x y[k] + 2 k y[k - 1]`. For large x its two terms
cancel, so there it is run downwards instead, as a continued fraction for `y[k] / y[k - 1]`.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array

_TAIL_START = 3
_FRACTION_DEPTH = 40  # enough for float64 from the start of the tail on
ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)

CUDA_SOURCE = f"""
__device__ double erfcx_derivative(int order, double x) {{
    double y = erfcx(x);
    if (x >= {_TAIL_START}) {{
        double ratio = 0;
        for (int k = order + {_FRACTION_DEPTH}; k > 0; k--) {{
            ratio = k / (ratio / 2 - x);
            if (k <= order) y *= ratio;
        }}
        return y;
    }}
    double lower_term = -{ERF_SLOPE_AT_ZERO};
    for (int k = 1; k <= order; k++) {{
        const double next = 2 * x * y + lower_term;
        lower_term = 2 * k * y;
        y = next;
    }}
    return y;
}}
"""


def _upwards(order: int, x: Array, y: Array) -> Array:
    lower_term = -ERF_SLOPE_AT_ZERO
    for k in range(1, order + 1):
        y, lower_term = 2 * x * y + lower_term, 2 * k * y
    return y


def _downwards(order: int, x: Array, y: Array) -> Array:
    ratio: float | Array = 0.0
    for k in range(order + _FRACTION_DEPTH, 0, -1):
        ratio = k / (ratio / 2 - x)
        if k <= order:
            y = y * ratio
    return y


def erfcx_derivative(order: int, x: Array) -> Array:
    from scipy.special import erfcx

    wide = np.asarray(x, np.float64)
    y, in_tail = np.asarray(erfcx(wide)), wide >= _TAIL_START
    for recur, chosen in ((_downwards, in_tail), (_upwards, ~in_tail)):
        y[chosen] = recur(order, wide[chosen], y[chosen])
    return y.astype(x.dtype, copy=False)
