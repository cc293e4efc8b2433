"""Extensions that keep a run healthy."""

from __future__ import annotations

from chainer_lite.autograd.variable import Variable
from chainer_lite.configuration import config
from chainer_lite.training.extension import Extension
from chainer_lite.training.trainer import Trainer


class FailOnNonNumber(Extension):
    """Raises a RuntimeError when a parameter holds NaN or infinity."""

    def __call__(self, trainer: Trainer) -> None:
        for name, optimizer in trainer.updater.get_all_optimizers().items():
            for path, param in optimizer.target.namedparams(include_uninit=False):
                with param.device.create_context():
                    if not param.xp.isfinite(param.array).all():
                        raise RuntimeError(
                            f"Training has diverged: {name}{path} holds NaN or infinity at "
                            f"iteration {trainer.updater.iteration}."
                        )


class unchain_variables(Extension):
    """Frees the graphs of reported Variables, which `config.keep_graph_on_report` keeps."""

    priority = 0

    def __init__(self) -> None:
        self._was_keeping = False

    def initialize(self, _: Trainer) -> None:
        self._was_keeping = config.keep_graph_on_report

    def trigger(self, _: Trainer) -> bool:
        """Fires if graphs were kept at the start of this iteration."""
        was_keeping, self._was_keeping = self._was_keeping, config.keep_graph_on_report
        return was_keeping

    def __call__(self, trainer: Trainer) -> None:
        for value in trainer.observation.values():
            if isinstance(value, Variable):
                value.unchain_backward()
