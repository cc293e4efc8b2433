"""Decorators that say what a test needs. It is skipped, with the reason, where that is missing.

Each also gives the pytest mark of its name, so that `pytest -m "not gpu"` selects by it.
"""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu
from chainer_lite.testing import marks
from chainer_lite.testing.variants import Decorator

_GPU_LIMIT = "CHAINER_TEST_GPU_LIMIT"


def check_available() -> None:
    """Raise a RuntimeError unless pytest, which the marks are for, is installed."""
    if importlib.util.find_spec("pytest") is None:
        raise RuntimeError("pytest is not installed. Install it with `pip install pytest`.")


def _why_too_few_gpus(needed: int) -> str | None:
    limit = os.environ.get(_GPU_LIMIT) or "-1"
    if not limit.removeprefix("-").isdecimal():
        raise ValueError(f"{_GPU_LIMIT} is {limit!r}, but must be a number of GPUs.")
    need = "needs a GPU" if needed == 1 else f"needs {needed} GPUs"
    if 0 <= int(limit) < needed:
        return f"{need}, but {_GPU_LIMIT} is {limit}"
    if reason := why_no_gpu():
        return f"{need}, but {reason}"
    count = load_cupy().cuda.runtime.getDeviceCount()
    return f"{need}, but CuPy finds {count}" if count < needed else None


def gpu(f: Any) -> Any:
    """The test needs a GPU."""
    return marks.skip(marks.mark(f, "gpu"), _why_too_few_gpus(1))


def multi_gpu(gpu_num: int) -> Decorator:
    """The test needs `gpu_num` GPUs. The variable CHAINER_TEST_GPU_LIMIT caps how many count."""

    def decorator(f: Any) -> Any:
        marked = marks.mark(marks.mark(f, "gpu"), "multi_gpu", gpu_num=gpu_num)
        return marks.skip(marked, _why_too_few_gpus(gpu_num))

    return decorator


def cudnn(f: Any) -> Any:
    """The test needs a GPU. It runs on our own kernels, because cuDNN is not used."""
    return gpu(marks.mark(f, "cudnn"))


def ideep(f: Any) -> Any:
    """The test needs iDeep, and so is always skipped."""
    return marks.skip(marks.mark(f, "ideep"), "needs iDeep, which chainer_lite does not have")


def chainerx(f: Any) -> Any:
    """The test needs ChainerX, and so is always skipped."""
    return marks.skip(marks.mark(f, "chainerx"), "needs ChainerX, which chainer_lite does not have")


def slow(f: Any) -> Any:
    """The test takes long."""
    return marks.mark(f, "slow")
