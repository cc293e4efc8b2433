"""The examples in the package's docstrings work."""

import ast
import pathlib
import re
import textwrap

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions, links

PACKAGE = pathlib.Path(chainer_lite.__file__).parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
SOURCES = {path: path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob("*.py"))}


def examples():
    """The blocks of each docstring, by its module and its owner's name and line."""
    found = {}
    for path, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)) if "```python" in source else ():
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (
                blocks := BLOCK.findall(ast.get_docstring(node) or "")
            ):
                owner = "" if isinstance(node, ast.Module) else f":{node.lineno}:{node.name}"
                name = path.relative_to(PACKAGE).as_posix() + owner
                found[name] = [textwrap.dedent(code) for _, code in blocks]
    return found


EXAMPLES = examples()


def test_no_example_is_overlooked():
    fences = sum(source.count("```python") for source in SOURCES.values())
    assert sum(map(len, EXAMPLES.values())) == fences > 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {public: getattr(chainer_lite, public) for public in chainer_lite.__all__}
    namespace |= {"__name__": "example", "chainer_lite": chainer_lite}
    namespace |= {"np": np, "F": functions, "L": links}
    for block in EXAMPLES[name]:
        exec(compile(block, name, "exec"), namespace)
