"""Whole Jacobians and Hessians: one call of the function, and batches of unit vectors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.autograd.batching.mode import Batching
from chainer_lite.autograd.batching.rules import moved
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.forward_pass import push_forward
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import between, outputs_of
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.op import Op, rule_of
from chainer_lite.autograd.ops.complex_parts import from_parts
from chainer_lite.autograd.ops.joining import Concat
from chainer_lite.autograd.ops.shaping import Copy, Reshape, cast
from chainer_lite.autograd.probing import may_be_singular
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.dtypes import complex_dtype, is_complex, is_inexact, real_dtype
from chainer_lite.configuration import config, using_config
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves, with_leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.transforms.tape import Argnums, Tape, tape_of
from chainer_lite.transforms.values import Nesting, as_results

Blocks = list[list[Variable]]  # by output, then by input

# The unit vectors of one chunk, and all that is alive beside them at any one op, take this much.
CHUNK_BYTES = 32 << 20


def jacobian(f: AnyFunction, argnums: Argnums = 0) -> AnyFunction:
    """Return a function that gives the derivative of `f(*args)` by `args[argnums]`.

    Its shape is the result's followed by the argument's. f runs once. Then forward mode gives the
    columns if they are fewer than the rows, and otherwise reverse mode gives the rows. As many go
    through f's graph at once as keep about 32 MiB of tangents or gradients alive.

    The result or the argument may be complex, but not both. By `z = x + iy`, the derivative is
    `df/dx - i df/dy`, as for `grad`.

    ```python
    J = jacobian(lambda x: x * x)(np.array([1.0, 3.0]))
    assert J.tolist() == [[2.0, 0.0], [0.0, 6.0]]
    ```
    """
    return _jacobian("jacobian", f, argnums)


def hessian(f: AnyFunction, argnums: Argnums = 0) -> AnyFunction:
    """Return a function that gives the second derivative of `f(*args)` by `args[argnums]`.

    Its shape is the result's, followed twice by the argument's.
    """
    return _jacobian("hessian", _jacobian("hessian", f, argnums), argnums)


def _jacobian(transform: str, f: AnyFunction, argnums: Argnums) -> AnyFunction:
    @functools.wraps(f, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        tape, inputs = tape_of(transform, f, argnums, args, kwargs)
        _check_one_side_is_real(transform, tape)
        nested = tape.nesting(args, kwargs)
        with using_config("enable_backprop", bool(nested)):
            blocks = _blocks(tape, nested)
        return with_leaves(tape.outputs, [as_results(inputs, row, nested) for row in blocks])

    return transformed


def _check_one_side_is_real(transform: str, tape: Tape) -> None:
    if all(any(is_complex(z.dtype) for z in leaves(side)) for side in (tape.inputs, tape.outputs)):
        raise InvalidType(
            f"{transform}: the derivative of a complex value by a complex argument is one complex "
            "number only where the function is holomorphic. Take the real and imaginary parts as "
            "arguments, as in `lambda x, y: f(x + 1j * y)`. For a holomorphic f, the derivative "
            "by x is that by z."
        )


def _blocks(tape: Tape, nested: Nesting) -> Blocks:
    xs, ys = leaves(tape.inputs), leaves(tape.outputs)
    sources = {x._node for x in xs}
    functions, _ = between(sources, [y._node for y in ys], sources)
    chunk = max(CHUNK_BYTES // max(_peak_bytes(functions, xs, ys), 1), 1)
    is_tall = sum([x.size for x in xs]) < sum([y.size for y in ys if is_inexact(y.dtype)])
    has_one_device = len({z.device for z in (*xs, *ys)}) == 1
    needs_limits = nested and any(map(may_be_singular, functions))  # only reverse mode has them
    if is_tall and has_one_device and not needs_limits and all(map(_has_a_forward_rule, functions)):
        columns = [_columns(xs, x, ys, chunk) for x in xs]
        return [[column[at] for column in columns] for at in range(len(ys))]
    return [_rows(tape, at, chunk, nested) for at in range(len(ys))]


def _has_a_forward_rule(function: FunctionNode) -> bool:
    """A user's `backward` alone may be anything, such as a clip, and needs reverse mode."""
    if function._needs_cotangents or function._runs_users_op:
        return False
    return function._is_built_in or rule_of(function, "jvp") is not None


