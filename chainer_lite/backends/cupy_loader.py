"""Loads CuPy on first use, and explains what is missing when it cannot."""

from __future__ import annotations

import functools
import importlib
from typing import Any

_HOW_TO_INSTALL = (
    "Install chainer_lite with the extra that matches your CUDA version, for example "
    "`pip install '.[cuda12]'` or `pip install '.[cuda13]'` in its source folder."
)


@functools.cache
def why_no_gpu() -> str | None:
    """Say what prevents the use of a GPU, or return None if nothing does."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). {_HOW_TO_INSTALL}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        problem = str(error)
    else:
        if count:
            return None
        problem = "there are 0 devices"
    return (
        f"CuPy {cupy.__version__} is installed but finds no CUDA device ({problem}). Check that "
        "`nvidia-smi` lists one, that the NVIDIA driver is recent enough for this build of CuPy, "
        "and that CUDA_VISIBLE_DEVICES does not hide it."
    )


def check_cuda_available() -> None:
    """Raise a RuntimeError that says what is missing, unless a GPU can be used."""
    if reason := why_no_gpu():
        raise RuntimeError(f"A GPU was asked for, but {reason}")


@functools.cache
def load_cupy() -> Any:
    check_cuda_available()
    return importlib.import_module("cupy")
