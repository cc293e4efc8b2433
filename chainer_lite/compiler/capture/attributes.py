"""What reading and writing an attribute does to the captured state.

This follows Python's own rules, but runs none of the user's code. Where Python would call some,
such as a property, that code is watched in its own frame, and the result is what it returns.
"""

from __future__ import annotations

import collections
import types
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.devices import Device
from chainer_lite.compiler import guards
from chainer_lite.compiler.capture import access, subscripts
from chainer_lite.compiler.capture.callables import (
    check_is_pure,
    class_member,
    is_python,
    python_method,
)
from chainer_lite.compiler.capture.holders import ClassAttributes, Holder, Items, Members
from chainer_lite.compiler.capture.kinds import MISSING, is_a, is_ndarray, is_value
from chainer_lite.compiler.capture.operands import TAKEN_CARE_OF, Operands
from chainer_lite.compiler.capture.unknowns import Returned, Unknown, is_known, returned_by
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.tracing import lines

_IMMUTABLE_TYPE = 1 << 8
_ARRAY_LAYOUT = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "device")
_ARRAY_MEMORY = ("base", "ctypes", "data", "flat")
_UNSAFE_ON_ARRAYS = ("ctypes", "dump", "flat", "tofile")
_ARRAY_VIEWS = ("T", "mT", "real", "imag")
_GRAPH = ("creator", "creator_node", "node", "rank", "_grad", "_current_grad")
_TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])


def get(operands: Operands, owner: Any, name: str, skips_hooks: bool = False) -> Any:
    """`owner.name`, or MISSING. With `skips_hooks` it is `object.__getattribute__`."""
    if name in _UNSAFE_ON_ARRAYS and not is_known(owner):
        raise GraphBreak(f"uses `.{name}` of what may be an array", guards.DO_IT_OUTSIDE)
    if is_a(owner, Unknown):
        found = [get(operands, x, name) for x in operands.candidates(owner)]
        return Unknown([owner, *found])  # a new object may keep any of its sources
    if is_ndarray(owner) and name != "array":
        return _array_attribute(operands, owner, name)
    if type(owner) is super:
        after, instance = [access.member_of(owner, x) for x in ("__thisclass__", "__self__")]
        return _inherited(operands, after, instance, name)
    if is_value(owner) and not is_a(owner, Device):
        return getattr(owner, name, MISSING)
    kind = type(owner)
    if operands.state.is_captured(owner):
        _check_attribute(operands, owner, name)
    fallback = MISSING if skips_hooks else class_member(kind, "__getattr__")
    hook = class_member(kind, "__getattribute__")
    if type(hook) is types.FunctionType and not skips_hooks:
        return returned_by(hook, fallback)
    value = _found(operands, owner, name)
    if is_a(owner, types.ModuleType) and value is MISSING:
        fallback = vars(owner).get("__getattr__", MISSING)
    if fallback is not MISSING and value is MISSING and not is_python(fallback):
        return operands.call(fallback, [owner, name], {})
    if fallback is not MISSING and (value is MISSING or type(value) is Returned):
        result = returned_by(fallback)
        result.codes += getattr(value, "codes", ())
        return result
    return value


def class_attribute(operands: Operands, kind: type, name: str, after: type | None = None) -> Any:
    order = kind.__mro__
    for base in order[order.index(after) + 1 :] if after in order else order:
        if base.__flags__ & _IMMUTABLE_TYPE or lines.is_trusted_class(base):
            value = vars(base).get(name, MISSING)
        else:
            value = operands.reads.read(_class_holder(operands, base), name)
        if value is not MISSING:
            return value
    return MISSING


def special_method(operands: Operands, thing: Any, name: str) -> Any:
    """The method that an operator or a builtin calls, if it is written in Python."""
    method = python_method(thing, name)
    return method and _of_class(operands, thing, name)


def _of_class(operands: Operands, thing: Any, name: str) -> Any:
    is_users = lines.role_of_class(type(thing)) is lines.Role.USER
    if is_users and operands.state.is_static(thing) and not is_a(thing, type):
        operands.reads.member(thing, "__class__")
    return class_attribute(operands, type(thing), name)


def _class_holder(operands: Operands, kind: type) -> Holder:
    operands.state.capture(kind, kind.__name__)
    holder = operands.state.holder(kind, ClassAttributes)
    assert holder is not None
    return holder


def _check_attribute(operands: Operands, owner: Any, name: str) -> None:
    source = operands.state.sources[id(owner)]
    if is_a(owner, Variable) and name in _GRAPH:
        raise GraphBreak(f"looks at `{source.name}.{name}`", guards.READ_OUTSIDE)
    if is_a(owner, Variable) and name in ("name", "label"):
        operands.state.guard(source.name, "", "{0}.name == {1}", source.operand, owner.name)
    is_method = callable(class_member(type(owner), name))
    if not (callable(owner) or is_method or type(owner) is types.CellType):
        operands.check_is_transparent(owner)


