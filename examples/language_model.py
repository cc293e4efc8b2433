"""Train an LSTM language model with an adaptive softmax, and let it write. Run again to resume."""

import argparse
import math

import corpus
import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import datasets, iterators, optimizer_hooks, optimizers, training
from chainer_lite.training import extensions

UNITS, LENGTH, BATCH_SIZE = 128, 32, 32


class LanguageModel(chainer_lite.Chain):
    def __init__(self, words):
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(words, UNITS, chainer_lite.initializers.Normal(0.1))
            self.lstm = L.LSTM(UNITS, UNITS)
            self.softmax = L.AdaptiveSoftmax(UNITS, [words // 10, words // 3, words], shrink=2)

    def forward(self, passages):
        """The loss of predicting each word of (batch, length) from those before it."""
        self.lstm.reset_state()
        steps = passages.T
        h = F.concat([self.lstm(x) for x in F.separate(self.embed(steps[:-1]))], axis=0)
        loss = self.softmax(F.dropout(h, 0.1), steps[1:].ravel())
        chainer_lite.report({"loss": loss}, self)
        return loss

    @chainer_lite.no_backprop_mode()
    def write(self, word, count):
        self.lstm.reset_state()
        for _ in range(count):
            log_p = self.softmax.log_prob(self.lstm(self.embed(self.xp.array([word]))))
            word = int(F.argmax(F.gumbel_softmax(log_p / 0.7)).item())  # a draw, made less wild
            yield word


def add_perplexity(entry):
    if "validation/main/loss" in entry:
        entry["perplexity"] = math.exp(entry["validation/main/loss"])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", help="a UTF-8 file; by default the King James Bible")
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", default="result/language_model")
    args = parser.parse_args(argv)

    np.random.seed(0)
    ids, vocabulary = corpus.as_ids(corpus.read_text(args.text), min_count=3)
    passages = ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)
    held_out, train = datasets.split_dataset_random(passages, len(passages) // 20, seed=0)
    model = LanguageModel(len(vocabulary))
    optimizer = optimizers.Adam(0.005).setup(model)
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))

    batches = iterators.SerialIterator(train, BATCH_SIZE)
    updater = training.StandardUpdater(batches, optimizer, device=args.device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    held_out_batches = iterators.SerialIterator(held_out, BATCH_SIZE, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(held_out_batches, model, device=args.device))
    trainer.extend(extensions.LogReport(postprocess=add_perplexity))
    trainer.extend(extensions.PrintReport(["epoch", "main/loss", "perplexity", "elapsed_time"]))
    trainer.extend(extensions.ProgressBar(update_interval=10))
    trainer.extend(extensions.snapshot(autoload=True, n_retains=2))
    trainer.run()

    print(*(vocabulary[word] for word in model.write(0, 40)))
    return trainer


if __name__ == "__main__":
    main()
