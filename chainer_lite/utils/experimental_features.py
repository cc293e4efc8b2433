"""Warning of APIs that may still change."""

from __future__ import annotations

import sys
import warnings


def experimental(api_name: str) -> None:
    """Give a FutureWarning that `api_name` is experimental. Call it from that API.

    Setting `chainer_lite.disable_experimental_feature_warning = True` silences it.
    """
    root_package = sys.modules[__name__.partition(".")[0]]  # users set the flag there
    if not getattr(root_package, "disable_experimental_feature_warning", False):
        message = f"{api_name} is experimental. Its interface may change."
        warnings.warn(message, FutureWarning, stacklevel=2)
