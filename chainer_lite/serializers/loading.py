"""Loading all of a file or nothing of it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import difflib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.model.chain import ORDER_KEY, ChainList
from chainer_lite.model.link import Link
from chainer_lite.model.matching import are_equal
from chainer_lite.model.overlap import contradicted
from chainer_lite.model.serializer import Deserializer
from chainer_lite.serializers.backup import Backup, Nested, way_back
from chainer_lite.serializers.entries import Entries
from chainer_lite.serializers.kinds import KINDS_KEY, kind_of, read_kinds
from chainer_lite.serializers.link_order import OrderFinder
from chainer_lite.serializers.values import check_depth, check_fit, from_stored, join, listed


class MissingKey(KeyError):
    key = ""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the whole sentence in quotes


@dataclasses.dataclass
class _Progress:
    """What one load has found so far. The deserializer's parts share it."""

    before: Backup = dataclasses.field(default_factory=Backup)
    reads_arrays: bool = True
    filled: dict[object, str] = dataclasses.field(default_factory=dict)  # place -> its first key
    absent: list[tuple[object, str]] = dataclasses.field(default_factory=list)
    arrays: dict[str, Array] = dataclasses.field(default_factory=dict)  # those filled, by key
    layers: dict[str, str | None] = dataclasses.field(default_factory=dict)  # path -> its kind
    rules: set[str] = dataclasses.field(default_factory=set)
    folders_with_arrays: set[str] = dataclasses.field(default_factory=set)


