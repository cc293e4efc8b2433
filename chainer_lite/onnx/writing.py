"""Turning a Graph into a checked ONNX model, and writing its files."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.onnx.errors import ExportError
from chainer_lite.onnx.graph import Graph, Node, Tensor
from chainer_lite.onnx.varying import varies
from chainer_lite.support.files import replacing
from chainer_lite.version import __version__

# Protocol buffers end at 2 GiB, of which the nodes need a part.
MAX_INNER_BYTES = 2_000_000_000
_SMALL_BYTES = 1 << 10  # shapes and the like, which must stay inside for a runtime to infer others
_PAGE_BYTES = 1 << 16  # a runtime can map the weights that start at a multiple of this


class Port(NamedTuple):
    """An input or an output. Its shape has a name or None for each length that varies."""

    name: str
    tensor: Tensor
    shape: Sequence[int | str | None]


def _needed(nodes: Sequence[Node], outputs: Iterable[Tensor]) -> tuple[list[Node], list[Tensor]]:
    """The nodes and the constants that the outputs depend on."""
    wanted, needed = {y.original: None for y in outputs}, []
    for node in reversed(nodes):
        if any(y in wanted for y in node.outputs):
            wanted |= {x.original: None for x in node.inputs if x is not None}
            needed.append(node)
    return needed[::-1], [x for x in reversed(wanted) if x.array is not None]


class Writer:
    """`onnx` is the module. `known` are the calls' results, whose types are declared."""

    def __init__(
        self,
        onnx: Any,
        graph: Graph,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        known: Iterable[Tensor],
    ) -> None:
        self._onnx, self._helper, self._opset = onnx, onnx.helper, graph.opset
        self._names = {port.tensor: port.name for port in inputs}
        self._taken = {port.name for port in (*inputs, *outputs)}
        self._inputs, self._outputs = inputs, outputs
        ends = [self._end(graph, port) for port in outputs]
        self._nodes, self._constants = _needed(graph.nodes, ends)
        made = {y for node in self._nodes for y in node.outputs} - set(ends)
        self._known = {y.original: y for y in known if y.original in made}

    def _end(self, graph: Graph, port: Port) -> Tensor:
        """An output needs a tensor of its own, which can take its name."""
        y = port.tensor.original
        if y.node is None or y in self._names:
            y = graph.Identity(y)
        self._names[y] = port.name
        return y

    def _name(self, x: Tensor) -> str:
        if (x := x.original) not in self._names:
            name = stem = x.label or (x.node.op_type if x.node else "constant")
            while name in self._taken or not (x.label or name != stem):
                name = f"{stem}_{len(self._taken)}" if name == stem else f"{name}_"
            self._taken.add(name)
            self._names[x] = name
        return self._names[x]

    def _type(self, dtype: Any) -> int:
        return int(self._helper.np_dtype_to_tensor_dtype(dtype))

    def _declared(self, name: str, dtype: Any, shape: Iterable[Any]) -> Any:
        return self._helper.make_tensor_value_info(name, self._type(dtype), list(shape))

    def _node(self, node: Node) -> Any:
        attributes = {
            name: self._type(x)
            if isinstance(x, np.dtype)
            else self._onnx.numpy_helper.from_array(x)
            if isinstance(x, np.ndarray)
            else x
            for name, x in node.attributes.items()
        }
        inputs = ["" if x is None else self._name(x) for x in node.inputs]
        outputs = list(map(self._name, node.outputs))
        return self._helper.make_node(
            node.op_type, inputs, outputs, outputs[0], domain=node.domain or None, **attributes
        )

    def _without_weights(self) -> tuple[Any, list[Tensor]]:
        """The checked model, in which the large constants are still missing, and those."""
        helper, from_array = self._helper, self._onnx.numpy_helper.from_array
        small = [x for x in self._constants if x.array.nbytes <= _SMALL_BYTES]
        large = [x for x in self._constants if x.array.nbytes > _SMALL_BYTES]
        ports = [
            [self._declared(port.name, port.tensor.dtype, port.shape) for port in side]
            for side in (self._inputs, self._outputs)
        ]
        graph = helper.make_graph(
            list(map(self._node, self._nodes)),
            "model",
            ports[0] + [self._declared(self._name(x), x.dtype, x.shape) for x in large],
            ports[1],
            [from_array(x.array, self._name(x)) for x in small],
            value_info=[
                self._declared(self._name(y), y.dtype, [None if varies(n) else n for n in y.shape])
                for y in self._known.values()
            ],
        )
        opsets = {node.domain: 1 for node in self._nodes} | {"": self._opset}
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
            ir_version=helper.find_min_ir_version_for([helper.make_opsetid("", self._opset)]),
            producer_name="chainer_lite",
            producer_version=__version__,
        )
        self._check(model)
        del model.graph.input[len(self._inputs) :]
        return model, large

    def _check(self, model: Any) -> None:
        onnx = self._onnx
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            words = {word.strip("():,") for word in str(error).split()}
            origins = [x.origin for x in self._nodes if self._name(x.outputs[0]) in words]
            where = f" for {origins[0]}" if origins else ""
            raise ExportError(f"ONNX does not accept the nodes{where}: {error}") from None

    def write(self, target: Any) -> Any:
        """Return the model, and write it to a path or a binary file if one is given."""
        model, large = self._without_weights()
        is_path = isinstance(target, str | os.PathLike)
        size = model.ByteSize() + sum(x.array.nbytes for x in large)
        if size > MAX_INNER_BYTES and not is_path:
            raise ExportError(
                f"The model has {size / 1e9:.1f} GB, so its weights need a file of their own "
                "beside it. Give a path as `filename`."
            )
        with contextlib.ExitStack() as stack:
            draft = stack.enter_context(replacing(target)) if is_path else None
            if size > MAX_INNER_BYTES:
                data = pathlib.Path(f"{os.fsdecode(target)}.data")
                with open(stack.enter_context(replacing(data)), "wb") as file:
                    for x in large:
                        self._add_external(model, x, file, data.name)
            else:
                for x in large:
                    self._add_weight(model, x).raw_data = _bytes(x.array).tobytes()
            if draft is not None:
                pathlib.Path(draft).write_bytes(model.SerializeToString())
            elif target is not None:
                target.write(model.SerializeToString())
        return model

    def _add_weight(self, model: Any, x: Tensor) -> Any:
        name, data_type = self._name(x), self._type(x.dtype)
        return model.graph.initializer.add(name=name, data_type=data_type, dims=x.shape)

    def _add_external(self, model: Any, x: Tensor, file: Any, location: str) -> None:
        file.write(bytes(-file.tell() % _PAGE_BYTES))
        weight = self._add_weight(model, x)
        weight.data_location = weight.EXTERNAL
        for key, value in {
            "location": location,
            "offset": file.tell(),
            "length": x.array.nbytes,
        }.items():
            weight.external_data.add(key=key, value=str(value))
        file.write(_bytes(x.array))


def _bytes(array: Array) -> Array:
    """ONNX stores numbers in C order, with the least significant byte first."""
    words = np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")
    return words.astype(f"<u{array.itemsize}", copy=False).view(np.uint8)
