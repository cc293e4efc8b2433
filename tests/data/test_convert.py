"""Batching and converters."""

import collections
import pickle
import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite.dataset import ConcatWithAsyncTransfer, concat_examples, converter, to_device
from chainer_lite.dataset.convert import call_converter
from tests.helpers import f32, host, i32


def assert_is(array, values, dtype):
    assert (host(array).tolist(), array.dtype) == (values, dtype)


def test_tuples_dicts_and_plain_examples(xp):
    x, t = concat_examples([(xp.asarray(f32(1, 2)), 3), (xp.asarray(f32(4, 5)), 6)])
    assert isinstance(x, xp.ndarray)
    assert_is(x, [[1, 2], [4, 5]], "float32")
    assert_is(t, [3, 6], int)
    assert_is(concat_examples([{"t": np.int8(1)}, {"t": np.int8(2)}])["t"], [1, 2], "int8")
    assert concat_examples([np.ones((2, 3)).T] * 2).flags.c_contiguous


def test_padding_for_each_item(xp):
    batch = [(xp.ones((1, 2), "f"), i32(1)), (xp.ones((2, 1), "f"), i32(2, 3))]
    x, t = concat_examples(batch, padding=(0, -1))
    assert_is(x, [[[1, 1], [0, 0]], [[1, 0], [1, 0]]], "float32")
    assert_is(t, [[1, -1], [2, 3]], "int32")
    padded = concat_examples([{"t": []}, {"t": i32(1)}], padding={"t": 9})
    assert_is(padded["t"], [[9], [1]], "int32")


@pytest.mark.parametrize(
    ("batch", "padding", "values", "dtype"),
    [
        ([1, 2.5], None, [1, 2.5], "float64"),
        ([np.int8(1), np.int16(300)], None, [1, 300], "int16"),
        ([f32(1), np.array([0.1])], None, [[1], [0.1]], "float64"),
        ([i32(1), f32(0.5)], 0, [[1], [0.5]], "float64"),
        ([i32(1), f32(2.5, 1)], 0, [[1, 0], [2.5, 1]], "float64"),
        (["a", "bb"], "", ["a", "bb"], "U2"),
        ([["a"], ["b", "c"]], "<pad>", [["a", "<pad>"], ["b", "c"]], "U5"),
        ([np.uint8([1]), np.uint8([2, 255])], -1, [[1, -1], [2, 255]], "int16"),
        ([np.uint8([1]), np.uint8([2])], -1, [[1], [2]], "uint8"),
        ([i32(1), i32(2, 3)], 0.1, [[1, 0.1], [2, 3]], "float64"),
        ([i32(1), i32(2, 3)], -1.0, [[1, -1], [2, 3]], "int32"),
        ([np.float16([1]), np.float16([2, 3])], -1e9, [[1, -1e9], [2, 3]], "float32"),
        ([f32(1), f32(2, 3)], -np.inf, [[1, -np.inf], [2, 3]], "float32"),
        ([[True], [False, True]], -1, [[1, -1], [0, 1]], "int8"),
    ],
)
def test_no_value_is_narrowed(batch, padding, values, dtype):
    assert_is(concat_examples(batch, padding=padding), values, dtype)


def test_padding_keeps_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    padded = concat_examples([np.ones(1, bfloat16), np.ones(2, bfloat16)], padding=-1)
    assert_is(padded, [[1, -1], [1, 1]], bfloat16)


@pytest.mark.parametrize(
    ("batch", "padding", "error", "message"),
    [
        ([], None, ValueError, "empty"),
        ([f32(1), f32(1), f32(1, 2)], None, ValueError, r"example 2 has shape \(2,\)"),
        ([f32(1), np.ones((1, 1))], 0, ValueError, "numbers of dimensions"),
        ([(1,), (1, 2)], None, IndexError, "example 1 has 2 items"),
        ([{"a": 1}, {"b": 1}], None, KeyError, "example 1 lacks"),
        ([(1, 2)], (0,), ValueError, "has no item 1"),
    ],
)
def test_bad_batches(batch, padding, error, message):
    with pytest.raises(error, match=message):
        concat_examples(batch, padding=padding)


@converter()
def device_given(batch, device):
    return device


