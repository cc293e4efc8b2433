"""The caller's function as a pure one: its results depend on a flat list of Variables alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.hooks import FunctionHook
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, as_plain, is_array
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import is_inexact, real_dtype
from chainer_lite.gradient_check.op_checks.outcomes import Failure
from chainer_lite.gradient_check.op_checks.state import LinkState, seed_generators, standing_in
from chainer_lite.gradient_check.sandbox import LinkWatch, Sandbox
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.support.pytree import leaves, map_leaves, with_leaves


class Operand(NamedTuple):
    """An array among the inputs, or that of a Variable which the function reads from elsewhere."""

    name: str
    array: Array
    wants_gradient: bool


def is_operand(value: object) -> bool:
    """NumPy's float and complex scalars count, since they are what indexing an array gives."""
    if isinstance(value, np.generic):
        return is_inexact(value.dtype)
    return is_array(as_array(value))


def _named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict | tuple | list):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _named_leaves(f"{name}[{key!r}]", part)
    elif tree is not None:
        yield name, tree


def _input_operand(name: str, value: Any) -> Operand:
    array = np.asarray(value) if isinstance(value, np.generic) else as_plain(as_array(value))
    return Operand(name, array, is_inexact(array.dtype) and getattr(value, "requires_grad", True))


def _as_output(value: Any) -> Variable:
    if isinstance(value, Variable | np.generic) or is_array(value):
        return as_variable(value)
    raise TypeError(f"func must return Variables or arrays, not a {type(value).__name__}.")


def _holds_a_graph(value: Any) -> bool:
    return any(isinstance(x, Variable) and x.creator_node is not None for x in leaves(value))


class _Protection(FunctionHook):
    """Has the sandbox restore the arrays that users' ops get, wherever those come from."""

    name = "check_op protection"

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def forward_preprocess(self, function: FunctionNode, in_data: tuple[Array, ...]) -> None:
        for array in () if function._is_built_in else in_data:
            self._sandbox.protect(array)


