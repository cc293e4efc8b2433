"""The functions of `numpy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axis, as_integer, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import is_float
from chainer_lite.functions.array.ordering import roll
from chainer_lite.functions.math.fourier_transforms import Fourier, Step
from chainer_lite.functions.numpy_adapters.operands import together


def steps_of(fourier: Fourier, x: Variable, s: Any, axes: Any) -> list[Step]:
    """The arguments `s` and `axes` as pairs. A length of -1 is that of the input."""
    op = fourier.name
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = [as_axis(op, axis, x.ndim) for axis in axes]
    if s is None:
        s = [x.shape[axis] for axis in axes]
        if fourier.gives_reals and s:
            s[-1] = 2 * (s[-1] - 1)
    if len(s) != len(axes):
        raise InvalidType(f"{op}: s has {len(s)} lengths, but there are {len(axes)} axes.")
    lengths = [None if n is None else as_integer(op, "s", n) for n in s]
    return [(axis, x.shape[axis] if n == -1 else n) for axis, n in zip(axes, lengths, strict=True)]


def _transform(fourier: Fourier, x: Variable, steps: list[Step]) -> Variable:
    others = steps[:-1]
    if fourier.takes_reals and len(set(others)) > len(dict(others)):
        raise InvalidType(
            f"{fourier.name}: an axis is repeated with different lengths, which NumPy's versions "
            "take in different orders. Make a call for each."
        )
    y = fourier.of(x, steps)
    # NumPy keeps 16 bits where no complex array comes between.
    return cast(y, x.dtype) if fourier.gives_reals and not others and is_float(x.dtype) else y


def _add_one_axis(name: str) -> None:
    @implements(getattr(np.fft, name))
    def adapter(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Variable:
        return _transform(Fourier(name, norm), together(a)[0], [(axis, n)])


def _add_many_axes(name: str, default_axes: tuple[int, int] | None) -> None:
    @implements(getattr(np.fft, name))
    def adapter(
        a: Any, s: Any = None, axes: Any = default_axes, norm: str | None = None
    ) -> Variable:
        fourier, (x,) = Fourier(name, norm), together(a)
        return _transform(fourier, x, steps_of(fourier, x, s, axes))


for _name in ("fft", "ifft", "rfft", "irfft"):
    _add_one_axis(_name)
    _add_many_axes(f"{_name}2", (-2, -1))
    _add_many_axes(f"{_name}n", None)
_add_one_axis("hfft")
_add_one_axis("ihfft")


def _shifted(op: str, x: Any, axes: Any, sign: int) -> Variable:
    (y,) = together(x)
    given = range(y.ndim) if axes is None else as_integers(op, "axes", axes)
    axes = tuple([as_axis(op, axis, y.ndim) for axis in given])
    return roll(y, tuple([sign * (y.shape[axis] // 2) for axis in axes]), axes)


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Variable:
    return _shifted("fftshift", x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Variable:
    return _shifted("ifftshift", x, axes, -1)


def _frequencies(cycles: Any, n: int, d: Any) -> Variable:
    (d,) = together(d)
    counts, spacing = together(d.device.send(cycles), 1 / (n * d))
    return counts * spacing


@implements(np.fft.fftfreq)
def fftfreq(n: int, d: Any = 1.0) -> Variable:
    n = as_integer("fftfreq", "n", n, least=1)
    return _frequencies((np.arange(n) + n // 2) % n - n // 2, n, d)


@implements(np.fft.rfftfreq)
def rfftfreq(n: int, d: Any = 1.0) -> Variable:
    n = as_integer("rfftfreq", "n", n, least=1)
    return _frequencies(np.arange(n // 2 + 1), n, d)
