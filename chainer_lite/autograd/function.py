"""The older way to write an op, with `backward` on arrays."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.hooks import FunctionHook, add_local_hook, delete_local_hook
from chainer_lite.autograd.type_check import TypeInfoTuple
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.autograd.variable_node import Contents, VariableNode
from chainer_lite.backends.arrays import Array, is_array, is_gpu_array
from chainer_lite.configuration import config


class Function:
    """An op whose `forward` and `backward` both work on arrays. Call it: `MyOp()(x, y)`.

    It is simpler to write than a FunctionNode, but can be differentiated only once. All inputs are
    retained, unless `forward` calls `retain_inputs`.
    """

    # Until the call the function owns its node. From then on the node, in the graph, owns it.
    _unapplied_node: FunctionAdapter | None = None
    _node_reference: weakref.ref[FunctionAdapter] | None = None
    _local_hooks: dict[str, FunctionHook] | None = None

    def __call__(self, *inputs: Operand) -> Any:
        """Apply the op. One output comes as a Variable, and several as a tuple."""
        node = self._unapplied_node or FunctionAdapter(self)
        node._function = node._function_reference()
        self._unapplied_node = None
        outputs = node.apply(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def check_type_forward(self, in_types: TypeInfoTuple) -> None:
        """Validate the inputs' shapes and dtypes with `utils.type_check.expect`."""

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Compute a tuple of arrays from a tuple of arrays."""
        return (self.forward_gpu if _any_on_gpu(inputs) else self.forward_cpu)(inputs)

    def forward_cpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu.")

    def forward_gpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu.")

    def backward(
        self, inputs: tuple[Array, ...], grad_outputs: tuple[Array, ...]
    ) -> tuple[Array | None, ...]:
        """Return a gradient array, or None, for each input."""
        on_gpu = _any_on_gpu(inputs + grad_outputs)
        return (self.backward_gpu if on_gpu else self.backward_cpu)(inputs, grad_outputs)

    def backward_cpu(
        self, inputs: tuple[Array, ...], grad_outputs: tuple[Array, ...]
    ) -> tuple[Array | None, ...]:
        return (None,) * len(inputs)

    def backward_gpu(
        self, inputs: tuple[Array, ...], grad_outputs: tuple[Array, ...]
    ) -> tuple[Array | None, ...]:
        if type(self).backward_cpu is not Function.backward_cpu:
            raise NotImplementedError(f"{self.label} defines backward_cpu but not backward_gpu.")
        return (None,) * len(inputs)

    def retain_inputs(self, indexes: Iterable[int]) -> None:
        """Keep only these inputs. `backward` gets None for the others."""
        self.node.retain_inputs(indexes)

    def retain_outputs(self, indexes: Iterable[int], retain_after_backward: bool = False) -> None:
        """Keep these outputs in `output_data`. `retain_after_backward` is inert: they all stay."""
        self.node.retain_outputs(indexes)

    @property
    def node(self) -> FunctionAdapter:
        """The FunctionNode that stands for this function in the graph."""
        node = None if self._node_reference is None else self._node_reference()
        if node is None:
            node = self._unapplied_node = FunctionAdapter(self)
            node._function = None
        return node

    @property
    def label(self) -> str:
        return type(self).__name__

    @property
    def inputs(self) -> tuple[VariableNode, ...]:
        return self.node.inputs

    @property
    def outputs(self) -> tuple[weakref.ref[VariableNode], ...]:
        return self.node.outputs

    @property
    def output_data(self) -> tuple[Array | None, ...]:
        return self.node.output_data

    @property
    def rank(self) -> int:
        return self.node.rank

    @property
    def stack(self) -> traceback.StackSummary | None:
        return self.node.stack

    def unchain(self) -> None:
        self.node.unchain()

    @property
    def local_function_hooks(self) -> dict[str, FunctionHook]:
        if self._local_hooks is None:
            self._local_hooks = self.node.local_function_hooks
        return self._local_hooks

    def add_hook(self, hook: FunctionHook, name: str | None = None) -> None:
        add_local_hook(self.node, self.local_function_hooks, FunctionHook, hook, name)

    def delete_hook(self, name: str) -> None:
        delete_local_hook(self.node, self.local_function_hooks, name)

    def __getstate__(self) -> dict[str, Any]:
        """Links keep Functions as attributes, and their copies must not share a node."""
        return {**vars(self), "_unapplied_node": None, "_node_reference": None}


def _any_on_gpu(arrays: tuple[Array, ...]) -> bool:
    return any(map(is_gpu_array, arrays))


class FunctionAdapter(FunctionNode):
    """The FunctionNode that runs a `Function`."""

    def __init__(self, function: Function) -> None:
        self._function: Function | None = function
        self._function_reference = weakref.ref(function)
        self._local_hooks = function._local_hooks
        function._node_reference = weakref.ref(self)

    @property
    def function(self) -> Function:
        function = self._function_reference()
        if function is None:
            raise RuntimeError("The Function of this adapter is gone.")
        return function

    @property
    def label(self) -> str:
        return self.function.label

    def _as_creator(self) -> Function:
        return self.function

    def check_type_forward(self, in_types: TypeInfoTuple) -> None:
        self.function.check_type_forward(in_types)

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        self.retain_inputs(range(len(inputs)))
        return self.function.forward(inputs)

    def _lacks_backward(self) -> bool:
        return all(
            getattr(getattr(self.function, name), "__func__", None) is getattr(Function, name)
            for name in ("backward", "backward_cpu", "backward_gpu")
        )

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        self._check_may_be_constant()
        self.function._node_reference = weakref.ref(self)  # it may have been called again since
        retained = self._retained_inputs
        inputs: tuple[Contents, ...] = tuple(
            x._data if i in retained else None for i, x in enumerate(self.inputs)
        )
        arrays = self.function.backward(inputs, tuple(map(as_array, grad_outputs)))
        if not isinstance(arrays, tuple | list) or len(arrays) != len(inputs):
            given = len(arrays) if isinstance(arrays, tuple | list) else type(arrays).__name__
            raise InvalidType(
                f"{self.label}: backward must return a tuple with a gradient for each of its "
                f"{len(inputs)} inputs, but returned {given}."
            )
        gradients = [self._wrapped(index, arrays[index]) for index in target_input_indexes]
        if not config.enable_backprop:
            return gradients
        sources = [x.get_variable() for x in self.inputs]
        sources += [gy for gy in grad_outputs if gy is not None]
        return _OpaqueGradients(self.label, gradients).apply(tuple(sources))

    def _wrapped(self, index: int, array: Array | None) -> Variable:
        if not (array is None or is_array(array) or isinstance(array, np.generic)):
            raise InvalidType(
                f"{self.label}: the gradient that backward returned for input {index} is a "
                f"{type(array).__name__}, but should be an array or None."
            )
        return as_variable(array)


class _OpaqueGradients(FunctionNode):
    """Ties a Function's gradients to what they depend on, to refuse a second derivative."""

    def __init__(self, function_label: str, gradients: list[Variable]) -> None:
        self._function_label = function_label
        self._gradients = gradients

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        gradients, self._gradients = self._gradients, []
        return tuple(map(as_array, gradients))

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        raise RuntimeError(
            f"{self._function_label} is an old-style Function, which cannot be differentiated "
            "twice. Write it as a FunctionNode."
        )
