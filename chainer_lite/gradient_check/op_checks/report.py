"""What `check_op` returns or raises."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable, Mapping


def _paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent="    ")


@dataclasses.dataclass(frozen=True, repr=False)
class OpReport:
    """What `check_op` has proved, and what it has not.

    `passed` has the names of checks, and `passed_over` the reason for each that proved nothing.
    `caveats` says where a check that passed was weaker than usual. `differentiated` names the
    inputs and parameters whose gradients were taken.
    """

    passed: tuple[str, ...]
    passed_over: Mapping[str, str]
    caveats: tuple[str, ...]
    differentiated: tuple[str, ...]

    def __repr__(self) -> str:
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.passed_over.items():
            names_by_reason.setdefault(reason, []).append(name)
        reasons = [f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]
        lines = [
            _paragraph(f"Passed: {', '.join(self.passed) or 'nothing'}"),
            _paragraph(f"Gradients of: {', '.join(self.differentiated) or 'nothing'}"),
        ]
        for title, items in (("Passed over:", reasons), ("Caveats:", self.caveats)):
            lines += [title, *(_paragraph(item, "  ") for item in items)] if items else []
        return "\n".join(lines)


class OpCheckError(AssertionError):
    """The failure of `check_op`.

    `failures` has, by name, what each check saw and the likely cause. `consequences` names the
    checks that failed too, but probably for one of those causes.
    """

    def __init__(
        self,
        message: str,
        failures: Mapping[str, str] | None = None,
        consequences: Iterable[str] = (),
    ) -> None:
        super().__init__(message)
        self.failures, self.consequences = dict(failures or {}), tuple(consequences)

    def __str__(self) -> str:
        parts = [super().__str__()]
        parts += [f"{name}:\n{textwrap.indent(text, '  ')}" for name, text in self.failures.items()]
        if self.consequences:
            names = ", ".join(self.consequences)
            parts.append(_paragraph(f"These failed too, probably as a result: {names}."))
        return "\n\n".join(parts)
