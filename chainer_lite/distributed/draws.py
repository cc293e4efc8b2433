"""Making all ranks draw the same random numbers, in the places where their weights depend on it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.devices import Device, get_device_from_array
from chainer_lite.distributed.group import Group
from chainer_lite.kernels.random.state import keeping_random_state
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizer_hooks.noise import GradientNoise, SeededNoise


@contextlib.contextmanager
def sharing_noise(group: Group, optimizer: Any, params: Sequence[Parameter]) -> Iterator[None]:
    """Let GradientNoise draw, for a block, from a private generator that all ranks seed alike."""
    owners = [optimizer, *[p.update_rule for p in params if p.update_rule is not None]]
    hooks = [hook for owner in owners if owner._hooks._hooks for _, hook in owner._hooks.named()]
    noises = [hook for hook in hooks if isinstance(hook, GradientNoise)]
    if noises:
        # A draw, so that a seeded or resumed run repeats its noise.
        seed = group._roll_call("the choice of a seed", np.random.randint(2**31))[0]
        seeded = SeededNoise(int(seed))
        for hook in noises:
            hook._seeded = seeded
    try:
        yield
    finally:
        for hook in noises:
            vars(hook).pop("_seeded", None)


@contextlib.contextmanager
def _drawing_from(seed: int, device: Device) -> Iterator[None]:
    """Seed `numpy.random`, `random` and the device's generator for this block only."""
    with contextlib.ExitStack() as scope:
        scope.enter_context(keeping_random_state())
        np.random.seed(seed)
        random.seed(seed + 2**32)  # NumPy's generator is the same one
        if device.xp is not np:
            scope.enter_context(_drawing_on_gpu(seed, device))
        yield


@contextlib.contextmanager
def _drawing_on_gpu(seed: int, device: Device) -> Iterator[None]:
    generators = device.xp.random
    with device.create_context():
        own = generators.get_random_state()
        generators.set_random_state(generators.RandomState(seed))
    try:
        yield
    finally:
        with device.create_context():
            generators.set_random_state(own)


class _SeededInitializer:
    """Stands in for an initializer. The calls of it and of its methods draw alike on all ranks."""

    def __init__(self, initializer: Any, key: tuple[int, ...]) -> None:
        self._initializer, self._key, self._calls = initializer, key, itertools.count()

    def _run(self, method: Any, *args: Any, **kwds: Any) -> Any:
        seed = np.random.SeedSequence([*self._key, next(self._calls)]).generate_state(1)
        with _drawing_from(int(seed[0]), get_device_from_array(*filter(is_array, args))):
            return method(*args, **kwds)

    def __call__(self, *args: Any, **kwds: Any) -> Any:
        return self._run(self._initializer, *args, **kwds)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._initializer, name)
        is_method = getattr(value, "__self__", None) is self._initializer
        return functools.partial(self._run, value) if is_method else value

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _itself, (self._initializer,)  # a copy of the model is no part of the job


def _itself(initializer: Any) -> Any:
    return initializer


def seed_initializers(model: Link, key: tuple[int, ...]) -> None:
    """Make the parameters that get their values later get the same ones wherever `key` is the same.

    That takes in those that have an array: a lazy LSTM fills them along with its lazy matrix.
    """
    for path, param in model.namedparams():
        if callable(param.initializer) and not isinstance(param.initializer, _SeededInitializer):
            place = zlib.crc32(path.encode())
            param.initializer = _SeededInitializer(param.initializer, (*key, place))


def unseed_initializers(model: Link) -> None:
    for param in model.params():
        if isinstance(param.initializer, _SeededInitializer):
            param.initializer = param.initializer._initializer
