"""Low-rank adaptation, or LoRA (Hu et al. 2021), of a whole model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from chainer_lite.autograd.checks import as_integer, kind_of
from chainer_lite.autograd.history import before_overwriting
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import upcast
from chainer_lite.configuration.slips import warn_user
from chainer_lite.functions.operands import as_drop_ratio, as_number
from chainer_lite.links.connection import low_rank
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.connection.low_rank import LowRankLinear
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import (
    AbstractSerializer,
    Deserializer,
    expect_no_other_keys,
    optional,
    serialize_attribute,
)

_OP = "LowRankAdapter"
_SAMPLE_SIZE = 8

Selection: TypeAlias = str | Link | Iterable[str | Link]


class LowRankAdapter:
    """Freezes a model, and gives its Linear links a trainable term of low rank, in place.

    Each target then gives `x @ W.T + b + alpha / rank * dropout(x) @ A.T @ B.T`, where A has `rank`
    rows and B starts at zero. `alpha` is the rank by default. Train the model as usual. Saving or
    loading the adapter covers only what that training changes.

    `targets` and `trainable` hold links of the model, or the ends of their paths, such as 'query'
    or 'attention/query'. By default each Linear is a target. A `trainable` link, such as a new
    head, is neither frozen nor adapted, and is saved with the adapter.

    ```python
    model = Chain(body=L.MultiHeadAttention(16, 2), head=L.Linear(16, 3))
    adapter = L.LowRankAdapter(model, rank=2, targets=("query", "value"), trainable="head")
    assert sum(param.size for param in model.params() if param.requires_grad) == 2 * 64 + 51
    adapter.merge()
    assert type(model.body.query) is L.Linear
    ```
    """

    def __init__(
        self,
        model: Link,
        rank: int = 8,
        alpha: float | None = None,
        *,
        targets: Selection | None = None,
        trainable: Selection = (),
        dropout_ratio: float = 0.0,
    ) -> None:
        if not isinstance(model, Link):
            raise TypeError(f"{_OP}: model must be a Link, but is {kind_of(model)}.")
        if any(map(_is_base, model.params())):
            raise ValueError(f"{_OP}: the model has an adapter already. Merge that one first.")
        rank = as_integer(_OP, "rank", rank, 1)
        alpha = as_number(_OP, "alpha", rank if alpha is None else alpha)
        if not 0 < alpha < math.inf:
            raise ValueError(f"{_OP}: alpha must be positive and finite, but is {alpha}.")
        dropout_ratio = as_drop_ratio(_OP, "dropout_ratio", dropout_ratio, is_training=True)

        heads = _selected(dict(model.namedlinks()), trainable, "trainable", "link")
        kept = {id(link) for head in heads for link in head.links()}
        linears = {
            path: link
            for path, link in model.namedlinks()
            if isinstance(link, Linear) and id(link) not in kept
        }
        choices = linears.values() if targets is None else targets
        if not (layers := _selected(linears, choices, "targets", "Linear outside `trainable`")):
            raise ValueError(f"{_OP}: there is no Linear link to adapt.")
        trained = {param for head in heads for param in head.params()}
        base = {param: path for path, param in model.namedparams() if param not in trained}
        for param, path in base.items():
            if param._is_deferred or not param.is_initialized:
                raise ValueError(
                    f"{_OP}: {path} has no values to freeze. Load the model first, or list that "
                    "link in `trainable`."
                )

        self.model = model
        for param in trained:
            param.requires_grad = True
            param._enable_update(True)
        for param in base:
            vars(param).update(_is_base_weight=True, _thaws_at_merge=param.requires_grad)
            vars(param)["_steps_before"] = _steps(param)
            param.requires_grad = False
        for layer in layers:
            low_rank.adapt(layer, rank, alpha, dropout_ratio)

    @classmethod
    def of(cls, model: Link) -> Self:
        """The adapter of a model that has one, such as a copy of an adapted model."""
        adapter = object.__new__(cls)
        adapter.model = model
        adapter._check_is_in_place()
        return adapter

    def _check_is_in_place(self) -> None:
        if not any(isinstance(link, LowRankLinear) for link in self.model.links()):
            raise RuntimeError(f"{_OP}: the model has no adapter, or that has been merged.")

    def merge(self) -> Link:
        """Add each low-rank term to its weight, thaw what was frozen, and return the model.

        The links are plain again. A weight that was tied is untied, so that its other users keep
        their values.
        """
        self._check_is_in_place()
        for param in filter(_is_base, self.model.params()):
            del vars(param)["_is_base_weight"], vars(param)["_steps_before"]
            if vars(param).pop("_thaws_at_merge"):
                param.requires_grad = True
        for link in self.model.links():
            if isinstance(link, LowRankLinear):
                low_rank.merge(link)
        return self.model

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the low-rank terms, all else that is not frozen, and persistent values."""
        self._check_is_in_place()
        if others := _serialize_trained(self.model, serializer):
            warn_user(
                f"The adapter was trained beside other frozen weights: {len(others)} differ, such "
                f"as {others[0]}. Load the same base, and list any new link in `trainable`."
            )


