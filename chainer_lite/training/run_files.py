"""Which files in a trainer's folder are this run's, so that it destroys none of another run."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pathlib
import re
import secrets
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from typing import Any

from chainer_lite.model.serializer import AbstractSerializer, optional
from chainer_lite.support.files import DRAFT_PREFIX, PathLike

RECORD_KEY = "_run"

# A snapshot's file time says when it was taken. These last digits tell that from a copy's time.
_MILLISECOND, _TIME_MARK = 1_000_000, 271_800


@dataclasses.dataclass
class RunRecord:
    """What a snapshot says of the run that took it. One without a record gives these defaults."""

    taken_at: int = 0  # in nanoseconds since 1970
    run: str = ""
    ancestors: dict[str, int] = dataclasses.field(default_factory=dict)  # run -> where it was left
    writers: list[str] = dataclasses.field(default_factory=list)  # extensions, of this file
    files: dict[str, Any] = dataclasses.field(default_factory=dict)  # those that have no record
    on_error: bool = False
    still_to_run: list[str] = dataclasses.field(default_factory=list)  # extensions

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Load it. It describes a file rather than a trainer, so only snapshots add it."""
        stored = json.loads(optional(serializer, RECORD_KEY, "{}") or "{}")
        vars(self).update({name: stored[name] for name in vars(self) if name in stored})

    def as_entry(self) -> dict[str, str]:
        return {RECORD_KEY: json.dumps(vars(self))}


@dataclasses.dataclass
class _File:
    """A file as this run left it."""

    writers: list[str]
    version: tuple[int, ...] | None = None  # None if that cannot be known
    times: tuple[int, ...] = ()  # those that the writes in the background will give it
    is_replaceable: bool = True
    contents: tuple[Any, list[int]] | None = None  # a version, and its `_contents`

    def describe(self, path: pathlib.Path) -> list[int]:
        version = _version(path)
        if self.contents is None or self.contents[0] != version:
            self.contents = version, _contents(path, *version[:2]) if version else []
        return self.contents[1]

    def is_at(self, path: pathlib.Path) -> bool:
        now = _version(path)
        return self.version in (None, now) or (bool(now) and now[-1] in self.times)


