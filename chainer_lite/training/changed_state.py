"""What a run has changed in its links, updater, iterators and data sets, and no `serialize` saves.

Each attribute is compared with what it was when training started. A resumed run gets the changed
ones back, and a warning names those that it cannot get.
"""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array, to_host
from chainer_lite.backends.devices import CPU, copyto
from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.dataset.reachable import Reachable, is_foundation, is_generator_type
from chainer_lite.iterators.epochs import EpochIterator
from chainer_lite.links.rnn.state import Stateful
from chainer_lite.model.chain import Chain, ChainList
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import AbstractSerializer, Deserializer
from chainer_lite.optimizers.hook_table import HookTable
from chainer_lite.serializers.states import serialize_json
from chainer_lite.serializers.values import listed
from chainer_lite.training.ambient_state import parts_with_settings, run_path_translator
from chainer_lite.training.nests import MISSING, NestStore, checksum, is_scalar, leaves, sent

_OUR_NAMES = frozenset({*dir(Chain()), *dir(ChainList())})
_UNSET = checksum(None)
_MAX_COMPARED = 100_000  # items, or hundreds of bytes


def recurrent_states(link: Link) -> dict[str, Any]:
    """Of a link that has `reset_state`, the Variables, and the arrays that this method names."""
    methods = [
        vars(base)["reset_state"] for base in type(link).__mro__ if "reset_state" in vars(base)
    ]
    if not methods:
        return {}
    named = {name for m in methods if hasattr(m, "__code__") for name in m.__code__.co_names}
    declared = link._state_names if isinstance(link, Stateful) else ()

    def is_state(name: str, value: Any) -> bool:
        parts = leaves(value) or ()
        has_variable = any(isinstance(x, Variable) and not isinstance(x, Parameter) for x in parts)
        if name in named and leaves(value) is not None:  # a number there may be a size
            return has_variable or not parts or any(x is None or is_array(x) for x in parts)
        return has_variable

    return {
        name: value
        for name, value in vars(link).items()
        if name not in link._persistent and name not in link._params
        if name in declared or is_state(name, value)
    }


class _Cell(NamedTuple):
    """An attribute. Its mark differs once it has changed."""

    owner: Any
    name: str
    value: Any
    mark: str
    is_savable: bool
    is_empty: bool = False  # as a cache is at first
    is_opaque: bool = False  # it is too large for a change inside it to be noticed


