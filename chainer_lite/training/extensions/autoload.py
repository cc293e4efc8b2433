"""Choosing the snapshot to go on from, and loading it."""

from __future__ import annotations

import pathlib
import warnings
from collections.abc import Callable
from typing import Any

from chainer_lite.serializers.hdf5 import load_hdf5
from chainer_lite.serializers.npz import load_npz
from chainer_lite.serializers.safetensors import is_safetensors, load_safetensors
from chainer_lite.serializers.values import DamagedFile
from chainer_lite.training.run_files import RunRecord


def load_newest(paths: list[pathlib.Path], target: Any) -> pathlib.Path | None:
    """Load the last of `paths` to be taken that is whole and exact, and return its path.

    Their given order, the newest first, decides among those that do not say when they were taken.
    """
    records, time = {}, 0
    for path in reversed(paths):
        try:
            record = _read_record(path)
        except DamagedFile:
            record = RunRecord(taken_at=time)  # it is tried before those that are named as earlier
        records[path], time = record, max(time, record.taken_at)

    damage: list[DamagedFile] = []
    for path in sorted(paths, key=lambda path: -records[path].taken_at):
        if records[path].on_error:
            warnings.warn(
                f"{path} is from the middle of an iteration that failed, so it is passed over. To "
                "go on from it all the same, load it with serializers.load_npz, without autoload.",
                stacklevel=2,
            )
            continue
        try:
            _load(path, target)
        except DamagedFile as error:
            damage.append(error)
            continue
        for passed in damage:
            warnings.warn(f"{passed} The snapshot before it is tried.", stacklevel=2)
        return path
    if damage:
        damage[0].add_note("No snapshot is whole. To start afresh, move them away.")
        raise damage[0]
    return None


def _read_record(path: pathlib.Path) -> RunRecord:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of all the other keys
        _load(path, record := RunRecord())
    return record


def _load(path: pathlib.Path, target: Any) -> None:
    with path.open("rb") as file:
        start = file.read(9)
    load: Callable[..., None] = load_hdf5 if start[:4] == b"\x89HDF" else load_npz
    (load_safetensors if is_safetensors(start) else load)(path, target)
