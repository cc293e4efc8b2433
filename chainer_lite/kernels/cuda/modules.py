"""Compiling and launching CUDA source. A Python int arrives as `Index`, and a float as `double`."""

from __future__ import annotations

import functools
import pathlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import DType, working_dtype

THREADS = 256  # as in common.cuh

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "bfloat16": "__nv_bfloat16",
    "float16": "__half",
    "float32": "float",
    "float64": "double",
}
_HEADERS = {"bfloat16": "#include <cuda_bf16.h>\n", "float16": "#include <cuda_fp16.h>\n"}


def c_type(dtype: DType) -> str:
    if dtype.name not in _C_TYPES:
        raise TypeError(f"GPU kernels do not take arrays of {dtype}.")
    return _C_TYPES[dtype.name]


def blocks_for(threads: int) -> int:
    return -(-threads // THREADS)


def struct(*numbers: int) -> Any:
    """An argument for a struct of `Index` fields, which is passed by value."""
    return np.array(numbers, np.int64).view(_struct_dtype(len(numbers)))[0]


@functools.cache
def _struct_dtype(length: int) -> DType:
    return np.dtype([("fields", np.int64, (length,))])


@functools.cache
def read_source(path: str) -> str:
    """The text of a file under `kernels/`."""
    return (pathlib.Path(__file__).parents[1] / path).read_text("utf-8")


class Kernel:
    """One function of a source text, which follows common.cuh. `dtypes` are all that it uses."""

    def __init__(self, name: str, source: str, working: DType, dtypes: Iterable[DType]) -> None:
        headers = "".join(sorted({_HEADERS.get(dtype.name, "") for dtype in dtypes}))
        start = f"{headers}typedef {c_type(working)} W;\n{read_source('cuda/common.cuh')}"
        self._name, self._cupy = name, load_cupy()
        self._raw = cuda.raw(start + source, name, options=("--std=c++17",))

    def __call__(self, grid: int | tuple[int, int], *arguments: Any) -> None:
        """Launch on the current stream, unless there are no blocks. None is a null pointer."""
        grid = grid if isinstance(grid, tuple) else (grid, 1)
        if grid[0]:
            self._raw(grid, (THREADS,), tuple(self._checked(arguments)))

    def _checked(self, arguments: tuple[Any, ...]) -> list[Any]:
        # CuPy would hand any pointer to the kernel, and a fault there ends the process.
        on_gpu, current = self._cupy.ndarray, self._cupy.cuda.runtime.getDevice()
        for x in arguments:
            if x.data.device_id != current if isinstance(x, on_gpu) else isinstance(x, np.ndarray):
                place = f"GPU {x.data.device_id}" if isinstance(x, on_gpu) else "the CPU"
                raise ValueError(f"{self._name} runs on GPU {current}, but an array is on {place}.")
        return [0 if x is None else x for x in arguments]


class Module:
    """Files of CUDA source under `kernels/`, compiled together for each dtype."""

    def __init__(self, *paths: str) -> None:
        self._paths = paths
        self.kernel = functools.cache(self._kernel)

    def _kernel(self, name: str, dtype: DType, prelude: str = "", **others: DType) -> Kernel:
        """`dtype` is `T` in the source, and the others have their keywords' names."""
        types = {"T": dtype, **others}
        typedefs = [f"typedef {c_type(dtype)} {letter};\n" for letter, dtype in types.items()]
        source = "".join([*typedefs, prelude, *map(read_source, self._paths)])
        return Kernel(name, source, working_dtype(dtype), types.values())
