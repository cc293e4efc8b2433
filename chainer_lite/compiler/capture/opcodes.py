"""What each of Python's instructions does to the shadow of the stack, and to the captured state.

An instruction is looked at before it runs. One that is not listed here is a graph break. A handler
may leave the stack too short or too long, since the next instruction knows its depth.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.array_methods import ArrayMethods
from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler import guards
from chainer_lite.compiler.capture import access, attributes, natives, subscripts
from chainer_lite.compiler.capture.callables import impure, takes_proxies
from chainer_lite.compiler.capture.holders import Items, Members
from chainer_lite.compiler.capture.instructions import BytecodeInstruction
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    MISSING,
    base_of,
    is_a,
    is_stable_key,
    is_value,
)
from chainer_lite.compiler.capture.shadow import NULL, Shadow
from chainer_lite.compiler.capture.stand_ins import STAND_INS
from chainer_lite.compiler.capture.unknowns import (
    Cursor,
    Returned,
    Unknown,
    folded,
    is_known,
    returned_by,
)
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.tracing import lines
from chainer_lite.tracing.proxy import ArrayProxy

_CELL = "cell_contents"
_CONVERSION = 0b11  # the bits of `FORMAT_VALUE` for `!r` and the like
_PASSIVE_EXITS = contextlib._GeneratorContextManager.__exit__, contextlib.nullcontext.__exit__

_Handler = Callable[[Shadow, BytecodeInstruction], None]
_HANDLERS: dict[str, _Handler] = {}


def follow(shadow: Shadow) -> None:
    """Finish the instruction that the frame has just run, and look at the next."""
    if (instruction := shadow.advance()) is None:
        return
    if (handler := _HANDLERS.get(instruction.name)) is None:
        reason = f"runs the instruction {instruction.name}, which cannot be followed"
        raise GraphBreak(reason, guards.DO_IT_OUTSIDE)
    handler(shadow, instruction)
    shadow.note_operands(instruction)
    if shadow.role is not lines.Role.OURS:
        _check_callee(shadow)


def _check_callee(shadow: Shadow) -> None:
    """Break before the arguments of a compiled function are made, so that it gets no proxy."""
    first, second = [None, None, *shadow.stack[-2:]][-2:]
    function = second if first is NULL else first if second is NULL else None
    is_shown_proxies = id(function) in STAND_INS or (first is map and id(second) in STAND_INS)
    if is_shown_proxies and shadow.role is lines.Role.USER:
        raise GraphBreak(
            "calls `type`, `isinstance` or `hasattr` indirectly", "Call it by its name"
        )
    if function is not None and not takes_proxies(function):
        raise impure(function)


def _handles(names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


# The stack


@_handles(
    "NOP NOT_TAKEN RESUME PRECALL MAKE_CELL COPY_FREE_VARS RETURN_GENERATOR POP_TOP POP_ITER "
    "END_FOR POP_EXCEPT STORE_FAST STORE_FAST_STORE_FAST DELETE_FAST RETURN_VALUE RETURN_CONST "
    "JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT POP_JUMP_IF_NONE "
    "POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE "
    "POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE RAISE_VARARGS RERAISE "
    "LOAD_ASSERTION_ERROR LOAD_COMMON_CONSTANT LOAD_CLOSURE LOAD_FAST_AND_CLEAR "
    "CLEANUP_THROW WITH_EXCEPT_START MATCH_MAPPING"
)
def _nothing(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    """Handle instructions that only drop entries, or add some that hold no captured state."""


@_handles("YIELD_VALUE PUSH_EXC_INFO CHECK_EXC_MATCH")
def _forget_top(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.pop(1)


@_handles("COPY")
def _copy(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.stack.append(shadow.stack[-instruction.arg])


@_handles("SWAP")
def _swap(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    stack, other = shadow.stack, -instruction.arg
    stack[-1], stack[other] = stack[other], stack[-1]


@_handles("PUSH_NULL")
def _null(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.stack.append(NULL)


@_handles("LOAD_CONST LOAD_SMALL_INT")
def _constant(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    is_code = type(instruction.value) is types.CodeType  # the table may be that of an equal one
    shadow.stack.append(
        shadow.frame.f_code.co_consts[instruction.arg] if is_code else instruction.value
    )


# Variables


@_handles(
    "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST "
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW"
)
def _locals(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    for name in instruction.value if instruction.growth == 2 else (instruction.value,):
        _load_local(shadow, name)


def _load_local(shadow: Shadow, name: str) -> None:
    shadow.push(shadow.frame.f_locals.get(name, MISSING))


@_handles("STORE_FAST_LOAD_FAST")
def _store_and_load(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    stored, loaded = instruction.value
    if stored != loaded:
        shadow.pop(1)
        _load_local(shadow, loaded)


def _cells_of(shadow: Shadow, name: str) -> list[Members]:
    value = shadow.frame.f_locals.get(name, MISSING)
    cells = shadow.cells.get(name, [])
    if not shadow.has_exact_cells:
        cells = [x for x in cells if access.member_of(x, _CELL) is value]
    return [holder for x in cells if (holder := shadow.state.holder(x, Members)) is not None]


@_handles("LOAD_DEREF")
def _load_cell(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    values = [shadow.operands.reads.read(x, _CELL) for x in _cells_of(shadow, instruction.value)]
    shadow.push(values[0] if values else shadow.frame.f_locals.get(instruction.value, MISSING))


@_handles("STORE_DEREF DELETE_DEREF")
def _store_cell(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    cells, deletes = _cells_of(shadow, instruction.value), instruction.name.startswith("DELETE")
    is_sure = shadow.has_exact_cells
    for holder in cells:
        shadow.operands.writes.store(holder, _CELL, deletes and is_sure, is_sure)


def _globals(shadow: Shadow) -> dict[str, Any]:
    shadow.state.capture(shadow.frame.f_globals, "__dict__")
    return shadow.frame.f_globals


@_handles("LOAD_GLOBAL")
def _load_global(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    name, frame = instruction.value, shadow.frame
    if shadow.role is lines.Role.OURS:  # our own globals never change
        value = frame.f_globals.get(name, MISSING)
        if type(value) is types.FunctionType:
            shadow.state.capture(value, name)
    else:
        value = shadow.operands.entry(_globals(shadow), name)
    if value is MISSING:
        if shadow.role is lines.Role.USER:
            shadow.state.capture(frame.f_builtins, "builtins.__dict__")
        value = shadow.operands.entry(frame.f_builtins, name)
    if id(value) in STAND_INS and shadow.role is lines.Role.USER and instruction.growth == 2:
        value = _stand_in(shadow, name, value)
    shadow.push(value, instruction.growth - 1)


def _stand_in(shadow: Shadow, name: str, builtin: Any) -> Any:
    """Have this one instruction load a function that sees through proxies."""
    _, *undo = access.store_item(shadow.frame.f_globals, name, STAND_INS[id(builtin)])
    shadow.restore = lambda: access.store_item(*undo)
    return STAND_INS[id(builtin)]


@_handles("STORE_GLOBAL DELETE_GLOBAL")
def _store_global(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    holder = shadow.state.holder(_globals(shadow), Items)
    assert holder is not None
    shadow.operands.writes.store(holder, instruction.value, instruction.name.startswith("DELETE"))


@_handles("IMPORT_NAME")
def _import(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    level, names = shadow.pop(2)
    shadow.push(Unknown())
    arguments = instruction.value, shadow.frame.f_globals, None, names, level
    shadow.calls.afterwards = lambda: __import__(*arguments)


@_handles("IMPORT_FROM")
def _import_from(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.push(attributes.get(shadow.operands, shadow.stack[-1], instruction.value))


# Attributes and items


@_handles("LOAD_ATTR LOAD_METHOD")
def _load_attribute(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    (owner,) = shadow.pop(1)
    shadow.push(attributes.get(shadow.operands, owner, instruction.value), instruction.growth)


@_handles("LOAD_SUPER_ATTR")
def _load_inherited(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    function, *args = shadow.pop(3)
    owner = shadow.calls.call(function, args, {})
    shadow.push(attributes.get(shadow.operands, owner, instruction.value), instruction.growth + 2)


@_handles("LOAD_SPECIAL")
def _load_special(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    method = attributes.get(shadow.operands, shadow.pop(1)[0], instruction.symbol)
    if instruction.symbol == "__exit__":
        _note_exit(shadow, method, len(shadow.stack) - 1)
    shadow.push(method, 1)


def _note_exit(shadow: Shadow, method: Any, position: int) -> None:
    """Ours and NumPy's only put settings back. A `contextmanager` is judged by its generator."""
    function = getattr(method, "__func__", None)
    role = lines.role_of(function.__globals__) if type(function) is types.FunctionType else None
    if role not in (lines.Role.TRUSTED, lines.Role.ARRAYS) and function not in _PASSIVE_EXITS:
        shadow.exits.append(position)


