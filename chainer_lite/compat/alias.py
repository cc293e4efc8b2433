"""This package under the name `chainer`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from chainer_lite.compat.module_paths import Redirect, ours
from chainer_lite.compat.old_paths import PACKAGE

CHAINER_VERSION = "7.8.1"
_OLD_MODULES = "function function_node initializer link optimizer reporter serializer variable"


class _Root(ModuleType):
    """The root package, but for its name and version. Setting an attribute sets the package's."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ours(""), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(ours(""), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(ours(""), name)

    def __dir__(self) -> list[str]:
        return dir(ours(""))


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, _, rest = fullname.partition(".")
        if top == "chainermn":
            rest = f"distributed.{rest}".rstrip(".")
        elif top != "chainer" or not rest:
            return None
        own_name = f"{PACKAGE}.{rest}"
        if own_name not in sys.modules and not importlib.util.find_spec(own_name):
            return None
        return ModuleSpec(fullname, Redirect(rest))


def install() -> None:
    """Make `import chainer`, and each of its old submodules, give this package.

    `import chainermn` gives `distributed`. It holds for this process and its forks. Calling it
    again does nothing. It raises ImportError if real Chainer has already been imported.
    """
    present = sys.modules.get("chainer")
    if isinstance(present, _Root):
        return
    if present is not None and not hasattr(present, "_stands_for_chainer_lite"):
        raise ImportError(
            f"Real Chainer is already imported ({getattr(present, '__file__', None)}), and the two "
            "cannot share objects. Call install() before anything imports chainer."
        )
    root = _Root("chainer", ours("").__doc__)
    root.__spec__, root.__path__ = ModuleSpec("chainer", None, is_package=True), []
    root.__version__ = CHAINER_VERSION
    root.__all__ = [*ours("").__all__, *_OLD_MODULES.split()]
    sys.meta_path.insert(0, _Finder())
    sys.modules.update(chainer=root, chainerx=ours("compat.chainerx"))
