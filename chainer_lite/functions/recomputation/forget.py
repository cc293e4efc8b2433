"""Saving memory by computing a part of the graph again in the backward pass.

The function runs once, and builds its graph as usual. Each stretch of pure ops in that graph is
then replaced by one `Forget` node, which holds only how to apply those ops again.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import ref

from chainer_lite.autograd import debug
from chainer_lite.autograd.checks import any_input, kind_of
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.variable import Operand, Variable, variable_of
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.configuration import config
from chainer_lite.functions.recomputation.op_log import Entry, OpLog, is_held, logging_ops
from chainer_lite.functions.recomputation.recipe import Application, Forget, Recipe
from chainer_lite.functions.recomputation.writes import Audit, Read
from chainer_lite.kernels.arrays.memory import base_of

_SMALL_SHARE = 1 / 8  # of an array's elements


def _outputs(function: FunctionNode) -> list[VariableNode]:
    """Those that still exist, and have not been unchained."""
    nodes = [output() for output in function.outputs or ()]
    return [node for node in nodes if node is not None and node._creator is function]


def _stops_backprop(entry: Entry, outputs: Sequence[VariableNode]) -> bool:
    """Tell whether an output was frozen by hand. A new op's output would not be."""
    is_frozen = not all(node.requires_grad for node in outputs)
    return is_frozen and any(node.requires_grad for node in entry.function.inputs)


def _in_use(entries: Sequence[Entry]) -> list[Entry]:
    """The ops that some held Variable depends on."""
    used: list[Entry] = []
    read: set[VariableNode] = set()
    for entry in reversed(entries):
        if any(node in read or is_held(node) for node in _outputs(entry.function)):
            used.append(entry)
            read.update(entry.function.inputs)
    return used[::-1]


def _slices_first(run: list[Entry]) -> Iterator[tuple[list[Entry], bool]]:
    """Leave ops that take a small share of an outer array in the graph, ahead of their run.

    A Forget node would give a gradient as large as that array, where they give only their slices.
    """
    slices = [entry for entry in run if type(entry.function) is GetItem]
    made = {entry.function for entry in run} if slices else set()
    taken: dict[VariableNode, int] = collections.Counter()
    for entry in slices:
        x = entry.function.inputs[0]
        if x.requires_grad and x._creator not in made:
            taken[x] += sum(math.prod(y.shape) for y in _outputs(entry.function))
    small = {x for x, count in taken.items() if count < _SMALL_SHARE * math.prod(x.shape)}
    staying = dict.fromkeys(entry for entry in slices if entry.function.inputs[0] in small)
    for entry in staying:
        yield [entry], False
    if rest := [entry for entry in run if entry not in staying]:
        yield rest, True


def _stretches(
    entries: Sequence[Entry], log: OpLog, audit: Audit
) -> Iterator[tuple[list[Entry], bool]]:
    """Split the ops into runs that one node can stand for, and single ops that must stay.

    No run reads a held Variable that it has made, so that backprop passes through each of those.
    """
    run: list[Entry] = []
    held: set[VariableNode] = set()
    run_device = None
    for entry in entries:
        outputs = _outputs(entry.function)
        is_repeatable = log.is_repeatable(entry, audit) and not _stops_backprop(entry, outputs)
        device = get_device_from_array(*entry.arrays) if is_repeatable else None
        if run and not (
            is_repeatable
            and entry.function._era is run[0].function._era
            and held.isdisjoint(entry.function.inputs)
            and device == run_device
        ):
            yield from _slices_first(run)
            run, held = [], set()
        if is_repeatable:
            run.append(entry)
            run_device = device
            held.update(filter(is_held, outputs))
        else:
            yield [entry], False
    yield from _slices_first(run)


def _sources(run: Sequence[Entry]) -> dict[VariableNode, Array]:
    """What the ops read and did not make, apart from the constants that were copied."""
    made = {node for entry in run for node in _outputs(entry.function)}
    return {node: x for entry in run for node, x in entry.uncopied_inputs() if node not in made}


