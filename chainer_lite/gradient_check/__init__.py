"""Checking derivatives against finite differences, and proving whole ops and links."""

from chainer_lite.gradient_check.allclose import assert_allclose
from chainer_lite.gradient_check.checks import check_backward, check_double_backward
from chainer_lite.gradient_check.numerical import NondifferentiableError, numerical_grad
from chainer_lite.gradient_check.op_checks import OpCheckError, OpReport, check_op

__all__ = [
    "NondifferentiableError",
    "OpCheckError",
    "OpReport",
    "assert_allclose",
    "check_backward",
    "check_double_backward",
    "check_op",
    "numerical_grad",
]
