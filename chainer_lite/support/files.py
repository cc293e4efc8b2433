"""Writing a file so that no reader ever sees half of it."""

from __future__ import annotations

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Iterator
from typing import TypeAlias

__capture__ = "watched"

PathLike: TypeAlias = "str | os.PathLike[str]"

DRAFT_PREFIX = ".draft-"


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[str]:
    """Give a name to write to. If the block succeeds, that file replaces `path` in one step."""
    target = pathlib.Path(os.path.realpath(os.fsdecode(path)))  # a symlink stays one
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write the file {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():  # a device or a pipe cannot be replaced
        yield str(target)
        return
    # The name's end is kept, because some writers choose their format by it.
    draft = target.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(4)}-{target.name[-50:]}")
    try:
        yield str(draft)
        if not draft.exists():
            raise FileNotFoundError(
                f"Cannot write {path}: nothing was saved under the name given, {draft.name}. "
                "A function that adds a suffix, as numpy.savez does, needs a name that has it."
            )
        _flush(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # not every system can flush a folder
        _flush(target.parent)


def _flush(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
