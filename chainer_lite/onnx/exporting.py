"""The public function, and its arguments."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from chainer_lite.autograd.batching.shared_state import is_record
from chainer_lite.autograd.checks import as_integer, kind_of
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.model.link import Link
from chainer_lite.onnx.capture.probing import Input, Prober
from chainer_lite.onnx.converting import converted
from chainer_lite.onnx.graph import Tensor
from chainer_lite.onnx.merging import merged
from chainer_lite.onnx.varying import varies
from chainer_lite.onnx.writing import Port, Writer
from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike
from chainer_lite.support.pytree import leaves, with_leaves

OPSETS = range(18, 24)

Names = str | Sequence[str] | Mapping[Any, str] | None
ShapeWithNames = Sequence[int | str]


def _is_input(value: Any) -> bool:
    return is_array(value) or isinstance(value, Variable)


def _holds_inputs(value: Any, seen: set[int]) -> bool:
    """Tell whether there are arrays in a container that is no pytree. A link's are weights."""
    if callable(value) or id(value) in seen:
        return False
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, collections.deque | collections.UserList):
        parts = list(value)
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif is_record(value) or isinstance(value, types.SimpleNamespace):
        parts = list(getattr(value, "__dict__", {}).values())
    return any(_is_input(x) or _holds_inputs(x, seen) for x in leaves(parts))


def _paths(tree: Any, is_port: Callable[[Any], bool]) -> list[tuple[int | str, ...]]:
    """For each port in a pytree, the positions and the keys that lead to it."""
    if not isinstance(tree, dict | tuple | list):
        return [()] if tree is not None and is_port(tree) else []
    parts = (
        zip(map(str, tree), tree.values(), strict=True)
        if isinstance(tree, dict)
        else enumerate(tree)
    )
    return [(key, *path) for key, part in parts for path in _paths(part, is_port)]


def _default_names(noun: str, paths: list[tuple[int | str, ...]]) -> list[str]:
    """A port in a dict has its key, and any other a number. So do keys that are used twice."""
    keys = [
        ".".join(map(str, itertools.dropwhile(lambda part: isinstance(part, int), path))) or noun
        for path in paths
    ]
    uses, earlier, names = collections.Counter(keys), collections.Counter[str](), []
    for key in keys:
        names.append(f"{key}_{earlier[key]}" if uses[key] > 1 else key)
        earlier[key] += 1
    return names


def _one_for_each(argument: str, given: Any, keys: Sequence[str]) -> list[Any]:
    """The entries of a sequence, or of a dict by the default names. That may leave some out."""
    if isinstance(given, Mapping):
        if unknown := [key for key in given if key not in keys]:
            raise ValueError(f"{argument} has the key {unknown[0]!r}, but the keys are {keys}.")
        return [given.get(key) for key in keys]
    entries = [None] * len(keys) if given is None else list(given)
    if len(entries) != len(keys):
        raise ValueError(f"{argument} has {len(entries)} entries, but needs {len(keys)}: {keys}.")
    return entries


def _names(noun: str, paths: list[Any], given: Names) -> tuple[list[str], list[str]]:
    """The default names, and the chosen ones."""
    defaults = _default_names(noun, paths)
    chosen = _one_for_each(f"{noun}_names", [given] if isinstance(given, str) else given, defaults)
    if not all(name is None or (isinstance(name, str) and name) for name in chosen):
        raise TypeError(f"{noun}_names must be strings that are not empty, but are {given!r}.")
    return defaults, [name or default for name, default in zip(chosen, defaults, strict=True)]


def _input(name: str, x: Any, shape: ShapeWithNames | None, sizes: dict[str, int]) -> Input:
    array = as_array(as_variable(x))
    if array is None or array.dtype.kind not in "biufV":
        raise TypeError(f"The input {name!r} must have an array of real numbers or booleans.")
    shape = array.shape if shape is None else shape
    if not isinstance(shape, Sequence) or len(shape) != array.ndim:
        raise ValueError(f"input_shapes has {shape!r} for {name!r}, whose shape is {array.shape}.")
    for entry, length in zip(shape, array.shape, strict=True):
        if isinstance(entry, str) and entry and length:
            if sizes.setdefault(entry, length) != length:
                raise ValueError(
                    f"The axis {entry!r} has both {sizes[entry]} and {length} elements."
                )
        elif not isinstance(entry, int | np.integer) or entry != length:
            raise ValueError(
                f"input_shapes has {tuple(shape)} for {name!r}, whose shape is {array.shape}. Each "
                "entry must be that length, or a name for an axis that varies and is not empty."
            )
    return Input(array, tuple([entry if isinstance(entry, str) else None for entry in shape]))


