"""A user's suite is collected, run and skipped correctly by each runner."""

import os
import pathlib
import shutil
import subprocess
import sys

import pytest

import chainer_lite

ROOT = pathlib.Path(chainer_lite.__file__).parents[1]


@pytest.fixture
def run(tmp_path):
    shutil.copy(pathlib.Path(__file__).with_name("users_suite.py"), tmp_path / "test_suite.py")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CHAINER_TEST_GPU_LIMIT": "0"}

    def run(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        return done.returncode, (done.stdout + done.stderr).decode()

    return run


def test_as_a_script_under_pytest(run):
    status, output = run("test_suite.py")
    assert "1 failed, 32 passed, 57 skipped" in output, output
    assert "FAILED test_suite.py::TestOutcomes_param_1_{fails=True}::test_retried" in output
    assert status == 1


def test_pytest_selects_by_mark_and_gives_reasons(run):
    _, output = run("-m", "pytest", "-rs", "-m", "not gpu and not slow")
    assert "31 passed, 26 skipped, 33 deselected" in output, output
    for reason in ("needs iDeep", "needs ChainerX", "needs numpy<1, but the version is 2"):
        assert reason in output


def test_unittest_needs_no_pytest(run):
    code = "import sys, unittest; sys.modules['pytest'] = None; unittest.main('test_suite')"
    status, output = run("-c", code, "-v")
    assert output.count(" ... ok\n") == 31, output
    assert "FAILED (failures=1, skipped=56)" in output
    assert "needs 2 GPUs, but CHAINER_TEST_GPU_LIMIT is 0" in output
    assert status == 1


def test_testing_loads_on_first_use_and_without_pytest(run):
    code = """
import sys, chainer_lite
print("chainer_lite.testing" in sys.modules, "testing" in dir(chainer_lite))
print(chainer_lite.testing.attr.slow(len) is len, "pytest" in sys.modules)
"""
    assert run("-c", code) == (0, "False True\nTrue False\n")
