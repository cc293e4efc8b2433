"""Spectral normalization (Miyato et al. 2018)."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import without_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import to_host
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.configuration import config
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.linalg.decompositions import power_iteration
from chainer_lite.kernels.random import sampling
from chainer_lite.link_hooks.weight_hook import WeightHook
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

# Their weights have the output channels on axis 1.
_DECONVOLUTIONS = {f"Deconvolution{dimensions}D" for dimensions in "123N"}


class SpectralNormalization(WeightHook):
    """Divides a link's weight by its largest singular value, for the duration of each call.

    That value is estimated by `n_power_iteration` steps, whose norms have `eps` added. They start
    from the link's persistent vector `vector_name`, such as `W_u`, which has at least 32 bits and
    which only training updates. The result is multiplied by `factor`, and with `use_gamma` by a
    new parameter `gamma`, which starts as the singular value.

    Inside `vmap` the examples share the weight, so a call updates the vector once.
    """

    name = "SpectralNormalization"
    axis = 0  # the weight's axis of outputs

    def __init__(
        self,
        n_power_iteration: int = 1,
        eps: float = 1e-6,
        use_gamma: bool = False,
        factor: float | None = None,
        weight_name: str = "W",
        name: str | None = None,
    ) -> None:
        if operator.index(n_power_iteration) < 1:
            raise ValueError(f"n_power_iteration must be at least 1, not {n_power_iteration!r}.")
        super().__init__(weight_name, name)
        self.n_power_iteration = n_power_iteration
        self.eps = eps
        self.use_gamma = use_gamma
        self.factor = factor
        self.vector_name = f"{weight_name}_u"

    def added(self, link: Link) -> None:
        super().added(link)
        for name in [self.vector_name] + ["gamma"] * self.use_gamma:
            if hasattr(link, name):
                raise AttributeError(f"SpectralNormalization adds {name!r}, but the link has it.")
        # Registered even before they have a shape, so that loading and optimizers find them.
        link.add_persistent(self.vector_name, None)
        if self.use_gamma:
            with link.init_scope():
                link.gamma = Parameter()
        self._select_axis(link)
        if (weight := getattr(link, self.weight_name)).array is not None:
            self._initialize_state(link, weight)

    def deleted(self, link: Link) -> None:
        delattr(link, self.vector_name)
        if self.use_gamma:
            delattr(link, "gamma")

    def _replacement(self, link: Link) -> Variable:
        return self.normalize_weight(link)

    def reshape_W(self, W: Operand) -> Any:
        """The weight as a matrix with a row for each output. An array gives an array."""
        rows = moveaxis(W, self.axis, 0)
        matrix = reshape(rows, (len(rows), math.prod(rows.shape[1:])))
        return matrix if isinstance(W, Variable) else matrix.array

    def normalize_weight(self, link: Link) -> Variable:
        """Return the normalized weight. In training this also updates the link's vector."""
        weight = getattr(link, self.weight_name)
        self._select_axis(link)
        self._initialize_state(link, weight)
        wide = cast(weight, working_dtype(weight.dtype))
        matrix, stored = self.reshape_W(wide), getattr(link, self.vector_name)
        updates = config.train and not config.in_recomputing
        if updates and is_batched(weight):
            raise InvalidType(
                f"SpectralNormalization: vmap gives each example its own {self.weight_name}, but "
                f"training can update only one {self.vector_name}. Share the weight, or set "
                "config.train to False."
            )
        steps, eps = self.n_power_iteration, float(self.eps)
        u, v = without_gradient(power_iteration, matrix, stored, steps, eps)
        if updates:
            basic.assign(stored, basic.reshape(u, stored.shape))
        sigma = reshape(matmul(matmul(u, matrix), v), ())
        gain: Variable | float = 1 if self.factor is None else self.factor
        if self.use_gamma:
            gain = cast(vars(link)["gamma"], wide.dtype) * gain
        # A weight of zeros stays as it is, and can still learn.
        return cast(wide * (gain / (sigma + (sigma == 0))), weight.dtype)

    def _select_axis(self, link: Link) -> None:
        self.axis = int(any(cls.__name__ in _DECONVOLUTIONS for cls in type(link).__mro__))

    def _initialize_state(self, link: Link, weight: Variable) -> None:
        if getattr(link, self.vector_name) is None:
            shape = (weight.shape[self.axis],)
            like = basic.full((), 0, working_dtype(weight.dtype), weight.device)
            setattr(link, self.vector_name, sampling.noise("standard_normal", shape, like))
        elif (stored := getattr(link, self.vector_name)).dtype.itemsize == 2:  # from a file
            setattr(link, self.vector_name, basic.cast(stored, working_dtype(stored.dtype)))
        if self.use_gamma and (gamma := vars(link)["gamma"]).array is None:
            matrix = self.reshape_W(to_host(weight.array).astype(np.float64))
            # 0 would stop every gradient.
            gamma.initializer = np.asarray(np.linalg.norm(matrix, 2) or 1, weight.dtype)
            gamma.array = weight.device.send(gamma.initializer.copy())
