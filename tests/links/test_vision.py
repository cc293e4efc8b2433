"""The image classifiers. The recorded outputs and counts are those of Chainer 7.8.1."""

import pathlib
import subprocess

import numpy as np
import pytest

import chainer_lite
from chainer_lite import initializers, serializers
from chainer_lite import links as L
from chainer_lite.dataset import download
from chainer_lite.links.model.vision import googlenet, resnet, vgg
from tests.helpers import assert_close
from tests.links import vision_probe
from tests.links.vision_probe import picture

Image = pytest.importorskip("PIL.Image")

# The number of parameters, of saved keys and of layers, and the file that 'auto' means.
NETWORKS = {
    "GoogLeNet": (13_378_280, 128, 21, "bvlc_googlenet.npz"),
    "ResNet50Layers": (25_557_096, 321, 9, "ResNet-50-model.npz"),
    "ResNet101Layers": (44_549_224, 627, 9, "ResNet-101-model.npz"),
    "ResNet152Layers": (60_192_872, 933, 9, "ResNet-152-model.npz"),
    "VGG16Layers": (138_357_544, 32, 22, "VGG_ILSVRC_16_layers.npz"),
    "VGG19Layers": (143_667_240, 38, 25, "VGG_ILSVRC_19_layers.npz"),
}
MEANS = {
    googlenet: (104, 117, 123),
    resnet: (103.063, 115.903, 123.152),
    vgg: (103.939, 116.779, 123.68),
}


@pytest.fixture(autouse=True)
def _no_compiler():
    with chainer_lite.using_config("use_numba", "never"):
        yield


@pytest.fixture
def unfilled(monkeypatch):
    """Weights that are never written take neither time nor memory."""
    for name in ("Normal", "HeNormal", "LeCunNormal", "LeCunUniform"):
        monkeypatch.setattr(getattr(initializers, name), "__call__", lambda self, array: None)


@pytest.fixture
def models_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_dataset_root", str(tmp_path))
    return tmp_path / "pfnet" / "chainer" / "models"


@pytest.fixture(scope="module")
def network():
    return vision_probe.seeded(chainer_lite, "GoogLeNet")


def assert_outputs_begin(model, size, **expected):
    for name, y in vision_probe.outputs(chainer_lite, model, list(expected), size).items():
        assert_close(y.ravel()[:4], np.array(expected.pop(name)), 0, 1e-4 * abs(y).max())
    assert not expected


@pytest.mark.parametrize("name", NETWORKS)
def test_sizes(name, unfilled):
    model = getattr(L, name)(None)
    keys = vision_probe.saved(chainer_lite, model)
    assert (model.count_params(), len(keys), len(model.available_layers)) == NETWORKS[name][:3]


def test_googlenet_outputs(network):
    assert_outputs_begin(
        network,
        (224, 224),
        loss3_fc=[-0.356431, -0.772458, -0.383108, -0.370986],
        loss1_fc2=[1.55728, 6.86197, -4.28382, 4.62276],
        loss2_fc2=[0.0429362, -2.99235, 1.48789, -1.5764],
    )


@pytest.mark.parametrize(
    ("downsample_fb", "fc6"),
    [
        (False, [-7751.11, 25018.9, -18810.7, 25818.2]),
        (True, [-3787.11, 25143.4, -21339.2, 27205.6]),
    ],
)
def test_resnet_outputs(downsample_fb, fc6):
    model = vision_probe.seeded(chainer_lite, "ResNet50Layers", downsample_fb)
    assert_outputs_begin(model, (64, 48), fc6=fc6)


def test_vgg_outputs(monkeypatch):
    fill = initializers.Normal.__call__
    with monkeypatch.context() as patch:  # most weights are in the fully connected layers
        patch.setattr(initializers.Normal, "__call__", lambda f, W: W.ndim == 4 and fill(f, W))
        model = vision_probe.seeded(chainer_lite, "VGG16Layers")
    assert_outputs_begin(model, (40, 32), pool5=[0.0675218, 0.0479965, 0.00997135, 0.00162035])

    model.fc6, model.fc7, model.fc8 = L.Linear(9), L.Linear(8), L.Linear(7)
    ys = vision_probe.outputs(chainer_lite, model, ["pool5", "prob"], (32, 32))
    h = ys["pool5"].reshape(1, -1)
    for link in (model.fc6, model.fc7):
        h = np.maximum(h @ link.W.array.T, 0)
    odds = np.exp(h @ model.fc8.W.array.T)
    assert_close(ys["prob"], odds / odds.sum())
    assert list(model.extract([picture(32, 32)], size=None)) == ["fc7"]


