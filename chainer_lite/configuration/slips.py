"""Warning of a user's likely slip, such as a setting whose name is almost right."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Collection, Mapping

_PACKAGE = __name__.partition(".")[0]


def warn_user(message: str) -> None:
    """Give a warning that points at the nearest line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def probably_meant(name: str, known: Collection[str], synonyms: Mapping[str, str]) -> str | None:
    """The known name that `name` misspells, or that another framework calls `name`.

    `synonyms` maps a foreign name to ours. Several candidates are separated by spaces.
    """
    meant = [own for own in synonyms.get(name, "").split() if own in known]
    meant += [own for own in sorted(known) if _is_typo(name, own)]
    return meant[0] if meant else None


def _is_typo(name: str, other: str) -> bool:
    """Whether one edit, apart from case and underscores, turns one name into the other."""
    a, b = (text.lower().replace("_", "") for text in (name, other))
    if a == b:
        return True
    if min(len(a), len(b)) < 4:  # short names all look alike
        return False
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    while a and b and a[-1] == b[-1]:
        a, b = a[:-1], b[:-1]
    is_numbered_sibling = (a + b).isdigit()  # as beta3 is to beta2
    return not is_numbered_sibling and (max(len(a), len(b)) == 1 or (len(a) == 2 and a == b[::-1]))