def _selected(links: Mapping[str, Link], choices: Any, argument: str, noun: str) -> list[Link]:
    """The links that the choices name, each once. Every choice must name some."""
    paths: dict[object, list[str]] = {}  # by a link's id, and by each end of a path
    for path, link in links.items():
        parts = path.split("/")
        for key in (id(link), *["/".join(parts[start:]) for start in range(len(parts))]):
            paths.setdefault(key, []).append(path)
    selected = {}
    for choice in [choices] if isinstance(choices, str | Link) else choices:
        if not (found := paths.get(choice if isinstance(choice, str) else id(choice))):
            names = sorted({path.rpartition("/")[2] for path in links} - {""})
            what = repr(choice) if isinstance(choice, str) else kind_of(choice)
            raise ValueError(
                f"{_OP}: {argument} has {what}, but the model has no such {noun}. "
                f"The paths of those end in: {', '.join(names[:50])}."
            )
        selected.update({id(links[path]): links[path] for path in found})
    return list(selected.values())


def _is_base(param: Parameter) -> bool:
    return "_is_base_weight" in vars(param)


def _steps(param: Parameter) -> int:
    return int(getattr(param.update_rule, "t", 0))


def _is_saved(param: Parameter) -> bool:
    """A base weight is, if it is thawed, or a step or the adapter's file has changed it."""
    if not _is_base(param) or param.requires_grad:
        return True
    before = vars(param)["_steps_before"]
    return before is None or _steps(param) not in (0, before)


def _sample(param: Parameter) -> Array:
    """A few of a weight's numbers, by which a load tells another base."""
    with device_guard(param.array):
        numbers = param.array.reshape(-1)[:: param.size // _SAMPLE_SIZE + 1]
        return to_host(upcast(numbers))


def _load_base(link: Link, name: str, param: Parameter, serializer: Any) -> bool:
    """Load a base weight if the file has it. Tell whether the adapter was trained beside it."""
    if (sample := optional(serializer, f"_{name}_sample", None)) is not None:
        own = _sample(param)  # which may have been rounded to 16 bits
        return sample.shape == own.shape and np.allclose(sample, own, 2**-7, 1e-6)
    before_overwriting([param])
    serialize_attribute(serializer, link, name, param.array)
    vars(param)["_steps_before"] = None
    return True


def _serialize_trained(link: Link, serializer: AbstractSerializer, path: str = "") -> list[str]:
    """`link.serialize` with samples for the base weights. Return the paths of those that differ."""
    if not any(map(_is_base, link.params())):
        link.serialize(serializer)
        return []
    expect_no_other_keys(serializer, link)  # such as those of other targets
    is_loading, others = isinstance(serializer, Deserializer), []
    for name, param in link._own_params():
        if is_loading and _is_base(param):
            others += [] if _load_base(link, name, param, serializer) else [f"{path}/{name}"]
        elif _is_saved(param):
            before_overwriting([param] * is_loading)
            serialize_attribute(serializer, link, name, param.array)
        else:
            serializer(f"_{name}_sample", _sample(param))
    for name in sorted(link._persistent):  # training may change any of these
        value = serialize_attribute(serializer, link, name, old := getattr(link, name))
        setattr(link, name, link.device.send(value) if old is None and is_array(value) else value)
    for name, child in link._children_by_position():
        others += _serialize_trained(child, serializer[name], f"{path}/{name}")
    return others
