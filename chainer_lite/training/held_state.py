"""State that a run's parts hold but do not save: generators, recurrent state and changes."""

from __future__ import annotations

import contextlib
import functools
import json
import random
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.backends.devices import CPU, Device
from chainer_lite.dataset.reachable import Reachable, Sweep
from chainer_lite.iterators.epochs import EpochIterator, read_examples
from chainer_lite.iterators.multithread_iterator import MultithreadIterator
from chainer_lite.iterators.randomness import is_cupys
from chainer_lite.kernels.random.state import gpu_restart_point, restart_gpu_generator
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, if_load_fails
from chainer_lite.serializers.states import as_json, serialize_generator, serialize_json
from chainer_lite.training.ambient_state import parts_with_settings, run_path_translator
from chainer_lite.training.changed_state import ChangedState, recurrent_states
from chainer_lite.training.nests import MISSING, NestStore, checksum, sent

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer


def _roots(trainer: Trainer) -> list[tuple[str, Any]]:
    optimizers = trainer.updater.get_all_optimizers()
    roots = [(f"model:{name}", optimizer.target) for name, optimizer in optimizers.items()]
    roots += [("updater", trainer.updater), ("stop_trigger", trainer.stop_trigger)]
    roots += [(f"optimizer:{path}", part) for path, part in parts_with_settings(optimizers)]
    for name, entry in trainer._extensions.items():
        roots += [(f"extension:{name}", entry.extension), (f"trigger:{name}", entry.trigger)]
    return roots


class HeldState:
    """Saves and loads it under keys of the trainer, so that a saved model holds none of it."""

    def __init__(self) -> None:
        self._unclaimed: list[Any] = []  # loaded states, whose generators may be made later
        self._changed = ChangedState()
        self._sweeps: dict[int, Sweep] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sweeps": {}}  # they go by the objects' ids

    def _search(self, trainer: Trainer) -> Reachable:
        iterators = getattr(trainer.updater, "_iterators", None)  # any updater may be a stand-in
        for iterator in iterators.values() if isinstance(iterators, dict) else ():
            if isinstance(iterator, EpochIterator) and iterator._found is not None:
                self._sweeps = iterator._found.sweeps | self._sweeps
        found = Reachable(_roots(trainer), [trainer], self._sweeps)
        self._sweeps = found.sweeps
        return found

    def begin(self, trainer: Trainer) -> None:
        """The Trainer calls this between the extensions' `initialize` and the first update."""
        self._changed.begin(_named_parts(trainer), trainer.updater)

    def serialize(self, serializer: AbstractSerializer, trainer: Trainer) -> None:
        found = self._search(trainer)
        self._changed.serialize(serializer, _named_parts(trainer), trainer.updater)
        translate = run_path_translator(serializer, trainer.updater)
        _serialize_recurrent_state(serializer, found.links, translate)
        generators = _Generators(found)
        states = generators.states() + self._unclaimed
        if states or isinstance(serializer, Deserializer):
            if_load_fails(serializer, functools.partial(self._restore, generators, states))
            if (loaded := serialize_json(serializer, "_random/held", states)) is not states:
                loaded = [[list(map(translate, paths)), *rest] for paths, *rest in loaded]
                self._restore(generators, loaded)

    def _restore(self, generators: _Generators, states: list[Any]) -> None:
        self._unclaimed = generators.restore(states)

    @contextlib.contextmanager
    def keeping_generators(self, trainer: Trainer) -> Iterator[None]:
        """Undo the block's draws, and give the generators that it makes their loaded states."""
        found = self._search(trainer)
        states, self._unclaimed = _Generators(found).states() + self._unclaimed, []
        _warn_of_drawing_threads(found)
        yield
        for paths, *_ in _Generators(self._search(trainer)).restore(states):
            warnings.warn(
                f"The snapshot holds a random generator, {paths[0]}, that this trainer does not "
                "have yet. Its draws will differ, unless it is made before training starts.",
                stacklevel=2,
            )


def _named_parts(trainer: Trainer) -> Reachable:
    """What the trainer reaches outside long containers, which are too costly to search each run."""
    return Reachable(_roots(trainer), [trainer], sweeps=None)


def _warn_of_drawing_threads(found: Reachable) -> None:
    """Read an example of each threaded loader, to see whether that draws random numbers."""

    def states() -> str:
        return as_json([_Generators(found).states(), np.random.get_state(), random.getstate()])

    for path, part in found.objects.items():
        if issubclass(type(part), MultithreadIterator):
            before = states()
            with contextlib.suppress(Exception):  # its batch will report it
                read_examples(part.dataset, [(0, 0, 0)])
            if states() != before:
                warnings.warn(
                    f"The data set of the MultithreadIterator {path} draws random numbers while "
                    "it is read ahead, so this run differs from an unbroken one. "
                    "MultiprocessIterator and SerialIterator resume exactly.",
                    stacklevel=2,
                )


