"""Helpers for users' tests. They work under pytest and under unittest."""

from chainer_lite.gradient_check import assert_allclose
from chainer_lite.testing import array, attr, backend, condition
from chainer_lite.testing.backend import BackendConfig, inject_backend_tests
from chainer_lite.testing.function_case import FunctionTestCase, FunctionTestError
from chainer_lite.testing.helper import assert_warns, run_module, with_requires
from chainer_lite.testing.link_case import (
    InitializerArgument,
    LinkInitializersTestCase,
    LinkTestCase,
    LinkTestError,
)
from chainer_lite.testing.mock_trainer import get_trainer_with_mock_updater
from chainer_lite.testing.parameterized import (
    from_pytest_parameterize,
    parameterize,
    parameterize_pytest,
    product,
    product_dict,
)
from chainer_lite.testing.random import fix_random
from chainer_lite.testing.round_trip import save_and_load, save_and_load_hdf5, save_and_load_npz
from chainer_lite.testing.unary_math import unary_math_function_unittest

__all__ = [
    "BackendConfig",
    "FunctionTestCase",
    "FunctionTestError",
    "InitializerArgument",
    "LinkInitializersTestCase",
    "LinkTestCase",
    "LinkTestError",
    "array",
    "assert_allclose",
    "assert_warns",
    "attr",
    "backend",
    "condition",
    "fix_random",
    "from_pytest_parameterize",
    "get_trainer_with_mock_updater",
    "inject_backend_tests",
    "parameterize",
    "parameterize_pytest",
    "product",
    "product_dict",
    "run_module",
    "save_and_load",
    "save_and_load_hdf5",
    "save_and_load_npz",
    "unary_math_function_unittest",
    "with_requires",
]
