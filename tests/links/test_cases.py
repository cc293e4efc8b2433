"""The checks that every row of cases/ goes through."""

import copy
import inspect
import pathlib
import pickle
from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import links as L
from chainer_lite import serializers
from chainer_lite.backends.arrays import is_array
from tests.helpers import BFLOAT16, Saver, assert_close, host, needs_bfloat16
from tests.links import running
from tests.links.running import flatten, using_dtype
from tests.links.table import Case, TooLarge, collect
from tests.ops.table import holds_floats

CASES = collect(Case)
TOLERANCES = {"float16": 2e-2, "mixed16": 2e-2, "float32": 2e-5, "float64": 1e-9}
DTYPES = [*TOLERANCES, BFLOAT16]
TOLERANCES["bfloat16"] = 8 * TOLERANCES["float16"]  # it has 3 bits fewer

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


def trained(case, dtype="float32"):
    return running.trained(chainer_lite, case, dtype)


def state_of(link):
    return running.state_of(chainer_lite, link)


def outputs_of(case, link, dtype="float32", train=False):
    return running.run(chainer_lite, case, link, case.arrays(dtype), train)[1]


def widened(array):
    return array if array is None or not holds_floats(array) else array.astype(np.float64)


def assert_all_close(actual, expected, tolerance):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other, tolerance, tolerance)


def test_every_public_link_has_a_row():
    public = {name for name in L.__all__ if inspect.isclass(getattr(L, name))}
    public -= {"LowRankAdapter", "StaticCache"}  # they are no links
    assert public == {row.name for row in collect((Case, TooLarge))}
    assert len({case.id for case in CASES}) == len(CASES)
    for row in collect(TooLarge):
        assert row.name in pathlib.Path(__file__).with_name(row.test_file).read_text()


@pytest.mark.parametrize("dtype_name", DTYPES)
@each_case
def test_values_and_dtypes(case, dtype_name):
    with using_dtype(chainer_lite, dtype_name) as dtype:
        link = trained(case, dtype)
        assert isinstance(link, getattr(L, case.name))
        for train in case.modes:
            state = {key: widened(array) for key, array in state_of(link).items()}
            reference = case.reference if train else case.inference or case.reference
            expected = flatten(reference(state, *map(widened, case.arrays(dtype))))
            outputs = outputs_of(case, link, dtype, train)
            assert_all_close(outputs, expected, TOLERANCES[dtype_name])
            assert {y.dtype for y in outputs if holds_floats(y)} == {dtype}
    stored = {}
    Saver(stored).save(link)  # NumPy would read bfloat16 from a file as float32
    floats = {key: x.dtype.name for key, x in stored.items() if x is not None and holds_floats(x)}
    saved = {name for key, name in floats.items() if "avg_" not in key}
    assert {name for key, name in floats.items() if "avg_" in key} <= {"float32", "float64"}
    allowed = {"float16", "float32"} if dtype_name == "mixed16" else {dtype_name}
    assert case.own_dtype or saved <= allowed


@pytest.mark.parametrize("case", [c for c in CASES if not c.stops_gradients], ids=lambda c: c.id)
def test_gradients_match_finite_differences(case):
    def loss(key, step):
        twin, arrays = copy.deepcopy(link), case.arrays("float64")
        target = arrays[int(key)] if key.isdigit() else dict(twin.namedparams())[key].array
        target += step
        outputs = running.run(chainer_lite, case, twin, arrays, train)[1]
        return running.weighted_sum(chainer_lite, outputs).array

    train = case.modes[0]
    with using_dtype(chainer_lite, "float64"):
        link = trained(case, "float64")
        used = copy.deepcopy(link)
        results = running.run(chainer_lite, case, used, case.arrays("float64"), train)
        for key, gradient in running.gradients(chainer_lite, used, *results).items():
            direction = np.random.uniform(-1, 1, gradient.shape)
            slope = (loss(key, 1e-6 * direction) - loss(key, -1e-6 * direction)) / 2e-6
            assert_close((gradient * direction).sum(), slope, 1e-5, 1e-6)


