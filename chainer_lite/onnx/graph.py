"""The ONNX graph while it is built. `writing` turns it into ONNX's own classes."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT32, DType, working_dtype
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.varying import Varying, varies

INT64 = np.dtype(np.int64)
BOOL = np.dtype(bool)


@dataclasses.dataclass(eq=False)
class Tensor:
    """A value in the graph. `shape` and `dtype` are known for an op's inputs and outputs.

    A length that depends on a named axis is no integer, but can be given to a node, alone or in a
    list, and takes arithmetic. A constant has its `array`.
    """

    shape: Any = None
    dtype: Any = None
    array: Any = None
    label: str | None = None  # a parameter's path
    node: Node | None = None  # which makes it
    call: Any = None  # the model's, of which it is a result
    same_as: Tensor | None = None
    stored_dtype: Any = None  # the 16-bit float that it was widened from

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def original(self) -> Tensor:
        """The input, the constant or the node's output that this stands for."""
        return self if self.same_as is None else self.same_as.original


@dataclasses.dataclass(eq=False)
class Node:
    op_type: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    domain: str
    origin: str  # the op and the line that it is for


class Graph:
    """What a converter adds its nodes to. `graph.Add(a, b)` is `graph.node("Add", a, b)`.

    An input may be a Tensor, None for one that is left out, an array, an int or a list of them,
    which are int64, or a float, which takes the op's float dtype. 16-bit floats come as float32.

    `opset` is the version of ONNX's operators. `results` has the shapes and dtypes of the op's.
    """

    def __init__(self, opset: int, fit: Callable[[Graph, Varying], Tensor]) -> None:
        self.opset = opset
        self.nodes: list[Node] = []
        self.results: tuple[Tensor, ...] = ()
        self.float_dtype: DType = FLOAT32
        self.origin = ""
        self._fit = fit
        self._made: dict[Any, Tensor] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(f"A Graph has no attribute {op_type!r}.")
        return functools.partial(self.node, op_type)

    @property
    def result(self) -> Tensor:
        return self.results[0]

    def node(
        self, op_type: str, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any
    ) -> Any:
        """Add a node, and return its output, or a tuple of them. An attribute may be None."""
        for name, value in attributes.items():
            if varies(tuple(value) if isinstance(value, list) else value):
                raise Unsupported(f"the attribute `{name}` of ONNX's {op_type} cannot vary")
        given = {name: value for name, value in attributes.items() if value is not None}
        tensors = [None if x is None else self.tensor(x) for x in inputs]
        node = Node(op_type, tensors, [], given, domain, self.origin)
        node.outputs = [Tensor(node=node) for _ in range(outputs)]
        self.nodes.append(node)
        return node.outputs[0] if outputs == 1 else tuple(node.outputs)

    def _once(self, key: Any, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def tensor(self, x: Any, dtype: Any = None) -> Tensor:
        """Anything that a node takes as a Tensor, in a dtype if that is given."""
        if isinstance(x, Tensor):
            if isinstance(x.array, Varying) and x.same_as is None:
                x.same_as = self._fit(self, x.array)
            return x if dtype is None else self.cast(x, dtype)
        if isinstance(x, list | tuple):
            return self._vector(x, INT64 if dtype is None else dtype)
        sample = x.values[0] if isinstance(x, Varying) else x
        if dtype is None and not isinstance(sample, np.ndarray | np.bool_):
            dtype = INT64 if isinstance(sample, numbers.Integral) else self.float_dtype
        if isinstance(x, Varying):
            found = self._fit(self, x) if x.source is None else x.source(self)
            return self.cast(found, sample.dtype if dtype is None else dtype)
        with np.errstate(over="ignore"):
            return self._constant(np.asarray(x, dtype))

    def _constant(self, array: Array) -> Tensor:
        tensor = Tensor(array.shape, array.dtype, array)
        if array.size <= 16:
            tensor = self._made.setdefault((array.shape, array.dtype, array.tobytes()), tensor)
        return self.cast(tensor, working_dtype(array.dtype))

    def _vector(self, parts: Any, dtype: DType) -> Tensor:
        if not any(isinstance(part, Varying | Tensor) for part in parts):
            return self._constant(np.array(parts, dtype))
        vectors = [
            self.Unsqueeze(self.tensor(part, dtype), [0])
            if isinstance(part, Varying | Tensor)
            else np.array([part], dtype)
            for part in parts
        ]
        vector: Tensor = self.Concat(*vectors, axis=0)
        vector.shape, vector.dtype = (len(parts),), dtype
        return vector

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        """x in a dtype, with no node if it is known to have that."""
        if x.dtype is not None and x.dtype == dtype:
            return x

        def make() -> Tensor:
            return Tensor(x.shape, np.dtype(dtype), same_as=self.Cast(x, to=np.dtype(dtype)))

        return self._once((x, np.dtype(dtype)), make)

    def length(self, x: Tensor, axis: int) -> Tensor:
        """The length of an axis when the model runs, as a scalar."""

        def make() -> Tensor:
            return Tensor((), INT64, same_as=self.Gather(self.Shape(x), axis))

        return self._once((x, axis), make)

    def reshape(self, x: Any, shape: Any) -> Tensor:
        """x in a shape whose lengths may vary. The last such one is left for ONNX to find."""
        lengths, varying = list(shape), [at for at, n in enumerate(shape) if varies(n)]
        if varying and -1 not in lengths and 0 not in lengths:
            lengths[varying[-1]] = -1
        y: Tensor = self.Reshape(x, lengths, allowzero=1)
        return y