def _cell(owner: Any, name: str, value: Any, *, may_hold_arrays: bool) -> _Cell:
    if is_scalar(value) or (may_hold_arrays and leaves(value) is not None):
        is_empty = all(leaf is None for leaf in leaves(value) or ())
        return _Cell(owner, name, value, checksum(value), True, is_empty)
    contents, is_empty, size = "", False, 0
    if is_array(value) and (size := value.nbytes // 100) <= _MAX_COMPARED:
        contents = checksum(value)
        is_empty = bool(contents) and not np.count_nonzero(to_host(value))
    elif isinstance(value, list | dict | set | deque) and (size := len(value)) <= _MAX_COMPARED:
        items = list(value.values() if isinstance(value, dict) else value)
        contents, is_empty = str(hash(tuple(map(id, items)))), all(x is None for x in items)
    mark = f"{id(value)} {size} {contents}"
    return _Cell(owner, name, value, mark, False, is_empty, size > _MAX_COMPARED)


def _is_dataset(kind: type) -> bool:
    """One of the user's. An installed library's table or file looks like one, too."""
    code = getattr(getattr(kind, "__getitem__", None), "__code__", None)
    if code is None or not hasattr(kind, "__len__") or is_foundation(kind.__module__):
        return False
    return issubclass(kind, DatasetMixin) or "-packages" not in code.co_filename


def _is_result(value: Any) -> bool:
    """Whether a value holds an op's result, such as a last loss, which the next step recomputes."""
    return any(isinstance(x, Variable) and x.creator is not None for x in leaves(value) or ())


def _own_attributes(owner: Any, updater: Any) -> dict[str, Any]:
    is_ours, attributes = is_foundation(type(owner).__module__), getattr(owner, "__dict__", {})
    if type(owner).__module__ in ("unittest.mock", "mock.mock"):  # a test's updater has no state
        return {}
    if isinstance(owner, EpochIterator):
        return {name: attributes.get(name) for name in ("batch_size", "_repeat", "dataset")}
    saved = {"iteration"} if owner is updater else set()
    if isinstance(owner, Link):
        saved = {*owner._params, *owner._persistent, *recurrent_states(owner)}
        saved |= _OUR_NAMES.intersection(attributes)
    return {
        name: value
        for name, value in list(attributes.items())
        if not (is_ours and (name.startswith("_") or isinstance(value, Variable)))
        if name not in saved and not is_generator_type(type(value)) and not _is_result(value)
    }


def _cells(found: Reachable, updater: Any) -> Iterator[tuple[str, _Cell]]:
    for path, owner in found.objects.items():
        kind, is_link = type(owner), path in found.links
        if is_link or owner is updater or issubclass(kind, EpochIterator) or _is_dataset(kind):
            for name, value in _own_attributes(owner, updater).items():
                yield f"{path}/{name}", _cell(owner, name, value, may_hold_arrays=is_link)

    # Links that no optimizer has, such as a moving average. A replica gets the model's values.
    models = [one.target for one in updater.get_all_optimizers().values()]
    replicas = getattr(updater, "_models", None)
    models += replicas.values() if isinstance(replicas, dict) else ()
    models = [model for model in models if isinstance(model, Link)]
    trained = {id(link) for model in models for link in model.links()}
    arrays = {id(param.array) for model in models for param in model.params(False)}
    params = {id(param) for model in models for param in model.params()}
    for path, link in found.links.items():
        if id(link) in trained:
            continue
        for name, param in link._own_params():
            if id(param) not in params and id(param.array) not in arrays:
                yield f"{path}/{name}", _cell(param, "array", param.array, may_hold_arrays=True)
        for name in sorted(link._persistent):
            yield f"{path}/{name}", _cell(link, name, getattr(link, name), may_hold_arrays=True)


def _hooks(updater: Any) -> set[str]:
    """The paths of the hooks of the optimizers and of their rules."""
    optimizers = updater.get_all_optimizers()
    return {
        f"{path}/hooks:{name}"
        for path, part in (*optimizers.items(), *parts_with_settings(optimizers))
        if isinstance(table := getattr(part, "_hooks", None), HookTable)
        for name, _ in table.named()
    }


def _saves_itself(owner: Any) -> bool:
    method = getattr(type(owner), "serialize", None)
    return method is not None and not is_foundation(getattr(method, "__module__", None))


class ChangedState:
    """The state that has changed since a run began. A loaded one takes effect at the next start."""

    def __init__(self) -> None:
        self._start: dict[str, _Cell] | None = None
        self._start_hooks: set[str] = set()
        self._loaded: dict[str, Any] = {}

    def begin(self, found: Reachable, updater: Any) -> None:
        """Note the starting values, and then put the loaded ones in their place."""
        cells = self._start = dict(_cells(found, updater))
        self._start_hooks, loaded, self._loaded = _hooks(updater), self._loaded, {}
        lost = list(loaded.get("lost", ()))
        for path, start, value in loaded.get("values", ()):
            place, _, name = path.rpartition("/")
            cell = cells.get(path, _Cell(found.objects.get(place), name, None, _UNSET, True))
            if cell.owner is None or value is MISSING:
                lost.append(path)
            elif cell.mark == start or not is_scalar(value):  # else the user chose it for this run
                _assign(cell, value)
        for path, mark in loaded.get("constants", ()):
            if path in cells and cells[path].mark not in (mark, _UNSET):
                lost.append(path)
        lost += [
            path for path, is_on in loaded.get("hooks", ()) if is_on != (path in self._start_hooks)
        ]
        if lost:
            warnings.warn(
                f"The snapshot could not restore {listed(lost, 10)}, so this run differs from an "
                "unbroken one. Set them as they were before `run`, or save them in `serialize`.",
                stacklevel=5,
            )

    def serialize(self, serializer: AbstractSerializer, found: Reachable, updater: Any) -> None:
        params = {f"{at}/{n}": p for at, link in found.links.items() for n, p in link._own_params()}
        store = NestStore(serializer, "_changed", params)
        if isinstance(serializer, Deserializer):
            index = serialize_json(serializer, "_changed/index", {})
            translate = run_path_translator(serializer, updater)
            self._loaded = {
                "values": [
                    (translate(path), start, store.load(form, translate))
                    for path, start, form in index.get("values", ())
                ],
                "hooks": [(translate(path), is_on) for path, is_on in index.get("hooks", ())],
            } | {key: index.get(key, []) for key in ("lost", "constants")}
            return
        changes = (
            self._loaded if self._start is None else self._changes(found, updater, self._start)
        )
        if any(changes.values()):
            values = [
                (path, start, store.save(sent(value, CPU) if self._start is None else value))
                for path, start, value in changes["values"]
                if value is not MISSING
            ]
            serialize_json(serializer, "_changed/index", changes | {"values": values})

    def _changes(self, found: Reachable, updater: Any, start: dict[str, _Cell]) -> dict[str, Any]:
        cells = dict(_cells(found, updater))
        marks = {path: start[path].mark if path in start else _UNSET for path in cells}
        changed = {path: cell for path, cell in cells.items() if cell.mark != marks[path]}
        # A flag or a count may describe what cannot be saved, such as an open file or a cache.
        in_doubt = {id(cell.owner) for cell in changed.values() if not cell.is_savable}
        in_doubt |= {id(cell.owner) for cell in cells.values() if cell.is_opaque}
        values, lost = [], []
        for path, cell in changed.items():
            is_count = is_scalar(cell.value) and not isinstance(cell.value, float | np.floating)
            is_count &= not isinstance(cell.owner, EpochIterator)
            if cell.is_savable and not (is_count and id(cell.owner) in in_doubt):
                values.append((path, marks[path], cell.value))
            elif path in start and not (start[path].is_empty or cell.name.startswith("_")):
                lost += [] if _saves_itself(cell.owner) else [path]
        constants = [
            (path, cell.mark)
            for path, cell in cells.items()
            if isinstance(cell.owner, Parameter) and path not in changed and cell.mark != _UNSET
        ]
        now = _hooks(updater)
        hooks = [(path, path in now) for path in sorted(now ^ self._start_hooks)]
        return {"values": values, "lost": lost, "constants": constants, "hooks": hooks}


def _assign(cell: _Cell, loaded: Any) -> None:
    value, old = sent(loaded, getattr(cell.owner, "device", None) or CPU), cell.value
    if isinstance(cell.owner, Parameter):
        value = cell.owner.device.send(value)
    fits = (
        is_array(old) and is_array(value) and (old.shape, old.dtype) == (value.shape, value.dtype)
    )
    if fits and getattr(old.flags, "writeable", True):
        copyto(old, value)  # others may share it
    else:
        setattr(cell.owner, cell.name, value)
