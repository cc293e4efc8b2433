"""A named axis gives the right results at any size, or the export is refused."""

import builtins
import math
import threading
import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import numpy as our_numpy
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.onnx import ExportError, export
from chainer_lite.tracing.proxy import ArrayProxy
from tests.onnx_export.running import check, floats

SHAPE = ("N", "T", 4)
OTHERS = [(1, 1), (7, 2), (2, 300), (130, 11)]
TABLE = np.random.RandomState(0).randn(400, 4).astype("f")
SHORT_TABLE = chainer_lite.as_variable(TABLE[:100])
LAYER = L.Linear.from_params(TABLE[:5])


class Positions(chainer_lite.Link):
    def __init__(self):
        super().__init__()
        self.add_persistent("table", TABLE)

    def forward(self, x):
        return x + 2 * self.table[: x.shape[1]]

    def shifted(self, x):
        return x + self.table[1 : x.shape[1] + 1] * self.xp.arange(len(x))[:, None, None]


def with_checks(x):
    batch, length, size = x.shape
    assert x.shape[1] >= length
    if length > 400 or not batch:
        raise ValueError(f"The shape {x.shape} is too long, with {length} positions.")
    if size > 4 * length:
        raise ValueError("%d positions are too few." % length)  # noqa: UP031
    return x * 2


def local_mask(x):
    at = np.arange(x.shape[1])
    return (x @ x.mT) * (abs(at[:, None] - at) < 128)


def padded(x):
    return F.pad(x, ((0, 0), (0, -x.shape[1] % 64), (0, 0)), "constant")


def latest(x):
    """Two lengths that are equal until the input outgrows the window."""
    keys = x[:, -50:]
    return (keys @ x.mT).reshape(len(x), 1, keys.shape[1], x.shape[1])


def cropped_to_the_centre(x):
    y = F.concat([x, x[:, :1]], 1)
    start = (y.shape[1] - x.shape[1]) // 2
    return y[:, start : start + x.shape[1]]


class Tables(chainer_lite.Link):
    """It makes its table at its first call."""

    table = None

    def forward(self, x):
        if self.table is None:
            self.table = TABLE.astype(float)
        at = np.arange(x.shape[1])
        table = self.xp.asarray(self.table).astype("f")[None]
        return (x + table[:, : len(at)]) / self.table.shape[0]


