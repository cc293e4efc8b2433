"""The names of `backends.tracers` that `autograd` and `transforms` import from here."""

from chainer_lite.backends.devices import copy_values
from chainer_lite.backends.tracers import active_tracer, effect

__all__ = ["active_tracer", "copy_values", "effect"]
