"""Learn word vectors by CBOW (Mikolov et al. 2013), and print some words' nearest neighbours.

python examples/word2vec.py --loss negative
python examples/word2vec.py --loss hierarchical
"""

import argparse

import corpus
import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import datasets, iterators, optimizers, training
from chainer_lite.training import extensions

SIZE, REACH, BATCH_SIZE = 64, 3, 128


class CBOW(chainer_lite.Chain):
    """Predicts a word from the mean vector of the words around it."""

    def __init__(self, counts, loss):
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(len(counts), SIZE, chainer_lite.initializers.Uniform(0.5 / SIZE))
            if loss == "negative":
                self.loss = L.NegativeSampling(SIZE, counts, sample_size=5)
            else:
                tree = L.BinaryHierarchicalSoftmax.create_huffman_tree(dict(enumerate(counts)))
                self.loss = L.BinaryHierarchicalSoftmax(SIZE, tree)
                self.loss.W.array[...] = 0

    def forward(self, around, word):
        loss = self.loss(F.mean(self.embed(around), axis=1), word)
        chainer_lite.report({"loss": loss / len(word)}, self)
        return loss


def windows(ids):
    """Each word with those around it. Most occurrences of the commonest words are dropped."""
    frequency = np.bincount(ids) / len(ids)
    ids = ids[np.random.rand(len(ids)) < np.sqrt(1e-3 / frequency[ids])]
    spans = np.lib.stride_tricks.sliding_window_view(ids, 2 * REACH + 1)
    return datasets.TupleDataset(np.delete(spans, REACH, axis=1), spans[:, REACH])


def neighbours(vectors, vocabulary, word):
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(-directions @ directions[vocabulary.index(word)])
    return [vocabulary[position] for position in nearest[1:6]]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loss", choices=["negative", "hierarchical"], default="negative")
    parser.add_argument("--text", help="a UTF-8 file; by default the King James Bible")
    parser.add_argument("--words", nargs="+", default=["gold", "three", "north", "wheat", "sister"])
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--out", default="result/word2vec")
    args = parser.parse_args(argv)

    np.random.seed(0)
    ids, vocabulary = corpus.as_ids(corpus.read_text(args.text), min_count=5)
    if unknown := [word for word in args.words if word not in vocabulary]:
        parser.error(f"the text has too few of {unknown}. Choose other --words.")
    model = CBOW(np.bincount(ids), args.loss)
    batches = iterators.SerialIterator(windows(ids), BATCH_SIZE)

    updater = training.StandardUpdater(
        batches, optimizers.SGD(0.1).setup(model), device=args.device
    )
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["epoch", "main/loss", "elapsed_time"]))
    trainer.extend(extensions.ProgressBar())
    trainer.run()

    vectors = model.to_cpu().embed.W.array
    for word in args.words:
        print(f"{word}:", *neighbours(vectors, vocabulary, word))
    return trainer


if __name__ == "__main__":
    main()
