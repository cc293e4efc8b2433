"""What the test cases for functions and for links share."""

from __future__ import annotations

import unittest
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.autograd.variable_node import Contents
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.backends.dtypes import FLOAT64, is_complex, is_inexact
from chainer_lite.gradient_check import NondifferentiableError, assert_allclose
from chainer_lite.gradient_check.arguments import NothingToCheck
from chainer_lite.testing.array import _as_noncontiguous_array
from chainer_lite.testing.backend import BackendConfig

Arrays = tuple[Contents, ...]  # an entry may be None
Options = dict[str, Any]

_MAX_DRAWS = 20  # of inputs, in search of a point with no kink


def random_like(templates: Arrays) -> Arrays:
    def draw(x: Array) -> Array:
        values = np.random.uniform(-1, 1, x.shape)
        if is_complex(x.dtype):
            return np.asarray(values + 1j * np.random.uniform(-1, 1, x.shape), x.dtype)
        return np.asarray(values, x.dtype)

    return tuple(None if x is None else draw(x) for x in templates)


def _copies(arrays: Arrays) -> Arrays:
    return tuple(None if x is None else to_host(x).copy() for x in arrays)


def _layout(array: Array) -> str:
    return "None" if array is None else f"{array.dtype} of shape {array.shape}"


class CheckedCase(unittest.TestCase):
    """Makes a test's arrays, puts them on its backend, and judges the results."""

    backend_config: Any = None
    test_name: str | None = None
    contiguous: str | None = None
    check_forward_options: Any = None

    _error: ClassVar[type[AssertionError]]
    _option_names: ClassVar[tuple[str, ...]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("check_forward_options", *self._option_names):
            # A copy, because setUp often updates it for one dtype.
            if isinstance(options := getattr(type(self), name), dict | None):
                setattr(self, name, dict(options or {}))

    def before_test(self, test_name: str) -> None:
        """Runs before each test, once `backend_config` is set. It may raise `SkipTest`."""

    def generate_inputs(self) -> Arrays:
        """Return a tuple of NumPy arrays."""
        raise self._missing("generate_inputs")

    def check_forward_outputs(self, outputs: Arrays, expected_outputs: Arrays) -> None:
        """Compare the number of outputs, and their shapes, dtypes and values."""
        if len(outputs) != len(expected_outputs):
            raise self._error(f"Expected {len(expected_outputs)} outputs, not {len(outputs)}.")
        for number, (y, expected) in enumerate(zip(outputs, expected_outputs, strict=True)):
            if _layout(y) != _layout(expected):
                raise self._error(f"Output {number} is {_layout(y)}, not {_layout(expected)}.")
            if y is not None:
                self._compare(f"Output {number}", y, expected, self.check_forward_options)

    def _compare(self, name: str, actual: Array, expected: Array, options: Options) -> None:
        try:
            assert_allclose(actual, expected, **options)
        except AssertionError as error:
            raise self._error(f"{name} (x) is not what was expected (y): {error}") from None

    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must define {method}.")

    def _begin(self, test_name: str, backend_config: BackendConfig, skip_flag: str = "") -> None:
        if skip_flag and getattr(self, skip_flag):
            raise unittest.SkipTest(f"{skip_flag} is set")
        self.backend_config, self.test_name = backend_config, test_name
        self.before_test(test_name)

    def _arrays_from(self, method: str, *arguments: Any) -> Arrays:
        arrays = getattr(self, method)(*arguments)
        if not isinstance(arrays, tuple):
            raise TypeError(f"{method} must return a tuple, not a {type(arrays).__name__}.")
        for x in arrays:
            if not isinstance(x, np.ndarray | np.generic | None):
                raise TypeError(f"{method} must return NumPy arrays, not a {type(x).__name__}.")
        return tuple(None if x is None else np.asarray(x) for x in arrays)

    def _laid_out(self, array: Array) -> Array:
        if self.contiguous not in (None, "C"):
            raise ValueError(f"contiguous must be None or 'C', but is {self.contiguous!r}.")
        if array is None:
            return None
        copy = array.copy(order="C")
        return copy if self.contiguous else _as_noncontiguous_array(copy)

    def _on_backend(self, arrays: Arrays) -> Arrays:
        return tuple(map(self._laid_out, self.backend_config.get_array(arrays)))

    def _checked(self, outputs: Any) -> tuple[Variable, ...]:
        """What `forward` returned, if it is a tuple of Variables on the test's device."""
        if not isinstance(outputs, tuple):
            raise TypeError(f"forward must return a tuple, not a {type(outputs).__name__}.")
        device = self.backend_config.device
        for number, y in enumerate(outputs):
            if not isinstance(y, Variable | None):
                raise TypeError(f"forward must return Variables, not a {type(y).__name__}.")
            if y is not None and y.array is not None and y.device != device:
                raise self._error(f"Output {number} is on {y.device}, not on {device}.")
        return outputs

    def _outputs_of(self, forward: Callable[..., Sequence[Variable]], inputs: Arrays) -> Arrays:
        """Call `forward` on the backend, and check that it leaves its inputs alone."""
        sent = self._on_backend(inputs)
        variables = [
            None if x is None else Variable(x, requires_grad=is_inexact(x.dtype)) for x in sent
        ]
        outputs = tuple(map(as_array, forward(*variables)))
        for number, (before, after) in enumerate(zip(inputs, _copies(sent), strict=True)):
            if before is not None and before.tobytes() != after.tobytes():
                raise self._error(f"forward changed input {number}, from {before} to {after}.")
        return outputs

    def _expected(self, inputs: Arrays, *link: Any) -> Arrays:
        return self._arrays_from("forward_expected", *link, _copies(inputs))


class GradientCase(CheckedCase):
    """Adds the gradient checks."""

    skip_forward_test = False
    skip_backward_test = False
    dodge_nondifferentiable = False
    numerical_grad_dtype: Any = np.float64
    check_backward_options: Any = None

    def generate_grad_outputs(self, outputs_template: Arrays) -> Arrays:
        """Return a NumPy array like each output, or None to leave that output out."""
        return random_like(outputs_template)

    def _grad_outputs(self, outputs: Arrays) -> Arrays:
        return self._on_backend(self._arrays_from("generate_grad_outputs", _copies(outputs)))

    def _check_gradients(
        self, check: Callable[..., None], draw: Callable[[], tuple[Any, ...]], options: Options
    ) -> None:
        """Call `check(*draw())`. At a kink, if kinks are to be dodged, draw again."""
        dtype = self.numerical_grad_dtype
        defaults = {
            # The checks use float64 anyway, and unless told to they do not insist on it.
            "dtype": None if dtype is None or np.dtype(dtype) == FLOAT64 else dtype,
            "detect_nondifferentiable": self.dodge_nondifferentiable,
        }
        for _ in range(_MAX_DRAWS if self.dodge_nondifferentiable else 1):
            arguments = draw()
            try:
                with self.backend_config:
                    check(*arguments, **defaults | options)
                return
            except NondifferentiableError as error:
                kink = error
            except NothingToCheck as error:  # as when a suite is also run on integers
                raise unittest.SkipTest(str(error)) from None
            except AssertionError as error:
                raise self._error(str(error)) from error
        raise self._error(f"No inputs were drawn at which to measure the gradient: {kink}")
