"""One application of an op: a node of the graph."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import ref

from numpy import ndarray

from chainer_lite.autograd import checked_path
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.history import Era, clock
from chainer_lite.autograd.hooks import FunctionHook, add_local_hook, delete_local_hook
from chainer_lite.autograd.variable import Operand, Variable, new_variable, variable_of
from chainer_lite.autograd.variable_node import Contents, VariableNode
from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.promotion import Autocast
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import current_settings

if TYPE_CHECKING:
    from chainer_lite.autograd.batching.mode import Batching
    from chainer_lite.autograd.function import Function
    from chainer_lite.autograd.type_check import TypeInfoTuple

# What `jvp` and `batch` return: a Variable for each output, in a tuple unless there is only one.
RuleResult: TypeAlias = "Variable | Sequence[Variable | None] | None"

# The attributes that tie a node to its graph.
GRAPH_ATTRIBUTES = frozenset(
    {"inputs", "rank", "stack", "_era", "_only_output", "_outputs", "_output_arrays", "_level"}
)


class FunctionNode:
    """The base class of differentiable ops. An instance serves one call: `MyOp().apply((x,))`.

    Define `forward` on arrays (or `forward_cpu` and `forward_gpu`), and `backward` on Variables,
    which makes higher derivatives work too. What `backward` needs of the inputs and outputs,
    `forward` must ask for with `retain_inputs` and `retain_outputs`.

    ```python
    class Square(FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (inputs[0] ** 2,)

        def backward(self, target_input_indexes, grad_outputs):
            (x,) = self.get_retained_inputs()
            return (2 * x * grad_outputs[0],)

    x = Variable(np.array([3.0]))
    Square().apply((x,))[0].backward()
    assert x.grad == 6
    ```
    """

    # All state has a default here, so a subclass need not call `__init__`.
    inputs: tuple[VariableNode, ...] = None  # type: ignore[assignment]
    rank = 0
    stack: traceback.StackSummary | None = None  # where it was applied, in debug mode
    lazy_grad_sum = False  # inert

    _era: Era | None = None  # tells which weights have changed since it was applied
    _only_output: Any = None  # in place of a tuple, which would slow the cycle collector
    _outputs: Any = None
    _retained_inputs: tuple[int, ...] = ()
    _retained_outputs: tuple[int, ...] = ()
    _output_arrays: tuple[Array, ...] = ()  # the retained ones, which may outlive their nodes
    _checksums: tuple[int, ...] | None = None
    _local_hooks: dict[str, FunctionHook] | None = None
    _is_spent = False  # it stands for a graph that is gone, so its `backward` raises
    _is_built_in = False  # an `Op` with no hooks of its own or overrides, which needs no checking
    _level: Batching | None = None  # the `vmap` whose batched values it was applied to
    # True if it has a derivative only for some uses of its outputs, which `vjp` alone can tell.
    _needs_cotangents = False
    # True if its `vjp` is 0 / 0 at some inputs, where it probes the ops after it. See `probing`.
    _has_singular_points = False
    _runs_users_op = False  # it is built in, but stands for an op that is not
    _autocast = Autocast.FLOAT32  # a user's op gets what it would get without autocast
    _autocast_skips: tuple[int, ...] = ()  # the inputs that it takes in any dtype

    def apply(self, inputs: Iterable[Operand]) -> tuple[Variable, ...]:
        """Run the op on a tuple of Variables or arrays, add it to the graph, and return a tuple."""
        if type(inputs) is not tuple:
            inputs = checked_path.as_tuple(self, inputs)
        settings = current_settings()
        if settings._has_modes or not self._is_built_in:
            return checked_path.apply(self, inputs)

        # The rest is `checked_path.apply` without its checks, written out for speed.
        arrays: tuple[Array, ...]
        nodes: tuple[VariableNode, ...]
        if len(inputs) == 1 and type(x := inputs[0]) is Variable:  # most ops, in half the time
            array, node = x._array, x._node
            arrays, nodes, rank, requires_grad = (array,), (node,), node.rank, node.requires_grad
            is_on_cpu = type(array) is ndarray
        elif (
            len(inputs) == 2
            and isinstance(x := inputs[0], Variable)
            and isinstance(other := inputs[1], Variable)
        ):
            arrays, nodes = (x._array, other._array), (node := x._node, second := other._node)
            rank = node.rank if node.rank > second.rank else second.rank
            requires_grad = node.requires_grad or second.requires_grad
            is_on_cpu = type(x._array) is type(other._array) is ndarray
        else:
            array_list, node_list, rank, requires_grad, is_on_cpu = [], [], 0, False, True
            for x in inputs:
                if not isinstance(x, Variable):
                    x = checked_path.as_input(self, x)
                array, node = x._array, x._node
                array_list.append(array)
                node_list.append(node)
                if type(array) is not ndarray:
                    is_on_cpu = False
                if node.rank > rank:
                    rank = node.rank
                if node.requires_grad:
                    requires_grad = True
            arrays, nodes = tuple(array_list), tuple(node_list)

        outputs = self._compute_all(arrays) if is_on_cpu else checked_path.forward(self, arrays)

        if len(outputs) != 1:
            return self._link(nodes, arrays, outputs)
        if not settings.enable_backprop:
            return (new_variable(outputs[0], requires_grad),)
        self.inputs = nodes
        self.rank = rank
        self._era = clock.now
        for index in self._retained_inputs:
            nodes[index]._data = arrays[index]
        y = new_variable(outputs[0], requires_grad, self, rank + 1)
        self._only_output = ref(y._node)
        if self._retained_outputs:
            self._output_arrays, y._node._data = outputs, outputs[0]
        return (y,)

    def _record(
        self, inputs: Sequence[Variable], outputs: tuple[Contents, ...]
    ) -> tuple[Variable, ...]:
        """Make Variables of the outputs, and put this node in the graph if one is being built."""
        return self._link(tuple([x._node for x in inputs]), [x._array for x in inputs], outputs)

    def _link(
        self, nodes: tuple[VariableNode, ...], arrays: Sequence[Array], outputs: tuple[Array, ...]
    ) -> tuple[Variable, ...]:
        rank, requires_grad = 0, False
        for node in nodes:
            rank = node.rank if node.rank > rank else rank
            requires_grad = requires_grad or node.requires_grad
        if not current_settings().enable_backprop:
            return tuple(map(new_variable, outputs, repeat(requires_grad)))
        self.inputs, self.rank, self._era = nodes, rank, clock.now
        for index in self._retained_inputs:
            nodes[index]._data = arrays[index]
        variables = [new_variable(array, requires_grad, self, rank + 1) for array in outputs]
        if len(variables) == 1:
            self._only_output = ref(variables[0]._node)
        else:
            self.outputs = tuple([ref(y._node) for y in variables])
        if self._retained_outputs:
            self._output_arrays = tuple([outputs[index] for index in self._retained_outputs])
            for index in self._retained_outputs:
                variables[index].retain_data()
        return tuple(variables)

    def _compute_all(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """A built-in op's own forward pass, for either device."""
        raise NotImplementedError

    def _may_be_singular(self) -> bool:
        """Tell whether it may have been applied at a singular point. It reads NumPy's arrays."""
        return False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"A FunctionNode is not callable. Write `{type(self).__name__}().apply((x,))`, "
            "which returns a tuple."
        )

    # What subclasses define

    def check_type_forward(self, in_types: TypeInfoTuple) -> None:
        """Validate the inputs' shapes and dtypes with `utils.type_check.expect`."""

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Compute a tuple of arrays from a tuple of arrays."""
        on_gpu = any(map(is_gpu_array, inputs))
        return self.forward_gpu(inputs) if on_gpu else self.forward_cpu(inputs)

    def forward_cpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Compute the outputs from NumPy arrays."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu.")

    def forward_gpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Compute the outputs from CuPy arrays."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu.")

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        """Return the gradients of the inputs, given those of the outputs, all as Variables.

        Return one for each target index, or one for each input. None stands for zero, in
        `grad_outputs` too. An op that leaves this undefined passes no gradient on, and
        raises where a transform needs one.
        """
        if callable(type(self).jvp) and type(self).jvp is not FunctionNode.jvp:
            raise NotImplementedError(f"{self.label} defines jvp, so it needs a backward too.")
        self._check_may_be_constant()
        return (None,) * len(target_input_indexes)

    def _lacks_backward(self) -> bool:
        is_default = getattr(self.backward, "__func__", None) is FunctionNode.backward
        return (
            is_default and not checked_path.accumulates(self) and type(self).jvp is FunctionNode.jvp
        )

    def _check_may_be_constant(self) -> None:
        settings = current_settings()
        if self._lacks_backward() and (settings._needs_every_backward or in_transform()):
            raise LostDerivative(
                f"{self.label} has no `backward`, so the derivative cannot pass it. Define one. If "
                "the op is meant to stop the derivative, let that return None for each input."
            )

    def backward_accumulate(
        self,
        target_input_indexes: tuple[int, ...],
        grad_outputs: tuple[Any, ...],
        grad_inputs: tuple[Any, ...],
    ) -> Sequence[Variable | None]:
        """Return the gradients of `backward` plus the gradients so far, `grad_inputs`.

        Override this in place of `backward` to fuse that addition into a kernel.
        """
        results = self.backward(target_input_indexes, grad_outputs)
        gradients = checked_path.checked_gradients(self, target_input_indexes, results)
        return tuple(
            old if new is None else new if old is None else old + new
            for old, new in zip(grad_inputs, gradients, strict=True)
        )

    _default_accumulate = backward_accumulate

    def jvp(self, tangents: tuple[Any, ...], *retained: Any) -> RuleResult:
        """Return the tangents of the outputs, given those of the inputs, all as Variables.

        `retained` are the retained inputs and then the retained outputs. None stands for zero, in
        `tangents` too. This is optional: without it, forward mode transposes `backward`.
        """
        raise NotImplementedError

    def batch(self, inputs: tuple[Variable, ...], axes: tuple[int | None, ...]) -> RuleResult:
        """Return the outputs for all the examples of a `vmap`, with the examples along axis 0.

        `axes[i]` is 0 if `inputs[i]` has the examples along its axis 0, and None if they share it.
        Compute on Variables, by applying a new instance of this op to the whole batch. This is
        optional: without it, a copy of the op runs for each example. With it, `backward` and `jvp`
        may get batched Variables, so they must not take `.array` of a gradient or a tangent.
        """
        raise NotImplementedError

    # What subclasses call

    def retain_inputs(self, indexes: Iterable[int]) -> None:
        """Keep the inputs at these indexes for `get_retained_inputs`. Use it in `forward`."""
        self._retained_inputs = tuple(indexes)

    def retain_outputs(self, indexes: Iterable[int]) -> None:
        """Keep the outputs at these indexes for `get_retained_outputs`. Use it in `forward`."""
        self._retained_outputs = tuple(indexes)

    def get_retained_inputs(self) -> tuple[Any, ...]:
        """Return the retained inputs as Variables, in the order in which they were named."""
        if self.inputs is None:
            return ()
        nodes = [self.inputs[index] for index in self._retained_inputs]
        return tuple([None if node._data is None else variable_of(node) for node in nodes])

    def get_retained_outputs(self) -> tuple[Any, ...]:
        """Return the retained outputs as Variables, in the order in which they were named."""
        variables = []
        for index, array in zip(self._retained_outputs, self._output_arrays, strict=False):
            node = (self._only_output or self._outputs[index])()
            if node is None:  # nobody used this output; a higher derivative may need its node
                variable = new_variable(array, True, self, self.rank + 1)
                variable._node._data = array
                revived = ref(variable._node)
                self.outputs = (*self.outputs[:index], revived, *self.outputs[index + 1 :])
            else:
                variable = variable_of(node)
            variables.append(None if array is None else variable)
        return tuple(variables)

    # The node in the graph

    @property
    def outputs(self) -> tuple[ref[VariableNode], ...]:
        """Weak references to the outputs' nodes."""
        return self._outputs if self._only_output is None else (self._only_output,)

    @outputs.setter
    def outputs(self, references: tuple[ref[VariableNode], ...]) -> None:
        self._only_output, self._outputs = None, references

    @property
    def label(self) -> str:
        """The op's name in messages and drawings."""
        return type(self).__name__

    @property
    def output_data(self) -> tuple[Array | None, ...]:
        """The output arrays, with None for those that were not retained."""
        if not self._output_arrays:
            raise RuntimeError(f"{self.label} has retained no outputs.")
        retained = dict(zip(self._retained_outputs, self._output_arrays, strict=True))
        return active_tracer().expose(tuple(map(retained.get, range(len(self.outputs)))))

    def unchain(self) -> None:
        """Take this node out of the graph. Its outputs become leaves."""
        for reference in self.outputs or ():
            if (node := reference()) is not None:
                node.unchain()
        self.inputs = self.outputs = None  # type: ignore[assignment]
        self._output_arrays, self._era = (), None

    def _as_creator(self) -> FunctionNode | Function:
        return self

    @property
    def local_function_hooks(self) -> dict[str, FunctionHook]:
        """The hooks of this node alone, by name."""
        if self._local_hooks is None:
            self._check_may_be_changed()
            self._local_hooks = {}
            self._is_built_in = False
        return self._local_hooks

    def _check_may_be_changed(self) -> None:
        if self._level is not None:
            raise RuntimeError(
                f"{self.label}: vmap has already applied other ops in place of this node, so a "
                "hook or an override comes too late. Add it before `apply`."
            )

    def add_hook(self, hook: FunctionHook, name: str | None = None) -> None:
        """Call `hook` around this node's forward and backward passes."""
        add_local_hook(self, self.local_function_hooks, FunctionHook, hook, name)

    def delete_hook(self, name: str) -> None:
        """Remove the hook that `add_hook` added under this name."""
        delete_local_hook(self, self.local_function_hooks, name)
