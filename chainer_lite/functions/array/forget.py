"""Saving memory by computing a part of the graph again in the backward pass.

The function runs once, and builds its graph as usual. Each stretch of pure ops in that graph is
then replaced by one `Forget` node, which holds only how to apply those ops again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import ref

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.configuration import config
from chainer_lite.core import debug
from chainer_lite.core.checks import any_input, kind_of
from chainer_lite.core.function_node import FunctionNode
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Operand, Variable, variable_of
from chainer_lite.core.variable_node import VariableNode
from chainer_lite.functions.array.op_log import Entry, OpLog, is_held, logging_ops
from chainer_lite.functions.array.recomputation import Forget, Instruction, Program, checksum


def _outputs(function: FunctionNode) -> list[VariableNode]:
    """Those that still exist, and have not been unchained."""
    nodes = [output() for output in function.outputs or ()]
    return [node for node in nodes if node is not None and node._creator is function]


def _stops_backprop(function: FunctionNode) -> bool:
    """Tell whether an output was frozen by hand. A new op's output would not be."""
    passes_on = any(node.requires_grad for node in function.inputs)
    return passes_on and not all(node.requires_grad for node in _outputs(function))


def _in_use(entries: Sequence[Entry]) -> list[Entry]:
    """The ops that some held Variable depends on."""
    used: list[Entry] = []
    read: set[VariableNode] = set()
    for entry in reversed(entries):
        if any(node in read or is_held(node) for node in _outputs(entry.function)):
            used.append(entry)
            read.update(entry.function.inputs)
    return used[::-1]


def _stretches(entries: Sequence[Entry], log: OpLog) -> Iterator[tuple[list[Entry], bool]]:
    """Split the ops into runs that one node can stand for, and single ops that must stay.

    No run reads a held Variable that it has made, so that backprop passes through each of those.
    """
    run: list[Entry] = []
    held: set[VariableNode] = set()
    for entry in entries:
        is_repeatable = log.is_repeatable(entry) and not _stops_backprop(entry.function)
        if run and not (
            is_repeatable
            and entry.function._era is run[0].function._era
            and held.isdisjoint(entry.function.inputs)
            and get_device_from_array(*entry.arrays) == get_device_from_array(*run[0].arrays)
        ):
            yield run, True
            run, held = [], set()
        if is_repeatable:
            run.append(entry)
            held.update(filter(is_held, _outputs(entry.function)))
        else:
            yield [entry], False
    if run:
        yield run, True


def _sources(run: Sequence[Entry]) -> dict[VariableNode, Array]:
    """What the ops read and did not make, apart from the constants that were copied."""
    made = {node for entry in run for node in _outputs(entry.function)}
    return {node: x for entry in run for node, x in entry.uncopied_inputs() if node not in made}


def _program(
    run: Sequence[Entry], sources: Sequence[VariableNode], results: Sequence[VariableNode]
) -> Program:
    numbers: dict[Any, int] = {node: number for number, node in enumerate(sources)}
    instructions = []
    for entry in run:
        op: Any = entry.function
        operands = [numbers.get(x, entry.copies.get(index)) for index, x in enumerate(op.inputs)]
        draws = op.draws() if hasattr(op, "draws") else {}
        attributes = {**(entry.attributes or {}), **draws}
        instructions.append(Instruction(type(op), attributes, entry.settings, tuple(operands)))
        for output in op.outputs:
            node = output()
            numbers[node if node and node._creator is op else object()] = len(numbers)
    return Program(tuple(instructions), tuple([numbers[node] for node in results]))


def _checksum(node: VariableNode) -> int | None:
    """A GPU would have to be waited for, and `history` looks after Parameters."""
    is_checked = type(node._data) is np.ndarray and not isinstance(node._variable(), Parameter)
    return checksum(node._data) if is_checked else None


def _replace(run: Sequence[Entry], results: Sequence[VariableNode], log: OpLog) -> Entry:
    """Make a Forget node the creator of the results. Nothing then refers to the ops."""
    sources = _sources(run)
    arrays = list(sources.values())
    forget = Forget(_program(run, list(sources), results), len(sources))
    entry = Entry(forget, dict(vars(forget)), {}, arrays, {})
    forget.inputs, forget.outputs = tuple(sources), tuple(map(ref, results))
    forget._era = run[0].function._era
    if len(results) == 1:
        forget._only_output = forget.outputs[0]
    for node, array in sources.items():
        node._data = array
    for node in results:
        node._creator = forget
    if not log.is_traced:  # a replay has other values
        forget.checksums = list(map(_checksum, sources))
    if config.debug:
        debug.after_forward(forget, arrays, ())
    log.outer.applies(forget, tuple(map(variable_of, sources)))
    return entry


def _forgotten(entries: Sequence[Entry], log: OpLog) -> list[Entry]:
    """Rewrite the graph of these ops, and return what it consists of now."""
    stretches = list(_stretches(_in_use(entries), log))
    last_readers = {
        node: run for run, _ in stretches for entry in run for node in entry.function.inputs
    }
    remaining = []
    for run, is_repeatable in stretches:
        made = [node for entry in run for node in _outputs(entry.function)]
        results = [x for x in made if is_held(x) or last_readers.get(x, run) is not run]
        remaining.append(_replace(run, results, log) if is_repeatable else run[0])
        function = remaining[-1].function
        function.rank = max([node.rank for node in function.inputs], default=0)
        for node in _outputs(function):
            node.rank = function.rank + 1
    return remaining


def _call(func: Callable[..., Any], xs: Sequence[Operand]) -> tuple[Variable, ...]:
    result = func(*[any_input("forget", "an input", x) for x in xs])
    outputs = result if isinstance(result, tuple) else (result,)
    for y in outputs:
        if not isinstance(y, Variable):
            raise RuntimeError(
                "forget: func must return a Variable or a tuple of them, "
                f"but returned {kind_of(y)}."
            )
    return outputs


def forget(func: Callable[..., Any], *xs: Operand) -> Any:
    """Return `func(*xs)`, but keep none of its intermediate results: backprop computes them again.

    `func` returns a Variable or a tuple of them. It may use links and other Variables, and they
    get gradients as usual. It is called only once. The backward pass repeats the ops that it
    applied, with the same parameters, constants and random numbers. So `func` may draw from any
    generator, fill a cache or update a link's state, and the gradient is that of the plain call.

    What stays in memory is what those ops cannot make again: their inputs, arrays that `func` made
    with NumPy or CuPy, noise, and one bit for each element of a dropout mask. So do the Variables
    that `func` stores somewhere, and the inputs and outputs of three kinds of op, which run only
    once: one that you defined, one that moves data between devices or ranks, and one that reads an
    array which `func` writes to. On a GPU, that is any array which `func` takes from a Variable.
    """
    if not callable(func):
        raise TypeError(f"forget: func must be callable, but is {kind_of(func)}.")
    if config.enable_backprop:
        with logging_ops() as log:
            start = len(log.entries)
            outputs = _call(func, xs)
            log.entries[start:] = _forgotten(log.entries[start:], log)
    else:
        outputs = _call(func, xs)
    return outputs[0] if len(outputs) == 1 else outputs