def test_what_each_kind_of_converter_is_given(xp):
    number = -1 if xp is np else 0
    device = chainer_lite.get_device(number)
    for spec in (number, device.name, device):
        assert call_converter(device_given, [], spec) == device_given([], device=spec) == device
        assert call_converter(lambda batch, device: device, [], spec) == number
        assert isinstance(to_device(spec, f32(1)), xp.ndarray)
        assert isinstance(concat_examples([f32(1)], spec), xp.ndarray)
    assert call_converter(device_given, [], None) is None


def test_converters_can_be_pickled():
    assert pickle.loads(pickle.dumps(device_given)) is device_given
    assert pickle.loads(pickle.dumps(converter()(max)))._function is max


def test_async_transfer_keeps_earlier_batches(xp):
    convert, device = ConcatWithAsyncTransfer(), -1 if xp is np else 0
    batches = [convert([(f32(i), 7), (f32(i, 1), 8)], device, -1) for i in range(5)]
    for i, (x, t) in enumerate(batches):
        assert isinstance(x, xp.ndarray)
        assert_is(x, [[i, -1], [i, 1]], "float32")
        assert_is(t, [7, 8], int)
    assert_is(convert([{"x": f32(3)}], device)["x"], [[3]], "float32")
    assert_is(convert([f32()], device), [[]], "float32")


@pytest.mark.parametrize("kind", [collections.UserDict, types.MappingProxyType])
def test_any_mapping(kind, xp):
    device = chainer_lite.backend.get_device_from_array(xp.ones(1))
    batch = [kind({"ids": i32(1, 2)}), kind({"ids": i32(3)})]
    for convert in (concat_examples, ConcatWithAsyncTransfer()):
        result = convert(batch, device, kind({"ids": -1}))
        assert type(result) is dict
        assert_is(result["ids"], [[1, 2], [3, -1]], "int32")
    sent, label = to_device(device, (batch[1], i32(7)))
    assert isinstance(sent["ids"], xp.ndarray)
    assert (host(sent["ids"]).tolist(), host(label).tolist()) == ([3], [7])
    notes, _ = concat_examples([(kind({"name": "a"}), 0)])
    assert notes.tolist() == [{"name": "a"}]

    table = chainer_lite.dataset.tabular.from_data(kind({"x": [1, 2]}))
    table = table.transform("y", lambda x: kind({"y": -x}))
    assert_is(table.convert(kind(table.fetch()))["y"], [-1, -2], int)


def test_a_key_that_only_a_later_example_has_is_not_dropped():
    with pytest.raises(KeyError, match=r"example 0 lacks the keys \{'b'\} of example 1"):
        concat_examples([{"a": 1}, {"a": 1, "b": 2}])


def test_masked_elements_never_enter_a_batch():
    plain, masked = f32(1, 2), np.ma.array(f32(1, 1e6), mask=[False, True])
    for batch in ([plain, masked], [(masked, 0)], [{"x": [masked]}], list(masked), masked[None]):
        for padding in (None, 0):
            with pytest.raises(ValueError, match="would lose the mask"):
                concat_examples(batch, padding=padding)
    with pytest.raises(ValueError, match="would lose the mask"):
        to_device(-1, {"x": [masked]})
    assert_is(concat_examples([np.ma.array(plain, mask=False)]), [[1, 2]], "float32")


@pytest.mark.parametrize("padding", [None, 0, 0.0])
def test_signed_and_unsigned_integers_keep_their_digits(padding, xp):
    def joined(signed, unsigned):
        parts = [np.int64(signed), np.uint64([unsigned] * (1 if padding is None else 2))]
        return concat_examples([xp.asarray(part) for part in parts], padding=padding)[:, 0]

    assert_is(joined([-(2**53) - 1], 2**53 + 1), [-(2**53) - 1, 2**53 + 1], "int64")
    assert_is(joined([2**53 + 1], 2**64 - 1), [2**53 + 1, 2**64 - 1], "uint64")
    with pytest.raises(ValueError, match="no integer dtype holds both -1 and 18446744073709551615"):
        joined([-1], 2**64 - 1)


def test_large_integers_beside_negative_padding_and_as_python_numbers():
    big = 2**53 + 1
    padded = concat_examples([np.uint64([big]), np.uint64([1, 2])], padding=-1)
    assert_is(padded, [[big, -1], [1, 2]], "int64")
    assert_is(concat_examples([big, 2**63 + 1]), [big, 2**63 + 1], "uint64")
