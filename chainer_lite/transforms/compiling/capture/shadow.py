"""Following one frame instruction by instruction, with a shadow of the stack that Python hides.

Each entry of the shadow is the very object that Python has there, or else an `Unknown`. An
instruction is looked at before it runs. One that is not listed here is a graph break.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import Watched
from chainer_lite.transforms.compiling import guards, lines
from chainer_lite.transforms.compiling.capture import access, natives
from chainer_lite.transforms.compiling.capture.calls import Calls
from chainer_lite.transforms.compiling.capture.holders import Items, Members, Place
from chainer_lite.transforms.compiling.capture.instructions import Instruction, instructions_of
from chainer_lite.transforms.compiling.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    MISSING,
    base_of,
    is_a,
    is_stable_key,
    is_value,
)
from chainer_lite.transforms.compiling.capture.objects import (
    Objects,
    Returned,
    Unknown,
    impure,
    is_known,
    returned_by,
)
from chainer_lite.transforms.compiling.capture.raw_arrays import Use, root_of
from chainer_lite.transforms.compiling.guards import GraphBreak, NeedsArrays

_NULL = object()  # the empty entry beside a function on the stack
_LOADS_A_PLACE = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "BINARY_SUBSCR")
_DISPATCHED = ("__array_ufunc__", "__array_function__")

_Handler = Callable[["Shadow", Instruction], None]
_HANDLERS: dict[str, _Handler] = {}


def _handles(names: str) -> Callable[[_Handler], _Handler]:
    return lambda handler: _HANDLERS.update(dict.fromkeys(names.split(), handler)) or handler


class _SeesThroughProxies(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_proxy = len(args) == 1 and type(args[0]) is Watched
        return args[0].__class__ if is_proxy else type(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type)


class _Type(type, metaclass=_SeesThroughProxies):
    """Stands in for the builtin."""


class Shadow:
    def __init__(self, frame: types.FrameType, objects: Objects) -> None:
        self.frame, self.role = frame, lines.role_of(frame.f_globals)
        self.cells: dict[str, list[types.CellType]] = {}  # that each free variable may be in
        self.has_exact_cells = False
        self.made: list[types.CodeType] = []  # the code of the functions that it has made
        self.instruction: Instruction | None = None
        self.calls = Calls(objects)
        # Of the frames that the running instruction has started:
        self.returns: list[tuple[types.CodeType, Any, Any]] = []  # their code, `self` and result
        self.handed_on: set[int] = set()  # the ids of the roots of the arrays that they got
        self.uses: list[Use] = []
        self.restore: Callable[[], Any] | None = None  # undoes what was set up for it

        self._objects, self._state = objects, objects.state
        self._instructions = instructions_of(frame.f_code)
        self._stack: list[Any] = []
        self._places: dict[int, Place] = {}  # of the numbers on the stack, by their positions
        self._keywords: tuple[str, ...] = ()
        self._offset = -1
        self._awaited: Unknown | None = None  # the result, which `returns` may tell more of

    def step(self) -> None:
        """Finish the instruction that has just run, and look at the next."""
        offset = self.frame.f_lasti
        instruction = self._instructions[offset]
        if instruction is self.instruction and offset == self._offset + 2:  # after its prefix
            self._offset = offset
            return
        self.finish()
        if self.role is lines.Role.USER and not instruction.name.startswith(("SWAP", "STORE")):
            self._objects.writes.expected_sum = None
        self.instruction, self._offset, stack = instruction, offset, self._stack
        del stack[instruction.kept :]
        self._forget_places()
        while len(stack) < instruction.depth:
            stack.append(Unknown())
        reads = self._objects.reads
        self._objects.count_work()
        self._objects.call = self.calls.call
        if (handler := _HANDLERS.get(instruction.name)) is None:
            reason = f"runs the instruction {instruction.name}, which cannot be followed"
            raise GraphBreak(reason, guards.DO_IT_OUTSIDE)
        reads.latest = None
        handler(self, instruction)
        self._follow_sums(instruction)
        if self._objects.raw:
            is_read_only = instruction.name.startswith(("BINARY", "COMPARE", "UNARY"))
            self.note_raw(may_write=not is_read_only or instruction.symbol.endswith("="))

    def _follow_sums(self, instruction: Instruction) -> None:
        """Note where a number on the stack was read, in case that it only goes into an `+=`."""
        place, top = self._objects.reads.latest, len(self._stack) - 1
        is_load = instruction.name in _LOADS_A_PLACE or instruction.symbol == "[]"
        if is_load and place is not None and type(self._stack[top]) in (int, float):
            self._places[top] = place

    def note_raw(self, may_write: bool) -> None:
        self.uses += [self._objects.arrays.before(x, may_write) for x in self._objects.raw]
        self._objects.raw.clear()

    def finish(self) -> None:
        calls = self.calls
        if self.restore is not None:
            self.restore, _ = None, self.restore()
        if self.returns:
            self._take_returns()
        if calls.afterwards is not None and (result := calls.afterwards()) is not None:
            self._replace_awaited(result)
        for use in self.uses:
            if id(root_of(use.array)) not in self.handed_on:
                self._objects.arrays.after(use)
        self.uses, self._awaited = [], None
        self.handed_on.clear()
        calls.afterwards = calls.callee = None
        calls.reads_results = calls.hides_frames = False

    def fail(self) -> None:
        """The instruction has raised, so it has added nothing to any list."""
        if self.calls.afterwards is not None:
            raise GraphBreak("catches an exception", guards.DO_IT_OUTSIDE)

    def _take_returns(self) -> None:
        returns, self.returns, awaited = self.returns, [], self._awaited
        results = [result for _, _, result in returns]
        for code, instance, result in returns:
            is_expected = type(awaited) is Returned and any(code is x for x in awaited.codes)
            if is_expected and getattr(awaited, "is_instance", False):
                result = instance
            # A frame that raises returns None, too.
            if (is_expected or code.co_name in _DISPATCHED) and not (
                result is None or result is NotImplemented
            ):
                if is_expected or len(returns) == 1:
                    return self._replace_awaited(result)
        if awaited is not None:
            awaited.sources += results
        if self.calls.reads_results:
            self._objects.consume(results)
            self.note_raw(may_write=False)

    def _replace_awaited(self, value: Any) -> None:
        self._stack[-2:] = [value if x is self._awaited else x for x in self._stack[-2:]]

    # The stack

    def _pop(self, count: int) -> list[Any]:
        start = len(self._stack) - count
        taken, self._stack[start:] = self._stack[start:], []
        self._forget_places()
        return taken

    def _forget_places(self) -> None:
        if self._places:
            self._places = {at: x for at, x in self._places.items() if at < len(self._stack)}

    def _push(self, value: Any, nulls: int = 0) -> None:
        """Push a result. Python's versions put the empty entry on either side of a function."""
        value = Unknown() if value is MISSING else value
        self._awaited = value if is_a(value, Unknown) else None
        self._stack += [*[_NULL] * nulls, value]

    @_handles(
        "NOP NOT_TAKEN RESUME PRECALL MAKE_CELL COPY_FREE_VARS RETURN_GENERATOR POP_TOP POP_ITER "
        "END_FOR POP_EXCEPT STORE_FAST STORE_FAST_STORE_FAST DELETE_FAST RETURN_VALUE RETURN_CONST "
        "JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT POP_JUMP_IF_NONE "
        "POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE "
        "POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE RAISE_VARARGS RERAISE "
        "LOAD_ASSERTION_ERROR LOAD_COMMON_CONSTANT LOAD_CLOSURE LOAD_FAST_AND_CLEAR "
        "WITH_EXCEPT_START MATCH_MAPPING MATCH_SEQUENCE"
    )
    def _nothing(self, instruction: Instruction) -> None:
        """These only drop entries, or add some that have nothing of the captured state."""

    @_handles("YIELD_VALUE PUSH_EXC_INFO CHECK_EXC_MATCH")
    def _forget_top(self, instruction: Instruction) -> None:
        self._pop(1)

    @_handles("COPY")
    def _copy(self, instruction: Instruction) -> None:
        self._stack.append(self._stack[-instruction.count])

    @_handles("SWAP")
    def _swap(self, instruction: Instruction) -> None:
        stack, other = self._stack, -instruction.count
        stack[-1], stack[other] = stack[other], stack[-1]

    @_handles("PUSH_NULL")
    def _null(self, instruction: Instruction) -> None:
        self._stack.append(_NULL)

    @_handles("LOAD_CONST LOAD_SMALL_INT")
    def _constant(self, instruction: Instruction) -> None:
        self._stack.append(instruction.value)

    # Variables

    @_handles(
        "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST "
        "LOAD_FAST_BORROW_LOAD_FAST_BORROW"
    )
    def _locals(self, instruction: Instruction) -> None:
        for name in instruction.value if instruction.growth == 2 else (instruction.value,):
            self._load_local(name)

    def _load_local(self, name: str) -> None:
        value = self.frame.f_locals.get(name, MISSING)
        if self.role is lines.Role.USER and is_a(value, (Watched, Variable)):
            self._check_callee_takes_proxies()
        self._push(value)

    def _check_callee_takes_proxies(self) -> None:
        """A compiled function, such as one of Numba's, would reject a proxy."""
        for first, second in zip(self._stack, self._stack[1:], strict=False):
            function = second if first is _NULL else first if second is _NULL else None
            if function is not None and self.calls.rejects_proxies(function):
                raise NeedsArrays(*impure(function).args)

    @_handles("STORE_FAST_LOAD_FAST")
    def _store_and_load(self, instruction: Instruction) -> None:
        stored, loaded = instruction.value
        if stored != loaded:
            self._pop(1)
            self._load_local(loaded)

    def _cells_of(self, name: str) -> list[Members]:
        value = self.frame.f_locals.get(name, MISSING)
        cells = [x for x in self.cells.get(name, ()) if access.member_of(x, _CELL) is value]
        return [holder for x in cells if (holder := self._state.holder(x, Members)) is not None]

    @_handles("LOAD_DEREF")
    def _load_cell(self, instruction: Instruction) -> None:
        values = [self._objects.reads.read(x, _CELL) for x in self._cells_of(instruction.value)]
        if values and type(values[0]) is Watched:  # Python 3.11 would put the array back
            self.frame.f_locals[instruction.value] = values[0]
        self._push(values[0]) if values else self._load_local(instruction.value)

    @_handles("STORE_DEREF DELETE_DEREF")
    def _store_cell(self, instruction: Instruction) -> None:
        cells, deletes = self._cells_of(instruction.value), instruction.name.startswith("DELETE")
        is_sure = self.has_exact_cells
        for holder in cells:
            self._objects.writes.store(holder, _CELL, deletes and is_sure, is_sure)

    def _globals(self) -> dict[str, Any]:
        self._state.capture(self.frame.f_globals, "__dict__")
        return self.frame.f_globals

    @_handles("LOAD_GLOBAL")
    def _load_global(self, instruction: Instruction) -> None:
        name, frame = instruction.value, self.frame
        if self.role is lines.Role.OURS:  # our own globals never change
            value = frame.f_globals.get(name, MISSING)
            if type(value) is types.FunctionType:
                self._state.capture(value, name)
        else:
            value = self._objects.entry(self._globals(), name)
        if value is MISSING:
            value = frame.f_builtins.get(name, MISSING)
        self._push(value, instruction.growth - 1)
        if value is type and self.role is lines.Role.USER and instruction.growth == 2:
            self._load_type_for_proxies(name)

    def _load_type_for_proxies(self, name: str) -> None:
        """Have this one instruction load a `type` that sees through proxies."""
        _, *undo = access.store_item(self.frame.f_globals, name, _Type)
        self.restore = lambda: access.store_item(*undo)

    @_handles("STORE_GLOBAL DELETE_GLOBAL")
    def _store_global(self, instruction: Instruction) -> None:
        holder = self._state.holder(self._globals(), Items)
        assert holder is not None
        self._objects.writes.store(holder, instruction.value, instruction.name.startswith("DELETE"))

    @_handles("IMPORT_NAME")
    def _import(self, instruction: Instruction) -> None:
        level, names = self._pop(2)
        self._push(Unknown())
        arguments = instruction.value, self.frame.f_globals, None, names, level
        self.calls.afterwards = lambda: __import__(*arguments)

    @_handles("IMPORT_FROM")
    def _import_from(self, instruction: Instruction) -> None:
        self._push(self._objects.attribute(self._stack[-1], instruction.value))

    # Attributes and items

    @_handles("LOAD_ATTR LOAD_METHOD")
    def _load_attribute(self, instruction: Instruction) -> None:
        self._push(self._objects.attribute(*self._pop(1), instruction.value), instruction.growth)

    @_handles("LOAD_SUPER_ATTR")
    def _load_inherited(self, instruction: Instruction) -> None:
        function, *args = self._pop(3)
        owner = self.calls.call(function, args, {})
        self._push(self._objects.attribute(owner, instruction.value), instruction.growth + 2)

    @_handles("LOAD_SPECIAL")
    def _load_special(self, instruction: Instruction) -> None:
        self._push(self._objects.attribute(*self._pop(1), instruction.symbol), 1)

    @_handles("STORE_ATTR DELETE_ATTR")
    def _store_attribute(self, instruction: Instruction) -> None:
        deletes = instruction.name.startswith("DELETE")
        self._objects.set_attribute(self._stack[-1], instruction.value, deletes)

    def _slice(self, *parts: Any) -> Any:
        return slice(*parts) if is_known(*parts) else Unknown(list(parts), is_new=True)

    @_handles("BUILD_SLICE")
    def _build_slice(self, instruction: Instruction) -> None:
        self._push(self._slice(*self._pop(instruction.count)))

    @_handles("BINARY_SUBSCR BINARY_SLICE")
    def _load_item(self, instruction: Instruction) -> None:
        container, *key = self._pop(1 - instruction.growth)
        if (method := self._objects.python_method(container, "__getitem__")) is not None:
            self._push(self.calls.call(method, [], {}))
        else:
            self._push(self.calls.subscript(container, self._slice(*key) if key[1:] else key[0]))

    @_handles("STORE_SUBSCR STORE_SLICE DELETE_SUBSCR")
    def _store_item(self, instruction: Instruction) -> None:
        deletes = instruction.name.startswith("DELETE")
        value, container, *key = [None] * deletes + self._pop(-instruction.growth)
        if not self._objects.python_method(container, "__delitem__" if deletes else "__setitem__"):
            index = self._slice(*key) if key[1:] else key[0]
            self._objects.set_item(container, index, value, deletes)

    # Operators

    @_handles("BINARY_OP COMPARE_OP")
    def _binary(self, instruction: Instruction) -> None:
        if instruction.symbol == "[]":
            return self._load_item(instruction)
        place = self._places.get(len(self._stack) - 2)
        a, b = self._pop(2)
        is_sum = instruction.symbol in ("+=", "-=") and type(b) in (int, float)
        if is_sum and place is not None and self.role is lines.Role.USER:
            self._objects.writes.expected_sum = place, b if instruction.symbol == "+=" else -b
        symbol = instruction.symbol if instruction.name == "BINARY_OP" else "<"
        function = natives.OPERATORS.get(symbol.removesuffix("="))
        if function and type(a) in (int, str, tuple) and is_value(a) and _is_python_value(b):
            return self._push(self._objects.folded(lambda: function(a, b)))
        is_in_place = symbol.endswith("=")
        if is_in_place and is_known(a) and base_of(a) in CONTAINERS - {tuple, frozenset}:
            name = {"+=": "__iadd__", "|=": "__ior__"}.get(symbol, "__isub__")
            self.calls.container_method(a, name, [b], {})
            return self._push(Unknown([a, b]))
        self._objects.consume([a], may_write=is_in_place and is_a(a, Unknown))
        self._objects.consume([b])
        result = Returned([a, b])
        if not any(is_a(x, Unknown) or base_of(x) in CONTAINERS for x in (a, b)):
            result.codes = _operator_codes(type(a)) + _operator_codes(type(b))
        self._push(result)

    @_handles("UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT")
    def _unary(self, instruction: Instruction) -> None:
        (x,) = self._pop(1)
        self._objects.consume([x])
        is_negation = type(x) is int and instruction.name == "UNARY_NEGATIVE"
        self._push(-x if is_negation else Returned([x], codes=_operator_codes(type(x))))

    @_handles("IS_OP")
    def _identity(self, instruction: Instruction) -> None:
        operands = self._pop(2)
        are_arguments = all(map(self._state.is_argument, operands))  # whose identity is in the key
        if Watched in map(type, operands) and not are_arguments:
            if all(map(self._state.is_array_from_outside, operands)):
                raise GraphBreak("compares arrays with `is`", guards.DO_IT_OUTSIDE)

    @_handles("CONTAINS_OP")
    def _contains(self, instruction: Instruction) -> None:
        item, container = self._pop(2)
        container = self._objects.underlying(container)
        if self._objects.python_method(container, "__contains__") is not None:
            return
        if is_known(item, container) and base_of(container) in MAPPINGS and is_stable_key(item):
            self._objects.contains(container, item)
        elif is_known(container) and base_of(container) in (set, frozenset, *MAPPINGS):
            self._objects.consume([item])
            self._objects.iterate(container)
        else:
            self._objects.consume([item, container])

    @_handles(
        "POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE "
        "POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE JUMP_IF_TRUE_OR_POP "
        "JUMP_IF_FALSE_OR_POP TO_BOOL UNARY_NOT"
    )
    def _truth(self, instruction: Instruction) -> None:
        if type(self._stack[-1]) is not bool:
            self._objects.truth(self._stack[-1])
        if instruction.growth == 0:
            self._pop(1)

    @_handles("FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE")
    def _format(self, instruction: Instruction) -> None:
        operands = self._pop(1 - instruction.growth)
        self._objects.consume(operands)
        converts = instruction.name == "CONVERT_VALUE" or instruction.count & 3
        if all(type(x) in (int, str) for x in operands) and not converts:
            self._push(self._objects.folded(lambda: format(*operands)))

    @_handles("BUILD_STRING")
    def _join(self, instruction: Instruction) -> None:
        parts = self._pop(instruction.count)
        self._push("".join(parts) if is_known(*parts) else Unknown())

    # Containers and loops

    @_handles("BUILD_TUPLE")
    def _build_tuple(self, instruction: Instruction) -> None:
        items = self._pop(instruction.count)
        self._push(tuple(items) if is_known(*items) else Unknown(items, is_new=True))

    @_handles("BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP")
    def _build(self, instruction: Instruction) -> None:
        self._push(Unknown(self._pop(1 - instruction.growth), is_new=True))

    @_handles("LIST_APPEND SET_ADD MAP_ADD LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE")
    def _add(self, instruction: Instruction) -> None:
        items = self._pop(-instruction.growth)
        if not instruction.name.endswith(("APPEND", "ADD")):
            self._objects.iterate(items[0])
        self._awaited = self._stack[-instruction.count]
        self._stack[-instruction.count].sources += items

    @_handles("LIST_TO_TUPLE CALL_INTRINSIC_1")
    def _convert(self, instruction: Instruction) -> None:
        if "LIST_TO_TUPLE" not in instruction.name + instruction.symbol:
            self._unary(instruction)

    @_handles("GET_ITER GET_YIELD_FROM_ITER")
    def _iterator(self, instruction: Instruction) -> None:
        (x,) = self._pop(1)
        self._objects.iterate(x)
        self._push(Unknown([x], is_new=True))

    @_handles("FOR_ITER")
    def _next(self, instruction: Instruction) -> None:
        self._push(Unknown([self._stack[-1]]))

    @_handles("SEND END_SEND")
    def _send(self, instruction: Instruction) -> None:
        operands = self._stack[-2:]
        self._pop(1 - min(instruction.growth, 0))
        self._push(Unknown(operands))
        self._stack[-2:] = [self._stack[-1]] * 2 if instruction.name == "SEND" else self._stack[-2:]

    @_handles("UNPACK_SEQUENCE UNPACK_EX")
    def _unpack(self, instruction: Instruction) -> None:
        (x,) = self._pop(1)
        self._objects.iterate(x, instruction.count if instruction.name.endswith("CE") else None)
        self._push(Unknown([x]))
        self._stack += self._pop(1) * (instruction.growth + 1)

    @_handles("GET_LEN")
    def _length(self, instruction: Instruction) -> None:
        self._push(self._objects.length(self._stack[-1]))

    @_handles("MATCH_KEYS")
    def _match_keys(self, instruction: Instruction) -> None:
        self._objects.iterate(self._stack[-2])
        self._push(Unknown([self._stack[-2]], is_new=True))

    @_handles("MATCH_CLASS")
    def _match_class(self, instruction: Instruction) -> None:
        subject, kind, names = self._pop(3)
        positional = self._objects.attribute(kind, "__match_args__")
        names += positional[: instruction.count] if type(positional) is tuple else ()
        found = [self._objects.attribute(subject, name) for name in names]
        self._push(Unknown([subject, *found], is_new=True))

    # Functions

    @_handles("MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE")
    def _make_function(self, instruction: Instruction) -> None:
        code = self._pop(1 - instruction.growth)[-1]
        if type(code) is types.CodeType:
            self._state.note_function(code, self.cells)

    @_handles("KW_NAMES")
    def _name_keywords(self, instruction: Instruction) -> None:
        self._keywords = instruction.value

    @_handles("CALL CALL_KW")
    def _call(self, instruction: Instruction) -> None:
        names, self._keywords = self._keywords, ()
        if instruction.name == "CALL_KW":
            (names,) = self._pop(1)
        function, *args = [x for x in self._pop(instruction.count + 2) if x is not _NULL]
        start = len(args) - len(names)
        if function is super and not args:
            code, variables = self.frame.f_code, self.frame.f_locals
            args, start = [variables.get(x) for x in ("__class__", *code.co_varnames[:1])], 2
        if function is id and self.role is not lines.Role.USER:  # as in the memo of `deepcopy`
            return self._push(Unknown())
        if function is globals:
            return self._push(self._globals())
        keywords = dict(zip(names, args[start:], strict=True))
        self._push(self.calls.call(function, args[:start], keywords))

    @_handles("CALL_FUNCTION_EX")
    def _call_with_stars(self, instruction: Instruction) -> None:
        function, args, *rest = [x for x in self._pop(1 - instruction.growth) if x is not _NULL]
        self._objects.iterate(args)
        keywords = {"**": Unknown(rest)} if rest else {}
        if type(args) not in (tuple, list):
            args, keywords = [], {"**": Unknown([args, *rest])}
        self._push(self.calls.call(function, list(args), keywords))

    @_handles("BEFORE_WITH")
    def _enter(self, instruction: Instruction) -> None:
        (manager,) = self._pop(1)
        enter, leave = [self._objects.attribute(manager, x) for x in ("__enter__", "__exit__")]
        self._stack.append(Unknown() if leave is MISSING else leave)
        self._push(MISSING if enter is MISSING else self.calls.call(enter, [], {}))


_CELL = "cell_contents"


def _is_python_value(thing: Any) -> bool:
    return type(thing) in (int, str, tuple) and is_value(thing)


def _operator_codes(kind: type) -> tuple[types.CodeType, ...]:
    """The code of the operators of Variables and proxies, which return an operator's result."""
    if not issubclass(kind, (Variable, Watched)):
        return ()
    if kind not in _OPERATOR_CODES:
        members = [x for base in kind.__mro__ for name, x in vars(base).items() if name[:2] == "__"]
        _OPERATOR_CODES[kind] = returned_by(*members).codes
    return _OPERATOR_CODES[kind]


_OPERATOR_CODES: dict[type, tuple[types.CodeType, ...]] = {}
