"""The derivatives that are being taken right now, in any thread."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from threading import get_ident
from typing import Any, TypeVar

from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.configuration import current_settings

_Result = TypeVar("_Result")

# For each, its thread and the nodes that are known to depend on its arguments.
_running: dict[object, tuple[int, Container[VariableNode]]] = {}


def run_traced(
    function: Callable[..., Any], args: Sequence[Any], sources: Container[VariableNode]
) -> Any:
    """Call the function that is differentiated by `sources`."""
    _running[key := object()] = get_ident(), sources
    try:
        return function(*args)
    except ValueError as error:
        if type(error.__cause__) is LostDerivative:  # NumPy hides it, in `array[0] = x`
            error.args = (f"{error} {error.__cause__}",)
        raise
    finally:
        del _running[key]


def runs_elsewhere() -> bool:
    """Tell whether another thread is taking a derivative."""
    return bool(_running) and any(thread != get_ident() for thread, _ in list(_running.values()))


def leads_to_another_thread(nodes: Sequence[VariableNode]) -> bool:
    """Tell whether a value depends on what another thread is differentiating by."""
    others = [sources for thread, sources in list(_running.values()) if thread != get_ident()]
    if not others:
        return False
    reached = [*nodes, *[x for function in ancestors(nodes) for x in function.inputs]]
    return any(node in sources for node in reached for sources in others)


def is_being_differentiated(node: VariableNode) -> bool:
    """Tell whether a transform needs this value's derivative, or may."""
    return node.requires_grad and (in_transform() or leads_to_another_thread([node]))


def decided(function: Callable[..., Any], operands: Iterable[Any], result: _Result) -> _Result:
    """The result of a function with no derivative. The modes hear of it if an operand has one."""
    modes = current_settings()._transforms
    if modes and any(getattr(x, "requires_grad", False) for x in operands):
        for mode in modes:
            mode.decides(function, result)
    return result
