"""What recurrent links share: checking a state, and keeping it from one call to the next."""

from __future__ import annotations

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.checks import check_ndim, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.backends.resident import DeviceResidentsVisitor
from chainer_lite.functions.array.transfer import copy
from chainer_lite.kernels.arrays import basic
from chainer_lite.model.chain import Chain
from chainer_lite.model.parameter import Parameter


def zero_state(like: Variable, *shape: int) -> Variable:
    return as_variable(basic.full(shape, 0, like.dtype, like.device))


class Cell(Chain):
    """One step of a recurrent network, whose states have shape (batch, state_size)."""

    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.state_size = state_size

    def _input(self, name: str, value: Operand) -> Variable:
        op = type(self).__name__
        x = float_input(op, name, value)
        if x.ndim < 2:
            check_ndim(op, name, x, 2, "(batch, features)")
        return x

    def _state(self, name: str, value: Operand, x: Variable | None = None) -> Variable:
        """Check a state, and that its batch fits that of x. A batch of one fits any."""
        op = type(self).__name__
        state = float_input(op, name, value)
        if state.shape[1:] != (self.state_size,):
            raise InvalidType(
                f"{op}: {name} must have shape (batch, {self.state_size}), not {state.shape}."
            )
        if x is not None and len(x) != len(state) and 1 not in (len(x), len(state)):
            raise self._batch_mismatch(name, state, x)
        return state

    def _state_or_zeros(self, name: str, value: Operand | None, x: Variable) -> Variable:
        if value is None:
            return zero_state(x, len(x), self.state_size)
        return self._state(name, value, x)

    def _batch_mismatch(self, name: str, state: Variable, x: Variable) -> InvalidType:
        advice = " Call reset_state() before new sequences." if isinstance(self, Stateful) else ""
        return InvalidType(
            f"{type(self).__name__}: x has a batch of {len(x)}, but {name} has one of "
            f"{len(state)}.{advice}"
        )


class Stateful(Cell):
    """A cell that keeps its states. They move between devices with it.

    A trainer's snapshot holds them, and a saved model does not. Inside `vmap` each example has its
    own, so call `reset_state` afterwards.
    """

    _state_names: tuple[str, ...] = ("h",)
    h: Variable | None

    def __init__(self, state_size: int) -> None:
        super().__init__(state_size)
        self.reset_state()

    def reset_state(self) -> None:
        """Forget the state, so that the next call starts new sequences."""
        for name in self._state_names:
            setattr(self, name, None)

    def _set_states(self, **values: Operand | None) -> None:
        states = {name: self._adopted(name, value) for name, value in values.items()}
        vars(self).update(states)  # all or none

    def _adopted(self, name: str, value: Operand | None) -> Variable | None:
        if value is None:
            return None
        state = self._state(name, value)
        return state if state.device == self.device else copy(state, self.device)

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        if any(is_batched(getattr(self, name)) for name in self._state_names):
            raise RuntimeError(
                f"{type(self).__name__}: its state was batched by vmap, and cannot be moved. "
                "Call reset_state() first."
            )
        super().device_resident_accept(visitor)
        for name in self._state_names:
            state = getattr(self, name)
            if isinstance(state, Parameter):  # a learned initial state must stay that parameter
                visitor.visit_variable(state)
            elif state is not None:
                # Not in place: a sharing copy may hold it too, and its graph stays behind.
                moved = visitor.visit_array(as_array(state))
                if moved is not as_array(state):
                    setattr(self, name, Variable(moved))