class FileDeserializer(Nested, Deserializer):
    """Loads from a mapping of paths to arrays. `source` names it in messages.

    `origins` is given if the file may be another framework's. See `OrderFinder`.
    """

    def __init__(
        self,
        entries: Mapping[str, Array],
        source: str,
        path: str,
        strict: bool,
        ignore_names: Any = None,
        origins: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self.strict = path, strict
        self.ignore_names = [] if ignore_names is None else ignore_names
        self._entries, self._source = entries, source
        for key in entries:
            check_depth(str(key), f"load {source}")
        self._orders = OrderFinder(entries, source, origins)
        self._used: set[str] = set()
        self._missing: list[str] = []
        self._progress = _Progress()

    def __call__(self, key: str, value: Any) -> Any:
        key = join(self.path, key)
        if self._is_ignored(key):
            return value
        if key not in self._entries:
            if self.strict:
                raise self._missing_key(key)
            self._missing.append(key)
            return value
        self._used.add(key)
        place = f"{key!r} in {self._source}"
        if isinstance(self._entries, Entries) and self._entries.may_inflate:
            check_fit(place, *self._entries.header(key), value)
        stored = np.asarray(self._entries[key])
        if stored.ndim:
            self._progress.folders_with_arrays.update(_folders_of(key))
        return from_stored(place, stored, value)

    def _takes_deferred(self) -> bool:
        return type(self).__call__ is FileDeserializer.__call__  # an override expects an array

    def _attribute(self, link: Link, name: str, value: Any) -> Any:
        progress, key = self._progress, join(self.path, name)
        place = progress.before.places.get((id(link), name), key)
        is_tied = progress.before.uses[place] > 1
        if self._is_ignored(key):
            return self(name, value)
        if key not in self._entries:
            progress.absent.append((place, key))
            return value if is_tied else self(name, value)
        first_key = progress.filled.setdefault(place, key)
        if not progress.reads_arrays:
            return value
        if is_tied and first_key != key and value is not None:
            return self._compare_copy(name, value, first_key)
        if self._undo_steps is not None and progress.before.lacks_contents_of(value):
            self._undo_steps.append(way_back(as_array(value)))
        loaded = self(name, value)
        if loaded is value and is_array(value):
            progress.arrays[key] = value
        if isinstance(self._entries, Entries) and progress.before.reads_keys_once:
            self._entries.release(key)
        return loaded

    def _compare_copy(self, name: str, value: Any, first_key: str) -> Any:
        other = self(name, value.copy() if is_array(value) else value)
        if other is not None and not are_equal(value, other):
            raise ValueError(
                f"{self._source} has different values for {first_key!r} and "
                f"{join(self.path, name)!r}, which are tied here. Untie them, or leave one out "
                "with ignore_names."
            )
        return value

    def _link_order(self, chain: ChainList) -> list[int]:
        whole = copy.copy(self)  # ignore_names and strict are about the user's own keys
        whole.strict, whole.ignore_names, whole._used = True, [], set()
        order = chain._stated_order(whole) or self._orders.find(chain, self.path, self._is_ignored)
        if self.ignore_names and chain.numbers_in_file is None:
            self._orders.check_ignored(chain, order, self.path, self._is_ignored)
        return order

    def _note_layer(self, owner: object) -> None:
        self._progress.layers[path := self.path.strip("/")] = kind_of(owner)
        if not isinstance(owner, Link) and not self._is_ignored(join(path, "t")):
            self._progress.rules.add(path)

    def _stored_kinds(self) -> dict[str, str]:
        return read_kinds(self._entries, self._source)

    def _is_ignored(self, key: str) -> bool:
        rules: Any = self.ignore_names
        for rule in [rules] if isinstance(rules, str) or callable(rules) else rules:
            if not (isinstance(rule, str) or callable(rule)):
                raise ValueError(f"ignore_names takes keys and functions of a key, not {rule!r}.")
            if rule(key) if callable(rule) else rule == key:
                return True
        return False

    def load(self, obj: Any) -> None:
        """Load into `obj`. If anything goes wrong, `obj` is put back as it was."""
        backup = Backup()
        backup.save(obj)
        self._undo_steps, self._progress = [], _Progress(backup)
        try:
            self._load_whole(obj)
        except BaseException as error:
            for undo in reversed(self._undo_steps):
                undo()
            backup.restore(obj)
            if self._source not in str(error):
                error.add_note(f"Nothing was loaded from {self._source}.")
            raise
        finally:
            self._undo_steps, self._progress = None, _Progress()

    def _load_whole(self, obj: Any) -> None:
        try:
            obj.serialize(self)
            if self.strict and (lacking := self._lacking_keys(only_tied=True)):
                raise self._missing_key(lacking[0])
        except MissingKey as error:
            # Many keys are optional, so the search for a hint waits until one ends the load.
            error.args = (f"{error}{self._hint(error.key)}{self._also_lacking(obj, error.key)}",)
            raise
        if shared := contradicted(self._progress.arrays, self._entries.__getitem__):
            raise ValueError(
                f"{self._source} has different values for {shared!r} and a key that is tied to it "
                "here, through a view. Untie them, or leave one out with ignore_names."
            )
        if self.strict:
            self._check_strictly()
        elif self._missing and not self._used:
            key = self._missing[0]
            message = f"Nothing was loaded: {self._source} lacks every key, such as {key!r}."
            warnings.warn(message + self._hint(key), stacklevel=4)

    def _lacking_keys(self, only_tied: bool = False) -> list[str]:
        """The keys of the links' values that the file holds no copy of."""
        progress = self._progress
        return [
            key
            for place, key in progress.absent
            if place not in progress.filled and (progress.before.uses[place] > 1 or not only_tied)
        ]

    def _missing_key(self, key: str) -> MissingKey:
        error = MissingKey(f"{self._source} has no key {key!r}.")
        error.key = key
        return error

    def _also_lacking(self, obj: Any, first_key: str) -> str:
        """Go through a model once more, past its missing keys. The caller undoes that too."""
        if not isinstance(obj, Link):
            return ""
        lenient = copy.copy(self)
        lenient.strict, lenient._progress = False, _Progress(self._progress.before, False)
        with contextlib.suppress(ValueError, KeyError):
            obj.serialize(lenient)
        others = [key for key in lenient._lacking_keys() if key != first_key]
        return f" It also lacks {listed(others, 20)}." if others else ""

    def _hint(self, key: str) -> str:
        longer = next((other for other in self._entries if other.endswith(f"/{key}")), None)
        if longer is not None:
            return f" It has {longer!r}: is a `path` missing?"
        dotted = next((other for other in self._entries if "." in other and "/" not in other), None)
        if dotted is not None:
            return f" It has {dotted!r}: are its names another framework's?"
        alike = difflib.get_close_matches(key, self._entries, 1, cutoff=0.4)
        return f" The nearest is {alike[0]!r}." if alike else ""

    def _check_kinds(self) -> None:
        progress, stored = self._progress, self._stored_kinds()
        for path, kind in progress.layers.items():
            if kind and stored.get(path, kind) != kind and path in progress.folders_with_arrays:
                place = f"{path!r} in {self._source}" if path else self._source
                raise ValueError(
                    f"{place} is of another kind of layer or optimizer: {stored[path]}, where this "
                    f"one is {kind}. To load its arrays all the same, pass strict=False."
                )

    def _check_strictly(self) -> None:
        prefix = f"{self.path.strip('/')}/".lstrip("/")
        unused = [key for key in self._entries if key.startswith(prefix) and key not in self._used]
        records = (ORDER_KEY, KINDS_KEY)
        unused = [key for key in unused if not (key.endswith(records) or self._is_ignored(key))]
        if of_layers := list(filter(self._belongs_to_a_loaded_layer, unused)):
            raise ValueError(
                f"{self._source} seems to be of another kind of layer or optimizer: this one has "
                f"no place for {listed(of_layers)}. To load the rest all the same, pass "
                "ignore_names or strict=False."
            )
        self._check_kinds()
        if unused:
            warnings.warn(
                f"{self._source} has keys that were not loaded: {listed(unused)}. "
                "Pass strict=False if that is intended.",
                stacklevel=5,
            )

    def _belongs_to_a_loaded_layer(self, key: str) -> bool:
        """A name that starts with an underscore is optional."""
        progress = self._progress
        loaded = (progress.folders_with_arrays, progress.rules)  # SGD's rule has no arrays
        owner = next((f for f in _folders_of(key) if any(f in some for some in loaded)), None)
        is_optional = "/_" in f"/{key}"[len(owner or "") :]
        return owner in progress.layers and not is_optional


def _folders_of(key: str) -> Iterable[str]:
    """The paths that lead to a key, from the innermost to the empty one."""
    while key:
        key = key.rpartition("/")[0]
        yield key
