"""Train a CNN on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017). Run it again to resume.

python examples/mnist.py              # on the CPU
python examples/mnist.py --device 0   # on the first GPU

The data comes from Debian's package dataset-fashion-mnist, or else is downloaded.
"""

import argparse

import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import datasets, iterators, optimizers, training
from chainer_lite.training import extensions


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


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--out", default="result/mnist")
    args = parser.parse_args(argv)

    np.random.seed(0)
    train, test = datasets.get_fashion_mnist(ndim=3)
    train_batches = iterators.SerialIterator(train, args.batch_size)
    test_batches = iterators.SerialIterator(test, args.batch_size, repeat=False, shuffle=False)
    model = L.Classifier(CNN())
    optimizer = optimizers.Adam().setup(model)

    updater = training.StandardUpdater(train_batches, optimizer, device=args.device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    trainer.extend(extensions.Evaluator(test_batches, model, device=args.device))
    trainer.extend(extensions.ExponentialShift("alpha", 0.5), trigger=(1, "epoch"))
    trainer.extend(extensions.LogReport())
    columns = ["epoch", "main/loss", "main/accuracy", "validation/main/accuracy", "elapsed_time"]
    trainer.extend(extensions.PrintReport(columns))
    trainer.extend(extensions.ProgressBar(update_interval=10))
    trainer.extend(extensions.snapshot(autoload=True, n_retains=2), trigger=(0.5, "epoch"))
    trainer.run()
    return trainer


if __name__ == "__main__":
    main()
