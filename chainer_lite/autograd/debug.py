"""The checks of debug mode."""

from __future__ import annotations

import pathlib
import traceback
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.configuration import config

if TYPE_CHECKING:
    from chainer_lite.autograd.function_node import FunctionNode

_PACKAGE = pathlib.Path(__file__).parents[1]


def origin(node: FunctionNode) -> str:
    """The line of the user's code that applied the node, for the end of a message."""
    for frame in reversed(node.stack or ()):
        if not pathlib.Path(frame.filename).is_relative_to(_PACKAGE):
            place = f'"{frame.filename}", line {frame.lineno}'
            return f"\n{node.label} was applied in {place}:\n    {frame.line}"
    return ""


def _has_nan(array: Array) -> bool:
    return array is not None and is_inexact(array.dtype) and bool((array != array).any())


def _checksums(arrays: Iterable[Array]) -> tuple[int, ...]:
    return tuple(0 if a is None else zlib.crc32(to_host(a).tobytes()) for a in arrays)


def after_forward(node: FunctionNode, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    node.stack = traceback.extract_stack()
    for index, array in enumerate(outputs):
        # Inside a backward pass, the op to blame is the one being differentiated.
        if not config._in_backward and _has_nan(array):
            cause = "An input already held NaN." if any(map(_has_nan, inputs)) else "No input did."
            raise RuntimeError(
                f"NaN is detected on forward computation of {node.label}: "
                f"output {index} holds NaN. {cause}{origin(node)}"
            )
    retained = [inputs[i] for i in node._retained_inputs]
    node._checksums = _checksums(retained + [outputs[i] for i in node._retained_outputs])


def before_backward(node: FunctionNode) -> None:
    if node._checksums is None:  # it was applied outside debug mode
        return
    names = [f"input {i}" for i in node._retained_inputs]
    names += [f"output {i}" for i in node._retained_outputs]
    retained = [*(node.inputs[i]._data for i in node._retained_inputs), *node._output_arrays]
    for name, then, now in zip(names, node._checksums, _checksums(retained), strict=True):
        if then != now:
            raise RuntimeError(
                f"{node.label}: {name} was changed between the forward and backward passes, so "
                f"its gradient would be wrong. Copy an array before reusing it.{origin(node)}"
            )


def after_backward(node: FunctionNode, indexes: Sequence[int], gradients: Sequence[Array]) -> None:
    for index, gradient in zip(indexes, gradients, strict=True):
        if _has_nan(gradient):
            raise RuntimeError(
                f"NaN is detected on backward computation of {node.label}: "
                f"the gradient of input {index} holds NaN.{origin(node)}"
            )
