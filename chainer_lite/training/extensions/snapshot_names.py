"""Finding the snapshots that a file name's format string can have produced."""

from __future__ import annotations

import glob
import itertools
import numbers
import pathlib
import re
import string
from typing import Any

from chainer_lite.training.trainer import Trainer

_INTEGER = r" *\+?(\d+) *"
_NUMBER = r" *([-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?) *"


class SnapshotNames:
    """The files whose names differ from the present one in its numbers alone.

    They are ordered by the iteration or epoch in their names. File times, which copying changes,
    only break ties.
    """

    def __init__(self, template: Any, trainer: Trainer) -> None:
        self._folder = pathlib.Path(trainer.out)
        self._glob = self._regex = ""
        self._counts_progress: list[bool] = []  # for each number in the name
        for literal, field, spec, _ in string.Formatter().parse(str(template)):
            value = "" if field is None else _field_value(field, trainer)
            if isinstance(value, str):
                literal += format(value, spec or "")
            self._glob += glob.escape(literal)
            self._regex += re.escape(literal)
            if field is not None and not isinstance(value, str):
                is_whole = isinstance(value, numbers.Integral) and "." not in (spec or "")
                self._glob += "*"
                self._regex += _INTEGER if is_whole else _NUMBER
                self._counts_progress.append("iteration" in field or "epoch" in field)

    def _progress(self, name: str) -> list[float] | None:
        match = re.fullmatch(self._regex, name)
        return match and list(map(float, itertools.compress(match.groups(), self._counts_progress)))

    def newest_first(self, up_to: str | None = None) -> list[pathlib.Path]:
        """The snapshot files, newest first. Those later than the name `up_to` are left out."""
        limit, ages = None if up_to is None else self._progress(up_to), {}
        for name in glob.glob(self._glob, root_dir=self._folder):
            path, progress = self._folder / name, self._progress(name)
            if progress is not None and path.is_file() and (limit is None or progress <= limit):
                ages[path] = (name == up_to, progress, path.stat().st_mtime_ns)
        return sorted(ages, key=ages.__getitem__, reverse=True)


def _field_value(field: str, trainer: Trainer) -> Any:
    try:
        return string.Formatter().get_field(f"0{field.removeprefix('0')}", (trainer,), {})[0]
    except KeyError:  # a number that has not been reported yet
        return 0.0
