"""Turning instructions into native launches, by the planners that their kernels declare."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.compiler import effects
from chainer_lite.compiler.array_types import is_dense
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Constant,
    Construct,
    Instruction,
    Operand,
    Result,
    Value,
    arrays_in,
    make_list,
)
from chainer_lite.kernels.arrays import basic_on_numba
from chainer_lite.kernels.cpu.memrefs import Buffer, MemRef, Unplannable, axis_order, steps_of
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.registry import declaration_of, planner_of


class Planner:
    """Adds instructions to one `plan`. `holders` has the array that fills each of its buffers."""

    def __init__(self, block: Block, constants: dict[Any, Any]) -> None:
        self.plan = Plan(constants)
        self.holders: dict[Buffer, Atom] = {}
        self._refs: dict[Atom, MemRef] = {}
        self._folded, self._uses = block.folded, block.use_counts()

    def add(self, instruction: Instruction) -> bool:
        """Tell whether the launches now do an instruction's work. Otherwise Python must."""
        try:
            with self.plan.attempt():
                self._add(instruction)
        except Unplannable:
            return False
        return True

    def _add(self, instruction: Instruction) -> None:
        if instruction.guards or (planner := planner_of(instruction.function)) is None:
            raise Unplannable
        if any(y.python_class is not np.ndarray for y in instruction.defines):
            raise Unplannable
        arguments = self._argument(instruction.operands)
        if not (is_pure := effects.is_pure(instruction)):
            self._check_writes(instruction)
            self.plan.fence()
        found: dict[Atom, MemRef] = {}
        count = len(self.plan.launches)
        self._match(instruction.result, planner(self.plan, *arguments), found)
        views = [y for y in found if isinstance(y, Value) and y.viewed]
        if views and (len(views) < len(found) or (is_pure and len(self.plan.launches) > count)):
            raise Unplannable  # Python makes a view again, if it needs that
        self._refs |= found
        self.holders |= {found[y].buffer: y for y in found if not views}
        if not is_pure:
            self.plan.memo.clear()

    def _check_writes(self, instruction: Instruction) -> None:
        """An array from outside may be read-only, or overlap any other, or need undoing."""
        owners = effects.written_by(instruction)
        is_made = all(x in self._refs and self._refs[x].buffer.size for x in owners)
        sharing = [x for x in arrays_in(instruction.operands) if x.owner in owners]
        if not is_made or len(sharing) > len(owners) or declaration_of(instruction.function).draws:
            raise Unplannable

    def _argument(self, operand: Operand) -> Any:
        if type(operand) is tuple:
            return tuple(map(self._argument, operand))
        if type(operand) is Construct:
            if not (operand.maker is make_list or hasattr(operand.maker, "_fields")):
                raise Unplannable
            return operand.maker(*self._argument(operand.parts))
        assert isinstance(operand, Value | Constant)
        if (ref := self._refs.get(operand)) is not None:
            return ref
        if (array_type := operand.type) is None and isinstance(operand, Constant):
            return operand.value
        kind = type(operand.value) if isinstance(operand, Constant) else operand.python_class
        if array_type is None or kind not in (np.ndarray, np.memmap):
            raise Unplannable
        if isinstance(operand, Constant) and operand.is_frozen:
            ref = MemRef.constant(operand.value)
        elif isinstance(operand, Value) and operand in self._folded:
            ref = MemRef.constant(self._folded[operand])
        else:
            ref = MemRef.given(*array_type[:3])
            self.holders[ref.buffer] = operand
        return self._refs.setdefault(operand, ref)

    def _match(self, result: Result, planned: Any, found: dict[Atom, MemRef]) -> None:
        """Note each result, as a view or a new array with the layout that it had in the trace."""
        if isinstance(result, tuple):
            if not isinstance(planned, tuple) or len(planned) != len(result):
                raise Unplannable
            for part, own in zip(result, planned, strict=True):
                self._match(part, own, found)
        elif type(planned) is MemRef and isinstance(result, Value) and result.type:
            found[result] = self._conformed(result, planned, found)
        elif planned is not None or self._uses[result]:  # type: ignore[index]
            raise Unplannable

    def _conformed(self, y: Value, planned: MemRef, found: dict[Atom, MemRef]) -> MemRef:
        assert y.type is not None
        shape, steps, dtype = y.type.shape, steps_of(*y.type[:3]), y.type.dtype
        if (planned.shape, planned.dtype) != (shape, dtype):
            raise Unplannable
        if y.viewed is not None:
            base = self._refs.get(y.viewed)
            if base is None or base.buffer is not planned.buffer or planned.steps != steps:
                raise Unplannable
            return planned
        is_taken = planned.buffer in self.holders or any(
            other.buffer is planned.buffer for other in found.values()
        )
        if planned.is_whole and planned.steps == steps and not is_taken:
            return planned
        if not is_dense(y.type):
            raise Unplannable
        return basic_on_numba.copy(self.plan, planned, None, axis_order(shape, steps))
