"""Calls that must give the same with Variables as with arrays. Each is a Python expression.

Each module here may list some in `DIFFERENTIABLE` and in `WITHOUT_GRADIENT`.
"""

import importlib
import pkgutil

from tests.numpy_dispatch.calls.inputs import CONSTANTS, INPUTS

_MODULES = [importlib.import_module(f"{__name__}.{x.name}") for x in pkgutil.iter_modules(__path__)]

DIFFERENTIABLE = [call for x in _MODULES for call in getattr(x, "DIFFERENTIABLE", ())]
WITHOUT_GRADIENT = [call for x in _MODULES for call in getattr(x, "WITHOUT_GRADIENT", ())]
