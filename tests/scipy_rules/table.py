"""A row of the table of SciPy's functions, and how to run one."""

import types
from typing import NamedTuple

import numpy
import scipy

import chainer_lite.numpy
import chainer_lite.scipy
from chainer_lite.support.pytree import leaves
from tests.numpy_dispatch.calls.inputs import lines


class Row(NamedTuple):
    """A Python expression of `np`, `sp` and arrays, which gives arrays or numbers."""

    call: str
    accuracy: float = 0  # of a solver that stops at a tolerance, if that is coarser than rounding
    replays: bool = True  # whether `compile` traces it without a graph break
    maps: bool = True  # whether `vmap` takes it. If not, it must raise.
    inputs: dict = {}  # noqa: RUF012
    constants: dict = {}  # noqa: RUF012

    def arrays(self, dtype=float):
        names = _names_in(compile(self.call, "call", "eval"))
        return {name: x.astype(dtype) for name, x in self.inputs.items() if name in names}

    def function(self, is_ours=True, xp=numpy):
        """The call as a function from a dict of its inputs to a list of its results."""
        np, sp = (chainer_lite.numpy, chainer_lite.scipy) if is_ours else (numpy, scipy)
        constants = {name: xp.asarray(x) for name, x in self.constants.items()}
        scope = {"np": np, "sp": sp, **constants}
        f = eval(f"lambda {', '.join(self.arrays())}: ({self.call})", scope)
        return lambda inputs: leaves(f(**inputs))


def _names_in(code):
    inner = [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return {*code.co_names}.union(*map(_names_in, inner))


def rows(text, **options):
    """A Row for each call in the text. Semicolons and line ends separate them."""
    return [Row(call, **options) for call in lines(text)]