@pytest.mark.chainer
@pytest.mark.parametrize("call", [*NETWORKS, "ResNet50Layers downsample_fb"])
def test_every_key_and_layer_is_as_in_chainer(call, pytestconfig, tmp_path):
    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    file = tmp_path / "summary.npz"
    command = [python, "-m", "tests.links.vision_probe", file, *call.split()]
    subprocess.run(command, cwd=pathlib.Path(__file__).parents[2], check=True)
    ours = vision_probe.summary(chainer_lite, *call.split())
    with np.load(file) as theirs:
        assert sorted(ours) == sorted(theirs)
        for key, expected in theirs.items():
            error = 1e-4 * abs(expected).max() if key.startswith("layer") else 0
            np.testing.assert_allclose(ours[key], expected, 1e-6, error, False, key, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_missing_file_is_named_with_its_place(name, models_folder):
    with pytest.raises(FileNotFoundError) as caught:
        getattr(L, name)()
    assert NETWORKS[name][3] in str(caught.value)
    assert str(models_folder) in str(caught.value)


def test_weights_load_from_the_usual_place_or_a_path(network, models_folder):
    models_folder.mkdir(parents=True)
    file = models_folder / "bvlc_googlenet.npz"
    serializers.save_npz(file, network, compression=False)
    for model in (L.GoogLeNet(), L.GoogLeNet(file)):
        for param, source in zip(model.params(), network.params(), strict=True):
            assert np.array_equal(param.array, source.array)
    with pytest.raises(KeyError, match="bn1"):
        L.ResNet50Layers(file)


def test_only_what_is_asked_for_is_computed(network):
    x = np.ones((1, 3, 16, 16), np.float32)  # too small for the later layers
    assert list(network(x, ["pool1", "conv1"])) == ["conv1", "pool1"]
    assert list(network(x, "conv2")) == ["conv2"]
    assert network(x, []) == {}
    with pytest.raises(ValueError, match=r"no layer 'conv9'\. It has conv1, pool1, "):
        network(x, ["conv1", "conv9"])


def test_a_copy_uses_its_own_parameters(network):
    twin = network.copy("share")
    twin.cleargrads()
    chainer_lite.functions.sum(twin.extract([picture(8, 8)], ["conv1"], None)["conv1"]).backward()
    assert twin.conv1.W.grad.any()


@pytest.mark.gpu
def test_extract_sends_the_images_to_the_device(network):
    results = [
        model.extract([picture(8, 8)], ["pool1"], None)["pool1"]
        for model in (network.copy("share").to_device(0), network)
    ]
    assert results[0].xp is not np
    assert_close(*results, 1e-4, 1e-4)


@pytest.mark.parametrize("oversample", [True, False])
def test_predict_averages_crops_in_test_mode(oversample, unfilled):
    class Corner(L.GoogLeNet):
        @property
        def functions(self):
            return {"prob": [self.corner]}

        def corner(self, x):
            assert not chainer_lite.config.train
            return x[:, :, 0, 0]

    images = [picture(256, 256, seed) for seed in range(2)]
    places = [(0, 0), (0, 32), (32, 0), (32, 32), (16, 16)] if oversample else [(16, 16)]
    if oversample:
        places += [(top, left + 223) for top, left in places]
    expected = [np.mean([image[at][::-1] for at in places], 0) for image in images]
    y = Corner(None).predict(images, oversample)
    assert_close(y, np.subtract(expected, MEANS[googlenet]), atol=1e-5)
    assert y.creator is None


@pytest.mark.parametrize("module", MEANS, ids=lambda module: module.__name__.split(".")[-1])
def test_prepare_resizes_and_subtracts_the_mean_in_bgr(module):
    image = picture(7, 9)
    resized = np.asarray(Image.fromarray(image).resize((5, 4), Image.Resampling.BICUBIC))
    x = module.prepare(image, (5, 4))
    assert x.dtype == np.float32
    assert_close(x, np.moveaxis(resized[..., ::-1] - np.array(MEANS[module]), 2, 0), atol=1e-5)


def test_prepare_takes_any_layout(xp):
    rgba = np.dstack([picture(5, 6), np.full((5, 6), 255, np.uint8)])
    rgb, grey = rgba[..., :3], rgba[..., 0]
    layouts = [
        (rgb, [rgb + 0.75, np.moveaxis(rgb, 2, 0), rgba, np.moveaxis(rgba, 2, 0)]),
        (np.dstack([grey] * 3), [grey, grey[None], grey[..., None]]),
    ]
    for plain, others in layouts:
        expected = vgg.prepare(Image.fromarray(plain), None)
        for image in others:
            assert_close(vgg.prepare(xp.asarray(image), None), expected, 0)


def test_prepare_follows_the_configured_dtype():
    with chainer_lite.using_config("dtype", np.float16):
        assert vgg.prepare(picture(5, 6)).dtype == np.float16


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "there are no images"),
        ([picture(5, 6), picture(6, 5)], r"one size.*\(5, 6\), \(6, 5\)"),
        ([np.zeros((5, 6, 7))], r"has shape \(5, 6, 7\)"),
        ([np.zeros((0, 6))], r"has shape \(0, 6\)"),
        ([np.full((5, 6), 256)], "must be from 0 to 255"),
        ([np.full((5, 6), -1.0)], "must be from 0 to 255"),
        ([np.full((5, 6), np.nan)], "must be from 0 to 255"),
        (["cat.png"], "an array or a PIL image, not a str"),
    ],
)
def test_bad_images_are_named(network, images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        network.extract(images, size=None)


def test_a_resnet_has_one_of_three_depths():
    with pytest.raises(ValueError, match="50, 101 or 152, not 34"):
        resnet.ResNetLayers(None, 34)
