"""SciPy's cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import as_axis, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex, working_dtype
from chainer_lite.functions.math.fourier_transforms import (
    Fourier,
    Step,
    as_length,
    as_norm,
    resized,
)
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.signal import cosines
from chainer_lite.kernels.signal.cosines import TRANSPOSED_TYPE, CosineOrSine
from chainer_lite.scipy.fft.fourier import steps_of

_INVERSE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class RealToReal(LinearOp):
    transform: CosineOrSine
    transposed: bool

    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, x: Array) -> Array:
        return cosines.transform(x, self.transform, self.transposed)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (RealToReal(self.transform, not self.transposed).of(gy),)


def _transform(
    op: str,
    x: Variable,
    kind: int,
    steps: list[Step],
    norm: str | None,
    workers: int | None,
    orthogonalize: bool | None,
) -> Variable:
    if x.xp is not np:
        raise NotImplementedError(f"scipy.fft.{op} has no derivative on a GPU.")
    if not steps:
        raise InvalidType(f"{op}: there is no axis to transform (x: {x.shape}).")
    check_choice(op, "type", kind, *TRANSPOSED_TYPE)
    norm, name = as_norm(op, norm), op.removeprefix("i").removesuffix("n")
    if op.startswith("i"):
        kind, norm = TRANSPOSED_TYPE[kind], _INVERSE_NORM[norm]
    orthogonalize = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    if is_complex(x.dtype) and orthogonalize != (norm == "ortho"):
        raise InvalidType(
            f"{op}: SciPy ignores `orthogonalize` for complex input. Transform the real and the "
            "imaginary part separately."
        )
    x = cast(x, working_dtype(x.dtype))
    for given, n in steps:
        axis = as_axis(op, given, x.ndim)
        x = resized(x, axis, as_length(op, n, x.shape[axis]))
        if (name, kind, x.shape[axis]) == ("dct", 1, 1):
            raise InvalidType(f"{op}: type 1 needs at least 2 points, but axis {axis} has 1.")
        transform = CosineOrSine(name, kind, axis - x.ndim, norm, orthogonalize, workers)
        x = RealToReal(transform, transposed=False).of(x)
    return x


def _add(name: str) -> None:
    @implements(getattr(scipy.fft, name))
    def along_one_axis(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Variable:
        return _transform(name, together(x)[0], type, [(axis, n)], norm, workers, orthogonalize)

    @implements(getattr(scipy.fft, f"{name}n"))
    def along_many_axes(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Variable:
        op, (x,) = f"{name}n", together(x)
        steps = steps_of(Fourier(op, norm), x, s, axes)
        return _transform(op, x, type, steps, norm, workers, orthogonalize)


for _name in ("dct", "idct", "dst", "idst"):
    _add(_name)
