"""A predictor together with its loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.batched import newest_level
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.resident import DeviceResidentsVisitor
from chainer_lite.functions.evaluation.accuracy import accuracy
from chainer_lite.functions.loss.softmax_cross_entropy import softmax_cross_entropy
from chainer_lite.model.chain import Chain
from chainer_lite.reporting.reporter import report
from chainer_lite.support.pytree import leaves

_RESULTS = ("y", "loss", "accuracy")


class Classifier(Chain):
    """Returns `lossfun(predictor(features), labels)`, and reports 'loss' and 'accuracy'.

    `label_key` is the position or the keyword of the labels among the arguments. The others go to
    the predictor. `y`, `loss` and `accuracy` keep the last call's results. The accuracy is left out
    if `compute_accuracy` is false or `accfun` is None. Results that `vmap` has batched have no
    meaning outside it, so copying, pickling or moving the link turns them into None.
    """

    compute_accuracy = True

    def __init__(
        self,
        predictor: Callable[..., Any],
        lossfun: Callable[..., Any] = softmax_cross_entropy,
        accfun: Callable[..., Any] | None = accuracy,
        label_key: int | str = -1,
    ) -> None:
        if not isinstance(label_key, int | str):
            raise TypeError(
                f"Classifier: label_key must be an int or a str, not a {type(label_key).__name__}."
            )
        super().__init__()
        self.lossfun = lossfun
        self.accfun = accfun
        self.label_key = label_key
        self.y: Any = None
        self.loss: Any = None
        self.accuracy: Any = None
        with self.init_scope():
            self.predictor = predictor

    def _without_batched_results(self) -> dict[str, None]:
        return {name: None for name in _RESULTS if newest_level(leaves(vars(self).get(name)))}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | self._without_batched_results()

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        vars(self).update(self._without_batched_results())
        for name in _RESULTS:  # or they would keep the last graph on its device
            result = getattr(self, name)
            if isinstance(result, Variable):
                moved = visitor.visit_array(result.array)
                setattr(self, name, result if moved is result.array else Variable(moved))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Take the features and the labels, and return the loss."""
        features, key = list(args), self.label_key
        try:
            labels = kwargs.pop(key) if isinstance(key, str) else features.pop(key)
        except LookupError:
            raise ValueError(
                f"Classifier: label_key is {key!r}, but the call has no such argument "
                f"(positional: {len(args)}, keywords: {list(kwargs)})."
            ) from None
        self.y = self.loss = self.accuracy = None  # frees the last graph before the next is built
        self.y = self.predictor(*features, **kwargs)
        self.loss = self.lossfun(self.y, labels)
        report({"loss": self.loss}, self)
        if self.compute_accuracy and self.accfun is not None:
            self.accuracy = self.accfun(self.y, labels)
            report({"accuracy": self.accuracy}, self)
        return self.loss
