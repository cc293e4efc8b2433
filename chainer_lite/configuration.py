"""Settings: process-wide defaults, which each thread can override for itself."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_Choice = TypeVar("_Choice")


class LocalConfig(threading.local):
    """One thread's settings. A key that the thread has not set reads from `global_config`."""

    def __new__(cls, global_config: GlobalConfig) -> LocalConfig:
        return super().__new__(global_config._defaults, global_config)  # type: ignore[call-arg]

    def __init__(self, global_config: GlobalConfig) -> None:
        pass

    def show(self, file: TextIO = sys.stdout) -> None:
        """Print every setting as this thread sees it."""
        _show(self, [*vars(type(self)), *vars(self)], file)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class GlobalConfig:
    """The settings of every thread that has not overridden them. Any new key may be added."""

    _defaults: type[LocalConfig]

    def __init__(self) -> None:
        # Every op reads settings. As class attributes, the defaults are found without a call.
        vars(self)["_defaults"] = type("LocalConfig", (LocalConfig,), {})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._defaults, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_descriptor = hasattr(value, "__get__")
        setattr(self._defaults, name, staticmethod(value) if is_descriptor else value)

    def __delattr__(self, name: str) -> None:
        delattr(self._defaults, name)

    def show(self, file: TextIO = sys.stdout) -> None:
        """Print every default."""
        _show(self, list(vars(self._defaults)), file)


def _show(settings: object, names: list[str], file: TextIO) -> None:
    public = sorted({name for name in names if not name.startswith("_")})
    width = max(map(len, public), default=0)
    for name in public:
        print(f"{name:{width}} {getattr(settings, name)}", file=file)


class _Mixed16:
    """The dtype setting that means float16, with float32 where precision matters."""

    dtype = np.dtype(np.float16)

    def __repr__(self) -> str:
        return "dtype('mixed16')"

    def __reduce__(self) -> str:
        return "mixed16"


mixed16 = _Mixed16()


def _from_environment(key: str, default: str, choices: Mapping[str, _Choice]) -> _Choice:
    variable = f"CHAINER_{key.upper()}"
    text = os.environ.get(variable) or default
    if text not in choices:
        raise ValueError(f"{variable} is {text!r}, but must be one of: {', '.join(choices)}.")
    return choices[text]


def _flag(key: str, default: bool) -> bool:
    return _from_environment(key, str(int(default)), {"0": False, "1": True})


def _mode(key: str, default: str, *others: str) -> str:
    return _from_environment(key, default, {mode: mode for mode in (default, *others)})


_DTYPES = {name: np.dtype(name) for name in ("float16", "float32", "float64")}

global_config = GlobalConfig()
global_config.debug = _flag("debug", False)
global_config.dtype = _from_environment(
    "dtype", "float32", {**_DTYPES, "bfloat16": "bfloat16", "mixed16": mixed16}
)
global_config.enable_backprop = True
global_config.in_recomputing = False
global_config.keep_graph_on_report = _flag("keep_graph_on_report", False)
global_config.train = True
global_config.type_check = _flag("type_check", True)
global_config.use_numba = _mode("use_numba", "auto", "never")
global_config.use_static_graph = True
global_config.use_tf32 = _flag("use_tf32", False)
global_config.warn_nondeterministic = False

# Inert: programs may set and read these, and nothing depends on them.
global_config.autotune = False
global_config.cudnn_deterministic = False
global_config.cudnn_fast_batch_normalization = False
global_config.lazy_grad_sum = False
global_config.use_cudnn = _mode("use_cudnn", "auto", "always", "never")
global_config.use_cudnn_tensor_core = "auto"
global_config.use_ideep = "never"

# Per-thread state of the core. It is replaced and never mutated, so threads share no change.
global_config._checks_plain_types = False
global_config._function_hooks = {}
global_config._in_backward = False
global_config._differentiates_backward = False
global_config._link_hooks = {}
global_config._reporters = ()
global_config._transform_constants = None  # inside a transform, a dict of its own

config = LocalConfig(global_config)


_UNSET = object()


class _Setting(contextlib.ContextDecorator):
    """A class, because a generator costs every backward pass several microseconds."""

    def __init__(self, name: str, value: Any, config: LocalConfig) -> None:
        self._name, self._value, self._config = name, value, config
        self._previous: list[Any] = []

    def _recreate_cm(self) -> _Setting:  # a decorated function may run in several threads
        return _Setting(self._name, self._value, self._config)

    def __enter__(self) -> None:
        overrides = self._config.__dict__
        self._previous.append(overrides.get(self._name, _UNSET))
        overrides[self._name] = self._value

    def __exit__(self, *exception: object) -> None:
        previous = self._previous.pop()
        if previous is _UNSET:
            self._config.__dict__.pop(self._name, None)
        else:
            self._config.__dict__[self._name] = previous


def using_config(name: str, value: Any, config: LocalConfig = config) -> _Setting:
    """Change one setting for this thread, inside a `with` block or a decorated function."""
    return _Setting(name, value, config)


def no_backprop_mode() -> _Setting:
    """Build no graph inside this context, which saves memory in inference."""
    return using_config("enable_backprop", False)


def force_backprop_mode() -> _Setting:
    """Build the graph inside this context, even within `no_backprop_mode`."""
    return using_config("enable_backprop", True)


def is_debug() -> bool:
    """Tell whether this thread is in debug mode."""
    return bool(config.debug)


def set_debug(debug: bool) -> None:
    """Turn this thread's debug mode on or off.

    Debug mode raises when an op produces NaN or a retained array changes before backward.
    """
    config.debug = debug


def get_dtype(
    dtype: DTypeLike | None = None, map_mixed16: DTypeLike | None = None
) -> np.dtype[Any]:
    """Resolve a dtype: None means `config.dtype`, and `mixed16` means `map_mixed16` or float16."""
    chosen = config.dtype if dtype is None else dtype
    if chosen is mixed16:
        chosen = np.float16 if map_mixed16 is None else map_mixed16
    if type(chosen) is str and chosen == "bfloat16":
        _teach_numpy_bfloat16()
    return np.dtype(chosen)


def _teach_numpy_bfloat16() -> None:
    try:
        importlib.import_module("ml_dtypes")
    except ImportError as error:
        raise ImportError(
            "bfloat16 needs ml_dtypes. Install it with `pip install '.[bfloat16]'` in "
            "chainer_lite's source folder."
        ) from error
