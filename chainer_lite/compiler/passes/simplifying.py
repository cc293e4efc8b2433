"""Rewriting steps so that more of them can be fused, and dropping those that nothing needs."""

from __future__ import annotations

import collections
import dataclasses
import math
import operator

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.aliasing import check_fresh_constants
from chainer_lite.compiler.effects import (
    NUMPY_WRITES,
    PURE,
    call_of,
    checks_numbers,
    is_call,
    may_change_shape,
    written_by,
)
from chainer_lite.compiler.ir import Constant, Slot, Step, Template, slots_in
from chainer_lite.compiler.passes.memory_planning import escaping, last_uses
from chainer_lite.compiler.values import array_of
from chainer_lite.formulas import Expr
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import array_call
from chainer_lite.kernels.elementwise.formula import Formula, formula
from chainer_lite.kernels.linalg import matmul


@formula
def _plus(a: Expr, b: Expr) -> Expr:
    return a + b


def _sum(a: Template, b: Template, result: Slot) -> Step:
    return call_of(Formula.evaluate_any, (Constant(_plus), (a, b), Constant(())), (result,))


def _is_wide(slot: Slot) -> bool:
    return slot.layout is not None and slot.layout.dtype in (FLOAT32, FLOAT64)


def _has_separate_bias(step: Step) -> bool:
    """Only the large products of the CPU add their bias themselves."""
    x, _, *bias = step.arguments
    if not (bias and bias[0].layout and _is_wide(step.result)):
        return False
    work = math.prod(step.result.layout.shape) * x.layout.shape[-1]
    return x.layout.device >= 0 or not matmul.is_compiled(work, x.layout.dtype)


def with_formulas(steps: list[Step], result: Template) -> list[Step]:
    """Write the additions of biases and of gradients as formulas."""
    last_use = last_uses(steps, result)
    views = collections.Counter([slot.viewed for step in steps for slot in slots_in(step.result)])
    kept = {slot for step in steps if not step.is_kernel for slot in slots_in(step.arguments)}
    computed: set[Slot] = set()
    rewritten = []
    for position, step in enumerate(steps):
        total = step.arguments[0] if is_call(step, basic.add_into) else None
        if (
            total in computed
            and total.viewed is None
            and _is_wide(total)
            and step.arguments[1].layout.dtype == total.layout.dtype
            and (views[total], last_use[total], total in kept) == (1, position, False)
        ):  # nobody would see that the sum was made in place
            step.result.viewed = None
            rewritten.append(_sum(total, step.arguments[1], step.result))
        elif is_call(step, matmul.linear) and _has_separate_bias(step):
            product = Slot(-1, step.result.layout)
            rewritten.append(call_of(matmul.linear, step.arguments[:2], product))
            rewritten.append(_sum(product, step.arguments[2], step.result))
        else:
            rewritten.append(step)
        if rewritten[-1].function in PURE:
            computed.update(slots_in(step.result))
    return rewritten


def without_dead_work(steps: list[Step], result: Template) -> list[Step]:
    needed, alive = set(slots_in(result)), []
    for step in reversed(steps):
        # The function may have looked at a shape, or count on an error.
        can_go = step.function in PURE and not (may_change_shape(step) or checks_numbers(step))
        can_go |= step.function is array_of
        if not (can_go and needed.isdisjoint(slots_in(step.result))):
            needed.update(slots_in(step.arguments))
            alive.append(step)
    return alive[::-1]


def _lasts(owner: Slot | Constant) -> bool:
    """Whether its memory was there before the replay. Such arrays may overlap in any way."""
    return owner.is_outside if isinstance(owner, Slot) else not owner.is_fresh


def with_local_writes(steps: list[Step]) -> list[Step]:
    """A write to an array that the replay has made is a kernel, since it needs no undoing."""
    return [
        dataclasses.replace(step, is_kernel=True)
        if step.function in NUMPY_WRITES and not _lasts(step.arguments[0].owner)
        else step
        for step in steps
    ]


def without_snapshots(steps: list[Step], result: Template) -> list[Step]:
    """A transform copies its constants in case they change, which a trace shows that most don't."""
    written = {owner for step in steps for owner in written_by(step)}
    changing = written | escaping(steps, result)
    has_effects = any(map(_lasts, written)) or not all(step.is_kernel for step in steps)
    rewritten = list(steps)
    for position, step in enumerate(steps):
        if not is_call(step, basic.snapshot):
            continue
        x, copy = step.arguments[0], step.result
        is_steady = x.owner not in changing and not (has_effects and _lasts(x.owner))
        if is_steady and copy.owner not in changing and copy.layout == x.layout:
            arguments = Constant(operator.getitem), (x, Constant(...)), Constant(())
            rewritten[position] = dataclasses.replace(
                call_of(array_call, arguments, copy), line=step.line
            )
    for old, new in zip(steps, rewritten, strict=True):  # only now, since that changes the owners
        if new is not old:
            old.result.viewed = old.arguments[0]
    return rewritten


def simplified(steps: list[Step], result: Template) -> list[Step]:
    check_fresh_constants(steps, result)
    steps = without_snapshots(with_local_writes(steps), result)
    return with_formulas(without_dead_work(steps, result), result)