def _recipe(
    run: Sequence[Entry], sources: Sequence[VariableNode], results: Sequence[VariableNode]
) -> Recipe:
    numbers: dict[Any, int] = {node: number for number, node in enumerate(sources)}
    applications = []
    for entry in run:
        op: Any = entry.function
        operands: list[int | Array] = [
            numbers[x] if x in numbers else entry.copies[at] for at, x in enumerate(op.inputs)
        ]
        draws = op.draws() if hasattr(op, "draws") else {}
        attributes = vars(op.fresh()) | draws
        applications.append(Application(type(op), attributes, entry.settings, tuple(operands)))
        for output in op.outputs:
            node = output()
            numbers[node if node and node._creator is op else object()] = len(numbers)
    return Recipe(tuple(applications), tuple([numbers[node] for node in results]))


def _lasting_reads(run: Sequence[Entry], sources: Sequence[Array], audit: Audit) -> list[Read]:
    """What the ops read of the memory that a replay reads too, and does not make again."""
    bases = {id(base_of(array)) for array in sources}
    reads = [
        read for entry in run for read in entry.input_reads() if id(base_of(read.array)) in bases
    ]
    distinct = {(id(read.array), id(read.index_)): read for read in reversed(reads)}
    return list(map(audit.for_backward, distinct.values()))


def _replace(
    run: Sequence[Entry], results: Sequence[VariableNode], log: OpLog, audit: Audit
) -> Entry:
    """Make a Forget node the creator of the results. Nothing then refers to the ops."""
    sources = _sources(run)
    arrays = list(sources.values())
    forget = Forget(_recipe(run, list(sources), results), len(sources))
    reads = _lasting_reads(run, arrays, audit)
    entry = Entry(forget, True, {}, arrays, {}, reads)
    log.pure_ops.add(id(forget))
    forget.arrays = tuple(arrays)
    forget.inputs, forget.outputs = tuple(sources), tuple(map(ref, results))
    forget._era = run[0].function._era
    if len(results) == 1:
        forget._only_output = forget.outputs[0]
    for node, array in sources.items():
        node._data = array
    for node in results:
        node._creator = forget
    if not log.is_traced:  # a replay has other values
        forget.reads = [read for read in reads if read.checksum is not None]
    if config.debug:
        debug.after_forward(forget, arrays, ())
    log.outer.applies(forget, tuple(map(variable_of, sources)))
    return entry


def _forgotten(entries: Sequence[Entry], log: OpLog, audit: Audit) -> list[Entry]:
    """Rewrite the graph of these ops, and return what it consists of now."""
    stretches = list(_stretches(_in_use(entries), log, audit))
    last_readers = {
        node: run for run, _ in stretches for entry in run for node in entry.function.inputs
    }
    remaining = []
    for run, is_repeatable in stretches:
        made = [node for entry in run for node in _outputs(entry.function)]
        results = [x for x in made if is_held(x) or last_readers.get(x, run) is not run]
        remaining.append(_replace(run, results, log, audit) if is_repeatable else run[0])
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
    Slices that add up to less than an eighth of an outer Variable stay too. So does a length that
    is 0 (`absolute`, `norm`, `std`) and a factorization at repeated values, whose derivatives are
    limits. On a GPU and under `compile`, those ops always stay.

    Inside `jvp` or `vmap`, this is a plain call of `func`, which saves no memory.
    """
    if not callable(func):
        raise TypeError(f"forget: func must be callable, but is {kind_of(func)}.")
    made: set[VariableNode] = set()
    if config.enable_backprop and not config._transforms:
        with logging_ops() as log:
            start, audit = len(log.entries), log.writes.begin_call()
            outputs = _call(func, xs)
            log.entries[start:] = _forgotten(log.entries[start:], log, audit)
            made = {node for entry in log.entries[start:] for node in _outputs(entry.function)}
    else:
        outputs = _call(func, xs)
    results = []
    for y in outputs:  # each is a new Variable, even where func returns its input
        results.append(y if y._node in made else Identity().of(y))
        made.discard(y._node)
    return results[0] if len(results) == 1 else tuple(results)
