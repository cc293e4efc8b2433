"""SciPy's distribution objects, wrapped so that their methods notice traced values.

`compile` watches this code as it does a user's, and so sees each call on plain values.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import scipy.stats

from chainer_lite.autograd.traced.computing import adopted, has_variables
from chainer_lite.scipy.stats import rules

__capture__ = "watched"

_KINDS: tuple[Any, ...] = (
    scipy.stats.rv_continuous,
    scipy.stats.rv_discrete,
    type(scipy.stats.multivariate_normal).__base__,
)


def wrapped(name: str, value: Any) -> Any:
    """A member of `scipy.stats`, as a Distribution if it is one."""
    return Distribution(name, value) if isinstance(value, _KINDS) else value


def _named(name: str) -> Any:
    return getattr(importlib.import_module(__package__), name)


class Distribution:
    """Stands for one of SciPy's distributions, such as `norm`. Calling it freezes it."""

    _name: str
    _original: Any

    def __init__(self, name: str, original: Any) -> None:
        vars(self).update(_name=name, _original=original, __doc__=original.__doc__)
        for method, _ in inspect.getmembers(type(original), inspect.isfunction):
            if not method.startswith("_"):
                vars(self)[method] = self._method(method)
        if hasattr(original, "freeze"):
            vars(self)["freeze"] = self.__call__

    def _method(self, method: str) -> Callable[..., Any]:
        name, function = self._name, getattr(self._original, method)

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            if not has_variables(args, kwargs):
                return adopted(function(*args, **kwargs), args, kwargs)
            if rules.has_rule(name, method):
                return rules.apply(name, method, args, kwargs)
            return rules.without_rule(name, method, function, args, kwargs)

        call.__module__, call.__qualname__ = __package__, f"{name}.{method}"  # for pickle
        return call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Frozen(self._name, self._original, args, kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """SciPy's functions that take a distribution check its type."""
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _named, (self._name,)


class Frozen:
    """Stands for a distribution with its parameters fixed, which may be traced."""

    _name: str
    _family: Any
    _args: Sequence[Any]
    _kwargs: Mapping[str, Any]
    _plain: Any  # SciPy's frozen distribution. In a transform it is made only if it is needed.

    def __init__(
        self, name: str, family: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        plain = None if rules.may_be_traced(args, kwargs) else family(*args, **kwargs)
        args, kwargs = rules.frozen_arguments(name, args, kwargs)
        self._name, self._family, self._plain = name, family, plain
        self._args, self._kwargs = args, kwargs

    def _original(self, attribute: str) -> Any:
        if self._plain is None and has_variables(self._args, self._kwargs):
            self._plain = rules.without_rule(
                self._name, attribute, self._family, self._args, self._kwargs
            )
        elif self._plain is None:
            self._plain = self._family(*self._args, **self._kwargs)
        return self._plain

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = has_variables(args, kwargs)
        if rules.has_rule(self._name, method) and (
            is_traced or has_variables(self._args, self._kwargs)
        ):
            return rules.apply_frozen(self._name, method, args, kwargs, self._args, self._kwargs)
        function = getattr(self._original(method), method)
        if is_traced:
            return rules.without_rule(self._name, method, function, args, kwargs)
        return adopted(function(*args, **kwargs), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _OWN or name.startswith("__"):
            raise AttributeError(name)
        if rules.has_rule(self._name, name):
            return functools.partial(self._call, name)
        value = getattr(self._original(name), name)
        return functools.partial(self._call, name) if inspect.ismethod(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN:
            vars(self)[name] = value
        elif name == "random_state":
            self._original(name).random_state = value
        else:  # the rules would go on with the old parameters
            raise AttributeError(f"`{name}` of a frozen {self._name} is fixed. Freeze a new one.")

    def __dir__(self) -> list[str]:
        return dir(self._original("__dir__"))


_OWN = frozenset(Frozen.__annotations__)
