"""The base class of built-in ops, which are values: they can be printed and applied again."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform, overload

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES, FunctionNode, RuleResult
from chainer_lite.autograd.gradient_forms import Gradient, densified
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.backends.arrays import Array, as_plain, is_gpu_array
from chainer_lite.backends.promotion import Autocast
from chainer_lite.configuration import global_config
from chainer_lite.support.declarations import is_ours
from chainer_lite.support.generated import execute

Wanted = Sequence[int]  # the indexes of the inputs whose gradients are needed
Gradients = Sequence[Gradient]  # one for each input; None where it is zero or not wanted
Tangents = tuple[Any, ...]  # a Variable for each input; None where it is zero
Inputs = tuple[Variable, ...]
BatchAxes = tuple[int | None, ...]  # for each input: 0 if it has the batch axis, or else None

# Chainer's ways to define an op. Whoever overrides one of them gets the checked path.
_OVERRIDES = frozenset(
    {
        "forward",
        "forward_cpu",
        "forward_gpu",
        "backward",
        "backward_accumulate",
        "check_type_forward",
    }
)
_RULES = frozenset(
    {"compute", "vjp"}
)  # so does whoever replaces ours, which shortcuts would bypass
_RESIDUAL = object()


def residual(*, init: Literal[False] = False) -> Any:
    """Declare an attribute in which `compute` leaves something for `vjp`. It is None until then."""
    return _RESIDUAL


class Exemption(NamedTuple):
    """Stands in place of a rule, and says why the general, slower way serves instead."""

    reason: str


def exempt(reason: str) -> Any:
    """Write `jvp = exempt("...")` to transpose `vjp`, or `batch = exempt("...")` to loop."""
    return Exemption(reason)


class _OpType(abc.ABCMeta):
    """Notices a method that is patched into a class of ops, so that the patch is not bypassed."""

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        cls._note_patch(name)

    def __delattr__(cls, name: str) -> None:
        super().__delattr__(name)
        cls._note_patch(name)

    def _note_patch(cls, name: str) -> None:
        if name in _OVERRIDES or name in _RULES:
            cls._look_for_overrides()  # type: ignore[attr-defined]
            global_config._op_patches += 1


@dataclass_transform(eq_default=False, field_specifiers=(residual,))
class Op(FunctionNode, metaclass=_OpType):
    """An op that does all its array work in kernels, with a rule for each transform.

    Its annotated attributes are its *parameters*, which the constructor takes in order. They hold
    no arrays: each array is an input, an output, or a declared `residual`. The function that
    applies an Op has already checked its inputs. A subclass defines these:

    - `compute(*arrays)` gives the output.
    - `vjp(wanted, *grad_outputs, *retained)` gives the inputs' gradients. It is built from other
      ops' `of`, so it runs on arrays in an ordinary backward pass, and otherwise on Variables.
    - `jvp(tangents, *retained)` gives the outputs' tangents.
    - `batch(inputs, axes)` gives the outputs for a whole batch.

    The families in `elementwise.py`, `linear.py`, `bilinear.py` and `fused.py` supply most rules.
    """

    _is_built_in = True
    _autocast = Autocast.WIDEST
    _parameters: ClassVar[tuple[str, ...]] = ()
    _residuals: ClassVar[tuple[str, ...]] = ()
    # True if nothing else refers to the arrays that `vjp` returns, which saves copying them.
    makes_new_gradients = False
    # True if `vjp` always gets Variables, so that it can be written with operators.
    vjp_takes_variables = False
    _has_decomposition = False
    # True if applying it again gives the same result and has no other effect.
    is_pure = True

    def __init_subclass__(cls) -> None:
        declared = [
            name
            for name, annotation in inspect.get_annotations(cls).items()
            if not name.startswith("_") and "ClassVar" not in str(annotation)
        ]
        residuals = [name for name in declared if vars(cls).get(name) is _RESIDUAL]
        for name in residuals:
            setattr(cls, name, None)
        cls._residuals = (*cls._residuals, *residuals)
        if parameters := [name for name in declared if name not in residuals]:
            cls._parameters = tuple(dict.fromkeys([*cls._parameters, *parameters]))
        is_written = inspect.isfunction(cls.__init__) and cls.__init__.__module__ != __name__
        if (parameters or "__post_init__" in vars(cls)) and not is_written:
            cls.__init__ = _constructor(cls)  # type: ignore[method-assign]
        cls._look_for_overrides()

    @classmethod
    def _look_for_overrides(cls) -> None:
        own = [base for base in cls.__mro__ if base not in Op.__mro__]
        ours = {name for base in own if is_ours(base) for name in _RULES if name in vars(base)}
        cls._is_built_in = all(
            _OVERRIDES.isdisjoint(vars(base))
            and all(is_ours(vars(base)[name]) for name in ours if name in vars(base))
            for base in own
        )
        if not cls._is_built_in:
            cls._prepare()
        for subclass in cls.__subclasses__():
            subclass._look_for_overrides()

    @classmethod
    def _prepare(cls) -> None:
        """Do what the first `compute` would, since an override may never call that."""

    # What subclasses define, besides `jvp` and `batch`

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """Return the output array, or a tuple of them."""
        raise NotImplementedError

    def vjp(self, *operands: Any, **_: Any) -> Gradients:
        """Called as `vjp(wanted, *grad_outputs, *retained_inputs, *retained_outputs)`."""
        return (None,) * len(self.inputs)

    def jvp(self, *operands: Any, **_: Any) -> RuleResult:
        """Called as `jvp(tangents, *retained_inputs, *retained_outputs)`, on Variables."""
        raise NotImplementedError

    def scratch_size(self) -> int:
        """About how many numbers its rules hold for one tangent, besides inputs' and outputs'."""
        return 0

    # An op as a value

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters by name."""
        return {name: getattr(self, name) for name in self._parameters}

    def fresh(self, **changes: Any) -> Self:
        """An op like this one that has not been applied, perhaps with some other parameters."""
        twin = object.__new__(type(self))
        for name, value in (vars(self) | changes).items():
            if name not in GRAPH_ATTRIBUTES and name not in self._residuals:
                twin.__dict__[name] = value
        if changes and hasattr(twin, "__post_init__"):
            twin.__post_init__()
        return twin

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({parameters})"

    # Applying it to arrays or Variables

    @overload
    def of(self, first: Variable, /, *others: Operand) -> Variable: ...
    @overload
    def of(self, first: Array, /, *others: Operand) -> Array: ...
    @overload
    def of(self, *inputs: Operand) -> Operand: ...
    def of(self, *inputs: Any) -> Any:
        """The first output: a Variable if the first input is one, and otherwise an array."""
        if isinstance(inputs[0], Variable):
            return self.apply(inputs)[0]
        return (self._compute_all(inputs) if self._is_built_in else self.forward(inputs))[0]

    @overload
    def all_of(self, first: Variable, /, *others: Operand) -> tuple[Variable, ...]: ...
    @overload
    def all_of(self, first: Array, /, *others: Operand) -> tuple[Array, ...]: ...
    @overload
    def all_of(self, *inputs: Operand) -> tuple[Operand, ...]: ...
    def all_of(self, *inputs: Any) -> Any:
        """All outputs: Variables if the first input is one, and otherwise arrays."""
        if isinstance(inputs[0], Variable):
            return self.apply(inputs)
        return self._compute_all(inputs) if self._is_built_in else self.forward(inputs)

    def _compute_all(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        outputs = self.compute(*inputs)
        return outputs if type(outputs) is tuple else (outputs,)

    # What the engine calls. Each takes the outputs' gradients.

    def vjp_on_arrays(self, wanted: Wanted, *operands: Gradient) -> Gradients:
        if self.vjp_takes_variables:
            gys = [None if gy is None else as_variable(gy) for gy in operands]
            return [as_array(densified(gx)) for gx in self.vjp_on_variables(wanted, *gys)]
        for index in self._retained_inputs:
            operands += (self.inputs[index]._data,)
        return self.vjp(wanted, *operands, *self._output_arrays)

    def vjp_on_variables(self, wanted: Wanted, *gys: Variable | None) -> Gradients:
        return self.vjp(wanted, *gys, *self.get_retained_inputs(), *self.get_retained_outputs())

    # Chainer's methods

    def forward_cpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Run the op's NumPy or Numba kernels."""
        if any(map(is_gpu_array, inputs)):
            raise TypeError(f"{self.label}: forward_cpu takes NumPy arrays. Call forward_gpu.")
        return Op._compute_all(self, tuple(map(as_plain, inputs)))

    def forward_gpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Run the op's CuPy kernels, on the inputs' device."""
        if not any(map(is_gpu_array, inputs)):
            raise TypeError(f"{self.label}: forward_gpu takes CuPy arrays. Call forward_cpu.")
        with device_context(self.label, inputs):
            return Op._compute_all(self, tuple(inputs))

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        gradients = self.vjp_on_variables(target_input_indexes, *grad_outputs)
        return [densified(gradients[index]) for index in target_input_indexes]

    # `vjp` takes what the class retains, so only another `backward` may ask for other things.

    def retain_inputs(self, indexes: Iterable[int]) -> None:
        if _has_own_backward(self):
            super().retain_inputs(indexes)

    def retain_outputs(self, indexes: Iterable[int]) -> None:
        if _has_own_backward(self):
            super().retain_outputs(indexes)


def _has_own_backward(op: Op) -> bool:
    kind = type(op)
    is_inherited = (kind.backward, kind.backward_accumulate) == (
        Op.backward,
        Op.backward_accumulate,
    )
    return not is_inherited or "backward" in vars(op) or "backward_accumulate" in vars(op)


def _constructor(cls: type[Op]) -> Callable[..., None]:
    """An `__init__` that stores the parameters. It is written at its first call, to import fast."""

    def write_and_call(self: Op, *args: Any, **kwargs: Any) -> None:
        names = cls._parameters
        defaults = {f"default_{name}": getattr(cls, name) for name in names if hasattr(cls, name)}
        signature = [f"{name}=default_{name}" if hasattr(cls, name) else name for name in names]
        body = [f"self.{name} = {name}" for name in names]
        body += ["self.__post_init__()"] * hasattr(cls, "__post_init__")
        source = "\n    ".join([f"def __init__({', '.join(['self', *signature])}):", *body])
        namespace = {"__name__": __name__, **defaults}
        execute(source + "\n", f"constructor of {cls.__name__}", namespace)
        cls.__init__ = namespace["__init__"]  # type: ignore[method-assign]
        cls.__init__(self, *args, **kwargs)

    return write_and_call


class _Overridable:
    """A method of Op. An instance that is assigned another takes the checked path."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._name = function, function.__name__

    def __get__(self, op: Op | None, kind: type | None = None) -> Any:
        if op is None:
            return self._function
        return vars(op).get(self._name) or self._function.__get__(op, kind)

    def __set__(self, op: Op, method: Callable[..., Any]) -> None:
        op._check_may_be_changed()
        op._prepare()
        vars(op).update({self._name: method, "_is_built_in": False})

    def __delete__(self, op: Op) -> None:
        del vars(op)[self._name]


for _name in _OVERRIDES:
    type.__setattr__(Op, _name, _Overridable(getattr(Op, _name)))


def rule_of(node: FunctionNode, name: str) -> Callable[..., Any] | None:
    """The node's `jvp` or `batch`, as a function of the node. None if the general way must serve.

    A rule describes the passes of its own class, so it does not hold where those are overridden.
    """
    rule = getattr(type(node), name)
    if not callable(rule) or rule in (getattr(FunctionNode, name), getattr(Op, name)):
        return None
    if not node._is_built_in:
        bases = type(node).__mro__
        heirs = bases[: next(at for at, base in enumerate(bases) if name in vars(base))]
        if is_ours(rule) or any(not _OVERRIDES.isdisjoint(vars(x)) for x in (node, *heirs)):
            return None
    return rule  # type: ignore[no-any-return]


def takes_batched_values(node: FunctionNode) -> bool:
    """Tell whether its `backward` and `jvp` work on batched Variables, and so need no loop."""
    is_decomposed = node._is_built_in and getattr(node, "_has_decomposition", False)
    return rule_of(node, "batch") is not None or (is_decomposed and callable(node.batch))


def as_outputs(result: RuleResult) -> tuple[Any, ...]:
    """What a rule has returned, as a tuple."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)
