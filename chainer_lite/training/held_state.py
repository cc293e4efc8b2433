"""State that a run's parts hold but do not save: generators, and that of recurrent links."""

from __future__ import annotations

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.backends.devices import CPU, Device
from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.serializer import AbstractSerializer, Deserializer, if_load_fails, optional
from chainer_lite.core.variable import Variable, as_array
from chainer_lite.kernels.random_state import gpu_restart_point, restart_gpu_generator
from chainer_lite.links.rnn.state import Stateful
from chainer_lite.serializers.states import serialize_generator, serialize_json
from chainer_lite.training.ambient_state import parts_with_settings, run_path_translator
from chainer_lite.training.reachable import Reachable

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer


def _search(trainer: Trainer) -> Reachable:
    optimizers = trainer.updater.get_all_optimizers()
    roots = [(f"model:{name}", optimizer.target) for name, optimizer in optimizers.items()]
    roots += [("updater", trainer.updater), ("stop_trigger", trainer.stop_trigger)]
    roots += [(f"optimizer:{path}", part) for path, part in parts_with_settings(optimizers)]
    for name, entry in trainer._extensions.items():
        roots += [(f"extension:{name}", entry.extension), (f"trigger:{name}", entry.trigger)]
    return Reachable(roots, skipped=[trainer])


class HeldState:
    """Saves and loads it under keys of the trainer, so that a saved model holds none of it."""

    def __init__(self) -> None:
        self._unclaimed: list[Any] = []  # loaded states, whose generators may be made later

    def serialize(self, serializer: AbstractSerializer, trainer: Trainer) -> None:
        found = _search(trainer)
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
        states, self._unclaimed = _Generators(_search(trainer)).states() + self._unclaimed, []
        yield
        for paths, *_ in _Generators(_search(trainer)).restore(states):
            warnings.warn(
                f"The snapshot holds a random generator, {paths[0]}, that this trainer does not "
                "have yet. Its draws will differ, unless it is made before training starts.",
                stacklevel=2,
            )


class _Generators:
    """Those that were found, and CuPy's own on each GPU that holds a link."""

    def __init__(self, found: Reachable) -> None:
        gpus = dict.fromkeys(link.device for link in found.links.values() if link.device != CPU)
        self._all: dict[Any, tuple[list[str], Device]] = {}
        for generator, paths in found.generators.items():
            if not _is_cupys(generator):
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


def _is_cupys(generator: Any) -> bool:
    return hasattr(generator, "_rk_seed")


def _kind(generator: Any) -> str:
    bits = getattr(generator, "_bit_generator", None)
    return "cupy" if _is_cupys(generator) else f"{type(generator).__name__} {type(bits).__name__}"


def _exchange_state(generator: Any, device: Device, state: Any = None) -> Any:
    """Set the state if one is given, and return the present one."""
    if device != CPU:
        with device.create_context():
            if state is None:
                return gpu_restart_point(generator)
            restart_gpu_generator(generator, state)
            return state

    def exchange(_: str, present: str) -> str:
        nonlocal state
        state = json.loads(present) if state is None else state
        return json.dumps(state)

    serializer: Any = exchange
    serialize_generator(serializer, "", generator)
    return state


def _recurrent_states(link: Link) -> dict[str, Any]:
    """The unsaved Variables of a link that has `reset_state`, as Chainer's recurrent ones do."""
    if not hasattr(type(link), "reset_state"):
        return {}
    declared = link._state_names if isinstance(link, Stateful) else ()
    return {
        name: value
        for name, value in vars(link).items()
        if name in declared or (isinstance(value, Variable) and not isinstance(value, Parameter))
        if name not in link._persistent and name not in link._params
    }


def _serialize_recurrent_state(
    serializer: AbstractSerializer, links: dict[str, Link], translate: Callable[[str], str]
) -> None:
    """An index gives each state's link and name, and where its value is."""
    states = [
        (path, name, value)
        for path, link in links.items()
        for name, value in _recurrent_states(link).items()
    ]
    if not (states or isinstance(serializer, Deserializer)):
        return
    params = {f"{path}/{n}": p for path, link in links.items() for n, p in link._own_params()}
    if not isinstance(serializer, Deserializer):
        paths = {param: path for path, param in params.items()}
        index: list[Any] = []
        for path, name, value in states:
            source = paths.get(value) if isinstance(value, Parameter) else None  # a learned state
            if source is None and as_array(value) is not None:
                serializer(source := f"_recurrent/{len(index)}", as_array(value))
            index.append([path, name, source])
        serialize_json(serializer, "_recurrent/index", index)
        return
    for stored_path, name, source in serialize_json(serializer, "_recurrent/index", []):
        if (path := translate(stored_path)) not in links:
            continue  # the load warns of the key that is left unused
        link, value = links[path], params.get(translate(source or ""))
        present = vars(link).get(name)
        if source is not None and value is None:
            stored = optional(serializer, source, None)
            if stored is None or stored is as_array(present):
                continue
            value = Variable(link.device.send(np.array(stored)))
        if_load_fails(serializer, functools.partial(vars(link).__setitem__, name, present))
        vars(link)[name] = value
