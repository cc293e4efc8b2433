"""Pairing the parts of two models of the same structure, for `copyparams` and `addgrads`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.backends.arrays import is_array, to_host
from chainer_lite.model.overlap import contradicted
from chainer_lite.model.parameter import Parameter

if TYPE_CHECKING:
    from chainer_lite.model.link import Link

Persistent = tuple[str, "Link", str, Any]  # a path, its link, its name and the source's value


def are_equal(first: Any, second: Any) -> bool:
    """Whether two arrays or plain values are the same, on whatever devices. NaN equals NaN."""
    if first is second:
        return True
    a, b = to_host(first), to_host(second)
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b))))


def _storage(param: Parameter) -> int:
    return id(param if param._array is None else param._array)


def _is_overridden(link: Link, method: str) -> bool:
    return sum(method in vars(base) for base in type(link).__mro__) > 1


def _direct_params(link: Link) -> dict[str, Parameter]:
    """The link's own, and any that only its own `namedparams` knows of."""
    params = dict(link._own_params())
    if _is_overridden(link, "namedparams"):
        inner = {param for child in link.children() for _, param in child.namedparams()}
        params |= {path[1:]: param for path, param in link.namedparams() if param not in inner}
    return params


class Match:
    """What `method` of `target` takes from `source`. Making one checks that, and changes nothing.

    The paths in its errors count a Sequential's links by position.
    """

    def __init__(self, target: Link, source: Link, method: str) -> None:
        self._method = method
        self._links: list[tuple[str, Link, Link]] = []
        self._missing: dict[Parameter, str] = {}
        self._unmatched: dict[str, Link] = {}
        self._overriding: dict[tuple[int, int], tuple[Link, Link]] = {}
        # A tied parameter can have several sources. Each comes with its path.
        self.params: dict[Parameter, dict[Parameter, str]] = {}
        self._add("", target, source)
        # The outermost descendants that define the method their own way, each with its source.
        self.overriding = list(self._overriding.values())
        theirs = {param for child, _ in self.overriding for param in child.params()}
        # Parameters that share an array have one value, but each has its own gradient.
        identity = _storage if method == "copyparams" else id
        found = set(map(identity, [*self.params, *theirs]))
        for param, path in self._missing.items():
            if identity(param) not in found:
                raise KeyError(f"The other link has no parameter {path}.")
        self.params = {param: x for param, x in self.params.items() if param not in theirs}

    def _add(self, path: str, target: Link, source: Link) -> None:
        self._links.append((path, target, source))
        self._add_params(path, target, source)
        others = dict(source._children_by_position())
        for name, child in target._children_by_position():
            if name not in others:
                self._missing |= {p: f"{path}/{name}{inner}" for inner, p in child.namedparams()}
                self._unmatched[f"{path}/{name}"] = child
            elif _is_overridden(child, self._method):
                other = others.pop(name)
                self._overriding[id(child), id(other)] = child, other
            else:
                self._add(f"{path}/{name}", child, others.pop(name))
        for name, other in others.items():
            for inner, _ in other.namedparams():
                self._check_unused(f"{path}/{name}{inner}", target)

    def _add_params(self, path: str, target: Link, source: Link) -> None:
        others = _direct_params(source)
        for name, param in _direct_params(target).items():
            if (other := others.pop(name, None)) is None:
                self._missing[param] = f"{path}/{name}"
                continue
            if param.array is not None and other.array is not None and param.shape != other.shape:
                raise ValueError(
                    f"{path}/{name} has shape {param.shape} here but {other.shape} there."
                )
            self.params.setdefault(param, {})[other] = f"{path}/{name}"
        for name in others:
            self._check_unused(f"{path}/{name}", target)

    def _check_unused(self, path: str, target: Link) -> None:
        if target._is_layer():
            raise ValueError(
                f"{self._method}: the other link has the parameter {path}, and this one has not. "
                "Is it another kind of layer? Parameters have `copydata` and `addgrad` too."
            )

    def persistent_values(self) -> list[Persistent]:
        matched = {id(target) for _, target, _ in self._links}
        for path, child in self._unmatched.items():
            if any(link._persistent and id(link) not in matched for link in child.links()):
                raise KeyError(f"The other link has no link {path}.")
        return [
            (f"{path}/{name}", target, name, getattr(source, name))
            for path, target, source in self._links
            for name in sorted(target._persistent)
        ]

    def check_ties(self, persistent: list[Persistent]) -> None:
        """Raise if two different values would be copied to one place."""
        first: dict[object, tuple[str, Any]] = {}
        for place, path, value in self._copies(persistent):
            other_path, other = first.setdefault(place, (path, value))
            if not are_equal(other, value):
                raise ValueError(
                    f"{self._method}: {other_path} and {path} are tied here, but differ in the "
                    "other link."
                )
        arrays = {path: (target, value) for target, path, value in self._arrays(persistent)}
        targets = {path: target for path, (target, _) in arrays.items()}
        if shared := contradicted(targets, lambda path: arrays[path][1]):
            raise ValueError(
                f"{self._method}: {shared} is tied here to another array, through a view, but they "
                "differ in the other link."
            )

    def _arrays(self, persistent: list[Persistent]) -> Iterator[tuple[Any, str, Any]]:
        copies = [
            (p._array, path, x._array) for p, xs in self.params.items() for x, path in xs.items()
        ]
        copies += [(getattr(target, name), path, value) for path, target, name, value in persistent]
        for target, path, value in copies:
            if is_array(target) and is_array(value) and target.shape == value.shape:
                yield target, path, value

    def _copies(self, persistent: list[Persistent]) -> Iterator[tuple[object, str, Any]]:
        for param, sources in self.params.items():
            for source, path in sources.items():
                if source._array is not None:
                    yield _storage(param), path, source._array
        for path, target, name, value in persistent:
            current = getattr(target, name)
            if is_array(value):
                yield id(current) if is_array(current) else (id(target), name), path, value
