"""Telling, when training has ended, of a key that an extension waited for in vain."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Collection, Iterable


def warn_of_misspelt_keys(who: object, wanted: Collection[str], seen: Iterable[str]) -> None:
    """Warn of each wanted key that never came, if one like it came and is not wanted itself.

    Before the end, a key may yet come. And one that is like no other may be optional.
    """
    came = set(seen)
    others = sorted(key for key in came.difference(wanted) if isinstance(key, str))
    for key in wanted:
        if key in came or not isinstance(key, str):
            continue
        # A key with a further prefix, such as 'validation/', is that of a step that has not run.
        alike = [other for other in others if not key.endswith(f"/{other}")]
        meant = sorted((other for other in alike if other.endswith(f"/{key}")), key=len)
        if meant := meant or difflib.get_close_matches(key, alike, 1, cutoff=0.75):
            warnings.warn(
                f"{type(who).__name__}: {key!r} was never reported. Is {meant[0]!r} meant?",
                stacklevel=2,
            )
