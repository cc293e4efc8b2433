"""Loading all of a file or nothing of it."""

from __future__ import annotations

import copy
import difflib
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.core.serializer import Deserializer, Serializer
from chainer_lite.core.variable import as_array
from chainer_lite.serializers.values import from_stored, join


class MissingKey(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the whole sentence in quotes


class _Nested:
    """A serializer whose parts are copies of it with a longer path."""

    path = ""

    def __getitem__(self, key: str) -> Self:
        part = copy.copy(self)
        part.path = join(self.path, key) + "/"
        return part


class _Backup(_Nested, Serializer):
    def __init__(self) -> None:
        self.values: dict[str, tuple[Any, Array]] = {}

    def __call__(self, key: str, value: Any) -> Any:
        array = as_array(value)
        contents = np.array(to_host(array)) if is_array(array) else None
        self.values[join(self.path, key)] = (value, contents)
        return value


class _Restore(_Nested, Deserializer):
    def __init__(self, backup: _Backup) -> None:
        self._values = backup.values

    def __call__(self, key: str, value: Any) -> Any:
        old, contents = self._values.get(join(self.path, key), (value, None))
        if contents is not None and getattr(getattr(old, "flags", None), "writeable", True):
            copyto(as_array(old), contents)
        return old


class FileDeserializer(_Nested, Deserializer):
    """Loads from a mapping of paths to arrays. `source` names it in messages."""

    def __init__(
        self,
        entries: Mapping[str, Array],
        source: str,
        path: str,
        strict: bool,
        ignore_names: Any = None,
    ) -> None:
        self.path, self.strict = path, strict
        self.ignore_names = [] if ignore_names is None else ignore_names
        self._entries, self._source = entries, source
        self._used: set[str] = set()
        self._missing: list[str] = []

    def __call__(self, key: str, value: Any) -> Any:
        key = join(self.path, key)
        if self._is_ignored(key):
            return value
        if key not in self._entries:
            if self.strict:
                raise MissingKey(f"{self._source} has no key {key!r}.{self._hint(key)}")
            self._missing.append(key)
            return value
        self._used.add(key)
        return from_stored(f"{key!r} in {self._source}", np.asarray(self._entries[key]), value)

    def _is_ignored(self, key: str) -> bool:
        rules: Any = self.ignore_names
        for rule in [rules] if isinstance(rules, str) or callable(rules) else rules:
            if not (isinstance(rule, str) or callable(rule)):
                raise ValueError(f"ignore_names takes keys and functions of a key, not {rule!r}.")
            if rule(key) if callable(rule) else rule == key:
                return True
        return False

    def _hint(self, key: str) -> str:
        longer = next((other for other in self._entries if other.endswith(f"/{key}")), None)
        if longer is not None:
            return f" It has {longer!r}: is a `path` missing?"
        dotted = next((other for other in self._entries if "." in other and "/" not in other), None)
        if dotted is not None:
            return f" It has {dotted!r}: are its names another framework's?"
        alike = difflib.get_close_matches(key, self._entries, 1, cutoff=0.4)
        return f" The nearest is {alike[0]!r}." if alike else ""

    def load(self, obj: Any) -> None:
        """Load into `obj`. If anything goes wrong, `obj` is put back as it was."""
        backup = _Backup()
        backup.save(obj)
        self._undo_steps = []
        try:
            obj.serialize(self)
            if self.strict:
                self._warn_of_unused_keys()  # it raises where warnings are errors
            elif self._missing and not self._used:
                key = self._missing[0]
                message = f"Nothing was loaded: {self._source} lacks every key, such as {key!r}."
                warnings.warn(message + self._hint(key), stacklevel=3)
        except BaseException as error:
            for undo in reversed(self._undo_steps):
                undo()
            _Restore(backup).load(obj)
            if self._source not in str(error):
                error.add_note(f"Nothing was loaded from {self._source}.")
            raise
        finally:
            self._undo_steps = None

    def _warn_of_unused_keys(self) -> None:
        prefix = f"{self.path.strip('/')}/".lstrip("/")
        unused = [key for key in self._entries if key.startswith(prefix) and key not in self._used]
        unused = [repr(key) for key in unused if not self._is_ignored(key)]
        if unused:
            more = f" and {len(unused) - 5} more" if len(unused) > 5 else ""
            warnings.warn(
                f"{self._source} has keys that were not loaded: {', '.join(unused[:5])}{more}. "
                "Pass strict=False if that is intended.",
                stacklevel=4,
            )
