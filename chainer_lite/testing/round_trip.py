"""Passing an object's state through a file, to test its `serialize`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import Any

from chainer_lite.serializers.hdf5 import load_hdf5, save_hdf5
from chainer_lite.serializers.npz import load_npz, save_npz


def save_and_load(
    src: Any,
    dst: Any,
    filename: str,
    saver: Callable[[str, Any], object],
    loader: Callable[[str, Any], object],
) -> None:
    """Call `saver(path, src)` and `loader(path, dst)`, with `filename` in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, filename)
        saver(path, src)
        loader(path, dst)


def save_and_load_npz(src: Any, dst: Any) -> None:
    """Save `src` to a temporary npz file, and load that into `dst`."""
    save_and_load(src, dst, "state.npz", save_npz, load_npz)


def save_and_load_hdf5(src: Any, dst: Any) -> None:
    """Save `src` to a temporary HDF5 file, and load that into `dst`."""
    save_and_load(src, dst, "state.h5", save_hdf5, load_hdf5)
