"""A table of a model's layers, with their shapes and their counts of parameters."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from chainer_lite.autograd.hooks import FinishedLinkCall, LinkHook
from chainer_lite.model.outline import folded, parts_of, shape_text
from chainer_lite.model.overlap import extent_of
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.rehearsal import rehearse

if TYPE_CHECKING:
    from chainer_lite.model.link import Link

_TITLES = ("Link", "Output", "Weights", "Parameters", "Trainable")
_FIRST_NUMBER = _TITLES.index("Parameters")
_MAX_LISTED = 4  # items in one cell


@dataclasses.dataclass(frozen=True, repr=False)
class ModelSummary:
    """What `Link.summary` returns. It prints as its table. The counts are of single numbers."""

    table: str
    total: int
    trainable: int

    def __repr__(self) -> str:
        return self.table


class _Row(NamedTuple):
    kind: str
    cells: tuple[str, ...]  # under the titles after the first
    children: tuple[tuple[str, _Row], ...]


class _Outputs(LinkHook):
    name = "summary"

    def __init__(self) -> None:
        self.shapes: dict[int, list[str]] = collections.defaultdict(list)  # by the link's id

    def forward_postprocess(self, args: FinishedLinkCall) -> None:
        self.shapes[id(args.link)].append(_shapes(args.out))


def _listed(texts: Iterable[str]) -> str:
    items = list(texts)
    return ", ".join([*items[: _MAX_LISTED - 1], "..."] if len(items) > _MAX_LISTED else items)


def _shapes(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{_listed(f'{key}: {_shapes(part)}' for key, part in value.items())}}}"
    if isinstance(value, tuple | list):
        return f"[{_listed(map(_shapes, value))}]"
    return str(getattr(value, "shape", None if value is None else type(value).__name__))


def _storage(param: Parameter) -> object:
    """What is equal for tied weights: one Parameter, one array, or views such as `W` and `W.T`."""
    if param._is_deferred or param._array is None:
        return id(param)
    extent = extent_of("", param._array)
    return extent.device, extent.start, extent.stop, param.size


def _is_trainable(param: Parameter) -> bool:
    rule = param.update_rule
    return param.requires_grad and (param._allows_updates if rule is None else rule.enabled)


def _counts(link: Link) -> tuple[int, int]:
    """How many numbers the link has at any depth, and how many of them an optimizer changes."""
    params = list(link.params(include_uninit=False))
    sizes = {_storage(param): param.size for param in params}
    trainable = {_storage(param) for param in params if _is_trainable(param)}
    return sum(sizes.values()), sum(sizes[storage] for storage in trainable)


def _row(link: Link, shapes: dict[int, list[str]], seen: set[object]) -> _Row:
    calls = collections.Counter(shapes.get(id(link), ()))
    output = _listed(shape if n == 1 else f"{shape} x {n}" for shape, n in calls.items())
    weights = []
    for name, param in link._own_params():
        weights.append(f"{name} {shape_text(param)}{' tied' * (_storage(param) in seen)}")
        seen.add(_storage(param))
    children = set(map(id, link.children()))
    parts = [(name, part) for name, part in parts_of(link) if id(part) in children]
    return _Row(
        type(link).__name__,
        (output or "-", _listed(weights), *(f"{count:,}" for count in _counts(link))),
        tuple((name, _row(child, shapes, seen)) for name, child in parts),
    )


def _lines(label: str, row: _Row, indent: str = "") -> Iterator[tuple[str, ...]]:
    yield f"{indent}{label}{row.kind}", *row.cells
    for name, count, child in folded(list(row.children)):
        yield from _lines(f"{name}: {count} x " if count > 1 else f"{name}: ", child, f"{indent}  ")


def _aligned(lines: list[tuple[str, ...]], shows_outputs: bool) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if column < _FIRST_NUMBER else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            if shows_outputs or _TITLES[column] != "Output"
        ]
        yield "  ".join(cells)


def _tabulate(model: Link, shapes: dict[int, list[str]]) -> ModelSummary:
    total, trainable = _counts(model)
    footer = f"{total:,} parameters: {trainable:,} trainable, {total - trainable:,} frozen."
    if not all(param.is_initialized for param in model.params()):
        footer += " Weights with no shape yet are not counted."
    lines = [_TITLES, *_lines("", _row(model, shapes, set()))]
    return ModelSummary("\n".join([*_aligned(lines, bool(shapes)), footer]), total, trainable)


def summarize(model: Link, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModelSummary:
    if not (args or kwargs):
        return _tabulate(model, {})

    def call() -> ModelSummary:
        with _Outputs() as outputs:
            result = model(*args, **kwargs)
        # Hooks do not see a link that has its own `__call__`.
        outputs.shapes.setdefault(id(model), [_shapes(result)])
        return _tabulate(model, outputs.shapes)  # while lazy weights still have their shapes

    return rehearse(model, (args, kwargs), call)
