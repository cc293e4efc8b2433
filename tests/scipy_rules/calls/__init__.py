"""Calls that must give the same with `chainer_lite.scipy` as with SciPy, one module for each part.

A module lists them in `ROWS`. It may add arrays to the common ones in `INPUTS` and `CONSTANTS`.
"""

import importlib
import pkgutil

from tests.numpy_dispatch.calls import inputs

_MODULES = [importlib.import_module(f"{__name__}.{x.name}") for x in pkgutil.iter_modules(__path__)]

ROWS = [
    row._replace(
        inputs=inputs.INPUTS | getattr(module, "INPUTS", {}),
        constants=inputs.CONSTANTS | getattr(module, "CONSTANTS", {}),
    )
    for module in _MODULES
    for row in module.ROWS
]
