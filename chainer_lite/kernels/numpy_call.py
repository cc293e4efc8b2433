"""Any of NumPy's functions as a kernel. NumPy hands CuPy arrays on to CuPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.kernels.recording import kernel


@kernel
def numpy_call(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]
) -> Any:
    return function(*args, **dict(keywords))
