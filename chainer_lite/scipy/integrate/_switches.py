"""Finding where an integrand branches on a traced value, and whether it jumps there.

The time of such a switch moves with the parameters. If the integrand jumps, that adds a term to the
derivative which no branch's own derivative holds. A kink does the same to the second derivative.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.lengths import Absolute
from chainer_lite.autograd.modes import Apply, Mode, Variables, with_transforms
from chainer_lite.autograd.ops.arithmetic import Floor
from chainer_lite.configuration import current_settings
from chainer_lite.functions.activation import pointwise, rectifiers
from chainer_lite.functions.math import arithmetic, bounds, extremes, rounding
from chainer_lite.functions.numpy_adapters import formulas
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.vectors import Numbers
from chainer_lite.scipy.integrate._steep import moving_jump
from chainer_lite.support.pytree import leaves

# Which piece of an op each element is on, given its output and its inputs.
_Pieces = dict[tuple[type, ...], Callable[[Numbers, list[Numbers]], Any]]

_JUMPS: _Pieces = {
    (Floor, rounding.Ceil, rounding.Fix, rounding.Sign): lambda y, xs: y,
    (arithmetic.Fmod, formulas.Remainder): lambda y, xs: np.rint((xs[0] - y) / xs[1]),
    (formulas.Copysign,): lambda y, xs: np.signbit(xs[1]),
}
_KINKS: _Pieces = {
    (Absolute, pointwise.ReLU, rectifiers.LeakyReLU): lambda y, xs: xs[0].real > 0,
    (rectifiers.PReLU, rectifiers.ELU, rectifiers.SELU): lambda y, xs: xs[0] > 0,
    (bounds.Maximum, bounds.Minimum, bounds.Clip): lambda y, xs: np.sign(y - xs[0]),
    (rectifiers.ClippedReLU,): lambda y, xs: np.sign(y - xs[0]),
    (pointwise.HardSigmoid,): lambda y, xs: (y == 0) | (y == 1),
    (extremes.Max,): lambda y, xs: np.isin(xs[0], y),
}
_STEP_FUNCTIONS = (np.floor, np.floor_divide, np.ceil, np.trunc, np.rint, np.round, np.sign)
_PLAIN = (np.ndarray, np.generic, int)
_HALVINGS = 40


class _Decisions(Mode):
    """Notes, in order, each discrete value that is computed from a traced one."""

    def __init__(self, pieces: _Pieces) -> None:
        self._pieces, self.made = pieces, list[Any]()

    def apply(self, proceed: Apply, node: FunctionNode, inputs: Variables) -> Variables:
        outputs = proceed(node, inputs)
        arrays = [x._array for x in (outputs[0], *inputs)]
        if outputs[0].requires_grad and all(type(x) is np.ndarray for x in arrays):
            kinds = self._pieces.items()
            self.made += [
                piece(arrays[0], arrays[1:]) for ops, piece in kinds if isinstance(node, ops)
            ]
        return outputs

    def decides(self, function: Any, result: Any) -> None:
        for y in [np.array(y) for y in leaves(result) if issubclass(type(y), _PLAIN)]:
            if y.dtype.kind in "biu" or function in _STEP_FUNCTIONS:
                self.made.append(y)


def check_switches(
    name: str, order: int, times: Sequence[float], jet_at: Callable[[float, int], Jet]
) -> None:
    """Raise unless the derivatives below `order` are continuous wherever a decision changes.

    `jet_at(t, k)` evaluates the integrand along k directions, which are the same for each t.
    """

    def decisions(t: float) -> list[Any]:
        mode = _Decisions(_JUMPS if order == 1 else _JUMPS | _KINKS)
        with with_transforms((*current_settings()._transforms, mode)):
            jet_at(t, 0)
        return mode.made

    for start, before, after, end in _switches(times, decisions):
        values = np.array([jet_at(t, order - 1).values for t in (start, before, after, end)])
        sizes = np.abs(values).max(0)
        slack = 1e-6 * sizes + 1e-12 * sizes.max(-1, keepdims=True)
        if (jumps := np.abs(values[2] - values[1]) > slack).any():
            what = "jumps" if jumps[0].any() else f"is not smooth enough for order {order}"
            raise moving_jump(name, after, what)


def _switches(
    times: Sequence[float], decisions: Callable[[float], list[Any]]
) -> Iterator[tuple[float, float, float, float]]:
    """Two close times around each change, between the two given times that hold them."""
    for (start, now), (end, last) in itertools.pairwise((t, decisions(t)) for t in times):
        after = start
        while not _agree(now, last):
            before, after, following = after, end, last
            for _ in range(_HALVINGS):
                made = decisions(middle := (before + after) / 2)
                if _agree(now, made):
                    before, now = middle, max(now, made, key=len)
                else:
                    after, following = middle, made
            yield start, before, after, end
            now = following


def _agree(first: list[Numbers], second: list[Numbers]) -> bool:
    """A branch on the time alone may add decisions, and is no switch."""
    return all(np.array_equal(a, b, True) for a, b in zip(first, second, strict=False))
