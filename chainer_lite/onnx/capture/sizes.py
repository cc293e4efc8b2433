"""The lengths of axes that users' code reads. One that varies is a traced number.

A first round of runs only notes what is read. That tells which lengths are always the same, and so
can stay plain integers. In the next round the others are proxies, so their arithmetic is recorded,
and so is any branch on them.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from chainer_lite.autograd.traced import dispatch
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.onnx.capture.tape import Stack, frames_inside, is_asked_by_user, is_users
from chainer_lite.onnx.capture.tracer import Tracer
from chainer_lite.onnx.converters.shapes import length_of_axis
from chainer_lite.support.declarations import PACKAGE
from chainer_lite.tracing import numpy_calls
from chainer_lite.tracing.proxy import ArrayProxy

__capture__ = "relay"

Read = tuple[Stack, int, int]  # the user's frames, how often they have read before, and the axis

_CREATING = ("arange", "empty", "eye", "full", "identity", "linspace", "ones", "tri", "zeros")
_CONVERTING = ("array", "asanyarray", "asarray", "ascontiguousarray")


class SizeTracer(Tracer):
    """`fixed` has the reads that are known to give one length. With None, all give integers."""

    def __init__(self, *arguments: Any, fixed: Mapping[Read, int] | None) -> None:
        super().__init__(*arguments)
        self.reads: dict[Read, int] = {}
        self.users_of_len: dict[int, dict[str, Any]] = {}  # the globals of modules, by id
        self._fixed = fixed
        self._counts: collections.Counter[Stack] = collections.Counter()

    def lengths(self, thing: Any, shape: Shape) -> tuple[Any, ...]:
        """What the user gets for the shape of an array or a Variable, or for the start of that."""
        value = self.value_of(thing)
        if type(thing) is ArrayProxy and (value is None or value.numbers is not None):
            return shape
        frames = list(filter(is_users, frames_inside(self.boundary)))
        self.users_of_len[id(frames[0].f_globals)] = frames[0].f_globals
        stack = tuple([(frame.f_code, frame.f_lineno) for frame in frames])
        count, lengths = self._counts[stack], list(shape)
        self._counts[stack] += 1
        for axis, length in enumerate(shape):
            self.reads[stack, count, axis] = length
            if self._fixed is not None and self._fixed.get((stack, count, axis)) != length:
                lengths[axis] = self._traced_length(thing, axis, length)
        return tuple(lengths)

    def proxy(self, array: Any, is_scalar: bool = False) -> Any:
        """What is made of a table stays a proxy too, so that a traced size can slice it."""
        if self._fixed is not None and array.ndim:
            return ArrayProxy(array)
        return super().proxy(array, is_scalar)

    def _traced_length(self, thing: Any, axis: int, length: int) -> Any:
        if self.value_of(thing) is None:
            self.refuse(
                "reads a size that varies from an array that is not traced, or inside a transform",
                "Read it from an input, outside any transform",
            )
        make = functools.partial(np.array, length, np.int64)
        array = self.record(length_of_axis, "a shape", (thing._array, axis), {}, make, False)
        self.tape.calls[-1].results[0].is_python_number = True
        return ArrayProxy(array, is_scalar=True)


def _tracer_of_users_call() -> SizeTracer | None:
    """This thread's tracer, if the function that calls this was called by users' code."""
    tracer = active_tracer()
    return tracer if isinstance(tracer, SizeTracer) and is_users(sys._getframe(2)) else None


def _tracer_of_users_request() -> SizeTracer | None:
    """The same, but NumPy and its like may stand between."""
    tracer = active_tracer()
    return tracer if isinstance(tracer, SizeTracer) and is_asked_by_user(sys._getframe(1)) else None


def _measured(tracer: SizeTracer, function: Any, a: Any, axis: Any = None) -> Any:
    """`np.shape` or `np.size` of an array or a Variable."""
    lengths = tracer.lengths(a, a.shape)
    if function is np.shape:
        return lengths
    return math.prod(lengths if axis is None else [lengths[at] for at in np.ravel(axis)])


def _measuring(dispatcher: Callable[..., Any], at: int) -> Callable[..., Any]:
    """Wrap what gets NumPy's function as argument `at`, and ends with that one's arguments."""

    def call(*given: Any) -> Any:
        function, (args, keywords) = given[at], given[-2:]
        if function is np.shape or function is np.size:
            is_array = issubclass(type(args[0] if args else keywords["a"]), Variable | ArrayProxy)
            if is_array and (tracer := _tracer_of_users_request()):
                return _measured(tracer, function, *args, **keywords)
        return dispatcher(*given)

    return call


def _members(kind: type[Any]) -> dict[str, Any]:
    """What a class has in place of the members that tell its lengths."""
    own = vars(kind).get("shape")

    def real_shape(self: Any) -> Shape:
        shape: Shape = self._array.shape if own is None else own.fget(self)
        return shape

    def shape(self: Any) -> Shape:
        tracer = _tracer_of_users_call()
        return tracer.lengths(self, real_shape(self)) if tracer else real_shape(self)

    def size(self: Any) -> int:
        tracer = _tracer_of_users_call()
        return math.prod(tracer.lengths(self, real_shape(self)) if tracer else real_shape(self))

    def length(self: Any) -> int:
        if not (first := real_shape(self)[:1]):
            raise TypeError("len() of unsized object")
        tracer = _tracer_of_users_request()
        if tracer and type(tracer.lengths(self, first)[0]) is ArrayProxy:
            tracer.refuse("loops over an axis that varies", "Compute on the whole array")
        return first[0]

    def layout(self: Any, name: str) -> Any:
        tracer = _tracer_of_users_call()
        if tracer and ArrayProxy in map(type, tracer.lengths(self, real_shape(self))):
            tracer.refuse(f"reads `{name}` of an array whose size varies", "Use its `shape`")
        member = originals[name]
        return getattr(self._value, name) if member is None else member.__get__(self)

    originals = {name: getattr(kind, name, None) for name in ("nbytes", "strides")}
    names = [name for name, x in originals.items() if x is not None or kind is ArrayProxy]
    members = {name: property(functools.partial(layout, name=name)) for name in names}
    setter = getattr(own, "fset", None)
    return members | {"shape": property(shape, setter), "size": property(size), "__len__": length}


def _len(thing: Any, /) -> Any:
    """Python's own `len` gives nothing but an integer."""
    is_array = issubclass(type(thing), Variable | ArrayProxy) and thing.ndim
    if is_array and (tracer := _tracer_of_users_call()):
        return tracer.lengths(thing, thing.shape[:1])[0]
    return builtins.len(thing)


