"""The driver that all stacked recurrent networks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.checks import as_integer, check_same_dtype, dtype_mismatch, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.backends.promotion import autocast_joins, result_dtype
from chainer_lite.configuration import config
from chainer_lite.functions.array.joining import concat, separate, stack
from chainer_lite.functions.connection.linear import linear
from chainer_lite.functions.noise.dropout import dropout
from chainer_lite.functions.operands import as_drop_ratio, as_rows
from chainer_lite.functions.rnn.recurrence import Recurrence
from chainer_lite.functions.sequences import Packed, pack, unpack
from chainer_lite.kernels.arrays import basic

Parameters = Sequence[Sequence[Operand | None]]  # a list for each layer and direction


def _checked_states(
    op: str, states: dict[str, Operand], x: Variable, count: int, batch: int
) -> list[Variable]:
    checked = {name: float_input(op, name, state) for name, state in states.items()}
    check_same_dtype(op, xs=x, **checked)
    shape = checked["hx"].shape
    if len(shape) != 3 or shape[0] != count or shape[1] < batch:
        raise InvalidType(
            f"{op}: hx must have shape ({count}, batch, units), with a row for each layer and "
            f"direction and a batch of at least {batch}, but has shape {shape}."
        )
    for name, state in checked.items():
        if state.shape != shape:
            raise InvalidType(
                f"{op}: {name} must have the shape of hx (hx: {shape}, {name}: {state.shape})."
            )
    return list(checked.values())


def _joined(
    op: str,
    name: str,
    parts: Sequence[Operand | None],
    shapes: tuple[Shape, Shape],
    gates: int,
    x: Variable,
) -> list[Variable]:
    """The gates' parameters for the input as one array, and those for h as another."""
    if len(parts) != 2 * gates:
        raise InvalidType(f"{op}: {name} must hold {2 * gates} arrays, but holds {len(parts)}.")
    checked = []
    for index, part in enumerate(parts):
        shape = shapes[index // gates]
        if part is None:
            if len(shape) > 1:
                raise InvalidType(f"{op}: {name}[{index}] is None, as only a bias may be.")
            part = basic.full(shape, 0, x.dtype, x.device)
        part = float_input(op, f"{name}[{index}]", part)
        if part.shape != shape:
            raise InvalidType(
                f"{op}: {name}[{index}] must have shape {shape}, but has shape {part.shape}. "
                f"This layer's input has {x.shape[1]} features, and hx has {shape[0]} units."
            )
        checked.append(cast(part, x.dtype))
    return checked if gates == 1 else [concat(checked[:gates], 0), concat(checked[gates:], 0)]


def _check_bias_dtypes(op: str, bs: Parameters, dtype: DType) -> None:
    """As in `linear`, biases have the input's dtype. They may be float32 beside 16 bits."""
    for layer, biases in enumerate(bs):
        for index, b in enumerate(biases):
            if b is not None:
                own = float_input(op, f"bs[{layer}][{index}]", b).dtype
                if own not in (dtype, working_dtype(dtype)) and not autocast_joins(own, dtype):
                    raise dtype_mismatch(op, "xs", dtype, f"bs[{layer}][{index}]", own)


def run_layers(
    op: str,
    recurrence: type[Recurrence],
    directions: int,
    n_layers: int,
    dropout_ratio: float,
    states: dict[str, Operand],
    ws: Parameters,
    bs: Parameters,
    xs: Any,
) -> tuple[Any, ...]:
    """Return the final value of each state, and then the last layer's outputs, Packed if xs is."""
    n_layers = as_integer(op, "n_layers", n_layers, 1)
    dropout_ratio = as_drop_ratio(op, "dropout_ratio", dropout_ratio, config.train)
    count, gates = n_layers * directions, recurrence.cell.gate_count
    if not len(ws) == len(bs) == count:
        raise InvalidType(
            f"{op}: ws and bs must each hold {count} lists, one for each layer and direction, "
            f"but hold {len(ws)} and {len(bs)}."
        )
    x, sizes = pack(op, "xs", xs, 2, takes_further_axes=True)
    x = as_rows(op, "xs", x)
    dtype = result_dtype(x.dtype)
    stacked = _checked_states(op, states, x, count, max(sizes))
    _check_bias_dtypes(op, bs, dtype)
    wide, units = working_dtype(dtype), stacked[0].shape[2]
    initial = [separate(cast(state, wide)) for state in stacked]

    x, finals = cast(x, wide), []
    for first in range(0, count, directions):
        outputs = []
        for at in range(first, first + directions):
            shapes = (units, x.shape[1]), (units, units)
            W_x, W_h = _joined(op, f"ws[{at}]", ws[at], shapes, gates, x)
            b_x, b_h = _joined(op, f"bs[{at}]", bs[at], ((units,), (units,)), gates, x)
            # One product projects the input of all steps.
            projected = linear(
                dropout(x, dropout_ratio) if first and dropout_ratio else x, W_x, b_x
            )
            inputs = (projected, W_h, b_h, *(state[at] for state in initial))
            hs, *final = recurrence(sizes, reverse=at > first).apply(inputs)
            outputs.append(hs)
            finals.append(final)
        x = concat(outputs, 1) if directions > 1 else outputs[0]
    last_states = [cast(stack(layers), dtype) for layers in zip(*finals, strict=True)]
    return *last_states, (Packed if isinstance(xs, Packed) else unpack)(cast(x, dtype), sizes)