@_handles("STORE_ATTR DELETE_ATTR")
def _store_attribute(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    deletes = instruction.name.startswith("DELETE")
    attributes.store(shadow.operands, shadow.stack[-1], instruction.value, deletes)


def _slice(*parts: Any) -> Any:
    return slice(*parts) if is_known(*parts) else Unknown(list(parts), is_new=True)


@_handles("BUILD_SLICE")
def _build_slice(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.push(_slice(*shadow.pop(instruction.arg)))


@_handles("BINARY_SUBSCR BINARY_SLICE")
def _load_item(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    container, *key = shadow.pop(1 - instruction.growth)
    if (method := attributes.special_method(shadow.operands, container, "__getitem__")) is not None:
        shadow.push(shadow.calls.call(method, [], {}))
    else:
        shadow.push(shadow.calls.subscript(container, _slice(*key) if key[1:] else key[0]))


@_handles("STORE_SUBSCR STORE_SLICE DELETE_SUBSCR")
def _store_item(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    deletes = instruction.name.startswith("DELETE")
    values = shadow.pop(-instruction.growth)
    value, container, *key = (None, *values) if deletes else values
    special = "__delitem__" if deletes else "__setitem__"
    if not attributes.special_method(shadow.operands, container, special):
        index = _slice(*key) if key[1:] else key[0]
        subscripts.set_item(shadow.operands, container, index, value, deletes)


# Operators


@_handles("BINARY_OP COMPARE_OP")
def _binary(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    if instruction.symbol == "[]":
        _load_item(shadow, instruction)
        return
    symbol = instruction.symbol if instruction.name == "BINARY_OP" else "comparison"
    place = shadow.places.get(len(shadow.stack) - 2)
    a, b = shadow.pop(2)
    is_sum = symbol in ("+=", "-=") and type(b) in (int, float) and shadow.role is lines.Role.USER
    if is_sum and place is not None and place.holder.get(place.key) is a:
        shadow.operands.writes.expected_sum = place, b if symbol == "+=" else -b
    shadow.push(_operated(shadow, symbol, a, b))


def _operated(shadow: Shadow, symbol: str, a: Any, b: Any) -> Any:
    function, is_in_place = natives.OPERATORS.get(symbol.removesuffix("=")), symbol.endswith("=")
    if function and _is_python_value(a) and _is_python_value(b):
        return folded(lambda: function(a, b))
    if is_in_place and base_of(a) in CONTAINERS - {tuple, frozenset}:
        name = {"+=": "__iadd__", "|=": "__ior__"}.get(symbol, "any other change")
        shadow.calls.container_method(a, name, [b], {})
        return Unknown([a, b])
    shadow.operands.consume([a], may_write=is_in_place and is_a(a, Unknown))
    shadow.operands.consume([b])
    shadow.calls.reads_results = True
    if any(is_a(x, Unknown) or base_of(x) in CONTAINERS for x in (a, b)):
        return Unknown([a, b])
    return Returned([a, b], codes=_operator_codes(a) + _operator_codes(b))


@_handles("UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT")
def _unary(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    (x,) = shadow.pop(1)
    shadow.operands.consume([x])
    is_negation = type(x) is int and instruction.name == "UNARY_NEGATIVE"
    shadow.push(-x if is_negation else Returned([x], codes=_operator_codes(x)))


@_handles("IS_OP")
def _identity(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    values = shadow.pop(2)
    are_arguments = all(map(shadow.state.is_argument, values))  # whose identity is in the key
    are_outside = all(map(shadow.state.is_array_from_outside, values))
    if ArrayProxy in map(type, values) and are_outside and not are_arguments:
        raise GraphBreak("compares arrays with `is`", guards.DO_IT_OUTSIDE)


@_handles("CONTAINS_OP")
def _contains(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    item, container = shadow.pop(2)
    container = shadow.operands.underlying(container)
    if attributes.special_method(shadow.operands, container, "__contains__") is not None:
        return
    is_hashed = base_of(container) in (set, *MAPPINGS) and is_known(item) and is_stable_key(item)
    has_values = type(container) in (list, tuple) and all(map(is_value, (item, *container)))
    if is_hashed or has_values:
        subscripts.contains(shadow.operands, container, item)
    elif type(container) is frozenset and shadow.state.is_static(container):
        shadow.operands.consume([item])
    elif is_known(container) and base_of(container) in (set, frozenset, *MAPPINGS):
        shadow.operands.consume([item])
        shadow.operands.iterate(container)
    else:
        shadow.operands.consume([item, container])


@_handles(
    "POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE "
    "POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE JUMP_IF_TRUE_OR_POP "
    "JUMP_IF_FALSE_OR_POP TO_BOOL UNARY_NOT"
)
def _truth(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    if type(shadow.stack[-1]) is not bool:
        subscripts.truth(shadow.operands, shadow.stack[-1])
    if instruction.growth == 0:
        shadow.pop(1)


@_handles("FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE")
def _format(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    values = shadow.pop(1 - instruction.growth)
    shadow.operands.consume(values)
    converts = instruction.name == "CONVERT_VALUE" or instruction.arg & _CONVERSION
    if all(type(x) in (int, str) for x in values) and not converts:
        shadow.push(folded(lambda: format(*values)))


@_handles("BUILD_STRING")
def _join(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    parts = shadow.pop(instruction.arg)
    shadow.push("".join(parts) if is_known(*parts) else Unknown())


# Containers and loops


@_handles("BUILD_TUPLE")
def _build_tuple(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    items = shadow.pop(instruction.arg)
    shadow.push(tuple(items) if is_known(*items) else Unknown(items, is_new=True))


@_handles("BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP")
def _build(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.push(Unknown(shadow.pop(1 - instruction.growth), is_new=True))


@_handles("LIST_APPEND SET_ADD MAP_ADD LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE")
def _add(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    items = shadow.pop(-instruction.growth)
    if not instruction.name.endswith(("APPEND", "ADD")):
        shadow.operands.iterate(items[0])
    shadow.awaited = shadow.stack[-instruction.arg]
    shadow.stack[-instruction.arg].sources += items


@_handles("LIST_TO_TUPLE CALL_INTRINSIC_1")
def _convert(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    if "LIST_TO_TUPLE" not in instruction.name + instruction.symbol:
        _unary(shadow, instruction)


@_handles("GET_ITER GET_YIELD_FROM_ITER")
def _iterator(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    (x,) = shadow.pop(1)
    shadow.operands.iterate(x)
    holder = shadow.operands.items(x) if type(x) is list else None
    shadow.push(Unknown([x], is_new=True) if holder is None else Cursor([x], True, holder))


@_handles("FOR_ITER")
def _next(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    iterator = shadow.stack[-1]
    if type(iterator) is Cursor and (position := next(iterator.positions)) < len(
        iterator.holder.thing
    ):
        shadow.operands.reads.read(iterator.holder, position)  # an effect may have changed it
    shadow.push(Unknown([iterator]))


@_handles("SEND END_SEND")
def _send(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    """The iterator of a `yield from`, its item and its result are all of one origin."""
    origin = shadow.pop(2)[0]
    shadow.push(origin if type(origin) is Unknown and not origin.is_new else Unknown([origin]))
    shadow.stack.append(shadow.stack[-1])


@_handles("UNPACK_SEQUENCE UNPACK_EX")
def _unpack(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    (x,) = shadow.pop(1)
    length = instruction.arg if instruction.name == "UNPACK_SEQUENCE" else None
    shadow.operands.unpack(x, length)
    shadow.push(Unknown([x]))
    shadow.stack += shadow.pop(1) * (instruction.growth + 1)


@_handles("GET_LEN")
def _length(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.push(subscripts.length(shadow.operands, shadow.stack[-1]))


@_handles("MATCH_SEQUENCE")
def _match_sequence(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    if type(shadow.stack[-1]) is ArrayProxy:  # newer versions of NumPy count an array as one
        raise GraphBreak("matches an array against a sequence", "Index it instead")


@_handles("MATCH_KEYS")
def _match_keys(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.operands.iterate(shadow.stack[-2])
    shadow.push(Unknown([shadow.stack[-2]], is_new=True))


@_handles("MATCH_CLASS")
def _match_class(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    subject, kind, names = shadow.pop(3)
    positional = attributes.get(shadow.operands, kind, "__match_args__")
    names += positional[: instruction.arg] if type(positional) is tuple else ()
    found = [attributes.get(shadow.operands, subject, name) for name in names]
    shadow.push(Unknown([subject, *found], is_new=True))


# Functions


@_handles("MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE")
def _make_function(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    code = shadow.pop(1 - instruction.growth)[-1]
    if type(code) is types.CodeType:
        shadow.state.note_function(code, shadow.cells)


@_handles("KW_NAMES")
def _name_keywords(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    shadow.keywords = instruction.value


@_handles("CALL CALL_KW")
def _call(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    names, shadow.keywords = shadow.keywords, ()
    if instruction.name == "CALL_KW":
        (names,) = shadow.pop(1)
    function, *args = [x for x in shadow.pop(instruction.arg + 2) if x is not NULL]
    start = len(args) - len(names)
    if function is super and not args:
        code, variables = shadow.frame.f_code, shadow.frame.f_locals
        args, start = [variables.get(x) for x in ("__class__", *code.co_varnames[:1])], 2
    keywords = dict(zip(names, args[start:], strict=True))
    if function is globals:
        shadow.push(_globals(shadow))
    elif function is not id or shadow.role is lines.Role.USER:  # `deepcopy` has ids in its memo
        shadow.push(shadow.calls.call(function, args[:start], keywords))


@_handles("CALL_FUNCTION_EX")
def _call_with_stars(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    function, args, *rest = [x for x in shadow.pop(1 - instruction.growth) if x is not NULL]
    shadow.operands.iterate(args)
    keywords = {"**": Unknown(rest)} if rest else {}
    if type(args) not in (tuple, list):
        args, keywords = [], {"**": Unknown([args, *rest])}
    shadow.push(shadow.calls.call(function, list(args), keywords))


@_handles("BEFORE_WITH")
def _enter(shadow: Shadow, instruction: BytecodeInstruction) -> None:
    (manager,) = shadow.pop(1)
    enter, leave = [attributes.get(shadow.operands, manager, x) for x in ("__enter__", "__exit__")]
    _note_exit(shadow, leave, len(shadow.stack))
    shadow.stack.append(Unknown() if leave is MISSING else leave)
    shadow.push(MISSING if enter is MISSING else shadow.calls.call(enter, [], {}))


def _is_python_value(thing: Any) -> bool:
    return type(thing) in (int, str, tuple) and is_value(thing)


def _operator_codes(operand: Any) -> tuple[types.CodeType, ...]:
    """The code of a Variable's or proxy's operator methods, which return the operator's result."""
    if is_a(operand, Variable):
        return _special_methods(Variable) + _special_methods(ArrayMethods)
    return _special_methods(ArrayProxy) if type(operand) is ArrayProxy else ()


@functools.cache
def _special_methods(kind: Any) -> tuple[types.CodeType, ...]:
    return returned_by(*[x for name, x in vars(kind).items() if name.startswith("__")]).codes
