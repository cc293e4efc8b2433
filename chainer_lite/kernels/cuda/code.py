"""What happens to one element, as CUDA text, and the loops that bring the elements to it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType, is_float, working_dtype
from chainer_lite.kernels.common.loops import ArraySpec, Loop, as_table, element_steps, turns
from chainer_lite.kernels.cuda.modules import Kernel, c_type, read_source, struct

LANES = 4
MIN_ELEMENTS_TO_PACK = 4096  # fewer are not worth another compilation


def specs_of(arrays: Sequence[Array]) -> tuple[ArraySpec, ...]:
    return tuple([(x.shape, x.strides, x.dtype) for x in arrays])


def arithmetic_dtype(dtype: DType) -> DType:
    if is_float(dtype):
        return working_dtype(dtype)
    if dtype.kind == "c":
        raise TypeError(f"This GPU kernel takes real numbers, not {dtype}.")
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """Expressions of named operands. An array's element has its own type, and a scalar is a `W`."""

    name: str
    arrays: tuple[str, ...]
    scalars: tuple[str, ...]
    results: tuple[str, ...]
    statements: str = ""
    preamble: str = ""

    def device_function(self) -> str:
        """The text of `compute`, for one element. `A0`, `A1` and so on are the arrays' types."""
        parameters = [f"A{i} {array}" for i, array in enumerate(self.arrays)]
        parameters += [f"W {scalar}" for scalar in self.scalars]
        results = ", ".join([f"W({result})" for result in self.results])
        body = [*self.statements.splitlines(), f"return {{{{{results}}}}};"]
        lines = [
            f"typedef Several<W, {len(self.results)}> Results;",
            f"__device__ inline Results compute({', '.join(parameters)}) {{",
            *[f"    {line}" for line in body],
            "}\n",
        ]
        return "\n".join(lines)

    def kernel(self, name: str, text: str, working: DType, dtypes: Sequence[DType]) -> Kernel:
        """Compile a text that may call `compute`, on arrays of these dtypes."""
        typedefs = [f"typedef {c_type(dtype)} A{i};" for i, dtype in enumerate(dtypes)]
        lines = [
            read_source("cuda/nests.cuh"),
            self.preamble,
            *typedefs,
            self.device_function(),
            text,
        ]
        return Kernel(name, "\n".join(lines), working, dtypes)

    def parameters(self, arrays: int) -> str:
        pointers = [f"A{i}* array{i}" for i in range(arrays)]
        return ", ".join(pointers + [f"W scalar{i}" for i in range(len(self.scalars))])

    def call(self) -> str:
        """`compute` of one lane of the packs."""
        lanes = [f"pack{i}.lanes[lane]" for i in range(len(self.arrays))]
        return f"compute({', '.join(lanes + [f'scalar{i}' for i in range(len(self.scalars))])})"


class Packing(NamedTuple):
    """How many elements a thread takes at once, and which arrays give one element for them all."""

    lanes: int = 1
    repeated: tuple[int, ...] = ()

    def loads(self, arrays: int) -> str:
        """Statements that need `at[i]`, an offset into each array, and `left`."""
        return "\n".join(
            f"const auto pack{i} = Pack<A{i}, {self.lanes}>::"
            f"{'repeated' if i in self.repeated else 'loaded'}(array{i} + at[{i}], left);"
            for i in range(arrays)
        )

    def mapping(self, code: Code, written: Sequence[int]) -> str:
        """Statements that load, compute, and store each result in one of the arrays."""
        lines = [self.loads(len(code.arrays))]
        lines += [f"Pack<A{i}, {self.lanes}> new{i};" for i in written]
        lines += ["#pragma unroll", f"for (int lane = 0; lane < {self.lanes}; ++lane) {{"]
        lines += [f"const Results results = {code.call()};"]
        lines += [f"new{i}.lanes[lane] = A{i}(results[{k}]);" for k, i in enumerate(written)]
        return "\n".join(
            [*lines, "}", *(f"new{i}.store(array{i} + at[{i}], left);" for i in written)]
        )


def packing_for(nest: Sequence[Loop], elements: int) -> Packing:
    if elements < MIN_ELEMENTS_TO_PACK or not nest or not turns(nest):
        return Packing()
    length, steps = nest[-1]
    if length % LANES or not set(steps) <= {0, 1}:
        return Packing()
    return Packing(LANES, tuple([i for i, step in enumerate(steps) if step == 0]))


def steps_of(specs: Sequence[ArraySpec], ndim: int) -> list[Shape]:
    steps = [element_steps(shape, strides, t.itemsize, ndim) for shape, strides, t in specs]
    if None in steps:
        raise ValueError("A GPU array's strides must be whole numbers of elements.")
    return [own for own in steps if own is not None]


def as_nest(nest: Sequence[Loop], arrays: int) -> Any:
    """The `Nest` of nests.cuh."""
    return struct(*as_table(nest, arrays).ravel().tolist())