class RunFiles:
    """The files that a run has written, with those of the run that it resumed."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._listed: dict[str, list[str]] = {}  # for each writer, the names that a record gives
        self._run, self._ancestors = secrets.token_hex(8), dict[str, int]()
        self._aside: pathlib.Path | None = None
        self._moves = self._time = 0
        self._can_set_times: bool | None = None

    def claim(self, out: PathLike, name: PathLike, writer: str | None = None) -> pathlib.Path:
        """Return the path to write to. What is there is moved aside, unless this run wrote it."""
        path = pathlib.Path(out, name)
        file = self._files.get(key := os.path.relpath(path, out))
        if file is None or not (file.is_replaceable and file.is_at(path)):
            self.set_aside(out, path)
            file = self._files[key] = _File([], times=file.times if file else ())
        file.writers, file.version = sorted({*file.writers, str(writer)}), None
        return path

    @contextlib.contextmanager
    def writing(
        self, out: PathLike, name: PathLike, writer: str | None = None
    ) -> Iterator[pathlib.Path]:
        """Claim a file, and note how the block leaves it."""
        path = self.claim(out, name, writer)
        try:
            yield path
        finally:
            self._files[os.path.relpath(path, out)].version = _version(path)

    def expect(self, out: PathLike, path: pathlib.Path, taken_at: int | None) -> None:
        """Note a write in the background, which gives the file this time if one is given."""
        file = self._files[os.path.relpath(path, out)]
        if self._can_set_times is None:
            self._can_set_times = _keeps_exact_times(out)
        if taken_at is None or not self._can_set_times:
            file.version = None
        else:
            file.times = (*file.times[-7:], taken_at)  # more than any writer's queue holds

    def list_in_records(self, name: PathLike, writer: str | None, count: int = 1) -> None:
        """Let a resumed run know this file, among the writer's last `count`."""
        key = os.path.normpath(name)
        others = [other for other in self._listed.get(str(writer), ()) if other != key]
        self._listed[str(writer)] = [*others, key][-count:]

    def adopt(self, out: PathLike, path: pathlib.Path, writers: list[str]) -> None:
        """Count a file as this run's."""
        self._files[os.path.relpath(path, out)] = _File(writers, _version(path))

    def knows(self, out: PathLike, path: pathlib.Path) -> bool:
        return os.path.relpath(path, out) in self._files

    @property
    def is_resumed(self) -> bool:
        return bool(self._ancestors)

    def descends_from(self, record: RunRecord) -> bool:
        """Whether the snapshot with this record is from before where this run was resumed."""
        return record.taken_at <= self._ancestors.get(record.run, -1)

    def delete(self, out: PathLike, path: pathlib.Path) -> None:
        path.unlink(missing_ok=True)
        del self._files[os.path.relpath(path, out)]

    def written_only_by(
        self, out: PathLike, paths: list[pathlib.Path], writer: str | None
    ) -> list[pathlib.Path]:
        files = {path: self._files.get(os.path.relpath(path, out)) for path in paths}
        return [p for p, f in files.items() if f and f.writers == [str(writer)] and f.is_at(p)]

    def writers_of(self, out: PathLike, path: pathlib.Path) -> list[str]:
        return self._files[os.path.relpath(path, out)].writers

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
            target = first = self._aside / (name.name if ".." in name.parts else name)
            while target.exists():
                self._moves += 1
                target = first.with_name(f"{first.name}.{self._moves}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(os.path.realpath(path), target)  # a symlink stays one

    def next_time(self) -> int:
        """The time of a snapshot. It rises even if the clock is set back."""
        now = max(time.time_ns(), self._time + _MILLISECOND)
        self._time = now - now % _MILLISECOND + _TIME_MARK
        return self._time

    def record(self, out: PathLike, **details: Any) -> RunRecord:
        files = {
            key: [file.describe(path), file.writers, writer]
            for writer, keys in self._listed.items()
            for key in keys
            if (file := self._files.get(key)) and file.is_at(path := pathlib.Path(out, key))
        }
        return RunRecord(self.next_time(), self._run, self._ancestors, files=files, **details)

    def inherit(self, out: PathLike, record: RunRecord, *, is_newest: bool) -> None:
        """Take over those files of a loaded snapshot's run that still are as it wrote them.

        Unless it is the folder's newest snapshot, this run is a branch, and overwrites none.
        """
        self._time = max(self._time, record.taken_at)
        if not record.run:
            return
        self._ancestors = record.ancestors | {record.run: record.taken_at}
        for key, (contents, writers, lister) in record.files.items():
            path = pathlib.Path(out, key)
            file = _File(writers, _version(path), is_replaceable=is_newest)
            if contents and _goes_on_from(path, contents):
                self._files[key] = file
                self._listed.setdefault(lister, []).append(key)


def files_of(trainer: Any) -> RunFiles:
    """The RunFiles of a Trainer, or of a stand-in for one, such as a test gives an extension."""
    if vars(trainer).get("_files") is None:
        trainer._files = RunFiles()
    files: RunFiles = trainer._files
    return files


def marked_time(path: pathlib.Path) -> int | None:
    """The time at which a snapshot was taken, or None if its file's time no longer tells."""
    written = path.stat().st_mtime_ns
    return written if written % _MILLISECOND == _TIME_MARK else None


def last_aside(out: PathLike) -> int:
    names = (path.name for path in pathlib.Path(out).glob("previous_*"))
    return max((int(m[1]) for n in names if (m := re.fullmatch(r"previous_(\d+)", n))), default=0)


def _version(path: pathlib.Path) -> tuple[int, ...]:
    """Something that changes when the file is written."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _contents(path: pathlib.Path, inode: int, size: int) -> list[int]:
    """The inode, the size, and CRCs of that many bytes without and with a log's closing two."""
    crc, left = 0, size - 2
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                while left > 0 and (block := stream.read(min(left, 1 << 20))):
                    crc, left = zlib.crc32(block, crc), left - len(block)
                return [inode, size, crc, zlib.crc32(stream.read(2), crc)]
    return []


def _goes_on_from(path: pathlib.Path, contents: list[int]) -> bool:
    """Whether the file has these contents, or is the same one with more appended."""
    inode, size = contents[:2]
    if not (version := _version(path)) or not (now := _contents(path, inode, size)):
        return False
    if version[1] == size:
        return now == contents
    return version[0] == inode and version[1] > size and now[:3] == contents[:3]


def _keeps_exact_times(folder: PathLike) -> bool:
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile(prefix=DRAFT_PREFIX, dir=folder) as probe,
    ):
        os.utime(probe.name, ns=(moment := 10**18 + _TIME_MARK, moment))
        return os.stat(probe.name).st_mtime_ns == moment
    return False
