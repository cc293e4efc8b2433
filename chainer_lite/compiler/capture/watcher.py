"""Watching the frames of a traced call, through `sys.settrace`."""

from __future__ import annotations

import gc
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from chainer_lite.backends.tracers import reading_no_numbers
from chainer_lite.compiler import guards
from chainer_lite.compiler.array_types import root_of
from chainer_lite.compiler.capture import attributes, natives, opcodes, stand_ins
from chainer_lite.compiler.capture.instructions import names_assigned_in
from chainer_lite.compiler.capture.kinds import is_a, is_ndarray
from chainer_lite.compiler.capture.operands import Operands
from chainer_lite.compiler.capture.shadow import UNREPORTED, Shadow
from chainer_lite.compiler.capture.unknowns import Unknown
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.model.parameter import Parameter
from chainer_lite.tracing import lines
from chainer_lite.tracing.lines import Role

_EVENTS_AFTER_BREAK = 5_000  # in which proxies are still looked for
_WEAK_CALLBACKS = ("remove", "_remove", "__call__")


def _arguments_of(frame: types.FrameType) -> list[Any]:
    code, variables = frame.f_code, frame.f_locals
    stars = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return [
        *map(variables.get, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars])
    ]


def _keep_cells(frame: types.FrameType) -> None:
    """Before 3.13, a trace function ends by writing `f_locals` back, over other threads' writes."""
    code = frame.f_code
    if (code.co_freevars or code.co_cellvars) and not _has_ambiguous_locals(code):
        _ = frame.f_locals


def _code_of(member: Any) -> types.CodeType | None:
    function = member.__func__ if type(member) in (classmethod, staticmethod) else member
    function = member.fget if type(member) is property else function
    return function.__code__ if type(function) is types.FunctionType else None


def _has_ambiguous_locals(code: types.CodeType) -> bool:
    """Whether `f_locals` may have one name for two, as in Python 3.12's inlined comprehensions."""
    return bool(code.co_freevars) and not {*code.co_varnames}.isdisjoint(code.co_freevars)


def _is_housekeeping(frame: types.FrameType) -> bool:
    """An import, or the callback of a weak reference. Neither is the function's own work."""
    module = str(frame.f_globals.get("__name__"))
    is_weak = module in ("weakref", "_weakrefset") and frame.f_code.co_name in _WEAK_CALLBACKS
    return is_weak or module.startswith(("importlib", "_frozen_importlib"))


def _is_users_container(frame: types.FrameType) -> bool:
    """Whether this is a method of a container such as `UserList`, which NumPy or we may call."""
    return str(frame.f_globals.get("__name__")).startswith(
        ("collections", "_collections_abc")
    ) and (frame.f_code.co_name in ("__getitem__", "__iter__", "__len__"))


