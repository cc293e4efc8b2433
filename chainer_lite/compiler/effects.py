"""What an instruction may do: as its kernel or its effect declares.

Of any other function the compiler assumes the worst.
"""

from __future__ import annotations

import inspect
import operator
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.tracers import EffectKind, effect_declaration_of
from chainer_lite.compiler import users_ops
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.rebuilding import MAKERS
from chainer_lite.compiler.ir import (
    Atom,
    Constant,
    Construct,
    Instruction,
    Operand,
    Result,
    Value,
    arrays_in,
    evaluate,
    items_of,
)
from chainer_lite.compiler.settings import with_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import (
    Routine,
    Slice,
    array_call,
    array_fill,
    array_write,
)
from chainer_lite.kernels.registry import KERNELS, declaration_of
from chainer_lite.tracing import numpy_purity


def is_call(instruction: Instruction, function: Any) -> bool:
    return instruction.function is function.__wrapped__


def call_of(kernel: Any, operands: tuple[Operand, ...], result: Result, line: str) -> Instruction:
    return Instruction(kernel.__wrapped__, operands, result, True, line)


class NumpyCall(NamedTuple):
    routine: Routine
    args: tuple[Operand, ...]
    keywords: dict[str, Operand]


def numpy_call_of(instruction: Instruction) -> NumpyCall | None:
    if not (is_call(instruction, array_call) or instruction.function in NUMPY_WRITES):
        return None
    routine, args, keywords = instruction.operands[-3:]
    pairs = map(items_of, items_of(keywords))
    return NumpyCall(evaluate(routine), items_of(args), {evaluate(name): x for name, x in pairs})


NUMPY_WRITES = (array_write, array_fill)
# Then the dtype of `x ** y` may depend on the value of a single y.
_POWERS_TAKE_SHORTCUTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"
# Nothing is known of their results.
_OPAQUE = frozenset({users_ops.forward, users_ops.backward, with_settings})


def effect_kind(instruction: Instruction) -> EffectKind:
    if instruction.function in NUMPY_WRITES:
        return "writes_array"
    return effect_declaration_of(instruction.function).kind


def is_idempotent(instruction: Instruction) -> bool:
    return effect_declaration_of(instruction.function).is_idempotent


def is_bookkeeping(instruction: Instruction) -> bool:
    """Tell whether an instruction only makes or changes Python objects, and reads no numbers."""
    return instruction.function in access.WRITES or instruction.function in MAKERS


def only_drops_gradients(instruction: Instruction) -> bool:
    return effect_declaration_of(instruction.function).only_drops


def is_pure(instruction: Instruction) -> bool:
    """Tell whether an instruction only computes its results."""
    return declaration_of(instruction.function).is_pure


def is_view(instruction: Instruction) -> bool:
    """Tell whether the results are views whose layout follows from that of the operands."""
    return declaration_of(instruction.function).view == "always"


def checks_numbers(instruction: Instruction) -> bool:
    """Tell whether a pure instruction may raise for some numbers, and so matters if unused."""
    if call := numpy_call_of(instruction):
        is_arithmetic = isinstance(call.routine, np.ufunc) or "operator" in str(
            getattr(call.routine, "__module__", "")
        )
        return not is_arithmetic or (
            call.routine is operator.getitem and bool(arrays_in(call.args[1]))
        )
    if is_call(instruction, basic.gather):
        return bool(arrays_in(instruction.operands[1]))
    return declaration_of(instruction.function).may_raise


def is_write(instruction: Instruction) -> bool:
    """Tell whether an instruction is known to write to an operand. Others only may."""
    is_declared = callable(declaration_of(instruction.function).writes)
    return is_declared or effect_kind(instruction) == "writes_array"


def _as_argument(operand: Operand) -> Any:
    """What a kernel is given for an operand, with a Value or Constant in place of each array."""
    if type(operand) is Construct:
        operand = operand.parts
    if type(operand) is tuple:
        return tuple(map(_as_argument, operand))
    return operand.value if type(operand) is Constant and operand.type is None else operand


def _arrays_among(part: Any) -> list[Atom]:
    if type(part) is tuple or type(part) is list:
        return [x for item in part for x in _arrays_among(item)]
    return [part] if type(part) in (Value, Constant) and part.type is not None else []


def written_by(instruction: Instruction) -> list[Atom]:
    """The owners of the arguments that the instruction may write to."""
    declaration, operands = declaration_of(instruction.function), instruction.operands
    if declaration.writes == () or is_bookkeeping(instruction):
        return []
    if declaration.writes is None:
        arrays = arrays_in(operands[:1] if effect_kind(instruction) == "writes_array" else operands)
    else:
        arrays = _arrays_among(declaration.written(_as_argument(operands)))
    return [array.owner for array in arrays]


def _sizes_in_index(index: Operand) -> list[Atom]:
    """The masks, and the bounds of slices."""
    if type(index) is Construct:
        return arrays_in(index) if index.maker is Slice else _sizes_in_index(index.parts)
    if isinstance(index, tuple):
        return [x for part in index for x in _sizes_in_index(part)]
    return [index] if index.type and index.type.dtype == bool else []


def _sizes(instruction: Instruction) -> list[Atom]:
    """The arrays whose numbers decide the shapes of the results of an index or a NumPy call."""
    if is_call(instruction, basic.gather):
        return _sizes_in_index(instruction.operands[1])
    if not (is_call(instruction, array_call) and (call := numpy_call_of(instruction))):
        return []
    if call.routine is operator.getitem:
        return _sizes_in_index(call.args[1])
    if call.routine is operator.pow and _POWERS_TAKE_SHORTCUTS:
        return [x for x in arrays_in(call.args[1]) if x.type and x.type.shape == ()]
    return arrays_in(tuple(numpy_purity.parameters(*call)))


def is_sized_by_data(instruction: Instruction) -> bool:
    """Tell whether the shapes of the instruction's results do depend on traced numbers."""
    is_declared = declaration_of(instruction.function).sized_by_data == "always"
    return is_declared or any(type(x) is Value for x in _sizes(instruction))


def may_change_shape(instruction: Instruction) -> bool:
    """Tell whether a replay may give results of other shapes than the trace has.

    A constant array counts too, since it is read as it is in each replay.
    """
    if is_call(instruction, basic.gather) or is_call(instruction, array_call):
        return bool(_sizes(instruction))
    if (declaration := KERNELS.get(instruction.function)) is not None:
        return declaration.sized_by_data != "never"
    return instruction.function in _OPAQUE or effect_kind(instruction) == "reads_grad"


def keeps_layout(instruction: Instruction) -> bool:
    """Tell whether the results always lie in memory as they did in the trace."""
    if not (call := numpy_call_of(instruction)):
        return is_view(instruction)
    # NumPy's functions that are written in Python may take another path for other numbers.
    is_compiled = not inspect.isfunction(inspect.unwrap(call.routine))  # type: ignore[arg-type]
    return instruction.function in NUMPY_WRITES or (
        is_compiled and not may_change_shape(instruction)
    )
