"""Derivatives by reverse mode, with JAX's conventions.

Arguments and results are arrays or numbers, alone or in tuples, lists and dicts. Given Variables,
the results are Variables, and inside another derivative they are traced arrays. Both can be
differentiated in turn.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from chainer_lite.autograd import backprop
from chainer_lite.autograd.checks import kind_of
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.dtypes import is_float
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves, map_leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.transforms.tape import Argnums, Tape, tape_of
from chainer_lite.transforms.values import (
    Tree,
    as_result,
    as_results,
    check_sequences,
    matching,
    nesting_of,
    up_to_date,
)


def _value_and_grad(transform: str, f: AnyFunction, argnums: Argnums, has_aux: bool) -> AnyFunction:
    @functools.wraps(f, updated=())
    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        aux = []

        def without_aux(*args: Any, **kwargs: Any) -> Any:
            result = f(*args, **kwargs)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise InvalidType(
                    f"{transform}: with has_aux, the function must return a pair (value, aux), "
                    f"but returned {kind_of(result)}."
                )
            aux.append(up_to_date(result[1]))
            return result[0]

        tape, inputs = tape_of(transform, without_aux if has_aux else f, argnums, args, kwargs)
        y, nested = tape.outputs, tape.nesting(args, kwargs, aux=aux)
        if not (isinstance(y, Variable) and y.shape == () and is_float(y.dtype)):
            got = f"{y.dtype} of shape {y.shape}" if isinstance(y, Variable) else kind_of(y)
            hint = " For a pair (value, aux), pass has_aux=True." * isinstance(y, tuple)
            if isinstance(y, Variable) and y.dtype.kind == "c":
                hint = " Return its `.real` or its `abs`, or use `jvp` or `vjp`."
            raise InvalidType(
                f"{transform}: the function must return one float of shape (), but returned "
                f"{got}.{hint}"
            )
        one = as_variable(basic.full((), 1, y.dtype, y.device))
        value, gradient = (
            as_result(y, nested),
            as_results(inputs, tape.pull_back([one], nested), nested),
        )
        if not has_aux:
            return value, gradient
        extra = map_leaves(lambda x: as_result(x, nested) if isinstance(x, Variable) else x, aux[0])
        return (value, extra), gradient

    return transformed


def _gradient(
    transform: str, f: AnyFunction, argnums: Argnums, has_aux: bool = False
) -> AnyFunction:
    both = _value_and_grad(transform, f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return transformed


def value_and_grad(
    f: AnyFunction, argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., tuple[Tree, Tree]]:
    """Return a function that gives `f(*args)`, one float, and its gradient by `args[argnums]`.

    With a sequence of `argnums`, the gradient is a tuple. With `has_aux`, f returns a pair
    `(value, aux)`, of which only the first is differentiated, and the result is
    `((value, aux), gradient)`.
    """
    return _value_and_grad("value_and_grad", f, argnums, has_aux)


@overload
def grad(f: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...


@overload
def grad(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    grad_outputs: Sequence[Operand | None] | None = None,
    grad_inputs: Sequence[Operand | None] | None = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
    loss_scale: float | None = None,
) -> list[Variable | None]: ...


def grad(*args: Any, **kwargs: Any) -> Any:
    """The gradient of a function, or the gradients of some Variables by others.

    `grad(f, argnums=0, has_aux=False)` returns a function that gives the gradient of `f(*args)`,
    one float, by `args[argnums]`. With `has_aux`, f returns `(value, aux)`, and that function
    `(gradient, aux)`. See `value_and_grad`.

    `grad(outputs, inputs, ...)` returns the gradient of the outputs for each input, or None where
    there is no path. Only the part of the graph between them runs, and no `grad` is touched unless
    `set_grad` (for the inputs) or `retain_grad` (for the intermediates) asks. A missing entry of
    `grad_outputs` is all ones, times `loss_scale`. `grad_inputs` are the gradients that the inputs
    start with: that of an input on the way to the outputs flows on to the inputs before it. The
    results are constants, unless `enable_double_backprop` gives them a graph, as a gradient penalty
    needs.

    ```python
    assert grad(lambda x: F.sum(x**3))(np.array([2.0])) == 12

    x = Variable(np.array([2.0]))
    (gx,) = grad([x**3], [x])
    assert gx.array == 12
    ```
    """
    if "f" in kwargs or (args and callable(args[0])):
        return _grad_of_function(*args, **kwargs)
    return backprop.grad(*args, **kwargs)


def _grad_of_function(f: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    return _gradient("grad", f, argnums, has_aux)


def _both_signatures() -> inspect.Signature:
    """For `help`: the parameters that Chainer's `grad` has, and then those of the other form."""
    chainers = inspect.signature(backprop.grad).parameters.values()
    _, *others = inspect.signature(_grad_of_function).parameters.values()
    return inspect.Signature([*chainers, *[x.replace(kind=x.KEYWORD_ONLY) for x in others]])


grad.__signature__ = _both_signatures()  # type: ignore[attr-defined]


def vjp(f: AnyFunction, *primals: Tree) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]]]:
    """Return `f(*primals)`, and a function from its cotangent to a tuple of the primals'."""
    tape = Tape("vjp", f, primals)
    was_nested = tape.nesting(primals)

    def pull_back(cotangent: Any) -> Any:
        nested = max(was_nested, nesting_of(cotangent))
        gradients = tape.pull_back(matching("vjp", "cotangent", tape.outputs, cotangent), nested)
        return as_results(tape.inputs, gradients, nested)

    return as_results(tape.outputs, leaves(tape.outputs), was_nested), pull_back


def hvp(f: AnyFunction, primals: Sequence[Tree], tangents: Sequence[Tree]) -> Tree:
    """The Hessian of f, which returns one float, at `primals`, times `tangents`.

    With several arguments the result is a tuple. It costs about two gradients.
    """
    check_sequences("hvp", primals, tangents)
    tape = Tape("hvp", _gradient("hvp", f, tuple(range(len(primals)))), primals)
    nested = tape.nesting(primals, tangents)
    products = tape.pull_back(matching("hvp", "tangents", tape.inputs, tangents), nested)
    return as_results(tape.inputs[0] if len(primals) == 1 else tape.inputs, products, nested)
