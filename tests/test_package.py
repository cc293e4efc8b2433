"""Importing the package, and what it says about its environment."""

import ast
import graphlib
import io
import os
import pathlib
import re
import subprocess
import sys

import pytest

import chainer_lite


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_import_and_a_gradient_check_load_nothing_heavy():
    result = run_python("""
import sys, numpy, chainer_lite as c
x, W = numpy.random.rand(2, 2, 2, 4, 4)
conv = lambda x, W: c.functions.tanh(c.functions.convolution_2d(x, W))
c.gradient_check.check_backward(conv, (x, W), numpy.ones((2, 2, 1, 1)))
c.gradient_check.check_backward(c.functions.softmax, numpy.eye(16), numpy.eye(16))
print({"scipy", "numba", "cupy", "pytest", "tqdm"} & set(sys.modules))
""")
    assert result.stdout == "set()\n", result.stderr


def test_numba_can_be_turned_off_by_its_own_variable():
    code = "import numpy, chainer_lite as c; print(c.functions.relu(numpy.ones(10**5)).array.sum())"
    result = run_python(code, NUMBA_DISABLE_JIT="1")
    assert result.stdout == "100000.0\n", result.stderr


def test_environment_sets_the_defaults():
    code = "from chainer_lite import config as c; print(c.use_numba, c.dtype, c.debug)"
    result = run_python(code, CHAINER_USE_NUMBA="never", CHAINER_DTYPE="float64", CHAINER_DEBUG="1")
    assert result.stdout == "never float64 True\n"
    assert "CHAINER_USE_NUMBA is 'yes'" in run_python(code, CHAINER_USE_NUMBA="yes").stderr


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("sys.modules['cupy'] = None", "pip install '.[cuda12]'"),
        (
            "sys.modules['cupy'] = cupy = mock.Mock(__version__='14', ndarray=mock.Mock)\n"
            "cupy.cuda.runtime.getDeviceCount.side_effect = RuntimeError('no driver')",
            "finds no CUDA device (no driver)",
        ),
    ],
)
def test_asking_for_a_missing_gpu_says_what_to_do(setup, expected):
    result = run_python(f"""
import sys, numpy, chainer_lite as c
from unittest import mock
{setup}
assert not c.cuda.available and numpy is not c.cuda.cupy
assert not isinstance(numpy.ones(1), (c.cuda.ndarray, c.cuda.cupy.ndarray))
for ask in (
    lambda: c.get_device(0),
    lambda: c.links.Linear(1, 1).to_gpu(),
    lambda: c.cuda.to_gpu(numpy.ones(1)),
    lambda: c.cuda.elementwise("T x", "T y", "y = x", "copy"),
):
    try:
        ask()
    except RuntimeError as error:
        print(error)
""")
    assert result.stdout.count(expected) == 4, result.stderr


def test_runtime_info():
    out = io.StringIO()
    with chainer_lite.using_config("use_numba", "never"):
        chainer_lite.print_runtime_info(out)
    assert f"chainer_lite: {chainer_lite.__version__}" in out.getvalue()
    assert "Numba: off (config.use_numba" in out.getvalue()


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("os.environ['NUMBA_DISABLE_JIT'] = '1'", "Numba: off (NUMBA_DISABLE_JIT)"),
        ("sys.modules['llvmlite'] = None", "Numba: off (it cannot be imported"),
        ("sys.modules['cupy'] = None", "CuPy: off ("),
    ],
)
def test_the_command_says_why_a_path_is_off(setup, expected):
    pytest.importorskip("numba")
    code = f"import os, runpy, sys; {setup}; runpy.run_module('chainer_lite', None, '__main__')"
    assert expected in run_python(code).stdout


@pytest.mark.gpu
def test_runtime_info_lists_the_gpus():
    chainer_lite.print_runtime_info(out := io.StringIO())
    assert "CuPy: on" in out.getvalue()
    assert re.search(r"^Device @cupy:0: .+, \d+ MiB$", out.getvalue(), re.MULTILINE)


def imports_of(node):
    """The modules and names that a module imports at run time, also inside its functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and ast.unparse(child.test) in (
            "TYPE_CHECKING",
            "_typing.TYPE_CHECKING",
        ):
            child = ast.Module(child.orelse, [])
        if isinstance(child, ast.ImportFrom):
            yield from [(child.module, alias.name) for alias in child.names]
        elif isinstance(child, ast.Import):
            yield from [(alias.name, "") for alias in child.names]
        else:
            yield from imports_of(child)


def test_there_is_no_import_cycle():
    root = pathlib.Path(chainer_lite.__file__).parent
    files = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in root.rglob("*.py")
    }
    graph = {
        module: {
            f"{source}.{name}" if f"{source}.{name}" in files else source
            for source, name in imports_of(ast.parse(path.read_text("utf-8")))
        }
        for module, path in files.items()
    }
    assert "chainer_lite.autograd.variable" in graph["chainer_lite.autograd.function_node"]
    graphlib.TopologicalSorter(graph).prepare()  # a cycle raises
