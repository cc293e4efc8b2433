"""examples/resnet.py, on a folder of tiny random weights in timm's layout."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

import chainer_lite
from tests.helpers import assert_close, host

safetensors = pytest.importorskip("safetensors")
pytest.importorskip("safetensors.numpy")
Image = pytest.importorskip("PIL.Image")

SETTINGS = {"input_size": [3, 40, 40], "crop_pct": 0.5, "mean": [0.5, 0, 1], "std": [0.5, 1, 2]}
CONFIG = {"architecture": "resnet18", "num_features": 32, "num_classes": 7}


def random_network(x):
    """Run ResNet-18 in plain NumPy, drawing each weight as it is needed."""
    rng, weights = np.random.default_rng(0), {}

    def draw(key, low, high, *shape):
        return weights.setdefault(key, rng.uniform(low, high, shape).astype("f"))

    def windows(x, size, stride):  # padding with 0 suits the pooling too, since it follows a ReLU
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2])
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def layer(x, conv, norm, channels, size, stride):
        # Small weights and variances, so that a wrong eps shows.
        bound = 0.02 / size / len(x) ** 0.5
        W = draw(f"{conv}.weight", -bound, bound, channels, len(x), size, size)
        h = np.einsum("cyxij,ocij->yxo", windows(x, size, stride), W)
        h = h - draw(f"{norm}.running_mean", -0.003, 0.003, channels)
        h /= np.sqrt(draw(f"{norm}.running_var", 1e-4, 2e-4, channels) + 1e-5)
        weights[f"{norm}.num_batches_tracked"] = np.array(9)
        h = h * draw(f"{norm}.weight", 0.5, 1.5, channels) + draw(f"{norm}.bias", 0, 0.3, channels)
        return h.transpose(2, 0, 1)

    x = windows(layer(x[0].astype("d"), "conv1", "bn1", 4, 7, 2).clip(0), 3, 2).max((3, 4))
    for stage, channels in enumerate([4, 8, 16, 32], 1):
        for block in range(2):
            at, stride = f"layer{stage}.{block}", 1 if len(x) == channels else 2
            h = layer(x, f"{at}.conv1", f"{at}.bn1", channels, 3, stride).clip(0)
            h = layer(h, f"{at}.conv2", f"{at}.bn2", channels, 3, 1)
            if stride == 2:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", channels, 1, 2)
            x = (x + h).clip(0)
    logits = draw("fc.weight", -0.1, 0.1, 7, 32) @ x.mean((1, 2)) + draw("fc.bias", -1, 1, 7)
    return logits, weights


@pytest.fixture
def folder(tmp_path):
    _, weights = random_network(np.zeros((1, 3, 40, 40)))
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"pretrained_cfg": SETTINGS}))
    return tmp_path


def test_the_logits_are_those_of_plain_numpy(resnet, folder, device):
    x = np.random.randn(1, 3, 40, 72).astype("f")
    model = resnet.load(folder)[0].to_device(device)
    with chainer_lite.using_config("train", False):
        logits = model(device.send(x))
    assert_close(host(logits.array)[0], random_network(x)[0], rtol=1e-4, atol=1e-4)


def test_a_picture_is_turned_upright_cropped_and_normalized(resnet, tmp_path):
    pixels = np.zeros((100, 160, 4), np.uint8)
    pixels[20:50, 50:110], pixels[50:80, 50:110] = (255, 0, 0, 255), (0, 51, 255, 255)
    exif = Image.Exif()
    exif[0x0112] = 3  # stored upside down
    Image.fromarray(pixels[::-1, ::-1]).save(tmp_path / "picture.png", exif=exif)
    x = resnet.prepare(tmp_path / "picture.png", SETTINGS)
    assert (x.shape, x.dtype) == ((1, 3, 40, 40), "float32")
    assert_close(x[0, :, 0, 0], [1, 0, -0.5])
    assert_close(x[0, :, -1, -1], [-1, 0.2, 0])


def test_the_five_likeliest_classes_are_printed(resnet, folder, capsys):
    x = resnet.prepare(resnet.sample_photograph(), SETTINGS)
    chances = softmax(random_network(x)[0])
    resnet.main(["--model", str(folder)])
    *_, credit, lines = capsys.readouterr().out.split("\n", 2)
    assert "CC BY 2.0" in credit
    assert lines.splitlines() == [f"{chances[i]:6.1%}  class {i}" for i in np.argsort(-chances)[:5]]
    assert resnet.class_names(1000)[::999] == ["tench", "toilet tissue"]


def test_a_wrong_folder_is_named(resnet, folder):
    (folder / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        resnet.load(folder)
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet50"}))
    with pytest.raises(ValueError, match=r"has architecture 'resnet50'\. .* needs 'resnet18'"):
        resnet.load(folder)
