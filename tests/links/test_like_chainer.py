"""Every row starts as it does in real Chainer 7.8.1, trades files with it, and computes alike."""

import json
import pathlib
import pickle
import subprocess

import numpy as np
import pytest

import chainer_lite
from tests.links.running import initial_values, results_from_file, save_trained
from tests.links.table import Case, collect

pytestmark = pytest.mark.chainer

ROOT = pathlib.Path(__file__).parents[2]
CASES = [case for case in collect(Case) if case.in_chainer]
ALIKE = [case for case in CASES if not case.unlike_chainer]
UNLIKE = [case for case in CASES if case.unlike_chainer]
TOLERANCES = {"float16": 1e-3, "mixed16": 1e-3, "float32": 1e-5, "float64": 1e-9}


def for_each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.id for case in cases])


@pytest.fixture(scope="module")
def in_chainer(pytestconfig):
    """Calls a function of running.py with real Chainer as the framework."""
    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-m", "tests.links.chainer_peer"], cwd=ROOT, **pipes) as peer:

        def call(function, case, argument):
            peer.stdin.write(json.dumps([function.__name__, case.id, argument]).encode() + b"\n")
            peer.stdin.flush()
            answer = pickle.load(peer.stdout)
            assert not isinstance(answer, str), f"Chainer raised {answer}"
            return answer

        yield call


def assert_agree(in_chainer, function, case, argument, dtype):
    ours, theirs = function(chainer_lite, case, argument), in_chainer(function, case, argument)
    expected = {  # running statistics never have 16 bits here
        key: ("float32" if "avg_" in key and kind == "float16" else kind, shape)
        for key, (kind, shape, _) in theirs.items()
    }
    assert {key: ours[key][:2] for key in ours} == expected
    tolerance = TOLERANCES[dtype]
    for key, (*_, actual) in ours.items():
        np.testing.assert_allclose(actual, theirs[key][2], tolerance, tolerance, False, key)


def assert_computes_alike(in_chainer, case, folder):
    ours, theirs = str(folder / "ours.npz"), str(folder / "theirs.npz")
    save_trained(chainer_lite, case, ours)
    in_chainer(save_trained, case, theirs)
    for file in (ours, theirs):
        assert_agree(in_chainer, results_from_file, case, file, case.chainer_dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@for_each(ALIKE)
def test_starts_with_the_same_keys_dtypes_and_values(case, dtype, in_chainer):
    assert_agree(in_chainer, initial_values, case, dtype, dtype)


@for_each(ALIKE)
def test_loads_either_file_and_computes_alike(case, in_chainer, tmp_path):
    assert_computes_alike(in_chainer, case, tmp_path)


@for_each(UNLIKE)
def test_a_claimed_difference_is_there(case, in_chainer, tmp_path):
    def compare():
        assert_agree(in_chainer, initial_values, case, case.chainer_dtype, case.chainer_dtype)
        assert_computes_alike(in_chainer, case, tmp_path)

    with pytest.raises(AssertionError):
        compare()


def test_each_difference_is_documented():
    page = " ".join((ROOT / "docs" / "migrating.md").read_text().split())
    assert [case.unlike_chainer for case in UNLIKE if case.unlike_chainer not in page] == []
