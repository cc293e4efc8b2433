"""Which files in a trainer's folder are this run's, so that it destroys none of another run."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import pathlib
import re
import shutil
import sys
import time
from typing import Any

from chainer_lite.core.files import PathLike
from chainer_lite.core.serializer import AbstractSerializer, optional

RECORD_KEY = "_run"


@dataclasses.dataclass
class RunRecord:
    """What a snapshot says of the run that took it. One without a record gives these defaults."""

    taken_at: int = 0  # in nanoseconds since 1970
    folder: str = ""  # a hash of its path
    files: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # name -> its writers
    last_aside: int = 0  # the highest N among the folders `previous_N`
    on_error: bool = False
    still_to_run: list[str] = dataclasses.field(default_factory=list)  # extensions

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Load it. It describes a file rather than a trainer, so only snapshots add it."""
        stored = json.loads(optional(serializer, RECORD_KEY, "{}") or "{}")
        vars(self).update({name: stored[name] for name in vars(self) if name in stored})

    def as_entry(self) -> dict[str, str]:
        return {RECORD_KEY: json.dumps(vars(self))}


class RunFiles:
    """The files that a run has written, with those of the run that it resumed."""

    def __init__(self) -> None:
        self._writers: dict[str, list[str]] = {}
        self._replaceable: set[str] = set()
        self._aside: pathlib.Path | None = None
        self._time = 0

    def claim(self, out: PathLike, name: PathLike, writer: str | None = None) -> pathlib.Path:
        """Return the path to write to. Another run's file that is there is moved aside first."""
        path = pathlib.Path(out, name)
        key = os.path.relpath(path, out)
        if key not in self._replaceable:
            self._writers.pop(key, None)
            self.set_aside(out, path)
        self.adopt(out, path, writer)
        return path

    def adopt(self, out: PathLike, path: PathLike, writer: str | None) -> None:
        """Count a file as this run's."""
        self._replaceable.add(key := os.path.relpath(path, out))
        self._writers[key] = sorted({*self._writers.get(key, ()), str(writer)})

    def delete(self, out: PathLike, path: pathlib.Path) -> None:
        path.unlink(missing_ok=True)
        del self._writers[key := os.path.relpath(path, out)]
        self._replaceable.discard(key)

    def written_only_by(
        self, out: PathLike, paths: list[pathlib.Path], writer: str | None
    ) -> list[pathlib.Path]:
        return [p for p in paths if self._writers.get(os.path.relpath(p, out)) == [str(writer)]]

    def set_aside(self, out: PathLike, path: pathlib.Path, number: int | None = None) -> None:
        """Move a file into this run's folder `previous_N`, where N is new or is `number`."""
        with contextlib.suppress(FileNotFoundError):  # another rank may have moved it
            if not (path.is_file() and path.stat().st_size):
                return
            if self._aside is None or number is not None:
                folder = pathlib.Path(out, f"previous_{number or last_aside(out) + 1}")
                if folder != self._aside:
                    print(f"Moving files of an earlier run to {folder}.", file=sys.stderr)
                self._aside = folder
            name = pathlib.Path(os.path.relpath(path, out))
            target = self._aside / (name.name if ".." in name.parts else name)
            while target.exists():
                target = target.with_name(f"{target.name}_")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(os.path.realpath(path), target)  # a symlink stays one

    def record(self, out: PathLike, **details: Any) -> RunRecord:
        self._time = max(time.time_ns(), self._time + 1)  # the clock may be set back
        return RunRecord(self._time, _hashed(out), self._writers, last_aside(out), **details)

    def inherit(self, out: PathLike, record: RunRecord, *, is_newest: bool) -> None:
        """Take over the files of a loaded snapshot's run.

        Unless it is known to be the folder's newest snapshot, that run may have gone on. What it
        wrote under the same names is then moved aside too.
        """
        self._time = max(self._time, record.taken_at)
        if not is_newest and record.folder != _hashed(out):
            return
        later = [folder for n, folder in _asides(out).items() if n > record.last_aside]
        for key, writers in record.files.items():
            if not any((folder / key).exists() for folder in later):  # else the name was taken
                self._writers[key] = sorted({*writers, *self._writers.get(key, ())})
                if is_newest:
                    self._replaceable.add(key)


def files_of(trainer: Any) -> RunFiles:
    """Also for a stand-in for a Trainer, such as a test gives an extension."""
    files: RunFiles = vars(trainer).setdefault("_files", RunFiles())
    return files


def last_aside(out: PathLike) -> int:
    return max(_asides(out), default=0)


def _asides(out: PathLike) -> dict[int, pathlib.Path]:
    paths = pathlib.Path(out).glob("previous_*")
    return {int(m[1]): path for path in paths if (m := re.fullmatch(r"previous_(\d+)", path.name))}


def _hashed(folder: PathLike) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:16]
