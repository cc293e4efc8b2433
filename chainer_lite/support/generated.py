"""Running generated source so that tracebacks, debuggers and `inspect` can show it."""

from __future__ import annotations

import binascii
import linecache
import weakref
from typing import Any


class _Listing:
    """Keeps a source in `linecache` for as long as it lives."""

    def __init__(self, source: str, filename: str) -> None:
        # With no time of modification, `linecache.checkcache` keeps the entry.
        linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
        weakref.finalize(self, linecache.cache.pop, filename, None).atexit = False


_listings: weakref.WeakValueDictionary[str, _Listing] = weakref.WeakValueDictionary()


def execute(source: str, label: str, namespace: dict[str, Any]) -> None:
    """Run `source` with `namespace` as its globals, under a file name that starts with `label`.

    The text is kept while the namespace lives, as it does in each function that the source defines
    and in each traceback through one. Equal sources share one name and one copy.
    """
    filename = f"<{label} {binascii.crc32(source.encode()):08x}>"
    listing = _listings[filename] = _listings.get(filename) or _Listing(source, filename)
    namespace.setdefault("__listings__", set()).add(listing)
    exec(compile(source, filename, "exec"), namespace)
