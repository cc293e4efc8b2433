"""Train a CNN on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), or on anything in MNIST's format.

apt-get install dataset-fashion-mnist
python examples/mnist.py              # on the CPU
python examples/mnist.py --device 0   # on the first GPU
"""

import argparse
import gzip
import pathlib
import sys

import numpy as np
from tqdm import tqdm

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L


class Block(chainer_lite.Chain):
    def __init__(self, channels):
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(None, channels, 3, pad=1, nobias=True)
            self.norm = L.BatchNormalization(channels)

    def forward(self, x):
        return F.max_pooling_2d(F.relu(self.norm(self.conv(x))), 2)


class CNN(chainer_lite.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.block1 = Block(32)
            self.block2 = Block(64)
            self.hidden = L.Linear(None, 128)
            self.head = L.Linear(128, 10)

    def forward(self, images):
        return self.head(F.relu(self.hidden(self.block2(self.block1(images)))))


def read_idx(path):
    """Read a gzipped IDX file of bytes: a magic number, the lengths of the axes, and the data."""
    try:
        data = gzip.decompress(path.read_bytes())
        if data[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"Cannot read {path}: {error}\nInstall dataset-fashion-mnist, or pass --data.")


def load(folder, part):
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return images[:, None].astype(np.float32) / 255, labels.astype(np.int32)


def batches(order, size):
    return [order[start : start + size] for start in range(0, len(order), size)]


def train_step(model, optimizer, images, labels):
    loss = F.softmax_cross_entropy(model(model.device.send(images)), model.device.send(labels))
    model.cleargrads()
    loss.backward()
    optimizer.update()
    return loss


def evaluate(model, images, labels, batch_size):
    summary = chainer_lite.Summary()
    with chainer_lite.using_config("train", False), chainer_lite.no_backprop_mode():
        for batch in batches(np.arange(len(images)), batch_size):
            x, t = model.device.send((images[batch], labels[batch]))
            summary.add(F.accuracy(model(x), t), weight=len(batch))
    return float(summary.compute_mean())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--data", type=pathlib.Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=100)
    args = parser.parse_args(argv)
    try:
        device = chainer_lite.get_device(args.device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))

    np.random.seed(0)
    (images, labels), test_set = load(args.data, "train"), load(args.data, "t10k")
    model = CNN().to_device(device)
    optimizer = chainer_lite.optimizers.Adam().setup(model)
    for epoch in range(1, args.epochs + 1):
        order = np.random.permutation(len(images))
        for batch in tqdm(batches(order, args.batch_size), f"epoch {epoch}", unit="batch"):
            train_step(model, optimizer, images[batch], labels[batch])
        optimizer.alpha /= 2
        print(f"epoch {epoch}: test accuracy {evaluate(model, *test_set, args.batch_size):.2%}")


if __name__ == "__main__":
    main()
