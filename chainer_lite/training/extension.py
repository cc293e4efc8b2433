"""What a Trainer calls between updates."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from chainer_lite.model.serializer import AbstractSerializer

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer

# Higher priorities run first: those that report values, then those that change or read them.
PRIORITY_WRITER = 300
PRIORITY_EDITOR = 200
PRIORITY_READER = 100
PRIORITY_SNAPSHOT = -100


class Extension:
    """The optional base class of extensions. Any callable that takes the trainer is one too.

    `trigger` and `priority` are the defaults for `Trainer.extend`, which sets `name`.
    """

    trigger: Any = (1, "iteration")
    priority = PRIORITY_READER
    name: str | None = None

    @property
    def default_name(self) -> str:
        return type(self).__name__

    def __call__(self, trainer: Trainer) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, trainer).")

    def initialize(self, trainer: Trainer) -> None:
        """Called before the loop starts, and after any snapshot was loaded."""

    def on_error(self, trainer: Trainer, exc: BaseException, tb: TracebackType | None) -> None:
        """Called when the loop raises, before `finalize`."""

    def finalize(self) -> None:
        """Called when the loop ends, however it ends."""

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load whatever a resumed run needs."""


def make_extension(
    trigger: Any = None,
    default_name: str | None = None,
    priority: int | None = None,
    finalizer: Callable[[], object] | None = None,
    initializer: Callable[[Trainer], object] | None = None,
    on_error: Callable[..., object] | None = None,
) -> Callable[[Any], Any]:
    """A decorator that gives a function the attributes of an Extension."""

    def decorate(function: Any) -> Any:
        function.trigger = Extension.trigger if trigger is None else trigger
        function.default_name = default_name or function.__name__
        function.priority = Extension.priority if priority is None else priority
        function.finalize = finalizer
        function.initialize = initializer
        function.on_error = on_error
        return function

    return decorate
