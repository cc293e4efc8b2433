"""One call of a function on Variables, with its graph, through which derivatives can be taken."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.checks import as_integers
from chainer_lite.autograd.constants import Copies
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.running import leads_to_another_thread, run_traced, runs_elsewhere
from chainer_lite.autograd.traced.writes import forget_histories
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.backends.tracers import is_tracing
from chainer_lite.configuration import config
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.support.pytree import leaves, map_leaves
from chainer_lite.transforms.unused import gradients_of_used_elements, may_be_spoilt
from chainer_lite.transforms.values import Nesting, as_arguments, as_input, as_leaf, nesting_of

Argnums = int | Sequence[int]


class Tape:
    """Calls `function(*primals)`. `inputs` and `outputs` are the pytrees of Variables."""

    def __init__(
        self, transform: str, function: Callable[..., Any], primals: Sequence[Any]
    ) -> None:
        copies = Copies(config._transform_constants)
        with using_settings(enable_backprop=True, _dropped_graph=None, _transform_constants=copies):
            self.inputs = map_leaves(lambda x: as_input(transform, x), tuple(primals))
            sources = {x._node for x in leaves(self.inputs)}
            outputs = run_traced(function, as_arguments(primals, self.inputs), sources)
            self.outputs = map_leaves(
                lambda y: as_leaf(transform, "the function's result", y), outputs
            )
        if copies.workspaces and not nesting_of(primals):
            forget_histories(copies, sources)

    def nesting(self, *arguments: Any, aux: Any = None) -> Nesting:
        """The kind of results for these arguments, and for what the function has closed over."""
        if (nesting := nesting_of(*arguments)) or not runs_elsewhere():
            return nesting
        results = [y._node for y in leaves((self.outputs, aux)) if isinstance(y, Variable)]
        return Nesting(leads_to_another_thread(results))

    def pull_back(
        self, cotangents: Sequence[Variable | None], keeps_graph: Nesting
    ) -> list[Variable]:
        """The gradient of each input leaf, given one or None for each output leaf."""
        pairs = zip(leaves(self.outputs), cotangents, strict=True)
        used = [(y, gy) for y, gy in pairs if gy is not None and is_inexact(y.dtype)]
        inputs = leaves(self.inputs)
        ys, gys = [y for y, _ in used], [gy for _, gy in used]
        builds_graph = bool(keeps_graph)
        settings = using_settings(
            _differentiates_backward=builds_graph, _dropped_graph=None, _needs_every_backward=True
        )
        # An element that is left out may give 0 * inf. A NaN that matters shows in the result.
        with settings, _ignoring_invalid():
            gxs = grad(ys, inputs, gys, enable_double_backprop=builds_graph)
            if may_be_spoilt(ys, gxs):
                gxs = gradients_of_used_elements(ys, inputs, gys, builds_graph)
        return [
            zeros_like(x, x.device) if gx is None else gx for x, gx in zip(inputs, gxs, strict=True)
        ]


def _ignoring_invalid() -> contextlib.AbstractContextManager[object]:
    """Under `compile`, NumPy's settings would be stored with each kernel, and keep them apart."""
    is_kept = is_tracing() or np.geterr()["invalid"] != "warn"
    return contextlib.nullcontext() if is_kept else np.errstate(invalid="ignore")


def tape_of(
    transform: str,
    f: Callable[..., Any],
    argnums: Argnums,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Tape, Any]:
    """Record f in the chosen arguments. Also return the pytree that their derivatives form."""
    positions = as_integers(transform, "argnums", argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise InvalidType(
            f"{transform}: argnums is {argnums}, but there are {len(args)} positional arguments."
        )
    positions = tuple(position % len(args) for position in positions)
    if len(set(positions)) < len(positions):
        raise InvalidType(f"{transform}: argnums {argnums} names an argument twice.")

    def of_chosen(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return f(*(replaced.get(position, arg) for position, arg in enumerate(args)), **kwargs)

    tape = Tape(transform, of_chosen, [args[position] for position in positions])
    return tape, tape.inputs if np.ndim(argnums) else tape.inputs[0]
