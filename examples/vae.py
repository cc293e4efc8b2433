"""Train a variational autoencoder (Kingma and Welling 2014) on Fashion-MNIST, and draw samples.

It writes samples.png and loss.png, which needs the extras `image` and `plot`.
"""

import argparse
import pathlib

import numpy as np
from PIL import Image

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import datasets, distributions, iterators, optimizers, training
from chainer_lite.training import extensions

HIDDEN, LATENT, BATCH_SIZE = 400, 16, 100


class VAE(chainer_lite.Chain):
    def __init__(self, pixels):
        super().__init__()
        with self.init_scope():
            self.encoder = chainer_lite.Sequential(L.Linear(HIDDEN), F.relu, L.Linear(2 * LATENT))
            self.decoder = chainer_lite.Sequential(L.Linear(HIDDEN), F.relu, L.Linear(pixels))

    @property
    def prior(self):
        return distributions.Normal(self.xp.zeros(LATENT, np.float32), 1)

    def forward(self, images):
        """The negative evidence lower bound, for each image."""
        mean, log_scale = F.split_axis(self.encoder(images), 2, axis=1)
        posterior = distributions.Normal(mean, log_scale=log_scale)
        reconstruction = F.bernoulli_nll(images, self.decoder(posterior.sample())) / len(images)
        divergence = F.sum(chainer_lite.kl_divergence(posterior, self.prior)) / len(images)
        loss = reconstruction + divergence
        chainer_lite.report({"loss": loss, "divergence": divergence}, self)
        return loss


def save_samples(model, side, path):
    with chainer_lite.no_backprop_mode():
        images = chainer_lite.cuda.to_cpu(F.sigmoid(model.decoder(model.prior.sample(64))).array)
    sheet = images.reshape(8, 8, side, side).swapaxes(1, 2).reshape(8 * side, 8 * side)
    Image.fromarray((sheet * 255).astype(np.uint8)).save(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", default="result/vae")
    args = parser.parse_args(argv)

    np.random.seed(0)
    train, test = datasets.get_fashion_mnist(withlabel=False, ndim=2)
    side = train.shape[1]
    train, test = (images.reshape(len(images), -1) for images in (train, test))
    model = VAE(side * side)

    batches = iterators.SerialIterator(train, BATCH_SIZE)
    updater = training.StandardUpdater(batches, optimizers.Adam().setup(model), device=args.device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    test_batches = iterators.SerialIterator(test, BATCH_SIZE, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(test_batches, model, device=args.device))
    losses = ["main/loss", "validation/main/loss"]
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["epoch", *losses, "main/divergence", "elapsed_time"]))
    trainer.extend(extensions.PlotReport(losses, "epoch", filename="loss.png"))
    trainer.extend(extensions.ProgressBar(update_interval=10))
    trainer.run()

    save_samples(model, side, pathlib.Path(args.out, "samples.png"))
    return trainer


if __name__ == "__main__":
    main()
