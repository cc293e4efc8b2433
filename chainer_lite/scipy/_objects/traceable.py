"""The base of a subclass of SciPy's whose instances may hold traced values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ClassMethodDescriptorType
from typing import Any, ClassVar

from chainer_lite.autograd.traced.computing import adopted
from chainer_lite.scipy._objects.operands import are_plain, constants, is_called_by_scipy

__capture__ = "watched"

_OF_THE_CLASS = (staticmethod, classmethod, ClassMethodDescriptorType)


class _StandIn(type):
    """SciPy's own instances count as instances of the class that has taken their class's name."""

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type(value), vars(cls).get("_original", cls))


class Traceable(metaclass=_StandIn):
    """An instance is either plain, and then all SciPy's, or has its attributes in `_traced`.

    SciPy's own state is then left unset, so that none of its code can drop a derivative.
    """

    _original: ClassVar[Any]
    _name: ClassVar[str]
    _settable: ClassVar[tuple[str, ...]] = ()
    _traced: dict[str, Any] | None = None

    def _hold(self, **attributes: Any) -> Any:
        vars(self)["_traced"] = attributes
        return self

    def _rebuilt(self, **attributes: Any) -> Any:
        """A plain instance, of the numbers of a traced one's attributes."""
        raise NotImplementedError

    @classmethod
    def _own(cls, result: Any) -> Any:
        """A result of SciPy's, as our caller gets it."""
        return result

    def _stored(self, name: str) -> Any:
        return stored(self, name) if self._traced is None else self._traced[name]

    def _is_plain(self, *values: Any) -> bool:
        return are_plain(self._name, *values) and self._traced is None

    def _by_scipy(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call SciPy's method. It raises if the object or an argument has a derivative."""
        name = self._name if method == "__init__" else f"{self._name}.{method}"
        function = getattr(super(Traceable, _plain(name, self)), method)
        return self._own(call_scipy(name, function, args, kwargs))

    @classmethod
    def _by_scipys_class(cls, method: str, /, *args: Any, **kwargs: Any) -> Any:
        function = getattr(super(), method)
        return cls._own(call_scipy(f"{cls._name}.{method}", function, args, kwargs))

    def _check_can_change(self, what: str) -> None:
        if self._traced is not None:
            raise TypeError(
                f"{self._name}: {what} cannot change one that holds traced values. Make a new one."
            )

    def __getattr__(self, name: str) -> Any:
        if self._traced is not None and name in self._traced:
            return self._traced[name]
        kind = type(self).__name__ if self._traced is None else f"traced {type(self).__name__}"
        raise AttributeError(f"'{kind}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if self._traced is None or not (name in self._traced or hasattr(self._original, name)):
            super().__setattr__(name, value)
        elif name in self._settable:
            self._hold(**{**self._traced, name: value})
            super().__setattr__(name, value)  # a copy may have it in a slot, which comes first
        elif name not in self._traced or value is not self._traced[name]:  # as after `c *= 2`
            self._check_can_change(f"setting `{name}`")


def stored(owner: Any, name: str) -> Any:
    """An attribute, from behind any property of SciPy's, whose conversion would break a replay."""
    value = getattr(owner, f"_{name}", None)
    return getattr(owner, name) if value is None else value


def _plain(name: str, value: Any) -> Any:
    if issubclass(type(value), Traceable) and value._traced is not None:
        return value._rebuilt(**{key: constants(name, x) for key, x in value._traced.items()})
    if type(value) in (list, tuple) and Traceable in {
        base for kind in set(map(type, value)) for base in kind.__mro__
    }:
        return type(value)([_plain(name, x) for x in value])
    return constants(name, value)


def call_scipy(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = [_plain(name, x) for x in args], {k: _plain(name, x) for k, x in kwargs.items()}
    result = function(*args, **kwargs)
    return result if is_called_by_scipy() else adopted(result, args, kwargs)


def stands_for(original: Any, *special_methods: str) -> Callable[[Any], Any]:
    """Decorate a subclass. Each public method that it has no rule for then raises by name."""

    def decorate(cls: Any) -> Any:
        package = [part for part in original.__module__.split(".") if not part.startswith("_")]
        cls._original, cls._name = original, ".".join([*package, original.__name__])
        cls.__doc__ = original.__doc__
        for name in [x for x in dir(original) if x[0] != "_" or x in special_methods]:
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if not issubclass(owner, Traceable) and inspect.isroutine(getattr(original, name)):
                setattr(cls, name, _without_rule(name, getattr(original, name), vars(owner)[name]))
        return cls

    return decorate


def _without_rule(name: str, function: Any, member: Any) -> Any:
    is_of_the_class = isinstance(member, _OF_THE_CLASS)

    @functools.wraps(function, ("__doc__", "__name__"), ())
    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = owner._by_scipys_class if is_of_the_class else owner._by_scipy
        return call(name, *args, **kwargs)

    if is_of_the_class:
        del method.__wrapped__  # its signature lacks the class
    return classmethod(method) if is_of_the_class else method
