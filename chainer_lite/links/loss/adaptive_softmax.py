"""An exact softmax that spends little on rare words (Grave et al. 2017)."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    as_ignore_label,
    as_integer,
    as_integers,
    check_choice,
    float_input,
)
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.indexing import gather, scatter
from chainer_lite.autograd.ops.joining import Split
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.tracers import is_tracing
from chainer_lite.functions.activation.softmax import log_softmax
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.loss.softmax_cross_entropy import softmax_cross_entropy
from chainer_lite.functions.loss.totals import example_labels, total, widened
from chainer_lite.kernels.losses import vocabulary
from chainer_lite.links.connection.linear import Linear
from chainer_lite.model.chain import Chain, ChainList

_OP = "AdaptiveSoftmax"


class _Tail(Chain):
    def __init__(self, in_size: int, features: int, words: int) -> None:
        super().__init__()
        with self.init_scope():
            self.projection = Linear(in_size, features, nobias=True)
            self.output = Linear(features, words, nobias=True)

    def forward(self, x: Variable) -> Variable:
        logits: Variable = self.output(self.projection(x))
        return logits


def _losses(logits: Variable, labels: Operand) -> Variable:
    return widened(softmax_cross_entropy(logits, labels, reduce="no"))[0]


class AdaptiveSoftmax(Chain):
    """A softmax over a vocabulary whose ids are sorted from the most frequent word to the rarest.

    `cutoffs` rise, and the last is the vocabulary size. The link `head` chooses among the words
    below the first cutoff and the clusters, which run from each cutoff to the next. `tails[i]`
    chooses within cluster i. Its `projection` first leaves `in_size // shrink ** (i + 1)` features,
    or at least one, for its `output`. All are `Linear` links without a bias.
    """

    def __init__(self, in_size: int, cutoffs: Sequence[int], *, shrink: float = 4) -> None:
        super().__init__()
        self.in_size = as_integer(_OP, "in_size", in_size)
        self.cutoffs = as_integers(_OP, "cutoffs", cutoffs)
        if not self.cutoffs or any(a >= b for a, b in itertools.pairwise((0, *self.cutoffs))):
            raise InvalidType(
                f"{_OP}: cutoffs must be positive and rise to the vocabulary size, "
                f"but are {self.cutoffs}."
            )
        if not shrink >= 1:
            raise InvalidType(f"{_OP}: shrink must be at least 1, but is {shrink}.")
        sizes = [stop - start for start, stop in itertools.pairwise(self.cutoffs)]
        with self.init_scope():
            self.head = Linear(in_size, self.cutoffs[0] + len(sizes), nobias=True)
            self.tails = ChainList()
        for rank, words in enumerate(sizes, 1):
            self.tails.append(_Tail(in_size, max(int(in_size // shrink**rank), 1), words))

    def _checked(self, x: Operand) -> Variable:
        features = float_input(_OP, "x", x)
        if features.shape[1:] != (self.in_size,):
            raise InvalidType(
                f"{_OP}: x must have shape (batch, {self.in_size}), but has shape {features.shape}."
            )
        return features

    def forward(
        self,
        x: Operand,
        t: Operand,
        *,
        ignore_label: int | None = -1,
        normalize: bool = True,
        reduce: str = "mean",
    ) -> Variable:
        """`-log p(t)` for x, (batch, in_size), with the options of `softmax_cross_entropy`.

        Each cluster is computed only for the examples whose label is in it. A GPU is waited for to
        count them. If `vmap` maps over t, every cluster is computed for all examples.
        """
        x = self._checked(x)
        t = example_labels(_OP, "t", t, x)
        check_choice(_OP, "reduce", reduce, "mean", "no")
        ignore_label = as_ignore_label(_OP, ignore_label)
        with device_context(_OP, (x, t, *self.head.params())):
            labels = without_gradient(
                vocabulary.head_labels, _OP, t, self.cutoffs, ignore_label, lift=stackwise
            )
            losses = _losses(self.head(x), labels)
            for inner in self._tail_losses(x, t, labels):
                losses += inner
            if reduce == "no":
                return cast(losses, x.dtype)
            if not normalize:
                return total(losses, x.dtype, len(x))
            count = without_gradient(
                vocabulary.count_labelled, labels, losses.dtype, lift=stackwise
            )
            return total(losses / count, x.dtype)

    def _tail_losses(self, x: Variable, t: Variable, labels: Operand) -> Iterator[Operand]:
        """For each cluster, all examples' losses within it, which are 0 for those outside."""
        if is_batched(t):  # the number of members would differ along the mapped axis
            columns = without_gradient(
                vocabulary.cluster_labels, t, labels, self.cutoffs, lift=stackwise
            )
            for tail, inner_labels in zip(self.tails, columns, strict=True):
                yield _losses(tail(x), inner_labels)
            return
        members = without_gradient(vocabulary.cluster_members, t, labels, self.cutoffs)
        for tail, (examples, inner_labels) in zip(self.tails, members, strict=True):
            if len(examples) or is_tracing():  # a replay may have labels in any cluster
                inner = _losses(tail(gather(x, (examples,))), inner_labels)
                yield scatter(inner, (examples,), t.shape)

    def log_prob(self, x: Operand) -> Variable:
        """The logarithm of every word's probability: (batch, vocabulary)."""
        x = self._checked(x)
        frequent = self.cutoffs[0]
        bounds = (0, *range(frequent, frequent + len(self.tails) + 1))
        words, *clusters = Split(bounds, 1).apply((log_softmax(self.head(x)),))
        pairs = zip(clusters, self.tails, strict=True)
        return concat([words, *(cluster + log_softmax(tail(x)) for cluster, tail in pairs)])
