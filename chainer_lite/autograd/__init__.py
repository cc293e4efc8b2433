"""Variables, ops and backpropagation. The public names are on the root package."""

__capture__ = "trusted"

from chainer_lite.autograd import operators  # it completes Variable
from chainer_lite.autograd.backprop import backward, grad
from chainer_lite.autograd.function import Function, FunctionAdapter
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.hooks import FunctionHook, LinkHook
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.autograd.variable_node import VariableNode

__all__ = [
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "LinkHook",
    "Variable",
    "VariableNode",
    "as_array",
    "as_variable",
    "backward",
    "grad",
]
