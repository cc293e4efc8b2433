"""Every row gives the dtypes, shapes, values and gradients that real Chainer 7.8.1 gives."""

import pathlib
import pickle
import subprocess

import numpy as np
import pytest

import chainer_lite
from tests.ops.running import results_to_compare
from tests.ops.table import Sample, collect

pytestmark = pytest.mark.chainer

ROOT = pathlib.Path(__file__).parents[2]
SAMPLES = collect(Sample)
TOLERANCES = {"float32": 1e-5, "float64": 1e-9}


@pytest.fixture(scope="module")
def ask_chainer(pytestconfig):
    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    command = [python, "-m", "tests.ops.chainer_peer"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

        def ask(sample):
            peer.stdin.write(f"{sample.id}\n".encode())
            peer.stdin.flush()
            return pickle.load(peer.stdout)

        yield ask


def assert_agree(sample, theirs):
    assert not isinstance(theirs, str), f"Chainer raised {theirs}"
    ours = results_to_compare(chainer_lite, sample)
    assert [result[:2] for result in ours] == [result[:2] for result in theirs]
    tolerance = TOLERANCES[sample.chainer_dtype]
    for (*_, actual), (*_, expected) in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)
def test_agrees_with_chainer(sample, ask_chainer):
    theirs = ask_chainer(sample)
    is_degenerate = any(x.size == 0 or x.ndim == 0 for x in sample.arrays("float32"))
    if sample.unlike_chainer:
        with pytest.raises(AssertionError):  # no row may claim a difference that is not there
            assert_agree(sample, theirs)
    elif is_degenerate and isinstance(theirs, str):
        pytest.skip("Chainer raises on this empty or 0-dimensional input")
    else:
        assert_agree(sample, theirs)


def test_each_difference_is_documented():
    page = " ".join((ROOT / "docs" / "migrating.md").read_text().split())
    phrases = {sample.unlike_chainer or sample.unlike_chainer_gradient for sample in SAMPLES}
    assert {phrase for phrase in phrases if phrase not in page} == set()
