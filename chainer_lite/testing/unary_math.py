"""A whole test class for a function of each element, in one line."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.function import Function
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends import cuda
from chainer_lite.gradient_check import assert_allclose, check_backward, check_double_backward
from chainer_lite.testing import attr, variants
from chainer_lite.testing.checked_case import Arrays, Options, random_like
from chainer_lite.testing.parameterized import parameterize, product

_CASES = product({"dtype": [np.float16, np.float32, np.float64], "shape": [(3, 2), ()]})
# Chainer's, so that a suite passes and fails as it did there.
_TOLERANCES = {"atol": 1e-4, "rtol": 1e-4}
_FLOAT16_FORWARD = {"atol": 2**-10, "rtol": 2**-10}
_FLOAT16_BACKWARD = {"eps": 2**-4, "atol": 2**-4, "rtol": 2**-4}


def _uniform_data(shape: tuple[int, ...], dtype: Any) -> Arrays:
    return random_like((np.empty(shape, dtype),) * 3)


def _numpy_namesake(name: str) -> Callable[..., Any]:
    if not hasattr(np, name):
        raise ValueError(f"NumPy has no function {name!r} to compare with. Give func_expected.")
    function: Callable[..., Any] = getattr(np, name)
    return function


def _on_both_devices(name: str, check: Callable[..., None]) -> dict[str, Any]:
    def on_cpu(self: Any) -> None:
        check(self, self.x, self.gy, self.ggx)

    def on_gpu(self: Any) -> None:
        check(self, *cuda.to_gpu((self.x, self.gy, self.ggx)))

    return {f"test_{name}_cpu": on_cpu, f"test_{name}_gpu": attr.gpu(on_gpu)}


def unary_math_function_unittest(
    func: Any,
    func_expected: Callable[..., Any] | None = None,
    label_expected: str | None = None,
    make_data: Callable[..., Arrays] | None = None,
    is_linear: bool | None = None,
    forward_options: Options | None = None,
    backward_options: Options | None = None,
    double_backward_options: Options | None = None,
) -> variants.Decorator:
    """Fill a TestCase with tests of `func` and its derivatives, on each device and float dtype.

    Values must match `func_expected(x, dtype=dtype)`, by default NumPy's function of the same
    name. `make_data(shape, dtype)` returns x and the gradients gy and ggx, by default uniform in
    [-1, 1]. With `is_linear`, the second derivative is tested on the square of `func`. The options
    go to `assert_allclose`, `check_backward` and `check_double_backward`.

    `label_expected` is the label that the op must have. `func` may be an old-style Function, which
    has no second derivative, and whose label is by default its class's name in lower case.
    """
    is_old_style = isinstance(func, Function)
    name = type(func).__name__.lower() if is_old_style else getattr(func, "__name__", repr(func))
    reference = func_expected or _numpy_namesake(name)
    label = label_expected or (name if is_old_style else None)

    def apply(x: Variable) -> Any:
        return (copy.copy(func) if is_old_style else func)(x)  # a Function is applied only once

    def options(self: Any, given: Options | None, for_float16: Options) -> Options:
        if given is not None:
            return given
        return for_float16 if self.dtype == np.float16 else _TOLERANCES

    def forward(self: Any, x: Any, *_: Any) -> None:
        y = apply(Variable(x))
        if (y.dtype, y.shape) != (x.dtype, x.shape):
            self.fail(f"x is {x.dtype} of shape {x.shape}, but y is {y.dtype} of shape {y.shape}.")
        expected = reference(self.x, dtype=self.dtype)
        assert_allclose(y, expected, **options(self, forward_options, _FLOAT16_FORWARD))

    def backward(self: Any, x: Any, gy: Any, _: Any) -> None:
        check_backward(apply, x, gy, **options(self, backward_options, _FLOAT16_BACKWARD))

    def double_backward(self: Any, *arrays: Any) -> None:
        function = (lambda x: apply(x) ** 2) if is_linear else apply
        chosen = options(self, double_backward_options, _FLOAT16_BACKWARD)
        check_double_backward(function, *arrays, **chosen)

    def test_label(self: Any) -> None:
        if (actual := apply(Variable(self.x)).creator.label) != label:
            self.fail(f"The label is {actual!r}, not {label!r}.")

    def add_tests(cls: Any) -> Any:
        own_setup = cls.setUp

        def setup(self: Any) -> None:
            data = (make_data or _uniform_data)(self.shape, self.dtype)
            # An old-style Function needs no ggx.
            self.x, self.gy, self.ggx, *_ = *map(np.asarray, data), None
            own_setup(self)

        members = {"setUp": setup, **_on_both_devices("forward", forward)}
        members |= _on_both_devices("backward", backward)
        if not is_old_style:
            members |= _on_both_devices("double_backward", double_backward)
        if label is not None:
            members["test_label"] = test_label
        for member_name, member in members.items():
            setattr(cls, member_name, member)
        return cls

    return lambda target: parameterize(*_CASES)(variants.decorate(target, add_tests))
