"""Launching kernels that walk a window."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.cuda.modules import Module, struct


@functools.lru_cache(maxsize=1024)
def window_kernel(module: Module, name: str, dtype: DType, window: Window) -> Callable[..., None]:
    """A kernel that gets the `Sizes` of windows.cuh first. Another size is not compiled again."""
    constants = [f"NDIM = {len(window.ksize)}", f"TAPS = {window.taps}"]
    for field in ("ksize", "stride", "pad", "dilate"):
        constants.append(f"{field.upper()}[] = {{{', '.join(map(str, getattr(window, field)))}}}")
    kernel = module.kernel(name, dtype, f"constexpr int {', '.join(constants)};\n")
    counts = math.prod(window.in_size), math.prod(window.out_size)
    sizes = struct(*window.in_size, *window.out_size, *counts)

    def launch(grid: int | tuple[int, int], *arguments: Any) -> None:
        kernel(grid, sizes, *arguments)

    return launch
