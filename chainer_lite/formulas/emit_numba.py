"""A formula as the source of a loop over vectors, which serves every shape and layout."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Literal

from chainer_lite.backends.dtypes import DType
from chainer_lite.formulas.expressions import Expr, emit, in_order, primitives_in
from chainer_lite.formulas.source import Source

Mode = Literal["evaluate", "update", "total"]

_START = """\
import numpy as np
from numpy import inf, nan
from chainer_lite.kernels.cpu.native.vector_math import *
from chainer_lite.kernels.cpu.native.hyperbolic import *
from chainer_lite.kernels.cpu.native.powers import *
from chainer_lite.kernels.cpu.native.remainders import *
from chainer_lite.kernels.cpu.native.special_functions import *
from chainer_lite.kernels.cpu.native.trigonometry import *
from chainer_lite.kernels.cpu.native.memory import *
from chainer_lite.kernels.cpu.native.simd import *

W = np.{dtype}
"""

# A row of the table has a size, and the ids of some dense arrays of that size.
_SMALL_SETS = """
def {name}(first_task, last_task, _, table_id, sets, {parameters}):
    lanes = lane_count(broadcast(W(0)))
{constants}
    for row in range(sets):
        ids = at(elements(table_id, 0), row * {width})
{starts}
        for column in range(0, ids[0], lanes):
            left = ids[0] - column
{body}
"""

_TILE = """
def {name}(starts, inner, arrays_id, numbers_id, rows, columns, patch_height):
    zero = broadcast(W(0))
    lanes = lane_count(zero)
{operands}
{walk}
"""

_WRITING = """\
for row in range(rows):
    for column in range(0, columns, lanes):
        left = columns - column
{body}
"""

# `step_out` is 0 where the columns are summed. Otherwise it is 1, and a patch is one vector wide.
_SUMMING = """\
if step_out == 0:
    for row in range(rows):
        {sums} = zero
        for column in range(0, columns, lanes):
            left = columns - column
{body}
{add_lanes}
    return
for top in range(0, rows, patch_height):
    for column in range(0, columns, lanes):
        left = columns - column
        {sums} = zero
        for row in range(top, min(top + patch_height, rows)):
{body}
{add_vectors}
"""


def loop_name(source: Source) -> str:
    return f"{source.identifier}_on_numba"


def supports(source: Source) -> bool:
    return all(primitive.numba for primitive in primitives_in(source.results))


def _emit_one(expr: Expr, arguments: list[str]) -> str:
    if expr.primitive is not None:
        assert expr.primitive.numba is not None
        return expr.primitive.numba.format(*arguments)
    return f"broadcast(W({expr.value!r}))" if expr.name is None else f"value_{expr.name}"


def _block(lines: Sequence[str], level: int) -> str:
    return textwrap.indent("\n".join(lines), "    " * level)


def _place(array: str, operand: str | int) -> str:
    index = f"row * pitch_{operand} + column * step_{operand}"
    return f"corner_{array}, {index}, left, step_{operand}"


def _walk(source: Source, mode: Mode) -> str:
    """The loops over one tile."""
    used = {expr.name for expr in in_order(source.results)}
    body = [
        f"value_{name} = load({_place(str(number), number)})"
        for number, name in enumerate(source.arrays)
        if name in used
    ]
    statements, results = emit(source.results, _emit_one, "{} = {}")
    body += statements
    numbers = range(len(results))
    if mode != "total":
        places = [
            _place(str(n), n) if mode == "update" else _place(f"out{n}", "out") for n in numbers
        ]
        body += [f"store({place}, {value})" for place, value in zip(places, results, strict=True)]
        return _WRITING.format(body=_block(body, 2))
    body += [f"sum{n} += filled_from({value}, left, 0)" for n, value in enumerate(results)]
    return _SUMMING.format(
        sums=" = ".join([f"sum{n}" for n in numbers]),
        body=_block(body, 3),
        add_lanes=_block(
            [f"corner_out{n}[row * pitch_out] += lane_sum(sum{n})" for n in numbers], 2
        ),
        add_vectors=_block(
            [f"add_in_float64(corner_out{n}, top * pitch_out + column, sum{n})" for n in numbers], 2
        ),
    )


def _operands(source: Source, mode: Mode) -> list[str]:
    """The statements that find a tile's scalars, steps and corners."""
    lines = [
        f"value_{name} = broadcast(W(float_of(item_id(numbers_id, {number}))))"
        for number, name in enumerate(source.scalars)
    ]
    inputs = len(source.arrays)
    for column, name in enumerate([*range(inputs), "out"]):
        lines.append(f"step_{name}, pitch_{name} = inner[{column}], inner[{inputs + 2 + column}]")
    corner = "corner_{} = at(elements(item_id(arrays_id, {}), {}), starts[{}])".format
    lines += [corner(n, n, "W(0)", n) for n in range(inputs)]
    if mode != "update":
        like = "0.0" if mode == "total" else "W(0)"
        lines += [corner(f"out{n}", inputs + n, like, inputs) for n in range(len(source.results))]
    return lines


def tile_text(source: Source, dtype: DType, mode: Mode) -> str:
    """A module with a loop over one tile, for `native.outer_loops`."""
    operands, walk = _block(_operands(source, mode), 1), _block([_walk(source, mode)], 1)
    return _START.format(dtype=dtype.name) + _TILE.format(
        name=loop_name(source), operands=operands, walk=walk
    )


def small_sets_text(source: Source, dtype: DType) -> str:
    """A module with a loop that takes a table of arrays' ids, and the scalars."""
    constants = [f"value_{name} = broadcast(W(number_{name}))" for name in source.scalars]
    numbers = range(len(source.arrays))
    statements, results = emit(source.results, _emit_one, "{} = {}")
    body = [f"value_{x} = load(start_{n}, column, left, 1)" for n, x in enumerate(source.arrays)]
    body += statements + [f"store(start_{n}, column, left, 1, {y})" for n, y in enumerate(results)]
    return _START.format(dtype=dtype.name) + _SMALL_SETS.format(
        name=loop_name(source),
        parameters=", ".join([f"number_{name}" for name in source.scalars]),
        constants=_block(constants, 1),
        width=1 + len(numbers),
        starts=_block([f"start_{n} = elements(ids[{n + 1}], W(0))" for n in numbers], 2),
        body=_block(body, 3),
    )
