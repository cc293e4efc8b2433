"""One process that trains on several devices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.devices import Device, DeviceSpec, copyto, get_device
from chainer_lite.dataset.convert import call_converter, concat_examples
from chainer_lite.model.link import Link
from chainer_lite.training.updaters.standard import StandardUpdater, as_arguments, refuse_streams

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer


def replica(model: Link, device: DeviceSpec) -> Link:
    """A copy without update rules, whose state may be larger than the model."""
    no_rules = {id(rule): None for rule in model._update_rules()}
    result = copy.deepcopy(model, no_rules)
    result.to_device(device)
    return result


def loss_on(device: Device, loss_func: Any, converter: Any, batch: Any) -> Variable:
    with device.create_context():
        args, kwargs = as_arguments(call_converter(converter, batch, device))
        loss: Variable = loss_func(*args, **kwargs)
    return loss


def way_back(model: Link) -> Callable[[], None]:
    """A function that undoes what a later pass does to persistent values and recurrent state."""
    links = [(link, dict(vars(link))) for link in model.links()]
    values = [
        (link, name, copy.deepcopy(getattr(link, name)))
        for link, _ in links
        for name in link._persistent
    ]

    def undo() -> None:
        for link, before in links:
            for name in before.keys() & vars(link).keys():
                if type(vars(link)[name]) is Variable:
                    vars(link)[name] = before[name]
        for link, name, value in values:
            link._take_persistent(name, value)

    return undo


def frozen_paths(model: Link) -> set[str]:
    return {path for path, param in model.namedparams() if not param.requires_grad}


def freeze_only(model: Link, paths: set[str]) -> None:
    for path, param in model.namedparams():
        if param.requires_grad == (path in paths):
            param.requires_grad = path not in paths


def _share_new_params(source: Link, models: Iterable[Link]) -> None:
    """A lazy LSTM fills parameters that had arrays too, so all values go along with new ones."""
    values = dict(source.namedparams(include_uninit=False))
    for model in models:
        pairs = [(param, values[path]) for path, param in model.namedparams() if path in values]
        if any(param.array is None for param, _ in pairs):
            for param, value in pairs:
                if param.array is None:
                    with value.device.create_context():
                        param.array = param.device.send(value.array.copy())
                else:
                    copyto(param.array, value.array)


class ParallelUpdater(StandardUpdater):
    """Deals each batch out to copies of the model, and updates with the sum of their gradients.

    `devices` maps names to devices, and 'main' is that of the optimizer's model. `models` may give
    the copies under the same names. They take the main model's values before each step, and report
    under their names. `loss_func`, if given, is called in place of each of them.
    """

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        models: Mapping[str, Link] | None = None,
        devices: Mapping[str, DeviceSpec] | None = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
    ) -> None:
        super().__init__(
            iterator, optimizer, converter, None, loss_func, loss_scale, auto_new_epoch
        )
        refuse_streams(self, self._iterators.values())
        main = self.get_optimizer("main").target
        if devices is None and models is not None:
            devices = {name: model.device for name, model in models.items()}
        if not isinstance(devices, Mapping):
            raise ValueError("ParallelUpdater needs a dict of `devices`, or one of `models`.")
        if "main" not in devices:
            raise KeyError(f"One of the devices must be called 'main', but they are {[*devices]}.")
        self._devices = {name: get_device(device) for name, device in devices.items()}
        if models is None:
            others = [name for name in devices if name != "main"]
            models = {"main": main} | {name: replica(main, self._devices[name]) for name in others}
            main.to_device(self._devices["main"])
        if models.keys() != devices.keys() or models["main"] is not main:
            raise ValueError(
                f"`models` must have the keys {[*devices]}, and 'main' be the optimizer's target."
            )
        self._models = dict(models)

    def connect_trainer(self, trainer: Trainer) -> None:
        for name, model in self._models.items():
            trainer.reporter.add_observer(name, model)
            trainer.reporter.add_observers(name, model.namedlinks(skipself=True))

    def update_core(self) -> None:
        batch, optimizer = self._next_batch(), self.get_optimizer("main")
        main = self._models["main"]
        others = [model for model in self._models.values() if model is not main]
        frozen = frozen_paths(main)
        for model in others:
            model.copyparams(main)
            freeze_only(model, frozen)
        is_lazy = any(param.array is None for param in main.params())
        losses = []
        for index, (name, model) in enumerate(self._models.items()):
            if len(part := batch[index :: len(self._models)]):
                loss_func = model if self.loss_func is None else self.loss_func
                losses.append(loss_on(self._devices[name], loss_func, self.converter, part))
                if is_lazy:
                    _share_new_params(model, self._models.values())
        for model in self._models.values():
            model.cleargrads()
        while losses:
            losses.pop(0).backward(loss_scale=optimizer._loss_scale)
        for model in others:
            main.addgrads(model)
        optimizer.update()
        self._note_new_epoch()
