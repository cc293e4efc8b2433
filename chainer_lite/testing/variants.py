"""Replacing a test class with subclasses of it, in a way that other decorators can follow."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Decorator: TypeAlias = Callable[[Any], Any]


class Variants:
    """What a class's name is bound to once its subclasses stand in for it.

    It is not a class, so that no runner collects the incomplete original.
    """

    def __init__(self, classes: list[type]) -> None:
        self.classes = classes


def derive(base: type, suffix: str, members: dict[str, Any]) -> type:
    identity = {"__module__": base.__module__, "__doc__": base.__doc__}
    return type(base)(f"{base.__name__}_{suffix}", (base,), identity | members)


def multiply(name: str, target: Any, variants_of: Callable[[type], Iterable[type]]) -> Variants:
    """Put the variants of a class, or of each of its earlier variants, into its module."""
    if not isinstance(target, type | Variants):
        raise TypeError(f"{name} decorates a test class, not a {type(target).__name__}.")
    classes = []
    for base in target.classes if isinstance(target, Variants) else [target]:
        namespace = vars(sys.modules[base.__module__])
        if namespace.get(base.__name__) is base:
            del namespace[base.__name__]
        for variant in variants_of(base):
            while variant.__name__ in namespace:  # a namesake would silently replace a test
                variant.__qualname__ = variant.__name__ = f"{variant.__name__}_"
            namespace[variant.__name__] = variant
            classes.append(variant)
    return Variants(classes)


def decorate(target: Any, *decorators: Decorator) -> Any:
    """Decorate a test or a class. Given Variants, the decorators must change classes in place."""
    if isinstance(target, Variants):
        for variant in target.classes:
            decorate(variant, *decorators)
        return target
    for decorator in decorators:
        target = decorator(target)
    return target
