"""Training steps whose cost should not grow with the vocabulary. Words follow Zipf's law."""

import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L

WIDTH, BATCH, BATCHES = 256, 1000, 8


def build(model, words):
    np.random.seed(0)
    frequencies = 1 / np.arange(1, words + 1)
    ids = np.random.choice(words, (BATCHES, 2, BATCH), p=frequencies / frequencies.sum())
    ids, features = ids.astype(np.int32), np.random.randn(BATCH, WIDTH).astype(np.float32)
    if model == "word2vec":
        counts = np.ceil(frequencies * words).astype(int).tolist()
        links = L.EmbedID(words, WIDTH), L.NegativeSampling(WIDTH, counts, 5)
    elif model == "adaptive softmax":
        links = (L.AdaptiveSoftmax(WIDTH, [2000, 10000, words]),)
    else:
        links = (L.Linear(WIDTH, words),)
    optimizer = chainer_lite.optimizers.SGD(1e-3).setup(chainer_lite.ChainList(*links))

    def loss(context, target):
        if model == "word2vec":
            return links[1](links[0](context), target)
        x = chainer_lite.Variable(features)
        if model == "adaptive softmax":
            return links[0](x, target)
        return F.softmax_cross_entropy(links[0](x), target)

    # The models differ, so there are no results to compare.
    return lambda i: optimizer.update(loss, *ids[i % BATCHES]), lambda _: []
