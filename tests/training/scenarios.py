"""Small runs whose numbers must be those of real Chainer, whose interpreter runs this file."""

import json
import pathlib
import sys

import numpy as np

from tests.training.toy import optimizer_of, report_series, toy_trainer, watch

OPTIMIZERS = [
    *(f"{name}()" for name in ("AdaDelta", "AdaGrad", "CorrectedMomentumSGD", "MomentumSGD")),
    *(f"{name}()" for name in ("MSVAG", "NesterovAG", "RMSprop", "RMSpropGraves", "SGD")),
    *(f"{name}()" for name in ("SMORMS3", "Adam", "AMSGrad", "AdaBound")),
    "AdaDelta(0.5, 0.01)",
    "AMSBound(0.1, 0.8, 0.5, 0.2, 0.5, 0.01, 0.7)",
    "AdamW(0.1, 0.8, 0.5, 0.01, 0.7, 0.1)",
    "MSVAG(0.01, 0.5, 0.7, 0.1)",
    "RMSprop(eps=0.1, eps_inside_sqrt=True)",
    "SMORMS3(0.5, 0.01)",
]
HOOKS = [
    "GradientClipping(3)",
    "GradientHardClipping(-1, 2)",
    "GradientLARS(weight_decay=0.1)",
    "GradientNoise(0.3)",
    "Lasso(0.2)",
    "WeightDecay(0.2)",
]
SHIFTS = [
    "ExponentialShift('lr', 0.5, target=0.1)",
    "ExponentialShift('lr', 2, init=-1, target=-5)",
    "InverseShift('lr', 1, 1, target=0.2)",
    "InverseShift('lr', 1, -1, target=3.5)",
    "LinearShift('lr', (1, 5), (2, 6))",
    "MultistepShift('lr', 0.5, [2, 4], 2.0)",
    "MultistepShift('lr', 0.5, [0, 4], None)",
    "PolynomialShift('lr', 2, 4)",
    "PolynomialShift('lr', 1, 9, target=0.3)",
    "StepShift('lr', 0.5, 2, target=0.2)",
    "WarmupShift('lr', 0.2, 4, 2.0)",
]
TRIGGERS = [
    "IntervalTrigger(1, 'epoch')",
    "IntervalTrigger(0.5, 'epoch')",
    "IntervalTrigger(3, 'iteration')",
    "ManualScheduleTrigger([0, 1, 2], 'epoch')",
    "ManualScheduleTrigger([0, 2, 7], 'iteration')",
    "MaxValueTrigger('v', (2, 'iteration'))",
    "MinValueTrigger('v', (1, 'iteration'))",
    "OnceTrigger()",
    "EarlyStoppingTrigger((1, 'iteration'), 'v', patience=2)",
]
SERIES = [3, 2, 2, 1, 5, 6, 0, 8]


def optimized(ch, optimizer, hook=None, dtype="d", device=-1):
    """The weights after seven steps whose gradients keep changing."""
    link = ch.Link()
    with link.init_scope():
        link.a = ch.Parameter(np.array([1, -2], dtype))
        link.b = ch.Parameter(np.array([0.001], dtype))
    link.to_device(device)
    optimizer = eval(optimizer, vars(ch.optimizers)).setup(link)
    if hook:
        optimizer.add_hook(eval(hook, vars(ch.optimizer_hooks)))
    np.random.seed(0)
    for step in range(7):
        link.cleargrads()
        loss = (link.a - (-1) ** step * 3) ** 2 * (1 - step / 5) + link.b * (step + 1)
        ch.functions.sum(loss).backward()
        optimizer.update()
    return [*link.a.array.tolist(), *link.b.array.tolist()]


def shifted(ch, shift, out):
    """The learning rates, where something else sets one in the sixth iteration."""
    trainer = toy_trainer(ch, out)
    trainer.extend(eval(shift, vars(ch.training.extensions)))
    trainer.extend(lambda t: setattr(optimizer_of(t), "lr", 9), trigger=(6, "iteration"))
    rates = watch(trainer, lambda t: optimizer_of(t).lr, call_before_training=True)
    trainer.run()
    return rates


def triggered(ch, trigger, out):
    trainer = toy_trainer(ch, out)
    report_series(ch, trainer, SERIES)
    iterations = watch(trainer, trigger=eval(trigger, vars(ch.training.triggers)))
    trainer.run()
    return iterations


def loss_scales(ch):
    link = ch.Link(w=1)
    optimizer, scales = ch.optimizers.SGD().setup(link), []
    optimizer.loss_scaling(interval=2)
    for factor in (1, 1, np.inf, 1, 1, np.inf, np.inf, 1):
        optimizer.update(lambda factor: ch.functions.sum(link.w * factor), factor)
        scales.append(optimizer._loss_scale)  # not `t`, in which Chainer counts a skipped step
    return scales


def model_to_exchange(ch):
    return ch.Chain(
        used=ch.links.Linear(2, 3), lazy=ch.links.Linear(2), norm=ch.links.BatchNormalization(3)
    )


def loaded(ch, folder, kind):
    """The weights in a model file that chainer_lite has saved."""
    model = model_to_exchange(ch)
    getattr(ch.serializers, f"load_{kind}")(str(folder / kind), model)
    assert model.lazy.W.array is None
    return [*model.used.W.array.ravel().tolist(), model.norm.N]


def results(ch, folder):
    return {
        **{text: optimized(ch, text) for text in OPTIMIZERS},
        **{text: optimized(ch, "SGD()", text) for text in HOOKS},
        **{text: shifted(ch, text, folder) for text in SHIFTS},
        **{text: triggered(ch, text, folder) for text in TRIGGERS},
        **{kind: loaded(ch, folder, kind) for kind in ("npz", "hdf5")},
        "loss scales": loss_scales(ch),
    }


if __name__ == "__main__":
    import chainer

    print(json.dumps(results(chainer, pathlib.Path(sys.argv[1]))))