FOLLOWED = {
    "shape": lambda x: F.reshape(x, (x.shape[0], x.shape[1], 2, 2)),
    "len": lambda x: x.reshape(len(x), -1),
    "product": lambda x: x.reshape(x.shape[0] * x.shape[1], 2, x.shape[2] // 2),
    "size": lambda x: x.reshape(x.size),
    "prod": lambda x: x.reshape(-1, np.prod(x.shape[1:]), 1).reshape(math.prod(np.shape(x)), 1),
    "of_array": lambda x: x.reshape(x.array.shape[1], len(x.array), 4),
    "linear": lambda x: LAYER(x, n_batch_axes=2),
    "linear_of_a_start": lambda x: (LAYER(x[:, :100], 2), LAYER(x, 2)),
    "half": lambda x: x[:, : (x.shape[1] + 1) // 2],
    "minimum": lambda x: x[:, : np.minimum(x.shape[1], 100)],
    "last": lambda x: (x[:, x.shape[1] - 1], x[:, -1], x[::-1, -2::-1]),
    "factor": lambda x: x * x.shape[1] ** -0.5 / len(x),
    "weak_number": lambda x: x.array * (x.shape[1] / 2),
    "rarely_not_zero": lambda x: x + x.shape[1] // 128,
    "broadcast": lambda x: F.broadcast_to(TABLE[0], (len(x), 1, 4)) + x,
    "zeros": lambda x: np.zeros((len(x), 3), "f") + np.ones(x.shape[:1], "f")[:, None],
    "arange": lambda x: x + (x.xp.arange(x.shape[1]) % 64)[:, None],
    "triangle": lambda x: np.tri(x.shape[1], dtype="f") @ x,
    "local_mask": local_mask,
    "variable_table": lambda x: x + chainer_lite.as_variable(TABLE)[: x.shape[1]],
    "attribute_table": Positions(),
    "method": Positions().shifted,
    "checks": with_checks,
    "sizes_as_outputs": lambda x: np.asarray(x.shape[1] + 1),
    "vmap": chainer_lite.vmap(LAYER),
    "padded_length": lambda x: F.sum(x, 1) / padded(x).shape[1],
    "padded_inside_a_function": lambda x: (LAYER(padded(x), 2), F.var(padded(x), 1)),
    "length_of_a_stride": lambda x: F.sum(x, 1) / x[:, ::64].shape[1] + LAYER(x[:, ::64], 2).sum(),
    "rarely_moved_start": lambda x: x[:, x.shape[1] // 128 :],
    "latest": latest,
    "variance_of_a_start": lambda x: F.var(x[:, :50] @ x.mT, 2),
    "tile": lambda x: F.tile(x[:, :1, :1], (1, np.minimum(x.shape[1], 50), x.shape[1])),
    "at_one_size": lambda x: x[:, : np.where(x.shape[1] == 300, 7, x.shape[1])].reshape(1, -1, 1),
    "centre": cropped_to_the_centre,
    "our_numpy": lambda x: x.sum() / our_numpy.ones(np.minimum(x.shape[1], 50), "f").sum(),
    "size_of_an_axis": lambda x: x / np.minimum(np.size(x, 1), np.size(x.array, -2) // 50 + 1),
    "isinstance": lambda x: x * (2 if isinstance(len(x), int) else 3),
    "tables": Tables(),
    "bits": lambda x: np.pad(x[0, : x.shape[1] >> 5], (0, (len(x) + 7) & ~7)),
    "array_of_sizes": lambda x: F.tile(x[:1, :1, :1], tuple(np.array(x.shape) // 40 + 1)),
    "product_of_an_array": lambda x: x.reshape(-1, np.prod(np.array(x.shape)[1:])),
    "least_of_an_array": lambda x: x[:, : np.array([x.shape[1], 50]).min()] / len(x),
    "end_of_a_table": lambda x: np.pad(x[0], (0, x.shape[1] - len(SHORT_TABLE[: x.shape[1]]))),
}


@pytest.mark.parametrize("example", [(1, 5), (3, 3)])
@pytest.mark.parametrize("model", FOLLOWED.values(), ids=FOLLOWED)
def test_followed(model, example):
    check(model, SHAPE, example=example, others=OTHERS)


def chunks(x):
    return [x[:, start : start + 128] for start in range(0, x.shape[1], 128)]


def caught(x):
    try:
        return x * int(x.shape[1])
    except Exception:
        return x


def cropped_and_checked(x):
    if x.shape[1] > 100:
        x = x[:, :100]
        assert x.shape[1] == 100
    return x * 2


def in_windows(x):
    window = min(x.shape[1], 32)
    assert x.shape[1] % window == 0
    return F.softmax(x.reshape(-1, window, 4))


REFUSED = {
    "branch": (lambda x: x * 2 if x.shape[0] > 1000 else x, "branches on a size"),
    "branch_on_len": (lambda x: x * 2 if len(x) == 77 else x, "branches on a size"),
    "branch_then_check": (cropped_and_checked, "branches on a size"),
    "min": (lambda x: x[:, : min(x.shape[1], 100)], "branches on a size.*np.minimum"),
    "range": (chunks, "as a plain number, by `index`"),
    "int": (lambda x: x * int(x.shape[1] > 100), "as a plain number, by `int`"),
    "caught": (caught, "as a plain number"),
    "math": (lambda x: x / math.sqrt(x.shape[1]), "as a plain number, by `float`"),
    "loop": (lambda x: sum(row for row in x), "loops over an axis"),
    "global_table": (lambda x: x + TABLE[: x.shape[1]], "wrap it in `as_variable`"),
    "squeeze": (lambda x: F.squeeze(x), "does other work with"),
    "separate": (lambda x: F.separate(x)[0], "does other work with"),
    "min_then_check": (in_windows, "branches on a size"),
    "branch_on_a_rest": (lambda x: x * 2 if x[:, 512:].shape[1] else x, "branches on a size"),
    "loop_over_blocks": (lambda x: sum(F.separate(padded(x)[:, ::64], 1)), "does other work with"),
    "nbytes": (lambda x: x / min(x.array.nbytes, 999), "reads `nbytes`"),
    "strides": (lambda x: x / min(x.array.strides[0], 999), "reads `strides`"),
    "min_of_np_size": (lambda x: x / min(np.size(x, 1), 50), "branches on a size"),
    "min_of_our_shape": (lambda x: x / min(our_numpy.shape(x)[1], 50), "branches on a size"),
    "our_rarer_numpy": (lambda x: x * our_numpy.hanning(len(x)).sum(), "as a plain number"),
    "integer_then_branch": (
        lambda x: x * (isinstance(len(x), int) and len(x) > 99 and 2),
        "branch",
    ),
    "type": (lambda x: x * (2 if type(len(x)) is int else 3), "test a size's type"),
    "one_size_only": (L.Linear(20, 2), "axis 'T' cannot vary.*features"),
    "in_a_transform": (chainer_lite.vmap(lambda x: x * (len(x) > 99)), "inside a transform"),
}


@pytest.mark.parametrize(("model", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(model, message):
    with pytest.raises(ExportError, match=message):
        export(model, floats(3, 5, 4), input_shapes=[SHAPE])


def test_a_refusal_names_the_line():
    with pytest.raises(ExportError, match=f"test_sizes.py:{chunks.__code__.co_firstlineno + 1}"):
        export(chunks, floats(3, 5, 4), input_shapes=[SHAPE])


def test_a_fixed_size_is_a_plain_integer():
    def model(x):
        assert type(x.shape[2]) is int
        assert (x.array[0, 0].nbytes, x.array[0, 0].strides) == (16, (4,))
        return sum(x[:, :, at] / math.sqrt(x.shape[2]) for at in range(min(x.shape[2], 3)))

    check(model, SHAPE, example=(3, 5), others=OTHERS)


def test_a_model_that_takes_only_multiples():
    check(
        lambda x: x.reshape(-1, x.shape[1] // 8, 8), ("N", "T"), example=(2, 16), others=[(3, 80)]
    )


def test_a_setting_that_only_two_axes_together_change():
    def model(x):
        return x[:, np.minimum(*x.shape) // 64 :].reshape(1, -1)

    check(model, ("H", "W"), example=(8, 8), others=[(300, 200), (70, 900), (900, 3)])


def test_no_probe_goes_to_the_end_of_a_table_that_is_only_added():
    lengths = []

    def model(x):
        lengths.append(int(f"{x.shape[1]}"))
        return x + SHORT_TABLE[: x.shape[1]]

    check(model, SHAPE, example=(2, 5), others=[])
    assert max(lengths) == 13


def test_axes_of_two_inputs():
    def model(a, b):
        return (a @ b.mT).reshape(len(b), a.shape[1] * b.shape[1])

    exported = check(model, SHAPE, ("N", "S", 4), example=(2, 2, 2), others=[(3, 4, 5), (1, 9, 1)])
    dims = exported.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param for dim in dims] == ["N", ""]


def test_nothing_stays_patched_and_other_threads_see_no_patch():
    kinds = chainer_lite.Variable, TracedArray, ArrayProxy
    seen, before = [], ([dict(vars(kind)) for kind in kinds], np.zeros)

    def model(x):
        thread = threading.Thread(
            target=lambda: seen.append((np.zeros, type(x.shape[0]), type(len(x))))
        )
        thread.start()
        thread.join()
        return x.reshape(len(x), -1)

    export(model, floats(3, 5, 4), input_shapes=[SHAPE])
    assert set(seen) == {(before[1], int, int)}
    assert [dict(vars(kind)) for kind in kinds] == before[0]
    assert type(np) is types.ModuleType
    assert eval("len") is builtins.len
    assert type(FOLLOWED["attribute_table"].table) is np.ndarray
