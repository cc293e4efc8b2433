"""The rows that drive the checks of every link.

This and the modules in cases/ import only NumPy and SciPy, so that real Chainer can load them.
"""

import dataclasses
import importlib
import pathlib
import pkgutil
import zlib
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass
class Case:
    """One way to build and call the public link `name`.

    `make(L)` builds it. Each input is a function from a RandomState to an array, as in
    tests/ops/table.py. `call(link, *inputs)` takes Variables, and may return nested sequences.
    `reference(state, *inputs)` gives the same outputs by other means, from float64 arrays: `state`
    has what the link saves, under the keys of its file. `reset_state` is called before each use.
    """

    name: str
    make: Callable
    reference: Callable
    inputs: tuple
    case: str = ""
    call: Callable = lambda link, *inputs: link(*inputs)
    inference: Callable = None  # the reference when config.train is false, if that is another
    trains_at_random: bool = False  # so values are checked only when config.train is false
    stops_gradients: bool = False  # on purpose, so finite differences would disagree
    own_dtype: bool = False  # what it saves does not follow config.dtype
    in_chainer: bool = True
    unlike_chainer: str = ""  # why Chainer 7.8.1 differs: a phrase quoted from docs/migrating.md
    chainer_dtype: str = "float64"  # float32 where that is all that Chainer takes

    @property
    def id(self):
        return f"{self.name}-{self.case}" if self.case else self.name

    @property
    def modes(self):
        """The values of config.train under which the results can be predicted."""
        return (False,) if self.trains_at_random else (True, False)

    def arrays(self, dtype, seed=0):
        rng = np.random.RandomState(zlib.crc32(self.id.encode()) + seed)
        arrays = [np.asarray(make(rng)) for make in self.inputs]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]


@dataclasses.dataclass
class TooLarge:
    """A link that takes too long to build for the generic checks, and the file that tests it."""

    name: str
    test_file: str  # in this folder


def collect(kind):
    """All rows of a kind, from the list ROWS of each module in cases/."""
    modules = pkgutil.iter_modules([str(pathlib.Path(__file__).with_name("cases"))])
    tables = [importlib.import_module(f".cases.{info.name}", __package__) for info in modules]
    return [row for table in tables for row in table.ROWS if isinstance(row, kind)]
