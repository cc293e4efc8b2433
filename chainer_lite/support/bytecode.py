"""Reading a code object's instructions: the names that they load, and the values on the stack."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple, TypeAlias

UNKNOWN = object()

Expression: TypeAlias = Callable[[FrameType], Any]


class Site(NamedTuple):
    """An instruction. `function` is what it calls, and `operator` the symbol of a binary one."""

    operands: tuple[Expression, ...]
    function: Expression | None = None
    operator: str = ""


class Result(NamedTuple):
    """The value of an earlier call, which is known only by how it was made."""

    function: Any
    arguments: tuple[Expression, ...]


class Member(NamedTuple):
    """An attribute that is known only by its name."""

    name: str


class Either(NamedTuple):
    """The value of a conditional expression."""

    first: Any
    second: Any


def _unknown(frame: FrameType) -> Any:
    return UNKNOWN


def _null(frame: FrameType) -> Any:
    """The empty slot that stands beside a function on the stack."""
    return UNKNOWN


def _constant(value: Any) -> Expression:
    return lambda frame: value


def _name(name: str, *scopes: str) -> Expression:
    def look_up(frame: FrameType) -> Any:
        for scope in scopes:
            if name in (names := getattr(frame, scope)):
                return names[name]
        return UNKNOWN

    return look_up


def _attribute(owner: Expression, name: str) -> Expression:
    def look_up(frame: FrameType) -> Any:
        thing = owner(frame)
        if type(thing) is ModuleType:
            return vars(thing).get(name, UNKNOWN)
        value: Any = inspect.getattr_static(thing, name, Member(name))
        if type(value) is MemberDescriptorType:  # a slot
            return getattr(thing, name, UNKNOWN)
        return value.__func__ if type(value) is staticmethod else value

    return look_up


def _item(container: Expression, key: Expression) -> Expression:
    def look_up(frame: FrameType) -> Any:
        items, index = container(frame), key(frame)
        getter = getattr(type(items), "__getitem__", None)
        if getter is dict.__getitem__ and type(index) in (int, str):
            return dict.get(items, index, UNKNOWN)
        if type(items) in (list, tuple) and type(index) is int:
            return items[index] if -len(items) <= index < len(items) else UNKNOWN
        return UNKNOWN

    return look_up


def _tuple(items: list[Expression]) -> Expression:
    return lambda frame: tuple([item(frame) for item in items])


def _dict(keys: Expression, values: list[Expression]) -> Expression:
    def build(frame: FrameType) -> Any:
        names = keys(frame)
        if not all(type(name) in (int, str) for name in names):  # hashing may run users' code
            return UNKNOWN
        return dict(zip(names, _tuple(values)(frame), strict=True))

    return build


def _result(function: Expression, arguments: tuple[Expression, ...]) -> Expression:
    return lambda frame: Result(function(frame), arguments)


def _either(first: Expression, second: Expression) -> Expression:
    return first if first is second else lambda frame: Either(first(frame), second(frame))


_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_MAKES_A_SEQUENCE = ("BUILD_LIST", "BUILD_SET", "BUILD_TUPLE", "LIST_EXTEND")
_SCOPES = {
    "LOAD_GLOBAL": ("f_globals", "f_builtins"),
    "LOAD_NAME": ("f_locals", "f_globals", "f_builtins"),
    "LOAD_DEREF": ("f_locals",),
}
# These and the next are beginnings of names, since each Python has its own variants.
_LEAVES_NO_RESULT = (
    *("POP_", "STORE_", "DELETE_", "JUMP_", "END_FOR", "GET_ITER", "KW_NAMES"),
    *("NOP", "NOT_TAKEN", "RESUME", "EXTENDED_ARG"),
)
_NEVER_FALLS_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")
_JUMPS = frozenset(dis.hasjrel)


class _Stack(list[Expression]):
    """The top of a frame's stack. What lies below it is unknown."""

    def top(self, count: int) -> list[Expression]:
        self[:0] = [_unknown] * (count - len(self))
        return self[len(self) - count :]

    def replace(self, count: int, *results: Expression) -> None:
        self.top(count)
        self[len(self) - count :] = results

    def joined(self, other: _Stack) -> _Stack:
        count = min(len(self), len(other))
        return _Stack(map(_either, self.top(count), other.top(count)))

    def call(self, count: int) -> Site:
        function, *arguments = [slot for slot in self.top(count) if slot is not _null]
        return Site(tuple(arguments), function)

    def run(self, instruction: dis.Instruction, jump: bool) -> Site:
        """Do to the expressions what the instruction does to the values."""
        name, value, count = instruction.opname, instruction.argval, instruction.arg or 0
        growth = dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)
        (last,) = self.top(1)
        if name == "PRECALL":  # Python 3.11 may make the call here already
            return self.call(count + 2)
        if name in _CALLS:
            count = count + 2 if name == "CALL" else 1 - growth
            site = self.call(count)
            self.replace(count, _result(site.function or _unknown, site.operands))
            return site
        if name in _SCOPES:  # before Python 3.13, an attribute may still be taken of the name
            self.replace(0, *[_null] * (growth - 1), _name(value, *_SCOPES[name]))
        elif name == "STORE_FAST_LOAD_FAST":
            self.replace(1, _name(value[1], "f_locals"))
        elif name.startswith("LOAD_FAST"):
            self.extend(_name(one, "f_locals") for one in (value if growth == 2 else [value]))
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self.append(_constant(value))
        elif name == "PUSH_NULL":
            self.append(_null)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self.replace(1, _attribute(last, value), *[_null] * growth)
        elif name == "LOAD_SUPER_ATTR":
            self.replace(3, _attribute(_unknown, value), *[_null] * (growth + 2))
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            self.replace(2, _item(*self.top(2)))
        elif name == "BUILD_MAP":
            pairs = self.top(2 * count)
            self.replace(2 * count, _dict(_tuple(pairs[::2]), pairs[1::2]))
        elif name == "BUILD_CONST_KEY_MAP":
            self.replace(count + 1, _dict(last, self.top(count + 1)[:-1]))
        elif name in _MAKES_A_SEQUENCE:
            self.replace(1 - growth, _constant(()))  # its items are not followed
        elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            self.replace(1 - growth, last)  # the code stands for the function
        elif name == "COPY":
            self.append(self.top(count)[0])
        elif name == "SWAP":
            self[-1], self[-count] = self.top(count)[0], last
        elif growth > 0:
            self.extend([_unknown] * growth)
        elif name.startswith(_LEAVES_NO_RESULT):
            self.replace(-growth)
        else:
            self.replace(1 - growth, _unknown)
        symbol = {"BINARY_OP": instruction.argrepr, "CONTAINS_OP": "in"}.get(name, "")
        return Site((last,), operator=symbol)