def _output_shape(y: Tensor, sizes: Sequence[dict[str, int]]) -> list[int | str | None]:
    names = {tuple([each[name] for each in sizes]): name for name in sizes[0]}
    return [names.get(n.values) if varies(n) else n for n in y.shape]


def export(
    model: Callable[..., Any],
    args: Any,
    filename: PathLike | BinaryIO | None = None,
    *,
    opset_version: int | None = None,
    input_names: Names = None,
    output_names: Names = None,
    input_shapes: Sequence[Any] | Mapping[str, ShapeWithNames] | None = None,
) -> Any:
    """Return a link or a function, in evaluation mode, as an `onnx.ModelProto`, and save that.

    `args` is an example of the input: an array, a tuple of arguments, or a dict of keywords. Each
    array in it, at any depth, is an input, and anything else is fixed. Each array that the model
    returns is an output. The names are a list, or a dict that renames some of the default ones.

    `input_shapes` has a shape for each input, in a list or in a dict by name. A string in place of
    a length names an axis that may vary. The model then runs at several sizes, and an `ExportError`
    says so if the result could be wrong at any other.

    `opset_version` is from 18 to 23, the default. Weights over 2 GB go into `filename + ".data"`.

    ```python
    model, x = L.Linear(3, 2), np.zeros((1, 3), np.float32)
    exported = onnx.export(model, x, input_names="x", input_shapes=[("N", 3)])
    assert [node.op_type for node in exported.graph.node] == ["Gemm"]
    ```
    """
    onnx = import_extra("onnx", "Exporting a model")
    opset = (
        OPSETS[-1]
        if opset_version is None
        else as_integer("export", "opset_version", opset_version)
    )
    if opset not in OPSETS:
        raise ValueError(f"opset_version must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}.")
    if not callable(model):
        raise TypeError(f"The model must be a link or a function, but is {kind_of(model)}.")
    tree = args if isinstance(args, tuple | list | dict) else (args,)
    arrays = list(filter(_is_input, leaves(tree)))
    for value in leaves(tree):
        if not _is_input(value) and _holds_inputs(value, set()):
            raise TypeError(
                f"args has arrays inside {kind_of(value)}, where they cannot become inputs. Give "
                "them in a tuple, list or dict, or bind constants with `functools.partial`."
            )
    if not arrays:
        raise TypeError(f"args must be an array, or hold some, but is {kind_of(args)} with none.")
    keys, names = _names("input", _paths(tree, _is_input), input_names)
    if isinstance(input_shapes, Mapping):
        renamed = dict(zip(keys, names, strict=True))
        input_shapes = {
            key if key in names else renamed.get(key, key): x for key, x in input_shapes.items()
        }
    elif input_shapes and all(isinstance(entry, int | str) for entry in input_shapes):
        input_shapes = [input_shapes]
    shapes, sizes = _one_for_each("input_shapes", input_shapes, names), dict[str, int]()
    inputs = [_input(*entry, sizes) for entry in zip(names, arrays, shapes, strict=True)]

    def call(given: list[Any]) -> Any:
        remaining = iter(given)
        filled = with_leaves(tree, [next(remaining) if _is_input(x) else x for x in leaves(tree)])
        return model(**filled) if isinstance(filled, dict) else model(*filled)

    links = [x for x in (model, getattr(model, "__self__", None)) if isinstance(x, Link)]
    prober = Prober(call, links, inputs, opset)
    tapes = prober.tapes()
    _, results = _names("output", _paths(prober.result, lambda _: True), output_names)
    if not results:
        raise ValueError("The model returns no array.")
    if repeated := [
        name for name, count in collections.Counter(names + results).items() if count > 1
    ]:
        raise ValueError(
            f"The name {repeated[0]!r} is used twice. Give input_names or output_names."
        )

    program = merged(tapes)
    graph = converted(program, opset)
    in_ports = [
        Port(name, tensor, [axis or n for axis, n in zip(x.names, x.array.shape, strict=True)])
        for name, tensor, x in zip(names, program.inputs, inputs, strict=True)
    ]
    out_ports = [
        Port(name, y, _output_shape(y, [tape.sizes for tape in tapes]))
        for name, y in zip(results, program.outputs, strict=True)
    ]
    known = [y for call in program.calls for y in call.results if y is not None and y.same_as]
    return Writer(onnx, graph, in_ports, out_ports, known).write(filename)