class Watcher:
    """Has a shadow follow each frame of a call, but for those of our trusted code and NumPy's.

    After `stop` it only calls `release(frame, is_first_time)`, which tells if it has set a local.
    """

    def __init__(
        self,
        operands: Operands,
        on_break: Callable[[GraphBreak], None],
        release: Callable[[types.FrameType, bool], bool],
    ) -> None:
        self._operands, self._state = operands, operands.state
        self._on_break, self._release = on_break, release
        self._shadows: dict[types.FrameType, Shadow] = {}
        self._handlers: set[Shadow] = set()  # those that would handle an exception now
        self._firsts: dict[types.FrameType, Any] = {}  # the first argument of each running frame
        self._unwatched: dict[int, Any] = {}  # the globals of trusted modules and NumPy's, by id
        self._methods: dict[tuple[type, int], list[str]] = {}  # their names, by class and code
        self._ignored: types.FrameType | None = None  # with all that it calls
        self._boundary: types.FrameType | None = None
        self._hook = self._on_call
        self._is_on = False
        self._events_left = _EVENTS_AFTER_BREAK
        self._latest_return = ""
        self.last_line = ""  # the last of the user's that ran, once the call is over

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any, is_on: bool) -> Any:
        outer, collects = sys.gettrace(), gc.isenabled()
        self._boundary, self._is_on = sys._getframe(), is_on
        self._boundary.f_trace_opcodes = True  # Python 3.12 wants this before `settrace`
        self._boundary.f_trace_opcodes = False
        try:
            gc.disable()  # or unrelated objects' finalizers would run inside the call
            sys.settrace(self._hook)
            return function(*args, **kwargs)
        finally:
            is_replaced = (tracer := sys.gettrace()) is not self._hook
            sys.settrace(tracer if is_replaced and tracer is not None else outer)
            if collects:
                gc.enable()
            if is_replaced:
                self._on_break(GraphBreak("starts a debugger", guards.DO_IT_OUTSIDE))
            self.stop()
            self.last_line, self._boundary = self._latest_return, None
            self._shadows.clear()
            self._firsts.clear()

    def stop(self) -> None:
        self._is_on = False
        self._handlers.clear()
        for shadow in self._shadows.values():
            shadow.abandon()

    def pause(self, notes_assignments: bool = False) -> bool:
        """Stop watching while a kernel or an effect runs, and return what `resume` needs."""
        self._operands.work = 0
        was_watching = sys.gettrace() is self._hook
        if was_watching:
            sys.settrace(self._note_assignments if notes_assignments else None)
        return was_watching

    def resume(self, was_watching: bool) -> None:
        if was_watching:
            sys.settrace(self._hook)

    def _note_assignments(self, frame: types.FrameType, event: str, _: Any) -> None:
        """Note the names that user code in an effect may assign to, now or in a later call."""
        if (
            id(frame.f_globals) not in self._unwatched
            and lines.role_of(frame.f_globals) is Role.USER
        ):
            code = frame.f_code
            is_op = code.co_name.startswith(("forward", "backward")) and code.co_argcount
            self._state.assigned_by_effects |= names_assigned_in(
                code, code.co_varnames[0] if is_op else None
            )

    def count_references(self, thing: Any) -> int:
        """How often the shadows of the running frames refer to an object."""
        held, seen = [*self._firsts.values(), *self._operands.raw], set()
        for shadow in self._shadows.values():
            held += [*shadow.stack, shadow.awaited, *[use.array for use in shadow.uses]]
            held += [value for _, *values in shadow.returns for value in values]
        for value in held:
            if is_a(value, Unknown) and id(value) not in seen:
                seen.add(id(value))
                held += value.sources
        return [*map(id, held)].count(id(thing))

    def is_in_handler(self) -> bool:
        """Whether some of the user's code would run if the running kernel or effect raised."""
        return bool(self._handlers)

    def _guarded(self, frame: types.FrameType, handle: Callable[..., Any], *args: Any) -> Any:
        try:
            return handle(frame, *args) if self._is_on else None
        except GraphBreak as problem:
            self._on_break(problem)
        except Exception as error:  # as from data that is nested too deeply
            reason = f"does something that cannot be followed, since that raises {error!r}"
            self._on_break(GraphBreak(reason, guards.DO_IT_OUTSIDE))
        return None

    def _on_call(self, frame: types.FrameType, event: str, _: Any) -> Any:
        if not self._is_on:
            return self._on_event_after_break(frame, event, None)
        is_direct = (caller := frame.f_back) in self._shadows or caller is self._boundary
        if not is_direct and id(frame.f_globals) in self._unwatched:  # by far the most calls
            return None
        if self._ignored is not None or caller is None:
            return None
        role = lines.role_of(frame.f_globals)
        if role in (Role.TRUSTED, Role.ARRAYS) and not is_direct:
            self._unwatched[id(frame.f_globals)] = frame.f_globals
            return None
        tracer = self._guarded(frame, self._enter, role, is_direct)
        _keep_cells(frame)
        return tracer

    def _enter(self, frame: Any, role: Role, is_direct: bool) -> Any:
        parent = self._shadows.get(frame.f_back)
        is_hidden = parent is not None and parent.calls.hides_frames
        if role is Role.LIBRARY and (is_hidden or _is_housekeeping(frame)):
            self._ignored = frame
        elif role is Role.LIBRARY and not (is_direct or _is_users_container(frame)):
            return None
        else:
            arguments = _arguments_of(frame)
            self._firsts[frame] = arguments[0] if arguments else None
            if parent is not None and parent.uses and role is not Role.ARRAYS:
                given = filter(is_ndarray, self._operands.candidates(Unknown(arguments)))
                parent.handed_on.update([id(root_of(array)) for array in given])
            if role in (Role.TRUSTED, Role.ARRAYS):
                self._give(frame, role, arguments, parent)
            elif frame not in self._shadows:
                self._shadows[frame] = self._new_shadow(frame, parent, arguments)
        frame.f_trace, frame.f_trace_lines = self._on_event, False
        frame.f_trace_opcodes = frame in self._shadows
        return self._on_event

    def _give(self, frame: Any, role: Role, arguments: list[Any], parent: Shadow | None) -> None:
        code, module = frame.f_code, frame.f_globals["__name__"]
        if code is Parameter.__init__.__code__:
            self._state.made_parameters[id(arguments[0])] = arguments[0]
        if role is Role.TRUSTED and module != stand_ins.__name__ and code not in reading_no_numbers:
            self._operands.consume(arguments, is_ours=True)
        elif role is Role.ARRAYS and not (parent or natives.is_pure_in_numpy(module, code.co_name)):
            raise GraphBreak(f"calls `{module}.{code.co_name}`", guards.PASS_RESULT)

    def _new_shadow(self, frame: Any, parent: Shadow | None, arguments: list[Any]) -> Shadow:
        shadow, code, state = Shadow(frame, self._operands), frame.f_code, self._state
        if _has_ambiguous_locals(code):
            reason = "has a variable of a comprehension and of its closure with one name"
            raise GraphBreak(reason, "Rename one of them")
        callee = None if parent is None else parent.calls.callee
        shadow.has_exact_cells = callee is not None and callee.__code__ is code
        has_only_stars = not code.co_argcount and code.co_flags & inspect.CO_VARARGS
        positional = arguments[code.co_kwonlyargcount] if has_only_stars else arguments
        if positional and not shadow.has_exact_cells:
            self._guard_method(positional[0], code)
        functions = [callee] if shadow.has_exact_cells else self._functions_of(frame)
        if not shadow.has_exact_cells:
            shadow.cells = {
                name: [*cells] for name, cells in state.made_functions.get(id(code), {}).items()
            }
            shadow.has_exact_cells = len(functions) == 1 and id(code) not in state.made_functions
        for function in functions:
            self._open(function, shadow)
        return shadow

    def _guard_method(self, first: Any, code: types.CodeType) -> None:
        """Python may have found the frame's function in the class of its first argument."""
        for kind in (type(first), first) if is_a(first, type) else (type(first),):
            if (kind, id(code)) not in self._methods:
                members = [item for base in kind.__mro__ for item in vars(base).items()]
                self._methods[kind, id(code)] = [name for name, x in members if _code_of(x) is code]
            for name in self._methods[kind, id(code)]:
                attributes.class_attribute(self._operands, kind, name)

    def _functions_of(self, frame: types.FrameType) -> list[Any]:
        """The captured functions that have the frame's code. A frame does not show its function."""
        code, state = frame.f_code, self._state
        is_ours = lines.role_of(frame.f_globals) is Role.OURS and not code.co_freevars
        if not (state.functions[id(code)] or id(code) in state.made_functions or is_ours):
            for x in gc.get_referrers(code):
                if type(x) is types.FunctionType:
                    state.capture(x, code.co_name)
        return list(state.functions[id(code)])

    def _open(self, function: Any, shadow: Shadow) -> None:
        state, code = self._state, function.__code__
        if id(code) not in state.made_functions:
            state.capture(function, code.co_name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if state.is_captured(function):
                state.capture(cell, name)
            shadow.cells.setdefault(name, []).append(cell)
        if state.is_captured(function) and shadow.role is Role.USER:
            self._operands.reads.member(function, "__code__")  # IPython's autoreload sets it
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name) is not None:
                    self._operands.iterate(self._operands.reads.member(function, name))

    def _on_event(self, frame: types.FrameType, event: str, value: Any) -> Any:
        self._guarded(frame, self._handle, event, value)
        if self._is_on:
            _keep_cells(frame)
        elif self._boundary is not None:
            self._on_event_after_break(
                frame, event if self._shadows.pop(frame, None) is None else "call", None
            )
        return self._on_event

    def _on_event_after_break(self, frame: types.FrameType, event: str, _: Any) -> Any:
        """Proxies that were on a stack, or in an iterator, go on arriving in local variables."""
        is_users = lines.role_of(frame.f_globals) in (Role.USER, Role.LIBRARY)
        is_users = is_users and not _has_ambiguous_locals(frame.f_code)
        self._events_left -= is_users
        is_first_since_break = event == "call" and frame.f_trace is not None
        if not is_users or (self._events_left < 0 and not is_first_since_break):
            frame.f_trace_opcodes = False
            return None
        if not self._release(frame, event == "call"):
            _keep_cells(frame)
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = self._on_event, False, True
        return self._on_event

    def _handle(self, frame: Any, event: str, value: Any) -> None:
        shadow = self._shadows.get(frame)
        if event == "opcode" and shadow is not None:
            opcodes.follow(shadow)
            if shadow.handles_exceptions():
                self._handlers.add(shadow)
            elif self._handlers:
                self._handlers.discard(shadow)
        elif event == "exception" and shadow is not None:
            shadow.fail()
        elif event == "return" and frame is self._ignored:
            self._ignored = None
        elif event == "return":
            self._leave(frame, shadow, value)

    def _leave(self, frame: Any, shadow: Shadow | None, result: Any) -> None:
        first = self._firsts.pop(frame, None)
        if shadow is not None:
            last = shadow.instruction.name if shadow.instruction else ""
            if not (shadow.has_raised or last.startswith(("RETURN", "YIELD", "RERAISE"))):
                raise GraphBreak(*UNREPORTED)
            if last != "YIELD_VALUE" or shadow.has_raised:
                shadow.finish()
                self._handlers.discard(self._shadows.pop(frame))
        if shadow is not None and shadow.role is Role.USER:
            self._latest_return = lines.line_of(frame)
        if (parent := self._shadows.get(frame.f_back)) is not None:
            parent.returns.append((frame.f_code, first, result))
            parent.frame.f_trace_opcodes = True  # Python 3.13 forgets it over a pause
        elif frame.f_back is not self._boundary:
            is_ours = lines.role_of(frame.f_back.f_globals) is not Role.ARRAYS
            self._operands.consume([result], is_ours=is_ours)
            self._operands.read_raw()
