import json
import pathlib
import subprocess

import numpy as np
import pytest

import chainer_lite
from tests.inspection import scenarios


@pytest.mark.chainer
def test_graphs_statistics_and_hooks_agree_with_chainer(pytestconfig, tmp_path):
    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    command = [python, "-W", "ignore", "-m", scenarios.__name__, tmp_path]
    exact, rounded = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert scenarios.exact_results(chainer_lite, tmp_path) == exact
    ours = scenarios.rounded_results(chainer_lite, tmp_path)
    assert ours.keys() == rounded.keys()
    for name, value in ours.items():
        np.testing.assert_allclose(value, rounded[name], 1e-5, 1e-5, False, err_msg=name)
