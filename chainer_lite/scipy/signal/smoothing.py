"""The filter of Savitzky and Golay, which fits a polynomial to each window."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from chainer_lite.autograd.checks import as_axis, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import FLOAT64, is_complex
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.numpy_adapters.operands import dtype_of, static, together
from chainer_lite.kernels.signal import savgol
from chainer_lite.scipy.ndimage.stencils import Boundary


def _with_fitted_ends(y: Variable, x: Variable, window: int, degree: int, deriv: int) -> Variable:
    """Near each end, the values of the polynomial that fits the outermost window."""
    if not (half := window // 2):
        return y
    fit, slopes = map(as_variable, savgol.fit_and_slopes(window, degree, deriv))
    first = x[..., :window] @ fit @ slopes[:, :half]
    last = x[..., -window:] @ fit @ slopes[:, -half:]
    return concat([first, y[..., half:-half], last], x.ndim - 1)


@implements(scipy.signal.savgol_filter)
def _savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Variable:
    op, dtype = "savgol_filter", np.dtype(np.float32) if dtype_of(x) == np.float32 else FLOAT64
    check_choice(op, "mode", mode, "interp", "mirror", "constant", "nearest", "wrap")
    given = {"window_length": window_length, "polyorder": polyorder, "deriv": deriv}
    window, degree, deriv = (static(f"signal.{op}", name, n) for name, n in given.items())
    x, step, _ = together(x, delta, cval)
    if x.xp is not np:
        raise NotImplementedError(f"scipy.signal.{op} has no derivative on a GPU.")
    if is_complex(x.dtype):
        raise TypeError(f"{op}: SciPy drops imaginary parts. Filter each part separately.")
    axis = as_axis(op, axis, x.ndim)
    rows = moveaxis(cast(x, FLOAT64), axis, -1)
    if mode == "interp" and window > rows.shape[-1]:
        raise InvalidType(
            f"{op}: in mode 'interp', window_length ({window}) must not be more than the length "
            f"of x ({rows.shape[-1]})."
        )
    weights = as_variable(savgol.weights(window, degree, deriv))
    boundary = Boundary(op, "nearest" if mode == "interp" else mode, cval)
    y = boundary.correlate_along(rows, weights, x.ndim - 1, window % 2 - 1)
    if mode == "interp":
        y = _with_fitted_ends(y, rows, window, degree, deriv)
    if deriv:
        y = y / cast(step, FLOAT64) ** deriv
    return cast(moveaxis(y, -1, axis), dtype)
