"""A tiny training run, in this framework or in real Chainer."""

import numpy as np


def toy_trainer(ch, out, stop=(8, "iteration")):
    """Five examples in batches of two. The one weight falls by `lr` at each step."""
    link = ch.Link()
    with link.init_scope():
        link.w = ch.Parameter(np.zeros(1))
    updater = ch.training.StandardUpdater(
        ch.iterators.SerialIterator(np.arange(5.0), 2, shuffle=False),
        ch.optimizers.SGD(1.0).setup(link),
        loss_func=lambda x: ch.functions.sum(link.w),
    )
    return ch.training.Trainer(updater, stop, str(out))


def report_series(ch, trainer, values):
    """Report `values[i]` as 'v' in iteration i + 1."""
    trainer.extend(
        lambda trainer: ch.report({"v": values[trainer.updater.iteration - 1]}),
        name="series",
        priority=ch.training.PRIORITY_WRITER,
    )


def watch(trainer, read=lambda trainer: trainer.updater.iteration, **options):
    """Return a list that gets `read(trainer)` whenever an extension with these options runs."""
    seen = []
    trainer.extend(lambda trainer: seen.append(read(trainer)), name="watch", **options)
    return seen


def optimizer_of(trainer):
    return trainer.updater.get_optimizer("main")
