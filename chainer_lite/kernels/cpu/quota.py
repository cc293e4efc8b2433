"""The CPU quotas that Linux's control groups, and so containers, put on this process."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def cpu_quotas() -> dict[tuple[int, int], float]:
    """The cores' worth of time of each group that limits this process. All of them hold.

    A key is the device and inode of the group's folder, which are the same in all of a machine's
    processes, whatever path they see it under. What cannot be read or understood is no limit.
    """
    quotas = {}
    for folder, names in _groups():
        try:
            time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            status = folder.stat()
        except (OSError, ValueError):  # as is "max", version 2's word for no limit
            continue
        if time > 0 and period > 0:  # version 1's is -1
            quotas[status.st_dev, status.st_ino] = time / period
    return quotas


def _groups() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The folders of this process's group and its ancestors, with the files of their quota."""
    own = _own_groups()
    for kind, root, mount_point in _mounts():
        if (group := own.get(kind)) is None:
            continue
        # A container may have only a part of the tree mounted, and still see the whole path.
        below = group.relative_to(root if group.is_relative_to(root) else group.anchor)
        parts = () if ".." in below.parts else below.parts
        for depth in range(len(parts) + 1):
            yield Path(mount_point, *parts[:depth]), _QUOTA_FILES[kind]


def _own_groups() -> dict[str, PurePosixPath]:
    groups = {}
    for line in _lines("cgroup"):
        match line.split(":", 2):
            case ["0", "", path]:
                groups["cgroup2"] = PurePosixPath(path)
            case [_, controllers, path] if "cpu" in controllers.split(","):
                groups["cgroup"] = PurePosixPath(path)
    return groups


def _mounts() -> Iterator[tuple[str, str, str]]:
    """For each mounted tree that can hold CPU quotas: its kind, its top group, and where it is."""
    for line in _lines("mountinfo"):
        match line.split(" "):
            case [_, _, _, root, mount_point, *_, "-", kind, _, options] if kind == "cgroup2" or (
                kind == "cgroup" and "cpu" in options.split(",")
            ):
                yield kind, _unescape(root), _unescape(mount_point)


def _unescape(path: str) -> str:
    """The table of mounts has spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((_PROCESS / name).read_bytes()).split("\n")
    except (OSError, ValueError):
        return []
