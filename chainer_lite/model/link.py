"""A building block of a model: parameters, and a function that uses them."""

from __future__ import annotations

import contextlib
import copy
import operator
import types
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np

from chainer_lite.autograd.history import before_overwriting
from chainer_lite.autograd.hooks import (
    FinishedLinkCall,
    LinkCall,
    LinkHook,
    add_local_hook,
    delete_local_hook,
)
from chainer_lite.backends.arrays import Array, ShapeLike, is_array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.resident import DeviceResident, DeviceResidentsVisitor
from chainer_lite.backends.tracers import effect
from chainer_lite.configuration import config, current_settings
from chainer_lite.configuration.slips import warn_user
from chainer_lite.initializers.base import InitializerLike, generate_array
from chainer_lite.initializers.fixed import NaN, as_initializer, with_dtype
from chainer_lite.model.matching import Match
from chainer_lite.model.outline import outline
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import (
    AbstractSerializer,
    Deserializer,
    expect_no_other_keys,
    if_load_fails,
    serialize_attribute,
    takes_deferred,
)
from chainer_lite.model.summary import ModelSummary, summarize
from chainer_lite.support.declarations import is_ours, provides

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from chainer_lite.model.sequential import Numbering, Sequential

CopyMode = Literal["share", "copy", "init"]


class _ComputedName:
    """The name of a link that has none stored. Each append renumbers most of a Sequential."""

    def __get__(self, link: Link | None, owner: type | None = None) -> str | None:
        if link is None or link._place is None:
            return None
        numbering, from_end = link._place
        return str(numbering.count - 1 - from_end)


# Counts the links and parameters that were assigned outside `init_scope`. When it has changed, an
# optimizer looks for strays again.
loose_parts = types.SimpleNamespace(count=0)


