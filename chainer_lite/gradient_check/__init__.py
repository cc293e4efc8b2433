"""Checking derivatives against finite differences."""

from chainer_lite.gradient_check.allclose import assert_allclose
from chainer_lite.gradient_check.checks import check_backward, check_double_backward
from chainer_lite.gradient_check.numerical import NondifferentiableError, numerical_grad

__all__ = [
    "NondifferentiableError",
    "assert_allclose",
    "check_backward",
    "check_double_backward",
    "numerical_grad",
]