class PureFunction:
    """`func(*inputs)` as a function of one Variable for each of its `operands`.

    Those are the arrays among the inputs, and then the *captured* Variables: the parameters of the
    links that func uses, and whatever else its graph reads from outside. Each call starts from the
    same state of those links and of the random generators. `undo` leaves all as it was found.
    """

    def __init__(
        self, func: Callable[..., Any], inputs: tuple[Any, ...], undo: contextlib.ExitStack
    ) -> None:
        self._func, self._undo = func, undo
        # Without the caller's arrays, which `compile` would take for captured state.
        self._inputs = map_leaves(lambda value: 0 if is_operand(value) else value, inputs)
        self._places = [at for at, value in enumerate(leaves(inputs)) if is_operand(value)]
        self._states: dict[Link, LinkState] = {}
        self.captured: list[Variable] = []
        self.operands = [
            _input_operand(name, x) for name, x in _named_leaves("inputs", inputs) if is_operand(x)
        ]
        self._output_names: tuple[str, ...] = ()
        self.input_count = len(self.operands)
        with _Protection(Sandbox(None, undo)):
            self._discover()

    def __call__(self, variables: Sequence[Variable], seed: int = 0) -> list[Variable]:
        with self.prepared(variables, seed):
            return self.apply(variables[: self.input_count])

    def apply(self, inputs: Sequence[Variable]) -> list[Variable]:
        """Call func in whatever state things are. Return its outputs, apart from None."""
        outputs = self._named_outputs(inputs)
        if tuple(outputs) != self._output_names:
            raise Failure(
                f"func has returned {', '.join(outputs) or 'no array'} in this check, but "
                f"{', '.join(self._output_names) or 'no array'} at first."
            )
        return list(outputs.values())

    def _named_outputs(self, inputs: Sequence[Variable]) -> dict[str, Variable]:
        arguments = leaves(self._inputs)
        for place, x in zip(self._places, inputs, strict=True):
            arguments[place] = x
        results = _named_leaves("result", self._func(*with_leaves(self._inputs, arguments)))
        outputs = {name: _as_output(value) for name, value in results}
        return {name: y for name, y in outputs.items() if y._array is not None}

    @contextlib.contextmanager
    def prepared(self, variables: Sequence[Variable], seed: int = 0) -> Iterator[None]:
        """A context with the starting state, in which these Variables act as the captured ones."""
        pairs = zip(variables, self.operands, strict=True)
        casts = (real_dtype(x.dtype) for x, operand in pairs if x.dtype != operand.array.dtype)
        dtype = next(casts, None)
        for state in self._states.values():
            state.restore_copy(dtype)
        seed_generators(seed)
        with contextlib.ExitStack() as undo:
            for captured, x in zip(self.captured, variables[self.input_count :], strict=True):
                undo.enter_context(standing_in(captured, x._array, x._node))
            yield

    def unobserved(self, variables: Sequence[Variable]) -> list[Variable]:
        """A call whose links are hidden from `check_backward`, which would borrow them too."""
        with LinkWatch(None):
            return self(variables)

    @contextlib.contextmanager
    def links_on(self, device: Device) -> Iterator[None]:
        """A context in which calls start with the links on this device."""
        states = self._states
        children = {child for link in states for child in link.children()}
        homes = {link: link.device for link in states if link not in children}

        def move(targets: dict[Link, Device]) -> None:
            with self.prepared(self._new_variables()):
                for link, target in targets.items():
                    link.to_device(target)

        try:
            move(dict.fromkeys(homes, device))
            self._states = {link: LinkState(link) for link in states}
            yield
        finally:
            move(homes)  # for the parts that move in place, such as samplers
            self._states = states

    # Finding what the function captures

    def _discover(self) -> None:
        """Call func twice. The first call initializes links, and what both meet is captured."""
        first_outputs, first_links = self._watched_call()
        for link, before in self._states.items():
            # A recurrent state goes back to what it was, but what was initialized stays.
            before.restore([name for name, x in vars(link).items() if _holds_a_graph(x)])
        self._states = {link: LinkState(link) for link in first_links}
        outputs, links = self._watched_call()
        used = [link for link in links if link in first_links]

        params: dict[Variable, str] = {}
        for link in used:
            for path, param in link.namedparams(include_uninit=False):
                params.setdefault(param, f"the parameter {path}")
        own = {param for link in used for _, param in link._own_params()}
        read = _common_variables(first_outputs, outputs)
        for x in read:
            kind = "parameter" if isinstance(x, Parameter) else "Variable"
            params.setdefault(x, f"the {kind} {x.name or f'of shape {x.shape}'}")

        for x, name in params.items():
            is_trained = isinstance(x, Parameter) and x.requires_grad and is_inexact(x.dtype)
            is_taken = any(name == operand.name for operand in self.operands)
            name += f" (operand {len(self.operands)})" * is_taken
            self.operands.append(Operand(name, x.array, is_trained and (x in own or x in read)))
        self.captured = list(params)
        parts = dict.fromkeys(part for link in used for part in link.links())
        self._states = {link: self._states.get(link) or self._borrow(link) for link in parts}

    def _new_variables(self) -> list[Variable]:
        return [Variable(x.array.copy(), requires_grad=x.wants_gradient) for x in self.operands]

    def _watched_call(self) -> tuple[list[Variable], dict[Link, None]]:
        """The outputs, and the links that were used in any way, in their order."""
        used: dict[Link, None] = {}
        new: set[Link] = set()

        def on_use(link: Link) -> None:
            if link not in used and "_params" not in vars(link):  # func is constructing it
                new.add(link)
            if link not in used and link not in new and link not in self._states:
                self._states[link] = self._borrow(link)
            used[link] = None

        variables = self._new_variables()
        with self.prepared(variables), LinkWatch(on_use):
            outputs = self._named_outputs(variables)
        self._output_names = tuple(outputs)
        return list(outputs.values()), used

    def _borrow(self, link: Link) -> LinkState:
        """Let a link work on copies of its arrays until `undo`."""
        state = LinkState(link)
        self._undo.callback(state.give_back)
        state.restore_copy()
        for _, param in link._own_params():
            node = VariableNode(param, param.name)
            node.requires_grad = param.requires_grad
            array = None if param._array is None else param.array.copy()
            self._undo.enter_context(standing_in(param, array, node))
        return state


def _common_variables(first: list[Variable], second: list[Variable]) -> dict[Variable, None]:
    """The Variables from outside that the graphs of two calls both start from."""

    def nodes_of(outputs: list[Variable], boundary: set[VariableNode]) -> list[VariableNode]:
        ends = [y.node for y in outputs]
        return [*ends, *(x for node in ancestors(ends, 0, boundary) for x in node.inputs)]

    old = set(nodes_of(first, set()))
    found = [node.get_variable_or_none() for node in nodes_of(second, old) if node in old]
    return dict.fromkeys(x for x in found if x is not None and x._array is not None)
