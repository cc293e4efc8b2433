"""Pytrees: values nested in tuples, lists and dicts. None is empty, and all else is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [map_leaves(function, part) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | tuple | list):
        parts = tree.values() if isinstance(tree, dict) else tree
        return [leaf for part in parts for leaf in leaves(part)]
    return [] if tree is None else [tree]


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """A tree of the same structure."""
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(model: Any, tree: Any) -> list[Any]:
    """The leaves of `tree`, in the order of `model`'s. A ValueError says where the two differ."""
    if isinstance(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise ValueError(f"a dict with the keys {list(model)} is needed")
        return leaves_like(list(model.values()), [tree[key] for key in model])
    if isinstance(model, tuple | list):
        if not isinstance(tree, tuple | list) or len(tree) != len(model):
            raise ValueError(f"a tuple or list of {len(model)} is needed")
        return [leaf for pair in zip(model, tree, strict=True) for leaf in leaves_like(*pair)]
    return [] if model is None else [tree]


class PrefixError(ValueError):
    """One pytree is not the top of another."""


def map_with_prefix(function: Callable[[Any, Any], Any], prefix: Any, tree: Any) -> Any:
    """Call `function(entry, subtree)` for each entry of `prefix`, in which None is an entry too."""
    if isinstance(prefix, dict):
        if not isinstance(tree, dict) or tree.keys() != prefix.keys():
            raise PrefixError(f"it has the keys {list(prefix)} for {_described(tree)}")
        return {key: map_with_prefix(function, prefix[key], part) for key, part in tree.items()}
    if isinstance(prefix, tuple | list):
        if not isinstance(tree, tuple | list) or len(tree) != len(prefix):
            raise PrefixError(f"it has {len(prefix)} entries for {_described(tree)}")
        parts = [map_with_prefix(function, *pair) for pair in zip(prefix, tree, strict=True)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return function(prefix, tree)


def _described(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return f"{len(tree)} values" if isinstance(tree, tuple | list) else "a single value"
