"""Checking first and second derivatives against finite differences."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.backends.dtypes import is_complex, is_inexact
from chainer_lite.gradient_check.arguments import (
    as_arguments,
    as_dtype,
    as_params,
    as_subject,
    as_weights,
    on_their_device,
)
from chainer_lite.gradient_check.audit import Undecided
from chainer_lite.gradient_check.numerical import NondifferentiableError, as_tuple
from chainer_lite.gradient_check.parts import flat_values
from chainer_lite.gradient_check.settings import Settings
from chainer_lite.gradient_check.subject import (
    Subject,
    checking,
    coarsest_epsilon,
    first_outputs,
)
from chainer_lite.gradient_check.upstream import (
    UPSTREAM_FACTOR,
    are_alike,
    forbidding_writes,
    require_proportional,
    varied,
)
from chainer_lite.gradient_check.verdict import Verdict


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Assert that backprop through `func` agrees with finite differences.

    `func` takes a Variable for each array of `x_data`, and returns Variables whose gradients are
    `y_grad` (None for a loss). Every element of the gradients of the inputs and of `params` must
    be within `atol + rtol * abs(true value)`, plus the measured noise. `no_grads` says which inputs
    to leave out; integer inputs always are. `backward` must be linear in its upstream gradient,
    and leave it unchanged. A check that could not have failed does not pass.

    Any array may be complex. The gradient of `x + iy` is then `dL/dx - i dL/dy`, as in JAX, where
    `L = Re(sum(y_grad * func(...)))`. Its real and imaginary parts are each judged as an element.

    By default the verdict does not depend on units: the steps follow the inputs and the function,
    and `atol` is 1e-5 of the gradient's typical size. An `atol` that is given is absolute, and an
    `eps` is the step that is tried first.

    Backprop runs in the inputs' dtype. The differences are taken in `dtype`, by default float64. If
    `func` refuses float64, its own dtype is used, with a warning. At a kink,
    `detect_nondifferentiable` raises NondifferentiableError instead. Parameters, their gradients
    and links' persistent values are left as they were.
    """
    settings = Settings(eps, atol, rtol, 1e-5, detect_nondifferentiable)
    inputs, params = as_arguments("x_data", x_data, no_grads), as_params(params)
    with on_their_device(inputs, params), checking():
        subject, _ = as_subject(func, inputs, params, y_grad, "y_grad", settings)
        remarks = Verdict(subject, as_dtype(dtype), settings).reach()
    _tell(remarks)


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Assert that the gradients of `func` can be differentiated correctly in turn.

    This is `check_backward` on the map from `x_data`, `y_grad` and `params` to the gradients. Those
    of the checked inputs are weighted by `x_grad_grad`, and those of `params` by
    `params_grad_grad`. `no_grads` may go on to cover the entries of `y_grad`. By default `atol` is
    1e-4 of the second derivative's typical size.

    A `y_grad` that is a single number, or whose elements are alike, would hide mistakes. So the
    check is made with each of its elements shrunk by a random factor. A complex one always is, and
    is given random phases too.
    """
    settings = Settings(eps, atol, rtol, 1e-4, detect_nondifferentiable)
    count, params = len(as_tuple(x_data)), as_params(params)
    inputs = as_arguments("x_data", x_data, None if no_grads is None else no_grads[:count])
    seeds_left_out = (None if no_grads is None else no_grads[count:]) or None

    checked = [number for number, argument in enumerate(inputs) if argument.is_checked]
    floats = [n for n, x in enumerate(inputs) if x.array is not None and is_inexact(x.array.dtype)]
    x_grad_grad = as_tuple(x_grad_grad)
    for owners in (range(count), floats):
        if len(x_grad_grad) == len(owners):
            x_grad_grad = tuple(x_grad_grad[owners.index(number)] for number in checked)
            break

    weights = (*x_grad_grad, *as_tuple(params_grad_grad))

    def check_at(upstream: Sequence[Array | None]) -> str:
        seeds = as_arguments("y_grad", upstream, seeds_left_out)
        gradients = _Gradients(func, count, checked, params)
        name = "x_grad_grad and params_grad_grad"
        subject, first = as_subject(gradients, inputs + seeds, params, weights, name, settings)
        if first.any():
            _require_linear_backward(subject, first, range(count, count + len(seeds)))
        else:  # a backward that gives nothing has nothing to get wrong the second time
            plain, _ = as_subject(func, inputs, params, upstream, "y_grad", settings)
            with contextlib.suppress(Undecided):
                Verdict(plain, as_dtype(dtype), settings).reach()
        return Verdict(subject, as_dtype(dtype), settings).reach()

    remarks = None
    with on_their_device(inputs, params), checking():
        y_grad = as_weights(first_outputs(func, inputs), y_grad, "y_grad")
        # At 1, a second derivative that forgets its factor `y_grad` would be right.
        # Where `y_grad` is real, so would one that conjugates it.
        given = [gy for gy in y_grad if gy is not None]
        if are_alike(y_grad) or any(gy.size == 1 or is_complex(gy.dtype) for gy in given):
            with (
                _introducing("In the second derivative, with y_grad scaled at random"),
                contextlib.suppress(Undecided, NondifferentiableError),
            ):
                remarks = check_at(varied(y_grad))
        if remarks is None:
            with _introducing("In the second derivative"):
                remarks = check_at(y_grad)
    _tell(remarks)


class _Gradients:
    """The map from the `count` inputs of `func`, and its upstream gradients, to its gradients."""

    def __init__(
        self, func: Callable[..., Any], count: int, checked: list[int], params: Sequence[Variable]
    ) -> None:
        self._func, self._count, self._checked, self._params = func, count, checked, params
        self._has_run = False

    def __call__(self, *variables: Any) -> list[Variable]:
        inputs, upstream = variables[: self._count], variables[self._count :]
        pairs = zip(as_tuple(self._func(*inputs)), upstream, strict=True)
        used = [(y, gy) for y, gy in pairs if gy is not None]
        sources = [*(inputs[number] for number in self._checked), *self._params]
        # A function may keep its output's dtype although its inputs were widened.
        seeds = [cast(gy, y.dtype) for y, gy in used]
        with forbidding_writes([] if self._has_run else [seed.array for seed in seeds]):
            found = grad([y for y, _ in used], sources, seeds, enable_double_backprop=True)
        self._has_run = True
        return [
            as_variable(x.xp.zeros_like(x.array)) if gx is None else gx
            for x, gx in zip(sources, found, strict=True)
        ]


@contextlib.contextmanager
def _introducing(words: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise type(error)(f"{words}: {error}") from None


def _require_linear_backward(subject: Subject, terms: Array, upstream: Sequence[int]) -> None:
    """The subject's `terms` are first derivatives, and its arguments `upstream` their seeds."""
    seeds = {number: subject.arguments[number].array for number in upstream}
    changes = {
        n: flat_values([to_host(gy)]) * UPSTREAM_FACTOR for n, gy in seeds.items() if gy is not None
    }
    scaled = subject.terms(subject.outputs(None, changes)) / UPSTREAM_FACTOR
    if not np.array_equal(terms, scaled):
        again = subject.terms(subject.outputs(None, {}))
        precision = coarsest_epsilon([x.array for x in subject.arguments])
        unit = abs(subject.flat_weights).max()  # so that underflow is that of the gradients
        require_proportional("an input", terms / unit, scaled / unit, again / unit, precision)


def _tell(remarks: str) -> None:
    if remarks:
        warnings.warn(f"The gradient check passed. {remarks}", stacklevel=3)
