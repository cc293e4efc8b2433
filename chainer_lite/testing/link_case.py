"""The test cases for a link."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.devices import Device
from chainer_lite.gradient_check import check_backward
from chainer_lite.gradient_check.numerical import as_tuple
from chainer_lite.initializers.fixed import NaN, as_initializer
from chainer_lite.model.link import Link
from chainer_lite.testing.backend import BackendConfig
from chainer_lite.testing.checked_case import Arrays, CheckedCase, GradientCase


class LinkTestError(AssertionError):
    """A link's values, gradients or initial parameters are wrong."""


class InitializerArgument:
    """An argument for a link that is no initializer, such as None, and the one it stands for."""

    def __init__(self, argument_value: Any, expected_initializer: Any) -> None:
        if expected_initializer is None:
            raise ValueError("InitializerArgument: expected_initializer cannot be None.")
        self.argument_value = argument_value
        self.expected_initializer = expected_initializer


class _LinkCase(CheckedCase):
    param_names: Sequence[str] = ()

    _error = LinkTestError

    def generate_params(self) -> Sequence[Any]:
        """Return an initializer, a number or an array for each parameter."""
        raise self._missing("generate_params")

    def create_link(self, initializers: Sequence[Any]) -> Link:
        """Return a new link, whose parameters have these initializers."""
        raise self._missing("create_link")

    def forward(
        self, link: Link, inputs: tuple[Variable, ...], device: Device
    ) -> tuple[Variable, ...]:
        """Apply the link, and return a tuple of Variables."""
        return as_tuple(link(*inputs))

    def _function(self, link: Link, *inputs: Variable) -> tuple[Variable, ...]:
        with self.backend_config:
            return self._checked(self.forward(link, inputs, self.backend_config.device))

    def _run_new_link(self, initializers: Sequence[Any]) -> tuple[Link, Arrays, Arrays]:
        """Return a link, and the inputs and outputs of the call that has initialized it."""
        link = self.create_link(tuple(initializers))
        if not isinstance(link, Link):
            raise TypeError(f"create_link must return a Link, not a {type(link).__name__}.")
        self._lay_out_params(link.to_device(self.backend_config.device))
        inputs = self._arrays_from("generate_inputs")
        return link, inputs, self._outputs_of(functools.partial(self._function, link), inputs)

    def _lay_out_params(self, link: Link) -> None:
        for param in link.params(include_uninit=False):
            param.array = self._laid_out(param.array)

    def _param(self, link: Link, name: str) -> Variable:
        param = getattr(link, name, None)
        if not isinstance(param, Variable) or param.array is None:
            raise LinkTestError(f"param_names has {name!r}, which the link has not initialized.")
        return param


class LinkTestCase(_LinkCase, GradientCase):
    """Tests a link's values, and the gradients of its inputs and of the parameters `param_names`.

    Define `generate_params`, `create_link`, `generate_inputs` and `forward_expected`, and decorate
    the class with `inject_backend_tests`. The other attributes are those of `FunctionTestCase`.
    """

    _option_names = ("check_backward_options",)

    def forward_expected(self, link: Link, inputs: Arrays) -> Arrays:
        """Return what `forward` should, as NumPy arrays. The link has run, and is on the CPU."""
        raise self._missing("forward_expected")

    def test_forward(self, backend_config: BackendConfig) -> None:
        self._begin("test_forward", backend_config, "skip_forward_test")
        link, inputs, outputs = self._run_new_link(self.generate_params())
        self.check_forward_outputs(outputs, self._expected(inputs, link.to_cpu()))

    def test_backward(self, backend_config: BackendConfig) -> None:
        self._begin("test_backward", backend_config, "skip_backward_test")

        def draw() -> tuple[Any, ...]:
            link, inputs, outputs = self._run_new_link(self.generate_params())
            self._lay_out_params(link)
            params = [self._param(link, name) for name in self.param_names]

            def function(*variables: Variable) -> tuple[Variable, ...]:
                # A closure, where check_backward finds the link even if `forward` bypasses hooks.
                return self._function(link, *variables)

            return function, self._on_backend(inputs), self._grad_outputs(outputs), params

        self._check_gradients(check_backward, draw, self.check_backward_options)


class LinkInitializersTestCase(_LinkCase):
    """Tests that a link fills each of the parameters `param_names` from the initializer given.

    Define `generate_params`, `create_link`, `generate_inputs` and `get_initializers`, and decorate
    the class with `inject_backend_tests`. `check_initializers_options` goes to `assert_allclose`.
    """

    check_initializers_options: Any = None

    _option_names = ("check_initializers_options",)

    def get_initializers(self) -> Sequence[Sequence[Any]]:
        """Return for each parameter a list of deterministic initializers to try."""
        raise self._missing("get_initializers")

    def test_initializers(self, backend_config: BackendConfig) -> None:
        self._begin("test_initializers", backend_config)
        candidates = self.get_initializers()
        if len(candidates) != len(self.param_names):
            raise ValueError(
                f"get_initializers returns {len(candidates)} lists, "
                f"but param_names is {self.param_names}."
            )
        for position, initializers in enumerate(candidates):
            for initializer in initializers:
                self._check_initializer(position, initializer)

    def _check_initializer(self, position: int, given: Any) -> None:
        if given is None:
            raise ValueError("Say what None stands for, with InitializerArgument(None, expected).")
        if not isinstance(given, InitializerArgument):
            given = InitializerArgument(given, given)
        initializers = list(self.generate_params())
        initializers[position] = given.argument_value
        name = self.param_names[position]
        param = self._param(self._run_new_link(initializers)[0], name)
        expected = np.empty(param.shape, param.dtype)
        as_initializer(given.expected_initializer, NaN())(expected)
        self._compare(f"Parameter {name}", param.array, expected, self.check_initializers_options)
