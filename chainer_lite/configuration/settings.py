"""Where settings are kept: one table of defaults, and each thread's or task's overrides."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any, TextIO

from chainer_lite.configuration.slips import probably_meant, warn_user

UNSET: Any = object()

# These switch on the modes of `autograd/modes.py`. `_has_modes` is true wherever one of them may
# be, so that an op has to test only that.
MODE_SETTINGS = frozenset({"autocast", "debug", "_function_hooks", "_is_traced", "_transforms"})

_SYNONYMS = {
    **dict.fromkeys(["training", "is_training", "is_train", "train_mode"], "train"),
    **dict.fromkeys(["eval", "test", "inference", "learning_phase"], "train"),
    **dict.fromkeys(["backprop", "enable_backward", "enable_grad"], "enable_backprop"),
    **dict.fromkeys(["no_backprop", "no_backprop_mode", "no_grad", "volatile"], "enable_backprop"),
    **dict.fromkeys(["grad_enabled", "inference_mode", "requires_grad"], "enable_backprop"),
    **dict.fromkeys(["default_dtype", "floatx"], "dtype"),
    **dict.fromkeys(["debug_mode", "debug_nans", "detect_anomaly"], "debug"),
    "allow_tf32": "use_tf32",
}


class GlobalConfig:
    """The settings wherever they are not overridden. Any new key may be added."""

    _defaults: type

    def __init__(self) -> None:
        # Every op reads settings. With the defaults on a class and the overrides on its instance,
        # Python's own lookup finds either without a call.
        vars(self)["_defaults"] = type("Settings", (), {"__version__": 0})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._defaults, name)

    def __setattr__(self, name: str, value: Any) -> None:
        check_key(self._defaults, name)
        is_descriptor = hasattr(value, "__get__")
        setattr(self._defaults, name, staticmethod(value) if is_descriptor else value)
        self._count_change()

    def __delattr__(self, name: str) -> None:
        delattr(self._defaults, name)
        self._count_change()

    def _count_change(self) -> None:
        """`__version__` lets `compile` see at a glance that no default has changed."""
        defaults: Any = self._defaults
        defaults.__version__ += 1
        defaults._has_modes = any(getattr(defaults, name, False) for name in MODE_SETTINGS)

    def show(self, file: TextIO = sys.stdout) -> None:
        """Print every default."""
        _show(as_dict(self._defaults()), file)


class LocalConfig:
    """The settings of the running thread or asyncio task, which fall back on `global_config`.

    A new thread starts from the defaults, and a new task from the settings of its creator.
    """

    __slots__ = ("_context",)
    _context: ContextVar[Any]  # its value is replaced and never changed, since tasks share it

    def __init__(self, global_config: GlobalConfig) -> None:
        context = ContextVar("settings", default=global_config._defaults())  # noqa: B039
        object.__setattr__(self, "_context", context)

    def __getattribute__(self, name: str) -> Any:
        if name in _MEMBERS:
            return object.__getattribute__(self, name)
        return getattr(context_of(self).get(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        override(context_of(self), name, value)

    def __delattr__(self, name: str) -> None:
        if override(context_of(self), name, UNSET) is UNSET:
            raise AttributeError(f"The setting {name!r} is not overridden here.")

    def show(self, file: TextIO = sys.stdout) -> None:
        """Print every setting as the caller sees it."""
        _show(as_dict(context_of(self).get()), file)


_MEMBERS = frozenset({"__class__", "show"})
context_of = vars(LocalConfig)["_context"].__get__


def override(context: ContextVar[Any], name: str, value: Any) -> Any:
    """Set one override, or drop it if `value` is UNSET. Return the previous one, or UNSET."""
    settings = context.get()
    overrides = settings.__dict__.copy()
    previous = overrides.pop(name, UNSET)
    if value is not UNSET:
        overrides[name] = value
        if not hasattr(settings, name):
            check_key(type(settings), name)
    replace_overrides(context, overrides)
    return previous


def with_mode_flag(overrides: dict[str, Any]) -> dict[str, Any]:
    """Add `_has_modes` if it is due. Even an empty table of hooks counts: it may be filled."""
    if not MODE_SETTINGS.isdisjoint(overrides) and (
        "_function_hooks" in overrides or any(map(overrides.get, MODE_SETTINGS))
    ):
        overrides["_has_modes"] = True
    return overrides


def replace_overrides(context: ContextVar[Any], overrides: dict[str, Any]) -> None:
    overrides = {name: value for name, value in overrides.items() if name != "_has_modes"}
    settings = type(context.get())()
    settings.__dict__ = with_mode_flag(overrides)
    context.set(settings)


def as_dict(settings: object) -> dict[str, Any]:
    names = [*vars(type(settings)), *vars(settings)]
    return {name: getattr(settings, name) for name in names if not name.startswith("__")}


def check_key(defaults: type, name: str) -> None:
    known = [key for key in vars(defaults) if not key.startswith("_")]
    if name in known or name.startswith("_"):
        return
    if meant := probably_meant(name, known, _SYNONYMS):
        warn_user(f"chainer_lite does not read the setting {name!r}. Did you mean {meant!r}?")


def _show(settings: dict[str, Any], file: TextIO) -> None:
    public = sorted(name for name in settings if not name.startswith("_"))
    width = max(map(len, public), default=0)
    for name in public:
        print(f"{name:{width}} {settings[name]}", file=file)
