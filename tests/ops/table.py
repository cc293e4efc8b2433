"""The rows of the sample tables, and the inputs that they are made of.

This and the tables import only NumPy and SciPy, so that real Chainer's interpreter can load them.
"""

import dataclasses
import importlib
import pathlib
import pkgutil
import zlib
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass
class Sample:
    """One call of the public function `name`. It drives every check in test_samples.py.

    `call(F, *inputs)` makes the call on Variables. `reference(*inputs)` gives the same outputs from
    float64 arrays, by other means. Each input is a function from a RandomState to an array.
    """

    name: str
    call: Callable
    reference: Callable
    inputs: tuple
    case: str = ""
    constants: tuple = ()  # the indexes of float inputs that get no gradient
    differentiable: bool = True
    unlike_chainer: str = ""  # why Chainer 7.8.1 differs: a phrase quoted from docs/migrating.md
    unlike_chainer_gradient: str = ""  # the same, where its values do agree
    chainer_dtype: str = "float64"  # float32 where that is all that Chainer takes
    shared: tuple = ()  # inputs that vmap cannot map over, as when they decide shapes
    reads_data: bool = False  # the output's shape depends on the data, so a GPU must be waited for

    @property
    def id(self):
        return f"{self.name}-{self.case}" if self.case else self.name

    def arrays(self, dtype, seed=0):
        """The inputs, with the floats rounded to `dtype`."""
        rng = np.random.RandomState(zlib.crc32(self.id.encode()) + seed)
        arrays = [np.asarray(make(rng)) for make in self.inputs]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]

    def has_gradient(self, index, array):
        return self.differentiable and holds_floats(array) and index not in self.constants


@dataclasses.dataclass
class Refusal:
    """A call that must raise, with a message that matches `message`. Its floats are float32."""

    message: str
    call: Callable
    inputs: tuple
    error: type = None  # InvalidType unless given
    only_on_cpu: bool = False  # a GPU finds out only in debug mode


def collect(kind):
    """All rows of a kind, from the list ROWS of each module in samples/."""
    folder = pathlib.Path(__file__).with_name("samples")
    names = [f"{__package__}.samples.{info.name}" for info in pkgutil.iter_modules([str(folder)])]
    rows = [row for name in names for row in importlib.import_module(name).ROWS]
    return [row for row in rows if isinstance(row, kind)]


def holds_floats(array):
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def array_of(x):
    """A Variable's array, or an array as it is. Under vmap, what stands for that array."""
    if type(x).__module__.startswith("chainer_lite.") and type(x._array).__name__ == "Batched":
        from chainer_lite.autograd.batching.constants import stop_gradient

        return stop_gradient(x)
    return x.array if hasattr(type(x), "array") else x


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)


def weights_for(arrays, seed):
    """Fixed gradients to feed into backprop, which every float dtype holds exactly."""
    rng = np.random.RandomState(seed)
    return [np.asarray(rng.randint(-32, 33, array.shape) / 32) for array in arrays]


def uniform(*shape, low=-1, high=1):
    return lambda rng: rng.uniform(low, high, shape)


def positive(*shape):
    return uniform(*shape, low=0.5, high=2)


def nonzero(*shape):
    """Well away from 0, where many functions have a kink or a pole."""
    return lambda rng: rng.uniform(0.25, 1.5, shape) * rng.choice([-1, 1], shape)


def distinct(*shape):
    """No two alike, in any float dtype, so that nothing ties."""
    size = int(np.prod(shape))
    return lambda rng: (rng.permutation(size).reshape(shape) - size / 2 + 0.25) / 16


def integers(*shape, low=0, high, dtype=np.int32):
    return lambda rng: rng.randint(low, high, shape).astype(dtype)


def fixed(values, dtype=None):
    return lambda rng: np.array(values, dtype)


def elementwise(name, reference, *domains, call=None, case="", **options):
    """Rows for a function of each element: on matrices, 0-dimensional and empty arrays.

    Each domain makes an input from a shape. With several, one more row broadcasts them.
    """
    call = call or (lambda F, *xs: getattr(F, name)(*xs))
    domains = domains or (uniform,)
    shapes = {"matrix": [(3, 4)], "scalar": [()], "empty": [(0, 3)]}
    if len(domains) > 1 and options.pop("broadcasts", True):
        shapes["broadcast"] = [(2, 1, 4), (3, 1)]
    return [
        Sample(
            name,
            call,
            reference,
            tuple(domain(*own[i % len(own)]) for i, domain in enumerate(domains)),
            f"{case}-{label}".strip("-"),
            **options,
        )
        for label, own in shapes.items()
    ]
