"""The versions and devices in use."""

from __future__ import annotations

import importlib
import os
import platform
import sys
from collections.abc import Iterator
from typing import TextIO

from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu
from chainer_lite.kernels.cpu import jit, threads
from chainer_lite.version import __version__

_OTHER_EXTRAS = {
    "bfloat16": "ml_dtypes",
    "hdf5": "h5py",
    "image": "pillow",
    "mpi": "mpi4py",
    "plot": "matplotlib",
    "safetensors": "safetensors",
}


def _version(package: str) -> str:
    from importlib import metadata  # slow to import

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _numba() -> str:
    if not jit.is_installed():
        return "off (needs the extra `fast`)"
    if not jit.is_enabled():
        return "off (config.use_numba, or CHAINER_USE_NUMBA)"
    try:
        if importlib.import_module("numba").config.DISABLE_JIT:
            return "off (NUMBA_DISABLE_JIT)"
    except ImportError as error:
        return f"off (it cannot be imported: {error})"
    return f"on, {_version('numba')}, {threads.thread_count()} threads"


def _gpu_facts() -> Iterator[tuple[str, str]]:
    from chainer_lite.backends import nccl

    if reason := why_no_gpu():
        yield "CuPy", f"off ({reason})"
        return
    cupy = load_cupy()
    yield "CuPy", f"on, {cupy.__version__}"
    yield "NCCL", "on" if nccl.is_available() else f"off ({nccl.MISSING})"
    for number in range(cupy.cuda.runtime.getDeviceCount()):
        gpu = cupy.cuda.runtime.getDeviceProperties(number)
        yield f"Device @cupy:{number}", f"{gpu['name'].decode()}, {gpu['totalGlobalMem'] >> 20} MiB"


def print_runtime_info(out: TextIO | None = None) -> None:
    """Print the versions, the devices, and which fast paths are on, or why not."""
    facts = [
        ("chainer_lite", f"{__version__}, in {os.path.dirname(__file__)}"),
        ("Platform", platform.platform()),
        ("Python", platform.python_version()),
        ("NumPy", _version("numpy")),
        ("SciPy", _version("scipy")),
        ("Device @numpy", f"{platform.machine()}, {threads.allowed_cores()} cores"),
        ("Numba", _numba()),
        *_gpu_facts(),
        *[(f"Extra {extra}", f"{name} {_version(name)}") for extra, name in _OTHER_EXTRAS.items()],
    ]
    for name, fact in facts:
        print(f"{name}: {fact}", file=out or sys.stdout)
