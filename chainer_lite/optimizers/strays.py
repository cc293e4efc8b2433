"""Finding layers that a model holds but has not registered, and that would never be trained."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter


def _suspects(link: Link) -> Iterator[tuple[str, Any]]:
    """One plain attribute beside registered ones is the usual way to freeze a part, and passes."""
    is_empty = next(link.params(), None) is None
    for name, value in vars(link).items():
        if isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            yield from ((name, item) for item in items)
        elif is_empty:
            yield name, value


def warn_of_strays(model: Link) -> None:
    registered = set(model.params())
    for link in model.links():
        for name, value in _suspects(link):
            params = value.params() if isinstance(value, Link) else [value]
            if any(isinstance(param, Parameter) and param not in registered for param in params):
                warnings.warn(
                    f"{type(link).__name__}.{name} is not registered, so it will not be trained. "
                    "In a Chain, assign links inside `with self.init_scope():`, and put a list of "
                    "them in a ChainList.",
                    stacklevel=5,
                )
                return
