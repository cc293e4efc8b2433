"""A formula as the source of a loop over vectors, which serves every shape and layout."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from chainer_lite.formulas.expressions import Expr, emit, in_order, primitives_in
from chainer_lite.formulas.source import Source

PATCH_ROWS = 16  # so many terms are summed in a register, and those sums in float64

# `kernels/cpu/native/outer_loops.py` describes the words.
_MODULE = """\
import numpy as np
from numpy import inf, nan
from chainer_lite.kernels.cpu.native.vector_math import *
from chainer_lite.kernels.cpu.native.hyperbolic import *
from chainer_lite.kernels.cpu.native.instructions import keep_rolled
from chainer_lite.kernels.cpu.native.powers import *
from chainer_lite.kernels.cpu.native.remainders import *
from chainer_lite.kernels.cpu.native.special_functions import *
from chainer_lite.kernels.cpu.native.trigonometry import *
from chainer_lite.kernels.cpu.native.memory import *
from chainer_lite.kernels.cpu.native.simd import *
from chainer_lite.kernels.cpu.native.storage import BFLOAT16, FLOAT16
from chainer_lite.kernels.cpu.native.subroutines import inlined

W = {working}

@inlined
def compute({parameters}):
{body}

def {name}(bases, words, top, start, rows, columns):
    zero = broadcast(W(0))
    lanes = lane_count(zero)
{operands}
{walk}
    return 0
"""

# Up to the column `whole`, each operand has whole vectors of adjacent elements.
_WRITING = """\
for row in range(rows if whole else 0):
    for column in range(0, whole, lanes):
        keep_rolled()
{dense}
for row in range(rows if whole < columns else 0):
    for column in range(whole, columns, lanes):
        keep_rolled()
        left = columns - column
{general}"""

# The sums' step is 0 where the columns are summed. Otherwise it is 1, and a patch is a vector wide.
_SUMMING = """\
height = {patch_rows} if step_{out} and not pitch_{out} else 1
for first_row in range(0, rows, height):
    {sums} = zero
    for column in range(0, whole, lanes):
        for row in range(first_row, min(first_row + height, rows)):
            keep_rolled()
{dense}
        if step_{out}:
{add_vectors}
    for column in range(whole, columns, lanes):
        left = columns - column
        for row in range(first_row, min(first_row + height, rows)):
            keep_rolled()
{general}
        if step_{out}:
{add_vectors}
    if not step_{out}:
{add_lanes}"""

# With so many arrays and results, as in Adam's update, a processor is late for each new page.
_MANY_ARRAYS, _MANY_RESULTS = 4, 3
_AHEAD, _LONG_ROW = 1024, 4096  # elements; prefetching would mostly overshoot a shorter row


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


def _place(number: int, is_dense: bool) -> str:
    corner = f"corner_{number}, row * pitch_{number} + column"
    return corner if is_dense else f"{corner} * step_{number}, left, step_{number}"


def _turn(source: Source, loaded: dict[int, str], is_summed: bool, is_dense: bool) -> list[str]:
    """The statements for one vector of each operand."""
    load, store = ("load_whole_as", "store_whole") if is_dense else ("load_as", "store")
    lines = [f"{name} = {load}(zero, {_place(n, is_dense)})" for n, name in loaded.items()]
    lines.append(f"results = compute({', '.join(_parameters(source, loaded))})")
    for number, n in enumerate(_outputs(source)):
        value = f"results[{number}]"
        if is_summed:
            lines.append(f"sum_{n} += {value if is_dense else f'filled_from({value}, left, 0)'}")
        else:
            lines.append(f"{store}({_place(n, is_dense)}, {value})")
    if is_summed and is_dense:  # a processor does not foresee the order of the patches
        lines += [f"prefetch(corner_{n}, (row + height) * pitch_{n} + column)" for n in loaded]
    elif is_dense and len(loaded) >= _MANY_ARRAYS and len(source.results) >= _MANY_RESULTS:
        ahead = f"{_AHEAD} * (columns > {_LONG_ROW})"
        lines += [f"prefetch(corner_{n}, row * pitch_{n} + column + {ahead})" for n in loaded]
    return lines


def _parameters(source: Source, loaded: dict[int, str]) -> list[str]:
    return [*loaded.values(), *[f"value_{name}" for name in source.scalars]]


def _outputs(source: Source) -> range:
    return range(len(source.arrays), len(source.arrays) + len(source.results))


def _walk(source: Source, loaded: dict[int, str], is_summed: bool) -> str:
    """The loops over one tile."""
    dense, general = [_turn(source, loaded, is_summed, is_dense) for is_dense in (True, False)]
    if not is_summed:
        return _WRITING.format(dense=_block(dense, 2), general=_block(general, 2))
    outputs = _outputs(source)
    sums = " = ".join([f"sum_{n}" for n in outputs])
    add_vector = "add_in_float64(corner_{0}, first_row * pitch_{0} + column, sum_{0})"
    add_lanes = "corner_{0}[first_row * pitch_{0}] += lane_sum(sum_{0})"
    return _SUMMING.format(
        out=outputs[0],
        patch_rows=PATCH_ROWS,
        sums=sums,
        dense=_block(dense, 3),
        general=_block(general, 3),
        add_vectors=_block([*map(add_vector.format, outputs), f"{sums} = zero"], 3),
        add_lanes=_block(list(map(add_lanes.format, outputs)), 2),
    )


def _operands(source: Source, types: dict[int, str], vectors: Sequence[int]) -> list[str]:
    """The statements that find a tile's scalars, steps and corners."""
    lines = [
        f"value_{name} = broadcast(W(pointer(words[1] + bases[words[2]], np.float64)[{number}]))"
        for number, name in enumerate(source.scalars)
    ]
    for n, kind in types.items():
        first = f"pointer(words[{3 + 4 * n}] + bases[words[{4 + 4 * n}]], {kind})"
        lines.append(f"step_{n}, pitch_{n} = words[{5 + 4 * n}], words[{6 + 4 * n}]")
        lines.append(f"corner_{n} = at({first}, top * pitch_{n} + start * step_{n})")
    are_dense = " & ".join([f"(step_{n} == 1)" for n in vectors]) or "True"
    return [*lines, f"whole = columns - columns % lanes if {are_dense} else 0"]


def tile_text(source: Source, working: str, types: Sequence[str], is_summed: bool) -> str:
    """A module with a loop over one tile. `types` are the arrays' and then the results'."""
    used = {expr.name for expr in in_order(source.results)}
    loaded = {n: f"value_{name}" for n, name in enumerate(source.arrays) if name in used}
    numbers = [*loaded, *_outputs(source)]
    vectors = list(loaded) if is_summed else numbers
    statements, results = emit(source.results, _emit_one, "{} = {}")
    return _MODULE.format(
        working=working,
        parameters=", ".join(_parameters(source, loaded)),
        body=_block([*statements, f"return {', '.join(results)},"], 1),
        name=loop_name(source),
        operands=_block(_operands(source, {n: types[n] for n in numbers}, vectors), 1),
        walk=_block([_walk(source, loaded, is_summed)], 1),
    )
