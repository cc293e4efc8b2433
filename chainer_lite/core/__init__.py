"""The graph: Variables, ops, backprop and links. Its public names are on the root package."""

# `variable` comes first: it is the way into the one import cycle.
from chainer_lite.core.variable import Variable, as_array, as_variable

# isort: split
from chainer_lite.core.backprop import backward, grad
from chainer_lite.core.chain import Chain, ChainList
from chainer_lite.core.function import Function, FunctionAdapter
from chainer_lite.core.function_node import FunctionNode
from chainer_lite.core.hooks import FunctionHook, LinkHook
from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.reporter import Reporter, get_current_reporter, report, report_scope
from chainer_lite.core.sequential import Sequential
from chainer_lite.core.summary import DictSummary, Summary
from chainer_lite.core.variable_node import VariableNode

__all__ = [
    "Chain",
    "ChainList",
    "DictSummary",
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "Link",
    "LinkHook",
    "Parameter",
    "Reporter",
    "Sequential",
    "Summary",
    "Variable",
    "VariableNode",
    "as_array",
    "as_variable",
    "backward",
    "get_current_reporter",
    "grad",
    "report",
    "report_scope",
]
