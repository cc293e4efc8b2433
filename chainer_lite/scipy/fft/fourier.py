"""SciPy's Fourier transforms."""

from __future__ import annotations

from typing import Any

import scipy.fft

from chainer_lite.autograd.checks import as_axes, as_integers
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.math.fourier_transforms import Fourier, Step
from chainer_lite.functions.numpy_adapters import fourier as of_numpy
from chainer_lite.functions.numpy_adapters.operands import together


def steps_of(fourier: Fourier, x: Variable, s: Any, axes: Any) -> list[Step]:
    """Unlike NumPy, SciPy takes single numbers for `s` and `axes`, and no axis twice."""
    lengths = None if s is None else as_integers(fourier.name, "s", s)
    axes = None if axes is None else as_axes(fourier.name, axes, x.ndim)
    steps = of_numpy.steps_of(fourier, x, lengths, axes)
    if s is None and steps and x.shape[axis := steps[-1][0]] == 1:
        steps[-1] = axis, 1  # one bin gives one point, and not none
    return steps


def _add_one_axis(name: str) -> None:
    @implements(getattr(scipy.fft, name))
    def adapter(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Variable:
        return Fourier(name, norm, True, workers).of(together(x)[0], [(axis, n)])


def _add_many_axes(name: str, default_axes: tuple[int, int] | None) -> None:
    @implements(getattr(scipy.fft, name))
    def adapter(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Variable:
        fourier, (x,) = Fourier(name, norm, True, workers), together(x)
        return fourier.of(x, steps_of(fourier, x, s, axes))


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _add_one_axis(_name)
    _add_many_axes(f"{_name}2", (-2, -1))
    _add_many_axes(f"{_name}n", None)
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    implements(getattr(scipy.fft, _name))(getattr(of_numpy, _name))
