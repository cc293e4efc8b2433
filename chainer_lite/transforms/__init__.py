"""Derivatives of functions of arrays, and `compile`. The public names are on the root package."""

__capture__ = "trusted"

from chainer_lite.transforms.derivatives import hessian, hvp, jacobian, jvp, value_and_grad, vjp

__all__ = ["hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"]
