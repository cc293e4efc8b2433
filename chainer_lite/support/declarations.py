"""What our modules declare about themselves, so that no code depends on where a file lies.

A declaration is a global of a module. One in a package's `__init__.py` holds for every module
inside that does not make its own, and stands above the imports, since those may ask for it.

`__capture__` tells `compile` how to treat the module's code while it traces a call.

- "watched", the default: its bytecode is followed like a user's, to find the state that it uses.
- "trusted": it reads only its arguments and the settings, and tells the tracer of all else.
- "relay": trusted, and an array that it asks for is meant for whoever called it.

`__provides__` names the kind of built-in classes that the module defines, such as "links".
"""

from __future__ import annotations

import functools
import sys

PACKAGE = __name__.partition(".")[0]


def is_our_module(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE


def is_ours(thing: object) -> bool:
    """Tell whether this package defines a class or a function."""
    return is_our_module(str(getattr(thing, "__module__", "")))


def declared(module: str, name: str) -> str | None:
    """The declaration `name` of one of our modules, or of the nearest package around it."""
    if not is_our_module(module):
        return None
    value: str | None = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    package = module.rpartition(".")[0]
    return value if value or package in (PACKAGE, "") else declared(package, name)


@functools.lru_cache(maxsize=1024)
def provides(module: str, kind: str) -> bool:
    """Tell whether a module is one that defines our built-in classes of a kind."""
    return declared(module, "__provides__") == kind
