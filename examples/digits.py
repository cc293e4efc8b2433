"""Train a small CNN to read scikit-learn's 1,797 handwritten digits. This is `make demo`."""

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L

EPOCHS, BATCH_SIZE, HELD_OUT = 15, 32, 360


class CNN(chainer_lite.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(1, 16, 3, pad=1)
            self.norm1 = L.BatchNormalization(16)
            self.conv2 = L.Convolution2D(16, 32, 3, pad=1)
            self.norm2 = L.BatchNormalization(32)
            self.head = L.Linear(None, 10)

    def forward(self, images):
        h = F.relu(self.norm1(self.conv1(images)))
        h = F.relu(self.norm2(self.conv2(h)))
        return self.head(F.dropout(F.max_pooling_2d(h, 2), 0.25))


def main():
    np.random.seed(0)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    test, train = np.split(np.random.permutation(len(images)), [HELD_OUT])

    model = CNN()
    optimizer = chainer_lite.optimizers.Adam(0.003).setup(model)
    with trange(EPOCHS, desc="training", unit="epoch") as progress:
        for _ in progress:
            for batch in np.array_split(np.random.permutation(train), len(train) // BATCH_SIZE):
                loss = F.softmax_cross_entropy(model(images[batch]), labels[batch])
                model.cleargrads()
                loss.backward()
                optimizer.update()
            progress.set_postfix(loss=f"{loss:.4f}")

    with chainer_lite.using_config("train", False), chainer_lite.no_backprop_mode():
        accuracy = float(F.accuracy(model(images[test]), labels[test]))
    print(f"accuracy on {len(test)} held-out digits: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