def _columns(xs: list[Variable], x: Variable, ys: list[Variable], chunk: int) -> list[Variable]:
    """The derivative of each output by the input x."""

    def push(unit: Variable) -> Sequence[Variable | None]:
        tangents = [unit if each is x else None for each in xs]
        return push_forward([each._node for each in xs], tangents, ys)

    blocks = _complex_images(push, x, ys, chunk)
    dtypes = [complex_dtype(x.dtype) if is_complex(y.dtype) else x.dtype for y in ys]
    return [
        Reshape(y.shape + x.shape).of(cast(moved(block, 0, -1), dtype))
        for block, y, dtype in zip(blocks, ys, dtypes, strict=True)
    ]


def _rows(tape: Tape, position: int, chunk: int, nested: Nesting) -> list[Variable]:
    """The derivative of one output by each input."""
    xs, ys = leaves(tape.inputs), leaves(tape.outputs)

    def pull(unit: Variable) -> Sequence[Variable | None]:
        return tape.pull_back([unit if at == position else None for at in range(len(ys))], nested)

    y = ys[position]
    blocks = zip(_complex_images(pull, y, xs, chunk), xs, strict=True)
    return [Reshape(y.shape + x.shape).of(block) for block, x in blocks]


def _complex_images(
    linear_map: Callable[[Variable], Sequence[Variable | None]],
    source: Variable,
    targets: list[Variable],
    chunk: int,
) -> list[Variable]:
    """`_images`. A map from complex to real numbers is `t -> Re(J t)`, and this gives its J."""
    of_one = _images(linear_map, source, targets, chunk)
    if not is_complex(source.dtype):
        return of_one
    of_minus_i = _images(lambda unit: linear_map(unit * -1j), source, targets, chunk)
    return [
        from_parts(
            *[
                cast(part, x.dtype if is_inexact(x.dtype) else real_dtype(source.dtype))
                for part in parts
            ]
        )
        for x, *parts in zip(targets, of_one, of_minus_i, strict=True)
    ]


def _images(
    linear_map: Callable[[Variable], Sequence[Variable | None]],
    source: Variable,
    targets: list[Variable],
    chunk: int,
) -> list[Variable]:
    """What a map makes of each unit vector like `source`, stacked, for each of its results."""
    pieces: list[list[Variable]] = [[] for _ in targets]
    for start in range(0, source.size, chunk):
        units = _unit_vectors(source, start, min(chunk, source.size - start))
        level = Batching(len(units))
        if len(units) == 1:  # ops then use their own kernels
            images = linear_map(Reshape(source.shape).of(units))
            if source.size > 1:  # a user's `backward` may refill the buffer that it has returned
                images = [image if image is None else Copy().of(image) for image in images]
        else:
            with level.active():
                images = linear_map(level.batched(units))
        for column, image, target in zip(pieces, images, targets, strict=True):
            column.append(
                level.stacked(zeros_like(target, target.device) if image is None else image)
            )
    return [_joined(column, target) for column, target in zip(pieces, targets, strict=True)]


def _joined(pieces: list[Variable], like: Variable) -> Variable:
    if not pieces:
        return new_variable(basic.full((0, *like.shape), 0, like.dtype, like.device), False)
    return pieces[0] if len(pieces) == 1 else Concat(0).apply(pieces)[0]


def _unit_vectors(like: Variable, start: int, count: int) -> Variable:
    """Rows `start` to `start + count` of an identity matrix, each in the shape of `like`."""
    size, ones = like.size, basic.full((count,), 1, like.dtype, like.device)
    diagonal = slice(start, start + count * (size + 1), size + 1)
    with like.device.create_context():
        flat = basic.scatter(ones, (diagonal,), (count * size,))
    return new_variable(basic.reshape(flat, (count, *like.shape)), False)


def _peak_bytes(functions: list[FunctionNode], xs: list[Variable], ys: list[Variable]) -> int:
    """The most memory that one tangent or gradient of each live value takes, at any node."""

    def bytes_of(node: VariableNode) -> int:
        return 0 if node.shape is None else math.prod(node.shape) * node.dtype.itemsize

    last_users = {x: f for f in functions for x in f.inputs} | dict.fromkeys(y._node for y in ys)
    alive = {x._node: bytes_of(x._node) for x in xs}
    peak = total = sum(alive.values())
    for function in functions:
        made = {y: bytes_of(y) for y in outputs_of(function) if y is not None}
        alive |= made
        total += sum(made.values())
        scratch = 8 * function.scratch_size() if isinstance(function, Op) else 0
        peak = max(peak, total + 2 * sum(made.values()) + scratch)  # a rule has a few terms
        total -= sum([alive.pop(x, 0) for x in function.inputs if last_users[x] is function])
    return peak * math.prod([mode.size for mode in config._transforms if mode.batches])