def read_sites(code: CodeType) -> dict[int, Site]:
    """One pass is enough, since a jump backward finds the stack as the loop's start left it."""
    sites = {}
    arriving: dict[int, _Stack] = {}
    stack: _Stack | None = None
    for instruction in dis.get_instructions(code):
        if (jumped := arriving.pop(instruction.offset, None)) is not None:
            stack = jumped if stack is None else stack.joined(jumped)
        stack = _Stack() if stack is None else stack
        if instruction.opcode in _JUMPS and (target := instruction.argval) > instruction.offset:
            jumped = _Stack(stack)
            jumped.run(instruction, jump=True)
            arriving[target] = jumped.joined(arriving[target]) if target in arriving else jumped
        sites[instruction.offset] = stack.run(instruction, jump=False)
        if instruction.opname.startswith(_NEVER_FALLS_THROUGH):
            stack = None
    return sites


class Load(NamedTuple):
    """A name that code loads, and the attributes that it takes of it straight away.

    The name is empty for attributes of any other value, such as the result of a call.
    """

    is_global: bool
    name: str
    attributes: list[str]


def read_loads(code: CodeType) -> Iterator[Load | None]:
    """The loads in some code and its inner functions. None is an import or a store outside it."""
    attributes: list[str] = []
    for instruction in reversed(list(dis.get_instructions(code))):
        kind, names = instruction.opname, instruction.argval
        if kind in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes = [names, *attributes]
        elif kind in ("IMPORT_NAME", "LOAD_NAME", "STORE_GLOBAL", "STORE_ATTR"):
            yield None
        elif kind in ("LOAD_GLOBAL", "LOAD_DEREF") or "LOAD_FAST" in kind:
            *others, last = names if isinstance(names, tuple) else (names,)
            yield from [Load(False, name, []) for name in others]
            yield Load(kind == "LOAD_GLOBAL", last, attributes)
            attributes = []
        goes_on = kind in ("LOAD_ATTR", "LOAD_METHOD", "EXTENDED_ARG")
        if attributes and (instruction.is_jump_target or not goes_on):
            yield Load(False, "", attributes)
            attributes = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from read_loads(constant)
