"""Classify a photograph with a pretrained ResNet-18. It needs the extra `pretrained`."""

import argparse
import pathlib

import hub
import numpy as np
from PIL import Image, ImageOps

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import initializers, serializers

EPS = 1e-5  # PyTorch's default, which the weights were trained with
PLAIN_NAMES = {"weight": "W", "bias": "b"}
NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "avg_mean",
    "running_var": "avg_var",
    "num_batches_tracked": "N",
}


class Block(chainer_lite.Chain):
    def __init__(self, before, after, stride):
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(before, after, 3, stride, pad=1, nobias=True)
            self.bn1 = L.BatchNormalization(after, eps=EPS)
            self.conv2 = L.Convolution2D(after, after, 3, pad=1, nobias=True)
            self.bn2 = L.BatchNormalization(after, eps=EPS)
            self.downsample = chainer_lite.ChainList()
        if stride > 1:
            self.downsample.append(L.Convolution2D(before, after, 1, stride, nobias=True))
            self.downsample.append(L.BatchNormalization(after, eps=EPS))

    def forward(self, x):
        h = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        for layer in self.downsample:
            x = layer(x)
        return F.relu(x + h)


def stage(before, after, stride):
    return chainer_lite.ChainList(Block(before, after, stride), Block(after, after, 1))


class ResNet18(chainer_lite.Chain):
    def __init__(self, width, classes):
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(3, width, 7, stride=2, pad=3, nobias=True)
            self.bn1 = L.BatchNormalization(width, eps=EPS)
            self.layer1 = stage(width, width, 1)
            self.layer2 = stage(width, 2 * width, 2)
            self.layer3 = stage(2 * width, 4 * width, 2)
            self.layer4 = stage(4 * width, 8 * width, 2)
            self.fc = L.Linear(8 * width, classes)

    def forward(self, x):
        h = F.relu(self.bn1(self.conv1(x)))
        h = F.max_pooling_2d(h, 3, stride=2, pad=1, cover_all=False)
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            h = block(h)
        return self.fc(F.mean(h, axis=(2, 3)))


def from_timm(arrays):
    """Rename 'layer1.0.bn1.weight' to 'layer1/0/bn1/gamma'. The layouts are the same."""
    renamed = {}
    for key, array in arrays.items():
        link, _, name = key.rpartition(".")
        names = NORM_NAMES if f"{link}.running_mean" in arrays else PLAIN_NAMES
        renamed[f"{link.replace('.', '/')}/{names[name]}"] = array
    return renamed


def load(name):
    """Return the network, and the settings for `prepare`."""
    config = hub.read_config(name, architecture="resnet18")
    with initializers.deferred():
        model = ResNet18(config["num_features"] // 8, config["num_classes"])
    serializers.load_safetensors(hub.fetch(name, "model.safetensors"), model, convert=from_timm)
    return model, config["pretrained_cfg"]


def prepare(path, settings):
    """The middle of a picture, as a batch of one: (1, 3, size, size)."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    size, half = settings["input_size"][-1], min(image.size) * settings["crop_pct"] / 2
    x, y = image.width / 2, image.height / 2
    middle = (x - half, y - half, x + half, y + half)
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, middle)) / 255
    pixels = (pixels - settings["mean"]) / settings["std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def sample_photograph():
    from sklearn.datasets import load_sample_images

    print("scikit-learn's china.jpg, by danielbuechele on Flickr, CC BY 2.0")
    return next(path for path in load_sample_images().filenames if path.endswith("china.jpg"))


def class_names(count):
    text = pathlib.Path(__file__).with_name("imagenet_classes.txt").read_text(encoding="utf-8")
    names = [line for line in text.splitlines() if not line.startswith("#")]
    return names if count == len(names) else [f"class {number}" for number in range(count)]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="by default one of scikit-learn's")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="on the hub, or a folder")
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--onnx", help="also export the model to this file, for images of any size")
    args = parser.parse_args(argv)

    model, settings = load(args.model)
    model.to_device(args.device)
    x = model.device.send(prepare(args.photograph or sample_photograph(), settings))
    with chainer_lite.using_config("train", False), chainer_lite.no_backprop_mode():
        chances = F.softmax(model(x)).array[0].tolist()
    for chance, name in sorted(zip(chances, class_names(len(chances)), strict=True))[:-6:-1]:
        print(f"{chance:6.1%}  {name}")
    if args.onnx:
        shapes = {"images": ("batch", 3, "height", "width")}
        chainer_lite.onnx.export(
            model, x, args.onnx, input_names="images", output_names="logits", input_shapes=shapes
        )


if __name__ == "__main__":
    main()