def _found(operands: Operands, owner: Any, name: str) -> Any:
    """The order is: data descriptors, the instance's own, and the rest of the class."""
    shared = _of_class(operands, owner, name)
    if shared is not MISSING and hasattr(type(shared), "__set__"):
        return _bound(operands, shared, owner, type(owner))
    if not is_a(owner, type):
        own = operands.entry(operands.namespace(owner), name)
    elif (own := class_attribute(operands, owner, name)) is not MISSING:
        own = _bound(operands, own, None, owner)
    if own is not MISSING or shared is MISSING:
        return own
    return _bound(operands, shared, owner, type(owner))


def _inherited(operands: Operands, after: type, owner: Any, name: str) -> Any:
    is_class = is_a(owner, type) and after in owner.__mro__
    kind = owner if is_class else type(owner)
    value = class_attribute(operands, kind, name, after)
    return value if value is MISSING else _bound(operands, value, None if is_class else owner, kind)


def _bound(operands: Operands, value: Any, owner: Any, kind: type) -> Any:
    """What a class's attribute gives. `owner` is None if the class itself is asked."""
    if not hasattr(type(value), "__get__"):
        return value
    getter = class_attribute(operands, type(value), "__get__")
    if type(getter) is types.FunctionType:
        return returned_by(getter)
    if is_a(value, property) and owner is not None:
        check_is_pure(value.fget)
        return returned_by(value.fget)
    if type(value) is _TUPLE_FIELD and owner is not None:
        return subscripts.item(operands, owner, value.__reduce__()[1][0])
    if is_a(value, (types.MemberDescriptorType, types.GetSetDescriptorType)):
        return value if owner is None else _member(operands, owner, value)
    return value.__get__(owner, kind)


def _member(operands: Operands, owner: Any, descriptor: Any) -> Any:
    name = descriptor.__name__
    if is_a(owner, (types.FrameType, types.TracebackType, types.GeneratorType)):
        raise GraphBreak("looks into a running frame", guards.DO_IT_OUTSIDE)
    if is_a(owner, type):
        value = descriptor.__get__(owner)
        if name == "__dict__":
            operands.state.capture(operands.underlying(value), f"{owner.__name__}.__dict__")
        return value
    if name == "__dict__":
        return operands.namespace(owner)
    if name == "__class__" or (is_a(owner, TAKEN_CARE_OF) and name.startswith("_")):
        return access.member_of(owner, name)
    return operands.reads.member(owner, name)


def _array_attribute(operands: Operands, array: Any, name: str) -> Any:
    if name in _ARRAY_MEMORY:
        raise GraphBreak(f"reaches into an array's memory by `.{name}`", "Index it instead")
    if name in _ARRAY_VIEWS and type(array) is not np.ma.MaskedArray:
        operands.arrays.check_view(array)
    elif name not in _ARRAY_LAYOUT and not callable(getattr(type(array), name, None)):
        operands.raw.append(array)
        return Unknown([array])
    return getattr(array, name, MISSING)


def store(
    operands: Operands,
    owner: Any,
    name: str,
    deletes: bool,
    skips_hooks: bool = False,
    is_sure: bool = True,
) -> None:
    if is_a(owner, Unknown):
        for candidate in operands.candidates(owner):
            if not is_ndarray(candidate):
                store(operands, candidate, name, deletes, skips_hooks, is_sure=False)
        return
    kind, special = type(owner), "__delattr__" if deletes else "__setattr__"
    hook = class_attribute(operands, kind, special)
    if not skips_hooks and (is_python(hook) or getattr(hook, "__name__", "") != special):
        arguments = [owner, name if is_sure else Unknown()]
        operands.call(hook, arguments if deletes else [*arguments, Unknown()], {})
        return
    shared = class_attribute(operands, kind, name)
    is_member = is_a(shared, (types.MemberDescriptorType, types.GetSetDescriptorType))
    if hasattr(type(shared), "__set__") and not is_member:
        check_is_pure(getattr(shared, "fdel" if deletes else "fset", None))
        return
    if operands.state.is_captured(owner) and (is_ndarray(owner) or name in ("__class__", "_grad")):
        name = f"{operands.state.sources[id(owner)].name}.{name}"
        raise GraphBreak(f"sets `{name}`", guards.DO_IT_OUTSIDE)
    if not (callable(owner) or type(owner) is types.CellType):
        operands.check_is_transparent(owner)
    holder: Holder | None
    if is_a(owner, type):
        holder = _class_holder(operands, owner)
    elif is_member:
        holder = operands.state.holder(owner, Members)
    else:
        holder = operands.state.holder(operands.namespace(owner), Items)
    if holder is not None:
        operands.writes.store(holder, name, deletes and is_sure, is_sure)
