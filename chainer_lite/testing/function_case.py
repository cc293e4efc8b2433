"""The test case for a differentiable function."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.devices import Device
from chainer_lite.gradient_check import check_backward, check_double_backward
from chainer_lite.testing.backend import BackendConfig
from chainer_lite.testing.checked_case import Arrays, GradientCase, random_like


class FunctionTestError(AssertionError):
    """A function's values or gradients are wrong."""


class FunctionTestCase(GradientCase):
    """Tests a function's values, and its first and second derivatives.

    Define `generate_inputs`, `forward` and `forward_expected`, and decorate the class with
    `inject_backend_tests`. These attributes adjust it:

    - `check_forward_options`, `check_backward_options`, `check_double_backward_options`: keywords
      for `assert_allclose`, `check_backward` and `check_double_backward`.
    - `skip_forward_test`, `skip_backward_test`, `skip_double_backward_test`.
    - `dodge_nondifferentiable`: draw new inputs when they fall on a kink.
    - `numerical_grad_dtype`: the dtype of the finite differences.
    - `contiguous`: 'C' for contiguous inputs and gradients. By default they are not.
    """

    skip_double_backward_test = False
    check_double_backward_options: Any = None

    _error = FunctionTestError
    _option_names = ("check_backward_options", "check_double_backward_options")

    def forward(self, inputs: tuple[Variable, ...], device: Device) -> tuple[Variable, ...]:
        """Apply the function under test, and return a tuple of Variables."""
        raise self._missing("forward")

    def forward_expected(self, inputs: Arrays) -> Arrays:
        """Return what `forward` should, as a tuple of NumPy arrays."""
        raise self._missing("forward_expected")

    def generate_grad_grad_inputs(self, inputs_template: Arrays) -> Arrays:
        """Return a NumPy array like each input, or None to leave that input's gradient out."""
        return random_like(inputs_template)

    def test_forward(self, backend_config: BackendConfig) -> None:
        self.run_test_forward(backend_config)

    def test_backward(self, backend_config: BackendConfig) -> None:
        self.run_test_backward(backend_config)

    def test_double_backward(self, backend_config: BackendConfig) -> None:
        self.run_test_double_backward(backend_config)

    def run_test_forward(self, backend_config: BackendConfig) -> None:
        """The body of `test_forward`, for subclasses that wrap it."""
        self._begin("test_forward", backend_config, "skip_forward_test")
        inputs = self._arrays_from("generate_inputs")
        expected = self._expected(inputs)
        self.check_forward_outputs(self._outputs_of(self._function, inputs), expected)

    def run_test_backward(self, backend_config: BackendConfig) -> None:
        """The body of `test_backward`, for subclasses that wrap it."""
        self._begin("test_backward", backend_config, "skip_backward_test")

        def draw() -> tuple[Any, ...]:
            return self._first_order_arguments(self._arrays_from("generate_inputs"))

        self._check_gradients(check_backward, draw, self.check_backward_options)

    def run_test_double_backward(self, backend_config: BackendConfig) -> None:
        """The body of `test_double_backward`, for subclasses that wrap it."""
        self._begin("test_double_backward", backend_config, "skip_double_backward_test")

        def draw() -> tuple[Any, ...]:
            inputs = self._arrays_from("generate_inputs")
            arguments = self._first_order_arguments(inputs)
            weights = self._arrays_from("generate_grad_grad_inputs", inputs)
            return *arguments, self._on_backend(weights)

        self._check_gradients(check_double_backward, draw, self.check_double_backward_options)

    def _first_order_arguments(self, inputs: Arrays) -> tuple[Any, ...]:
        return self._function, self._on_backend(inputs), self._grad_outputs(self._expected(inputs))

    def _function(self, *inputs: Variable) -> tuple[Variable, ...]:
        with self.backend_config:
            return self._checked(self.forward(inputs, self.backend_config.device))
