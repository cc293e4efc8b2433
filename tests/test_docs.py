"""The code blocks of the manual work."""

import pathlib
import re
import shlex
import subprocess
import sys
import types

import pytest

from tests.distributed.jobs import MPIEXEC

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
