"""Comparing arrays, with a message that points at the worst element."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends.arrays import Array, to_host


def _as_numbers(value: Any) -> Array:
    array = to_host(as_array(value))
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def format_index(flat_index: int, shape: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, np.unravel_index(flat_index, shape)))}]" if shape else "[()]"


def assert_allclose(
    x: Any, y: Any, atol: float = 1e-5, rtol: float = 1e-4, verbose: bool = True
) -> None:
    """Assert that `abs(x - y) <= atol + rtol * abs(y)` everywhere, on any devices.

    The shapes must be equal, unless one side is a single number. NaN matches only NaN, and an
    infinity only itself. `verbose` adds both arrays to the message.
    """
    if as_array(x) is None or as_array(y) is None:
        raise AssertionError(f"Expected two arrays, but got {x!r} and {y!r}.")
    x, y = _as_numbers(x), _as_numbers(y)
    if x.shape != y.shape and x.ndim and y.ndim:
        raise AssertionError(f"The shapes differ: {x.shape} and {y.shape}.")
    x, y = np.broadcast_arrays(x, y)
    wrong = ~np.isclose(x, y, rtol, atol, equal_nan=True)
    if not wrong.any():
        return
    with np.errstate(all="ignore"):
        error, allowed = abs(x - y), atol + rtol * abs(y)
        excess = np.where(wrong, np.nan_to_num(error - allowed, nan=np.inf), -np.inf)
    worst = int(excess.argmax())
    message = (
        f"{wrong.sum()} of {wrong.size} elements differ by more than atol={atol}, rtol={rtol}.\n"
        f"The worst is {format_index(worst, x.shape)}: x is {x.flat[worst]} and y is "
        f"{y.flat[worst]}, a difference of {error.flat[worst]:.3g}."
    )
    raise AssertionError(f"{message}\nx: {x}\ny: {y}" if verbose else message)