@needs_bfloat16
@each_case
def test_bfloat16_gradients_and_files(case, tmp_path):
    def loaded_and_run(dtype, arrays):
        with using_dtype(chainer_lite, dtype):
            serializers.load_npz(file, link := case.make(L))
            return link, *running.run(chainer_lite, case, link, arrays, case.modes[0])

    arrays, file = case.arrays("bfloat16"), tmp_path / "link.npz"
    with using_dtype(chainer_lite, "bfloat16"):
        serializers.save_npz(file, trained(case, "bfloat16"))
    link, inputs, outputs = loaded_and_run("bfloat16", arrays)
    wide_link, wide_inputs, wide_outputs = loaded_and_run("float64", list(map(widened, arrays)))
    # Rounding may take an output across a ReLU's kink, where the gradient jumps.
    pairs = [(y, z) for y, z in zip(outputs, wide_outputs, strict=True) if holds_floats(y)]
    alike = [(y.array == 0) == (z.array == 0) for y, z in pairs]
    assert np.mean(np.concatenate(alike, axis=None)) > 0.98
    outputs = [y * counts for (y, _), counts in zip(pairs, alike, strict=True)]
    wide_outputs = [z * counts for (_, z), counts in zip(pairs, alike, strict=True)]
    actual = running.gradients(chainer_lite, link, inputs, outputs)
    expected = running.gradients(chainer_lite, wide_link, wide_inputs, wide_outputs)
    assert all(param.grad is None or param.grad.dtype == param.dtype for param in link.params())
    assert actual.keys() == expected.keys()
    for key, gradient in expected.items():
        scale = abs(gradient).max(initial=1)
        assert_close(actual[key], gradient, 0, TOLERANCES["bfloat16"] * scale)


@pytest.mark.parametrize("how", ["share", "copy", "pickle"])
@each_case
def test_a_copy_computes_the_same(case, how):
    link = trained(case)
    expected = outputs_of(case, link)
    twin = pickle.loads(pickle.dumps(link)) if how == "pickle" else link.copy(how)
    assert_all_close(outputs_of(case, twin), expected, 0)
    for param, original in zip(twin.params(), link.params(), strict=True):
        assert param is not original
        assert np.shares_memory(param.array, original.array) == (how == "share")


@each_case
def test_an_initialized_copy_starts_afresh(case):
    link = trained(case)
    twin = pickle.loads(pickle.dumps(link)).copy("init")
    for param, original in zip(twin.params(), link.params(), strict=True):
        assert (param.shape, param.dtype) == (original.shape, original.dtype)
        assert np.isfinite(param.array).all()
        if original.initializer is not original.array:
            assert not np.array_equal(param.array, original.array)


@each_case
def test_a_new_link_loads_a_trained_one(case, xp, tmp_path):
    source, link = trained(case), case.make(L).to_device(-1 if xp is np else 0)
    serializers.save_npz(tmp_path / "link.npz", source)
    serializers.load_npz(tmp_path / "link.npz", link)
    assert_all_close(outputs_of(case, link), outputs_of(case, source), TOLERANCES["float32"])
    for key, array in state_of(source).items():
        np.testing.assert_array_equal(state_of(link)[key], array, strict=True)


@each_case
def test_a_link_that_was_never_called_saves_and_loads(case, tmp_path):
    source, link = case.make(L), case.make(L)
    serializers.save_npz(tmp_path / "link.npz", source)
    serializers.load_npz(tmp_path / "link.npz", link)
    results = []
    for one in (source, link):
        np.random.seed(0)
        results.append(outputs_of(case, one))
    assert_all_close(*results, 0)


@each_case
def test_lazy_parameters_come_from_initialize_params(case):
    class Reached(Exception):
        pass

    link = case.make(L)
    lazy = [param for param in link.params() if param.array is None]
    for part in link.links():
        part._initialize_params = mock.Mock(side_effect=Reached)
    try:
        outputs_of(case, link)
    except Reached:
        assert lazy or any(array is None for array in state_of(link).values())
    assert all(param.array is None for param in lazy)


@each_case
def test_recomputing_changes_nothing_that_is_saved(case):
    link = trained(case)
    before = state_of(link)
    with chainer_lite.using_config("in_recomputing", True):
        outputs_of(case, link, train=True)
    np.testing.assert_equal(state_of(link), before)


def arrays_in(link):
    values = [value for part in link.links() for value in vars(part).values()]
    return [array for array in map(chainer_lite.as_array, values) if is_array(array)]


@pytest.mark.gpu
@each_case
def test_moves_between_devices(case):
    def results(link):
        inputs, outputs = running.run(chainer_lite, case, link, case.arrays("f"), case.modes[0])
        gradients = running.gradients(chainer_lite, link, inputs, outputs)
        running.reset_states(link)
        return [*outputs, *gradients.values()]

    link = trained(case)
    moved = link.copy("copy").to_device(0)
    assert_all_close(results(moved), results(link), 1e-4)
    link.copy("share").to_device(0)
    for array, original in zip(arrays_in(moved.to_device(-1)), arrays_in(link), strict=True):
        assert type(array) is type(original) is np.ndarray

    first_called_there = case.make(L).to_device(0)
    assert all(np.isfinite(host(y)).all() for y in outputs_of(case, first_called_there))
