"""Giving a test the same random numbers in every run."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu
from chainer_lite.testing import variants

_SEED = 100  # Chainer's, so that a suite keeps drawing the inputs that it is known to pass on
_depth = 0


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    """Seed the generators. Only the outermost block does, so `condition.retry`'s trials differ."""
    global _depth
    with contextlib.ExitStack() as undo:
        if _depth == 0:
            undo.callback(np.random.set_state, np.random.get_state())
            np.random.seed(_SEED)
            if why_no_gpu() is None:
                on_gpu = load_cupy().random
                undo.callback(on_gpu.set_random_state, on_gpu.get_random_state())
                on_gpu.set_random_state(on_gpu.RandomState(_SEED))
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1


def _call_fixture(fixture: Callable[..., Any], case: object, method: object) -> None:
    """pytest's `setup_method` may take the test method or not."""
    fixture(*(case, method)[: len(inspect.signature(fixture).parameters)])


def _seed_class(cls: type, setup_name: str, teardown_name: str) -> type:
    for name in (setup_name, teardown_name):
        if not hasattr(cls, name):
            raise AttributeError(
                f"fix_random: {cls.__name__} has no method {name}. Derive it from "
                "unittest.TestCase, or name its methods with setup_method and teardown_method."
            )
    own_setup, own_teardown = getattr(cls, setup_name), getattr(cls, teardown_name)
    open_blocks: list[contextlib.ExitStack] = []

    def setup(self: object, method: object = None) -> None:
        with contextlib.ExitStack() as block:
            block.enter_context(_seeded())
            _call_fixture(own_setup, self, method)
            open_blocks.append(block.pop_all())

    def teardown(self: object, method: object = None) -> None:
        with open_blocks.pop() if open_blocks else contextlib.nullcontext():
            _call_fixture(own_teardown, self, method)

    setattr(cls, setup_name, setup)
    setattr(cls, teardown_name, teardown)
    return cls


def fix_random(
    *, setup_method: str = "setUp", teardown_method: str = "tearDown"
) -> variants.Decorator:
    """Seed `numpy.random` and `cupy.random` for a test, and restore them after it.

    On a class this covers each test, from the start of `setup_method` to the end of
    `teardown_method`. Put it outside `condition.retry`, or every trial is the same.
    """

    def decorator(target: Any) -> Any:
        if isinstance(target, type):
            return _seed_class(target, setup_method, teardown_method)
        return _seeded()(target)

    return lambda target: variants.decorate(target, decorator)
