"""Type aliases that have nothing to do with arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

AnyFunction: TypeAlias = Callable[..., Any]
