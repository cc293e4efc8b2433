"""Printing what each op is given."""

from __future__ import annotations

import sys
from typing import Any, TextIO

from chainer_lite.autograd.hooks import FunctionHook
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array


class PrintHook(FunctionHook):
    """Before each op, prints the shape, dtype, mean and standard deviation of its inputs.

    In the backward pass it also prints the outputs' gradients, and an input that was not retained
    shows as '(removed)'. `end`, `file` and `flush` are those of `print`. `sep` is inert.
    """

    name = "PrintHook"

    def __init__(
        self, sep: str | None = None, end: str = "\n", file: TextIO = sys.stdout, flush: bool = True
    ) -> None:
        self.sep = sep
        self.end = end
        self.file = file
        self.flush = flush

    def forward_preprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        self._print(_describe_call(function, in_data, "(none)"))

    def backward_preprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        call = _describe_call(function, in_data, "(removed)")
        self._print([*call, "output gradient", *_describe(out_grad, "(none)")])

    def _print(self, parts: list[str]) -> None:
        for part in parts:
            print(part, end=self.end, file=self.file)
        if self.flush and hasattr(self.file, "flush"):
            self.file.flush()


def _describe_call(function: Any, in_data: tuple[Array, ...], missing: str) -> list[str]:
    return [f"function\t{function.label}", "input data", *_describe(in_data, missing)]


def _describe(arrays: tuple[Array | None, ...], missing: str) -> list[str]:
    return [missing if array is None else Variable(array).debug_print() for array in arrays]
