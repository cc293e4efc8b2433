"""Derivatives and batches of functions of arrays. The public names are on the root package."""

__capture__ = "trusted"

from chainer_lite.autograd.traced import methods  # it completes TracedArray
from chainer_lite.transforms.batching import vmap
from chainer_lite.transforms.derivatives import grad, hvp, value_and_grad, vjp
from chainer_lite.transforms.forward_mode import jvp
from chainer_lite.transforms.jacobians import hessian, jacobian

__all__ = ["grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp", "vmap"]
