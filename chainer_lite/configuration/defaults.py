"""The settings that the package reads, with their defaults."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from chainer_lite.configuration.settings import GlobalConfig, LocalConfig, as_dict, context_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_Choice = TypeVar("_Choice")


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
global_config.autocast = None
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

# The core's own state. It is replaced and never mutated, so threads share no change.
global_config._checks_plain_types = False
global_config._function_hooks = {}
global_config._in_backward = False
global_config._backward_pass = None  # the one that is running
global_config._is_probing = False  # see `autograd/probing.py`
global_config._postponed_tangents = None  # while `jvp` transposes a graph, those of its inputs
global_config._differentiates_backward = False
global_config._needs_every_backward = False  # in the backward pass of a transform
global_config._dropped_graph = None  # inside a `jvp` that keeps no graph, what it has let go
global_config._op_patches = 0  # counts the patches of built-in ops, which outdate compiled programs
global_config._is_traced = False
global_config._link_hooks = {}
global_config._transforms = ()  # the modes of `jvp` and `vmap`, outermost first
global_config._reporters = ()
global_config._trainer_restores_settings = False
global_config._transform_constants = None  # inside a transform, its `Copies`

config = LocalConfig(global_config)
# For code that every op runs: `current_settings().train` is `config.train`, several times faster.
current_settings: Callable[[], Any] = context_of(config).get


def all_settings() -> dict[str, Any]:
    """Every setting as the caller sees it, the core's own included."""
    return as_dict(current_settings())


def is_debug() -> bool:
    """Tell whether debug mode is on."""
    return bool(config.debug)


def set_debug(debug: bool) -> None:
    """Turn debug mode on or off, for this thread or task.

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


def autocast_dtype(setting: Any) -> np.dtype[Any]:
    """The dtype that a value of `config.autocast` names."""
    with contextlib.suppress(TypeError):
        if (dtype := get_dtype(setting)).name in ("bfloat16", "float16"):
            return dtype
    raise ValueError(f"autocast takes 'bfloat16', 'float16' or None, not {setting!r}.")


def _teach_numpy_bfloat16() -> None:
    try:
        importlib.import_module("ml_dtypes")
    except ImportError as error:
        raise ImportError(
            "bfloat16 needs ml_dtypes. Install it with `pip install '.[bfloat16]'` in "
            "chainer_lite's source folder."
        ) from error
