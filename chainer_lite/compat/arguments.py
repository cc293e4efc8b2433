"""`utils.argument`, with which old code reads its own **kwargs."""

from __future__ import annotations

import sys
from typing import Any


def check_unexpected_kwargs(kwargs: dict[str, Any], **unexpected: str) -> None:
    """Raise a ValueError with the given message if one of these keywords is present."""
    for name, message in unexpected.items():
        if name in kwargs:
            raise ValueError(message)


def _refuse_any(kwargs: dict[str, Any]) -> None:
    if kwargs:
        caller, names = sys._getframe(2).f_code.co_name, ", ".join(map(repr, sorted(kwargs)))
        raise TypeError(f"{caller}() does not take the keywords {names}.")


def assert_kwargs_empty(kwargs: dict[str, Any]) -> None:
    _refuse_any(kwargs)


def parse_kwargs(
    kwargs: dict[str, Any], *name_and_values: tuple[str, Any], **unexpected: str
) -> tuple[Any, ...]:
    """Take the value of each (name, default) out of `kwargs`. Any other keyword is an error."""
    values = tuple([kwargs.pop(name, default) for name, default in name_and_values])
    check_unexpected_kwargs(kwargs, **unexpected)
    _refuse_any(kwargs)
    return values
