import importlib
import pathlib
import pkgutil
import subprocess

import numpy as np
import pytest

from tests.ecosystem import vision

pytestmark = [pytest.mark.ecosystem, pytest.mark.chainer]

MODELS = [
    "bam_resnet18",
    "cbam_resnet18",
    "darknet_tiny",
    "densenet40_k12_bc_cifar10",
    "diaresnet20_cifar10",
    "dicenet_wd5",
    "efficientnet_b0",
    "espnetv2_wd2",
    "ghostnet",
    "mixnet_s",
    "mobilenetv3_small_w7d20",
    "nin_cifar10",
    "octresnet10_ad2",
    "resnestabc14",
    "resnext20_16x4d_cifar10",
    "rir_cifar10",
    "seresnet20_cifar10",
    "shakeshakeresnet20_2x16d_cifar10",
    "shufflenetv2_wd2",
    "squeezenet_v1_1",
    "wrn20_10_1bit_cifar10",
    "xdensenet40_2_k24_bc_cifar10",
]


def test_every_module_imports():
    import chainercv2

    names = [info.name for info in pkgutil.walk_packages(chainercv2.__path__, "chainercv2.")]
    assert len(list(map(importlib.import_module, names))) > 100


@pytest.mark.filterwarnings("ignore:batch_normalization. each statistic is taken over one value")
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_are_chainers(name, pytestconfig, tmp_path):
    import chainer

    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    command = [python, "-W", "ignore", "-m", vision.__name__, name, tmp_path]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)
    model = vision.build(name)
    chainer.serializers.load_npz(tmp_path / "weights", model)
    ours = vision.results(model)
    with np.load(tmp_path / "results.npz") as theirs:
        assert sorted(ours) == sorted(theirs)
        for key, expected in theirs.items():
            margin = 1e-7 * abs(expected).max(initial=1)
            np.testing.assert_allclose(ours[key], expected, 0, margin, False, key, strict=True)
    for path in tmp_path.iterdir():
        path.unlink()  # they are large