def _stand_in(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy does not let a proxy take over the calls that make arrays from numbers."""

    def call(*args: Any, **keywords: Any) -> Any:
        given = list(numpy_calls.leaves((args, tuple(keywords.values()))))
        tracer, first = _tracer_of_users_call(), args[0] if args else None
        if tracer is None or not any(tracer.follows(x) or type(x) is ArrayProxy for x in given):
            return function(*args, **keywords)
        if name == "prod" and type(first) in (tuple, list) and len(args) + len(keywords) == 1:
            return math.prod(args[0]) if not any(map(np.ndim, args[0])) else function(first)
        if any(issubclass(type(x), Variable) for x in given):  # whose ops are recorded
            return function(*args, **keywords)
        is_mirror = str(function.__module__).startswith(PACKAGE)
        return numpy_calls.computed(getattr(np, name) if is_mirror else function, args, keywords)

    return call


class _ArrayModule(types.ModuleType):
    """NumPy or CuPy as the model sees it. Other code and other threads get the real functions."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        is_replaced = name in (*_CREATING, *_CONVERTING, "prod")
        return _stand_in(name, found) if is_replaced and _tracer_of_users_call() else found


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    had_own = name == "__class__" or name in vars(owner)
    old = type(owner) if name == "__class__" else vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old) if had_own else delattr(owner, name)


@contextlib.contextmanager
def standing_in(users_of_len: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Route the reading of sizes, and the making of arrays from them, to this thread's tracer."""
    with contextlib.ExitStack() as stack:
        for kind in (Variable, TracedArray, ArrayProxy):
            for name, member in _members(kind).items():
                stack.enter_context(replaced(kind, name, member))
        for kind in (Variable, ArrayProxy):
            measuring = _measuring(kind.__array_function__, 1)
            stack.enter_context(replaced(kind, "__array_function__", measuring))
        stack.enter_context(replaced(dispatch, "call", _measuring(dispatch.call, 0)))
        for module in map(sys.modules.get, ("numpy", "cupy", f"{PACKAGE}.numpy")):
            if type(module) is types.ModuleType:
                stack.enter_context(replaced(module, "__class__", _ArrayModule))
        for namespace in users_of_len:
            if namespace.setdefault("len", _len) is _len:
                stack.callback(namespace.pop, "len")
        yield