class _Generators:
    """The random generators that were found, and CuPy's own on each GPU that holds a link."""

    def __init__(self, found: Reachable) -> None:
        gpus = dict.fromkeys(link.device for link in found.links.values() if link.device != CPU)
        self._all: dict[Any, tuple[list[str], Device]] = {}
        for generator, paths in found.generators.items():
            if not is_cupys(generator):
                self._all[generator] = paths, CPU
            elif len(gpus) == 1:  # it does not tell which device it belongs to
                self._all[generator] = paths, next(iter(gpus))
        for place, gpu in enumerate(gpus):  # not by id, which may differ in the resumed run
            with gpu.create_context():
                self._all[gpu.xp.random.get_random_state()] = [f"cupy:{place}"], gpu

    def states(self) -> list[Any]:
        """Each generator's paths, kind and state."""
        return [
            [paths, _kind(generator), _exchange_state(generator, device)]
            for generator, (paths, device) in self._all.items()
        ]

    def restore(self, states: list[Any]) -> list[Any]:
        """Return those of the states for which there is no generator."""
        by_path = {(path, _kind(g)): g for g, (paths, _) in self._all.items() for path in paths}
        unclaimed = []
        for paths, kind, state in states:
            matches = dict.fromkeys(by_path[p, kind] for p in paths if (p, kind) in by_path)
            for generator in matches:
                _exchange_state(generator, self._all[generator][1], state)
            if not matches:
                unclaimed.append([paths, kind, state])
        return unclaimed


def _kind(generator: Any) -> str:
    bits = getattr(generator, "_bit_generator", None)
    return "cupy" if is_cupys(generator) else f"{type(generator).__name__} {type(bits).__name__}"


def _exchange_state(generator: Any, device: Device, state: Any = None) -> Any:
    """Set the state if one is given, and return the present one."""
    if device != CPU:
        with device.create_context():
            if state is None:
                return gpu_restart_point(generator)
            restart_gpu_generator(generator, state)
            return state

    bits = getattr(generator, "_bit_generator", generator)
    if isinstance(generator, np.random.SeedSequence):
        if state is not None:
            entropy, key, size, count = state
            type(generator).__init__(
                generator, entropy, spawn_key=key, pool_size=size, n_children_spawned=count
            )
        names = ("entropy", "spawn_key", "pool_size", "n_children_spawned")
        return json.loads(as_json([getattr(generator, name) for name in names]))
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        sequence = bits.seed_seq  # `spawn` advances this
        if state is not None:
            bits.state = {key: value for key, value in state.items() if key != "seed_seq"}
        present = dict(bits.state)
        if isinstance(sequence, np.random.SeedSequence):
            present["seed_seq"] = _exchange_state(sequence, CPU, state and state.get("seed_seq"))
        return json.loads(as_json(present))

    def exchange(_: str, present: str) -> str:
        nonlocal state
        state = json.loads(present) if state is None else state
        return json.dumps(state)

    serializer: Any = exchange
    serialize_generator(serializer, "", generator)
    return state


def _serialize_recurrent_state(
    serializer: AbstractSerializer, links: dict[str, Link], translate: Callable[[str], str]
) -> None:
    """An index gives each state's link and name, and describes its value."""
    states = [
        (path, name, value)
        for path, link in links.items()
        for name, value in recurrent_states(link).items()
    ]
    if not (states or isinstance(serializer, Deserializer)):
        return
    params = {f"{path}/{n}": p for path, link in links.items() for n, p in link._own_params()}
    store = NestStore(serializer, "_recurrent", params)
    if not isinstance(serializer, Deserializer):
        index = [[path, name, store.save(value)] for path, name, value in states]
        serialize_json(serializer, "_recurrent/index", index)
        return
    for stored_path, name, form in serialize_json(serializer, "_recurrent/index", []):
        if (path := translate(stored_path)) not in links:
            continue  # the load warns of the key that is left unused
        link = links[path]
        present, value = vars(link).get(name), sent(store.load(form, translate), link.device)
        is_same = checksum(value) == checksum(present) and not isinstance(present, Parameter)
        if value is not MISSING and not is_same:
            if_load_fails(serializer, functools.partial(vars(link).__setitem__, name, present))
            vars(link)[name] = value
