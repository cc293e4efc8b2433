"""Running generated source so that tracebacks, debuggers and `inspect` can show it."""

from __future__ import annotations

import linecache
import zlib
from typing import Any


def execute(source: str, label: str, namespace: dict[str, Any]) -> None:
    """Run `source` with `namespace` as its globals, under a file name that starts with `label`.

    Equal sources share one name, so generating the same code again takes no more memory.
    """
    filename = f"<{label} {zlib.crc32(source.encode()):08x}>"
    # With no time of modification, `linecache.checkcache` keeps the entry.
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), namespace)
