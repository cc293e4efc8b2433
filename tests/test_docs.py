"""The code blocks of the manual work."""

import pathlib
import re
import shlex
import subprocess
import sys
import types

import numpy as np
import pytest

import chainer_lite
from tests.distributed.jobs import MPIEXEC
from tests.helpers import assert_close

ROOT = pathlib.Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    if page.stem == "distributed":
        pytest.importorskip("mpi4py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    for block in BLOCK.findall(page.read_text()):
        exec(compile(block, page.name, "exec"), vars(module))


def test_the_architecture_page_shows_what_its_code_prints(capsys):
    pytest.importorskip("numba")
    text = (ROOT / "docs/architecture.md").read_text().partition("## Adding an op")[0]
    exec(compile("\n".join(BLOCK.findall(text)), "architecture.md", "exec"), {"__name__": "page"})
    printed = re.sub(r"  # \S+:\d+( and on: .*)?$", "", capsys.readouterr().out, flags=re.MULTILINE)
    before, start, source = printed.partition("def replay")
    lines = iter((before + start + re.sub(r"_\d+\b", "", source)).splitlines())
    for block in re.findall(r"^```text\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        for line in block.splitlines():
            assert line.strip() == "..." or line in lines, line  # this also tests their order


def test_the_architecture_pages_op_is_right(xp, monkeypatch):
    monkeypatch.setitem(sys.modules, "page", page := types.ModuleType("page"))
    for block in BLOCK.findall((ROOT / "docs/architecture.md").read_text()):
        exec(block, vars(page))
    x, t = np.random.rand(2, 4, 3, 2)

    def f(x):
        return page.times_neighbour(x, 0)

    def reference(x, axis=0):
        return x * np.roll(x, -1, axis)

    on_device = xp.asarray(x)
    assert_close(chainer_lite.vmap(f)(on_device), reference(x, 1))
    assert_close(f(on_device.T), reference(x.T))
    tangent = chainer_lite.jvp(f, (on_device,), (xp.asarray(t),))[1]
    assert_close(tangent, (reference(x + t) - reference(x - t)) / 2)
    chainer_lite.gradient_check.check_backward(f, on_device, xp.asarray(t))


@pytest.mark.gpu
def test_the_custom_ops_pages_kernels_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "page", page := types.ModuleType("page"))
    for block in BLOCK.findall((ROOT / "docs/custom_ops.md").read_text())[:2]:
        exec(block, vars(page))
    x = np.random.randn(3, 4)
    on_gpu = chainer_lite.cuda.to_gpu(x)
    assert_close(page.normalize(on_gpu), x / np.linalg.norm(x, axis=1, keepdims=True))
    assert_close(page.mish(on_gpu), x * np.tanh(np.log1p(np.exp(x))))
    assert "gpu" in chainer_lite.gradient_check.check_op(page.normalize, x).passed


def shell_commands():
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    blocks = re.findall(
        r"^```sh\n(.*?)^```", "".join(map(pathlib.Path.read_text, pages)), re.S | re.M
    )
    lines = [shlex.split(line, comments=True) for line in "".join(blocks).splitlines()]
    return list(filter(None, lines))


@pytest.mark.parametrize("command", shell_commands(), ids=" ".join)
def test_shell_commands_name_what_exists(command, tmp_path):
    """Most need a cluster, a download or many minutes, so they go only as far as they can here."""
    match command:
        case ["make", *arguments]:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case ["pip", "install", requirement]:
            assert f"\n{requirement.strip('.[]')} = [" in (ROOT / "pyproject.toml").read_text()
        case ["python", "-m", "chainer_lite", option]:
            assert f'"{option}"' in (ROOT / "chainer_lite/__main__.py").read_text()
        case ["python", script, *arguments]:
            options = [argument for argument in arguments if argument.startswith("--")]
            text = (ROOT / script).read_text()
            assert all(f'"{option}"' in text for option in options)
        case ["mpiexec", "-n", ranks, "python", "train.py"]:
            if MPIEXEC is None:
                pytest.skip("needs MPI")
            blocks = BLOCK.findall((ROOT / "docs/distributed.md").read_text())
            (tmp_path / "train.py").write_text("".join(blocks))
            launch = [MPIEXEC, "-n", ranks, sys.executable, "train.py"]
            subprocess.run(launch, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True, timeout=300)
        case ["mpiexec" | "srun", *_]:
            pytest.skip("needs several hosts")
        case _:
            pytest.fail("No check knows this command.")
