"""The examples run, and learn."""

import gzip
import pathlib
import runpy
import types

import numpy as np
import pytest

import chainer_lite
from tests.helpers import assert_close


def example(name):
    path = pathlib.Path(__file__).parents[1] / "examples" / f"{name}.py"
    return types.SimpleNamespace(**runpy.run_path(str(path)))


def test_the_demo_reads_held_out_digits():
    pytest.importorskip("sklearn")
    assert example("digits").main() >= 0.97


def test_custom_op_checks_both_derivatives(xp, capsys):
    example("custom_op").main(["--device", "-1" if xp is np else "0"])
    assert capsys.readouterr().out.count("derivative is right") == 2


def bars(count):
    """Images with a bright row, whose place is the label."""
    rng = np.random.default_rng(count)
    labels = rng.integers(8, size=count)
    images = rng.integers(100, size=(count, 8, 8)) + 150 * np.eye(8, dtype=int)[labels, :, None]
    return images.astype(np.uint8), labels.astype(np.uint8)


def test_mnist_model_gives_the_same_losses_on_every_path(device):
    mnist = example("mnist")
    images, labels = bars(8)
    images = images[:, None].astype(np.float32) / 255

    def losses(device):
        np.random.seed(0)
        model = mnist.CNN()
        model(images)  # sizes the parameters on the host, from NumPy's random numbers
        optimizer = chainer_lite.optimizers.Adam().setup(model.to_device(device))
        return [float(mnist.train_step(model, optimizer, images, labels)) for _ in range(4)]

    with chainer_lite.using_config("use_numba", "never"):
        expected = losses("@numpy")
    assert expected[-1] < expected[0] / 2
    assert_close(losses(device), expected, rtol=1e-3)


def test_mnist_trains_from_idx_files(tmp_path, capsys):
    for part, count in (("train", 600), ("t10k", 50)):
        for kind, array in zip(("images-idx3", "labels-idx1"), bars(count), strict=True):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{kind}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    example("mnist").main(["--data", str(tmp_path), "--epochs", "2", "--batch-size", "20"])
    assert "epoch 2: test accuracy 100.00%" in capsys.readouterr().out


def test_mnist_names_the_missing_file(tmp_path):
    with pytest.raises(SystemExit, match=r"train-images-idx3-ubyte\.gz"):
        example("mnist").main(["--data", str(tmp_path)])
