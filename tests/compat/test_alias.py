"""The name `chainer`. Each test has a process of its own, which it may change for good."""

import os
import pathlib
import subprocess
import sys

import pytest

SHIM = pathlib.Path(__file__).parents[2] / "compat"


def run(script, folder, *path):
    (folder / "script.py").write_text(script)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, SHIM.parent]))}
    command = [sys.executable, "-W", "error", folder / "script.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


OLD_SCRIPT = """
import chainermn, chainerx, chainer, chainer.links as L, chainer_lite, numpy, pickle, pytest
from chainer import cuda, Variable
from chainer.functions.connection.convolution_2d import convolution_2d
from chainer.training.extensions import log_report
from chainer.utils import type_check
from chainer.optimizer import *
from chainer import *
from chainermn.links import MultiNodeBatchNormalization

assert chainermn is chainer_lite.distributed
assert MultiNodeBatchNormalization is chainermn.links.MultiNodeBatchNormalization
assert UpdateRule is optimizer.UpdateRule is chainer_lite.UpdateRule
assert (chainer.__version__, chainer_lite.__version__ == "7.8.1") == ("7.8.1", False)
assert (Variable, L, cuda) == (chainer_lite.Variable, chainer_lite.links, chainer_lite.cuda)
assert convolution_2d is chainer_lite.functions.convolution_2d
assert log_report.LogReport is chainer.training.extensions.LogReport
assert L.__spec__.name == L.__name__ == "chainer_lite.links"
assert type(pickle.loads(pickle.dumps(L.Linear(1)))) is chainer.links.connection.linear.Linear
assert not (chainerx.is_available() or isinstance(numpy.ones(1), chainerx.ndarray))
chainer.disable_experimental_feature_warning = True
chainer.utils.experimental("would warn")
for absent in ("chainer.absent", "chainer.functions.math.absent", "chainer.absent.deeper"):
    with pytest.raises(ModuleNotFoundError):
        __import__(absent)
chainer_lite.compat.install()
assert __import__("chainer") is chainer
"""


def test_install(tmp_path):
    run("import chainer_lite.compat; chainer_lite.compat.install()" + OLD_SCRIPT, tmp_path)


def test_the_distribution_needs_no_call(tmp_path):
    run(OLD_SCRIPT, tmp_path, SHIM)


def test_spawned_workers_have_the_name_too(tmp_path):
    script = """
import multiprocessing, chainer

class Versions(chainer.dataset.DatasetMixin):
    def __len__(self):
        return 1

    def get_example(self, i):
        return chainer.__version__

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    with chainer.iterators.MultiprocessIterator(Versions(), 1, n_processes=1) as iterator:
        print(*next(iterator))
"""
    assert run(script, tmp_path, SHIM) == "7.8.1\n"


def test_the_package_alone_does_not_take_the_name(tmp_path):
    run("import sys, chainer_lite.compat; assert 'chainer' not in sys.modules", tmp_path)


def test_real_chainer_is_not_replaced(tmp_path):
    (tmp_path / "chainer.py").touch()
    with pytest.raises(AssertionError, match="ImportError: Real Chainer is already imported"):
        run("import chainer, chainer_lite.compat; chainer_lite.compat.install()", tmp_path)
