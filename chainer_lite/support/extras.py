"""Importing optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any

_EXTRAS = {
    "h5py": "hdf5",
    "matplotlib": "plot",
    "ml_dtypes": "bfloat16",
    "mpi4py": "mpi",
    "onnx": "onnx",
    "PIL": "image",
    "safetensors": "safetensors",
    "tensorboard": "tensorboard",
    "threadpoolctl": "mpi",
}


def import_extra(module: str, purpose: str) -> Any:
    """Import a module, or raise an ImportError that names the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, which cannot be imported ({error}). Install it with "
            f"`pip install '.[{_EXTRAS[package]}]'` in chainer_lite's source folder."
        ) from error
