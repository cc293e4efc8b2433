"""Running a test class once for each set of parameters."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from chainer_lite.testing import variants

Parameters = Mapping[str, Any]

_LONGEST_VALUE = 100  # characters in a class's name


def _describe(value: Any) -> str:
    # Parallel workers must agree on the names, so no address may be part of one.
    text = getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    text = " ".join(str(text).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def parameterize(*params: Parameters) -> variants.Decorator:
    """Replace a test class with one for each dict, whose items become its attributes.

    A function among the values stays a function: it is not given `self`.
    """
    for case in params:
        if not isinstance(case, Mapping):
            raise TypeError(
                f"parameterize takes dicts, not a {type(case).__name__}. "
                "Unpack a list of them: parameterize(*product(...))."
            )

    def variants_of(base: type) -> Iterator[type]:
        for number, case in enumerate(params):
            items = ", ".join(f"{key}={_describe(case[key])}" for key in sorted(case))
            members = {k: staticmethod(v) if hasattr(v, "__get__") else v for k, v in case.items()}
            yield variants.derive(base, f"param_{number}_{{{items}}}", members)

    return lambda target: variants.multiply("parameterize", target, variants_of)


def from_pytest_parameterize(names: str, values: Iterable[Any]) -> list[Parameters]:
    """A dict for each value. With several names, as in `"a,b"`, each value is a tuple or list."""
    if not isinstance(names, str):
        raise TypeError(f"The names must be one string, such as 'a,b', not {names!r}.")
    keys = [name.strip() for name in names.split(",")]
    if "" in keys or len(set(keys)) < len(keys):
        raise ValueError(f"A name is empty or repeated in {names!r}.")
    rows = [(value,) if len(keys) == 1 else value for value in values]
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) != len(keys):
            raise ValueError(f"{names!r} needs tuples of {len(keys)} values, but one is {row!r}.")
    return [dict(zip(keys, row, strict=True)) for row in rows]


def parameterize_pytest(names: str, values: Iterable[Any]) -> variants.Decorator:
    """`parameterize`, with the arguments of `pytest.mark.parametrize`."""
    return parameterize(*from_pytest_parameterize(names, values))


def product(parameter: Mapping[str, Iterable[Any]] | list[list[Parameters]]) -> list[Parameters]:
    """Every combination of `{name: values}`, in the order of the sorted names.

    A key may hold several names that vary together: `{"a,b": [(1, 2), (3, 4)]}`. A list of lists of
    dicts is combined as by `product_dict`.
    """
    if isinstance(parameter, Mapping):
        return product_dict(*(from_pytest_parameterize(k, parameter[k]) for k in sorted(parameter)))
    if not isinstance(parameter, list):
        raise TypeError(f"product takes a dict or a list, not a {type(parameter).__name__}.")
    return product_dict(*parameter)


def product_dict(*parameters: Iterable[Parameters]) -> list[Parameters]:
    """Every way to merge one dict from each list. Where keys clash, the later list wins."""
    choices = list(map(list, parameters))
    for choice in itertools.chain(*choices):
        if not isinstance(choice, Mapping):
            raise TypeError(f"A product is of lists of dicts, but one list holds {choice!r}.")
    return [
        {key: value for choice in combination for key, value in choice.items()}
        for combination in itertools.product(*choices)
    ]
