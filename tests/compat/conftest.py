import json
import pathlib
import subprocess

import pytest


@pytest.fixture
def from_chainer(pytestconfig):
    """Runs real Chainer's interpreter with some arguments, and gives the JSON that it prints."""

    def run(*arguments):
        python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
        command = [python, "-W", "ignore", *arguments]
        return json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))

    return run
