"""Text files that list images, one to a line, with or without a label."""

from __future__ import annotations

import array
import contextlib
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.datasets.text_files import lines_of, open_text
from chainer_lite.support.files import PathLike

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_LOOKS_LIKE_MORE_COLUMNS = re.compile(r"(\s[-+]?[\d.]+|[,;])$")


class ImageList:
    """Reads a list, and remembers which line each entry came from."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._line_numbers: Sequence[int] = ()

    def _entries(self) -> list[str]:
        with open_text(self._path) as file:
            # Lists that were joined with `cat` have byte order marks in the middle.
            lines = [line.lstrip("\ufeff").strip() for line in lines_of(file)]
        self._line_numbers = array.array("q", (n for n, line in enumerate(lines, 1) if line))
        return list(filter(None, lines))

    def place(self, index: int) -> str:
        return f"{self._path}, line {self._line_numbers[index]}"

    def read_paths(self) -> list[str]:
        return [_unquoted(entry) for entry in self._entries()]

    def read_pairs(self, label_dtype: Any, exists: Callable[[str], bool]) -> list[tuple[str, Any]]:
        pairs = []
        for index, entry in enumerate(self._entries()):
            try:
                pairs.append(_as_pair(entry, label_dtype, exists))
            except ValueError as error:
                raise ValueError(f"{self.place(index)}: {error}") from None
        return pairs


@contextlib.contextmanager
def naming_the_line(source: ImageList | None, index: int) -> Iterator[None]:
    """An error in the block says where the list names this image."""
    try:
        yield
    except Exception as error:
        if source is not None:
            if isinstance(error, OSError) and error.strerror:
                error.strerror = f"{source.place(index)}: {error.strerror}"
            else:
                error.add_note(f"The image is listed in {source.place(index)}.")
        raise


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'" else text


def _as_pair(entry: str, label_dtype: Any, exists: Callable[[str], bool]) -> tuple[str, Any]:
    *rest, text = entry.rsplit(None, 1)
    text = _unquoted(text)
    if not rest or not _NUMBER.fullmatch(text):
        raise ValueError(f"{entry!r} must be a path, then a space or a tab, then a number.")
    path = _unquoted(rest[0])
    if _LOOKS_LIKE_MORE_COLUMNS.search(path) and not exists(path):
        raise ValueError(
            f"{entry!r} must be a path, then a space or a tab, then one label, but there is no "
            f"image {path!r}."
        )
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text) and not is_float(np.dtype(label_dtype)):
        raise ValueError(f"The point in {text} may mark thousands. Write a plain integer.")
    label = int(text) if text.lstrip("+-").isdecimal() else float(text)
    as_label(label, label_dtype)
    return path, label


def as_label(label: Any, dtype: Any) -> Array:
    """The label as an array. Only a float dtype may round it."""
    with contextlib.suppress(OverflowError), np.errstate(invalid="ignore"):
        stored = np.array(label, dtype)
        if is_float(stored.dtype) or isinstance(label, str) or np.array_equal(stored, label):
            return stored
    raise ValueError(f"The label {label} does not fit in {np.dtype(dtype)}. Change `label_dtype`.")


def find_spelling(path: str, exists: Callable[[str], bool]) -> str:
    """`path`, or the same path as another system writes it, if only that exists."""
    if exists(path):
        return path
    slashed = path.replace("\\", "/")
    spellings = slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
    return next(filter(exists, spellings), path)