class Link(DeviceResident):
    """Holds parameters and persistent values. Calling it runs `forward`.

    Assign Parameters inside `with self.init_scope():` to register them. Each keyword of the
    constructor registers one that is filled with NaN, given its shape or `(shape, dtype)`.

    ```python
    class Shift(Link):
        def __init__(self, size):
            super().__init__()
            with self.init_scope():
                self.b = Parameter(1.0, (size,))

        def forward(self, x):
            return x + self.b

    assert Shift(2)(np.zeros(2, np.float32)).array.tolist() == [1.0, 1.0]
    ```
    """

    forward: Callable[..., Any]
    name: str | None = cast("str | None", _ComputedName())
    _place: tuple[Numbering, int] | None = None
    _sequence_type: ClassVar[type[Sequential]]  # a subclass, which registers itself
    _within_init_scope = False
    _local_link_hooks: dict[str, LinkHook] | None = None

    def __init__(self, **params: Any) -> None:
        self._params: set[str] = set()
        self._persistent: set[str] = set()
        for name, spec in params.items():
            has_dtype = isinstance(spec, tuple) and len(spec) == 2 and not _is_length(spec[1])
            self.add_param(name, *(spec if has_dtype else (spec,)))

    @classmethod
    def from_params(cls, *args: Any, **kwargs: Any) -> Self:
        """Make a link around given arrays. Some built-in links offer this."""
        raise NotImplementedError(f"{cls.__name__} does not offer from_params.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A base class that comes later in the order of inheritance may define __call__.
        forward = getattr(super(), "__call__", None) or self.forward  # noqa: B004
        if not (current_settings()._link_hooks or self._local_link_hooks):
            return forward(*args, **kwargs)
        hooks = list({**config._link_hooks, **(self._local_link_hooks or {})}.values())
        try:
            for hook in hooks:
                hook.forward_preprocess(LinkCall(self, "forward", args, kwargs))
            out = forward(*args, **kwargs)
        except BaseException:
            for hook in reversed(hooks):
                hook._forward_failed(self)
            raise
        for hook in hooks:
            hook.forward_postprocess(FinishedLinkCall(self, "forward", args, kwargs, out))
        return out

    # Registering

    @property
    def within_init_scope(self) -> bool:
        return self._within_init_scope

    def _check_constructed(self) -> None:
        if not hasattr(self, "_params"):
            raise RuntimeError(
                f"{type(self).__name__}.__init__ must call super().__init__() first."
            )

    @contextlib.contextmanager
    def init_scope(self) -> Iterator[None]:
        """Register the Parameters, and in a Chain the links, that are assigned in this block."""
        self._check_constructed()
        previous, self._within_init_scope = self._within_init_scope, True
        try:
            yield
        finally:
            self._within_init_scope = previous

    def __setattr__(self, name: str, value: object) -> None:
        if self._within_init_scope and isinstance(value, Parameter):
            value.name = name
            if value.xp is np or not value.is_initialized:
                value.to_device(self.device)
            self._params.add(name)
            self._persistent.discard(name)
        elif name not in self.__dict__:
            self._check_new_attribute(name, value)
        super().__setattr__(name, value)

    def _check_new_attribute(self, name: str, value: Any) -> None:
        if isinstance(value, Link | Parameter) and not self._within_init_scope:
            loose_parts.count += 1
        elif name in ("requires_grad", "trainable") and is_ours(type(self)):
            warn_user(
                f"Nothing reads a link's `{name}`. To freeze it, call `disable_update()`, or set "
                "`requires_grad` of each of its `params()`."
            )

    def __delattr__(self, name: str) -> None:
        self._params.discard(name)
        self._persistent.discard(name)
        super().__delattr__(name)

    def _check_name_is_free(self, name: str, noun: str) -> None:
        if name in vars(self):
            raise AttributeError(f"Cannot add the {noun} {name!r}: that attribute exists.")

    def add_param(
        self,
        name: str,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = np.float32,
        initializer: InitializerLike | None = None,
    ) -> None:
        """Register a new Parameter. Without `shape` it is left to be initialized later."""
        self._check_name_is_free(name, "parameter")
        initializer = with_dtype(as_initializer(initializer, NaN()), dtype)
        with self.init_scope():
            setattr(self, name, Parameter(initializer, shape))

    def add_persistent(self, name: str, value: object) -> None:
        """Register a value that is saved and moved with the link, but not trained."""
        self._check_name_is_free(name, "persistent value")
        vars(self)[name] = value
        self.register_persistent(name)

    def register_persistent(self, name: str) -> None:
        """Make an existing attribute a persistent value."""
        if not hasattr(self, name):
            raise AttributeError(f"Cannot make {name!r} persistent: there is no such attribute.")
        self._persistent.add(name)
        self._params.discard(name)

    @property
    def local_link_hooks(self) -> dict[str, LinkHook]:
        """The hooks of this link alone, by name."""
        if self._local_link_hooks is None:
            self._local_link_hooks = {}
        return self._local_link_hooks

    def add_hook(self, hook: LinkHook, name: str | None = None) -> Self:
        """Call `hook` around each call of this link, and return the link."""
        add_local_hook(self, self.local_link_hooks, LinkHook, hook, name)
        return self

    def delete_hook(self, name: str) -> None:
        """Remove the hook that `add_hook` added under this name."""
        delete_local_hook(self, self.local_link_hooks, name)

    # Walking the hierarchy. Names are visited in sorted order, so that every run agrees.

    def _named_children(self) -> list[tuple[str, Link]]:
        return []

    def _children_by_position(self) -> list[tuple[str, Link]]:
        """The children, under names that match those of another model of the same structure."""
        return self._named_children()

    def _stored_children(self, serializer: Any) -> list[tuple[str, Link]]:
        """The children, under the names that the serializer's file has for them."""
        return self._named_children()

    def _is_built_in(self) -> bool:
        return any(provides(base.__module__, "links") for base in type(self).__mro__)

    def _is_layer(self) -> bool:
        """Whether its arrays load as a whole. A user's chain may be a part of a larger model."""
        return self._is_built_in() or (bool(self._params) and not self._named_children())

    def _own_params(self) -> list[tuple[str, Parameter]]:
        attributes = vars(self)
        return [
            (name, attributes[name])
            for name in sorted(self._params)
            if attributes[name] is not None
        ]

    def children(self) -> Iterator[Link]:
        """The links directly inside this one."""
        return map(operator.itemgetter(1), self._named_children())

    def links(self, skipself: bool = False) -> Iterator[Link]:
        """This link and all that are inside it, at any depth."""
        return (link for _, link in self.namedlinks(skipself))

    def namedlinks(self, skipself: bool = False) -> Iterator[tuple[str, Link]]:
        """This link and all that are inside it, each with a path such as '/encoder/0'."""
        if not skipself:
            yield "/", self
        for name, child in self._named_children():
            for path, link in child.namedlinks():
                yield f"/{name}{path}".rstrip("/"), link

    def params(self, include_uninit: bool = True) -> Iterator[Parameter]:
        """The parameters at any depth. One that is registered twice comes twice."""
        attributes = self.__dict__
        for name in sorted(self._params):
            param = attributes[name]
            if param is not None and (include_uninit or param.is_initialized):
                yield param
        for child in self.children():
            yield from child.params(include_uninit)

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        """The parameters at any depth, each with a path such as '/encoder/0/W'."""
        for name, param in self._own_params():
            if include_uninit or param.is_initialized:
                yield f"/{name}", param
        for name, child in self._named_children():
            for path, param in child.namedparams(include_uninit):
                yield f"/{name}{path}", param

    def count_params(self) -> int:
        """The number of trainable values. A tied parameter counts once."""
        params = dict.fromkeys(self.params())
        for param in params:
            if not param.is_initialized:
                message = f"The parameter {param.name!r} is not initialized, so it is not counted."
                warnings.warn(message, stacklevel=2)
        return sum(param.size for param in params if param.is_initialized)

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        for _, param in self._own_params():
            visitor.visit_variable(param)
        for name in sorted(self._persistent):
            if is_array(value := getattr(self, name)):
                setattr(self, name, visitor.visit_array(value))
        for child in self.children():
            child.device_resident_accept(visitor)

    # Gradients and updates

    @effect(kind="writes_grad", is_idempotent=True, only_drops=True)
    def cleargrads(self) -> None:
        """Clear all gradients. Call this before each backward pass, or they add up."""
        for param in self.params():
            if type(param) is Parameter:  # two calls fewer
                param._grad = param._loss_scale = None
            else:
                param.cleargrad()

    @effect(kind="writes_grad", is_idempotent=True)
    def zerograds(self) -> None:
        """Make all gradients zero. `cleargrads` costs less."""
        for param in self.params():
            param.zerograd()

    def addgrads(self, link: Link) -> None:
        """Add the gradients of a link with the same structure, which may be on another device."""
        self._addgrads(link)

    @effect
    def _addgrads(self, link: Link) -> None:
        match = Match(self, link, "addgrads")
        for child, other in match.overriding:
            child.addgrads(other)
        for param, sources in match.params.items():
            for source in sources:
                param.addgrad(source)

    @property
    def update_enabled(self) -> bool:
        """Whether any parameter has an update rule that is enabled."""
        return any(rule.enabled for rule in self._update_rules())

    def _update_rules(self) -> list[Any]:
        return [param.update_rule for param in self.params() if param.update_rule is not None]

    @effect
    def enable_update(self) -> None:
        """Let optimizers change the parameters again, after `disable_update`."""
        for param in self.params():
            param._enable_update(True)

    @effect
    def disable_update(self) -> None:
        """Keep every optimizer, present or future, from changing the parameters.

        They still get gradients. Set a parameter's `requires_grad` to False to save that work too.
        """
        for param in self.params():
            param._enable_update(False)

    # Copying and saving

    def copy(self, mode: CopyMode = "share") -> Self:
        """Copy the hierarchy. The copy has no name.

        With 'share', its parameters use the same arrays but have gradients of their own. With
        'copy' everything is copied, and with 'init' the parameters are then initialized anew.
        """
        if mode not in ("share", "copy", "init"):
            raise ValueError(f"mode must be 'share', 'copy' or 'init', not {mode!r}.")
        result = self._sharing_copy() if mode == "share" else copy.deepcopy(self)
        result.name = None
        if mode == "init":
            for param in dict.fromkeys(result.params(include_uninit=False)):
                param.initialize(param.shape)
        return result

    def _sharing_copy(self) -> Self:
        result = copy.copy(self)
        result._params, result._persistent = set(self._params), set(self._persistent)
        result._local_link_hooks = copy.copy(self._local_link_hooks)
        result._copy_children()
        twins: dict[Parameter, Parameter] = {}  # what is tied here is tied in the copy
        for original, link in zip(self.links(), result.links(), strict=True):
            for name, param in original._own_params():
                if param not in twins:
                    twins[param] = copy.copy(param) if link is result else vars(link)[name]
                    twins[param].cleargrad()
                vars(link)[name] = twins[param]
        return result

    def _copy_children(self) -> None:
        """Replace each child with its sharing copy."""

    def repeat(self, n_repeat: int, mode: CopyMode = "init") -> Sequential:
        """Return a Sequential of copies of this link, each made by `copy(mode)`."""
        return Link._sequence_type(*(self.copy(mode) for _ in range(n_repeat)))

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        """Copy the values of a link with the same structure, which may be on another device.

        The links of a Sequential are matched by position. Two values for a tied one are an error.
        """
        self._copyparams(link, copy_persistent)

    @effect
    def _copyparams(self, link: Link, copy_persistent: bool) -> None:
        match = Match(self, link, "copyparams")
        persistent = match.persistent_values() if copy_persistent else []
        match.check_ties(persistent)
        for child, other in match.overriding:
            child.copyparams(other, copy_persistent)
        for param, sources in match.params.items():
            param.copydata(next((x for x in sources if x.array is not None), next(iter(sources))))
        for _, target, name, value in persistent:
            target._take_persistent(name, value)

    def _take_persistent(self, name: str, value: Any) -> None:
        current = getattr(self, name)
        if is_array(value) and is_array(current) and current.shape == value.shape:
            copyto(current, value)
        else:
            value = copy.deepcopy(value)
            setattr(self, name, self.device.send(value) if is_array(value) else value)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the parameters and persistent values, at any depth."""
        if self._is_layer():
            expect_no_other_keys(serializer, self)
        if isinstance(serializer, Deserializer):
            before_overwriting([param for _, param in self._own_params() if not param._is_deferred])
        for name, param in self._own_params():
            _serialize_param(serializer, self, name, param)
        for name in sorted(self._persistent):
            value = serialize_attribute(serializer, self, name, getattr(self, name))
            was_missing = getattr(self, name) is None and is_array(value)
            setattr(self, name, self.device.send(value) if was_missing else value)
        for name, child in self._stored_children(serializer):
            child.serialize(serializer[name])

    def _stored_paths(self, serializer: Any) -> dict[str, str]:
        """Map the paths of `namedlinks` and `namedparams` to those in the serializer's file.

        Whatever saves state by such paths needs this, since Sequentials number links differently.
        """
        paths = {f"/{name}": f"/{name}" for name, _ in self._own_params()}
        stored_children = self._stored_children(serializer)
        for (name, child), (stored, _) in zip(self._named_children(), stored_children, strict=True):
            for inner, stored_inner in child._stored_paths(serializer[stored]).items():
                paths[f"/{name}{inner}".rstrip("/")] = f"/{stored}{stored_inner}".rstrip("/")
        return paths | {"/": "/"}

    # Printing

    @property
    def printable_specs(self) -> Iterator[tuple[str, object]]:
        """The (name, value) pairs that `str(link)` and `repr(link)` show."""
        return iter(())

    def _printed_parts(self) -> list[tuple[str, Any]]:
        return list(self._named_children())

    def __str__(self) -> str:
        parts = [f"({name}): {part},".replace("\n", "\n  ") for name, part in self._printed_parts()]
        if parts:
            return "\n  ".join([f"{type(self).__name__}(", *parts]) + "\n)"
        specs = ", ".join(f"{name}={value}" for name, value in self.printable_specs)
        return f"{type(self).__name__}({specs})"

    def __repr__(self) -> str:
        """The links at any depth, with their settings and their weights' shapes."""
        try:
            return outline(self)
        except AttributeError:  # a debugger or a traceback may show a link that is half built
            return object.__repr__(self)

    def summary(self, /, *args: Any, **kwargs: Any) -> ModelSummary:
        """A table of the links at any depth, with their shapes and their counts of parameters.

        Given arguments, it calls the link with them, as for a prediction, to find the shapes of the
        outputs and of weights that have none yet. That leaves all state as it was.

        ```python
        summary = L.Linear(2).summary(np.ones((8, 3), np.float32))
        print(summary)
        assert summary.total == summary.trainable == 8
        ```
        """
        return summarize(self, args, kwargs)


def _serialize_param(serializer: Any, link: Link, name: str, param: Parameter) -> None:
    is_undrawn = param._is_deferred and takes_deferred(serializer)
    value = param if is_undrawn else param.array
    stored = serialize_attribute(serializer, link, name, value)
    if stored is None:
        if value is not None:
            message = f"The file has no array for the parameter {name!r}, so it keeps its own."
            warnings.warn(message, stacklevel=3)
    elif value is None or (is_undrawn and stored is not value):
        if_load_fails(serializer, param._way_back())
        param.array = stored if is_undrawn else _first_array(name, param, stored)


def _first_array(name: str, param: Parameter, stored: Array) -> Array:
    """The stored values for a parameter that has no array yet, in the dtype that it would get."""
    dtype = getattr(param.initializer, "dtype", None)
    with np.errstate(over="ignore"):
        initializer = as_initializer(stored, NaN())
        array = generate_array(initializer, stored.shape, param.xp, dtype, param.device)
    if array.dtype != stored.dtype:
        is_finite, was_finite = [np.isfinite(to_host(values)) for values in (array, stored)]
        if not np.array_equal(is_finite, was_finite):
            raise ValueError(f"The stored values of {name!r} do not fit in {array.dtype}.")
    return array


def _is_length(value: object) -> bool:
    return isinstance(value, int | np.integer)
