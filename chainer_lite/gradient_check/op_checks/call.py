"""One call of the function under test, forward and backward, and ways to vary it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.backends.devices import Device, get_device_from_array
from chainer_lite.backends.dtypes import DType, is_complex, is_inexact
from chainer_lite.gradient_check.op_checks.pure import PureFunction
from chainer_lite.gradient_check.parts import as_pairs, from_pairs, in_double, in_precision
from chainer_lite.gradient_check.scales import Scales

# Copies on the host of the outputs and the gradients, by their names in messages.
Results: TypeAlias = dict[str, Array]
# Makes the array that an op gets from the values on the host.
ArrayMaker: TypeAlias = Callable[[Array, Device], Array]

_OTHER_SEEDS = range(1, 9)  # so many, because a few draws can fall alike by chance


def c_order(values: Array, device: Device) -> Array:
    array: Array = device.send(np.array(values, order="C"))
    return array


def on_host(value: Variable | Array) -> Array:
    return np.array(to_host(as_array(value)))


def magnitudes(array: Array) -> Array:
    """The absolute values, with 0 for those that are not finite."""
    sizes = np.abs(in_double(array))
    return np.where(np.isfinite(sizes), sizes, 0)


def scale_of(array: Array) -> float:
    """The largest finite magnitude, or 0."""
    return float(magnitudes(array).max(initial=0))


def units_of(array: Array) -> Array:
    """For each element the array's scale, or its own size if the array mixes units."""
    return Scales(abs(in_double(array)).ravel()).units.reshape(array.shape)


def are_identical(a: Array, b: Array) -> bool:
    return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())


def random_weights(like: Array | Variable, *seed: int) -> Array:
    """Numbers of either sign between 1/2 and 3/2, which every float dtype holds exactly.

    They have the shape of `like`. If that is complex, both of their parts are such numbers.
    """
    rng, has_pairs = np.random.default_rng(seed), is_complex(like.dtype)
    shape = (*like.shape, 2) if has_pairs else like.shape
    weights = np.asarray(rng.integers(16, 49, shape) / 32 * rng.choice((-1, 1), shape))
    return from_pairs(weights) if has_pairs else weights


