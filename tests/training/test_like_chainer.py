import json
import pathlib
import subprocess

import numpy as np
import pytest

import chainer_lite
from tests.training import scenarios


@pytest.mark.chainer
@pytest.mark.filterwarnings("ignore:The gradient of /w is not finite")
def test_optimizers_schedules_and_files_agree_with_chainer(pytestconfig, tmp_path):
    model = scenarios.model_to_exchange(chainer_lite)
    model.norm.N = 5
    chainer_lite.serializers.save_npz(tmp_path / "npz", model)
    chainer_lite.serializers.save_hdf5(tmp_path / "hdf5", model)
    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    command = [python, "-W", "ignore", "-m", scenarios.__name__, tmp_path]
    theirs = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    for name, ours in scenarios.results(chainer_lite, tmp_path).items():
        np.testing.assert_allclose(ours, theirs[name], 1e-9, equal_nan=False, err_msg=name)
    assert theirs["npz"] == theirs["hdf5"] == [*model.used.W.array.flat, 5]
