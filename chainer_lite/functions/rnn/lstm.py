"""One step of an LSTM, along a chain or up a tree."""

from __future__ import annotations

from chainer_lite.autograd.checks import dtype_mismatch, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import autocast_joins, result_dtype
from chainer_lite.functions.activation.pointwise import tanh
from chainer_lite.functions.array.joining import separate
from chainer_lite.functions.rnn.gates import remember, side_by_side
from chainer_lite.functions.sequences import first_rows, with_rest
from chainer_lite.kernels.recurrent import lstm as kernels


def _interleaved(x: Variable) -> tuple[Variable, ...]:
    """The gates a, i, f and o, which alternate along axis 1."""
    batch, width, *rest = x.shape
    return separate(reshape(x, (batch, width // 4, 4, *rest)), 2)


class LSTM(FusedOp):
    """One step, from c_prev and the interleaved gates. Both have one batch and a working dtype."""

    saved: tuple[Array, ...] = residual()  # what the forward kernel leaves for the backward one

    _retained_inputs = (0, 1)

    def compute(self, c_prev: Array, x: Array) -> tuple[Array, Array]:
        results = kernels.step(c_prev, x)
        self.saved = results[2:]
        return results[1], results[0]

    def vjp(self, wanted: Wanted, gc: Array, gh: Array, c_prev: Array, _: Array) -> Gradients:
        return kernels.step_back(gc, gh, c_prev, self.saved)

    def decomposition(self, c_prev: Variable, x: Variable) -> tuple[Variable, Variable]:
        a, i, f, o = _interleaved(x)
        return remember(a, i, o, [(c_prev, f)])


def _check_gates(
    op: str, c_name: str, c: Operand, x_name: str, x: Operand, gates: int, may_shrink: bool = False
) -> None:
    if c.dtype != x.dtype and not autocast_joins(c.dtype, x.dtype):
        raise dtype_mismatch(op, x_name, x.dtype, c_name, c.dtype)
    own, given = c.shape, x.shape
    if len(own) < 2 or given[1:] != (gates * own[1], *own[2:]):
        problem = (
            f"{c_name} must be (batch, units, ...), and {x_name} (batch, {gates} * units, ...)"
        )
    elif given[0] > own[0] or (given[0] < own[0] and not may_shrink):
        problem = f"{x_name} has a batch of {given[0]}, but {c_name} has one of {own[0]}"
    else:
        return
    raise InvalidType(f"{op}: {problem} ({c_name}: {own}, {x_name}: {given}).")


def lstm(c_prev: Operand, x: Operand) -> tuple[Variable, Variable]:
    """Return `c = tanh(a) * sigmoid(i) + c_prev * sigmoid(f)` and `h = tanh(c) * sigmoid(o)`.

    c_prev is (batch, units, ...) and x is (batch, 4 * units, ...). The gates are interleaved: a is
    `x[:, 0::4]`, and i, f and o follow. The batch of x may be the smaller, when some sequences have
    ended. Then h has that batch size too, and the other rows of c are those of c_prev.

    ```python
    c, h = F.lstm(np.ones((2, 3)), np.zeros((2, 12)))
    assert np.allclose(c.array, 0.5) and np.allclose(h.array, np.tanh(0.5) / 2)
    ```
    """
    c_prev, x = float_input("lstm", "c_prev", c_prev), float_input("lstm", "x", x)
    cell, gates = c_prev._array, x._array
    _check_gates("lstm", "c_prev", cell, "x", gates, 4, may_shrink=True)
    if len(cell) == len(gates) and gates.itemsize > 2:  # the usual step, with no further calls
        c, h = LSTM().apply((c_prev, x))
        return c, h
    wide, dtype = working_dtype(x.dtype), result_dtype(x.dtype)
    c, h = LSTM().apply((cast(first_rows(c_prev, len(x)), wide), cast(x, wide)))
    return with_rest(cast(c, dtype), c_prev), cast(h, dtype)


def slstm(
    c_prev1: Operand, c_prev2: Operand, x1: Operand, x2: Operand
) -> tuple[Variable, Variable]:
    """`lstm` for a node with two children (Zhu et al. 2015). Returns c and h.

    x1 and x2 hold interleaved gates as in `lstm`. c is the sum of the two c that `lstm` would give,
    and `h = tanh(c) * sigmoid(o1 + o2)`.
    """
    op = "slstm"
    c_prev1, c_prev2 = float_input(op, "c_prev1", c_prev1), float_input(op, "c_prev2", c_prev2)
    x1, x2 = float_input(op, "x1", x1), float_input(op, "x2", x2)
    _check_gates(op, "c_prev1", c_prev1, "x1", x1, 4)
    _check_gates(op, "c_prev2", c_prev2, "x1", x1, 4)
    _check_gates(op, "c_prev2", c_prev2, "x2", x2, 4)
    wide = working_dtype(x1.dtype)
    a1, i1, f1, o1 = _interleaved(cast(x1, wide))
    a2, i2, f2, o2 = _interleaved(cast(x2, wide))
    others = [(tanh(a2), i2), (cast(c_prev1, wide), f1), (cast(c_prev2, wide), f2)]
    c, h = remember(a1, i1, o1 + o2, others)
    return cast(c, result_dtype(x1.dtype)), cast(h, result_dtype(x1.dtype))


def tree_lstm(*inputs: Operand) -> tuple[Variable, Variable]:
    """`lstm` for a node with n children (Tai et al. 2015), called as `tree_lstm(c1, ..., cn, x)`.

    Each child's cell is (batch, units, ...), and x is (batch, (3 + n) * units, ...). The gates lie
    side by side, not interleaved: a, i, o, and then a forget gate for each child. Returns c and h.
    """
    op = "tree_lstm"
    if len(inputs) < 2:
        raise InvalidType(f"{op}: it takes at least one cell and then x, but got {len(inputs)}.")
    x = float_input(op, "x", inputs[-1])
    gates, wide, cells = len(inputs) + 2, working_dtype(x.dtype), []
    for number, child in enumerate(inputs[:-1], 1):
        cell = float_input(op, f"c{number}", child)
        _check_gates(op, f"c{number}", cell, "x", x, gates)
        cells.append(cast(cell, wide))
    a, i, o, *forget_gates = side_by_side(cast(x, wide), gates)
    c, h = remember(a, i, o, zip(cells, forget_gates, strict=True))
    return cast(c, result_dtype(x.dtype)), cast(h, result_dtype(x.dtype))