def _part_by_part(change: Callable[[Array], Array], array: Array) -> Array:
    return from_pairs(change(as_pairs(array))) if is_complex(array.dtype) else change(array)


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """The function at one point, with fixed upstream gradients. Every use gets new copies."""

    func: PureFunction
    arrays: Sequence[Array]  # the operands' values, on the host
    devices: Sequence[Device]
    sources: tuple[int, ...]  # the indexes of the operands that get a gradient
    weights: Mapping[int, Array]  # the upstream gradient of each output, in double precision
    seed: int = 0  # of the directions in which a check changes the operands

    @classmethod
    def of(cls, func: PureFunction) -> Call:
        """The call that the caller has described."""
        arrays = [on_host(x.array) for x in func.operands]
        devices = [get_device_from_array(x.array) for x in func.operands]
        sources = tuple(i for i, x in enumerate(func.operands) if x.wants_gradient and x.array.size)
        outputs = func(cls(func, arrays, devices, sources, {}).variables())
        weights = {
            index: np.where(np.isfinite(on_host(y)), random_weights(y, 0, index), 0)
            for index, y in enumerate(outputs)
            if is_inexact(y.dtype) and y.size
        }
        return cls(func, arrays, devices, sources if weights else (), weights)

    # Evaluating

    def variables(self, layout: ArrayMaker = c_order) -> list[Variable]:
        return [
            Variable(layout(array, device), requires_grad=index in self.sources)
            for index, (array, device) in enumerate(zip(self.arrays, self.devices, strict=True))
        ]

    def upstream(
        self, outputs: Sequence[Variable], layout: ArrayMaker = c_order
    ) -> dict[int, Array]:
        """The weights, each with the dtype and the device of its output."""
        return {
            index: layout(weight.astype(outputs[index].dtype), outputs[index].device)
            for index, weight in self.weights.items()
        }

    def gradients(
        self,
        outputs: Sequence[Variable],
        variables: Sequence[Variable],
        upstream: Mapping[int, Any] | None = None,
    ) -> list[Variable]:
        """Backpropagate. Return a gradient for each source, with zeros in place of None."""
        if not self.sources:
            return []
        upstream = self.upstream(outputs) if upstream is None else upstream
        sources = [variables[index] for index in self.sources]
        found = grad([outputs[index] for index in upstream], sources, list(upstream.values()))
        pairs = zip(sources, found, strict=True)
        return [zeros_like(x, x.device) if gx is None else gx for x, gx in pairs]

    @property
    def gradient_names(self) -> list[str]:
        return [f"the gradient of {self.func.operands[index].name}" for index in self.sources]

    def named(self, outputs: Iterable[Any] = (), gradients: Iterable[Any] = ()) -> Results:
        return {
            **{f"output {index}": on_host(y) for index, y in enumerate(outputs)},
            **{name: on_host(gx) for name, gx in zip(self.gradient_names, gradients, strict=False)},
        }

    def evaluate(self, layout: ArrayMaker = c_order) -> Results:
        variables = self.variables(layout)
        outputs = self.func(variables)
        values = self.named(outputs)  # before backward, which may write to them
        upstream = self.upstream(outputs, layout)
        return values | self.named(gradients=self.gradients(outputs, variables, upstream))

    @functools.cached_property
    def results(self) -> Results:
        return self.evaluate()

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether the outputs depend on the seed of the global generators."""
        return not all(
            np.array_equal(y, self.results[name], equal_nan=y.dtype.kind in "fc")
            for seed in _OTHER_SEEDS
            for name, y in self.named(self.func(self.variables(), seed)).items()
        )

    @functools.cached_property
    def _outputs(self) -> list[Variable]:
        return self.func(self.variables())

    @property
    def users_ops(self) -> list[FunctionNode]:
        """The nodes of the graph that are not built in."""
        return [node for node in ancestors(y.node for y in self._outputs) if not node._is_built_in]

    # Varying

    def but(self, **changes: Any) -> Call:
        return dataclasses.replace(self, **changes)

    def astype(self, dtype: DType) -> Call:
        """Cast the floats to `dtype`, and the complex operands to the same precision."""
        arrays = [
            x.astype(in_precision(x.dtype, dtype)) if is_inexact(x.dtype) else x
            for x in self.arrays
        ]
        return self.but(arrays=arrays)

    @functools.cached_property
    def variations(self) -> dict[Hashable, Callable[[Call], Call]]:
        """Those that `examples.variation` has found, since several checks need the same."""
        return {}

    def moved(self, low: float, high: float, seed: int, indexes: Iterable[int]) -> Call:
        """Multiply each float of these operands by a number of its own between low and high."""
        rng = np.random.default_rng(seed)
        return self._with_floats(indexes, lambda x: x * rng.uniform(low, high, x.shape))

    def jittered(self, precision: float, seed: int) -> Call:
        """Move the last digits of the operands and the upstream gradients."""
        low, high, rng = 1 - precision, 1 + precision, np.random.default_rng((seed, 1))
        weights = {i: w * rng.uniform(low, high, w.shape) for i, w in self.weights.items()}
        return self.moved(low, high, seed, range(len(self.arrays))).but(weights=weights)

    def scaled(self, factor: float) -> Call:
        return self._with_floats(range(len(self.arrays)), lambda x: x * factor)

    def redrawn(self, seed: int) -> Call:
        """Draw all anew. Each float keeps its sign, and gets a magnitude of up to its unit."""
        rng = np.random.default_rng(seed)

        def draw(x: Array) -> Array:
            return np.asarray(np.sign(x) * units_of(x) * rng.uniform(1 / 4, 1, x.shape))

        return self._with_floats(range(len(self.arrays)), draw).reweighted(seed).but(seed=seed)

    def _with_floats(self, indexes: Iterable[int], change: Callable[[Array], Array]) -> Call:
        """Whole numbers that get no gradient stay, since they may be indexes, counts or a mask."""
        arrays = list(self.arrays)
        for index in indexes:
            if is_inexact(dtype := arrays[index].dtype) and arrays[index].size:
                values = in_double(arrays[index])
                stays = index not in self.sources and values == np.round(values)
                arrays[index] = np.where(stays, values, _part_by_part(change, values)).astype(dtype)
        return self.but(arrays=arrays)

    def reweighted(self, seed: int) -> Call:
        """Draw other upstream gradients, with zeros in the same places."""
        weights = self.weights.items()
        return self.but(weights={i: random_weights(w, seed, i) * (w != 0) for i, w in weights})
