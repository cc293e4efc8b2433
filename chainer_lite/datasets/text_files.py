"""Opening text files as editors save them."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator
from typing import IO

from chainer_lite.support.files import PathLike

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def open_text(
    path: PathLike,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
) -> IO[str]:
    """Open a text file past any byte order mark. The encoding defaults to the mark's, or UTF-8."""
    encoding = encoding or _detect_encoding(path)
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    return open(path, encoding=encoding, errors=errors, newline=newline)


def _detect_encoding(path: PathLike) -> str:
    with open(path, "rb") as file:
        head = file.read(256)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if head.count(0) * 4 > len(head):
        raise ValueError(
            f"{path}, line 1: this is not UTF-8 text, and may be UTF-16 without a byte order "
            "mark. Save it as UTF-8."
        )
    return "utf-8"


def lines_of(file: IO[str]) -> Iterator[str]:
    """The lines, while `file.tell` still works. An error of decoding names the line."""
    try:
        yield from iter(file.readline, "")
    except UnicodeDecodeError as error:
        number = _first_bad_line(file.name, getattr(file, "encoding", None))
        error.reason += (
            f". {file.name}, line {number}: this is not {error.encoding}. Save the file as UTF-8, "
            "or name its encoding where the data set takes one."
        )
        raise


def _first_bad_line(path: PathLike, encoding: str | None) -> int:
    # Files are decoded in blocks, so the error itself comes some lines early.
    with open_text(path, encoding, "ignore") as one, open_text(path, encoding, "replace") as other:
        pairs = enumerate(itertools.zip_longest(one, other), 1)
        return next((number for number, (left, right) in pairs if left != right), 1)
