"""Settings: process-wide defaults, which each thread and asyncio task can override for itself."""

__capture__ = "trusted"

from chainer_lite.configuration.defaults import (
    all_settings,
    config,
    current_settings,
    get_dtype,
    global_config,
    is_debug,
    mixed16,
    set_debug,
)
from chainer_lite.configuration.scopes import (
    autocast,
    force_backprop_mode,
    no_backprop_mode,
    using_config,
)
from chainer_lite.configuration.settings import GlobalConfig, LocalConfig

__all__ = [
    "GlobalConfig",
    "LocalConfig",
    "all_settings",
    "autocast",
    "config",
    "current_settings",
    "force_backprop_mode",
    "get_dtype",
    "global_config",
    "is_debug",
    "mixed16",
    "no_backprop_mode",
    "set_debug",
    "using_config",
]
