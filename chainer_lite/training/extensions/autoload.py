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
from chainer_lite.training.run_files import RunRecord, marked_time


def load_newest(paths: list[pathlib.Path], target: Any) -> pathlib.Path | None:
    """Load the last of `paths` to be taken that is whole and exact, and return its path.

    Their given order, the newest first, decides among those that do not say when they were taken.
    """
    times, records, latest = {}, {}, 0
    for path in reversed(paths):
        if (time := marked_time(path)) is None:  # it is a copy, or another program wrote it
            records[path] = read_record(path)
            # A damaged one is tried before those that are named as earlier.
            time = latest if (record := records[path]) is None else record.taken_at
        times[path], latest = time, max(latest, time)

    damage: list[DamagedFile] = []
    for path in sorted(paths, key=lambda path: -times[path]):
        record = records[path] if path in records else read_record(path)
        if record is not None and record.on_error:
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


def read_record(path: pathlib.Path) -> RunRecord | None:
    """A snapshot's record of its run, or None if the file cannot be read."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of all the other keys
        try:
            _load(path, record := RunRecord())
        except DamagedFile:
            return None
    return record


def _load(path: pathlib.Path, target: Any) -> None:
    with path.open("rb") as file:
        start = file.read(9)
    load: Callable[..., None] = load_hdf5 if start[:4] == b"\x89HDF" else load_npz
    (load_safetensors if is_safetensors(start) else load)(path, target)
